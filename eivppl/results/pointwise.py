"""Each row's log p(y | x), with the true inputs integrated out: what cross-validation needs."""

from dataclasses import replace

import numpy as np

from eivppl.errors import InputError
from eivppl.inference.estimator import posterior_mode
from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.mode import Mode
from eivppl.inference.sampling.fixed_rules import POINTS_PER_BATCH, FixedRules, Trials
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array, total
from eivppl.numerics.conditions import engine_conditions
from eivppl.results.estimate import Estimate

MOST_VALUES = 250_000_000
TRIALS = 8
# The sd of the error in a draw's total log-likelihood.
TOLERANCE = 0.03


@engine_conditions()
def pointwise_log_likelihood(fit: Estimate, most_draws: int | None = None) -> Array:
    """Return log p(y | x) for each row, or each group of rows.

    Parameters
    ----------
    most_draws : int, optional
        Thin each chain evenly, so that there are no more draws than this in all.

    Returns
    -------
    array
        Of shape (chain, draw, row) for a posterior, and otherwise (row,), at the estimate.
    """
    model = fit.model
    if fit.problem.covariances:
        raise InputError("rows whose errors are correlated have no likelihoods of their own")
    if not fit.is_posterior or fit.draws is None:
        effort = fit.likelihood().effort
        joint = Likelihood(model, effort).by_row(fit.coordinates)
        if model.normal_inputs:
            return joint - _normal_inputs(model, fit.coordinates)
        return np.asarray(joint - Likelihood(_unseen(model), effort).by_row(fit.coordinates))
    each = fit.draws.shape[1] if most_draws is None else max(most_draws // len(fit.draws), 1)
    kept = fit.draws[:, :: -(-fit.draws.shape[1] // each)]
    draws = kept.reshape(-1, model.size).T
    if draws.shape[1] * model.rows > MOST_VALUES:
        raise InputError(
            f"{draws.shape[1]:,} draws of {model.rows:,} rows pass the limit of {MOST_VALUES:,} "
            "log-likelihoods; use fewer draws"
        )
    mode = posterior_mode(fit.problem)
    values = _by_draw(mode, model, draws)
    if model.normal_inputs:
        run = max(POINTS_PER_BATCH // model.rows, 1)
        for start in range(0, len(values), run):
            values[start : start + run] -= _normal_inputs(
                model, draws[:, start : start + run, None]
            )
    else:
        values -= _by_draw(mode, _unseen(model), draws)
    return values.reshape(*kept.shape[:2], model.rows)


def _by_draw(mode: Mode, model: Model, draws: Array) -> Array:
    posterior, likelihood = (
        replace(mode.posterior, model=model),
        Likelihood(model, mode.effort),
    )
    # Leaving a row out leans on the posterior's tails, so the fixed rules are tried there too.
    spaced = np.linspace(0, draws.shape[1] - 1, TRIALS).astype(int)
    trials = draws[:, np.unique([*spaced, *draws.argmin(axis=1), *draws.argmax(axis=1)])]
    exact = Trials(posterior, likelihood, np.column_stack([mode.coordinates, trials]))
    return FixedRules(exact, TOLERANCE).by_row(draws)


def _normal_inputs(model: Model, coordinates: Array) -> Array:
    """Return log p(x), which has a closed form if the inputs' noise is normal."""
    conditional = model.at(coordinates)
    remainder = total(channel.log_remainder(conditional.levels) for channel in model.inputs)
    return np.asarray(conditional.envelope.log_mass + remainder)


def _unseen(model: Model) -> Model:
    """Return the model with no output measured, whose likelihood is therefore p(x)."""
    absent = np.zeros(model.rows, dtype=bool)
    channels = tuple(
        replace(channel, present=absent, replicates=1.0, within=0.0, log_constant=0.0)
        for channel in model.outputs.channels
    )
    return replace(model, outputs=replace(model.outputs, channels=channels))
