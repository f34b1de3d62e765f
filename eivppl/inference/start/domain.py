"""Naming the rows that lie outside the curve's domain."""

from typing import NoReturn

import numpy as np

from eivppl.errors import FitError
from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.marginal.posterior import Point
from eivppl.inference.start.expansion import Expansion
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array

# In sds of the input.
FARTHEST_OFFSET = 8.0


def check_defined(problem: Problem, expansion: Expansion) -> None:
    """Fail on rows so far outside the curve's domain that they would drag the whole fit."""
    doubtful = np.flatnonzero(~expansion.usable.all(axis=0))
    if not len(doubtful):
        return
    model = expansion.model.take(doubtful)
    count = len(model.inputs)
    z = np.linspace(-FARTHEST_OFFSET, FARTHEST_OFFSET, 9)[:, None] * np.ones((count, 1, 1))
    z = np.hstack([z, z * (-1.0) ** np.arange(count)[:, None, None]]) if count else z
    defined = np.isfinite(model.curve.value(z, expansion.theta)).all(axis=0)
    defined = defined.reshape(-1, model.rows).any(axis=0)
    for channel in model.inputs:
        if channel.side is not None:
            defined |= channel.side != 0
    if not defined.all():
        _undefined(problem, model.labels[~defined])


def check_possible(problem: Problem, likelihood: Likelihood, point: Point) -> None:
    """Fail with the cause if a search could not leave its start."""
    if point.value > -np.inf:
        return
    impossible = ~np.isfinite(likelihood.by_row(point.coordinates))
    if impossible.any():
        _undefined(problem, likelihood.model.labels[impossible])
    raise FitError("the likelihood has no finite derivatives at the start values; give start=")


def _undefined(problem: Problem, rows: Array) -> NoReturn:
    where = problem.sources.table.row_labels(np.sort(rows))
    raise FitError(f"the curve is undefined at every plausible input of {where}")
