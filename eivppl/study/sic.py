"""A study of the criteria that choose kernel ridge's λ, on the design of Sugiyama's slides."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from eivppl.curves.formula import Formula
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array
from eivppl.ridge.arguments import MAX_RIDGES
from eivppl.ridge.path import Noise
from eivppl.ridge.path import Path as RidgePath
from eivppl.ridge.spectrum import MAX_DENSE_ROWS, Spectrum, gaussian_kernel
from eivppl.study import measures
from eivppl.study.cells import Cell, Outcome, stream
from eivppl.study.laws import AnyLaw
from eivppl.study.schema import Factors, Positive, Section, cross, label, plain, under
from eivppl.study.spec import Spec, check_cell_count

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

type Criterion = Literal["sic", "plug-in-sic", "corrected-sic", "leave-one-out"]
type Sd = Annotated[float, Field(ge=0)]

CURVE_POINTS = 200


class Ridges(Section):
    """A geometric series of λ."""

    low: Positive = 1e-4
    high: Positive = 10.0
    count: Annotated[int, Field(ge=2, le=MAX_RIDGES)] = 21

    @model_validator(mode="after")
    def _apart(self) -> Self:
        if self.high < 2 * self.low:
            raise ValueError(f"high ({self.high:g}) must be at least twice low ({self.low:g}).")
        return self

    def values(self) -> Array:
        return np.geomspace(self.low, self.high, self.count)


class RidgeDesign(Section):
    """A known curve of x, the law of the true x, the noise, and the kernel's width."""

    curve: str
    population: AnyLaw
    n: Annotated[int, Field(ge=3, le=MAX_DENSE_ROWS)] = 25
    sx: Sd = 0.0
    sy: Sd
    width: Positive = 1.0
    factors: Factors = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_column(self) -> Self:
        if self.population.plus is not None:
            raise ValueError("population takes a law and no formula, since x is the only column.")
        return self


@dataclass(frozen=True)
class CriterionJob:
    """One criterion on one design. Designs that differ only in noise levels share their draws."""

    design: RidgeDesign
    ridges: Ridges
    criterion: Criterion
    seed: int

    def definition(self) -> dict[str, Any]:
        return dict(plain(vars(self))) | {"eivppl": version("eivppl")}

    def prepare(self) -> Callable[[int], Outcome]:
        design, ridges = self.design, self.ridges.values()
        formula, names = Formula(design.curve, ("x",), ()), [f"{value:.6g}" for value in ridges]

        @np.errstate(all="ignore")
        def curve(x: Array) -> Array:
            values = np.broadcast_to(formula.value([x], [])[0], x.shape)
            if not np.isfinite(values).all():
                raise InputError(f"{design.curve} is undefined at some of the inputs.")
            return values

        grid = np.sort(design.population.column(CURVE_POINTS, stream(self.seed, "curve")))
        on_grid = curve(grid)

        def outcome(repeat: int) -> Outcome:
            rng = stream(self.seed, "data", repeat)
            true = design.population.column(design.n, rng)
            x = true + design.sx * rng.standard_normal(design.n)
            y = curve(true) + design.sy * rng.standard_normal(design.n)
            path = RidgePath(spectrum := Spectrum.of(x[:, None], design.width), y)
            errors = path.error(ridges, path.projections * (curve(x) @ spectrum.vectors))
            basis = gaussian_kernel(grid[:, None], spectrum.centres, design.width)
            fitted = path.spectral_coefficients(ridges) @ (basis @ spectrum.weights).T
            misfits = np.sqrt(np.mean((fitted - on_grid) ** 2, axis=1))
            scores = self._scores(path, ridges)
            chosen = scores.argmin()
            values: dict[str, Any] = {
                "estimate": dict(zip(names, scores.tolist(), strict=True)),
                "truth": dict(zip(names, errors.tolist(), strict=True)),
                "chosen_ridge": float(ridges[chosen]),
                "regret": float(errors[chosen] - errors.min()),
                "curve_error": float(misfits[chosen]),
                "curve_regret": float(misfits[chosen] - misfits.min()),
            }
            return Outcome(values)

        return outcome

    def _scores(self, path: RidgePath, ridges: Array) -> Array:
        if self.criterion == "leave-one-out":
            return path.leave_one_out(ridges)
        sy, sx = np.full(len(path.y), self.design.sy), np.full((len(path.y), 1), self.design.sx)
        noise = Noise(sy**2)
        if self.criterion != "sic" and self.design.sx:
            noise = path.noise(sy, sx, refined=self.criterion == "corrected-sic")
        return path.error(ridges, path.products(noise))


class SicSpec(Spec):
    """How far each criterion is from J, and how much its choice of λ loses.

    "plug-in-sic" is corrected SIC without its refinements.
    """

    dimension = "ridge"
    always = ("estimate", "truth")

    designs: Annotated[dict[str, RidgeDesign], Field(min_length=1)]
    ridges: Ridges = Ridges()
    criteria: Annotated[list[Criterion], Field(min_length=1)] = Field(
        default=["sic", "corrected-sic", "leave-one-out"]
    )

    def cells(self, folder: Path) -> list[Cell]:
        cells: list[Cell] = []
        for name, stated in self.designs.items():
            with under(f"designs.{name}"):
                for levels in cross(stated.factors):
                    design = stated.changed({**levels, "factors": {}})
                    factors = {"design": name} | {key: str(v) for key, v in levels.items()}
                    for criterion in self.criteria:
                        job = CriterionJob(design, self.ridges, criterion, self.seed)
                        cells.append(
                            Cell(label(name, levels), criterion, self.repeats, job, factors)
                        )
                    cells[-1].job.prepare()
                    check_cell_count(len(cells))
        return cells

    def summarise(self, results: "xr.Dataset") -> "pd.DataFrame":
        """Return each criterion's mean and bias at each λ, with J there, and then its regret."""
        import pandas as pd

        rows = []
        for scenario in results["scenario"].values:
            for criterion in results["estimator"].values:
                own = results.sel(scenario=scenario, estimator=criterion)
                series = {"mean": own["estimate"], "j": own["truth"]}
                if criterion != "leave-one-out":
                    series["bias"] = own["estimate"] - own["truth"]
                columns = [
                    (float(ridge), name, column)
                    for name, values in series.items()
                    for ridge, column in zip(own["ridge"].values, values.values.T, strict=True)
                ]
                chosen = [name for name in ("regret", "curve_regret", "curve_error") if name in own]
                columns += [(np.nan, name, own[name].values) for name in chosen]
                rows += [
                    (scenario, criterion, ridge, name, *measures.mean(values[np.isfinite(values)]))
                    for ridge, name, values in columns
                ]
        header = ["scenario", "method", "ridge", "measure", *measures.Measure._fields]
        return pd.DataFrame(rows, columns=header)
