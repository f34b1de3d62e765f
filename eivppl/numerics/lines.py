"""Integrating many one-dimensional densities with as few nodes as each needs.

Adaptive panels find where each density's mass lies. One that proves nearly normal is from then on
integrated by Gauss-Hermite, for as long as that passes its error check.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from eivppl.numerics import adaptive, hermite, lobatto
from eivppl.numerics.adaptive import Envelope, Integrand, Panels
from eivppl.numerics.arrays import Array, Indices, Mask

ORDER = lobatto.ORDER // 2
# Below this tolerance, panels first say only where the mass lies, to the second accuracy.
FINE, SURVEY = 1e-4, 3e-2
TRIES = 3


@dataclass(frozen=True)
class Guide:
    """Where the mass of similar densities lay. It cannot find a peak that rises far from there.

    Attributes
    ----------
    survey : Panels
        For every line.
    normals : array of shape (3, lines)
        Each density's mean, sd and log mass.
    normal : array
        The lines to try Gauss-Hermite on.
    panels : Panels
        For the other lines.
    """

    survey: Panels
    normals: Array
    normal: Indices
    panels: Panels


@dataclass(frozen=True)
class Columns:
    """Rules of equal length, (nodes, columns), each on the line that `line` names."""

    line: Indices
    nodes: Array
    log_weights: Array
    log_density: Array

    @classmethod
    def of(cls, integral: adaptive.Integral) -> "Columns":
        panels = integral.panels
        return cls(panels.line, panels.nodes(), panels.log_weights(), integral.log_density)

    @staticmethod
    def join(pieces: list["Columns"]) -> "Columns":
        """Put the columns in order of line. Where lengths differ, the long ones are halved."""
        if len(pieces) == 1:
            return pieces[0]
        length = min(len(piece.nodes) for piece in pieces)
        parts = [(p, slice(k, k + length)) for p in pieces for k in range(0, len(p.nodes), length)]
        line = np.concatenate([piece.line for piece, _ in parts])
        order = line.argsort(kind="stable")
        arrays = (
            np.concatenate([getattr(piece, name)[part] for piece, part in parts], 1).take(order, 1)
            for name in ("nodes", "log_weights", "log_density")
        )
        return Columns(line[order], *arrays)


def integrate(
    integrand: Integrand,
    envelope: Callable[[Indices], Envelope],
    bound: Array,
    tolerance: float,
    guide: Guide | None = None,
) -> tuple[Columns, Array, Guide]:
    """Return rules that meet a relative `tolerance`, each line's error, and a guide to the next.

    The other arguments are those of `adaptive.integrate`.
    """
    fine = tolerance < FINE
    if guide is None:
        found = adaptive.integrate(integrand, envelope, bound, tolerance, resolution=SURVEY * fine)
        panels = found.panels
        normals, simple = hermite.normals_of(
            found.log_density, panels.line, panels.left, panels.right, tolerance
        )
        guide = Guide(panels, normals, np.flatnonzero(simple), panels[~simple[panels.line]])
        if not fine:
            return Columns.of(found), found.error, guide

    error, normals, pieces = np.full(len(bound), np.inf), guide.normals.copy(), []
    lines = guide.normal
    for attempt in range(TRIES if len(lines) else 0):
        order = 2 * ORDER if fine and attempt else ORDER
        columns, errors, passed, moved = _tried(
            integrand, order, lines, normals, tolerance, fine and attempt == 1
        )
        if passed.all():
            error[lines] = errors
            pieces.append(columns)
            break
        if len(chosen := np.flatnonzero(passed)):
            error[lines[chosen]] = errors[chosen]
            arrays = columns.nodes, columns.log_weights, columns.log_density
            pieces.append(Columns(lines[chosen], *(array.take(chosen, 1) for array in arrays)))
        lines = lines[~passed & (moved | (fine and not attempt))]
        if not len(lines):
            break

    normal, panels, failed = guide.normal, guide.panels, np.isinf(error[guide.normal])
    if failed.any():
        demoted = np.zeros(len(bound), dtype=bool)
        demoted[normal[failed]] = True
        normal, panels = (
            normal[~failed],
            Panels.join([panels, guide.survey[demoted[guide.survey.line]]]),
        )
    if len(panels.line):
        found = adaptive.integrate(
            integrand, envelope, bound, tolerance, panels.halved() if fine else panels
        )
        panels = found.panels
        error[panels.line] = found.error[panels.line]
        pieces.append(Columns.of(found))
    return Columns.join(pieces), error, Guide(guide.survey, normals, normal, panels)


def _tried(
    integrand: Integrand,
    order: int,
    lines: Indices,
    normals: Array,
    tolerance: float,
    confirming: bool,
) -> tuple[Columns, Array, Mask, Mask]:
    rule, (centre, sd, _) = hermite.hermite(order), normals.take(lines, axis=1)
    nodes = rule.nodes * sd + centre
    smooth, peaked, _ = integrand(nodes, lines)
    density = smooth + peaked
    verdict = hermite.judge(density, lines, normals, rule.points, rule.maps, tolerance, confirming)
    return Columns(lines, nodes, rule.log_weights + np.log(sd), density), *verdict
