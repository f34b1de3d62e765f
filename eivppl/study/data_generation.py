"""The truth behind a design's data: either written in the spec, or fitted to a user's table."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from eivppl.curves.formula import Formula
from eivppl.curves.parser import parse
from eivppl.errors import FitError, InputError
from eivppl.files import user_path
from eivppl.methods.registry import make_method
from eivppl.model.options import Berkson, Relative
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.study.design import Design, problem_options, read_curve
from eivppl.study.schema import choices, under

type Columns = dict[str, Array]


class StatedTruth:
    """True inputs drawn from the design's population.

    Attributes
    ----------
    curve, values
        The true curve, and its parameters with any noise levels that `noise` leaves open.
    noise : dict
        Options of `Problem` that state the true noise.
    """

    def __init__(self, design: Design, folder: Path) -> None:
        if design.n is None or not design.population:
            raise InputError("give n and a population of true inputs, or data to imitate.")
        if design.limit is not None:
            raise InputError("limit describes a table of data. To simulate limits, use censor.")
        if design.sheet is not None:
            raise InputError("sheet chooses a part of data, which this design does not have.")
        self.curve = read_curve(design.curve, folder)
        self.values = dict(design.truth)
        self.noise = problem_options(design.stated(), folder)
        self._rows, self._laws = design.n, design.population
        self._outputs = [design.y] if isinstance(design.y, str) else design.y or ["y"]
        if isinstance(self.curve, str):
            with under("curve"):
                left = [equation.output for equation in parse(self.curve) if equation.output]
            self._outputs = left or self._outputs
            if not self.values:
                # A curve that is only simulated needs no parameter, but a Problem does.
                self.curve, self.values = f"{self.curve.rstrip()} + 0*nothing_", {"nothing_": 0.0}
        for name in set(self._outputs) & set(self._laws):
            raise InputError(f"population.{name}: {name} is an output, which the curve gives.")
        self._formulas = {}
        for position, (name, law) in enumerate(self._laws.items()):
            if law.plus is not None:
                with under(f"population.{name}"):
                    self._formulas[name] = _formula_of(law.plus, list(self._laws)[:position])

    def true_table(self, rng: np.random.Generator) -> Columns:
        """Return the true inputs, the other columns, and any valid numbers for the outputs."""
        streams = dict(zip(sorted(self._laws), rng.spawn(len(self._laws)), strict=True))
        table: Columns = {}
        for name, law in self._laws.items():
            table[name] = law.column(self._rows, streams[name])
            if formula := self._formulas.get(name):
                with np.errstate(all="ignore"):
                    table[name] += formula.value([table[used] for used in formula.inputs], [])[0]
        return table | {name: np.ones(self._rows) for name in self._outputs}

    def record(self, table: Columns) -> Columns:
        return table


class FittedTruth:
    """A user's rows and sds, with the default fit as the truth. It stands in for `StatedTruth`.

    Each repeat draws a row's true inputs around those that the fit restored, so their spread and
    their ties to the other columns are those of the data.
    """

    def __init__(self, design: Design, folder: Path) -> None:
        if design.n is not None or design.population:
            raise InputError("data gives the rows and the true inputs: leave out n and population.")
        data = (
            folder / user_path(design.data) if isinstance(design.data, str | Path) else design.data
        )
        self.curve = read_curve(design.curve, folder)
        self.noise = problem_options(design.stated(), folder)
        assumed = problem_options(design.fit.without("curve"), folder)
        self._problem = problem = Problem(
            self.curve, data, sheet=design.sheet, **self.noise | assumed
        )
        try:
            fit = make_method("auto").fit(problem, seed=0)
        except FitError as error:
            raise InputError(f"data: the fit that was to give the truth failed: {error}") from None
        self.values = {**problem.fixed, **fit.estimates, **design.truth}
        self._restored = {
            name: [fit.restored[key].loc[:, name].values for key in ("true_input", "true_input_sd")]
            for name in problem.noisy_inputs
            if not problem.readings[name].berkson
        }
        sx = problem.options["sx"]
        stated = sx if isinstance(sx, Mapping) else dict.fromkeys(problem.curve.inputs, sx)
        self.noise["sx"] = {
            name: _with_level(stated.get(name), self.values[level]) if level else stated.get(name)
            for name in problem.curve.inputs
            for level in [problem.channels[name].level]
        }

    def true_table(self, rng: np.random.Generator) -> Columns:
        problem = self._problem
        table = dict(problem.sources.used)
        for name, channel in problem.channels.items():
            true = problem.columns[name] if name in problem.curve.inputs else np.ones(problem.rows)
            if name in self._restored:
                centre, sd = self._restored[name]
                step = sd * rng.standard_normal(problem.rows)
                true = centre * np.exp(step / centre) if channel.logarithmic else centre + step
            table[name] = np.full(problem.sources.rows, np.nan)
            table[name][problem.units.rows] = true[problem.units.unit]
        return table

    def record(self, table: Columns) -> Columns:
        """Return measurements as the user's table would hold them, gaps and limits included."""
        problem, original = self._problem, self._problem.sources.used
        limits = problem.options["limit"]
        for name, reading in problem.readings.items():
            if problem.units.grouped and np.ndim(problem.channels[name].replicates) == 0:
                table[name][problem.units.rows] = table[name][problem.row_numbers][
                    problem.units.unit
                ]
            for column in problem.sources.replicates.get(name, [name]):
                table[column] = np.where(np.isnan(original[column]), np.nan, table[column])
            if reading.side is not None:
                # A row keeps its threshold, and is a limit again only if it falls beyond it.
                flags = limits[name] if isinstance(limits, Mapping) else limits
                beyond = reading.side * (table[name] - original[name]) > 0
                table[name] = np.where(beyond, original[name], table[name])
                table[flags] = np.where(beyond, original[flags], "")
        return table


def _formula_of(text: str, columns: list[str]) -> Formula:
    names = dict.fromkeys(name for equation in parse(text) for name in equation.names)
    for name in names.keys() - {*columns, "pi"}:
        raise InputError(f"{name!r} is not a column above this one. {choices(name, columns)}")
    return Formula(text, [name for name in names if name in columns], ())


def _with_level(noise: Any, level: float) -> Any:
    """Return the same kind of noise with its sd stated."""
    if isinstance(noise, Berkson | Relative):
        return replace(noise, sd=_with_level(noise.sd, level))
    return level
