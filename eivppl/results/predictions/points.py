"""The new points that a prediction is asked for, and the noise on them."""

import os
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from eivppl.arguments import check_names
from eivppl.data import Table, read_table
from eivppl.data.sources import Sources
from eivppl.errors import InputError
from eivppl.model.assemble import output_family
from eivppl.model.laws.continuous import NORMAL
from eivppl.model.noise.channel import Channel
from eivppl.model.noise.readings import Reading, Units, first_measurements, read_noise
from eivppl.model.options import Asymmetric, Berkson, Relative
from eivppl.model.quantities import plain_noise
from eivppl.numerics.arrays import Array, Values
from eivppl.results.estimate import Estimate
from eivppl.results.predictions.band import COLUMNS, Band

RESERVED = (*COLUMNS, "covariance", "point", "point_", "output", "output_", "solution", "solutions")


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
        dataset = xr.Dataset(
            {name: (("point", "output"), getattr(band, name).T) for name in COLUMNS},
            coords={_free_name(name): ("point", values) for name, values in self.columns.items()},
            attrs={"prediction": what, "level": level, "notes": [*self.sources.notes, *notes]},
        )
        if covariance:
            dataset["covariance"] = (("point", "output", "point_", "output_"), band.covariance())
        if len(band.estimate) == 1:
            dataset = dataset.isel(output=0, output_=0, missing_dims="ignore")
        for dimension in dataset.sizes.keys() & {"output", "output_"}:
            dataset.coords[dimension] = list(self.fit.problem.curve.outputs)
        dataset = dataset.assign(solutions or {})
        return dataset.isel(point=0, point_=0, missing_dims="ignore") if self.single else dataset

    def readings(self, names: Sequence[str], given: Any, option: str) -> list[Reading]:
        """Return one new measurement of each variable, with its noise as `sx` or `sy` states it."""
        if isinstance(given, Mapping):
            given = check_names(given, names, option, "input" if option == "sx" else "output")
        elif given is not None and option == "sx" and len(names) > 1:
            example = ", ".join(f'"{name}": ...' for name in names)
            raise InputError(f"with several inputs, sx must name them: sx={{{example}}}")
        else:
            given = dict.fromkeys(names, given)
        return [self._reading(name, given.get(name), option) for name in names]

    def channel(self, reading: Reading) -> Channel:
        """Return a new reading under the fit's law, with any levels that the fit estimated."""
        # Only the fit's own model knows whether an output was given scatter.
        name, outputs = reading.name, {c.name: c for c in self.fit.model.outputs.channels}
        fitted = outputs.get(name, self.fit.problem.channels[name])
        family = self.fit.problem.response if name in outputs else NORMAL
        units = Units.of_rows(np.arange(self.rows))
        channel = first_measurements(reading, units, family, fitted.level)
        observed = channel.observed if name in self.columns else 0.0
        return replace(channel, observed=observed, scatter=fitted.scatter, shapes=fitted.shapes)

    def _reading(self, name: str, noise: Any, option: str) -> Reading:
        """Read a variable's noise, and put it on the scale that the variable was fitted on."""
        problem, sources, what = self.fit.problem, self.sources, f"{option} (the sd of {name})"
        fitted, ones = problem.readings[name], Reading(name, np.ones((1, self.rows)))
        if option == "sy":
            output_family(problem.response, noise)
        values = self.columns.get(name, ones.values[0])
        scale = Relative() if fitted.logarithmic else None
        reading = read_noise(sources, Reading(name, values[None]), scale, option)
        if noise is None:
            noise = problem.options[option]
            noise = noise.get(name) if isinstance(noise, Mapping) else noise
            if not _columns_in(noise, sources):
                return self._as_fitted(reading, option)
        noise = plain_noise(sources, noise, sources.unit(name), what)
        stated = read_noise(sources, ones, noise, option)
        if stated.sd is None:
            raise InputError(f"{what} must be stated for new points, not left to be estimated")
        if fitted.logarithmic and not stated.logarithmic and np.any(stated.sd):
            raise InputError(f"{name} was fitted with relative errors: give {option}=Relative(...)")
        if stated.logarithmic and not fitted.logarithmic:
            if name not in self.columns:
                raise InputError(f"{name} was fitted with absolute errors: give {option} as one")
            upper = None if stated.upper_sd is None else stated.upper_sd * np.abs(values)
            stated = replace(stated, sd=stated.sd * np.abs(values), upper_sd=upper)
        return replace(stated, values=reading.values, logarithmic=fitted.logarithmic)

    def _as_fitted(self, reading: Reading, option: str) -> Reading:
        """Give a reading the fit's own sds, if those were constant. An estimated sd stays one."""
        problem, name = self.fit.problem, reading.name
        fitted, level = problem.readings[name], problem.channels[name].level
        if level and level not in self.fit.estimates:
            # A method that has not estimated an sx leaves it where its prior put it.
            return replace(reading, sd=np.array(problem.model.input_levels[level]))
        example = f'{{"{name}": ...}}' if isinstance(problem.options[option], Mapping) else "..."
        words, sds = (f"the sd of {name}", f"{option}={example}"), (fitted.sd, fitted.upper_sd)
        sd, upper_sd = (None if sd is None else np.array(constant(sd, *words)) for sd in sds)
        return replace(reading, sd=sd, upper_sd=upper_sd)


def _free_name(name: str) -> str:
    """Return a column's name, changed if a prediction has a variable of that name."""
    return f"given_{name}" if name in RESERVED or name.startswith("candidate") else name


def constant(values: Values, what: str, remedy: str) -> float:
    """Return the one value that all the fit's rows had, or ask for that of the new points."""
    if np.nanmin(values) != np.nanmax(values):
        raise InputError(
            f"{what} varied from row to row in the fit, so give it for the new points: {remedy}, "
            "as a number, an array or the name of a column"
        )
    return float(np.nanmin(values))


def _columns_in(noise: Any, sources: Sources) -> bool:
    if isinstance(noise, Relative | Asymmetric | Berkson):
        columns = [part for part in vars(noise).values() if not isinstance(part, int | float)]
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
