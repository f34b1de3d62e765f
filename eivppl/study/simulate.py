"""Simulated data sets. The noise comes from the model's own simulator, `Problem.redraw`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eivppl.errors import InputError
from eivppl.model.problem import Problem
from eivppl.model.rows import scatter_name
from eivppl.numerics.arrays import Array
from eivppl.study.cells import digest, stream
from eivppl.study.data_generation import Columns, FittedTruth, StatedTruth
from eivppl.study.design import Design, problem_options
from eivppl.study.schema import choices, plain


@dataclass(frozen=True)
class Sample:
    """A table as a user would have it, and the true inputs behind its rows."""

    table: Columns
    true_inputs: Columns


class Simulator:
    """The data of a design's repeats, which depend on the seed and the design alone.

    Attributes
    ----------
    curve : Curve
        The true curve.
    truth : dict
        Its parameters.
    noise_levels : dict
        The true sds and degrees of freedom, by the names that a fit would give them.
    options : dict
        The arguments of a `Problem` that is told the truth about the noise.
    """

    def __init__(self, design: Design, seed: int, folder: Path) -> None:
        self._design = design
        self._key = seed, digest(plain(design.generating()))
        kind = StatedTruth if design.data is None else FittedTruth
        self._generator = kind(design, folder)
        self._replicates = design.replicates or {}
        self.options: dict[str, Any] = problem_options(
            {"curve": design.curve, **design.stated()}, folder
        )
        if design.censor:
            if design.limit is not None:
                raise InputError("give censor or limit, not both.")
            self.options["limit"] = {name: f"{name} limit" for name in design.censor}

        template = self._template(
            self._generator.curve, self._generator.true_table(self.stream("check"))
        )
        self.curve = template.curve
        self._values = dict(self._generator.values)
        if design.scatter is not None:
            outputs = template.with_options(scatter=True).model.outputs.channels
            self._values |= {scatter_name(c.name, len(outputs)): design.scatter for c in outputs}
        self._check(template)
        self.truth = {name: self._values[name] for name in self.curve.parameters}
        if not np.isfinite(self.true_curve(template.columns)).all():
            raise InputError("the curve is undefined at some of the true inputs.")
        self.noise_levels = self._noise_levels(template)

    def stream(self, purpose: str, repeat: int = 0) -> np.random.Generator:
        """Return the random numbers for one purpose in one repeat."""
        return stream(*self._key, purpose, repeat)

    def sample(self, rng: np.random.Generator) -> Sample:
        """Draw true inputs and measure them."""
        true = self._generator.true_table(rng)
        template = self._template(self.curve, true)
        table = true | self._measure(template, rng)
        for name, columns in self._replicates.items():
            del table[name]
            table |= {column: self._measure(template, rng)[name] for column in columns}
        inputs = {name: true[name] for name in self.curve.inputs}
        return Sample(self.degrade(self._generator.record(table), rng), inputs)

    def degrade(self, table: Columns, rng: np.random.Generator) -> Columns:
        """Apply the design's missing values and detection limits."""
        table = dict(table)
        for name, share in sorted(self._design.missing.items()):
            table[name] = np.where(rng.random(len(table[name])) < share, np.nan, table[name])
        for name, limits in self._design.censor.items():
            low = -np.inf if limits.below is None else limits.below
            high = np.inf if limits.above is None else limits.above
            values = table[name]
            table[f"{name} limit"] = np.select([values < low, values > high], ["<", ">"], "")
            table[name] = np.clip(values, low, high)
        return table

    @np.errstate(all="ignore")
    def true_curve(self, inputs: Columns) -> Array:
        """Return the true curve, of shape (outputs, rows)."""
        theta = [np.asarray(value) for value in self.truth.values()]
        return self.curve.value([inputs[name] for name in self.curve.inputs], theta)

    def _template(self, curve: Any, true: Columns) -> Problem:
        """Return the problem of measuring each row once."""
        noise = self._generator.noise
        single = {key: noise[key] for key in noise.keys() - {"replicates", "group", "limit"}}
        return Problem(curve, true, population="flat", **single)

    def _measure(self, template: Problem, rng: np.random.Generator) -> Columns:
        drawn, rows = template.redraw(self._values, rng), template.row_numbers
        for name, matrix in template.covariances.items():
            # The model draws rows independently, so errors shared between rows are made here.
            curve = dict(zip(self.curve.outputs, self.true_curve(template.columns), strict=True))
            true = (template.columns | curve)[name]
            drawn[name] = rng.multivariate_normal(true, matrix[np.ix_(rows, rows)])
        columns = {name: np.full(template.sources.rows, np.nan) for name in drawn}
        for name, values in drawn.items():
            columns[name][rows] = values
        return columns

    def _check(self, template: Problem) -> None:
        design, curve = self._design, self.curve
        needed = dict.fromkeys([*curve.parameters, *template.model.names])
        for name in design.truth.keys() - needed.keys():
            raise InputError(f"truth.{name}: there is no such parameter. {choices(name, needed)}")
        for name in (name for name in needed if name not in self._values):
            if name in curve.parameters:
                raise InputError(f"truth.{name}: give it a value, or population.{name} a law.")
            raise InputError(
                f"simulating needs the true {name}. State it in the design, and keep it from the "
                'fit with, for example, fit.sy = "unknown".'
            )
        variables = [*curve.inputs, *curve.outputs]
        columns = [column for name in variables for column in self._replicates.get(name, [name])]
        single = [name for name in variables if name not in self._replicates]
        for key, allowed in {"replicates": variables, "missing": columns, "censor": single}.items():
            for name in set(getattr(design, key) or ()) - set(allowed):
                raise InputError(f"{key}.{name}: there is no such column. {choices(name, allowed)}")
        shared = any(name.startswith("scatter") for name in self._values.keys() - needed.keys())
        shared |= any(reading.berkson for reading in template.readings.values())
        if shared and (design.group or self._replicates.keys() & set(curve.outputs)):
            raise InputError("repeated outputs cannot be simulated with scatter or set points.")

    def _noise_levels(self, template: Problem) -> dict[str, float]:
        levels = {name: value for name, value in self._values.items() if name not in self.truth}
        scattered = any(name.startswith("scatter") for name in levels)
        for name, reading in template.readings.items():
            option = "sx" if name in self.curve.inputs else "sy"
            sd = float(reading.sd) if reading.sd is not None and not reading.sd.ndim else 0.0
            # An sy that is estimated takes in the scatter, so the stated one is not its truth.
            if sd and reading.upper_sd is None and not (option == "sy" and scattered):
                levels |= dict.fromkeys([option, f"{option}_{name}"], sd)
            # A fit may estimate any number that the true law states, such as Student's ν.
            for shape, value in vars(template.channels[name].family).items():
                if isinstance(value, int | float):
                    levels |= dict.fromkeys([shape, f"{shape}_{name}"], float(value))
        return levels
