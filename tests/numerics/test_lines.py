"""Few nodes for a nearly normal density, and no loss of accuracy for any other."""

import numpy as np
import pytest
from scipy import special

from eivppl.numerics import lines
from eivppl.numerics.adaptive import Envelope

COUNT = 40
HEIGHTS = np.linspace(-1.5, 1.5, COUNT)
CURVES = {
    "straight": lambda z: z,
    "gentle": lambda z: z + 0.03 * z**2,
    "skewed": lambda z: 2 * np.expm1(z / 2),
    # Its second crossing is far out, and holds from a billionth to a hundredth of the mass.
    "turning": lambda z: z - 0.16 * z**2,
    "wavy": lambda z: 2 * np.sin(2 * z),
}


def densities(curve, sd, shift):
    def integrand(z, line):
        residual = (HEIGHTS[line] + shift - curve(z)) / sd
        return -0.5 * z**2, -0.5 * residual**2, residual < 0

    return integrand


def envelope(line):
    return Envelope(*np.array([0.0, 0.0, 1.0])[:, None, None] * np.ones(len(line)))


def integrated(integrand, tolerance, guide=None):
    with np.errstate(all="ignore"):
        columns, error, guide = lines.integrate(
            integrand, envelope, np.zeros(COUNT), tolerance, guide
        )
    assert (np.diff(columns.line) >= 0).all()
    assert error.max() < 5 * tolerance
    masses = np.exp(columns.log_density + columns.log_weights).sum(axis=0)
    return np.log(np.bincount(columns.line, masses)), columns.nodes.size / COUNT, guide


def dense_sum(integrand):
    z = np.linspace(-12, 12, 24_001)[:, None]
    smooth, peaked, _ = integrand(z, np.arange(COUNT))
    return special.logsumexp(smooth + peaked, axis=0) + np.log(1e-3)


@pytest.mark.parametrize("sd", [1.0, 0.2, 0.01])
@pytest.mark.parametrize("name", CURVES)
def test_integrals_meet_their_tolerance_cold_and_warm(name, sd):
    here, moved = (densities(CURVES[name], sd, shift) for shift in (0.0, -0.15))
    np.testing.assert_allclose(integrated(here, 1e-6)[0], dense_sum(here), rtol=0, atol=1e-6)
    warm = integrated(moved, 3e-4, integrated(here, 3e-4)[2])[0]
    np.testing.assert_allclose(warm, dense_sum(moved), rtol=0, atol=3e-4)


def test_a_narrow_peak_is_followed_for_many_of_its_widths_with_twelve_nodes():
    here, moved = (densities(CURVES["gentle"], 0.01, shift) for shift in (0.0, 0.3))
    found, nodes, _ = integrated(moved, 3e-4, integrated(here, 3e-4)[2])
    np.testing.assert_allclose(found, dense_sum(moved), rtol=0, atol=1e-6)
    assert nodes == 12


def test_a_density_that_stops_being_normal_goes_back_to_panels():
    guide = integrated(densities(CURVES["straight"], 1.0, 0.0), 3e-4)[2]
    assert len(guide.normal) == COUNT
    wavy = densities(CURVES["wavy"], 0.5, 0.0)
    found, _, guide = integrated(wavy, 3e-4, guide)
    np.testing.assert_allclose(found, dense_sum(wavy), rtol=0, atol=3e-4)
    assert not len(guide.normal)


@pytest.mark.parametrize("tolerance", [3e-4, 1e-6])
def test_a_density_that_rises_steeply_from_the_edge_of_its_domain(tolerance):
    edges = np.linspace(-1, 1, COUNT)

    def integrand(z, line):
        residual = (1.98 - 1.78 * (z - edges[line]) ** 0.152) / 0.16
        return -0.5 * z**2, np.fmax(-0.5 * residual**2, -np.inf), residual < 0

    z = edges + np.linspace(1e-9, 12, 24_001)[:, None]
    expected = special.logsumexp(sum(integrand(z, np.arange(COUNT))[:2]), axis=0) + np.log(5e-4)
    np.testing.assert_allclose(integrated(integrand, tolerance)[0], expected, 0, tolerance)
