"""The start search on curves with many optima, and what a fit says when it is not the answer."""

import numpy as np
import pytest
from scipy.optimize import curve_fit

import eivppl as ev
from eivppl.inference.start.reseeding import Reseeding
from eivppl.inference.start.search import Search

PEAK, WAVE = "a{0}*exp(-0.5*((x - m{0})/w{0})^2)", "a{0}*sin(w{0}*x + p{0})"


def summed(term, count):
    return "y ~ c + " + " + ".join(term.format(i) for i in range(count))


def peaks(x, c, *rest):
    return c + sum(a * np.exp(-0.5 * ((x - m) / w) ** 2) for a, m, w in np.reshape(rest, (-1, 3)))


def two_peaks(x, c, a0, m0, w0, a1, m1, w1):
    return c + a0 * np.exp(-0.5 * ((x - m0) / w0) ** 2) + a1 * np.exp(-0.5 * ((x - m1) / w1) ** 2)


def waves(x, c, *rest):
    return c + sum(a * np.sin(w * x + p) for a, w, p in np.reshape(rest, (-1, 3)))


def simulate(curve, truth, span, rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(*span, rows)
    return {"x": x, "y": rng.normal(curve(x, *truth), 0.1)}


def has(fit, words):
    return any(words in note for note in fit.notes)


FIVE = [1, 2, 430, 5, 1, 480, 9, 4, 550, 4, 1.5, 600, 7, 3, 670, 6]
CASES = {
    "five peaks": (summed(PEAK, 5), peaks, FIVE, (400, 700), 300),
    "blended peaks": (summed(PEAK, 2), peaks, [1, 4, 530, 17, 3, 575, 14], (400, 700), 300),
    "a black box": (two_peaks, peaks, FIVE[:7], (400, 700), 300),
    "a narrow line": (summed(PEAK, 1), peaks, [1, 2, 592.6, 0.5], (400, 800), 2000),
    "three waves": (
        summed(WAVE, 3),
        waves,
        [1, 2, 0.9, 2, 0.5, 3.1, -1, 1, 7.3, 0.4],
        (0, 30),
        300,
    ),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", CASES)
def test_it_finds_what_least_squares_finds_from_the_truth(case, seed):
    curve, function, truth, span, rows = CASES[case]
    data = simulate(function, truth, span, rows, seed)
    best, covariance = curve_fit(function, data["x"], data["y"], truth)
    fit = ev.fit(curve, data, sx=0, sy=0.1)
    found = [fit.estimates[name] for name in fit.parameters]
    assert np.abs((found - best) / np.sqrt(covariance.diagonal())).max() < 0.1
    assert not has(fit, "pattern")
    assert not has(fit, "second solution")


def test_neither_units_nor_the_order_of_rows_matter():
    data = simulate(peaks, FIVE, (400, 700), 300)
    other = {"x": 1e-9 * data["x"][::-1], "y": 1e6 * data["y"][::-1]}
    first, second = (ev.fit(summed(PEAK, 5), d, sx=0).estimates for d in (data, other))
    for name, value in first.items():
        assert second[name] == pytest.approx(value * (1e-9 if name[0] in "mw" else 1e6), rel=1e-4)


@pytest.mark.parametrize("kind", ["wild y", "wild x", "growing noise"])
def test_rough_data_are_no_pattern_and_start_no_longer_search(kind, monkeypatch):
    monkeypatch.delattr(Reseeding, "run")
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, 600)
    y = 50 * np.exp(-0.6 * x)
    y += rng.normal(0, 0.15 * y if kind == "growing noise" else 1.0, 600)
    x[:2] += 30 * (kind == "wild x")
    y[:2] += 300 * (kind == "wild y")
    assert not has(ev.fit("y ~ a*exp(-b*x)", {"x": x, "y": y}, sx=0), "pattern")


@pytest.mark.parametrize("method", ["auto", "odr"])
@pytest.mark.parametrize("sx", [0, 0.05])
def test_a_curve_that_does_not_describe_the_data_is_noted(method, sx):
    data = simulate(lambda x: x + 0.1 * x**2, (), (0, 10), 40)
    assert has(ev.fit("y ~ a + b*x", data, sx=sx, sy=0.1, method=method), "pattern along x")


def test_what_input_noise_leaves_is_no_pattern():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 1, 3000)
    data = {"x": rng.normal(true, 0.8), "y": rng.normal(2 * true, 0.1)}
    assert not has(ev.fit("y ~ a + b*x", data, sx=0.8, sy=0.1, population="normal"), "pattern")


def test_repeated_inputs_are_no_pattern():
    x = np.repeat(np.arange(6.0), 40)
    data = {"x": x, "y": np.sort(np.random.default_rng(0).normal(10 * x))}
    assert not has(ev.fit("y ~ a + b*x", data, sx=0), "pattern")


@pytest.mark.parametrize("method", ["auto", "naive"])
def test_a_failed_search_is_not_called_unidentified(method, monkeypatch):
    monkeypatch.setattr(Search, "optima", lambda _: np.array([[1.0, 2, 430, 5, 1, -900, 3]]))
    data = simulate(peaks, FIVE[:7], (400, 700), 300)
    with pytest.raises(ev.FitError, match=r"no use for a1, m1 and w1.*pattern along x") as raised:
        ev.fit(summed(PEAK, 2), data, sx=0, sy=0.1, method=method)
    assert "not identified" not in str(raised.value)


@pytest.mark.parametrize("bounds", [None, {"ka": (0.5, None)}])
def test_the_flip_flop_of_theophylline_is_named(bounds):
    data = {
        "t": [0, 0.25, 0.57, 1.12, 2.02, 3.82, 5.1, 7.03, 9.05, 12.12, 24.37],
        "y": [0.74, 2.84, 6.57, 10.5, 9.66, 8.58, 8.36, 7.47, 6.89, 5.94, 3.28],
    }
    fit = ev.fit("y ~ 4.02*ka/V/(ka - ke)*(exp(-ke*t) - exp(-ka*t))", data, sx=0, bounds=bounds)
    assert has(fit, "second solution") == (bounds is None)
    assert has(fit, "ka = 1.777, V = 0.3693") or fit.estimates["ka"] == pytest.approx(1.777, 1e-3)


def test_outputs_that_share_no_parameter_are_searched_apart(monkeypatch):
    rng, rates = np.random.default_rng(0), np.geomspace(0.3, 6, 12)
    x = rng.uniform(0, 2, 100)
    data = {f"y{j}": 2 * np.exp(-b * x) + rng.normal(0, 0.05, 100) for j, b in enumerate(rates)}
    curve = "; ".join(f"y{j} ~ a{j}*exp(-b{j}*x)" for j in range(len(rates)))
    monkeypatch.delattr(Reseeding, "run")
    found = Search(ev.Problem(curve, data | {"x": x}, sx=0, sy=0.05)).optima()[0]
    each = [curve_fit(lambda x, a, b: a * np.exp(-b * x), x, y)[0] for y in data.values()]
    np.testing.assert_allclose(found, np.ravel(each), rtol=2e-3)


def test_the_least_median_fit_ignores_a_third_of_the_rows():
    rng, x = np.random.default_rng(0), np.linspace(0, 2, 90)
    y = 2 * np.exp(-1.5 * x) + rng.normal(0, 0.01, 90) + 3 * (np.arange(90) % 3 == 0)
    search = Search(ev.Problem("y ~ a*exp(-b*x)", {"x": x, "y": y}, sx=0, sy=0.01))
    theta, share = search.least_median(search.optima()[0])
    assert share < 0.01
    assert np.abs(theta[0] * np.exp(-theta[1] * x) - 2 * np.exp(-1.5 * x)).max() < 5 * 0.01
