"""Proposals about the population: its scale, its covariates and its components."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from eivppl.inference.choice.error_bars import reveals_reading
from eivppl.inference.choice.selection import NOTABLE_MOVE, Proposal, Selection
from eivppl.inference.marginal.population import Rows
from eivppl.model.choices import Term, bar_name
from eivppl.model.population.mixture import term_column
from eivppl.model.population.start import most_components
from eivppl.numerics.arrays import Array

# Inputs span decades if the farthest is this many times as far from an end or from the middle as
# the nearest quarter are.
DECADES = 30.0
HIGHEST_DEGREE = 4
# Products of two are tried among this many factors, and this many terms are fitted in a round.
MOST_CROSSED, MOST_TRIED = 6, 3


def scale(current: Selection) -> Iterator[Proposal]:
    """Propose a log-like scale for each input that spans decades."""
    model, choices = current.model, current.choices
    if "scale" not in current.problem.adapts or model.outputs.follows_inputs:
        return
    for channel in map(model.inputs.__getitem__, model.population.inputs):
        found = None if channel.warp else _scale(channel.origin, channel.unit + 0 * channel.origin)
        if found:
            yield Proposal(replace(choices, scale={**choices.scale, channel.name: found}), 2)


def _scale(x: Array, sd: Array) -> tuple[float, float] | None:
    """Return the centre and knee at which the readings look most normal (Johnson's SU family)."""
    positive = (x > -4 * sd).all()
    order = np.lexsort((sd, x))[np.linspace(0, len(x) - 1, min(len(x), 300)).astype(np.intp)]
    x, sd = x[order], sd[order]
    at = np.linspace(0, len(x) - 1, 9).round().astype(np.intp)
    gaps = np.abs(x - x[at, None])
    reach = gaps[::4] + sd
    if not (reach.max(axis=1) > DECADES * np.quantile(reach, 0.25, axis=1)).any():
        return None
    # Nothing finer than the noise, or than the gaps between readings, can be seen.
    finest = np.maximum(sd[at], np.where(gaps > 0, gaps, np.inf).min(axis=1))
    knees = np.geomspace(finest, np.maximum(finest, np.ptp(x)), 16)[..., None]
    spread = np.arcsinh((x - x[at, None]) / knees).std(axis=-1)
    misfit = np.log(spread) + np.log(np.hypot(knees, gaps)).mean(axis=-1)
    size, place = np.unravel_index(misfit.argmin(), misfit.shape)
    centre, knee = float(x[at[place]]), float(knees[size, place, 0])
    if positive and place < 3 and max(abs(centre), knee) < np.median(x) / 2:
        return 0.0, 0.0
    return centre, knee


def covariates(current: Selection) -> Iterator[Proposal]:
    """Propose the terms that explain most of what the population leaves of the true inputs."""
    terms = _next_terms(current) if "covariates" in current.problem.adapts else []
    if not terms:
        return
    fit, factors, choices = current.fit, current.problem.statement.factors, current.choices
    population, rows = fit.model.population, np.searchsorted(current.model.labels, fit.model.labels)
    if not most_components(
        replace(population, covariates=(*population.covariates, rows)), len(rows), 0
    ):
        return
    likelihoods = Rows.of(fit.marginal.likelihood, fit.point.coordinates)
    standard = [(v[rows] - v.mean()) / (v.std() or 1.0) for v in factors.values()]
    position = {name: i for i, name in enumerate(factors)}
    columns = np.array([term_column(tuple(map(position.__getitem__, t)), standard) for t in terms])
    design = np.array([np.ones(len(rows)), *population.covariates])
    both = np.vstack([columns, population.standardise(likelihoods.moments[0])])
    both -= np.linalg.lstsq(design.T, both.T)[0].T @ design
    norms = np.linalg.norm(both, axis=1)
    both *= np.divide(1, norms, out=0 * norms, where=norms > 1e-6 * np.sqrt(len(rows)))[:, None]
    explained = ((both[: len(terms)] @ both[len(terms) :].T) ** 2).sum(axis=1)
    cost = len(population.inputs) + np.log(len(terms))
    for i in np.argsort(-explained)[:MOST_TRIED]:
        if explained[i]:
            more = replace(choices, covariates=(*choices.covariates, terms[i]))
            yield Proposal(more, cost, rows=likelihoods)


def _next_terms(current: Selection) -> list[Term]:
    """Return the terms whose lower powers are in the population already."""
    statement, choices = current.problem.statement, current.choices
    bars = [
        bar_name(name)
        for name, channel in statement.measured.items()
        if np.ptp(statement.factors.get(bar_name(name), 0.0)) > 0.01
        if name not in choices.error_bars and not reveals_reading(channel)
    ]
    present = [*((name,) for name in statement.covariates), *choices.covariates]
    linear = [term[0] for term in present if len(term) == 1]
    terms: list[Term] = [(name,) for name in bars]
    terms += [(*t, t[0]) for t in present if len(set(t)) == 1 and len(t) < HIGHEST_DEGREE]
    terms += combinations_with_replacement(linear, 2) if len(linear) <= MOST_CROSSED else []
    return [term for term in dict.fromkeys(terms) if term not in present]


def components(current: Selection) -> Iterator[Proposal]:
    """Propose one more Gaussian."""
    fit, size = current.fit, current.choices.components + 1
    if size <= most_components(fit.model.population, fit.model.rows):
        likelihoods = Rows.of(fit.marginal.likelihood, fit.point.coordinates)
        # Where θ hangs on a thin tail it drifts with each component, and should be let to settle.
        drift = current.last_move / NOTABLE_MOVE if size > 3 else 0.0
        cost = max(fit.model.population.component_size + 1 - drift, 0.0)
        yield Proposal(replace(current.choices, components=size), cost, rows=likelihoods)
