"""Start values for a learned population."""

import numpy as np

from eivppl.model.population.mixture import Population
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array
from eivppl.numerics.mixture import k_means

MOST_CHOSEN_COMPONENTS = 5
# Rows needed for each parameter of a component before another component is tried.
ROWS_PER_PARAMETER = 3
CLUSTER_STEPS = 6


def most_components(population: Population, rows: int, least: int = 1) -> int:
    room = rows // (ROWS_PER_PARAMETER * (population.component_size + 1))
    return max(min(room, MOST_CHOSEN_COMPONENTS), least)


def population_of_measurements(model: Model) -> Array:
    """Fit the population roughly to the measured inputs, less their noise."""
    measured = np.zeros((len(model.inputs), model.rows))
    return population_start(model.population, measured, measured - 1)


def population_start(population: Population, mean: Array, variance: Array) -> Array:
    """Fit the population roughly to rows whose z has this mean and variance, (inputs, rows)."""
    if not population.size:
        return np.empty(0)
    v = np.array(population.standardise(mean))
    extra = np.array(
        [variance[at] * population.gains[i] ** 2 for i, at in enumerate(population.inputs)]
    )
    design = np.vstack([np.ones(v.shape[1]), *population.covariates, v])
    exact = len(design) - len(v)
    groups = _clusters(design[:exact], v, population.components)
    sizes = np.bincount(groups, minlength=population.components) + 1.0
    moments, added = (
        np.empty((len(sizes), len(design), len(design))),
        np.empty((len(v), len(sizes))),
    )
    for k, size in enumerate(sizes):
        # A little of every row keeps a small cluster's regression sound.
        weight = ((groups == k) + 1 / len(groups)) / size
        moments[k], added[:, k] = (design * weight) @ design.T, extra @ weight
    parameters = []
    for i, at in enumerate(range(exact, len(design))):
        cross = moments[:, :at, at]
        slopes = np.linalg.solve(moments[:, :at, :at] + 1e-6 * np.eye(at), cross[..., None])[..., 0]
        left = np.maximum(moments[:, at, at] - (slopes * cross).sum(axis=1), 1e-6)
        log_sd = 0.5 * np.log(np.maximum(left + added[i], 0.2 * left))
        parameters += [slopes, log_sd[:, None]]
    return np.concatenate([np.hstack(parameters).ravel(), np.log(sizes[:-1] / sizes[-1])])


def _clusters(covariates: Array, v: Array, components: int) -> Array:
    """Group rows by a few steps of k-means, from equal slices along the main axis."""
    if components == 1:
        return np.zeros(v.shape[1], dtype=np.intp)
    points = v - np.linalg.lstsq(covariates.T, v.T)[0].T @ covariates
    main = np.linalg.eigh(points @ points.T)[1][:, -1] @ points if len(v) > 1 else points[0]
    groups = np.searchsorted(
        np.sort(main)[(len(main) - 1) * np.arange(1, components) // components], main
    )
    k_means(points, groups, components, CLUSTER_STEPS)
    return np.asarray(groups)
