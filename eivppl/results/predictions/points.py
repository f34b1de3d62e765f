"""The new points that a prediction is asked for, and the noise on them."""

import os
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import xarray as xr

from eivppl.arguments import check_names
from eivppl.data import Table, read_table
from eivppl.data.sources import Sources
from eivppl.errors import InputError
from eivppl.model.laws.continuous import NORMAL
from eivppl.model.noise.channel import Channel, Levels
from eivppl.model.noise.readings import Reading, Units, first_measurements, read_noise
from eivppl.model.options import Asymmetric, Berkson, Relative
from eivppl.model.quantities import plain_noise
from eivppl.numerics.arrays import Array, Values
from eivppl.results.estimate import Estimate
from eivppl.results.predictions.band import Band, labelled


@dataclass(frozen=True)
class Points:
    """New values by name, in the data's units. `single` says that a bare number was given."""

    fit: Estimate
    sources: Sources
    columns: dict[str, Array]
    single: bool

    @property
    def rows(self) -> int:
        return self.sources.rows

    def label(
        self,
        band: Band,
        what: str,
        level: float,
        covariance: bool,
        notes: Sequence[str] = (),
        solutions: Mapping[str, Any] | None = None,
    ) -> xr.Dataset:
        """Return the Dataset for a band of the outputs or, with its `solutions`, of one input."""
        undefined = np.isnan(band.estimate).any(axis=0)
        if undefined.any() and not solutions:
            where = self.sources.table.row_labels(np.flatnonzero(undefined))
            notes = (*notes, f"An input is missing, or the curve is undefined, in {where}.")
        names = [""] if solutions else self.fit.problem.curve.outputs
        notes = [*self.sources.notes, *notes]
        dataset = labelled(
            band, names, self.columns, covariance, prediction=what, level=level, notes=notes
        )
        dataset = dataset.assign(solutions or {})
        return dataset.isel(point=0, point_=0, missing_dims="ignore") if self.single else dataset

    def channels(self, names: Sequence[str], given: Any, option: str) -> list[Channel]:
        """Return the noise on one new measurement of each variable, as `sx` or `sy` states it."""
        if isinstance(given, Mapping):
            given = check_names(given, names, option, "input" if option == "sx" else "output")
        elif given is not None and option == "sx" and len(names) > 1:
            example = ", ".join(f'"{name}": ...' for name in names)
            raise InputError(f"with several inputs, sx must name them: sx={{{example}}}")
        else:
            given = dict.fromkeys(names, given)
        return [self._channel(name, given.get(name), option) for name in names]

    def _channel(self, name: str, noise: Any, option: str) -> Channel:
        problem, stated = self.fit.problem, self.fit.problem.readings[name]
        # Only the fit's own model knows whether an output was given scatter.
        fitted = (problem.channels | {c.name: c for c in self.fit.model.outputs.channels})[name]
        family = problem.response if option == "sy" else NORMAL
        if family.discrete and noise is not None:
            raise InputError(f"a {family.name} response has no sy; leave it out")
        reading = Reading(name, self.columns.get(name, np.ones(self.rows))[None])
        if noise is None and (fitted.level or family.discrete):
            # A method that has not estimated an sx leaves it where its prior put it.
            unit = (
                None
                if fitted.level in self.fit.estimates
                else problem.model.input_levels.get(fitted.level or "")
            )
            reading = read_noise(
                self.sources, reading, Relative(unit) if stated.logarithmic else unit, option
            )
        else:
            if noise is None:
                noise = self._as_fitted(name, option, stated.sd, stated.upper_sd)
            reading = self._stated(reading, noise, option, stated.logarithmic)
        channel = first_measurements(
            reading, Units.of_rows(np.arange(self.rows)), family, fitted.level
        )
        observed = channel.observed if name in self.columns else 0.0
        return replace(channel, observed=observed, scatter=fitted.scatter, shapes=fitted.shapes)

    def _as_fitted(self, name: str, option: str, *sds: Array | None) -> Any:
        """Return the fit's own noise, if that was constant or its columns are here too."""
        problem = self.fit.problem
        stated = problem.options[option]
        stated = stated.get(name) if isinstance(stated, Mapping) else stated
        if _columns_in(stated, self.sources):
            return stated
        constants = [constant(sd) for sd in sds if sd is not None]
        if None in constants:
            example = (
                f'{{"{name}": ...}}' if isinstance(problem.options[option], Mapping) else "..."
            )
            raise InputError(
                f"the sd of {name} varied from row to row in the fit, so give it for the new "
                f"points: {option}={example}, as a number, an array or the name of a column"
            )
        noise = constants[0] if len(constants) == 1 else Asymmetric(*constants)
        return Relative(noise) if problem.readings[name].logarithmic else noise

    def _stated(self, reading: Reading, noise: Any, option: str, logarithmic: bool) -> Reading:
        """Read stated noise, and put it on the scale that the variable was fitted on."""
        name, what = reading.name, f"{option} (the sd of {reading.name})"
        noise = plain_noise(self.sources, noise, self.sources.unit(name), what)
        noise = noise.sd if isinstance(noise, Berkson) else noise
        relative = isinstance(noise, Relative)
        noise = noise.sd if relative else noise
        reading = read_noise(
            self.sources, reading, Relative(noise) if logarithmic else noise, option
        )
        if reading.sd is None:
            raise InputError(f"{what} must be stated for new points, not left to be estimated")
        if logarithmic and not relative and np.any(reading.sd):
            raise InputError(f"{name} was fitted with relative errors: give {option}=Relative(...)")
        if logarithmic or not relative:
            return reading
        if name not in self.columns:
            raise InputError(f"{name} was fitted with absolute errors: give {option} as one")
        size = np.abs(self.columns[name])
        upper = reading.upper_sd if reading.upper_sd is None else reading.upper_sd * size
        return replace(reading, sd=reading.sd * size, upper_sd=upper)


def constant(values: Values) -> float | None:
    """Return the one value that all the rows have, if they have but one."""
    least = float(np.nanmin(values))
    return least if least == np.nanmax(values) else None


def _columns_in(noise: Any, sources: Sources) -> bool:
    if isinstance(noise, Relative | Asymmetric | Berkson):
        parts = [getattr(noise, field.name) for field in fields(noise)]
        columns = [part for part in parts if not isinstance(part, int | float)]
        return bool(columns) and all(_columns_in(part, sources) for part in columns)
    return isinstance(noise, str) and noise in sources


def is_table(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], Mapping)
    return (
        isinstance(data, str | os.PathLike | Mapping | Table)
        or any(hasattr(data, mark) for mark in ("columns", "collect_schema", "data_vars"))
        or bool(getattr(getattr(data, "dtype", None), "names", None))
    )


def _is_single(value: Any) -> bool:
    return not isinstance(value, Sized) or getattr(value, "ndim", None) == 0


def read_points(fit: Estimate, data: Any, names: Sequence[str]) -> Points:
    """Read the columns `names` from a table or, if there is one name, from numbers."""
    missing = fit.problem.options["missing"] if is_table(data) else None
    if not is_table(data):
        if len(names) > 1:
            example = ", ".join(f'"{name}": ...' for name in names)
            raise InputError(f"give a table, or a dictionary of each value by name: {{{example}}}")
        data = {names[0]: data}
    single = isinstance(data, dict) and all(map(_is_single, data.values()))
    sources = Sources(read_table(data), None, missing, fit.problem.sources)
    return Points(fit, sources, {name: sources.measurements(name)[0] for name in names}, single)


def noise_quantile(channel: Channel, levels: Levels, share: Values) -> Values:
    """Return a quantile of (true − measured) on the working scale, with any scatter."""
    return -channel.complete_law(levels).error_quantile(1 - share)
