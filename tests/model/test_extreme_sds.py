"""Sds of zero, sds that are missing on a limit, and sds that are huge."""

import numpy as np
import pytest
from scipy import optimize, stats

import eivppl as ev

LINE = "y ~ a + b*x"
A = {"x": np.arange(1.0, 7), "y": np.array([3.1, 4.8, 7.2, 8.9, 11.3, 12.8])}
THIRD_EXACT = np.array([0.2, 0.2, 0, 0.2, 0.2, 0.2])
KNOWN = {"population": ev.FixedPopulation(3.5, 2), "priors": "flat"}


def best(log_likelihood, start):
    return optimize.minimize(lambda v: -log_likelihood(*v), start, method="Nelder-Mead", tol=1e-9)


def given_x(x, sx):
    """The mean and variance of x* given x, in the known population."""
    reliability = 4 / (4 + sx**2)
    return 3.5 + reliability * (x - 3.5), reliability * sx**2


def test_odr_with_an_exact_y():
    fit = ev.fit(LINE, A, sx=0.1, sy=THIRD_EXACT, method="odr")
    assert fit.estimates["b"] == pytest.approx(1.991331, abs=1e-6)
    assert fit.stderr["b"] == pytest.approx(0.067206, abs=1e-6)


@pytest.mark.parametrize("sy", [THIRD_EXACT, 0], ids=["one row", "all rows"])
def test_the_default_with_an_exact_y(sy):
    mean, variance = given_x(A["x"], 0.1)
    expected = best(
        lambda a, b: stats.norm.logpdf(
            A["y"], a + b * mean, np.sqrt(sy**2 + b**2 * variance)
        ).sum(),
        [1, 2],
    )
    fit = ev.fit(LINE, A, sx=0.1, sy=sy, scatter=False, **KNOWN)
    np.testing.assert_allclose(list(fit.estimates.values()), expected.x, atol=2e-3)
    odr = ev.fit(LINE, A, sx=0.1, sy=sy, method="odr")
    assert fit.stderr["b"] == pytest.approx(odr.stderr["b"], rel=0.02)


def test_an_exact_y_needs_a_noisy_x_and_a_method_that_uses_it():
    with pytest.raises(ev.InputError, match=r"zero, and so is the noise on the inputs, in row 3"):
        ev.fit(LINE, A, sx=THIRD_EXACT / 2, sy=THIRD_EXACT)
    with pytest.raises(ev.InputError, match=r"infinite weight.*row 3"):
        ev.fit(LINE, A, sx=0.1, sy=THIRD_EXACT, method="naive")


@pytest.fixture(scope="module")
def catalogue():
    rng = np.random.default_rng(0)
    true = rng.normal(3.5, 2, 80)
    return rng.normal(true, 0.4), rng.normal(1 + 2 * true, 1)


@pytest.mark.parametrize("empty", [np.nan, 0.0])
@pytest.mark.parametrize("scatter", [False, True])
def test_a_limit_with_no_error_is_sharp(catalogue, scatter, empty):
    x, y = catalogue
    low, sy = y < 5, 0.3 if scatter else 1.0
    mean, variance = given_x(x, 0.4)

    def log_likelihood(a, b, log_scatter=-np.inf):
        sd = np.sqrt(~low * sy**2 + b**2 * variance + np.exp(2 * log_scatter))
        law = stats.norm(a + b * mean, sd)
        return np.where(low, law.logcdf(5), law.logpdf(y)).sum()

    data = {"x": x, "y": np.maximum(y, 5), "sy": np.where(low, empty, sy)}
    options = {"sx": 0.4, "sy": "sy", "limit": np.where(low, "<", ""), "scatter": scatter}
    fit = ev.fit(LINE, data, **options, **KNOWN)
    expected = best(log_likelihood, [1, 2, 0][: 2 + scatter]).x
    for name, value in zip("ab", expected, strict=False):
        assert fit.estimates[name] == pytest.approx(value, abs=0.01 * fit.stderr[name])


def test_a_limit_on_an_input_with_no_error_is_sharp(catalogue):
    x, y = catalogue
    low, (mean, variance) = x < 1.5, given_x(x, 0.4)

    def log_likelihood(a, b):
        spread = np.hypot(1, 2 * b)
        centre = 3.5 + 4 * b * (y - a - 3.5 * b) / spread**2
        limited = stats.norm.logpdf(y, a + 3.5 * b, spread) + stats.norm.logcdf(
            1.5, centre, 2 / spread
        )
        seen = stats.norm.logpdf(y, a + b * mean, np.sqrt(1 + b**2 * variance))
        return np.where(low, limited, seen + stats.norm.logpdf(x, 3.5, np.hypot(2, 0.4))).sum()

    data = {"x": np.maximum(x, 1.5), "y": y, "sx": np.where(low, np.nan, 0.4)}
    limit = {"x": np.where(low, "<", "")}
    fit = ev.fit(LINE, data, sx="sx", sy=1, limit=limit, scatter=False, **KNOWN)
    expected = best(log_likelihood, [1, 2])
    assert fit.estimates["b"] == pytest.approx(expected.x[1], abs=0.01 * fit.stderr["b"])
    assert fit.log_likelihood == pytest.approx(-expected.fun, abs=0.01)


@pytest.mark.parametrize("huge", [1e4, 1e8, 1e80])
def test_a_huge_sx_in_one_row_only_silences_that_x(huge):
    def fit(first):
        sx = np.r_[first, np.full(99, 0.05)]
        return ev.fit("y ~ a*exp(-b*x)", "studies/data/decay.csv", sx=sx, sy=0.1)

    wide, wider = fit(100), fit(huge)
    assert wider.estimates == pytest.approx(wide.estimates, rel=1e-4)
    assert wider.log_likelihood == pytest.approx(wide.log_likelihood - np.log(huge / 100), abs=0.01)


@pytest.mark.parametrize("method", ["auto", "odr", "simex", "regression-calibration", "linearised"])
def test_sds_up_to_the_stated_limit_give_a_fit_or_a_cause(method):
    with pytest.raises(ev.InputError, match="1,000 times the whole range of x"):
        ev.fit(LINE, A, sx=1e80, sy=0.2, method=method)
    plain = ev.fit(LINE, A, sx=0.1, sy=0.2, method=method, seed=0)
    for unit in (1e-100, 1e81):
        fit = ev.fit(LINE, A | {"x": A["x"] * unit}, sx=0.1 * unit, sy=0.2, method=method, seed=0)
        assert np.multiply(fit.interval()["b"], unit) == pytest.approx(plain.interval()["b"], 1e-4)
