"""A new y from a noisy reading: the model's own simulator, run on evenly spread numbers."""

from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy.special import expit, logit

from eivppl.model.channel import Channel
from eivppl.model.density import Model
from eivppl.model.readings import pooled_level
from eivppl.numerics.arrays import Array, total
from eivppl.numerics.even import EvenGenerator
from eivppl.results.intervals import check_level, multiplier
from eivppl.results.predictions.band import Band, correlations, in_blocks, quantiles
from eivppl.results.predictions.curve import FittedCurve, on_response_scale, spaced
from eivppl.results.predictions.new_rows import new_rows
from eivppl.results.predictions.points import read_points

if TYPE_CHECKING:
    from eivppl.results.fit import Fit

# Simulations for each point: as many as the budget allows, within these powers of two.
FEWEST, MOST, BUDGET = 256, 4096, 16_000_000
STEP = 0.05


def _mean_offsets(model: Model, coordinates: Array) -> list[Array]:
    envelope = model.at(coordinates).envelope
    return [
        total(
            share * part.mean[i]
            for share, part in zip(envelope.shares, envelope.parts, strict=True)
        )
        + np.zeros(model.rows)
        for i in range(len(model.inputs))
    ]


def _from_the_fit(fitted: FittedCurve, model: Model) -> tuple[Array, Array]:
    """Return how averaging curves moves each location, and a root of its covariance.

    The slope and the population's width are each less certain than their product, which is what
    a prediction depends on, so the pull must move along with θ.
    """
    fit, curve = fitted.fit, model.curve
    z = _mean_offsets(model, fit.coordinates)
    x, logs = curve.inputs(z), np.array(curve.log_outputs)[:, None]
    (centre, shared), own = fitted.spread(x), fitted.value(x)
    shared = shared / np.where(logs, centre, 1.0)[:, None]
    if model.population.inputs:
        steps = STEP * np.hstack([fit.root, -fit.root])
        moved = np.array(_mean_offsets(model, (fit.coordinates[:, None] + steps)[..., None]))
        if moved.ndim == 3:
            ahead, behind = np.split(moved, 2, axis=1)
            slopes = curve.slopes(z, fit.coordinates[: len(fit.parameters)])[1]
            columns = model.at(fit.coordinates).outputs.tilts
            for j, tilts in enumerate(columns):
                slopes[j] += np.array(np.broadcast_arrays(*tilts, z[0])[:-1])
            shared = shared + np.einsum("oip,ikp->okp", slopes, (ahead - behind) / (2 * STEP))
    return np.where(logs, np.log(centre / own), centre - own), shared


def _from_the_draws(model: Model, draws: Array) -> Array:
    """Return a root of the locations' covariance over posterior draws (size, draws, 1)."""
    conditional, z = model.at(draws), _mean_offsets(model, draws)
    f = model.curve.value(z, conditional.theta)
    for j, tilts in enumerate(conditional.outputs.tilts):
        f = f + np.eye(len(f))[j, :, None, None] * total(
            t * v for t, v in zip(tilts, z, strict=True)
        )
    return np.asarray(np.nan_to_num(f - f.mean(axis=1, keepdims=True)) / np.sqrt(f.shape[1]))


def _weighted_quantiles(values: Array, weights: Array, shares: list[float]) -> Array:
    order = np.argsort(np.where(weights > 0, values, np.inf), axis=0)
    passed = np.take_along_axis(weights, order, axis=0).cumsum(axis=0)
    ranks = np.array([(passed < share).sum(axis=0).clip(max=len(order) - 1) for share in shares])
    return np.take_along_axis(values, np.take_along_axis(order, ranks, axis=0), axis=0)


def _absorbs_input_noise(fit: "Fit") -> bool:
    """Say whether the fit's output noise is a residual sd, and so holds the inputs' noise too."""
    if "linearised" in fit.method or fit.resolved is not None:
        return False
    channels = fit.model.outputs.channels
    if channels[0].discrete:
        return fit.method in ("naive", "regression-calibration")
    return all(channel.level and not pooled_level(channel) for channel in channels)


def _simulate(fitted: FittedCurve, model: Model, count: int, level: float, absorbed: bool) -> Band:
    fit, rng, shape = fitted.fit, EvenGenerator(count), (count, model.rows)
    coordinates = fit.coordinates
    if fit.is_posterior and fit.draws is not None:
        coordinates = spaced(fit.draws, count)[..., None]
    conditional = model.at(coordinates)
    z = np.empty((0, *shape))
    if model.inputs and absorbed:
        z = np.array(_mean_offsets(model, coordinates))[:, None] + np.zeros(shape)
    elif model.inputs:
        z = conditional.envelope.draw(shape, rng)
    f = model.curve.value(z, conditional.theta)
    f = np.broadcast_to(f if f.ndim == 3 else f[:, None], (len(f), *shape))
    binary = fit.problem.response == "binary"
    if coordinates.ndim > 1:
        shared = _from_the_draws(model, coordinates[:, :: max(count // 1024, 1)])
    else:
        shift, shared = _from_the_fit(fitted, model)
        errors = np.linalg.norm(shared, axis=1)[:, None] * (not binary)
        f = f + shift[:, None] + errors * rng.standard_normal((len(f), count, 1))
    # As in the likelihood, no true input lies where the curve is undefined.
    defined = np.isfinite(f).all(axis=0)
    plain = model.normal_inputs and defined.all()
    weights = np.full((count, 1), 1 / count)
    if not plain:
        weights = np.where(defined, np.exp(conditional.envelope_excess(z)), 0.0)
        weights, f = weights / weights.sum(axis=0), np.where(defined, f, 0.0)

    def mean(values: Array) -> Array:
        return np.asarray(values.mean(axis=-2) if plain else (values * weights).sum(axis=-2))

    if binary:
        chances = expit(f)
        chance = mean(chances)
        gain = np.nan_to_num(mean(chances * (1 - chances)) / (chance * (1 - chance)), nan=1.0)
        band = Band.of_root(logit(chance), shared * gain[:, None], multiplier(level, inf))
        return on_response_scale(fit, band)
    y = np.array(conditional.outputs.simulate(f, z, rng))
    shares = [(1 - level) / 2, 0.5, (1 + level) / 2]
    if plain:
        ends = quantiles(np.ascontiguousarray(y.swapaxes(1, 2)), shares)
    else:
        ends = np.stack([_weighted_quantiles(values, weights, shares) for values in y], axis=1)
    if fit.problem.response == "count":
        centre = mean(np.exp(f))
        ends, gains = np.array([np.floor(ends[0]), np.ceil(ends[2])]), centre
    else:
        wider = 1.0 if fit.is_posterior else multiplier(level, fit.freedom) / multiplier(level, inf)
        ends = ends[1] + wider * (ends[::2] - ends[1])
        channels = model.outputs.channels
        centre, ends = (
            _in_units(channels, mean(y)),
            np.array([_in_units(channels, e) for e in ends]),
        )
        y = _in_units(channels, y)
        gains = np.where(np.array(model.curve.log_outputs)[:, None], centre, 1.0)
    y = y - mean(y)[:, None]
    whole = np.array([[mean(first * second) for second in y] for first in y])
    shared = shared * gains[:, None]
    own = correlations(whole - np.einsum("akp,bkp->abp", shared, shared))
    lower, upper = ends + 0 * centre
    return Band(centre, np.sqrt(np.einsum("oop->op", whole)), lower, upper, shared, own)


def _in_units(channels: tuple[Channel, ...], values: Array) -> Array:
    if not any(channel.logarithmic for channel in channels):
        return values
    return np.array([c.from_working(v) for c, v in zip(channels, values, strict=True)])


@np.errstate(all="ignore")
def predict_new_y(
    fit: "Fit", x: Any, sx: Any, sy: Any, rho: Any, level: float, covariance: bool
) -> xr.Dataset:
    level, points = check_level(level), read_points(fit, x, fit.problem.curve.inputs)
    fitted = FittedCurve.of(fit, points.rows).lenient()
    model = new_rows(fitted, points, sx, sy, rho)
    # Each tail needs a few simulations of its own.
    wanted = max(min(BUDGET // points.rows, MOST), FEWEST, min(int(24 / (1 - level)), 1 << 18))
    count, absorbed = 1 << wanted.bit_length() - 1, sy is None and _absorbs_input_noise(fit)

    def compute(rows: slice) -> Band:
        return _simulate(fitted, model.take(rows), count, level, absorbed)

    band, notes = in_blocks(compute, points.rows, count, covariance), []
    if absorbed and fit.problem.noisy_inputs:
        notes.append(f"{fit.method} assumes that the new readings are as noisy as those fitted.")
    if fit.problem.response == "student-t":
        channels = model.outputs.channels
        nus = [fit.estimates[c.nu] if isinstance(c.nu, str) else c.nu for c in channels]
        band = replace(band, stderr=np.where(np.array(nus)[:, None] > 2, band.stderr, inf))
    return points.label(band, "a new y from a reading", level, covariance, notes)
