"""What every kind of study has in common."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from eivppl.errors import InputError
from eivppl.study.cells import Cell
from eivppl.study.schema import MAX_CELLS, Repeats, Section, choices

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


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


def check_cell_count(count: int) -> None:
    """Refuse a study with too many combinations of scenario and method."""
    if count > MAX_CELLS:
        raise InputError(
            f"The designs, factors and methods give {count:,} combinations, and the limit is "
            f"{MAX_CELLS:,}. Split the study."
        )
