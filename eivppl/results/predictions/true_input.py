"""The true input behind a measured y, by inverting the test that y fits the curve there.

For a straight line the interval is Fieller's.
"""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from eivppl.data import as_numbers, read_table
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array
from eivppl.numerics.conditions import engine_conditions
from eivppl.results.estimate import Estimate
from eivppl.results.predictions.band import COLUMNS, Band, check_covariance, in_blocks
from eivppl.results.predictions.curve import FittedCurve
from eivppl.results.predictions.inversion import Inversion
from eivppl.results.predictions.points import Points, is_table, read_points
from eivppl.results.uncertainty import check_level

# How far beyond the data the search goes on each side, as a share of their range.
MARGIN = 0.5
# Each solution takes a few dozen evaluations of the curve, which the draws are thinned for.
EVALUATIONS, FEWEST_DRAWS = 25, 200


def _unknown(fit: Estimate, name: str | None) -> str:
    inputs = fit.problem.curve.inputs
    choices = inputs if len(inputs) == 1 else fit.problem.noisy_inputs
    if name is None and len(choices) == 1:
        return choices[0]
    if name not in inputs:
        raise InputError(f"input= must name the input to solve for, one of {', '.join(inputs)}")
    return name


def _search_range(fit: Estimate, name: str, within: Any) -> tuple[float, float]:
    channel = fit.problem.channels[name]
    if within is None:
        low, high = channel.observed.min(), channel.observed.max()
        margin = MARGIN * (high - low or abs(high) or 1.0)
        within = channel.from_working(np.array([low - margin, high + margin]))
    ends = as_numbers(within, "within")
    if ends.shape != (2,) or not (np.isfinite(ends).all() and ends[0] < ends[1]):
        raise InputError(f"within must be two finite numbers, (lowest, highest), not {within!r}")
    return float(ends[0]), float(ends[1])


def _measured(fit: Estimate, y: Any, unknown: str) -> tuple[Points, list[str]]:
    """Read the other inputs, and those of the outputs that were measured."""
    curve = fit.problem.curve
    outputs = list(curve.outputs)
    others = [name for name in curve.inputs if name != unknown]
    if is_table(y) and len(outputs) > 1:
        y = y if isinstance(y, dict) else read_table(y)
        outputs = [name for name in outputs if name in read_table(y)] or outputs
    points = read_points(fit, y, [*outputs, *others])
    for name in outputs:
        values = points.columns[name]
        if not fit.problem.response.has_spread:
            points.sources.refuse(
                (values <= 0) | (values >= 1),
                f"{name} is not between 0 and 1",
                "One outcome cannot be inverted: give a probability, such as 0.5.",
            )
        elif fit.problem.response.discrete:
            points.sources.refuse(values < 0, f"{name} is a negative count")
    return points, outputs


def _notes(points: Points, counts: Array, name: str, ends: tuple[float, float]) -> list[str]:
    span, where = f"{name} from {ends[0]:.12g} to {ends[1]:.12g}", points.sources.table.row_labels
    notes = []
    if (counts == 0).any():
        notes.append(
            f"No solution for {span} in {where(np.flatnonzero(counts == 0))}. "
            "Search elsewhere with within=(lowest, highest)."
        )
    if (counts > 1).any():
        notes.append(
            f"Several solutions for {span} in {where(np.flatnonzero(counts > 1))}. They are in "
            "`candidate`; choose one with within=(lowest, highest)."
        )
    return notes


@engine_conditions()
def predict_true_input(
    fit: Estimate, y: Any, sy: Any, name: str | None, within: Any, level: float, covariance: bool
) -> xr.Dataset:
    level, unknown = check_level(level), _unknown(fit, name)
    ends, (points, outputs) = _search_range(fit, unknown, within), _measured(fit, y, unknown)
    check_covariance(covariance, points.rows)
    curve = fit.problem.curve
    fitted = FittedCurve.of(fit, points.rows * EVALUATIONS, FEWEST_DRAWS).lenient()
    known = [None if name == unknown else points.columns[name] for name in curve.inputs]
    channels = [points.channel(reading) for reading in points.readings(outputs, sy, "sy")]
    inversion = Inversion(fitted, known, channels, level)
    logarithmic = fit.problem.channels[unknown].logarithmic and ends[0] > 0
    spacing = np.geomspace if logarithmic else np.linspace
    owner, left, right = inversion.brackets(partial(spacing, *ends))

    def compute(rows: slice) -> Band:
        return inversion.solve(owner[rows], left[rows], right[rows])

    band = Band.of_root(np.empty((1, 0)), np.empty((1, 0, 0)), 0.0)
    if len(owner):
        band = in_blocks(compute, len(owner), fitted.cost // 8 + 1, covariance)
    found = np.isfinite(band.estimate[0])
    band, owner = band.map(lambda values: values[..., found]), owner[found]
    counts = np.bincount(owner, minlength=points.rows)

    def sole(values: Array) -> Array:
        """Return each point's solution, or NaN unless it has exactly one."""
        placed = np.full((*values.shape[:-1], points.rows), np.nan)
        placed[..., counts == 1] = values[..., counts[owner] == 1]
        return placed

    extra: dict[str, Any] = {"solutions": ("point", counts)}
    for part in COLUMNS if counts.max() > 1 else ():
        table = np.full((points.rows, counts.max()), np.nan)
        table[np.arange(counts.max()) < counts[:, None]] = getattr(band, part)[0]
        extra[f"candidate_{part}".removesuffix("_estimate")] = ("point", "solution"), table
    what, notes = f"the true {unknown} from a measured y", _notes(points, counts, unknown, ends)
    return points.label(band.map(sole), what, level, covariance, notes, extra)
