"""The path of λ against dense algebra and scikit-learn, and corrected SIC against simulation."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics.pairwise import rbf_kernel

import eivppl as ev

RIDGES = np.geomspace(1e-4, 10, 6)


def sample(rows, inputs=1, sx=0.0, seed=0):
    rng = np.random.default_rng(seed)
    true = rng.uniform(-np.pi, np.pi, (rows, inputs))
    y = np.sinc(true.sum(axis=1) / 2) + 0.05 * rng.standard_normal(rows)
    return true + sx * rng.standard_normal(true.shape), y


# Whole matrices, a low-rank factor, and a factor that is given up.
SIZES = [(25, 1, 1.0), (40, 3, 0.7), (300, 1, 0.6), (150, 2, 0.5)]


@pytest.mark.parametrize(("rows", "inputs", "width"), SIZES)
def test_the_path_matches_dense_algebra(rows, inputs, width):
    x, y = sample(rows, inputs)
    sy = np.linspace(0.03, 0.08, rows)
    kernel, expected = rbf_kernel(x, gamma=0.5 / width**2), []
    for ridge in RIDGES:
        learning = np.linalg.solve(kernel @ kernel + ridge * np.eye(rows), kernel)
        alpha = learning @ y
        expected.append(alpha @ kernel @ alpha - 2 * alpha @ y + 2 * learning.diagonal() @ sy**2)
    np.testing.assert_allclose(ev.sic(x, y, ridge=RIDGES, width=width, sy=sy), expected, 1e-6)


@pytest.mark.parametrize(("rows", "inputs", "width"), SIZES)
def test_leave_one_out_and_the_curve_match_scikit_learn(rows, inputs, width):
    x, y = sample(rows, inputs)
    kernel = rbf_kernel(x, gamma=0.5 / width**2)
    peer = RidgeCV(alphas=RIDGES, fit_intercept=False, store_cv_results=True).fit(kernel, y)
    fit = ev.kernel_ridge(x, y, RIDGES, width)
    np.testing.assert_allclose(fit.scores["leave-one-out"][0], peer.cv_results_.mean(axis=0), 1e-5)
    assert fit.ridge == peer.alpha_
    solved = Ridge(fit.ridge, fit_intercept=False).fit(kernel, y)
    new = 1.3 * sample(50, inputs, seed=1)[0]
    expected = solved.predict(rbf_kernel(new, x, gamma=0.5 / width**2))
    np.testing.assert_allclose(fit.predict(new), expected, atol=1e-6)
    np.testing.assert_allclose(fit.coefficients, solved.coef_, atol=1e-6)


@pytest.mark.parametrize(("rows", "inputs", "width"), SIZES)
def test_corrected_sic_is_its_formula_with_derivatives_by_differences(rows, inputs, width):
    x, y = sample(rows, inputs, sx=0.1)
    sx, step = np.linspace(0.1, 0.2, inputs), 1e-3

    def kernel(points):
        return rbf_kernel(points, x, gamma=0.5 / width**2)

    def learning(ridge):
        return np.linalg.solve(kernel(x) @ kernel(x) + ridge * np.eye(rows), kernel(x))

    pilot = learning(ev.kernel_ridge(x, y, np.geomspace(1e-4, 1e3, 29), width).ridge)
    variances, shift = 0.05**2, 0.0
    for sd, move in zip(sx, step * np.eye(inputs), strict=True):
        above, below = kernel(x + move), kernel(x - move)
        slope = (above - below) @ pilot / (2 * step)
        bend = (above + below - 2 * kernel(x)) @ pilot / step**2
        variances += (sd * slope @ y) ** 2 + sd**4 * (bend @ y) ** 2 / 2
        shift += sd**2 * bend / 2
    expected = []
    for matrix in map(learning, RIDGES):
        alpha, penalty = matrix @ y, np.trace(matrix @ (np.eye(rows) - shift) * variances)
        expected.append(alpha @ kernel(x) @ alpha - 2 * alpha @ (y - shift @ y) + 2 * penalty)
    found = ev.sic(x, y, ridge=RIDGES, width=width, sy=0.05, sx=sx)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("sx", [0.1, 0.2])
@pytest.mark.parametrize("period", [1.0, np.pi])
def test_correcting_leaves_at_most_a_fifth_of_the_bias(period, sx):
    rng, gaps = np.random.default_rng(1), []
    for _ in range(1000):
        true, (shift, error) = rng.uniform(-np.pi, np.pi, 25), rng.standard_normal((2, 25))
        # Opposite draws of the noise cancel most of the Monte Carlo error.
        for sign in (1, -1):
            x, y = true + sign * sx * shift, np.sinc(true / period) + sign * 0.05 * error
            kernel = np.exp(-0.5 * (x[:, None] - x) ** 2)
            alpha = np.linalg.solve(
                kernel @ kernel + RIDGES[:, None, None] * np.eye(25), kernel @ y
            )
            j = ((alpha @ kernel) * alpha).sum(axis=1) - 2 * alpha @ np.sinc(x / period)
            gaps.append([ev.sic(x, y, RIDGES, sy=0.05, sx=sd) - j for sd in (0.0, sx)])
    plain, corrected = np.abs(np.mean(gaps, axis=0)).max(axis=1)
    assert corrected < plain / 5


def test_a_value_depends_on_neither_the_other_ridges_nor_units_nor_order():
    x, y = sample(200, sx=0.2)
    whole = ev.sic(x, y, RIDGES, 0.8, sy=0.05, sx=0.2)
    assert ev.sic(x, y, RIDGES[2], 0.8, sy=0.05, sx=0.2) == pytest.approx(whole[2])
    moved = ev.sic(1e9 + 1e3 * x[::-1, 0], 7 * y[::-1], RIDGES, 800.0, sy=0.35, sx=[200.0] * 200)
    np.testing.assert_allclose(moved, 49 * whole, rtol=1e-5)


@pytest.mark.parametrize("criterion", ["leave-one-out", "sic", "corrected-sic"])
def test_each_criterion_finds_a_width_that_suits_the_curve(criterion):
    rng, grid = np.random.default_rng(2), np.linspace(-2.5, 2.5, 200)
    true = rng.uniform(-3, 3, 400)
    x, chosen = true + 0.02 * rng.standard_normal(400), []
    for frequency in (0.7, 7.0):
        y = np.sin(frequency * true) + 0.1 * rng.standard_normal(400)
        fit = ev.kernel_ridge(x, y, criterion=criterion, sy=0.1, sx=0.02)
        assert np.std(fit.predict(grid) - np.sin(frequency * grid)) < 0.06
        chosen.append(fit.width)
    assert chosen[0] > 2 * chosen[1]


def test_many_rows_need_no_whole_matrix():
    x, y = sample(30_000)
    fit = ev.kernel_ridge(x, y, width=1.0)
    assert np.abs(fit.predict(x[:99]) - np.sinc(x[:99, 0] / 2)).max() < 0.01


def test_default_widths_that_are_too_narrow_for_the_rows_are_left_out(monkeypatch):
    monkeypatch.setattr("eivppl.ridge.spectrum.MAX_DENSE_ROWS", 200)
    monkeypatch.setattr("eivppl.ridge.spectrum.MAX_RANK", 40)
    x, y = sample(300)
    fit = ev.kernel_ridge(x, y)
    assert 3 < len(fit.widths) < 10
    with pytest.raises(ev.InputError, match="too narrow"):
        ev.kernel_ridge(x, y, width=fit.widths[0] / 2)


def test_a_choice_at_the_edge_is_pointed_out():
    fit = ev.kernel_ridge(*sample(50), [10, 100, 1000], 1.0)
    assert "ridge is the smallest" in str(fit)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [1.0, 2.0]}, "one value for each of the 3 rows"),
        ({"x": [1.0, np.nan, 3.0]}, "x is missing or infinite at index 1"),
        ({"x": [1.0], "y": [1.0]}, "2 to 200,000 rows"),
        ({"x": np.zeros(200_001)}, "2 to 200,000 rows"),
        ({"x": np.arange(6000.0), "y": np.zeros(6000), "width": 1e-3}, "too narrow"),
        ({"ridge": [0.1, 0.0]}, "ridge must be positive"),
        ({"ridge": []}, "ridge must be a number or a list"),
        ({"width": -1}, "width must be positive"),
        ({"width": [1, 2]}, "width must be one number"),
        ({"sy": None}, "SIC needs sy"),
        ({"sx": -0.1}, "cannot be negative"),
        ({"sx": [0.1, 0.2]}, "sx must be one number"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    arguments = {"x": [1.0, 2.0, 3.0], "y": [1.0, 0.0, 2.0], "ridge": 0.1, "sy": 0.1}
    with pytest.raises(ev.InputError, match=message):
        ev.sic(**arguments | changes)


def test_a_criterion_asks_for_the_noise_that_it_needs():
    x, y = sample(20)
    with pytest.raises(ev.InputError, match="SIC needs sx"):
        ev.kernel_ridge(x, y, criterion="corrected-sic", sy=0.1)
    with pytest.raises(ev.InputError, match="one of leave-one-out"):
        ev.kernel_ridge(x, y, criterion="aic")
