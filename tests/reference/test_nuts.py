"""NUTS against exact answers, and how it runs. Few shapes of model, since each is compiled."""

from pathlib import Path

import numpy as np
import nutpie
import pymc as pm
import pytest

import eivppl as ev
from eivppl.methods import nuts
from eivppl.model.choices import Choices
from eivppl.reference import compiling
from studies.feature_cases import simulate

DECAY = Path(__file__).parents[2] / "studies" / "data" / "decay.csv"
ROWS, SX, SY = 40, 0.5, 0.3


def line(seed=0, origin=0.0, unit=1.0):
    """A line with a known population, whose rows are then exactly bivariate normal."""
    rng = np.random.default_rng(seed)
    true = rng.normal(3, 1, ROWS)
    data = {"x": origin + unit * rng.normal(true, SX), "y": rng.normal(1 + 2 * true, SY)}
    population = ev.FixedPopulation([origin + 3 * unit], [unit])
    return ev.Problem(
        "y ~ a + b*x",
        data,
        sx=SX * unit,
        sy=SY,
        population=population,
        scatter=False,
        priors="flat",
    )


def exact_posterior(seed=0, log_factor=lambda b: 0.0):
    """Return the mean and sd of the slope, and of each true input, from a dense grid."""
    x, y = line(seed).columns.values()
    a, b = np.meshgrid(np.linspace(-4, 6, 301), np.linspace(0.5, 3.5, 301), sparse=True)
    a, b, variance = a[..., None], b[..., None], SX**2 / (1 + SX**2)
    expected = 3 + (x - 3) / (1 + SX**2)
    total, residual = SY**2 + b**2 * variance, y - a - b * expected
    log_density = -0.5 * (residual**2 / total + np.log(total)).sum(axis=-1, keepdims=True)
    weights = np.exp(log_density + log_factor(b))
    weights /= weights.sum()

    def moments(mean, spread=0.0):
        centre = (weights * mean).sum(axis=(0, 1))
        return centre, np.sqrt((weights * ((mean - centre) ** 2 + spread)).sum(axis=(0, 1)))

    return moments(b), moments(expected + b * variance * residual / total, variance * SY**2 / total)


def assert_slope_is(fit, exact, unit=1.0):
    (mean,), (sd,) = exact
    draws, ess = fit.chains["b"] * unit, fit.diagnostics["b"]["ess"]
    assert draws.mean() == pytest.approx(mean, abs=4 * sd / np.sqrt(ess))
    assert draws.std() == pytest.approx(sd, rel=4 / np.sqrt(ess))


def test_draws_and_true_inputs_match_the_exact_posterior():
    fit, (slope, (true, true_sd)) = ev.NUTS().fit(line(), seed=1), exact_posterior()
    assert_slope_is(fit, slope)
    assert np.abs((fit.restored.true_input[:, 0] - true) / true_sd).max() < 0.15
    np.testing.assert_allclose(fit.restored.true_input_sd[:, 0], true_sd, rtol=0.15)
    assert fit.evaluations == ROWS * fit.statistics["gradients"] > ROWS * 4 * 1400
    assert "posterior" in fit.to_datatree()


@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 1.0), (0.0, 1e-9), (-5e14, 1e12)])
def test_units_and_origin_do_not_matter(origin, unit):
    fit = ev.NUTS().fit(line(0, origin, unit), seed=1)
    assert_slope_is(fit, exact_posterior()[0], unit)
    assert fit.statistics["divergences"] == 0


def test_other_data_of_the_same_shape_are_fitted_without_compiling(monkeypatch):
    first = ev.NUTS().fit(line(0), seed=1)
    monkeypatch.delattr(nutpie, "compile_pymc_model")
    assert_slope_is(ev.NUTS().fit(line(5), seed=1), exact_posterior(5)[0])
    np.testing.assert_array_equal(ev.NUTS().fit(line(0), seed=1).draws, first.draws)


def test_a_different_model_of_the_same_shape_is_compiled_anew(monkeypatch):
    ev.NUTS().fit(line(), seed=1)
    monkeypatch.setattr(compiling, "compile_model", lambda *_: pytest.fail("compiled anew"))
    with pytest.raises(pytest.fail.Exception, match="compiled anew"):
        ev.NUTS().fit(line().with_options(curve="y ~ a - b*x"), seed=1)


def test_the_seed_alone_decides_the_draws_and_nothing_is_printed(capfd):
    calls = []
    one = ev.NUTS(cores=1).fit(line(), seed=3, progress=lambda *call: calls.append(call))
    np.testing.assert_array_equal(one.draws, ev.NUTS(cores=2).fit(line(), seed=3).draws)
    assert not np.array_equal(one.draws, ev.NUTS().fit(line(), seed=4).draws)
    done, total = np.transpose(calls)
    assert (np.diff(done) >= 0).all()
    assert done[0] == 0
    assert done[-1] == total[-1] >= 4 * 1400
    assert capfd.readouterr() == ("", "")


def test_leaving_the_true_inputs_out_of_the_trace_changes_no_draw(monkeypatch):
    whole = ev.NUTS().fit(line(), seed=1)
    monkeypatch.setattr(nuts, "MOST_STORED", 0)
    lean = ev.NUTS().fit(line(), seed=1)
    np.testing.assert_array_equal(lean.draws, whole.draws)
    assert lean.offsets is None


def test_the_model_compiled_for_benchmarks_has_the_same_posterior():
    compiled = compiling.storing_only(compiling.nutpie_model(line()), ["a", "b"])
    draws = nutpie.sample(compiled, chains=4, seed=1, progress_bar=False).posterior
    ((mean,), (sd,)), _ = exact_posterior()
    assert list(draws) == ["a", "b"]
    assert float(draws["b"].mean()) == pytest.approx(mean, abs=0.15 * sd)


def test_a_short_run_is_extended_or_else_fails_with_its_reason(monkeypatch):
    fit = ev.NUTS(draws=100).fit(line(), seed=1)
    assert fit.statistics["attempts"] > 1
    assert max(row["r_hat"] for row in fit.diagnostics.values()) < 1.01
    monkeypatch.setattr(nuts, "BUDGET", 0)
    with pytest.raises(ev.FitError, match=r"R-hat of \w+ is 1\.") as caught:
        ev.NUTS(draws=100).fit(line(), seed=1)
    assert caught.value.partial.draws.shape == (4, 100, 2)


def test_an_extension_changes_the_posterior_as_it_should():
    def add_earlier_result(model):
        bias = pm.Normal("bias", 0, 0.08)
        pm.Normal("earlier", model["b"] + bias, 0.06, observed=2.4)

    fit = ev.NUTS(model=add_earlier_result).fit(line(), seed=1)
    assert_slope_is(fit, exact_posterior(0, lambda b: -0.5 * ((b - 2.4) / 0.1) ** 2)[0])
    assert fit.method == "nuts:extended"
    assert "bias" in fit.diagnostics


def test_a_model_of_another_problem_is_refused():
    other = ev.pymc_model(line().with_options(curve="y ~ a + c*x"))
    with pytest.raises(ev.InputError, match="keep its variables b"):
        ev.NUTS(model=other).fit(line(), seed=1)


@pytest.mark.parametrize("settings", [{"draws": 0}, {"chains": 1.5}, {"tune": -1}, {"model": "m"}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(ev.InputError, match=next(iter(settings))):
        ev.NUTS(**settings)


def test_parameters_that_are_not_identified_fail_before_sampling():
    with pytest.raises(ev.FitError, match="not identified"):
        ev.NUTS().fit(line().with_options(curve="y ~ a + b*c*x", priors=None), seed=1)


def test_a_scatter_that_reaches_zero_mixes_well_and_has_its_exact_posterior():
    """Here y fixes each true input, so moving z itself would leave the scatter creeping."""
    rng = np.random.default_rng(0)
    true = rng.normal(0, 1, 200)
    x, y = rng.normal(true, 0.6), rng.normal(2 * true, 0.3)
    population, priors = ev.FixedPopulation([0], [1]), {"b": ev.Normal(2, 1)}
    problem = ev.Problem(
        "y ~ b*x", {"x": x, "y": y}, sx=0.6, sy=0.3, population=population, priors=priors
    )
    fit = ev.NUTS().fit(problem, seed=1)
    b, scatter = np.meshgrid(np.linspace(1.4, 2.6, 200), np.arange(0.0025, 1.5, 0.005))
    squares = ((y - b[..., None] * x / 1.36) ** 2).sum(axis=-1)
    variance = 0.09 + scatter**2 + b**2 * 0.36 / 1.36
    misfit = squares / variance + 200 * np.log(variance) + (b - 2) ** 2
    weights = np.exp(-0.5 * (misfit + (scatter / fit.resolved.priors["scatter"].sd) ** 2))
    draws, ess = np.exp(fit.draws[..., 1]), fit.diagnostics["scatter"]["ess"]
    assert "scatter" not in fit.estimates
    assert ess > 400 * fit.statistics["attempts"] ** 2
    expected = np.average(scatter, weights=weights)
    assert draws.mean() == pytest.approx(expected, abs=4 * draws.std() / np.sqrt(ess))


def test_an_sd_formula_wild_rows_and_a_logarithmic_scale_agree_with_the_mode():
    case = simulate(["sd formula for y", "log scale"], 150, seed=0)
    case.data["y"][:4] += 3
    choices = Choices(wild_rows={"y": (1.2, 1.0)}, scale={"x": (0.0, 0.0)})
    problem = case.problem(adapt=choices)
    fit, mode = ev.NUTS(draws=500).fit(problem, seed=1), ev.Quadrature().fit(problem)
    for name, value in mode.estimates.items():
        assert fit.estimates[name] == pytest.approx(value, abs=0.4 * mode.stderr[name]), name
        assert fit.stderr[name] == pytest.approx(mode.stderr[name], rel=0.2), name


@pytest.fixture(scope="module")
def reference():
    return ev.fit("y ~ a*exp(-b*x)", DECAY, sx=0.05, sy=0.1, method=ev.NUTS(draws=3000), seed=1)


def test_draws_of_a_mixtures_posterior_agree_with_nuts(reference):
    fit = ev.Quadrature(draws=8000).fit(reference.problem, seed=1)
    assert len(fit.population.weights) > 1
    assert "thinning" not in fit.statistics
    levels = [0.1, 0.5, 0.9]
    for name, theirs in reference.chains.items():
        ours = np.quantile(fit.chains[name], levels)
        assert ours == pytest.approx(np.quantile(theirs, levels), abs=0.15 * theirs.std()), name


def test_sem_agrees_with_nuts_on_the_decay_data_with_a_learned_population(reference):
    sem = ev.SEM().fit(reference.problem, seed=1)
    for name, value in reference.estimates.items():
        assert sem.estimates[name] == pytest.approx(value, abs=0.4 * reference.stderr[name])
        assert sem.stderr[name] == pytest.approx(reference.stderr[name], rel=0.15)
