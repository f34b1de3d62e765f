import numpy as np
import pytest

from eivppl.numerics.hamiltonian import Hamiltonian


def test_the_chains_follow_a_curved_ridge():
    def banana(points):
        x, y = points
        across = (y - 0.5 * x**2) / 0.3
        return -0.5 * (x**2 + across**2), np.array([across / 0.3 * x - x, -across / 0.3])

    rng = np.random.default_rng(0)
    chains = Hamiltonian(
        banana, 0.1 * rng.standard_normal((2, 200)), 5 * np.eye(2), lambda steps: None
    )
    chains.warm_up(rng)
    x, y = chains.run(1500, rng)[100:].T
    for values, mean in ((x, 0), (x**2, 1), (y, 0.5), ((y - 0.5 * x**2) ** 2, 0.09)):
        by_chain = values.mean(axis=1)
        assert by_chain.mean() == pytest.approx(mean, abs=4 * by_chain.std() / np.sqrt(200))
        assert by_chain.std() < 0.4
