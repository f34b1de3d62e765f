"""What the convergence of chains is judged on, and ArviZ's verdict on it."""

from collections.abc import Mapping

import numpy as np

from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array


def watched(model: Model, draws: Array) -> dict[str, Array]:
    """Turn coordinates (..., size) into named series that relabelling leaves unchanged.

    They are θ (or the curve at a few rows, where θ is not identified), the noise levels, and the
    mean and sd of a learned population.
    """
    coordinates = np.moveaxis(draws, -1, 0)
    series = model.summaries(coordinates)
    if model.population.size:
        weights, means, sds = model.population.marginals(coordinates[model.layout.population])
        mean = (weights[:, None] * means).sum(axis=0)
        sd = np.sqrt((weights[:, None] * (sds**2 + (means - mean) ** 2)).sum(axis=0))
        for i, position in enumerate(model.population.inputs):
            name = model.inputs[position].name
            series[f"mean of true {name}"], series[f"sd of true {name}"] = mean[i], sd[i]
    return series


def is_of_population(name: str) -> bool:
    """Say whether a series of `watched` describes the population."""
    return name.startswith(("mean of true ", "sd of true "))


def diagnose(series: Mapping[str, Array]) -> dict[str, dict[str, float]]:
    """Return R-hat, bulk ESS and the MCSE of the mean, for each series (chain, draw)."""
    from arviz_stats.base import array_stats

    table = {}
    for name, values in series.items():
        if np.ptp(values) == 0:
            table[name] = {"r_hat": 1.0, "ess": float(values.size), "mcse": 0.0}
            continue
        centred = (values - values.mean()) / values.std()
        # R-hat needs two chains, which the halves of a single one can stand in for.
        halves = centred if len(values) > 1 else centred[0, values.size % 2 :].reshape(2, -1)
        table[name] = {
            "r_hat": float(array_stats.rhat(halves)),
            "ess": float(array_stats.ess(centred)),
            "mcse": float(array_stats.mcse(centred) * values.std()),
        }
    return table


def worst(table: Mapping[str, Mapping[str, float]], measure: str) -> tuple[str, float]:
    """Return the series with the largest R-hat or the smallest ESS, and that value."""
    sign = -1 if measure == "ess" else 1
    name = max(table, key=lambda key: np.nan_to_num(sign * table[key][measure], nan=np.inf))
    return name, table[name][measure]
