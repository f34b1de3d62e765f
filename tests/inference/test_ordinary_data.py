"""Each automatic choice is made where it is needed, is named, and can be turned off.

Coverage is measured by studies/ordinary.py.
"""

import zlib
from functools import cache

import numpy as np
import pytest
from scipy import stats

import eivppl as ev
from eivppl.inference.choice.error_bars import bar_formula, reveals_reading
from eivppl.model.noise.channel import Channel
from studies import ordinary_kinds

LINE = "y ~ a + b*x"


def share_of_reading(rng):
    true = rng.uniform(1, 5, 600)
    x, y = rng.normal(true, 0.05 * true), rng.normal(2 * true**1.3, 0.3 * true**1.3)
    return "y ~ a*x^b", {"a": 2, "b": 1.3}, {"x": x, "y": y}, {"sx": 0.05 * x, "sy": 0.15 * y}


def growing_noise(rng):
    true = rng.uniform(0, 5, 200)
    f = 50 * np.exp(-0.6 * true)
    data = {"x": rng.normal(true, 0.05), "y": rng.normal(f, 0.15 * f)}
    return "y ~ a*exp(-b*x)", {"a": 50, "b": 0.6}, data, {"sx": 0.05}


def mistyped(rng, factor=None):
    true = rng.normal(0, 1, 100)
    data = {"x": rng.normal(true, 0.2), "y": rng.normal(1 + 2 * true, 0.3)}
    data["x"][17] = data["x"][17] + 8 if factor is None else factor
    return LINE, {"a": 1, "b": 2}, data, {"sx": 0.2, "sy": 0.3}


def decades(rng):
    true = 10 ** rng.uniform(0, 5, 200)
    data = {"x": rng.normal(true, 10), "y": rng.normal(1 + np.log(true), 0.15)}
    return "y ~ a + b*log(x)", {"a": 1, "b": 1}, data, {"sx": 10, "sy": 0.15}


def bars_follow_truth(rng):
    true = rng.normal(0, 1, 600)
    sx = 0.4 * np.exp(-0.6 * true + rng.normal(0, 0.2, 600))
    data = {"x": rng.normal(true, sx), "y": rng.normal(1 + 2 * true, 0.5)}
    return LINE, {"a": 1, "b": 2}, data, {"sx": sx, "sy": 0.5}


def curved_covariate(rng):
    z = rng.normal(0, 1, 300)
    true = z**2 + rng.normal(0, 0.5, 300)
    data = {"x": rng.normal(true, 0.5), "z": z, "y": rng.normal(2 * true + 0.5 * z**2, 0.3)}
    options = {"sx": {"x": 0.5, "z": 0}, "sy": 0.3}
    return "y ~ a + b*x + c*z + d*z^2", {"a": 0, "b": 2, "c": 0, "d": 0.5}, data, options


KINDS = {
    share_of_reading: "error_bars",
    growing_noise: "growth",
    mistyped: "wild_rows",
    decades: "scale",
    bars_follow_truth: "covariates",
    curved_covariate: "covariates",
}


@cache
def fitted(kind):
    formula, truth, data, options = kind(np.random.default_rng(0))
    return ev.fit(formula, data, **options), truth


def worst_error(fit, truth):
    return max(abs(fit.estimates[name] - value) / fit.stderr[name] for name, value in truth.items())


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_the_choice_is_made_named_and_can_be_turned_off(kind):
    (fit, truth), name = fitted(kind), KINDS[kind]
    assert worst_error(fit, truth) < 3
    assert f"(adapt: {name})" in str(fit)
    without = ev.Quadrature().fit(fit.problem.with_options(adapt={name: False}))
    assert not getattr(without.resolved.choices, name)
    assert f"(adapt: {name})" not in str(without)


def test_bars_at_the_true_value_undo_the_pull_of_small_readings():
    # Weights of 1 / (cv × y)² pull a mean down by 2 cv².
    fit, _ = fitted(share_of_reading)
    stated = ev.Quadrature().fit(fit.problem.with_options(scatter=False))
    ratio = stated.predict(3.0)["estimate"] / fit.predict(3.0)["estimate"]
    assert 1 - ratio == pytest.approx(2 * 0.15**2, rel=0.3)


@pytest.mark.parametrize("kind", [growing_noise, mistyped, decades])
def test_sem_and_posterior_draws_share_the_choices(kind):
    fit, _ = fitted(kind)
    for method in ev.SEM(), ev.Quadrature(draws=1000):
        other = method.fit(fit.problem, seed=0)
        for name in fit.parameters:
            assert other.estimates[name] == pytest.approx(
                fit.estimates[name], abs=0.3 * fit.stderr[name]
            )
            assert other.stderr[name] == pytest.approx(fit.stderr[name], rel=0.15)


@pytest.mark.parametrize("value", [None, 30.0, 1e3, -1e6])
def test_a_wild_row_is_named_and_has_no_pull(value):
    formula, _, data, options = mistyped(np.random.default_rng(1), value)
    fit = ev.fit(formula, data, **options)
    clean = ev.fit(formula, {name: np.delete(v, 17) for name, v in data.items()}, **options)
    assert "row 18" in str(fit)
    assert fit.restored.row[fit.restored.outlier].values.tolist() == [17]
    for name, estimate in clean.estimates.items():
        assert fit.estimates[name] == pytest.approx(estimate, abs=0.3 * clean.stderr[name])
        assert fit.stderr[name] == pytest.approx(clean.stderr[name], rel=0.1)


def test_stated_sds_are_left_alone_with_no_scatter():
    formula, _, data, options = share_of_reading(np.random.default_rng(0))
    data["y"][3] *= 10
    choices = ev.fit(formula, data, **options, scatter=False).resolved.choices
    assert not any([choices.scatter, choices.error_bars, choices.wild_rows, choices.growth])


@pytest.mark.parametrize("kind", [share_of_reading, growing_noise, mistyped, decades])
def test_the_choices_do_not_depend_on_units_or_order(kind):
    formula, _, data, options = kind(np.random.default_rng(0))
    fit = fitted(kind)[0]
    turned = {name: values[::-1] for name, values in data.items()}
    options = {name: np.flip(sd) for name, sd in options.items()}
    turned["y"], sy = 1e3 * turned["y"], 1e3 * options["sy"] if "sy" in options else None
    other = ev.fit(formula.replace("~ ", "~ 1000*(") + ")", turned, sx=options["sx"], sy=sy)
    for name in fit.parameters:
        assert other.estimates[name] == pytest.approx(
            fit.estimates[name], abs=0.02 * fit.stderr[name]
        )


@pytest.mark.parametrize("rows", [6, 12, 40])
@pytest.mark.parametrize("mean_square", [0.3, 0.9, 1.3, 9.0])
def test_a_line_with_equal_errors_gets_students_interval_with_a_floor(rows, mean_square):
    x = np.linspace(-1, 1, rows)
    residuals = np.random.default_rng(0).normal(size=rows)
    residuals -= np.polyval(np.polyfit(x, residuals, 1), x)
    residuals *= np.sqrt(mean_square * (rows - 2) / (residuals @ residuals))
    fit = ev.fit(LINE, {"x": x, "y": 30 * x + residuals}, sx=0, sy=1, priors="flat", adapt=False)
    reach = max(stats.norm.ppf(0.975), stats.t.ppf(0.975, rows - 2) * mean_square**0.5)
    expected = 30 + np.array([-reach, reach]) / np.sqrt(x @ x)
    assert ("scatter" in fit.estimates) == (mean_square == 9)
    np.testing.assert_allclose(fit.interval()["b"], expected, atol=0.05 * np.ptp(expected) / 2)


def test_york_comes_out_and_its_interval_allows_for_scatter(published):
    table, _ = published("pearson_york")
    default, stated = (ev.fit(LINE, table, sx="sx", sy="sy", scatter=s) for s in (None, False))
    assert list(default.estimates) == ["a", "b"]
    for name, value in stated.estimates.items():
        assert default.estimates[name] == pytest.approx(value, abs=0.005 * stated.stderr[name])
        assert np.ptp(default.interval()[name]) > 1.2 * np.ptp(stated.interval()[name])


READINGS = np.random.default_rng(2).uniform(5, 300, 80)
JITTER = np.exp(np.random.default_rng(3).normal(0, 0.3, 80))


@pytest.mark.parametrize(
    "bars",
    [
        0.1 * READINGS,
        np.sqrt(READINGS),
        np.round(np.sqrt(READINGS), 1),
        np.array([float(f"{bar:.2g}") for bar in 0.05 * READINGS + 2]),
        np.hypot(0.05 * READINGS, 3),
        np.maximum(0.1 * READINGS, 4),
        0.3 * READINGS**0.75,
    ],
)
def test_bars_that_follow_the_reading_are_recognised(bars):
    text = bar_formula(Channel("y", READINGS, bars))
    values = eval(text.replace("^", "**"), vars(np) | {"v": READINGS, "max": np.maximum})
    np.testing.assert_allclose(values, bars, rtol=0.05)  # Two digits can be 5% off.


@pytest.mark.parametrize("bars", [10 * JITTER, 0.1 * READINGS * JITTER, 3 + (READINGS > 100.0)])
def test_other_bars_are_taken_as_they_are(bars):
    assert bar_formula(Channel("y", READINGS, bars)) is None


def test_bars_that_give_the_reading_away_are_no_covariate():
    true = np.random.default_rng(0).normal(0, 1, 200)
    reading = np.random.default_rng(1).normal(true, 0.3)
    assert reveals_reading(Channel("x", reading, 0.3 + 0.1 * np.tanh(reading)))
    assert not reveals_reading(Channel("x", reading, 0.3 + 0.1 * np.tanh(true)))


def test_a_missing_peak_is_not_passed_off_as_wild_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 300)
    y = rng.normal(0.1 * x + 3 * np.exp(-0.5 * ((x - 40) / 1.5) ** 2), 0.1)
    fit = ev.fit(LINE, {"x": x, "y": y}, sx=0.1, sy=0.1)
    assert any("follow a pattern along x" in note for note in fit.notes)


def test_a_noisy_reading_beyond_a_pole_does_not_decide_the_start():
    rng = np.random.default_rng(0)
    true, sx = rng.uniform(0.3, 5, 100), np.r_[2.0, np.full(99, 0.2)]
    true[0] = 0.5
    data = {"x": np.r_[-2.6, rng.normal(true, sx)[1:]], "y": rng.normal(6 * true / (2 + true), 0.1)}
    assert worst_error(ev.fit("y ~ a*x/(b + x)", data, sx=sx, sy=0.1), {"a": 6, "b": 2}) < 3


def test_a_noisy_reading_where_the_curve_plunges_does_not_decide_the_start():
    rng = np.random.default_rng(0)
    true, sx = np.r_[0.5, rng.uniform(0.3, 5, 59)], np.r_[2.0, np.full(59, 0.2)]
    x, y = np.r_[-4, rng.normal(true, sx)[1:]], rng.normal(12 * (1 - np.exp(-0.8 * true)), 0.2)
    fit = ev.fit("y ~ a*(1 - exp(-b*x))", {"x": x, "y": y}, sx=sx, sy=0.2)
    assert worst_error(fit, {"a": 12, "b": 0.8}) < 3


def test_a_reading_below_zero_under_a_steep_root_is_integrated():
    # Its panel was once cut outside its live nodes, which left a piece of negative width.
    rng = np.random.default_rng([1_000_884, zlib.crc32(b"decades")])
    formula, truth, data, options, *_ = ordinary_kinds.draw("decades", "fresh", rng)
    assert worst_error(ev.fit(formula, data, **options), truth) < 3


def test_hoggs_outliers_are_found_without_being_named(published):
    table, answers = published("hogg2010")
    fit, cleaned = ev.fit(LINE, table, sx=0, sy="sy"), answers["fits"][0]["published"]
    assert fit.restored.row[fit.restored.wild.any("output")].values.tolist() == [1, 2, 3]
    for name, value, error in zip("ab", cleaned["estimates"], cleaned["se"], strict=True):
        assert fit.estimates[name] == pytest.approx(value, abs=0.2 * error)
