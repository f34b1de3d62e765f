"""Simulated data sets. The noise comes from the model's own simulator, `Problem.redraw`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eivppl.curves.parser import parse
from eivppl.errors import InputError
from eivppl.model.options import Berkson, Relative, Sd
from eivppl.model.parameters.priors import Normal
from eivppl.model.problem import Problem
from eivppl.model.rows import level_name, scatter_name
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
        self.options |= self._generator.told
        if design.censor:
            if design.limit is not None:
                raise InputError("give censor or limit, not both.")
            self.options["limit"] = {name: f"{name} limit" for name in design.censor}

        true, noise = self._generator.true_table(self.stream("check")), self._generator.noise
        # An Sd of the outputs cannot be read until the curve has given their true values.
        self._reads_outputs = bool(_sd_names(noise.get("sy")))
        unread = {"sy": 1.0} if self._reads_outputs else {}
        self.curve = self._problem(self._generator.curve, true, noise | unread).curve
        self._values = dict(self._generator.values)
        self.truth = {name: self._values.get(name, 1.0) for name in self.curve.parameters}
        template = self._template(true)
        if design.scatter is not None:
            outputs = template.with_options(scatter=True).model.outputs.channels
            self._values |= {scatter_name(c.name, len(outputs)): design.scatter for c in outputs}
        self._check(template)
        if not np.isfinite(self.true_curve(template.columns)).all():
            raise InputError("the curve is undefined at some of the true inputs.")
        self._check_sds(template)
        self.noise_levels = self._noise_levels(template)

    def stream(self, purpose: str, repeat: int = 0) -> np.random.Generator:
        """Return the random numbers for one purpose in one repeat."""
        return stream(*self._key, purpose, repeat)

    def sample(self, rng: np.random.Generator) -> Sample:
        """Draw true inputs and measure them."""
        true = self._generator.true_table(rng)
        template = self._template(true)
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

    def _template(self, true: Columns) -> Problem:
        """Return the problem of measuring each row once."""
        if self._reads_outputs:
            outputs = zip(self.curve.outputs, self.true_curve(true), strict=True)
            true = true | {name: np.where(np.isfinite(f), f, true[name]) for name, f in outputs}
        return self._problem(self.curve, true, self._generator.noise)

    def _problem(self, curve: Any, true: Columns, noise: Mapping[str, Any]) -> Problem:
        single = {key: noise[key] for key in noise.keys() - {"replicates", "group", "limit"}}
        # With priors, the unknowns of an Sd need no replicates to speak of them.
        known = _sd_names(single) & self._generator.values.keys()
        priors = {name: Normal(self._generator.values[name], 1.0) for name in known}
        return Problem(curve, true, population="flat", priors=priors, **single)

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
            if name in curve.parameters or name in _sd_names(self.options):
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

    @np.errstate(all="ignore")
    def _check_sds(self, template: Problem) -> None:
        curve = dict(zip(self.curve.outputs, self.true_curve(template.columns), strict=True))
        for name, channel in template.channels.items():
            if channel.formula and np.isnan(channel.formula(self._values, curve)).any():
                raise InputError(f"the Sd of {name} is not positive at some of the true values.")

    def _noise_levels(self, template: Problem) -> dict[str, float]:
        # The size of a growth refers to the span of y, which is another in each repeat.
        outputs = template.choices.growth
        unscored = {
            *self.truth,
            *(level_name("growth", n, len(self.curve.outputs)) for n in outputs),
        }
        levels = {name: value for name, value in self._values.items() if name not in unscored}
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


def _sd_names(noise: Any) -> set[str]:
    """Return the names in every `Sd` that a description of noise holds."""
    if isinstance(noise, Sd):
        return {name for equation in parse(noise.formula) for name in equation.names}
    if isinstance(noise, Berkson | Relative):
        return _sd_names(noise.sd)
    parts = noise.values() if isinstance(noise, Mapping) else ()
    return {name for part in parts for name in _sd_names(part)}
