import numpy as np
import pytest
from scipy import special, stats

from eivppl.numerics.gaussian import Gaussian, GaussianSum, cholesky

MASSES = 0.6, 1.4
COVARIANCES = np.array([[[1.0, 0.7], [0.7, 2.0]], [[0.3, -0.2], [-0.2, 0.5]]])
MEANS = np.array([[0.0, 1.0], [3.0, -2.0]])


def shifted_sum(shift):
    roots = [cholesky(np.linalg.inv(covariance)) for covariance in COVARIANCES]
    parts = zip(MEANS, roots, MASSES, strict=True)
    return GaussianSum(tuple(Gaussian((m[0] + shift, m[1]), r, np.log(w)) for m, r, w in parts))


@pytest.mark.parametrize("batch", [(), (5,), (4, 5), (3, 1, 5), (3, 1, 1)])
def test_the_density_is_scipys_however_the_gaussians_broadcast(batch):
    rng = np.random.default_rng(0)
    shift, z = rng.normal(size=batch), 30 * rng.normal(size=(2, 3, 4, 5))
    points = np.stack([z[0] - shift, z[1]], axis=-1)
    terms = [
        np.log(mass) + stats.multivariate_normal(mean, covariance).logpdf(points)
        for mass, mean, covariance in zip(MASSES, MEANS, COVARIANCES, strict=True)
    ]
    np.testing.assert_allclose(shifted_sum(shift).log_density(z), special.logsumexp(terms, axis=0))


def test_draws_have_the_mixtures_distribution():
    shift = np.array([0.0, 10.0])
    z = shifted_sum(shift).draw((20_000, 2), np.random.default_rng(0))
    z[0] -= shift
    for way in np.array([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]):
        law = stats.norm(MEANS @ way, np.sqrt(way @ COVARIANCES @ way))
        levels = law.cdf((way @ z.reshape(2, -1))[:, None]) @ MASSES / sum(MASSES)
        assert stats.kstest(levels, "uniform").pvalue > 1e-3
