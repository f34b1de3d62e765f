"""Quadrature rules over the true inputs of a block of rows."""

import numpy as np

from eivppl.model.jumps import Jumps
from eivppl.model.rows import Conditional
from eivppl.model.rule import Rule
from eivppl.numerics import adaptive
from eivppl.numerics.arrays import Array, Indices

LOG_WEIGHTS = np.log(adaptive.WEIGHTS)[:, None]


def exact_inputs_rule(conditional: Conditional) -> Rule:
    """With nothing to integrate over, one node for each row."""
    rows = conditional.model.rows
    z = np.empty((0, 1, rows))
    density = conditional.output_density(z).reshape(1, rows)
    return Rule(z, np.zeros((1, rows)), density, np.arange(rows))


def one_input_rule(
    conditional: Conditional, tolerance: float, warm: adaptive.Panels | None = None
) -> Rule:
    """Integrate over one noisy input, with error control."""
    rows = conditional.model.rows

    def integrand(nodes: Array, lines: Indices) -> adaptive.Sample:
        whole = len(lines) == rows and (lines[1:] > lines[:-1]).all()
        chosen = conditional if whole else conditional.take(lines)
        return chosen.input_density(nodes[None]), *chosen.output_sample(nodes[None])

    def envelope() -> adaptive.Envelope:
        parts = conditional.envelope.components
        shapes = np.empty((3, len(parts), rows))
        for k, part in enumerate(parts):
            shapes[0, k], shapes[1, k], shapes[2, k] = (
                part.log_peak,
                part.mean[0],
                1 / part.root[0][0],
            )
        return adaptive.Envelope(*shapes)

    bound = conditional.outputs.bound + np.zeros(rows)
    curve, gaps = conditional.model.curve, None
    if curve.has_blurred_jumps:
        gaps = Jumps(curve, conditional.theta, curve.noisy[0]).gaps[0]
        # Old panels end where the jumps were.
        warm = None if len(gaps.line) else warm
    integral = adaptive.integrate(integrand, envelope, bound, tolerance, warm, gaps)
    panels = integral.panels
    log_weights = LOG_WEIGHTS + np.log(panels.right - panels.left)
    return Rule(
        panels.nodes()[None], log_weights, integral.log_density, panels.line, integral.error, panels
    )
