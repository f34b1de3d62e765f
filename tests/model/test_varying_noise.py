"""Sds that follow true values, wild rows and log-like scales, against dense integration."""

import numpy as np
import pytest
from scipy import stats

import eivppl as ev
from eivppl.inference.estimator import posterior_mode
from eivppl.model.choices import Choices

RNG = np.random.default_rng(3)
TRUE = np.exp(RNG.uniform(0, 2, 30))
DATA = {
    "x": RNG.normal(TRUE, 0.1 * TRUE),
    "y": RNG.normal(2 * TRUE**0.8, 0.3 * TRUE**0.8),
    "bar": RNG.uniform(0.2, 0.6, 30),
}
X, Y, BAR = (DATA[name][:, None] for name in ("x", "y", "bar"))
GRID = np.geomspace(1e-3, 60, 60_001)
normal = stats.norm.pdf


def wild(v, f):
    odds = v["wild_odds"]
    return (normal(Y, f, 0.5) + odds * stats.cauchy.pdf(Y, 4, 3)) / (1 + odds)


# The options, then the density of x given t and that of y given t and f, at the estimates v.
CASES = {
    "share of the reading": (
        {"sx": ev.Sd("0.1*x + 0.01"), "sy": ev.Sd("0.15*y")},
        lambda v, t: normal(X, t, 0.1 * t + 0.01),
        lambda v, t, f: normal(Y, f, 0.15 * f),
    ),
    "unknown power": (
        {"sx": 0.3, "sy": ev.Sd("s*y^p")},
        lambda v, t: normal(X, t, 0.3),
        lambda v, t, f: normal(Y, f, v["s"] * f ** v["p"]),
    ),
    "shared coefficient": (
        {"sx": ev.Sd("s*x"), "sy": ev.Sd("1.5*s*y")},
        lambda v, t: normal(X, t, v["s"] * t),
        lambda v, t, f: normal(Y, f, 1.5 * v["s"] * f),
    ),
    "true input and a column": (
        {"sx": 0.3, "sy": ev.Sd("bar*exp(k*x)")},
        lambda v, t: normal(X, t, 0.3),
        lambda v, t, f: normal(Y, f, BAR * np.exp(v["k"] * t)),
    ),
    "growth": (
        {"sx": 0.3, "adapt": Choices(growth={"y": (1.0, 10.0)})},
        lambda v, t: normal(X, t, 0.3),
        lambda v, t, f: normal(
            Y, f, np.hypot(v["sy"], v["growth"] * ((abs(f - 1) / 10) ** v["growth_power"] + 0.001))
        ),
    ),
    "wild rows": (
        {"sx": 0.3, "sy": 0.5, "adapt": Choices(wild_rows={"y": (4.0, 3.0)})},
        lambda v, t: normal(X, t, 0.3),
        lambda v, t, f: wild(v, f),
    ),
    "logarithm": (
        {"sx": "bar", "sy": 0.8, "adapt": Choices(scale={"x": (0.0, 0.0)})},
        lambda v, t: normal(X, t, BAR),
        lambda v, t, f: normal(Y, f, 0.8),
    ),
    "asinh with a share": (
        {"sx": ev.Sd("0.1*x"), "sy": 0.8, "adapt": Choices(scale={"x": (1.5, 0.7)})},
        lambda v, t: normal(X, t, 0.1 * t),
        lambda v, t, f: normal(Y, f, 0.8),
    ),
}


def mode_of(case):
    options = {"population": "normal", "scatter": False} | CASES[case][0]
    return posterior_mode(ev.Problem("y ~ a*x^b", DATA, **options))


def population_density(mode, case):
    population = mode.model.population
    mean, log_sd = mode.coordinates[-2:]
    mean, sd = population.centre[0] + population.spread[0] * mean, population.spread[0]
    if case == "logarithm":
        return normal(np.log(GRID), mean, sd * np.exp(log_sd)) / GRID
    if case == "asinh with a share":
        scaled = np.arcsinh((GRID - 1.5) / 0.7)
        return normal(scaled, mean, sd * np.exp(log_sd)) / np.hypot(GRID - 1.5, 0.7)
    return normal(GRID, mean, sd * np.exp(log_sd))


@pytest.mark.parametrize("case", CASES)
def test_each_row_matches_dense_integration(case):
    mode, (_, of_x, of_y) = mode_of(case), CASES[case]
    v = mode.model.layout.natural(mode.coordinates)
    joint = of_x(v, GRID) * of_y(v, GRID, v["a"] * GRID ** v["b"]) * population_density(mode, case)
    expected = np.log(np.trapezoid(joint, GRID))
    np.testing.assert_allclose(mode.likelihood().by_row(mode.coordinates), expected, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_the_mode_and_its_information_match_differences(case):
    mode = mode_of(case)
    assert mode.point.converged

    def value(coordinates):
        return mode.likelihood().by_row(coordinates).sum() + mode.posterior.log_prior(coordinates)

    directions = np.random.default_rng(0).normal(size=(4, mode.model.size))
    for direction in directions / np.linalg.norm(directions, axis=1, keepdims=True):
        above, centre, below = (
            value(mode.coordinates + step * mode.root @ direction) for step in (0.03, 0, -0.03)
        )
        assert (above - below) / 0.06 == pytest.approx(0, abs=0.01)
        assert (2 * centre - above - below) / 0.03**2 == pytest.approx(1, rel=0.06)


def test_replicates_show_a_constant_cv():
    rng = np.random.default_rng(1)
    true = np.exp(rng.uniform(0, 2, 25))
    x = rng.normal(true, 0.1 * true, (2, 25))
    data = {"x1": x[0], "x2": x[1], "y": rng.normal(1 + 2 * true, 0.3)}
    options = {"sy": 0.3, "scatter": False, "population": "normal"}
    problem = ev.Problem(
        "y ~ a + b*x", data, sx=ev.Sd("cv*x"), replicates={"x": ["x1", "x2"]}, **options
    )
    mode = posterior_mode(problem)
    v = mode.model.layout.natural(mode.coordinates)
    joint = normal(x[..., None], GRID, v["cv"] * GRID).prod(axis=0) * population_density(mode, "")
    joint *= normal(data["y"][:, None], v["a"] + v["b"] * GRID, 0.3)
    rows = mode.likelihood().by_row(mode.coordinates)
    np.testing.assert_allclose(rows, np.log(np.trapezoid(joint, GRID)), atol=1e-4)
    assert v["cv"] == pytest.approx(0.1, abs=3 * 0.1 / np.sqrt(2 * 25))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sx": ev.Sd("s")}, "never guessed"),
        ({"sx": ev.Sd("s"), "sy": ev.Sd("t")}, "never guessed"),
        ({"sx": ev.Sd("0.1*y"), "sy": 1}, "cannot depend on the true y"),
        ({"sx": 0.1, "sy": ev.Sd("-0.1*y")}, "not positive"),
        ({"sx": 0.1, "sy": ev.Sd("bar - 0.4")}, "not positive"),
        ({"sx": 0.1, "sy": ev.Sd("a*y")}, "rename that parameter"),
        ({"sx": 0.1, "sy": ev.Sd("sy = 0.1*y")}, "no left side"),
        ({"sx": 0.1, "sy": ev.Sd("0.1*y"), "rho": 0.3}, "rho cannot correlate"),
        ({"sx": 0.1, "sy": ev.Asymmetric(ev.Sd("0.1*y"), 1)}, "both Asymmetric and an Sd"),
        ({"sx": 0.1, "adapt": {"outliers": False}}, "choose from error_bars"),
    ],
)
def test_what_cannot_be_meant_is_refused(options, message):
    with pytest.raises(ev.InputError, match=message):
        ev.Problem("y ~ a*x^b", DATA, **options)
