"""Checking that what are said to be replicates measure one true value."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc, stdtr

from eivppl.errors import InputError
from eivppl.model.noise.readings import Reading, Units
from eivppl.numerics.arrays import Array

# Replicates are refused if chance explains them this rarely, and the departure is also large: a
# spread of so many stated sds, or an input that explains this share of an output's deviations.
SIGNIFICANCE, LARGEST_SPREAD, LARGEST_R_SQUARED = 1e-4, 3.0, 0.5
ADVICE = (
    "so these are not repeated measurements of one true value. group= and replicates= are for "
    "those alone; fit each category of rows by itself, or give it a 0/1 column in the curve."
)


def check_replicates(inputs: Sequence[Reading], outputs: Sequence[Reading], units: Units) -> None:
    """Refuse an input that varies beyond its noise, or that an output follows within groups."""
    for reading in inputs:
        if reading.exact or reading.berkson or not (units.grouped or len(reading.values) > 1):
            continue
        deviations, freedom = _deviations(reading, units)
        squares = float(np.sum(deviations**2))
        if reading.sd is not None and squares > LARGEST_SPREAD**2 * freedom:
            if chdtrc(freedom, squares) < SIGNIFICANCE:
                raise InputError(
                    f"{reading.name} varies among its replicates by "
                    f"{np.sqrt(squares / freedom):.3g} times its stated sd, {ADVICE}"
                )
        elif reading.sd is None and units.grouped:
            for output in outputs:
                if _follows(deviations.sum(axis=0), _deviations(output, units)[0][0], freedom):
                    raise InputError(
                        f"{output.name} follows {reading.name} within the groups, {ADVICE}"
                    )


def _deviations(reading: Reading, units: Units) -> tuple[Array, float]:
    """Return the measurements about their units' means, in sds, and their degrees of freedom."""
    values = reading.working(units.rows)
    sd = np.broadcast_to(1.0 if reading.sd is None else reading.sd, reading.seen.shape)[units.rows]
    seen = ~np.isnan(values) & (sd > 0)
    weights = np.divide(1, sd**2, out=np.zeros(seen.shape), where=seen)
    # Measured from each unit's highest, a value that never varies has no rounding error.
    highest = np.full(len(units.first), -np.inf)
    np.fmax.at(highest, units.unit, np.fmax.reduce(values))
    values = np.where(seen, values - highest[units.unit], 0.0)
    means = units.add(weights * values) / np.maximum(units.add(weights), 1e-300)
    freedom = np.maximum(units.add(seen) - 1, 0).sum()
    return (values - means[units.unit]) * np.sqrt(weights), float(freedom)


def _follows(x: Array, y: Array, freedom: float) -> bool:
    explained, whole = float(x @ y) ** 2, float(x @ x) * float(y @ y)
    if freedom < 2 or explained <= LARGEST_R_SQUARED * whole:
        return False
    t = np.sqrt((freedom - 1) * explained / max(whole - explained, 1e-12 * whole))
    return bool(2 * stdtr(freedom - 1, -t) < SIGNIFICANCE)
