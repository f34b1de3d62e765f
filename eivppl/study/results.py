"""A study's outcomes as labelled arrays, and the files that hold them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from eivppl.errors import InputError
from eivppl.files import atomic_path, inert, user_path, write_netcdf
from eivppl.numerics.arrays import Array
from eivppl.study.cells import Status
from eivppl.study.spec import Study
from eivppl.study.store import FORMAT_VERSION, Store
from eivppl.wording import counted

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

# Not "method": xarray's `sel(method=...)` means something else, and would select nothing.
_AXES = ("scenario", "estimator", "repeat")


@dataclass(frozen=True)
class StudyResults:
    """Everything that a study found.

    Attributes
    ----------
    dataset : xarray.Dataset
        Every repeat, by scenario, estimator, repeat and parameter. This is results.nc.
    summary : pandas.DataFrame
        One row for each measure, with its Monte Carlo standard error. This is summary.csv.
    examples : dict
        What the report draws of a first repeat, by (scenario, method).
    """

    study: Study
    dataset: "xr.Dataset"
    summary: "pd.DataFrame"
    examples: Mapping[tuple[str, str], Mapping[str, Any]]

    def __repr__(self) -> str:
        status = self.dataset["status"].values
        ran, done = np.sum(status != Status.NOT_RUN), np.sum(status == Status.DONE)
        return f"{self.study.spec.title}: {counted(int(ran), 'fit')}, {ran - done:,} failed."

    def to_netcdf(self, path: str | os.PathLike[str]) -> None:
        """Write the dataset. A factor that netCDF cannot name keeps its name in `long_name`."""
        from eivppl.results.datatree import unused_name

        dataset = self.dataset
        for name in map(str, self.dataset.coords):
            # A slash would part groups, and a space the names in a list of coordinates.
            if (legal := re.sub(r"[\s/]", "_", name)) != name:
                dataset = dataset.assign_coords({name: dataset[name].assign_attrs(long_name=name)})
                dataset = dataset.rename(
                    {name: unused_name(legal, set(map(str, dataset.variables)))}
                )
        numeric = [name for name, array in self.dataset.items() if array.dtype.kind in "fi"]
        encoding = {name: {"zlib": True, "complevel": 1} for name in numeric}
        write_netcdf(dataset, path, encoding=encoding)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the summary, with no cell that a spreadsheet would run as a formula."""
        with atomic_path(path) as temporary:
            self.summary.map(inert).rename(columns=inert).to_csv(temporary, index=False)

    def to_html(self, path: str | os.PathLike[str], *, figures: str | None = None) -> None:
        """Write the report and, with `figures` "pdf" or "svg", a folder of them beside it."""
        from eivppl.report.study import write_study_report

        write_study_report(self, user_path(path), figures)


def collect(study: Study, store: Store) -> StudyResults:
    """Gather the study's saved outcomes."""
    import xarray as xr

    scenarios = {cell.scenario: cell.factors for cell in study.cells}
    rows, methods = list(scenarios), list(dict.fromkeys(cell.method for cell in study.cells))
    shape = (len(rows), len(methods), max(cell.repeats for cell in study.cells))
    status, errors = np.zeros(shape, dtype=np.int8), np.full(shape, "", dtype=object)
    numbers: dict[tuple[str, str | None], Array] = {}
    examples = {}
    for cell in study.cells:
        place = rows.index(cell.scenario), methods.index(cell.method)
        for repeat, outcome in store.outcomes(cell):
            status[*place, repeat], errors[*place, repeat] = outcome.status, outcome.error
            if outcome.example:
                examples[cell.scenario, cell.method] = outcome.example
            for name, value in outcome.values.items():
                for label, number in value.items() if isinstance(value, dict) else [(None, value)]:
                    if (name, label) not in numbers:
                        numbers[name, label] = np.full(shape, np.nan)
                    numbers[name, label][*place, repeat] = number

    dimension = study.spec.dimension
    labels = list(dict.fromkeys(label for _, label in numbers if label is not None))
    meanings = {
        "flag_values": list(map(int, Status)),
        "flag_meanings": " ".join(Status.__members__),
    }
    variables: dict[str, Any] = {"status": (_AXES, status, meanings), "error": (_AXES, errors)}
    blank = np.full(shape, np.nan)
    for name in dict.fromkeys([*(name for name, _ in numbers), *study.spec.always]):
        if (name, None) in numbers:
            variables[name] = (_AXES, numbers.pop((name, None)))
        else:
            stacked = np.empty((*shape, len(labels)))
            for index, label in enumerate(labels):
                stacked[..., index] = numbers.pop((name, label), blank)
            variables[name] = ((*_AXES, dimension), stacked)

    coordinates: dict[str, Any] = {"scenario": rows, "estimator": methods}
    coordinates |= {"repeat": np.arange(shape[2]), dimension: np.array(labels, dtype=str)}
    for factor in dict.fromkeys(name for factors in scenarios.values() for name in factors):
        coordinates[factor] = (
            "scenario",
            [levels.get(factor, "") for levels in scenarios.values()],
        )
    attributes = {
        "format_version": FORMAT_VERSION,
        "eivppl_version": version("eivppl"),
        "kind": study.spec.kind,
        "seed": study.spec.seed,
        "spec": study.text,
    }
    dataset = xr.Dataset(variables, coordinates, attributes)
    return StudyResults(study, dataset, study.spec.summarise(dataset), examples)


def load_results(path: str | os.PathLike[str]) -> "xr.Dataset":
    """Read a study's results.nc, given the file or its folder, checking its format version."""
    import xarray as xr

    given = user_path(path)
    file = given / "results.nc" if os.path.isdir(given) else given
    try:
        dataset = xr.load_dataset(file, engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read a study's results from {file}: {error}") from None
    found = dataset.attrs.get("format_version")
    if found != FORMAT_VERSION:
        raise InputError(f"{file} has format version {found}; this eivppl reads {FORMAT_VERSION}.")
    return dataset.rename_vars(
        {
            n: axis.attrs.pop("long_name")
            for n, axis in dataset.coords.items()
            if "long_name" in axis.attrs
        }
    )
