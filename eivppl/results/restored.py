"""Each row's true inputs and deviations."""

import numpy as np
import xarray as xr
from scipy.special import ndtri

from eivppl.model.rows import Conditional
from eivppl.numerics.arrays import Array
from eivppl.numerics.conditions import engine_conditions
from eivppl.results.estimate import Estimate

OUTLIER_DEVIATION = 3.0


def _at_nodes(conditional: Conditional, z: Array) -> Array:
    """Stack z, the noisy inputs in the data's units, and the outputs' deviations."""
    model, deviations = conditional.model, conditional.terms(z).deviations
    x = model.curve.inputs(z)
    shifts = [x[i] - model.curve.inputs(0 * z)[i] for i in model.curve.noisy]
    return np.array(np.broadcast_arrays(*z, *shifts, *deviations))


def _summaries(fit: Estimate) -> tuple[Array, Array]:
    """Return the means and sds, for each row, of what `_at_nodes` stacks."""
    count = len(fit.model.inputs)
    if fit.resolved is None:
        z, sd = np.zeros((2, count, fit.model.rows)) if fit.offsets is None else fit.offsets
        conditional = fit.model.at(fit.coordinates)
        above, below = _at_nodes(conditional, z + sd), _at_nodes(conditional, z - sd)
        return _at_nodes(conditional, z), np.abs(above - below) / 2
    means, sds = [], []
    for conditional, rule in fit.likelihood().blocks(fit.coordinates, fine=False):
        values = _at_nodes(rule.spread(conditional), rule.sound_nodes)
        values = values.reshape(-1, *rule.log_density.shape)
        means.append(rule.expect(values))
        sds.append(np.sqrt(rule.expect((values - rule.per_column(means[-1])[:, None]) ** 2)))
    mean, sd = np.hstack(means), np.hstack(sds)
    if fit.offsets is not None:
        # A sampler's own means and sds also hold the uncertainty in θ.
        gain = sd[count : 2 * count] / sd[:count]
        mean[count : 2 * count] += gain * (fit.offsets[0] - mean[:count])
        mean[:count], sd[count : 2 * count] = fit.offsets[0], gain * fit.offsets[1]
    return mean, sd


def restored(fit: Estimate) -> xr.Dataset:
    if "restored" not in fit.known:
        fit.known["restored"] = _restore(fit)
    dataset: xr.Dataset = fit.known["restored"]
    return dataset


@engine_conditions()
def _restore(fit: Estimate) -> xr.Dataset:
    """Return the Dataset that `Fit.restored` holds.

    A deviation is (measured − true) / sd. `residual` joins a row's deviations in all inputs and
    one output, so that it is about standard normal, and has the sign of the output's.
    """
    model, count = fit.model, len(fit.model.inputs)
    mean, sd = _summaries(fit)
    conditional = model.at(fit.coordinates)
    z, shifts, deviations = mean[:count], mean[count : 2 * count], mean[2 * count :]
    measured = model.curve.inputs(0 * z)
    true, true_sd = np.array(measured), np.zeros((len(measured), model.rows))
    input_deviations = np.zeros_like(true)
    for i, index in enumerate(model.curve.noisy):
        true[index], true_sd[index] = true[index] + shifts[i], sd[count + i]
        exact = model.curve.scales[i] == 0
        input_deviations[index] = np.where(exact, 0.0, conditional.input_laws[i].deviation(z[i]))
    f = model.curve.value(z, conditional.theta)
    channels, levels = model.outputs.channels, conditional.levels
    fitted = [channel.response(f[j]) for j, channel in enumerate(channels)]
    scores = [c.complete_law(levels).normal_score(deviations[j]) for j, c in enumerate(channels)]
    residuals = np.copysign(np.hypot(scores, np.linalg.norm(input_deviations, axis=0)), scores)
    # Under heavy tails a far row is expected, and flagged. Otherwise it must beat chance.
    threshold = OUTLIER_DEVIATION
    if not fit.problem.response.heavy_tailed:
        threshold = max(threshold, -ndtri(0.005 / residuals.size))
    flagged = (np.abs(residuals) > threshold).any(axis=0) & fit.problem.response.has_spread
    by_input, by_output = ("row", "input"), ("row", "output")
    return xr.Dataset(
        {
            "true_input": (by_input, true.T),
            "true_input_sd": (by_input, true_sd.T),
            "input_deviation": (by_input, input_deviations.T),
            "fitted": (by_output, np.transpose(fitted)),
            "output_deviation": (by_output, deviations.T),
            "residual": (by_output, residuals.T),
            "outlier": ("row", flagged),
        },
        coords={
            "row": model.labels,
            "input": list(fit.problem.curve.inputs),
            "output": list(fit.problem.curve.outputs),
        },
    )
