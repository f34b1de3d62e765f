import numpy as np
import pytest

import eivppl as ev
from eivppl.inference.estimator import posterior_mode
from eivppl.inference.sampling.binned import BinnedPosterior
from eivppl.inference.sampling.bins import binnings
from eivppl.inference.sampling.mixture import mixture_routes
from eivppl.inference.sampling.standardisation import Chart


def mode_with(second, rows=600):
    rng = np.random.default_rng(0)
    true, v = rng.normal(rng.choice([0.3, 1.0], rows), 0.15), rng.normal(0, 1, rows)
    v = np.sign(v) if second == "binary covariate" else v
    y = 2 * np.exp(-true) + (0.3 * v if second else 0)
    sv = 0.2 if second == "noisy input" else 0.0
    data = {"x": rng.normal(true, 0.05), "v": rng.normal(v, sv), "y": rng.normal(y, 0.1)}
    curve, sx = ("y ~ a*exp(-b*x) + c*v", {"x": 0.05, "v": sv})
    curve, sx = (curve, sx) if second else ("y ~ a*exp(-b*x)", 0.05)
    return posterior_mode(ev.Problem(curve, data, sx=sx, population=ev.Mixture(2)))


@pytest.mark.parametrize("second", [None, "binary covariate", "covariate", "noisy input"])
@np.errstate(all="ignore")
def test_every_binning_follows_the_true_posterior(second):
    mode, rng = mode_with(second), np.random.default_rng(1)
    posterior, named = mode.posterior, len(mode.model.names)
    steps = mode.root[named:] @ rng.standard_normal((mode.model.size, 12))
    mixtures = mode.coordinates[named:, None] + steps
    for bins in binnings(posterior, mode.likelihood(), mode.coordinates):
        binned = BinnedPosterior(posterior, mode.point, mode.root, bins)
        values, shifts = binned.values(mixtures)
        points = np.vstack([mode.coordinates[:named, None] + binned.root @ shifts, mixtures])
        exact = [mode.likelihood().by_row(p).sum() + posterior.log_prior(p) for p in points.T]
        assert np.std(values - exact) < 0.15 * np.std(exact)
        above, below = (binned.values(mixtures + sign * 1e-4 * steps)[0] for sign in (1, -1))
        slopes = (binned.with_gradient(mixtures)[1] * steps).sum(axis=0)
        assert slopes == pytest.approx((above - below) / 2e-4, rel=1e-4)


@np.errstate(all="ignore")
def test_a_wrong_stand_in_fails_its_check():
    rng = np.random.default_rng(0)
    route = next(mixture_routes(mode_with(None, 3000), 4000, rng))
    density = route.density
    trials = density.trials(route.typical)
    density.tune(trials, 0.01)
    density.interpolate(4000, 0.02, rng)
    right = density.stand_in
    assert density.error(trials) < 0.05
    density.stand_in = lambda points: right(points) + 0.2 * points[:, 0]
    assert density.error(trials) > 0.1


def test_the_chart_of_a_small_sd_reaches_zero_with_the_right_jacobian():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 3, 200)
    data = {"x": rng.normal(true, 1), "y": rng.normal(2 * true, 1)}
    mode = posterior_mode(ev.Problem("y ~ a + b*x", data, sx=1, population="normal"))
    chart = Chart(mode.posterior, mode.point, np.eye(5))
    assert list(chart.noise_shares) == [2]
    steps = np.linspace(-3, 1, 40_001)
    with np.errstate(all="ignore"):
        coordinates, log_jacobian = chart.charted(steps[:, None] * np.eye(5)[2])
    inside = chart.allowed(coordinates)
    sds = np.exp(coordinates[inside, 2])
    assert np.trapezoid(sds * np.exp(log_jacobian[inside]), steps[inside]) == pytest.approx(
        sds[-1], rel=1e-3
    )
