"""The usual kind of study: how well does each method recover a known truth?"""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from eivppl.errors import InputError
from eivppl.study.cells import Cell
from eivppl.study.claims import Claim, is_named
from eivppl.study.crossing import FittingSpec
from eivppl.study.schema import choices
from eivppl.study.summary import summarise

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class PerformanceSpec(FittingSpec):
    """A study of bias, coverage and cost.

    Attributes
    ----------
    reference : str, optional
        The method that the others are paired with. By default, the first.
    show : list of str
        Methods whose first repeat the report draws: its curve, and its iterates if it has any.
    """

    reference: str | None = None
    show: list[str] = Field(default_factory=list)
    claims: list[Claim] = Field(default_factory=list)

    def cells(self, folder: Path) -> list[Cell]:
        cells = super().cells(folder)
        methods = list(dict.fromkeys(cell.method for cell in cells))
        scenarios = list(dict.fromkeys(cell.scenario for cell in cells))
        _check_reference("reference", self.reference, methods)
        _check_names("show", self.show, methods)
        for index, claim in enumerate(self.claims):
            _check_reference(f"claims.{index}.reference", claim.reference, methods)
            _check_names(f"claims.{index}.methods", claim.methods, methods)
            _check_names(f"claims.{index}.designs", claim.designs, scenarios)
        return cells

    def reference_in(self, results: "xr.Dataset") -> str:
        """Return the label of the method that the others are paired with."""
        return self.reference or str(results["estimator"].values[0])

    def summarise(self, results: "xr.Dataset") -> "pd.DataFrame":
        return summarise(results, self.reference_in(results))


def _check_reference(key: str, name: str | None, labels: list[str]) -> None:
    if name is not None and name not in labels:
        raise InputError(f"{key}: the study has no method {name!r:.60}. {choices(name, labels)}")


def _check_names(key: str, names: list[str], labels: list[str]) -> None:
    for name in names:
        if not any(is_named(label, [name]) for label in labels):
            raise InputError(f"{key}: the study has no {name!r:.60}. {choices(name, labels)}")
