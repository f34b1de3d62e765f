"""What the convergence of chains is judged on, and the verdict on it."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array, Indices

FEWEST_DRAWS = 4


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
    """Return R-hat, bulk ESS and the MCSE of the mean, for each series (chain, draw).

    They are those of Vehtari and others (2021), as ArviZ computes them.
    """
    return {name: _diagnosed(values) for name, values in series.items()}


@np.errstate(all="ignore")
def _diagnosed(values: Array) -> dict[str, float]:
    if np.ptp(values) == 0:
        return {"r_hat": 1.0, "ess": float(values.size), "mcse": 0.0}
    if values.shape[1] < FEWEST_DRAWS or not np.isfinite(values).all():
        return dict.fromkeys(("r_hat", "ess", "mcse"), np.nan)
    centred = (values - values.mean()) / (sd := values.std())
    halves = _split(centred)
    order = halves.argsort(axis=None)
    scores = _normal_scores(halves, order)
    ess = _effective_size(scores)
    mcse = sd * np.sqrt(values.size / (values.size - 1) / _effective_size(halves))
    if len(values) == 1:
        # R-hat needs two chains, which the halves of a single one can stand in for.
        halves = _split(centred[0, values.size % 2 :].reshape(2, -1))
        scores = _normal_scores(halves, order := halves.argsort(axis=None))
    median = halves.take(order[[len(order) // 2 - 1, len(order) // 2]]).sum() / 2
    distances = np.abs(halves - median)
    # In this order the distances are two sorted runs, which a stable sort has only to merge.
    folded = _normal_scores(distances, order.take(distances.take(order).argsort(kind="stable")))
    return {"r_hat": max(_r_hat(scores), _r_hat(folded)), "ess": ess, "mcse": float(mcse)}


def _split(chains: Array) -> Array:
    half = chains.shape[1] // 2
    return np.concatenate([chains[:, :half], chains[:, -half:]])


@lru_cache(maxsize=2)
def _scores_by_rank(count: int) -> Array:
    """Return Blom's scores for the ranks 1, 1.5, 2 and so on."""
    return np.asarray(ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)))


def _normal_scores(chains: Array, order: Indices) -> Array:
    """Replace values, sorted by `order`, by the normal scores of their ranks. Ties share theirs."""
    ordered, scores = chains.take(order), np.empty(chains.size)
    edges = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]).nonzero()[0]
    shared = _scores_by_rank(chains.size).take(edges[:-1] + edges[1:] - 1)
    scores[order] = shared.repeat(edges[1:] - edges[:-1])
    return scores.reshape(chains.shape)


def _variances(chains: Array) -> tuple[Array, float, float]:
    """Return the chains about their own means, the variance within them, and that overall."""
    count, length = chains.shape
    means = chains.sum(axis=1) / length
    centred, apart = chains - means[:, None], means - means.sum() / count
    square = np.vdot(centred, centred) / chains.size
    return centred, square * length / np.float64(length - 1), square + apart @ apart / (count - 1)


def _r_hat(chains: Array) -> float:
    _, within, overall = _variances(chains)
    return float(np.sqrt(overall / within))


def _effective_size(chains: Array) -> float:
    """Sum the autocorrelations by Geyer's initial monotone sequence."""
    centred, within, overall = _variances(chains)
    if not overall:
        return float(chains.size)
    length = chains.shape[1]
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(centred, padded)
    power = (spectrum * spectrum.conj()).real.sum(axis=0)
    rho = 1 - (within - np.fft.irfft(power)[:length] / chains.size) / overall
    rho[0], most = 1.0, max((length - 3) // 2, 0)
    pairs = rho[: 2 * most + 1 : 2] + rho[1 : 2 * most + 2 : 2]
    last = int(np.append(pairs[:most] <= 0, True).argmax())
    rest = rho[2 * last] if pairs[last] >= 0 else max(rho[2 * last], 0.0)
    time = 2 * np.minimum.accumulate(pairs[:last]).sum() - 1 + rest
    return float(chains.size / max(time, 1 / np.log10(chains.size)))


def worst(table: Mapping[str, Mapping[str, float]], measure: str) -> tuple[str, float]:
    """Return the series with the largest R-hat or the smallest ESS, and that value."""
    sign = -1 if measure == "ess" else 1
    name = max(table, key=lambda key: np.nan_to_num(sign * table[key][measure], nan=np.inf))
    return name, table[name][measure]
