"""Studies in which methods fit simulated data: designs, crossed with factors and with methods."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from eivppl.errors import InputError
from eivppl.study.cells import Cell
from eivppl.study.design import Design
from eivppl.study.estimators import Budget, Estimator, takes_budget
from eivppl.study.schema import Factors, choices, cross, label, under
from eivppl.study.spec import Spec, check_cell_count
from eivppl.study.trial import FitJob, Trial


def _as_tables(methods: Any) -> Any:
    """Let `methods = ["odr", "auto"]` stand for tables with nothing in them."""
    listed = isinstance(methods, list) and all(isinstance(name, str) for name in methods)
    return {name: {} for name in methods} if listed else methods


class FittingSpec(Spec):
    """The keys that performance and calibration studies share."""

    always: ClassVar[tuple[str, ...]] = ("estimate", "stderr", "lower", "upper", "truth")
    # The class that runs a repeat.
    trial_type: ClassVar[type[Trial]] = Trial

    level: Annotated[float, Field(gt=0, lt=1)] = 0.95
    budget: Budget | None = None
    designs: Annotated[dict[str, Design], Field(min_length=1)]
    factors: Factors = Field(default_factory=dict)
    methods: Annotated[dict[str, Estimator], Field(min_length=1), BeforeValidator(_as_tables)]

    def cells(self, folder: Path) -> list[Cell]:
        estimators = list(self._estimators(folder))
        cells = []
        for count, (name, levels, design) in enumerate(self._scenarios(), 1):
            check_cell_count(count * len(estimators))
            # A factor is a coordinate of the results, where `truth` is already a variable.
            factors = {"design": name} | {
                "true_values" if key == "truth" else key: str(level)
                for key, level in levels.items()
            }
            for method, estimator, budget in estimators:
                if estimator.designs is None or name in estimator.designs:
                    keys = f"designs.{label(name, levels)}", f"methods.{method}"
                    settings = self.seed, self.level, budget, folder, keys
                    job = FitJob(self.trial_type, design, estimator, *settings)
                    repeats = min(filter(None, (self.repeats, design.repeats, estimator.repeats)))
                    cells.append(Cell(label(name, levels), method, repeats, job, factors))
        return cells

    def _scenarios(self) -> Iterator[tuple[str, dict[str, Any], Design]]:
        for name, design in self.designs.items():
            with under(f"factors, applied to designs.{name}"):
                combinations = cross(self.factors | design.factors)
                if "repeats" in combinations[0]:
                    raise InputError("repeats cannot be a factor.")
                scenarios = [(name, levels, design.changed(levels)) for levels in combinations]
            yield from scenarios

    def _estimators(self, folder: Path) -> Iterator[tuple[str, Estimator, int | None]]:
        count = 0
        for name, table in self.methods.items():
            with under(f"methods.{name}"):
                for design in table.designs or ():
                    if design not in self.designs:
                        advice = choices(design, self.designs)
                        raise InputError(f"designs: there is no design {design!r:.60}. {advice}")
                for method, estimator in table.variants(name):
                    check_cell_count(count := count + 1)
                    capped = takes_budget(estimator.build(folder, self.budget))
                    yield method, estimator, self.budget if capped else None
