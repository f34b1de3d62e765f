"""Score tests that say whether a costlier model of the noise is worth fitting.

Each is first taken on least squares, which is nearly free. But input noise biases that, and many
rows take the bias for a sign. So a sign is then confirmed on the exact likelihood.
"""

from dataclasses import replace

import numpy as np

from eivppl.inference.choice.selection import Selection
from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.start.expansion import Expansion
from eivppl.model.noise.wild import Wild
from eivppl.numerics.arrays import LOG_ROOT_2PI, Array, Indices

# In standard errors, in robust sds, and as a mean ratio of densities.
HINT_OF_GROWTH, FAR_ROW, HINT_OF_WILDNESS = 1.0, 3.0, 0.5
# Less is asked of the second test, since a growth of another power scores lower in it.
CONFIRMED_GROWTH = 0.5
# In the log of a noise level: a step that the error of coarse integrals cannot swamp.
STEP = 0.05
# Far rows with more than this share of the squared residuals can hide by widening the fit.
MASKING = 0.2


def suggests_growth(current: Selection, output: int, least: float) -> bool:
    """Apply Breusch and Pagan's test for a variance that grows as the square of y − `least`."""
    expansion, channel = current.expansion, current.model.outputs.channels[output]
    rows = np.flatnonzero(expansion.usable[output])
    residuals, variances = expansion.residuals[output, rows], expansion.variances[output, rows]
    variances = variances + max(np.mean(residuals**2 - variances), 0.0)
    signal = (channel.observed[rows] - residuals - least) ** 2
    signal = (signal - np.average(signal, weights=variances**-2)) / variances
    if not _regression(signal, residuals**2 / variances - 1) > HINT_OF_GROWTH:
        return False
    fit, name = current.fit, channel.scatter or channel.level or ""
    layout, coordinates = fit.model.layout, fit.point.coordinates
    step = STEP * (np.arange(layout.size) == layout.index[name])
    above, below = (fit.marginal.likelihood.by_row(coordinates + s, False) for s in (step, -step))
    # A row's score in a log sd is its share of the variance times r² − 1.
    scores = np.full(current.model.rows, np.nan)
    scores[np.searchsorted(current.model.labels, fit.model.labels)] = above - below
    shares = layout.value(name, coordinates) ** 2 / variances
    shares = shares if channel.scatter else shares * expansion.stated[output, rows]
    excess = scores[rows] / (2 * STEP * shares)
    return _regression(signal[fitted := np.isfinite(excess)], excess[fitted]) > CONFIRMED_GROWTH


def _regression(signal: Array, excess: Array) -> float:
    """Return the slope on `signal` of r² − 1, whose variance is 2, in standard errors."""
    return float(signal @ excess / np.sqrt(2 * signal @ signal))


def has_far_rows(standard: Array) -> bool:
    return bool(np.abs(standard).max() > FAR_ROW)


def suggests_wildness(
    current: Selection, robust: Expansion, output: int, standard: Array, wild: Wild
) -> bool:
    """Compare the wild density with the ordinary one, given residuals in `standard` units.

    The likelihood is concave in the share of wild rows, and rises from none only if the rows' mean
    ratio of the two is over 1.
    """
    rows = np.flatnonzero(standard)
    standard, sds = standard[rows], robust.residuals[output, rows] / standard[rows]
    density = wild.log_density(current.model.outputs.channels[output].observed[rows], None)
    ratios = np.exp(density + 0.5 * standard**2 + np.log(sds) + LOG_ROOT_2PI)
    far = np.abs(standard) > FAR_ROW
    masking = standard[far] @ standard[far] > MASKING * (standard @ standard)
    if ratios.mean() > HINT_OF_WILDNESS and not masking and robust is current.expansion:
        ratios[far] = np.exp(density[far] - _predictive(current, output, rows[far]))
    return not ratios.mean() < HINT_OF_WILDNESS


def _predictive(current: Selection, output: int, rows: Indices) -> Array:
    """Return the log density of an output in some rows, given all else that they hold."""
    model, fit = current.model.take(rows), current.fit
    channels = list(model.outputs.channels)
    channels[output] = replace(channels[output], present=np.zeros(len(rows), dtype=bool))
    unseen = replace(model, outputs=replace(model.outputs, channels=tuple(channels)))
    joint, rest = (
        Likelihood(own, fit.marginal.likelihood.effort).by_row(fit.point.coordinates, fine=False)
        for own in (model, unseen)
    )
    return np.asarray(joint - rest)
