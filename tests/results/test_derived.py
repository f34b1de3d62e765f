import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import eivppl as ev


def ends(result):
    return [float(result.lower), float(result.upper)]


@pytest.mark.parametrize("name", ["mode", "odr", "sem", "posterior", "constraints"])
def test_a_function_of_one_estimate_maps_its_interval(fitted, name):
    fit = fitted(name)
    result = fit.derive("log(2)/b", level=0.9)
    interval = fit.interval(0.9)["b"]
    if fit.is_posterior:
        # The two interpolate differently between the draws on either side of an end.
        interval = np.quantile(fit.chains["b"], [0.05, 0.95], method="hazen")
    assert_allclose(ends(result), np.log(2) / np.array(interval[::-1]), rtol=2e-3)
    expected = np.log(2) * fit.stderr["b"] / fit.estimates["b"] ** 2
    assert_allclose(result.stderr, expected, rtol=0.05 if fit.is_posterior else 1e-9)


def test_a_ratio_has_fiellers_interval(fitted):
    fit, z2 = fitted("odr"), stats.norm.ppf(0.975) ** 2
    (a, b), ((aa, ab), (_, bb)) = fit.estimates.values(), fit.covariance
    roots = np.roots([b * b - z2 * bb, -2 * (a * b - z2 * ab), a * a - z2 * aa])
    assert_allclose(ends(fit.derive("a/b")), np.sort(roots), rtol=1e-6)


def test_the_interval_is_the_profile_of_the_curve_rewritten(table):
    options = {"sx": 0.4, "sy": 0.3, "priors": "flat", "population": "normal", "scatter": False}
    result = ev.fit("y ~ a + b*x", table, **options).derive("-a/b")
    rewritten = ev.fit("y ~ b*(x - c)", table, **options)
    assert_allclose(ends(result), rewritten.interval()["c"], atol=0.04 * rewritten.stderr["c"])


@pytest.mark.parametrize("method", ["auto", "odr"])
def test_a_pole_or_a_turning_point_within_reach(table, method):
    data = {"x": table["x"], "y": 5 + 0.3 * np.resize([1, 1, -1, -1], 60)}
    fit = ev.fit("y ~ a + b*x", data, sx=0.2, sy=0.3, method=method)
    assert fit.interval()["b"][0] < 0 < fit.interval()["b"][1]
    for text in "1/b", "a/b", "log(abs(b))":
        result = fit.derive(text)
        assert np.isinf(ends(result)).any()
        assert "no end" in result.notes[0]
    assert_allclose(ends(fit.derive("b^2")), [0, np.square(fit.interval()["b"]).max()], atol=1e-12)


def test_several_come_with_their_covariance(fitted):
    fit = fitted("scatter")
    result = fit.derive({"sum": "a + b", "again": lambda a, b: math.fsum([a, b]), "s": "2*scatter"})
    weights = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 2]])
    assert_allclose(result.covariance, weights @ fit.covariance @ weights.T, rtol=1e-6)
    assert_allclose(result.upper.sel(quantity="sum"), result.upper.sel(quantity="again"))
    assert fit.derive(["half = b/2", "a"]).quantity.values.tolist() == ["half", "a"]


def test_fixed_parameters_and_distant_origins(fitted, table):
    fit = fitted("constraints")
    assert_allclose(fit.derive("a + b").estimate, 1 + fit.estimates["b"])
    assert ends(fit.derive("a")) == [1, 1]
    far = ev.fit("y ~ a + b*x", table | {"x": table["x"] + 1.7e9}, sx=0.2, sy=0.3, method="odr")
    result, expected = far.derive("a + b*1700000003"), fitted("odr").predict(3)
    assert_allclose([result.stderr, *ends(result)], [expected.stderr, *ends(expected)], rtol=1e-4)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("log(2)/k", "'k'.*not known"),
        (lambda k: k, "'k'.*a, b"),
        ("2 + 2", "none of the estimates"),
        ("log(-b)", "undefined"),
        (3, "text such as"),
        ([], "at least one"),
    ],
)
def test_refusals(fitted, given, message):
    with pytest.raises(ev.InputError, match=message):
        fitted("mode").derive(given)
