"""What every kind of study has in common, and reading a spec."""

import os
import pkgutil
import tomllib
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field

from eivppl.errors import InputError
from eivppl.study.cells import Cell
from eivppl.study.schema import MAX_CELLS, Repeats, Section, choices

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

KINDS = {
    "performance": "eivppl.study.performance:PerformanceSpec",
    "calibration": "eivppl.study.calibration:CalibrationSpec",
    "sic": "eivppl.study.sic:SicSpec",
}
MAX_SPEC_BYTES = 1_000_000
MAX_FITS = 5_000_000

type SpecSource = Study | str | os.PathLike[str] | Mapping[str, Any]


class Spec(Section):
    """The top table of a spec. Each kind of study adds its own keys."""

    # Outcomes that give numbers by label lie along this dimension of the results.
    dimension: ClassVar[str] = "parameter"
    # These variables along it are in the results even if every repeat fails.
    always: ClassVar[tuple[str, ...]] = ("estimate",)

    kind: str = "performance"
    title: str = "Simulation study"
    description: str = ""
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    repeats: Repeats

    @abstractmethod
    def cells(self, folder: Path) -> list[Cell]:
        """Return the work to do. Files and modules are looked for in `folder`."""

    @abstractmethod
    def summarise(self, results: "xr.Dataset") -> "pd.DataFrame":
        """Return the table that is saved as summary.csv."""


@dataclass(frozen=True)
class Study:
    """A spec that has been checked, with the work that it calls for.

    Attributes
    ----------
    text : str
        The spec as it was written, if it came from a file.
    name : str
        That file's name.
    """

    spec: Spec
    cells: tuple[Cell, ...]
    text: str = ""
    name: str = ""

    def cell(self, scenario: str, method: str) -> Cell:
        """Return the cell with these labels."""
        scenarios = dict.fromkeys(cell.scenario for cell in self.cells)
        if scenario not in scenarios:
            raise InputError(f"There is no scenario {scenario!r}. {choices(scenario, scenarios)}")
        methods = {cell.method: cell for cell in self.cells if cell.scenario == scenario}
        if method not in methods:
            raise InputError(f"{scenario!r} has no method {method!r}. {choices(method, methods)}")
        return methods[method]


def read_study(source: SpecSource, *, repeats: int | None = None) -> Study:
    """Read a spec and check all of it, without running any repeat.

    Parameters
    ----------
    source : path, dict or Study
        A TOML file, or the same tables as a dictionary.
    repeats : int, optional
        Replaces the spec's `repeats`. A method's own `repeats` is still its upper limit.

    Raises
    ------
    InputError
        Naming the key that is wrong and the values that it may take.
    """
    if isinstance(source, Study):
        if repeats is not None:
            raise InputError("This Study is already planned: give `repeats` where it is made.")
        return source
    if isinstance(source, Mapping):
        return _plan(dict(source), Path.cwd(), repeats)
    path = Path(source)
    text, tables = _read_toml(path)
    study = _plan(tables, path.absolute().parent, repeats)
    return Study(study.spec, study.cells, text, path.name)


def _read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        if path.stat().st_size > MAX_SPEC_BYTES:
            raise InputError(f"{path} is too large: a spec may have {MAX_SPEC_BYTES:,} bytes.")
        text = path.read_text(encoding="utf-8-sig")
        return text, tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read the spec {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def _plan(tables: dict[str, Any], folder: Path, repeats: int | None) -> Study:
    kind = tables.get("kind", "performance")
    if not isinstance(kind, str) or kind not in KINDS:
        raise InputError(f"kind: there is no kind {kind!r:.60}. {choices(kind, KINDS)}")
    if repeats is not None:
        tables["repeats"] = repeats
    try:
        spec: Spec = pkgutil.resolve_name(KINDS[kind]).read(tables)
        cells = spec.cells(folder)
    except RecursionError:
        raise InputError("The spec's tables are nested too deeply.") from None
    _check_size(cells)
    for cell in cells:
        cell.job.prepare()
    return Study(spec, tuple(cells))


def check_cell_count(count: int) -> None:
    """Refuse a study with too many combinations of scenario and method."""
    if count > MAX_CELLS:
        raise InputError(
            f"The designs, factors and methods give {count:,} combinations, and the limit is "
            f"{MAX_CELLS:,}. Split the study."
        )


def _check_size(cells: list[Cell]) -> None:
    labels = Counter((cell.scenario, cell.method) for cell in cells)
    (scenario, method), count = labels.most_common(1)[0]
    if count > 1:
        raise InputError(f"factors: {method!r} on {scenario!r} comes twice. Remove a level.")
    combinations = len({s for s, _ in labels}) * len({m for _, m in labels})
    check_cell_count(combinations)
    fits = combinations * max(cell.repeats for cell in cells)
    if fits > MAX_FITS:
        raise InputError(
            f"repeats: scenarios × methods × repeats is {fits:,}, and the limit is {MAX_FITS:,}. "
            "Split the study."
        )
