"""The smoothness that splines and kernel curves learn."""

import numpy as np
import pytest
from scipy import stats

import eivppl as ev
from eivppl.inference.choice.resolve import resolve
from eivppl.inference.choice.smoothness import AMPLITUDES, averaged_sds

LEARNING = [ev.Spline(), ev.Kernel()]
GRID = np.linspace(0.1, 5.9, 60)
NOISE = {"sx": 0.15, "sy": 0.15}


def bump(x):
    return np.sin(x) + 1.5 * np.exp(-4 * (x - 3) ** 2)


def sample(curve=bump, rows=120, seed=0):
    rng = np.random.default_rng(seed)
    true = rng.uniform(0, 6, rows)
    return {"x": rng.normal(true, NOISE["sx"]), "y": rng.normal(curve(true), NOISE["sy"])}


def effective_parameters(fit):
    (note,) = (note for note in fit.notes if "smoothness" in note)
    return float(note.partition("count as ")[2].split()[0])


def test_the_sds_are_their_posterior_mean_in_a_linear_model():
    rng = np.random.default_rng(0)
    design, spectra = rng.standard_normal((30, 4)), np.array([[1, 1, 1, 1], [1, 0.5, 0.2, 0.1]])
    y = design @ [1.0, -0.6, 0.3, 0.0] + rng.standard_normal(30)
    amplitudes = AMPLITUDES[AMPLITUDES < 1e3]
    candidates = (amplitudes[:, None, None] * spectra).reshape(-1, 4)
    weights = np.repeat(amplitudes * stats.halfcauchy.pdf(amplitudes), 2) * [
        stats.multivariate_normal(cov=np.eye(30) + design * sds**2 @ design.T).pdf(y)
        for sds in candidates
    ]
    first = np.array([2.0, 1.0, 3.0, 0.5])
    covariance = np.linalg.inv(design.T @ design + np.diag(first**-2))
    got = averaged_sds(spectra, first, covariance @ design.T @ y, np.linalg.cholesky(covariance))
    np.testing.assert_allclose(got[0], np.average(candidates, axis=0, weights=weights), rtol=1e-6)


@pytest.mark.parametrize("shape", LEARNING, ids=str)
def test_bands_hold_a_curve_with_a_bump(shape):
    held = []
    for seed in range(8):
        band = ev.fit(shape, sample(seed=seed), population="normal", **NOISE).predict(GRID)
        held.append(float(((band.lower < bump(GRID)) & (bump(GRID) < band.upper)).mean()))
    # The share that one band holds has an sd of about 0.07.
    assert np.mean(held) > 0.95 - 3 * 0.07 / np.sqrt(len(held))


@pytest.mark.parametrize("shape", LEARNING, ids=str)
def test_a_line_gets_few_parameters_and_waves_get_many_and_no_scatter(shape):
    line, waves = (
        ev.fit(shape, sample(f), **NOISE) for f in (np.positive, lambda x: np.sin(3 * x))
    )
    assert effective_parameters(line) < 6 < 10 < effective_parameters(waves)
    assert "scatter" not in waves.estimates


@pytest.mark.parametrize("shape", LEARNING, ids=str)
def test_units_origins_and_row_order_change_nothing(shape):
    data = sample()
    moved = {"x": 1e6 + 1e3 * data["x"][::-1], "y": 1e-6 * data["y"][::-1] - 1e-3}
    band = ev.fit(shape, data, **NOISE).predict(GRID)
    other = ev.fit(shape, moved, sx=150, sy=1.5e-7).predict(1e6 + 1e3 * GRID)
    gaps = 1e6 * (other["estimate"].values + 1e-3) - band["estimate"].values
    assert np.abs(gaps / band["stderr"]).max() < 1e-3
    np.testing.assert_allclose(1e6 * other["stderr"].values, band["stderr"], rtol=1e-3)


def test_each_input_and_output_of_a_spline_has_its_own_smoothness():
    rng = np.random.default_rng(0)
    x, u, noise = rng.uniform(0, 6, 150), rng.uniform(0, 6, 150), rng.normal(0, 0.1, (3, 150))
    data = {"x": x + noise[0], "u": u, "y": bump(x) + u + noise[1], "v": x + bump(u) + noise[2]}
    problem = ev.Problem(ev.Spline(), data, sx={"x": 0.1, "u": 0}, sy=0.1, y=["y", "v"])
    sds, names = resolve(problem).choices.smoothness, problem.curve.parameters
    yx, yu, vx, vu = (sds[names[group.positions[0]]] for group in problem.curve.roughness())
    assert min(yx, vu) > 10 * max(yu, vx)


@pytest.mark.parametrize("shape", LEARNING, ids=str)
def test_the_choice_is_saved_and_can_be_given_to_other_data(shape, tmp_path):
    fit = ev.fit(shape, sample(rows=40), **NOISE)
    fit.save(tmp_path / "fit.nc")
    again, choices = ev.load(tmp_path / "fit.nc"), fit.resolved.choices
    assert again.resolved.choices.smoothness == choices.smoothness != {}
    np.testing.assert_allclose(again.predict(GRID)["upper"], fit.predict(GRID)["upper"])
    priors = resolve(ev.Problem(shape, sample(np.positive, 40), adapt=choices, **NOISE)).priors
    assert {name: priors[name].sd for name in choices.smoothness} == choices.smoothness


@pytest.mark.parametrize("shape", [ev.Spline(8, 5), ev.Kernel(10, weight_sd=2)], ids=str)
def test_a_stated_weight_sd_is_kept(shape):
    fit = ev.fit(shape, sample(rows=40), **NOISE)
    assert fit.resolved.priors["alpha2"].sd == shape.weight_sd
    assert not any("smoothness" in note for note in fit.notes)


def test_weights_that_the_user_holds_or_gives_a_prior_are_left_alone():
    options = {"fixed": {"alpha3": 0.0}, "priors": {"alpha4": ev.Normal(0.1, 0.01)}}
    resolved = resolve(ev.Problem(ev.Spline(6), sample(rows=40), **NOISE, **options))
    assert list(resolved.choices.smoothness) == ["alpha2", "alpha5"]
    assert resolved.priors["alpha4"] == ev.Normal(0.1, 0.01)


@pytest.mark.parametrize("method", ["naive", "odr"])
def test_least_squares_does_not_follow_the_noise_with_an_ample_basis(method):
    def error(shape):
        fit = ev.fit(shape, sample(np.positive), method=method, **NOISE)
        return float(((fit.predict(GRID)["estimate"] - GRID) ** 2).mean())

    assert error(ev.Spline()) < error(ev.Spline(weight_sd=5)) / 2
