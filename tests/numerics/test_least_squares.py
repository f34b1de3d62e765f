"""The compiled least squares, beside NumPy's and SciPy's."""

import numpy as np
import pytest
from scipy.optimize import least_squares

from eivppl.numerics.arrays import median
from eivppl.numerics.least_squares import Linearisation, minimise
from eivppl.numerics.qr import compressed, solve, standard_axes
from eivppl.numerics.rows import sorted_rows


@pytest.mark.parametrize(("size", "points"), [(1, 1), (3, 50), (5, 1000), (40, 300), (150, 200)])
def test_solutions_and_axes_are_lapacks(size, points):
    rng = np.random.default_rng(size)
    units = 10 ** rng.uniform(-60, 60, size)
    columns, targets = rng.normal(size=(2, size, points)), rng.normal(size=(2, 3, points))
    solved = solve(columns * units[:, None], targets)[0] * units
    for own, design, wanted in zip(solved, columns, targets, strict=True):
        np.testing.assert_allclose(own, np.linalg.lstsq(design.T, wanted.T)[0].T, atol=1e-11)
    root, singular = standard_axes(columns[0] * units[:, None])
    root *= units[:, None]
    np.testing.assert_allclose(root @ root.T, np.linalg.inv(columns[0] @ columns[0].T), atol=1e-11)
    scaled = columns[0] / np.linalg.norm(columns[0], axis=1, keepdims=True)
    np.testing.assert_allclose(singular, np.linalg.svd(scaled, compute_uv=False), rtol=1e-11)


def test_a_line_in_unix_time_keeps_its_digits():
    x = 1.7e9 + np.arange(200.0)
    columns = np.array([np.ones(200), x])
    assert solve(columns[None], (3 + 2 * (x - 1.7e9))[None, None])[0][0, 0, 1] == pytest.approx(2)
    error = np.linalg.norm(standard_axes(columns)[0][1])
    assert error == pytest.approx(1 / np.sqrt(200 * x.var()))


def test_columns_that_leave_a_choice_give_the_least_solution():
    rng = np.random.default_rng(0)
    u, v, w, target = rng.normal(size=(4, 30))
    columns = np.array([u, u, 0 * u, v, u - v, w])
    columns /= np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1e-300)
    solved = solve(columns[None], target[None, None])[0][0, 0]
    np.testing.assert_allclose(solved, np.linalg.pinv(columns.T, 1e-12) @ target, atol=1e-9)
    root, singular = standard_axes(columns)
    assert (singular < 1e-14).sum() == 3
    assert np.linalg.matrix_rank(root) == 6


def test_a_penalty_and_weights_add_to_the_normal_equations():
    rng = np.random.default_rng(1)
    jacobian, weights = rng.normal(size=(2, 3, 200)), rng.random((2, 200))
    columns = np.hstack(jacobian * weights[:, None])
    square, gram = compressed(jacobian, weights), columns @ columns.T
    np.testing.assert_allclose(square @ square.T, gram, atol=1e-11)
    target, slope, curvature = rng.normal(size=400), rng.normal(size=3), np.array([50.0, 0, 3])
    solved = solve(columns[None], target[None, None], (slope[None], curvature[None]))[0]
    wanted = np.linalg.solve(gram + np.diag(curvature), columns @ target + slope)
    np.testing.assert_allclose(solved[0, 0], wanted)


@pytest.mark.parametrize("upper", [np.inf, 2.0])
def test_every_start_reaches_scipys_minimum_or_is_marked(upper):
    x = np.linspace(0, 1, 40)
    y = 2 * np.exp(-3 * x) + np.random.default_rng(2).normal(0, 0.05, 40)

    @np.errstate(over="ignore")
    def evaluate(theta, members):
        a, b = theta.T[..., None]
        shape = np.exp(-b * x)
        residual = y - a * shape
        jacobian = np.stack([shape, -a * x * shape], axis=1)
        return Linearisation((residual**2).sum(axis=1), residual, jacobian)

    box = np.full(2, -np.inf), np.array([np.inf, upper])
    starts = np.array([[1.0, 1.0], [np.nan, 1.0], [9.0, -2.0], [0.1, 30.0]])
    found = minimise(evaluate, starts, box, 1e-12, 200)
    wanted = least_squares(
        lambda t: y - t[0] * np.exp(-t[1] * x), [1, 1], bounds=box, ftol=None, xtol=1e-14
    )
    assert found.converged.tolist() == [True, False, True, True]
    assert found.cost[1] == np.inf
    np.testing.assert_allclose(found.theta[found.converged], [wanted.x] * 3, rtol=1e-6)


def test_medians_and_orders_are_numpys():
    rng = np.random.default_rng(3)
    for values in (rng.normal(size=7), rng.normal(size=8), np.array(2.0), np.array([1, np.nan, 3])):
        np.testing.assert_allclose(median(values), np.median(values))
    keys = [rng.integers(k, size=500).astype(float) for k in (400, 2, 3)]
    np.testing.assert_array_equal(sorted_rows(keys), np.lexsort(keys[::-1]))
