from dataclasses import dataclass

import numpy as np
import pytest

import eivppl as ev
from eivppl.comparison import methods as module
from eivppl.report.estimates import findings


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 1, 200)
    data = {"x": rng.normal(true, 0.6), "y": rng.normal(1 + 2 * true, 0.3)}
    return ev.Problem("y ~ a + b*x", data, sx=0.6, sy=0.3, population="normal")


@dataclass(frozen=True)
class Broken(ev.Method):
    def run(self, problem, rng, progress):
        raise ZeroDivisionError("a slip")


def test_distances_are_in_the_references_standard_errors(problem):
    problem = problem.with_options(scatter=False)
    comparison = ev.compare(problem, ["naive", "sem", "quadrature"], seed=1)
    assert comparison.reference == "quadrature"
    exact = comparison.fits["quadrature"]
    slope = np.polyfit(problem.columns["x"], problem.columns["y"], 1)[0]
    expected = (slope - exact.estimates["b"]) / exact.stderr["b"]
    assert comparison.farthest("naive") == ("b", pytest.approx(expected))
    text = " ".join(findings(comparison))
    assert f"{-expected:.1f} standard errors too low" in text
    assert "sem:one-step agrees with quadrature" in text
    assert "All 3 methods converged" in text


def test_failures_are_recorded_and_the_rest_go_on(problem):
    hurried = ev.SEM(max_iterations=30, min_iterations=0, tolerance=1e-6)
    robust = problem.with_options(response=ev.StudentT(4))
    comparison = ev.compare(robust, [Broken(), "odr", hurried, "quadrature"], seed=1)
    statuses = [outcome.status for outcome in comparison.outcomes.values()]
    assert statuses == ["failed", "not applicable", "failed", "converged"]
    assert comparison.failures["broken"] == "ZeroDivisionError: a slip"
    assert "Student-t" in comparison.failures["odr"]
    assert comparison.outcomes["sem:one-step"].fit.chains
    assert "All" not in " ".join(findings(comparison))
    assert "estimates" not in comparison.to_dict()["methods"]["sem:one-step"]


def test_a_drawn_seed_is_recorded_and_repeats_the_result(problem):
    first = ev.compare(problem, ["sem", ev.SEM(draws=1)])
    assert list(first.outcomes) == ["sem:one-step", "sem:one-step (2)"]
    again = ev.compare(problem, "sem", seed=first.seed)
    assert again.fits["sem:one-step"].estimates == first.fits["sem:one-step"].estimates


def test_slow_methods_are_left_out_only_by_default(problem, monkeypatch):
    monkeypatch.setattr(module, "DEFAULT_METHODS", {"naive": (200, ""), "odr": (199, "it crawls")})
    comparison = ev.compare(problem)
    assert list(comparison.fits) == ["naive"]
    assert "it crawls, which is slow beyond 199" in comparison.failures["odr"]
    assert "Left out as too slow for so many rows: odr." in findings(comparison)
    assert list(ev.compare(problem, ["odr"]).fits) == ["odr"]


def test_an_extended_pymc_model_joins_but_is_not_the_reference(problem):
    def pull_intercept(model):
        import pymc as pm

        pm.Normal("earlier", model["a"], 0.02, observed=1.5)

    methods = {"extended": ev.NUTS(model=pull_intercept), "plain": "quadrature"}
    comparison = ev.compare(problem, methods, seed=1)
    assert comparison.reference == "plain"
    plain = comparison.fits["plain"]
    weights = np.array([plain.stderr["a"], 0.02]) ** -2
    expected = np.average([plain.estimates["a"], 1.5], weights=weights)
    assert comparison.fits["extended"].estimates["a"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"methods": ["odrr"]}, "no method 'odrr'"),
        ({"methods": []}, "no method"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_arguments_are_refused(problem, arguments, cause):
    with pytest.raises(ev.InputError, match=cause):
        ev.compare(problem, **arguments)
