"""Quadrature rules over the true inputs of a block of rows."""

import numpy as np

from eivppl.model.jumps import Jumps
from eivppl.model.rows import Conditional
from eivppl.model.rule import Rule
from eivppl.numerics import adaptive, lines
from eivppl.numerics.arrays import Array, Indices


def exact_inputs_rule(conditional: Conditional) -> Rule:
    """With nothing to integrate over, one node for each row."""
    rows = conditional.model.rows
    z = np.empty((0, 1, rows))
    density = conditional.output_density(z).reshape(1, rows)
    return Rule(z, np.zeros((1, rows)), density, np.arange(rows))


def one_input_rule(
    conditional: Conditional, tolerance: float, guide: lines.Guide | None = None
) -> Rule:
    """Integrate over one noisy input, with error control."""
    rows, components = conditional.model.rows, conditional.model.population.components
    last: tuple[Indices | None, Conditional] = None, conditional

    def of_lines(chosen: Indices) -> Conditional:
        nonlocal last
        if chosen is not last[0]:
            whole = len(chosen) == rows and (chosen[1:] > chosen[:-1]).all()
            last = chosen, conditional if whole else conditional.take(chosen)
        return last[1]

    def integrand(nodes: Array, at: Indices) -> adaptive.Sample:
        chosen = of_lines(at)
        return chosen.input_density(nodes[None]), *chosen.output_sample(nodes[None])

    def envelope(at: Indices) -> adaptive.Envelope:
        parts, shapes = of_lines(at).stacked_envelope(), np.empty((3, components, len(at)))
        shapes[0], shapes[1], shapes[2] = parts.log_peak, parts.mean[0], 1 / parts.root[0][0]
        return adaptive.Envelope(*shapes)

    bound = conditional.outputs.bound + np.zeros(rows)
    curve = conditional.model.curve
    gaps = curve.has_blurred_jumps and Jumps(curve, conditional.theta, curve.noisy[0]).gaps[0]
    if gaps and len(gaps.line):
        # No guide can serve, since its panels end where the jumps were.
        found = adaptive.integrate(integrand, envelope, bound, tolerance, gaps=gaps)
        own, error, guide = lines.Columns.of(found), found.error, None
    else:
        own, error, guide = lines.integrate(integrand, envelope, bound, tolerance, guide)
    z, columns = own.nodes[None], of_lines(own.line)
    return Rule(z, own.log_weights, own.log_density, own.line, error, guide, columns=columns)
