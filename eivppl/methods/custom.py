"""A `Fit` from numbers that a user's own method worked out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from eivppl.data import as_numbers
from eivppl.errors import FitError, InputError
from eivppl.model.population.mixture import Population
from eivppl.model.problem import Problem
from eivppl.results.fit import Fit


def fit_from_estimates(problem: Problem, estimates: Mapping[str, float], covariance: Any) -> Fit:
    """Return a fit with Wald intervals.

    Parameters
    ----------
    problem : Problem
    estimates : dict
        Each free parameter, and each noise level that the problem leaves unknown, such as "sy".
    covariance : array of shape (len(estimates), len(estimates))
        In the order of `estimates`.
    """
    model = replace(problem.model, population=Population())
    matrix = np.atleast_2d(as_numbers(covariance, "covariance"))
    if set(estimates) != set(model.names) or matrix.shape != (model.size, model.size):
        raise InputError(f"Give estimates of {', '.join(model.names)}, and their covariance.")
    order = [list(estimates).index(name) for name in model.names]
    values = np.array([float(estimates[name]) for name in model.names])
    positive = all(estimates[name] > 0 for name in model.levels if model.layout.logarithmic(name))
    if not (np.isfinite(values).all() and np.isfinite(matrix).all() and positive):
        raise FitError("the estimates and covariance must be finite, and noise levels positive")
    sds = np.sqrt(np.abs(matrix.diagonal()))[order]
    scale = np.where(sds > 0, sds, 1.0)
    spread, axes = np.linalg.eigh(matrix[np.ix_(order, order)] / np.outer(scale, scale))
    if spread.min() < -1e-8:
        raise FitError("the covariance is not positive semi-definite")
    root = scale[:, None] * axes * np.sqrt(spread.clip(0))
    coordinates = model.layout.coordinates(dict(zip(model.names, values, strict=True)))
    root /= model.layout.gains(coordinates)[:, None]
    return Fit(problem, model, coordinates, root, absorbs_input_noise=model.outputs.residual_noise)
