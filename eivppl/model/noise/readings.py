"""From a variable's column and the user's description of its noise to a `Channel`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eivppl.data.sources import Sources
from eivppl.errors import InputError
from eivppl.model.laws.base import Law
from eivppl.model.laws.continuous import NORMAL, SPLIT_NORMAL
from eivppl.model.laws.discrete import DiscreteLaw
from eivppl.model.noise.channel import Channel
from eivppl.model.options import Asymmetric, Berkson, Relative, Sd
from eivppl.model.parameters.priors import Prior
from eivppl.numerics.arrays import LOG_ROOT_2PI, Array, Indices, Mask, Values

# Beyond this an sd's square, or its reciprocal, overflows.
LARGEST_SD = 1e150


@dataclass(frozen=True)
class Reading:
    """A variable as the table has it.

    Attributes
    ----------
    values : array
        Of shape (replicates, rows), and NaN where a value or its sd is missing.
    sd, upper_sd : array or None
        As stated. Without `sd` the noise is estimated, under `prior` if the user gave one.
    sharp : array or None
        The rows whose sd stands in for none at all; see `sharp.py`.
    formula : str or None
        The text of an `Sd`, which takes the place of `sd`.
    """

    name: str
    values: Array
    sd: Array | None = None
    upper_sd: Array | None = None
    prior: Prior | None = None
    side: Array | None = None
    logarithmic: bool = False
    berkson: bool = False
    sharp: Mask | None = None
    formula: str | None = None

    @property
    def seen(self) -> Mask:
        return np.asarray(~np.isnan(self.values).all(axis=0))

    def working(self, rows: Indices | slice = slice(None)) -> Array:
        """Return the values on the scale that the noise acts on."""
        return np.log(self.values[:, rows]) if self.logarithmic else self.values[:, rows]

    @property
    def exact(self) -> bool:
        return self.sd is not None and not np.any(self.sd > 0)


def read_variable(sources: Sources, name: str, noise: Any, limit: Any, option: str) -> Reading:
    """Read one variable. `option` is "sx" for an input and "sy" for an output."""
    reading = Reading(name, sources.measurements(name))
    if limit is not None and (side := sources.sides(limit, name)).any():
        reading = replace(reading, side=side)
    reading = read_noise(sources, reading, noise, option)
    if reading.berkson and reading.side is not None:
        raise InputError(f"{name} is a set point, so it cannot be a limit")
    for sd in (reading.sd, reading.upper_sd):
        if sd is not None and np.isnan(sd).any():
            reading = replace(reading, values=np.where(np.isnan(sd), np.nan, reading.values))
    return reading


def read_noise(sources: Sources, reading: Reading, noise: Any, option: str) -> Reading:
    """Add to a reading what `sx=` or `sy=` says of its noise, for a fit or for a prediction."""
    name, side = reading.name, 0 if reading.side is None else reading.side
    if isinstance(noise, Berkson):
        if option == "sy":
            raise InputError("Berkson describes an input that is a set point; sy cannot be one")
        reading, noise = replace(reading, berkson=True), noise.sd
    if isinstance(noise, Relative):
        reading, noise = replace(reading, logarithmic=True), noise.sd
        sources.refuse(reading.values <= 0, f"{name} has relative errors but is not positive")

    def read_sd(given: Any) -> Array:
        what = f"{option} (the sd of {name})"
        if isinstance(given, Sd):
            raise InputError(f"{what} cannot be both Asymmetric and an Sd formula")
        sd = sources.per_row(given, what)
        sources.refuse(sd < 0, f"{what} is negative")
        extreme = (sd > LARGEST_SD) | ((sd > 0) & (sd < 1 / LARGEST_SD) & (option == "sy"))
        sources.refuse(extreme, f"{what} is outside 1e-150 to 1e150", "Use other units.")
        # Catalogues leave the error of a limit empty.
        return np.where((side != 0) & np.isnan(sd), 0.0, sd) if sd.ndim else sd

    if isinstance(noise, Asymmetric):
        lower, upper = read_sd(noise.lower), read_sd(noise.upper)
        sources.refuse(
            ((lower == 0) | (upper == 0)) & (side == 0) & reading.seen,
            f"{option} (the sd of {name}) is zero",
            "Asymmetric errors must be positive on both sides.",
        )
        reading = replace(reading, sd=lower, upper_sd=upper)
    elif isinstance(noise, Sd):
        reading = replace(reading, formula=noise.formula)
    elif isinstance(noise, Prior):
        reading = replace(reading, prior=noise)
    elif noise is not None:
        reading = replace(reading, sd=read_sd(noise))
    return reading


@dataclass(frozen=True)
class Units:
    """The independent units of a problem: rows, or groups of rows.

    Attributes
    ----------
    rows : array
        The table's rows that are used.
    unit : array
        The unit that each of them belongs to.
    first : array
        Each unit's first row in the table.
    """

    rows: Indices
    unit: Indices
    first: Indices

    @classmethod
    def of_rows(cls, rows: Indices) -> "Units":
        return cls(rows, np.arange(len(rows)), rows)

    @property
    def grouped(self) -> bool:
        return len(self.first) < len(self.rows)

    def add(self, values: Array) -> Array:
        """Sum values of shape (replicates, used rows) over each unit."""
        return np.bincount(self.unit, values.sum(axis=0), len(self.first))

    def pick(self, values: Array | None) -> Values:
        """Return a per-row option for each unit. A single number stays one."""
        if values is None:
            return None
        return values[self.first] if values.ndim else float(values)


def first_measurements(reading: Reading, units: Units, family: Law, level: str | None) -> Channel:
    """Return the channel of a variable on its working scale. `level` names its sd if unknown."""
    if reading.upper_sd is not None:
        if family is not NORMAL:
            raise InputError(f"{reading.name} cannot have both asymmetric and {family.name} errors")
        family = SPLIT_NORMAL
    return Channel(
        reading.name,
        observed=reading.working(units.rows)[0],
        sd=1.0 if reading.sd is None else units.pick(reading.sd),
        family=family,
        logarithmic=reading.logarithmic,
        upper_sd=units.pick(reading.upper_sd),
        level=level if reading.sd is None and not family.discrete else None,
        side=units.pick(reading.side),
    )


def reduce_reading(
    sources: Sources, reading: Reading, units: Units, family: Law, level: str
) -> Channel:
    """Return the same with its replicates pooled, and its missing values marked."""
    channel, values = first_measurements(reading, units, family, level), reading.working(units.rows)
    if len(values) > 1 or units.grouped:
        channel = _pool(sources, reading, units, channel, values)
    if reading.logarithmic and not reading.berkson:
        channel = replace(
            channel, log_constant=channel.log_constant + _log_jacobian(channel, units, values)
        )
    missing = np.isnan(channel.observed)
    if not missing.any():
        return channel
    if missing.all():
        raise InputError(f"{reading.name} has no values in the rows that can be used")
    filled = {
        field: np.where(missing, filler, value)
        for field, filler in {"observed": 0, "sd": 1, "upper_sd": 1, "log_constant": 0}.items()
        if np.ndim(value := getattr(channel, field))
    }
    return replace(channel, present=~missing, **filled)  # type: ignore[arg-type]


def _log_jacobian(channel: Channel, units: Units, logs: Array) -> Array:
    """Return what turns a density of logarithms into one of values. A limit has no density."""
    each = units.add(np.nan_to_num(logs)) if np.ndim(channel.replicates) else channel.observed
    return np.asarray(-each if channel.side is None else np.where(channel.side, 0.0, -each))


def _pool(
    sources: Sources, reading: Reading, units: Units, channel: Channel, values: Array
) -> Channel:
    """Reduce each unit's replicates to a mean and a sum of squares."""
    seen = ~np.isnan(values)
    # Written in reverse, so that each unit ends up with its first measurement.
    source = np.zeros(len(units.first), dtype=np.intp)
    measured = np.flatnonzero(seen.any(axis=0))[::-1]
    source[units.unit[measured]] = measured
    first = values[seen.argmax(axis=0)[source], source]
    first[units.add(seen) == 0] = np.nan
    gaps = np.where(seen, values - first[units.unit], 0.0)
    if reading.exact or reading.berkson or (len(values) == 1 and not gaps.any()):
        kind = "a set point" if reading.berkson else "exact"
        differs = np.zeros(sources.rows, dtype=bool)
        differs[units.rows] = gaps.any(axis=0)
        sources.refuse(differs, f"{reading.name} is {kind}, but differs among its replicates")
        # A value repeated down the rows of every group is one measurement, not several.
        own = replace(units, first=units.rows[source])
        if reading.side is not None:
            differs[units.rows] = reading.side[units.rows] != reading.side[own.first][units.unit]
            sources.refuse(
                differs & reading.seen, f"the limit on {reading.name} differs within its group"
            )
        return replace(
            channel,
            observed=first,
            sd=1.0 if reading.sd is None else own.pick(reading.sd),
            upper_sd=own.pick(reading.upper_sd),
            side=own.pick(reading.side),
        )
    count = np.maximum(units.add(seen), 1)
    if isinstance(channel.family, DiscreteLaw):
        total = first * count + units.add(gaps)
        law = channel.family.bind(observed=np.nan_to_num(total), trials=count)
        split = law.log_split(np.nan_to_num(values), units.add)
        return replace(channel, observed=total, replicates=count, log_constant=split)
    if not channel.gaussian:
        raise InputError(
            f"the replicates of {reading.name} need normal or relative errors, and no limits"
        )
    sd = np.ones(sources.rows) if reading.sd is None else np.broadcast_to(reading.sd, sources.rows)
    none = (sd == 0) | (reading.sharp is not None and reading.sharp)
    sources.refuse(none & reading.seen, f"{reading.name} has replicates, but an sd of zero")
    sd = np.where(seen, sd[units.rows], 1.0)
    weights = seen / sd**2
    precision = np.where(np.isnan(first), 1.0, units.add(weights))
    shift = units.add(weights * gaps) / precision
    constant = -units.add(np.log(sd)) - 0.5 * np.log(precision) - (count - 1) * LOG_ROOT_2PI
    return replace(
        channel,
        observed=first + shift,
        sd=precision**-0.5,
        replicates=count,
        within=units.add(weights * (gaps - shift[units.unit]) ** 2),
        log_constant=constant,
    )
