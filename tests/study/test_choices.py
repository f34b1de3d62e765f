"""Studies of `Sd` noise, and of all that the default chooses from the data."""

import numpy as np
import pytest
from scipy import stats

import eivppl as ev
from eivppl.study.design import Design
from eivppl.study.planning import read_study
from eivppl.study.simulate import Simulator

POSITIVE = {"population": {"x": {"law": "uniform", "low": 1, "high": 9}}}
DEMING = POSITIVE | {"sx": "Sd(s*x)", "sy": 'Sd("2*s*y")', "truth": {"a": 1, "b": 2, "s": 0.03}}


def trial_of(study, scenario="your data"):
    job = read_study(study).cell(scenario, "auto").job
    return job.trial_type(job)


def assert_standard_normal(values):
    assert stats.kstest(np.ravel(values), "norm").pvalue > 1e-4


def test_noise_has_the_sd_of_the_true_values(spec, tmp_path):
    design = POSITIVE | {
        "n": 20_000,
        "truth": {"a": 1, "b": 2, "cv": 0.2, "s": 0.3, "p": 0.7},
        "sx": "Sd(cv*x)",
        "sy": "Sd(s*(y - 2)^p + 0.1*x)",
        "replicates": {"x": ["x1", "x2"]},
    }
    simulator = Simulator(Design.read(spec(design)["designs"]["line"]), 1, tmp_path)
    sample = simulator.sample(simulator.stream("data"))
    table, true = sample.table, sample.true_inputs["x"]
    assert_standard_normal((np.array([table["x1"], table["x2"]]) / true - 1) / 0.2)
    assert_standard_normal((table["y"] - 1 - 2 * true) / (0.3 * (2 * true - 1) ** 0.7 + 0.1 * true))


def test_coefficients_are_scored(spec, tmp_path, no_report):
    results = ev.run_study(spec(DEMING, methods=["auto", "odr"]), tmp_path, workers=1).dataset
    assert (results["truth"].sel(parameter="noise: s") == 0.03).all()
    assert (abs(results["estimate"] - results["truth"]) < 4 * results["stderr"]).all()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sx": 0.1, "truth": {"a": 1, "b": 2}}, "truth.s: give it a value"),
        ({"truth": {"a": -9, "b": 2, "s": 0.1}}, "Sd of y is not positive at some of the true"),
        ({"fit": {"adapt": {"outliers": False}}}, "choose from error_bars"),
    ],
)
def test_a_mistake_is_named(spec, changes, cause):
    with pytest.raises(ev.InputError, match=cause):
        trial_of(spec(DEMING | changes, methods=["auto"]), "line")


def test_adapt_is_a_key_of_the_fit(spec):
    design = POSITIVE | {"n": 150, "sy": "Sd(0.15*y)", "sx": 0.05, "fit": {"sy": "unknown"}}
    methods = {"auto": {}, "plain": {"method": "auto", "fit": {"adapt": {"growth": False}}}}
    study = spec(design, methods=methods)
    assert "growth" in ev.rerun_repeat(study, "line", "auto", 0).estimates
    assert "growth" not in ev.rerun_repeat(study, "line", "plain", 0).estimates


def like(fit, repeats=20):
    """Return the simulator of a study of a fit, some samples, and their true and measured y."""
    simulator = trial_of(ev.study_from_fit(fit, ["auto"])).simulator
    samples = [simulator.sample(simulator.stream("data", repeat)) for repeat in range(repeats)]
    f = np.array([simulator.true_curve(sample.true_inputs)[0] for sample in samples])
    return simulator, samples, f, np.array([sample.table["y"] for sample in samples])


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    true = rng.uniform(1, 9, 120)
    return rng, rng.normal(true, 0.05), 1 + 2 * true


def test_a_study_of_a_fit_has_its_growing_noise(rows):
    rng, x, f = rows
    fit = ev.fit("y ~ a + b*x", {"x": x, "y": rng.normal(f, 0.15 * f)}, sx=0.05)
    (least, span), v = fit.resolved.choices.growth["y"], fit.estimates
    _, _, f, y = like(fit)
    sd = np.hypot(v["sy"], v["growth"] * ((abs(f - least) / span) ** v["growth_power"] + 0.001))
    assert_standard_normal((y - f) / sd)


def test_a_study_of_a_fit_works_its_bars_out_again(rows):
    rng, x, f = rows
    y = rng.normal(f, 0.15 * f)
    fit = ev.fit("y ~ a + b*x", {"x": x, "y": y}, sx=0.05, sy=0.15 * y)
    assert list(fit.estimates) == ["a", "b"]
    assert "scatter" in fit.model.names
    simulator, samples, f, y = like(fit)
    assert_standard_normal((y / f - 1) / 0.15)
    problem = ev.Problem(data=samples[0].table, **simulator.options)
    assert problem.sds["y"] == pytest.approx(0.15 * y[0])


def test_a_study_of_a_fit_has_its_wild_rows(rows):
    rng, x, f = rows
    y = rng.normal(f, 0.01) + 30 * (np.arange(120) < 4)
    fit = ev.fit("y ~ a + b*x", {"x": x, "y": y}, sx=0.05, sy=0.01)
    _, _, f, y = like(fit)
    odds = fit.estimates["wild_odds"]
    assert stats.binomtest(np.sum(abs(y - f) > 0.05), y.size, odds / (1 + odds)).pvalue > 1e-4


def test_a_study_of_a_fit_keeps_inputs_on_their_scale():
    rng = np.random.default_rng(0)
    true = 10 ** rng.uniform(0, 5, 100)
    data = {"x": rng.normal(true, 10), "y": rng.normal(3 + np.log(true), 0.5)}
    fit = ev.fit("y ~ a + b*log(x)", data, sx=10, sy=0.5)
    assert fit.resolved.choices.scale
    assert np.isfinite(like(fit)[3]).all()


PRIORS = {"a": "Normal(3, 0.1)", "b": "Normal(2, 0.1)"}
WIDE = {"x": {"law": "lognormal", "median": 100, "log_sd": 3}}
CURVED = {
    "z": {"law": "normal", "mean": 0, "sd": 1},
    "x": {"law": "normal", "mean": 0, "sd": 0.5, "plus": "z^2"},
}
PILOTS = {
    "growth": POSITIVE | {"sy": "Sd(0.15*y)", "fit": {"sy": "unknown"}},
    "wild_rows": {"response": "StudentT(1)", "sy": 0.5, "fit": {"response": "normal"}},
    "scale": {"curve": "y ~ a + b*log(x)", "population": WIDE, "sx": 3},
    "covariates": {"curve": "y ~ a + b*x + z", "population": CURVED, "sx": {"x": 0.3, "z": 0}},
    "scatter": {},
    "noise_scale": DEMING,
}


@pytest.mark.parametrize("choice", PILOTS)
def test_calibration_fits_the_model_that_it_draws_from(spec, choice):
    design = {"n": 80} | PILOTS[choice]
    design["fit"] = design.get("fit", {}) | {"priors": PRIORS}
    trial = trial_of(spec(design, kind="calibration", methods=["auto"]), "line")
    fits = [trial.fit(trial.problem(repeat), repeat) for repeat in range(2)]
    for repeat, fit in enumerate(fits):
        assert getattr(fit.resolved.choices, choice)
        assert fit.estimates.keys() == trial.truth(repeat).keys()
        assert fit.resolved.priors == fits[0].resolved.priors
        lower, upper = fit.interval(0.9999)["b"]
        assert lower < trial.truth(repeat)["b"] < upper
