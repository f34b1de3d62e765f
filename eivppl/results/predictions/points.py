"""The new points that a prediction is asked for."""

import os
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from eivppl.data import Table, read_table
from eivppl.data.sources import Sources
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array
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


def _free_name(name: str) -> str:
    """Return a column's name, changed if a prediction has a variable of that name."""
    return f"given_{name}" if name in RESERVED or name.startswith("candidate") else name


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
