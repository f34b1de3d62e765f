"""Quadrature rules over the true inputs of a block of rows."""

import numpy as np

from eivppl.model.jumps import Jumps
from eivppl.model.rows import Conditional
from eivppl.model.rule import Rule
from eivppl.numerics import adaptive, lobatto
from eivppl.numerics.arrays import Array, Indices

LOG_WEIGHTS = np.log(lobatto.WEIGHTS)[:, None]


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
    rows, components = conditional.model.rows, conditional.model.population.components
    last: tuple[Indices | None, Conditional] = None, conditional

    def of_lines(lines: Indices) -> Conditional:
        nonlocal last
        if lines is not last[0]:
            whole = len(lines) == rows and (lines[1:] > lines[:-1]).all()
            last = lines, conditional if whole else conditional.take(lines)
        return last[1]

    def integrand(nodes: Array, lines: Indices) -> adaptive.Sample:
        chosen = of_lines(lines)
        return chosen.input_density(nodes[None]), *chosen.output_sample(nodes[None])

    def envelope(lines: Indices) -> adaptive.Envelope:
        parts, shapes = of_lines(lines).stacked_envelope(), np.empty((3, components, len(lines)))
        shapes[0], shapes[1], shapes[2] = parts.log_peak, parts.mean[0], 1 / parts.root[0][0]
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
    z, density, columns = panels.nodes()[None], integral.log_density, of_lines(panels.line)
    return Rule(z, log_weights, density, panels.line, integral.error, panels, columns=columns)
