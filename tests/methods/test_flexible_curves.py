"""Networks, kernels and splines under the methods, judged on the curve."""

import numpy as np
import pytest

import eivppl as ev
from eivppl.inference.estimator import posterior_mode
from eivppl.sem.record import error_of_mean

SHAPES = [ev.Network(hidden=6), ev.Kernel(), ev.Spline()]
GRID = np.linspace(0.02, 0.58, 60)


def example2(x):
    return 3 * np.sin(-1 + 7 * np.sin(np.exp(x)) ** 5)


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    true = rng.uniform(0, 0.6, rows)
    return {"x": true + rng.normal(0, 0.05, rows), "y": example2(true) + rng.normal(0, 0.1, rows)}


def error(fit):
    return float(np.sqrt(np.mean((fit.predict(GRID)["estimate"] - example2(GRID)) ** 2)))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_allowing_for_input_noise_recovers_the_curve(shape):
    problem = ev.Problem(shape, sample(500), sx=0.05, sy=0.1)
    naive = ev.fit(shape, sample(500), sx=0.05, method="naive")
    mode, sem = ev.Quadrature().fit(problem), ev.SEM().fit(problem, seed=1)
    assert max(error(mode), error(sem)) < 0.75 * error(naive)
    band, other = mode.predict(GRID), sem.predict(GRID)
    assert (((other["estimate"] - band["estimate"]) / band["stderr"]) ** 2).mean() < 1
    assert (other["stderr"] / band["stderr"]).median() == pytest.approx(1, abs=0.25)
    assert not sem.diagnostics.keys() & set(sem.parameters)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("method", ["auto", "sem", "naive", "odr", "linearised"])
@pytest.mark.parametrize(("rows", "sy"), [(6, None), (20, 0.1), (30, None)])
def test_few_rows_give_a_band_that_has_not_collapsed(shape, method, rows, sy):
    fit = ev.fit(shape, sample(rows), sx=0.05, sy=sy, method=method, seed=1)
    assert 0.02 < fit.predict(GRID)["stderr"].median() < 3
    assert fit.estimates.get("sy", 0.1) > 0.01


@pytest.mark.parametrize("method", ["auto", "sem"])
def test_a_network_needs_no_prior_on_its_weights(method):
    fit = ev.fit(
        "Network(hidden=4)", sample(150), sx=0.05, sy=0.1, priors="flat", method=method, seed=1
    )
    assert error(fit) < 0.5


def test_units_and_origin_do_not_change_a_network():
    data = sample(80)
    moved = {"x": 1e6 + 1e3 * data["x"], "y": 1e-6 * data["y"] - 1e-3}
    band = ev.fit(ev.Network(4), data, sx=0.05, sy=0.1).predict(GRID)
    other = ev.fit(ev.Network(4), moved, sx=50, sy=1e-7).predict(1e6 + 1e3 * GRID)
    gaps = 1e6 * (other["estimate"].values + 1e-3) - band["estimate"].values
    assert np.abs(gaps / band["stderr"]).max() < 0.2


@pytest.mark.parametrize(
    "options",
    [
        {"sx": 0.05, "sy": 0.3, "fixed": {"gamma1": 0.5}},
        {"sx": {"x": 0.05, "u": 0}, "sy": 0.3, "y": ["y", "v"], "rho": {"y,v": 0.4}},
    ],
)
def test_a_networks_information_is_the_derivative_of_its_gradient(options):
    data = sample(30) | {"u": sample(30, 1)["x"], "v": sample(30, 1)["y"]}
    mode = posterior_mode(ev.Problem(ev.Network(2), data, population="normal", **options))
    posterior, centre = mode.posterior, mode.coordinates + 0.02

    def derivatives(coordinates):
        return mode.marginal().at(coordinates, fine=True, curved=True).derivatives

    differences = [
        (derivatives(centre - 1e-4 * way).gradient - derivatives(centre + 1e-4 * way).gradient)
        / 2e-4
        for way in posterior.directions.T
    ]
    np.testing.assert_allclose(derivatives(centre).information, differences, rtol=5e-3, atol=5e-3)


def test_chains_that_drift_together_have_not_settled():
    noise = np.random.default_rng(0).standard_normal((40, 400))
    assert error_of_mean(noise) == pytest.approx(noise.size**-0.5, rel=0.5)
    assert error_of_mean(noise + np.linspace(0, 4, 400)) == pytest.approx(1, abs=0.05)
    with pytest.raises(ev.FitError, match="the chains disagree"):
        ev.fit(
            ev.Kernel(centres=10, weight_sd=2),
            sample(500),
            sx=0.05,
            sy=0.1,
            method=ev.SEM(start="naive", max_iterations=20),
            seed=1,
        )


def test_a_regressor_is_sent_to_fit_learner():
    from sklearn.linear_model import Ridge

    with pytest.raises(ev.InputError, match="fit_learner"):
        ev.fit(Ridge(), sample(20), sx=0.05)
