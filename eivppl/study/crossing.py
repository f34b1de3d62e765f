"""Studies in which methods fit simulated data: designs, crossed with factors and with methods."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from eivppl.errors import InputError
from eivppl.files import user_path
from eivppl.study.cells import Cell, Outcome
from eivppl.study.design import Design, read_curve
from eivppl.study.estimators import Budget, Entrant, takes_budget
from eivppl.study.schema import Factors, choices, cross, label, plain, under
from eivppl.study.spec import Spec, check_cell_count
from eivppl.study.usercode import is_reference, read_response, source_digest

if TYPE_CHECKING:
    from eivppl.study.trial import Trial


def _as_tables(methods: Any) -> Any:
    """Let `methods = ["odr", "auto"]` stand for tables with nothing in them."""
    listed = isinstance(methods, list) and all(isinstance(name, str) for name in methods)
    return {name: {} for name in methods} if listed else methods


class FittingSpec(Spec):
    """The keys that performance and calibration studies share."""

    always: ClassVar[tuple[str, ...]] = ("estimate", "stderr", "lower", "upper", "truth")

    level: Annotated[float, Field(gt=0, lt=1)] = 0.95
    budget: Budget | None = None
    designs: Annotated[dict[str, Design], Field(min_length=1)]
    factors: Factors = Field(default_factory=dict)
    methods: Annotated[dict[str, Entrant], Field(min_length=1), BeforeValidator(_as_tables)]

    @abstractmethod
    def trial_type(self) -> type["Trial"]:
        """Return the class that runs a repeat."""

    def cells(self, folder: Path) -> list[Cell]:
        entrants = list(self._entrants(folder))
        cells = []
        for count, (name, levels, design) in enumerate(self._scenarios(), 1):
            check_cell_count(count * len(entrants))
            # A factor is a coordinate of the results, where `truth` is already a variable.
            factors = {"design": name} | {
                "true_values" if key == "truth" else key: str(level)
                for key, level in levels.items()
            }
            for method, entrant, budget in entrants:
                if entrant.designs is None or name in entrant.designs:
                    keys = f"designs.{label(name, levels)}", f"methods.{method}"
                    settings = self.seed, self.level, budget, folder, keys
                    job = FitJob(self.trial_type(), design, entrant, *settings)
                    repeats = min(filter(None, (self.repeats, design.repeats, entrant.repeats)))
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

    def _entrants(self, folder: Path) -> Iterator[tuple[str, Entrant, int | None]]:
        count = 0
        for name, table in self.methods.items():
            with under(f"methods.{name}"):
                for design in table.designs or ():
                    if design not in self.designs:
                        advice = choices(design, self.designs)
                        raise InputError(f"designs: there is no design {design!r:.60}. {advice}")
                for method, entrant in table.variants(name):
                    check_cell_count(count := count + 1)
                    capped = takes_budget(entrant.build(folder, self.budget))
                    yield method, entrant, self.budget if capped else None


@dataclass(frozen=True)
class FitJob:
    """One method on one design at one level of each factor.

    Attributes
    ----------
    keys : tuple of str
        Where the design and the method stand in the spec, for messages.
    """

    trial_type: type["Trial"]
    design: Design
    entrant: Entrant
    seed: int
    level: float
    budget: int | None
    folder: Path
    keys: tuple[str, str]

    def definition(self) -> dict[str, Any]:
        with under(self.keys[0]):
            files = self._files()
        curves = (self.design.curve, self.design.fit.curve, self.entrant.fit.curve)
        with under(" with ".join(self.keys)):
            code = {c: source_digest(read_curve(c, self.folder)) for c in curves if is_reference(c)}
            for given in (
                self.design.response,
                self.design.fit.response,
                self.entrant.fit.response,
            ):
                if (law := read_response(given, self.folder)) is not given:
                    code[str(given)] = source_digest(law.__class__)
        return {
            "kind": self.trial_type.__name__,
            "eivppl": version("eivppl"),
            "seed": self.seed,
            "level": self.level,
            "budget": self.budget,
            "design": plain(self.design.without("factors", "repeats")),
            "method": plain(self.entrant.without("factors", "repeats", "designs")),
            "code": code | self.entrant.code(self.folder),
            "files": files,
        }

    def prepare(self) -> Callable[[int], Outcome]:
        return self.trial_type(self).outcome

    def _files(self) -> dict[str, str]:
        named = (self.design.data, *(self.design.covariance or {}).values())
        digests = {}
        for name in (str(name) for name in named if isinstance(name, str | Path)):
            try:
                with (self.folder / user_path(name)).open("rb") as file:
                    digests[name] = hashlib.file_digest(file, "sha256").hexdigest()[:24]
            except (OSError, ValueError) as error:
                raise InputError(f"cannot read {name!r:.100} beside the spec: {error}") from None
        return digests
