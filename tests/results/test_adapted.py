"""What is asked of a fit, under `Sd` and under each automatic choice, against dense integration."""

from functools import cache

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import optimize, stats

import eivppl as ev
from eivppl.model.choices import Choices, bar_name
from eivppl.results.pointwise import pointwise_log_likelihood

CURVE, ROWS, Z = "y ~ a*x^b", 400, stats.norm.ppf(0.975)
GRID = np.geomspace(1e-3, 80, 4001)
normal = stats.norm.pdf


def share(x):
    return 0.15 * x


def growing(v, t, f):
    return np.hypot(v["sy"], v["growth"] * ((abs(f - 1) / 10) ** v["growth_power"] + 0.001))


# The options, then the sd of x at a true t and that of y at t and f, given the estimates v.
CASES = {
    "stated Sd": (
        {"sx": ev.Sd("0.15*x"), "sy": ev.Sd("0.1*y")},
        lambda v, t: share(t),
        lambda v, t, f: 0.1 * f,
    ),
    "estimated Sd": (
        {"sx": ev.Sd("s*x"), "sy": ev.Sd("0.7*s*y^p")},
        lambda v, t: v["s"] * t,
        lambda v, t, f: 0.7 * v["s"] * f ** v["p"],
    ),
    "Sd of the input and a column": (
        {"sx": 0.3, "sy": ev.Sd("gain*0.3*exp(0.1*x)")},
        lambda v, t: 0.3,
        lambda v, t, f: 0.3 * np.exp(0.1 * t),
    ),
    "error bars": (
        {
            "sx": "sx",
            "sy": "sy",
            "adapt": Choices(
                error_bars={"x": "max(0.15*abs(v), 0.001)", "y": "max(0.1*abs(v), 0.001)"}
            ),
        },
        lambda v, t: share(t),
        lambda v, t, f: 0.1 * f,
    ),
    "growth": ({"sx": 0.3, "adapt": Choices(growth={"y": (1.0, 10.0)})}, lambda v, t: 0.3, growing),
    "wild rows": (
        {"sx": 0.3, "sy": 0.5, "adapt": Choices(wild_rows={"y": (4.0, 3.0)})},
        lambda v, t: 0.3,
        lambda v, t, f: 0.5,
    ),
    "logarithm": (
        {"sx": 0.6, "sy": 0.5, "adapt": Choices(scale={"x": (0.0, 0.0)})},
        lambda v, t: 0.6,
        lambda v, t, f: 0.5,
    ),
    "asinh": (
        {"sx": ev.Sd("0.15*x"), "sy": 0.5, "adapt": Choices(scale={"x": (1.5, 0.7)})},
        lambda v, t: share(t),
        lambda v, t, f: 0.5,
    ),
}
TRUTH = {"s": 0.15, "p": 1.0, "sy": 0.2, "growth": 1.0, "growth_power": 1.0}


@cache
def data_of(case):
    rng, (_, of_x, of_y) = np.random.default_rng(0), CASES[case]
    true = np.exp(rng.normal(1.2, 0.35, ROWS))
    f = 2 * true**0.8
    x, y = rng.normal(true, of_x(TRUTH, true)), rng.normal(f, of_y(TRUTH, true, f))
    y[7] += 40 * (case == "wild rows")
    return {"x": x, "y": y, "sx": share(x), "sy": 0.1 * y, "gain": np.ones(ROWS)}


@cache
def fit_of(case):
    return ev.fit(CURVE, data_of(case), population="normal", scatter=False, **CASES[case][0])


def curve(fit, t):
    return fit.estimates["a"] * t ** fit.estimates["b"]


def weights_of(fit, case, x):
    """Return the weights of `GRID` as the true input behind each reading."""
    sd = CASES[case][1](fit.estimates, GRID)
    weights = fit.population.density(GRID) * normal(x, GRID, sd) * np.gradient(GRID)
    return weights / weights.sum(axis=-1, keepdims=True)


def quantile(weights, f, sd, share):
    return optimize.brentq(lambda y: weights @ stats.norm.cdf(y, f, sd) - share, -50, 100)


@pytest.mark.parametrize("case", CASES)
def test_a_new_y(case):
    fit, x = fit_of(case), [1.5, 3.0, 6.0]
    result, f = fit.predict_new_y({"x": x, "gain": np.ones(3)}), curve(fit, GRID)
    for i, weights in enumerate(weights_of(fit, case, np.array(x)[:, None])):
        own = float(fit.predict(weights @ GRID).stderr)
        sd = np.hypot(CASES[case][2](fit.estimates, GRID, f), own)
        expected = [weights @ f, *(quantile(weights, f, sd, p) for p in (0.025, 0.975))]
        found = [result[part][i] for part in ("estimate", "lower", "upper")]
        # A tail of 4,096 independent simulations would have an error of 0.04 sds.
        assert_allclose(found, expected, atol=0.08 * float(result.stderr[i]))


@pytest.mark.parametrize("case", CASES)
def test_a_true_input(case):
    fit, y = fit_of(case), 5.5
    result = fit.predict_true_input({"y": y, "gain": 1.0})

    def misfit(t):
        sd = CASES[case][2](fit.estimates, t, curve(fit, t))
        return abs(y - curve(fit, t)) / np.hypot(sd, float(fit.predict(t).stderr))

    assert curve(fit, float(result.estimate)) == pytest.approx(y)
    below, above = misfit(float(result.lower)), misfit(float(result.upper))
    t, values = float(result.estimate), np.array(list(fit.estimates.values()))

    def variance(values):
        return CASES[case][2](dict(zip(fit.estimates, values, strict=True)), t, y) ** 2

    slopes = optimize.approx_fprime(values, variance)
    spread = slopes @ fit.covariance @ slopes + 1e-12
    degrees = 2 * (variance(values) + float(fit.predict(t).stderr) ** 2) ** 2 / spread
    reach = stats.t.ppf(0.975, min(degrees, ROWS - 2 if slopes.any() else np.inf))
    assert_allclose([below, above], reach, rtol=1e-4)


@pytest.mark.parametrize("case", ["stated Sd", "error bars", "asinh"])
def test_a_reading_has_the_sd_of_its_true_value(case):
    fit = fit_of(case)
    result, own = fit.predict_from_reading(3.0), Z * float(fit.predict(3.0).stderr)
    ends = curve(fit, 3 / (1 + np.array([Z, -Z]) * 0.15)) - curve(fit, 3)
    found = np.abs([result.lower, result.upper] - result.estimate.values)
    assert_allclose(found, np.hypot(ends, own), rtol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_rows_are_restored_and_scored(case):
    fit, data, v = fit_of(case), data_of(case), fit_of(case).estimates
    x, y, f = data["x"][:20, None], data["y"][:20, None], curve(fit, GRID)
    density = normal(y, f, CASES[case][2](v, GRID, f))
    if odds := v.get("wild_odds"):
        density = (density + odds * stats.cauchy.pdf(y, 4, 3)) / (1 + odds)
    joint = weights_of(fit, case, x) * density
    assert_allclose(pointwise_log_likelihood(fit)[:20], np.log(joint.sum(axis=1)), atol=2e-3)
    joint, rows = joint / joint.sum(axis=1, keepdims=True), fit.restored.sel(input="x")
    assert_allclose(rows.true_input[:20], joint @ GRID, atol=5e-3)
    deviations = (x - GRID) / CASES[case][1](v, GRID)
    assert_allclose(rows.input_deviation[:20], (joint * deviations).sum(axis=1), atol=0.01)
    assert np.isfinite(rows.residual).all()
    assert np.flatnonzero(rows.wild).tolist() == [7] * bool(odds)


def assert_comes_back(fit, path, new):
    fit.save(path)
    loaded = ev.load(path)
    assert (loaded.choices, loaded.to_dict()) == (fit.choices, fit.to_dict())
    xr.testing.assert_identical(loaded.to_datatree(), fit.to_datatree())
    for name in "predict_from_reading", "predict_new_y", "predict_true_input":
        xr.testing.assert_allclose(*(getattr(f, name)(new) for f in (loaded, fit)), rtol=1e-10)
    assert_allclose(*([*f.interval(0.8).values()] for f in (loaded, fit)))


@pytest.mark.parametrize("case", CASES)
def test_each_choice_is_saved(case, tmp_path):
    data = {name: values[:40] for name, values in data_of(case).items()}
    fit = fit_of(case)
    if case != "estimated Sd":  # Forty rows do not fix its exponent.
        fit = ev.fit(CURVE, data, population="normal", **CASES[case][0])
    assert_comes_back(fit, tmp_path / "fit.nc", {name: v[:3] for name, v in data.items()})


def test_new_bars_are_taken_at_the_true_value_only_if_they_follow_the_formula():
    fit, new = fit_of("error bars"), {"x": [2.0, 5.0], "y": [3.0, 7.0]}
    bars = {"sx": [0.3, 0.75], "sy": [0.3, 0.7]}
    for predict in fit.predict_from_reading, fit.predict_new_y, fit.predict_true_input:
        xr.testing.assert_allclose(predict(new | bars), predict(new))
    found = fit.predict_from_reading(3.0, sx=0.2)
    rise = curve(fit, 3 + 0.2 * Z) - curve(fit, 3)
    assert found.upper - found.estimate == pytest.approx(np.hypot(rise, Z * fit.predict(3).stderr))


def test_new_points_may_have_an_sd_of_their_own():
    fit, formulas = fit_of("estimated Sd"), CASES["estimated Sd"][0]
    expected = fit.predict_new_y([2.0, np.nan])
    xr.testing.assert_allclose(fit.predict_new_y([2.0, np.nan], **formulas), expected)
    xr.testing.assert_allclose(fit.predict_new_y({"x": [2.0, np.nan], "s": [5, 5]}), expected)
    assert np.isnan(fit.predict_from_reading(np.nan).upper)
    fit = fit_of("wild rows")
    for predict, option in (fit.predict_new_y, "sx"), (fit.predict_true_input, "sy"):
        found = predict({"x": 3, "y": 5, "w": 2}, **{option: ev.Sd("0.2*w")})
        xr.testing.assert_allclose(found, predict({"x": 3, "y": 5}, **{option: 0.4}))
    with pytest.raises(ev.InputError, match="uses k, which is neither a column"):
        fit.predict_new_y(3, sy=ev.Sd("k*y"))
    with pytest.raises(ev.InputError, match="uses gain, which is neither a column"):
        fit_of("Sd of the input and a column").predict_new_y(3)
    with pytest.raises(ev.InputError, match="adapt=False"):
        fit_of("growth").predict_new_y(3, rho=0.3)


def test_an_exact_reading_or_a_set_point_is_not_pulled_on_a_scale():
    fit = fit_of("logarithm")
    assert fit.predict_new_y(9, sx=0).estimate == pytest.approx(curve(fit, 9), rel=1e-3)
    found = fit.predict_new_y(9, sx=ev.Berkson(0.6)).estimate
    assert found == pytest.approx(curve(fit, 9), rel=1e-3)


def test_a_count_of_zero_can_be_inverted():
    x = np.arange(1.0, 9)
    fit = ev.fit("y ~ a*x", {"x": x, "y": 1e9 * x}, sx=0, sy=ev.Sd("sqrt(y)"), scatter=False)
    found = fit.predict_true_input(0, within=(-1e-8, 1.1e-8))
    assert found.upper == pytest.approx(Z**2 * 1e-9, rel=1e-4)


def test_a_population_that_depends_on_bars_and_is_curved(tmp_path):
    rng = np.random.default_rng(0)
    z, sx = rng.normal(size=2000), np.exp(rng.uniform(-1.5, 0, 2000))
    true = rng.normal(z**2 + np.log(sx), 0.5)
    data = {"x": rng.normal(true, sx), "z": z, "y": rng.normal(2 * true + z, 0.3), "sx": sx}
    options = {"sx": {"x": "sx", "z": 0}, "sy": 0.3, "population": "normal", "scatter": False}
    terms = Choices(covariates=((bar_name("x"),), ("z", "z")))
    fit = ev.fit("y ~ b*x + c*z", data, adapt=terms, **options)
    new = {"x": np.array([1.0, 0.0]), "z": np.array([1.5, 0.0]), "sx": np.array([0.9, 0.3])}
    pull = new["sx"] ** 2 / (new["sx"] ** 2 + 0.25)
    mean = pull * (new["z"] ** 2 + np.log(new["sx"])) + (1 - pull) * new["x"]
    # The fit's own errors put about 0.04 on each prediction.
    assert_allclose(fit.predict_new_y(new).estimate, 2 * mean + new["z"], atol=0.12)
    grid = np.linspace(-6, 20, 2601)
    below = fit.population.density(grid).cumsum()[[500, 600, 800]] * 0.01
    assert_allclose(below, [np.mean(true < end) for end in (-1, 0, 2)], atol=0.05)
    assert_comes_back(fit, tmp_path / "fit.nc", new | {"y": [1.0, 2.0]})
    with pytest.raises(ev.InputError, match="give it for the new points"):
        fit.predict_new_y({"x": 1, "z": 0})
    with pytest.raises(ev.InputError, match="depends on the error bar of x"):
        fit.predict_new_y(new, sx={"x": ev.Sd("0.5")})


def test_scatter_that_is_not_reported_still_enters():
    x = np.arange(10.0)
    data = {"x": x, "y": x + 0.5 * (-1) ** x}
    fit = ev.fit("y ~ a + b*x", data, sx=0, sy=1)
    assert "scatter" not in fit.estimates
    own = float(fit.predict(4.5).stderr)
    assert fit.predict_new_y(4.5, sy=0).stderr > 1.3 * own
    assert fit.predict_true_input(4.5, sy=0).stderr > 1.3 * own / fit.estimates["b"]


def test_draws_and_derived_quantities_of_a_signed_coefficient():
    data = {name: values[:150] for name, values in data_of("stated Sd").items()}
    options = {"sx": ev.Sd("0.1*x"), "sy": ev.Sd("s*y^p"), "population": "normal"}
    mode = ev.fit(CURVE, data, **options)
    doubled = mode.derive("2*p")
    assert_allclose([doubled.lower, doubled.upper], 2 * np.array(mode.interval()["p"]))
    assert doubled.stderr == pytest.approx(2 * mode.stderr["p"])
    fit = ev.Quadrature(draws=400).fit(mode.problem, seed=1)
    found, expected = fit.predict_new_y(3), mode.predict_new_y(3)
    assert_allclose(
        found.to_dataarray(), expected.to_dataarray(), atol=0.25 * float(expected.stderr)
    )
    assert np.isfinite(fit.to_datatree(log_likelihood=True)["log_likelihood"]["y"]).all()
