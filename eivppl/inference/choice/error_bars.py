"""Error bars that were worked out from the reading, and so share its error."""

from collections.abc import Iterator

import numpy as np

from eivppl.curves.formula import Formula
from eivppl.model.noise.channel import Channel
from eivppl.numerics.arrays import Array

# Fewer different bars than this could lie on a formula by chance.
FEWEST_BARS = 5
# How far the logs of the bars may stray from a formula, beyond rounding, and still plainly be it.
PLAINLY = 0.08
# In standard errors: a bias that is not worth a change of model.
NEGLIGIBLE_BIAS = 0.03


@np.errstate(all="ignore")
def bar_formula(channel: Channel) -> str | None:
    """Return the formula of the reading `v` that a variable's bars plainly follow, if any."""
    rows = slice(None) if channel.present is None else channel.present
    v, sd = channel.observed[rows], channel.sd[rows]
    count, v, sd = len(v), *_spread_out(v, sd)
    if (v[sd == 0] != 0).any() or len(np.unique(sd)) < FEWEST_BARS:
        return None
    v, sd = v[sd > 0], sd[sd > 0]
    fits = [(_misfit(text, v, sd) * size, text) for text, size in _candidates(v, sd)]
    text = min(fits)[1]
    misfit, formula = _misfit(text, v, sd), Formula(text, ["v"], [])
    # This is by how much the reading's own error moves the log of its bar.
    sway = float(np.sqrt(np.mean(np.nan_to_num(formula.slopes([v], [], (0,))[1]) ** 2)))
    allowed = 1.25 * np.hypot(_rounding(sd), min(sway, PLAINLY))
    plain = misfit < min(allowed, np.log(sd).std() / 4)
    if not plain or 2 * sway * np.sqrt(count) < NEGLIGIBLE_BIAS:
        return None
    return f"max({text}, {sd.min() / 2:.5g})"


def _spread_out(v: Array, sd: Array, most: int = 2000) -> tuple[Array, Array]:
    order = np.lexsort((v, sd))[:: -(-len(v) // most)]
    return v[order], sd[order]


def _misfit(text: str, v: Array, sd: Array) -> float:
    gaps = np.log(Formula(text, ["v"], []).value([v], [])[0] / sd)
    return float(np.nan_to_num(np.sqrt(np.mean(gaps**2)), nan=np.inf)) + 1e-4


def _candidates(v: Array, sd: Array) -> Iterator[tuple[str, int]]:
    """Yield the usual formulas, each fitted to the bars, with its number of coefficients."""
    size, logs = np.abs(v), np.log(sd)
    some = size > 0
    for shape, power in (("abs(v)", 1.0), ("sqrt(abs(v))", 0.5)):
        yield f"{np.median(sd[some] / size[some] ** power):.5g}*{shape}", 1
    sums = (("{}*abs(v) + {}", 1, 1), ("sqrt({}*v^2 + {})", 2, 2), ("sqrt({}*abs(v) + {})", 1, 2))
    for text, inner, outer in sums:
        design = np.array([size**inner, np.ones(len(v))]) / sd**outer
        norms = np.linalg.norm(design, axis=1)
        solved = np.linalg.lstsq(design.T / norms, np.ones(len(v)))[0] / norms
        if (solved > 0).all():
            yield text.format(*(f"{value:.5g}" for value in solved)), 2
    above = some & (sd > sd.min())
    yield f"max({np.median(sd[above] / size[above]):.5g}*abs(v), {sd.min():.5g})", 2
    middle = float(np.median(size[some]))
    for text, regressor, rows in (
        (f"{{}}*abs(v/{middle:.5g})^({{}})", np.log(size / float(f"{middle:.5g}")), some),
        (f"{{}}*exp({{}}*(v - {v.mean():.12g}))", v - v.mean(), np.isfinite(v)),
    ):
        centred = regressor[rows] - regressor[rows].mean()
        slope = centred @ logs[rows] / (centred @ centred)
        height = np.exp(np.mean(logs[rows] - slope * regressor[rows]))
        if np.isfinite(slope * height):
            yield text.format(f"{height:.5g}", f"{slope:.5g}"), 2


def _rounding(sd: Array) -> float:
    """Return the relative error that rounding to a few digits or decimals has left in the bars."""
    leading = 10 ** np.floor(np.log10(sd) + 1e-9)
    grids = [base / 10**k for base in (leading, leading.max()) for k in range(6)]
    exact = [grid for grid in grids if np.allclose(sd / grid, np.round(sd / grid), 0, 1e-6)]
    return max((float(np.sqrt(np.mean((grid / sd) ** 2) / 12)) for grid in exact), default=0.0)


def reveals_reading(channel: Channel) -> bool:
    """Say whether the bars fix the reading better than the true value could.

    They then hold the reading's own error, and must not be taken for a covariate.
    """
    v, sd = _spread_out(channel.observed, channel.sd, len(channel.sd))
    bars, first, counts = np.unique(sd, return_index=True, return_counts=True)
    gaps = []
    for values in (v, np.abs(v)):
        means = np.add.reduceat(values, first) / counts
        tied = np.abs(values - np.repeat(means, counts))[np.repeat(counts > 1, counts)]
        share = (bars[1:-1] - bars[:-2]) / (bars[2:] - bars[:-2])
        between = np.abs(means[1:-1] - means[:-2] - share * (means[2:] - means[:-2]))
        with np.errstate(all="ignore"):
            sizes = [tied / sd[np.repeat(counts > 1, counts)], between / bars[1:-1]]
        gaps.append(np.nanmedian(np.concatenate(sizes)))
    # Noise alone would leave a median of 0.67 or more.
    return bool(min(gaps) < 0.4)
