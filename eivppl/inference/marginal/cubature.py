"""Integrating over several noisy inputs.

An output pins the true inputs to a ridge, which may be thin and curved. So for each component of
the population, lines are laid across the ridge through Gauss-Hermite points along it, and each line
is integrated around its own crossing. What is left along the ridge is smooth and nearly normal.
"""

from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from eivppl.model.laplace import conditional_mode
from eivppl.model.rows import Conditional
from eivppl.model.rule import Rule
from eivppl.numerics import adaptive
from eivppl.numerics.arrays import LOG_ROOT_2PI, Array, Indices, Values, finite_or
from eivppl.numerics.gaussian import Gaussian, dot, solve_lower, solve_upper
from eivppl.numerics.lobatto import ORDER

# From cheap to thorough: points in each direction along the ridge, and on each line across it.
# None on a line means adaptive panels, which find every crossing.
EFFORTS: tuple[tuple[int, int | None], ...] = (
    *((3, 3), (5, 5), (7, 9)),
    *((7, None), (13, None), (25, None), (49, None)),
)
LINES_PER_POINT = 64


def node_count(inputs: int, effort: int) -> int:
    """Return about how many nodes a row takes for each component of the population."""
    along, across = EFFORTS[effort]
    return len(_normal_points(inputs - 1, along)[1]) * (across or 2 * ORDER)


@cache
def _normal_points(dimensions: int, order: int) -> tuple[Array, Array]:
    """Return points (dimensions, count), and log weights to integrate near-normal functions.

    Where a product rule would be too large they are importance samples: quasi-random, paired
    with their mirror images, and scaled to have exactly unit covariance.
    """
    if order**dimensions <= LINES_PER_POINT * order:
        nodes, weights = hermegauss(order)
        index = np.indices((order,) * dimensions).reshape(dimensions, -1)
        points, log_weights = nodes[index], np.log(weights / weights.sum())[index].sum(axis=0)
    else:
        from scipy.stats import qmc

        pairs = 1 << int(np.log2(LINES_PER_POINT * order) - 0.5)
        half = qmc.MultivariateNormalQMC(np.zeros(dimensions), rng=0).random(pairs).T
        half = np.linalg.solve(np.linalg.cholesky(half @ half.T / pairs), half)
        points, log_weights = np.hstack([half, -half]), np.full(2 * pairs, -np.log(2 * pairs))
    return points, log_weights + 0.5 * (points**2).sum(axis=0) + dimensions * LOG_ROOT_2PI


def _on_line(gaussian: Gaussian, origin: Array, axis: Array) -> tuple[Values, Values]:
    """Return the mean and sd of s, for a Gaussian restricted to the line origin + s × axis."""
    offset = gaussian.whiten([m - start for m, start in zip(gaussian.mean, origin, strict=True)])
    heading = gaussian.whiten(axis)
    precision = dot(heading, heading)
    return dot(heading, offset) / precision, precision**-0.5


def _lines(conditional: Conditional, base: Gaussian, order: int) -> tuple[Array, Array, Array]:
    """Return origins (inputs, lines, rows), the axis (inputs, 1, rows) and log weights."""
    size, rows = len(base.mean), conditional.model.rows
    start = [mean + np.zeros(rows) for mean in base.mean]
    mode, fit, _, direction = conditional_mode(conditional, base, start, 1e-2, 12)
    heading = np.array(solve_lower(fit.root, direction))
    heading[0] += np.where(heading.any(axis=0), 0.0, 1.0)
    heading /= np.linalg.norm(heading, axis=0)
    # A Householder reflection carries the first coordinate axis onto the heading.
    mirror = heading.copy()
    mirror[0] += np.where(heading[0] < 0, -1.0, 1.0)
    mirror /= np.linalg.norm(mirror, axis=0)
    points, log_weights = _normal_points(size - 1, order)
    turned = -2 * mirror[:, None] * (points.T @ mirror[1:])
    turned[1:] += points[..., None]
    origins = mode[:, None] + np.array(solve_upper(fit.root, turned))
    axis = np.array(solve_upper(fit.root, heading))[:, None]
    volume = sum(np.log(row[-1]) for row in fit.root)
    return (
        finite_or(origins, 0.0),
        finite_or(axis, 1.0),
        finite_or(log_weights[:, None] - volume, 0.0),
    )


def _log_share(conditional: Conditional, component: int, z: Array) -> Values:
    """Return one component's share of the population at z. The shares split the integral."""
    envelope = conditional.envelope
    if len(envelope.components) == 1:
        return 0.0
    return envelope.components[component].log_density(z) - envelope.log_density(z)


def _hermite_columns(
    conditional: Conditional, component: int, along: int, across: int
) -> tuple[Array, Array, Array, Indices]:
    base, rows = conditional.envelope.components[component], conditional.model.rows
    origins, axis, log_weights = _lines(conditional, base, along)
    reach = 3 * _on_line(base, origins, axis)[1]
    sd: Values = 1.0
    for _ in range(across // 3):
        shift, sd = _on_line(conditional.linearise(origins, base)[0], origins, axis)
        origins = origins + np.clip(finite_or(shift, 0.0), -reach, reach) * axis
    sd = finite_or(sd + np.zeros(origins.shape[1:]), 1.0)
    points, point_weights = _normal_points(1, across)
    z = origins[:, None] + (points[0, :, None, None] * sd) * axis[:, None]
    z = z.reshape(len(z), -1, rows)
    log_weights = (log_weights + np.log(sd) + point_weights[:, None, None]).reshape(-1, rows)
    log_weights += _log_share(conditional, component, z)
    return z, log_weights, conditional.log_density(z), np.arange(rows)


def _adaptive_columns(
    conditional: Conditional, component: int, along: int, tolerance: float
) -> tuple[Array, Array, Array, Indices]:
    base, rows = conditional.envelope.components[component], conditional.model.rows
    origins, axis, log_weights = _lines(conditional, base, along)
    # Measure each line in sds of the input side, from that side's peak.
    mean, sd = _on_line(base, origins, axis)
    origins, axis = origins + mean * axis, axis * sd
    log_peaks = base.log_density(origins).reshape(1, -1)
    log_weights, origins = (log_weights + np.log(sd)).ravel(), origins.reshape(len(axis), -1)

    def place(nodes: Array, lines: Indices) -> Array:
        return np.asarray(origins[:, None, lines] + nodes * axis[:, :, lines % rows])

    def integrand(nodes: Array, lines: Indices) -> adaptive.Sample:
        chosen, z = conditional.take(lines % rows), place(nodes, lines)
        smooth = chosen.envelope.components[component].log_density(z) + chosen.envelope_excess(z)
        return smooth, *chosen.output_sample(z)

    envelope = adaptive.Envelope(log_peaks, 0 * log_peaks, 1 + 0 * log_peaks)
    bound = np.resize(conditional.outputs.bound, len(log_weights))
    integral = adaptive.integrate(integrand, lambda _: envelope, bound, tolerance)
    panels = integral.panels
    z, row = place(panels.nodes(), panels.line), panels.line % rows
    share = _log_share(conditional.take(row), component, z)
    weights = panels.log_weights() + log_weights[panels.line]
    return z, weights + share, integral.log_density - share, row


def cubature_rule(conditional: Conditional, effort: int, tolerance: float) -> Rule:
    """Build the rule at one of the `EFFORTS`. Its error is judged by comparing efforts."""
    along, across = EFFORTS[effort]
    columns = [
        _adaptive_columns(conditional, component, along, tolerance)
        if across is None
        else _hermite_columns(conditional, component, along, across)
        for component in range(len(conditional.envelope.components))
    ]
    if len(columns) == 1 and across is not None:
        return Rule(*columns[0])
    z, log_weights, density, row = (np.concatenate(v, axis=-1) for v in zip(*columns, strict=True))
    order = np.argsort(row, kind="stable")
    component = np.repeat(np.arange(len(columns)), [len(column[-1]) for column in columns])
    z, log_weights, density = (values.take(order, axis=-1) for values in (z, log_weights, density))
    return Rule(z, log_weights, density, row[order], component=component[order])
