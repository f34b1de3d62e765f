"""Sds of zero, as the limit of small ones.

A y with no error of its own still has that of its x, and a limit with none is a step. The engines
integrate smooth densities, so such a row gets an sd too small to matter: it changes the row's
variance by a millionth.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eivppl.data.sources import Sources
from eivppl.errors import InputError
from eivppl.model.noise.readings import Reading
from eivppl.numerics.arrays import Array, Values, median, standard_deviation

NEGLIGIBLE = 1e-3


def settle_sds(
    sources: Sources, inputs: Sequence[Reading], outputs: Sequence[Reading]
) -> tuple[list[Reading], list[Reading]]:
    """Return the readings with a small sd in each sharp row, and refuse sds that cannot be."""
    for reading in () if sources.table.saved else inputs:
        _check_range(reading)
    # The noise on a row's inputs, as a share of their spread, is about what it carries into y.
    carried = np.sqrt(sum(_relative_noise(reading) ** 2 for reading in inputs))
    settled = [_sharpened(reading, 0.0) for reading in inputs]
    for reading in outputs:
        if reading.sd is not None:
            measured = reading.seen if reading.side is None else reading.seen & (reading.side == 0)
            sources.refuse(
                (reading.sd == 0) & (carried == 0) & measured,
                f"sy (the sd of {reading.name}) is zero, and so is the noise on the inputs,",
                "Give one of them an sd, or leave sy out to have it estimated. For the root of a "
                'count, write sy=Sd("sqrt(y)").',
            )
        settled.append(_sharpened(reading, carried * _spread(reading)))
    return settled[: len(inputs)], settled[len(inputs) :]


def _working(reading: Reading) -> Array:
    return np.asarray(reading.working()[~np.isnan(reading.values)])


def _spread(reading: Reading) -> float:
    values = _working(reading)
    return float(standard_deviation(values) or np.abs(values).max() or 1.0) if values.size else 1.0


def _relative_noise(reading: Reading) -> Values:
    """An sd that is to be estimated is taken to be a tenth of the spread."""
    return 0.1 if reading.sd is None else np.minimum(reading.sd / _spread(reading), 1.0)


def _check_range(reading: Reading) -> None:
    if reading.sd is None or reading.berkson or not (values := _working(reading)).size:
        return
    extent, sd = values.max() - values.min(), median(reading.sd[~np.isnan(reading.sd)])
    if 0 < extent < NEGLIGIBLE * sd:
        raise InputError(
            f"sx (the sd of {reading.name}) is over 1,000 times the whole range of {reading.name}, "
            "which noise of that size cannot give. Check their units."
        )


def _sharpened(reading: Reading, carried: Values) -> Reading:
    """Replace the zero sds of limits, and of measurements into which noise is `carried`."""
    if reading.sd is None:
        return reading
    limited = False if reading.side is None else reading.side != 0
    least = reading.sd if reading.upper_sd is None else np.minimum(reading.sd, reading.upper_sd)
    sharp = (least == 0) & (limited | (carried > 0))
    if not sharp.any():
        return reading
    stated = reading.sd[reading.sd > 0]
    usual = np.median(stated) if stated.size else 0.1 * _spread(reading)
    small = NEGLIGIBLE * np.where(carried > 0, carried, usual)
    upper = (
        reading.upper_sd if reading.upper_sd is None else np.where(sharp, small, reading.upper_sd)
    )
    return replace(reading, sd=np.where(sharp, small, reading.sd), upper_sd=upper, sharp=sharp)
