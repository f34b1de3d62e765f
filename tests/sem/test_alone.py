"""SEM owes nothing to quadrature, and takes over where quadrature's integrals are inexact."""

import ast
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import eivppl as ev
from eivppl.inference import mode
from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.sem.importance import weighted_draws
from studies.feature_cases import simulate

STATED = [
    (),
    ("estimated sy",),
    ("scatter", "mixture"),
    ("overdispersed count",),
    ("x replicates", "y limits"),
    ("two noisy inputs", "rho"),
]


@pytest.mark.parametrize("features", STATED, ids=lambda features: " + ".join(features) or "plain")
def test_sem_fits_a_stated_model_when_quadrature_raises(features, monkeypatch):
    case = simulate(features, 300, seed=0)
    exact = ev.Quadrature().fit(case.problem())

    def broken(*_):
        raise RuntimeError("quadrature was called")

    monkeypatch.setattr(Likelihood, "rule", broken)
    with pytest.raises(RuntimeError, match="quadrature was called"):
        ev.Quadrature().fit(case.problem())
    fit = ev.SEM().fit(case.problem(), seed=0)
    for name, (lower, upper) in fit.interval().items():
        # Four times the Monte Carlo error that SEM stops at, and its offset from the mode.
        assert abs(fit.estimates[name] - exact.estimates[name]) < 0.2 * exact.stderr[name]
        assert fit.stderr[name] == pytest.approx(exact.stderr[name], rel=0.1)
        assert lower < exact.estimates[name] < upper
    assert fit.log_likelihood == pytest.approx(exact.log_likelihood, abs=1)
    assert "log-likelihood" in str(fit)


def test_the_engine_imports_neither_quadrature_nor_the_methods():
    barred = ("inference.marginal", "inference.mode", "inference.estimator", "methods")
    for path in (Path(ev.__file__).parent / "sem").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{own.name}".removeprefix("eivppl.") for own in node.names]
                assert not any(name.startswith(barred) for name in names), path


def test_weighted_draws_give_the_likelihood_of_a_line():
    rng = np.random.default_rng(0)
    law = stats.multivariate_normal([3, 7], [[1 + 0.4**2, 2], [2, 4 + 0.05**2]])
    x, y = law.rvs(50, rng).T
    options = {"sx": 0.4, "sy": 0.05, "population": ev.FixedPopulation(3, 1), "scatter": False}
    model = ev.Problem("y ~ a + b*x", {"x": x, "y": y}, **options).model
    ((conditional, rule),) = weighted_draws(model, np.array([1.0, 2.0]), 64, rng)
    by_row = rule.log_integral + conditional.log_remainder
    # Independent draws would leave an error of about a tenth.
    np.testing.assert_allclose(by_row, law.logpdf(np.c_[x, y]), atol=0.01)


def test_standard_errors_hold_where_nearly_all_information_is_missing():
    rng = np.random.default_rng(0)
    true = rng.normal(3, 1, 100)
    data = {"x": rng.normal(true, 0.4), "y": rng.normal(1 + 2 * true, 0.02)}
    problem = ev.Problem("y ~ a + b*x", data, sx=0.4, sy=0.02, population="normal", scatter=False)
    assert ev.SEM().fit(problem, seed=0).stderr == pytest.approx(
        ev.Quadrature().fit(problem).stderr, rel=0.1
    )


def test_chains_may_start_at_the_mode():
    problem = simulate((), 300, seed=0).problem()
    exact = ev.Quadrature().fit(problem).estimates["b"]
    near, far = (
        abs(ev.SEM(draws=5, start=start).fit(problem, seed=0).chains["b"][:, 0] - exact)
        for start in ("mode", None)
    )
    assert near.max() < far.min()


def test_two_bounds_of_which_one_is_active_reach_the_m_step():
    problem = simulate((), 300, seed=0).problem(bounds={"a": (0, 2.8), "b": (0.1, 0.49)})
    exact, fit = ev.Quadrature().fit(problem), ev.SEM().fit(problem, seed=0)
    for name, value in exact.estimates.items():
        assert fit.estimates[name] == pytest.approx(value, abs=0.2 * exact.stderr[name])


def test_parameters_that_are_not_identified_are_named():
    with pytest.raises(ev.FitError, match="b and c are not identified"):
        ev.fit("y ~ a + b*c*x", "studies/data/decay.csv", sx=0.05, sy=0.1, method="sem")


@pytest.fixture
def inexact(monkeypatch):
    """A problem whose integrals cannot meet their error check."""
    monkeypatch.setattr(mode, "WORST_ROW_ERROR", 0.0)
    return {"curve": "y ~ a*exp(-b*x)", "data": "studies/data/decay.csv", "sx": 0.05, "sy": 0.1}


def test_quadrature_refuses_inexact_integrals(inexact):
    with pytest.raises(ev.FitError, match="did not meet their error check; use sem") as raised:
        ev.fit(**inexact, method="quadrature")
    assert not raised.value.partial.converged


@pytest.mark.parametrize("seed", [None, 7])
def test_auto_falls_back_to_sem_and_records_its_seed(inexact, seed):
    fit = ev.fit(**inexact, seed=seed)
    assert (fit.method, fit.seed) == ("sem:one-step", seed or 0)
    assert ev.fit(**inexact, method="sem", seed=fit.seed).estimates == fit.estimates
