import numpy as np
import pytest
from numpy.polynomial.legendre import leggauss

from eivppl.numerics.gauss_rule import gauss_rule


@pytest.mark.parametrize("order", [2, 3, 15])
def test_a_uniform_law_gives_legendres_rule(order):
    (few, light), (many, lighter) = leggauss(20), leggauss(31)
    points, shares = np.r_[few, 7 + 1e-3 * many], np.r_[light, lighter] / 2
    nodes, weights = gauss_rule(points, shares, np.array([0, 20]), np.array([20, 51]), order)
    for own, weight in zip((nodes[:, 0], (nodes[:, 1] - 7) * 1e3), weights.T, strict=True):
        found = np.array([np.sort(own), 2 * weight[own.argsort()]])
        assert found == pytest.approx(np.array(leggauss(order)), abs=1e-9)
