"""Checks of a fitted model: simulated data beside the real ones, and the priors' influence."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from eivppl.arguments import check_count
from eivppl.errors import InputError
from eivppl.inference.choice.resolved import Resolved
from eivppl.inference.diagnostics import is_of_population
from eivppl.model.simulate import simulate
from eivppl.numerics.arrays import Array
from eivppl.numerics.quiet import ignoring_warnings
from eivppl.results.datatree import safe_names
from eivppl.results.fit import Fit
from eivppl.results.pointwise import pointwise_log_likelihood

MOST_ROWS = 2_000
SENSITIVITY_DRAWS = 1_000
# ArviZ's threshold, from Kallioinen et al. (2023).
SENSITIVE = 0.05
SURPRISING = 0.01


@dataclass(frozen=True)
class Statistic:
    """A summary of the real data beside the same summary of simulated data sets.

    Attributes
    ----------
    lower, upper : float
        The range of the middle 95% of the simulated values.
    above : float
        The share of simulated values above the observed one, with ties counted half.
    """

    observed: float
    lower: float
    upper: float
    above: float

    @property
    def surprising(self) -> bool:
        """Whether the real data lie in the outer 1% of the simulations, on either side."""
        return min(self.above, 1 - self.above) < SURPRISING


@dataclass(frozen=True, eq=False)
class PredictiveCheck:
    """Data sets simulated from a model, beside the real one.

    Attributes
    ----------
    datatree : DataTree
        `observed_data` and `posterior_predictive` or `prior_predictive`, for `az.plot_ppc_dist`.
    statistics : dict of Statistic
    variables : tuple of str
        What was checked: the outputs and noisy inputs, other than set points and those with limits.
    """

    datatree: xr.DataTree
    statistics: dict[str, Statistic]
    variables: tuple[str, ...]


def posterior_predictive(fit: Fit, draws: int = 400, seed: int | None = 0) -> PredictiveCheck:
    """Simulate whole data sets, true inputs included, from the fitted model.

    Parameters
    ----------
    fit : Fit
        By quadrature, sem or nuts. Without posterior draws, every data set comes from the mode.
    draws : int
        How many data sets. Beyond 2,000 rows, each is of the same random 2,000.
    seed : int, optional
    """
    _resolved(fit)
    check_count(draws, "draws", 20, 100_000)
    rng = np.random.default_rng(seed)
    pool = fit.draws if fit.is_posterior and fit.draws is not None else fit.coordinates
    points = rng.choice(pool.reshape(-1, fit.model.size), draws)
    return _check(fit, points, "posterior_predictive", rng)


def prior_predictive(fit: Fit, draws: int = 200, seed: int | None = 0) -> PredictiveCheck:
    """Simulate whole data sets from a fit's priors. Arguments as for `posterior_predictive`."""
    resolved = _resolved(fit)
    check_count(draws, "draws", 20, 100_000)
    rng = np.random.default_rng(seed)
    points = np.array([resolved.draw_prior(rng) for _ in range(draws)])
    return _check(fit, points, "prior_predictive", rng)


def prior_sensitivity(fit: Fit) -> dict[str, dict[str, Any]]:
    """Measure how far each posterior moves when the prior, or p(y | x), is raised to a power.

    Parameters
    ----------
    fit : Fit
        With posterior draws: by `Quadrature(draws=...)` or nuts.

    Returns
    -------
    dict
        For each quantity, ArviZ's sensitivities `prior` and `likelihood`, and a `diagnosis` that
        is empty unless the first reaches 0.05.
    """
    import arviz as az

    resolved = _resolved(fit)
    if not fit.is_posterior or fit.draws is None:
        raise InputError("prior sensitivity needs posterior draws; fit by Quadrature(draws=4000)")
    if not resolved.posterior.priors:
        raise InputError("the priors are flat, so there is nothing to scale")
    flat = fit.draws.reshape(-1, fit.model.size)
    draws = flat[:: max(len(flat) // SENSITIVITY_DRAWS, 1)]
    thinned = replace(fit, draws=draws[None])
    series = thinned.chains or {}
    names = [name for name in series if not is_of_population(name)]
    # Priors are stated for the noise levels, not their logarithms, so take out the Jacobian.
    layout = fit.model.layout
    stated = [layout.index[name] for name in layout.levels if name in resolved.priors]
    jacobian = draws[:, stated].sum(axis=1)
    # ArviZ has many names of its own, so it is given none of the user's.
    groups = {
        "posterior": {f"v{i}": series[name] for i, name in enumerate(names)},
        "log_prior": {"all": (resolved.posterior.log_prior(draws.T) - jacobian)[None]},
        "log_likelihood": {"all": pointwise_log_likelihood(thinned).sum(axis=-1)},
    }
    with quiet_arviz():
        table = az.psense_summary(az.from_dict(groups), threshold=SENSITIVE, round_to=6)
    return {
        name: {
            "prior": float(row["prior"]),
            "likelihood": float(row["likelihood"]),
            "diagnosis": row["diagnosis"].replace("✓", ""),
        }
        for i, name in enumerate(names)
        for row in [table.loc[f"v{i}"]]
    }


@contextmanager
def quiet_arviz() -> Iterator[None]:
    """Silence ArviZ's advice, for callers that put the same diagnostics into their results."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    # A filter of its own, unlike a level, can be taken back whatever other threads have done.
    loggers = [logging.getLogger(f"arviz_stats.{name}") for name in ("psense", "base.stats_utils")]
    for logger in loggers:
        logger.addFilter(is_error)
    try:
        with ignoring_warnings(module="arviz"):
            yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_error)


def _resolved(fit: Fit) -> Resolved:
    if not isinstance(fit, Fit):
        raise InputError(f"a check takes a Fit, not a {type(fit).__name__}")
    if fit.resolved is None:
        raise InputError(f"{fit.method} has no model of the true inputs; use the default method")
    if fit.extended:
        raise InputError("only PyMC knows an extended model; use pm.sample_posterior_predictive")
    return fit.resolved


def _check(fit: Fit, points: Array, group: str, rng: np.random.Generator) -> PredictiveCheck:
    problem = fit.problem
    measured = [name for name in problem.noisy_inputs if not problem.readings[name].berkson]
    # The simulator does not know the rule that turned some values into limits.
    variables = tuple(n for n in (*problem.curve.outputs, *measured) if n not in problem.limits)
    if not variables:
        raise InputError("every measured variable has limits, so none can be simulated")
    rows = np.sort(rng.permutation(problem.rows)[:MOST_ROWS])
    model = fit.model.take(rows)
    sets = [simulate(model, point, rng) for point in points]
    # The real data go first, so that one pass summarises them and the simulations alike.
    stacked = {
        name: np.array([column[rows], *(drawn[name] for drawn in sets)])
        for name, column in problem.columns.items()
    }
    with ignoring_warnings(category=RuntimeWarning):
        summaries = _summaries(fit, stacked, variables, residuals=group == "posterior_predictive")
    labels, safe = {"row": problem.row_numbers[rows]}, safe_names(variables)
    observed = {safe[n]: ("row", stacked[n][0]) for n in variables}
    simulated = {safe[n]: (("chain", "draw", "row"), stacked[n][None, 1:]) for n in variables}
    draws = {"chain": [0], "draw": np.arange(len(points))}
    tree = xr.DataTree.from_dict(
        {
            "observed_data": xr.Dataset(observed, labels),
            group: xr.Dataset(simulated, labels | draws),
        }
    )
    statistics = {
        name: _statistic(values[0], kept)
        for name, values in summaries.items()
        if np.isfinite(values[0]) and len(kept := values[1:][np.isfinite(values[1:])])
    }
    return PredictiveCheck(tree, statistics, variables)


def _summaries(
    fit: Fit, data: Mapping[str, Array], variables: tuple[str, ...], residuals: bool
) -> dict[str, Array]:
    """Summarise data sets, each variable of which has the shape (data sets, rows)."""
    problem, curve = fit.problem, fit.problem.curve
    summaries = {}
    for name in variables:
        summaries[f"mean of {name}"] = np.nanmean(data[name], axis=1)
        summaries[f"sd of {name}"] = np.nanstd(data[name], axis=1)
    if not residuals or problem.limits.keys() & set(curve.inputs):
        return summaries
    theta = fit.model.curve.whole(fit.coordinates[fit.model.layout.theta])
    f = curve.value([data[name] for name in curve.inputs], theta)
    for j, name in enumerate(curve.outputs):
        if name not in variables:
            continue
        channel = problem.channels[name]
        if channel.logarithmic:
            residual = np.log(data[name] / f[j])
        else:
            residual = data[name] - channel.response(f[j])
        residual = residual - np.nanmean(residual, axis=1, keepdims=True)
        summaries[f"sd of residuals in {name}"] = spread = np.nanstd(residual, axis=1)
        summaries[f"largest residual in {name}"] = np.nanmax(np.abs(residual), axis=1)
        for other in curve.inputs:
            # Ranks keep a few far inputs from deciding whether the residuals bend.
            rank = data[other].argsort(axis=1).argsort(axis=1)
            bend = (rank - rank.mean()) ** 2
            correlation = np.nanmean(residual * (bend - bend.mean()), axis=1) / spread / bend.std()
            summaries[f"bend of residuals in {name} along {other}"] = correlation
    return summaries


def _statistic(observed: float, simulated: Array) -> Statistic:
    lower, upper = np.quantile(simulated, [0.025, 0.975])
    above = np.mean(simulated > observed) + np.mean(simulated == observed) / 2
    return Statistic(float(observed), float(lower), float(upper), float(above))
