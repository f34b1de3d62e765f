"""A new y from a noisy reading: the model's own simulator, run on evenly spread numbers."""

from dataclasses import dataclass, replace
from math import inf, log
from typing import Any

import numpy as np
import xarray as xr

from eivppl.model.laws import Law
from eivppl.model.rows import Conditional, Model
from eivppl.numerics.arrays import Array, Mask, Values
from eivppl.numerics.conditions import engine_conditions
from eivppl.numerics.even import EvenGenerator
from eivppl.numerics.gaussian import GaussianSum, dot
from eivppl.results.estimate import Estimate
from eivppl.results.predictions.band import Band, correlations, in_blocks, quantiles
from eivppl.results.predictions.curve import FittedCurve
from eivppl.results.predictions.new_rows import new_rows
from eivppl.results.predictions.noise_levels import NoiseLevels
from eivppl.results.predictions.points import read_points
from eivppl.results.uncertainty import Draws, check_level, multiplier

# Simulations for each point: as many as the budget allows, within these powers of two.
FEWEST, MOST, BUDGET = 1024, 4096, 16_000_000
STEP = 0.05
# Where an input's noise varies, this share of its draws come from the envelope, to reach the tails.
DEFENSIVE = 0.25


def _near(conditional: Conditional) -> GaussianSum:
    """Return Gaussians near the law of z given the readings.

    Noise that varies with the true value counts as it is at the reading, since its envelope can be
    as wide as the population.
    """
    model = conditional.model
    precisions = [
        channel.noise_sd(conditional.levels) ** -2.0 if channel.varies else law.least_precision
        for channel, law in zip(model.inputs, conditional.input_laws, strict=True)
    ]
    return model.population.times_gaussian(conditional.population, precisions, 0.0)


def _draw(conditional: Conditional, rng: EvenGenerator) -> tuple[Array, Values]:
    """Return z given the readings, (noisy inputs, simulations, rows), and its log weights."""
    model, envelope = conditional.model, conditional.envelope
    if not any(channel.varies for channel in model.inputs):
        z = envelope.draw((rng.count, model.rows), rng)
        return z, conditional.envelope_excess(z)
    proposal = GaussianSum(
        tuple(
            replace(part, log_mass=part.log_mass - whole.log_mass + log(share))
            for whole, share in ((_near(conditional), 1 - DEFENSIVE), (envelope, DEFENSIVE))
            for part in whole.components
        )
    )
    z = proposal.draw((rng.count, model.rows), rng)
    return z, conditional.input_density(z) - proposal.log_density(z)


def _mean_offsets(conditional: Conditional) -> Array:
    """Return the mean of z given the readings, (noisy inputs, ..., rows)."""
    near, model = _near(conditional), conditional.model
    z = np.zeros((len(model.inputs), *conditional.coordinates.shape[1:-1], model.rows))
    for i in range(len(z)):
        z[i] = dot(near.shares, [part.mean[i] for part in near.components])
    return z


def _expected(conditional: Conditional, z: Array) -> Array:
    """Return where the outputs lie at z: the curve, and what correlated errors add to it."""
    f = np.array(conditional.model.curve.value(z, conditional.theta))
    for j, tilts in enumerate(conditional.outputs.tilts):
        f[j] += dot(tilts, z)
    return f


def _from_the_fit(fitted: FittedCurve, conditional: Conditional) -> tuple[Array, Array]:
    """Return how averaging curves moves each location, and a root of its covariance.

    The slope and the population's width are each less certain than their product, which is what
    a prediction depends on, so the pull must move along with θ.
    """
    model, root = conditional.model, fitted.uncertainty.root
    x = model.curve.inputs(_mean_offsets(conditional))
    logs = np.array(model.curve.log_outputs)[:, None]
    (centre, shared), own = fitted.spread(x), fitted.value(x)
    shared = shared / np.where(logs, centre, 1.0)[:, None]
    if model.population.inputs:
        steps = conditional.coordinates[:, None] + STEP * np.hstack([root, -root])
        moved = _expected(conditional, _mean_offsets(model.at(steps[..., None])))
        shared = shared + np.subtract(*np.split(moved, 2, axis=1)) / (2 * STEP)
    return np.where(logs, np.log(centre / own), centre - own), shared


def _from_the_draws(conditional: Conditional) -> Array:
    """Return a root of the locations' covariance over posterior draws (size, draws, 1)."""
    f = _expected(conditional, _mean_offsets(conditional))
    return np.asarray(np.nan_to_num(f - f.mean(axis=1, keepdims=True)) / np.sqrt(f.shape[1]))


@dataclass(frozen=True)
class _Simulations:
    """True inputs z and the curve f there, each (inputs or outputs, simulations, points).

    Attributes
    ----------
    weights : array or None
        Each simulation's share, unless they are equal.
    shared : array
        A root of the covariance that the fit's uncertainty gives f.
    """

    conditional: Conditional
    z: Array
    f: Array
    weights: Array | None
    shared: Array

    def only(self, kept: Mask) -> "_Simulations":
        """Give the other simulations no weight."""
        if kept.all():
            return self
        weights = np.where(kept, 1.0 if self.weights is None else self.weights, 0.0)
        return replace(self, weights=weights / weights.sum(axis=0))

    def true_values(self) -> dict[str, Array]:
        """Return the noisy inputs and the outputs at the middle of each point's simulations."""
        model, z, f = self.conditional.model, self.mean(self.z), self.mean(self.f)
        inputs = {c.name: c.true_value(c.offset(z[i])) for i, c in enumerate(model.inputs)}
        return inputs | {c.name: c.true_value(f[j]) for j, c in enumerate(model.outputs.channels)}

    def mean(self, values: Array) -> Array:
        if self.weights is None:
            return np.asarray(values.mean(axis=-2))
        return np.asarray((values * self.weights).sum(axis=-2))

    def quantiles(self, values: Array, shares: list[float]) -> Array:
        if self.weights is None:
            return quantiles(np.ascontiguousarray(values.swapaxes(1, 2)), shares)
        order = np.argsort(values, axis=1)
        passed = np.take_along_axis(self.weights[None], order, axis=1).cumsum(axis=1)
        ranks = np.stack([(passed[:, :-1] < share).sum(axis=1) for share in shares], axis=1)
        chosen = np.take_along_axis(order, ranks, axis=1)
        return np.take_along_axis(values, chosen, axis=1).swapaxes(0, 1)


def _simulate(
    fitted: FittedCurve, model: Model, rng: EvenGenerator, absorbed: bool
) -> _Simulations:
    uncertainty, shape = fitted.uncertainty, (rng.count, model.rows)
    drawn = isinstance(uncertainty, Draws)
    coordinates = uncertainty.spaced(rng.count)[..., None] if drawn else uncertainty.coordinates
    conditional = model.at(coordinates)
    z, excess = np.empty((0, *shape)), np.zeros(shape)
    if model.inputs and absorbed:
        z = _mean_offsets(conditional)[:, None] + np.zeros(shape)
    elif model.inputs:
        z, excess = _draw(conditional, rng)
    f = model.curve.value(z, conditional.theta)
    f = np.broadcast_to(f if f.ndim == 3 else f[:, None], (len(f), *shape))
    if drawn:
        shared = _from_the_draws(model.at(uncertainty.spaced(FEWEST)[..., None]))
    else:
        shift, shared = _from_the_fit(fitted, conditional)
        f = f + shift[:, None]
        # A probability keeps the fit's uncertainty for its interval, and is not blurred by it.
        if model.outputs.channels[0].family.has_spread:
            errors = np.linalg.norm(shared, axis=1)[:, None]
            f += errors * rng.standard_normal((len(f), rng.count, 1))
    # As in the likelihood, no true input lies where the curve is undefined.
    defined = np.isfinite(f).all(axis=0)
    if model.normal_inputs and defined.all():
        return _Simulations(conditional, z, f, None, shared)
    excess = np.where(defined, excess, -inf)
    weights = np.exp(excess - excess.max(axis=0))
    return _Simulations(conditional, z, np.where(defined, f, 0.0), weights / weights.sum(0), shared)


def _probability(law: Law, runs: _Simulations, level: float) -> Band:
    location = law.link(runs.mean(law.mean(runs.f)))
    gain = np.nan_to_num(runs.mean(law.mean_slope(runs.f)) / law.mean_slope(location), nan=1.0)
    return Band.of_root(location, runs.shared * gain[:, None], multiplier(level, inf)).of_mean(law)


def _measurement(noise: NoiseLevels, runs: _Simulations, level: float, rng: EvenGenerator) -> Band:
    channels = runs.conditional.model.outputs.channels
    y = np.array(runs.conditional.outputs_at(runs.z).simulate(runs.f, runs.z, rng))
    # Nor does a true value lie where its `Sd` is not positive.
    runs, law = runs.only(np.isfinite(y).all(axis=0)), channels[0].family
    y[~np.isfinite(y)] = 0.0
    lower, middle, upper = runs.quantiles(y, [(1 - level) / 2, 0.5, (1 + level) / 2])
    centre, gains = runs.mean(y), np.ones(middle.shape)
    if law.discrete:
        centre = gains = runs.mean(law.mean(runs.f))
        lower, upper = np.floor(lower), np.ceil(upper)
    elif not isinstance(noise.uncertainty, Draws):
        # The noise levels are held still, and Student's t makes up for that.
        true, variances = runs.true_values(), runs.mean((y - centre[:, None]) ** 2)
        reach = [noise.reach(level, c, true, variances[j]) for j, c in enumerate(channels)]
        wider = np.array(np.broadcast_arrays(*reach, middle[0])[:-1]) / multiplier(level, inf)
        lower, upper = (middle + wider * (end - middle) for end in (lower, upper))
    for j in np.flatnonzero([channel.logarithmic for channel in channels]):
        for values in centre, lower, upper, y:
            values[j] = np.exp(values[j])
        gains[j] = centre[j]
    y = y - runs.mean(y)[:, None]
    whole = np.array([[runs.mean(first * second) for second in y] for first in y])
    shared, missing = runs.shared * gains[:, None], 0 * centre
    own = correlations(whole - np.einsum("akp,bkp->abp", shared, shared))
    stderr = np.sqrt(np.einsum("oop->op", whole))
    return Band(centre, stderr, lower + missing, upper + missing, shared, own)


@engine_conditions()
def predict_new_y(
    fit: Estimate, x: Any, sx: Any, sy: Any, rho: Any, level: float, covariance: bool
) -> xr.Dataset:
    level, points = check_level(level), read_points(fit, x, fit.problem.curve.inputs)
    noise = NoiseLevels.of(fit)
    fitted = replace(FittedCurve.of(fit, points.rows).lenient(), uncertainty=noise.uncertainty)
    model = new_rows(points, sx, sy, rho)
    # Each tail needs a few simulations of its own.
    wanted = max(min(BUDGET // points.rows, MOST), FEWEST, min(int(24 / (1 - level)), 1 << 18))
    count, absorbed = 2 ** (wanted.bit_length() - 1), sy is None and fit.absorbs_input_noise

    def compute(rows: slice) -> Band:
        rng = EvenGenerator(count)
        runs = _simulate(fitted, model.take(rows), rng, absorbed)
        if not fit.problem.response.has_spread:
            return _probability(fit.problem.response, runs, level)
        return _measurement(noise, runs, level, rng)

    band, notes = in_blocks(compute, points.rows, count, covariance), []
    if absorbed and fit.problem.noisy_inputs:
        notes.append(f"{fit.method} assumes that the new readings are as noisy as those fitted.")
    finite = [[c.complete_law(fitted.levels).has_variance] for c in model.outputs.channels]
    band = replace(band, stderr=np.where(finite, band.stderr, inf))
    return points.label(band, "a new y from a reading", level, covariance, notes)
