"""A curve as a sum of terms, learned by experiment so that a black box has them too."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from eivppl.curves.probing import linear_parameters
from eivppl.inference.start.expansion import unidentified
from eivppl.inference.start.guesses import guesses
from eivppl.inference.start.least_squares import Trial
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array

PROBES = 96
PROBE_ROWS = 16


@dataclass(frozen=True)
class Term:
    """The positions in θ of some linear parameters, and of those that shape what they multiply."""

    amplitudes: tuple[int, ...]
    shape: tuple[int, ...]


def find_terms(trial: Trial) -> list[Term]:
    """Group the parameters by which amplitudes' columns they change, at many guessed θ.

    What several terms share, or none has, makes a last term without amplitudes.
    """
    count, rng = len(trial.curve.parameters), np.random.default_rng(0)
    probes, moves = (guesses(trial, PROBES, count, rng) for _ in range(2))
    few = Trial(trial.model, PROBE_ROWS, {})
    linear = max(trial.linear, _inner_amplitudes(few, probes), key=len)
    others = [i for i in range(count) if i not in linear]
    before = few.columns(probes, linear)
    size, changes = np.abs(before).max(axis=2), np.zeros((len(linear), count), dtype=bool)
    for i in others:
        after = few.columns(np.where(np.arange(count) == i, moves, probes), linear)
        # Where the curve is undefined every column vanishes, whatever it depends on.
        defined = (before.any(axis=1) & after.any(axis=1))[:, None]
        moved = (np.abs(after - before) * defined).max(axis=2) > 1e-3 * size
        changes[:, i] = (moved & (size > 0)).sum(axis=0) > 1
    own = changes & (np.unique(changes, axis=0).sum(axis=0) == 1)
    shapes: dict[tuple[int, ...], tuple[int, ...]] = {}
    for amplitude, row in zip(linear, own, strict=True):
        shape = tuple(np.flatnonzero(row).tolist())
        shapes[shape] = (*shapes.get(shape, ()), amplitude)
    shapes[tuple(i for i in others if not own[:, i].any())] = ()
    return [Term(amplitudes, shape) for shape, amplitudes in shapes.items() if shape]


def _inner_amplitudes(trial: Trial, probes: Array) -> list[int]:
    """Return what is linear once the linear parameters are held, as a and b in c·(1 − ag − bh)."""
    rest = [i for i in range(probes.shape[1]) if i not in trial.linear]
    if len(rest) < 4:
        return []

    def evaluate(values: list[Array], lenient: bool) -> Array:
        theta = np.ones((probes.shape[1], len(probes), 1))
        theta[rest] = values
        return trial.curve.value(trial.z, theta)

    return [rest[i] for i in linear_parameters(evaluate, np.empty(0), probes.T[rest])]


def relabelled(trial: Trial, theta: Array, terms: list[Term], box: tuple[Array, Array]) -> Array:
    """Write the same curve with positive widths, small phases, and like terms in rising order."""
    tolerance, theta = 1e-7 * np.abs(trial.target * trial.weight).max(), theta.copy()

    def change(places: list[int], values: Array) -> bool:
        """Set some parameters, if that leaves the curve as it is."""
        both = np.array([theta, theta])
        both[1, places] = values
        alike = np.abs(np.diff(trial.residuals(both), axis=1)).max() <= tolerance
        if alike := alike and np.array_equal(both[1], both[1].clip(*box)):
            theta[places] = values
        return bool(alike)

    def is_phase(i: int) -> bool:
        turn = np.array([theta[i] + 2 * np.pi, theta[i]])
        return change([i], turn[:1]) and change([i], turn[1:])

    for term in terms:
        own = [*term.shape, *term.amplitudes]
        if min(theta[own]) >= 0 and not trial.may_oscillate:
            continue
        phases = [i for i in term.shape if is_phase(i)]
        for i in term.shape:
            if theta[i] < 0 and i not in phases:
                flips = [[i], *([i, j] for j in own if j != i), [i, *phases, *term.amplitudes]]
                any(change(flip, -theta[flip]) for flip in flips)
        for i in phases:
            if negative := [j for j in term.amplitudes if theta[j] < 0]:
                change([i, *negative], np.append(theta[i] + np.pi, -theta[negative]))
            change([i], (theta[[i]] + np.pi) % (2 * np.pi) - np.pi)
    for a, b in combinations(terms, 2):
        first, second = [*a.shape, *a.amplitudes], [*b.shape, *b.amplitudes]
        if len(first) == len(second) and theta[first[0]] > theta[second[0]]:
            change(first + second, theta[second + first])
    return theta


def is_relabelling(theta: Array, other: Array, errors: Array, terms: list[Term]) -> bool:
    """Say whether two θ of one curve differ only in signs, phases and the order of their terms.

    A parameter that changes alone in its term, and leaves the curve as it was, is a phase.
    """

    def alike(first: list[int], second: list[int]) -> bool:
        gaps = np.abs(np.abs(theta[first]) - np.abs(other[second]))
        return int(np.sum(gaps > errors[first] + 1e-3 * np.abs(theta[first]))) < 2

    shapes = [list(term.shape) for term in terms]
    return all(any(len(a) == len(b) and alike(a, b) for b in shapes) for a in shapes)


def always_unidentified(model: Model, names: Sequence[str]) -> bool:
    """Say whether any of these parameters is redundant at every θ, and not only at a poor one."""
    trial, left = Trial(model, model.policy.search_rows, {}), set(names)
    probes = guesses(trial, PROBES, len(model.curve.parameters), np.random.default_rng(0))
    point = trial.linearise(probes)
    for jacobian in point.jacobian[np.isfinite(point.cost)]:
        if left and np.isfinite(np.vdot(jacobian, jacobian)):
            left &= set(unidentified(model, jacobian, ()))
    return bool(left)
