"""From a problem to one posterior and its mode."""

from collections.abc import Mapping
from dataclasses import replace
from time import perf_counter

import numpy as np

from eivppl.errors import FitError, InputError
from eivppl.inference.choice.comparisons import Candidate, grow_mixture, settle_scatter
from eivppl.inference.choice.priors import (
    choose_priors,
    first_coordinates,
    level_starts,
    with_parts,
)
from eivppl.inference.choice.resolved import Resolved
from eivppl.inference.marginal.likelihood import Likelihood, choose_effort
from eivppl.inference.optimiser import Point, Quadratic, maximise
from eivppl.inference.start.expansion import Expansion
from eivppl.inference.start.search import Search, stated_priors
from eivppl.model.options import Mixture
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.parameters.priors import Prior
from eivppl.model.parameters.valley import bends_sharply, error_steps, levelled
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array
from eivppl.numerics.conditions import engine_conditions

# The mixture's size is chosen on at most this many rows.
CHOICE_ROWS = 10_000
# Newton's last step is taken on trust from within √(2 × this) standard errors of the mode.
MODE_TOLERANCE = 1e-3
# Residuals this many standard errors too large make scatter the likelier starting point.
LIKELY_SCATTER = 4.0
WORST_ROW_ERROR = 1e-2
SHARP_BEND = 0.25
# In sds of the input.
FARTHEST_OFFSET = 8.0


def resolve(problem: Problem) -> Resolved:
    """Make a problem's automatic choices: start values, priors, mixture size and scatter.

    The work is done once for each problem, and involves no randomness.
    """
    if problem.resolved is None:
        if problem.covariances:
            raise InputError("errors that are correlated between rows need method='odr'")
        with engine_conditions():
            problem.resolved = _resolve(problem)
    resolved: Resolved = problem.resolved
    return resolved


def _resolve(problem: Problem) -> Resolved:
    began, tally = perf_counter(), problem.model.curve.tally
    counted = tally.count
    whole = with_parts(problem.model, 1, problem.constraints.flat)
    most = CHOICE_ROWS // max(len(whole.inputs), 1)
    chosen = None if whole.rows <= 2 * most else whole.representative_rows(most)
    plain = whole if chosen is None else whole.take(chosen)

    firsts = [_first_fit(problem, plain, theta) for theta in _starts(problem)]
    current, start, expansion = max(firsts, key=lambda first: first[0].point.log_likelihood)
    if current.point.value == -np.inf:
        raise FitError(_impossible_rows(problem, current, start))
    parts = problem.population.parts if isinstance(problem.population, Mixture) else 1
    current = grow_mixture(current, parts, problem.constraints.flat)
    if chosen is not None:
        current = _on_all_rows(current, whole)
    if problem.scatter is None:
        levels = level_starts(problem, plain.with_scatter(), expansion)
        current = settle_scatter(current, whole, levels)

    posterior, model = current.posterior, current.model
    coordinates = current.point.coordinates
    effort, exact = choose_effort(model, coordinates, current.likelihood.effort)
    likelihood = Likelihood(model, effort)
    named = len(model.names)
    coordinates[named:] = model.population.ordered(coordinates[named:])
    # The basis was made at the start values, which can be far from here.
    theta = coordinates[: len(posterior.basis)]
    expansion = Expansion(whole, theta)
    posterior = replace(posterior, basis=_basis(problem, expansion, posterior.priors, theta))
    point = maximise(
        posterior, likelihood, coordinates, MODE_TOLERANCE, fine=True, curved=True, iterations=200
    )
    if valley_notes := _valley_notes(posterior, point):
        # In such a valley the information changes within a hundredth of a standard error.
        closer = maximise(posterior, likelihood, point.coordinates, 1e-7, fine=True, curved=True)
        point = closer if closer.converged else point
    return Resolved(
        posterior=posterior,
        point=point,
        start=np.concatenate([start[: len(theta)], point.coordinates[len(theta) :]]),
        effort=effort,
        exact=exact and point.error < WORST_ROW_ERROR,
        tangled=tuple(expansion.tangled(stated_priors(problem))),
        notes=(*valley_notes, *_notes(problem, model, point.coordinates)),
        seconds=perf_counter() - began,
        evaluations=tally.count - counted,
    )


def _starts(problem: Problem) -> list[Array]:
    search = Search(problem)
    starts = list(search.optima())
    if problem.response == "student-t" and problem.curve.identified:
        # Outliers make a mode of their own, and least squares starts in it.
        fits = search.subset_fits(starts[0], 40)
        spread = np.median(np.abs(search.trial.linearise(fits).residual), axis=1)
        starts.append(fits[np.argmin(np.nan_to_num(spread, nan=np.inf))])
    return starts


def _first_fit(problem: Problem, plain: Model, theta: Array) -> tuple[Candidate, Array, Expansion]:
    """Fit with one Gaussian for a learned population, from a least-squares θ."""
    expansion = Expansion(problem.model, theta)
    if not expansion.usable.all():
        _check_defined(problem, problem.model, theta)
    scattered = problem.scatter
    if scattered is None:
        scattered = problem.response == "normal" and expansion.misfit() > LIKELY_SCATTER
    model = plain.with_scatter() if scattered else plain
    priors = choose_priors(problem, expansion, theta)
    basis = _basis(problem, expansion, priors, theta)
    posterior = Posterior(model, priors, problem.constraints.bounds, basis)
    start = first_coordinates(problem, posterior, expansion, theta)
    likelihood = Likelihood(model, min(choose_effort(model, start)[0], 3))
    return Candidate.climb(posterior, likelihood, start), start, expansion


def _basis(
    problem: Problem, expansion: Expansion, priors: Mapping[str, Prior], theta: Array
) -> Array:
    names = enumerate(problem.model.curve.parameters)
    return expansion.basis(
        {i: priors[name] for i, name in names if name in priors}, theta, problem.rows
    )


def _on_all_rows(current: Candidate, whole: Model) -> Candidate:
    population = current.model.population
    whole = with_parts(whole, population.parts, flat=not population.has_prior)
    model = whole if whole.names == current.model.names else whole.with_scatter()
    likelihood = Likelihood(model, current.likelihood.effort)
    posterior = replace(current.posterior, model=model)
    return Candidate.climb(posterior, likelihood, current.point.coordinates)


def _check_defined(problem: Problem, model: Model, theta: Array) -> None:
    """Fail on rows so far outside the curve's domain that they would drag the whole fit."""
    count = len(model.inputs)
    z = np.linspace(-FARTHEST_OFFSET, FARTHEST_OFFSET, 9)[:, None] * np.ones((count, 1, 1))
    z = np.hstack([z, z * (-1.0) ** np.arange(count)[:, None, None]]) if count else z
    defined = (
        np.isfinite(model.curve.value(z, theta)).all(axis=0).reshape(-1, model.rows).any(axis=0)
    )
    for channel in model.inputs:
        if channel.side is not None:
            defined |= channel.side != 0
    if not defined.all():
        raise FitError(_undefined(problem, model.labels[~defined]))


def _undefined(problem: Problem, rows: Array) -> str:
    where = problem.sources.table.row_labels(np.sort(rows))
    return f"the curve is undefined at every plausible input of {where}"


def _impossible_rows(problem: Problem, current: Candidate, start: Array) -> str:
    impossible = ~np.isfinite(current.likelihood.by_row(start))
    if not impossible.any():
        return "the likelihood has no finite derivatives at the start values; give start="
    return _undefined(problem, current.model.labels[impossible])


def _valley_notes(posterior: Posterior, point: Point) -> list[str]:
    """Name the linear parameters that one standard error in another multiplies severalfold."""
    model = posterior.model
    if not (point.converged and model.curve.curve.identified):
        return []
    root, here = Quadratic(posterior, point).root, point.coordinates
    if not bends_sharply(model, here, root):
        return []
    steps = error_steps(model, root)
    bends = np.abs(levelled(model, here, steps)[0] - steps).max(axis=0)
    return [
        f"{name} trades off against the others along a sharply curved valley, so use its interval "
        "and not its standard error. If an input is far from zero, subtract an origin from it."
        for name, bend, value in zip(model.curve.parameters, bends, here, strict=False)
        if bend > SHARP_BEND * abs(value)
    ]


def _notes(problem: Problem, model: Model, mode: Array) -> list[str]:
    notes, values = [], model.natural(mode)
    for channel in model.outputs.channels:
        if channel.scatter and problem.scatter is None:
            notes.append(
                f"{channel.name} scatters more than its noise explains (likelihood-ratio test, "
                f"p < 0.05), so intrinsic scatter was estimated: {values[channel.scatter]:.3g}."
            )
    population = model.population
    if population.is_learned_mixture:
        notes.append(f"The true inputs were modelled as a mixture of {population.parts} Gaussians.")
    if problem.population is None and len(problem.covariates) < len(problem.curve.inputs):
        notes.append("A flat population keeps most of the bias that input noise causes.")
    for i, position in enumerate(population.inputs if population.size else ()):
        if np.mean(np.square(population.gains[i])) > 0.9 * population.offsets[i].var():
            notes.append(
                f"The noise on {model.inputs[position].name} is as large as its whole spread, so "
                "the data say little about the curve's slope and the priors matter."
            )
    return notes
