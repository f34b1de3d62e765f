"""The slides' statements, each against simulation or the printed formula."""

import numpy as np
import pytest

import eivppl as ev
from eivppl import ridge

ROWS, SY = 25, 0.05


def curve(x):
    """A member of the kernel's space, so that its distance from a fit can be written down."""
    return np.exp(-0.5 * (x[:, None] - CENTRES) ** 2) @ HEIGHTS


CENTRES, HEIGHTS = np.array([-1.5, 0.2, 1.7]), np.array([0.6, -1.0, 0.8])


def design(sx, seed=0):
    rng = np.random.default_rng(seed)
    true = rng.uniform(-np.pi, np.pi, ROWS)
    x = true + sx * rng.standard_normal(ROWS)
    return x, curve(true), curve(x)


def learners(x):
    kernel = ridge.kernel_matrix(x)
    uneven = np.random.default_rng(5).standard_normal((ROWS, ROWS))
    return ridge.ridge_matrix(x, 1e-2), kernel @ uneven / ROWS


def exact_mean(function, centre):
    """Return the mean of a quadratic under N(centre, SY² I): 2n sigma points make it exact."""
    steps = SY * np.sqrt(ROWS) * np.vstack([np.eye(ROWS), -np.eye(ROWS)])
    return np.mean([function(centre + step) for step in steps], axis=0)


def distance(x, alpha):
    """Return ‖f̂ − f‖² − ‖f‖² from the Gram matrix of all the centres together."""
    joint = ridge.kernel_matrix(np.concatenate([x, CENTRES]))
    gap = np.concatenate([alpha, -HEIGHTS])
    return gap @ joint @ gap - HEIGHTS @ joint[ROWS:, ROWS:] @ HEIGHTS


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize("sx", [0.0, 0.2])
def test_the_mean_of_sic_is_j_plus_delta_j(sx, which):
    x, z, z_x = design(sx)
    kernel, learning = ridge.kernel_matrix(x), learners(x)[which]
    j = exact_mean(lambda y: distance(x, learning @ y), z)
    mean_sic = exact_mean(lambda y: ridge.matrix_sic(kernel, learning, y, SY), z)
    bias = ridge.sic_bias(kernel, learning, z, z_x)
    assert ridge.generalisation_error(kernel, learning, z, z_x, SY) == pytest.approx(j, abs=1e-9)
    assert mean_sic - j == pytest.approx(bias, abs=1e-8)
    assert abs(bias) > 0.01 if sx else bias == 0


def test_the_path_is_unbiased_without_input_noise():
    x, z, _ = design(0.0)
    ridges = [1e-4, 1e-2, 1.0]
    mean_sic = exact_mean(lambda y: ev.sic(x, y, ridge=ridges, width=1.0, sy=SY), z)
    matrices = [ridge.ridge_matrix(x, value) for value in ridges]
    j = exact_mean(lambda y: [distance(x, matrix @ y) for matrix in matrices], z)
    np.testing.assert_allclose(mean_sic, j, atol=1e-8)


def test_sic_is_the_printed_formula_when_the_kernel_is_singular():
    rng = np.random.default_rng(1)
    features = rng.standard_normal((8, 3))
    kernel, learning, y = features @ features.T, rng.standard_normal((8, 8)), rng.normal(size=8)
    inverse, alpha = np.linalg.pinv(kernel, rtol=1e-10), learning @ y
    printed = alpha @ kernel @ alpha - 2 * (kernel @ alpha) @ (inverse @ y)
    printed += 2 * 0.3**2 * np.trace(inverse @ kernel @ learning)
    assert ridge.matrix_sic(kernel, learning, y, 0.3) == pytest.approx(printed)


@pytest.mark.parametrize("value", [1e-8, 1e-4, 1e-1, 10.0])
def test_the_norm_of_ridge_is_bounded(value):
    for seed in range(5):
        x, z, _ = design(0.1, seed)
        norm = ridge.norm_condition(ridge.ridge_matrix(x, value), z, 1.0).norm
        assert norm <= 0.5 / np.sqrt(value)


def test_that_bound_is_reached_when_the_ridge_is_a_squared_eigenvalue():
    x, z, _ = design(0.1)
    value = np.linalg.eigvalsh(ridge.kernel_matrix(x))[-8] ** 2
    norm = ridge.norm_condition(ridge.ridge_matrix(x, value), z, 1.0).norm
    assert norm == pytest.approx(0.5 / np.sqrt(value))


def test_the_bias_vanishes_with_the_noise_for_ridge_but_not_for_every_learner():
    for sx in (1e-2, 1e-4, 1e-6):
        x, z, z_x = design(sx)
        kernel, gap = ridge.kernel_matrix(x, 0.1), z_x - z
        delta = np.linalg.norm(gap)
        tame, wild = ridge.ridge_matrix(x, 1e-2, 0.1), np.outer(gap, z) / (delta**2 * (z @ z))
        bounds = [ridge.norm_condition(learning, z, delta) for learning in (tame, wild)]
        assert abs(ridge.sic_bias(kernel, tame, z, z_x)) <= bounds[0].bound < 200 * sx
        assert ridge.sic_bias(kernel, wild, z, z_x) == pytest.approx(2.0)
        assert bounds[1].bound == pytest.approx(2.0)
    assert bounds[0].holds(0.01)
    assert not bounds[1].holds(0.01)


@pytest.mark.parametrize(
    ("kernel", "learning", "message"),
    [
        (np.eye(3), np.eye(2), "shape"),
        (np.ones((3, 2)), np.eye(3), "square"),
        (np.tri(3), np.eye(3), "symmetric"),
        (-np.eye(3), np.eye(3), "semi-definite"),
        (np.eye(2), np.eye(2), "one value for each of the 2 rows"),
    ],
)
def test_bad_matrices_are_refused(kernel, learning, message):
    with pytest.raises(ev.InputError, match=message):
        ridge.matrix_sic(kernel, learning, np.ones(3), 0.1)
