"""An M-step with the same fixed point as the paper's, which it reaches in far fewer iterations.

Where slope × sx exceeds sy, drawn inputs pin θ where it already is, and EM crawls. Taking
z − shift × θ as the missing data instead leaves the mode where it is, but most of the information
is no longer missing (Meng and van Dyk's efficient augmentation).

Drawn inputs all but fix a small sd too. Stein's identity gives control variates, terms of mean
zero that cancel most of the noise in a level's score. What is left allows a far longer step.

None of this moves the fixed point, however roughly it is tuned.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eivppl.model.levels import level_derivatives
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.rows import Conditional
from eivppl.model.rule import Rule
from eivppl.model.terms import Terms
from eivppl.numerics.arrays import Array, Mask, finite_or
from eivppl.numerics.gaussian import dot
from eivppl.sem.information import Information
from eivppl.sem.maximise import maximise_rest
from eivppl.sem.samplers.target import Target
from eivppl.sem.steps import curve_step, level_scores, limited_step, prior_on_theta

MOST_MOMENTUM = 0.8
# How far a row's conditional reaches, in its own sds.
FADED = 6.0


@dataclass(frozen=True)
class Acceleration:
    """The accelerated M-step for some rows.

    Attributes
    ----------
    shift : array
        How z moves with θ, (noisy inputs, parameters, rows).
    curvature : array
        What the input side then adds to the information on θ, along the posterior's basis.
    multiples : array
        Of the control variates, (levels, variates, rows).
    level_curvature : array
        The variance that they leave in the levels' scores, and for all rows together the
        observed information too; (levels, levels).
    """

    shift: Array
    curvature: Array
    multiples: Array
    level_curvature: Array

    def maximise(self, posterior: Posterior, target: Target, z: Array) -> Target:
        """Return the target after an M-step on the draws z. It holds them where they end."""
        old, shift = target.conditional, self.shift[:, :, None, None]
        terms, inputs = old.terms(z, in_theta=True, in_z=True), old.input_gradient(z)
        derivatives = [
            own + dot(shift, [column[j] for column in terms.in_z])
            for j, own in enumerate(terms.in_theta)
        ]
        pull, curvature = prior_on_theta(posterior, old)
        for own, slope in zip(self.shift, inputs, strict=True):
            pull[..., 0] += slope.mean(axis=1) @ own.T @ posterior.basis
        rest = pull, curvature + self.curvature
        new, moved = curve_step(posterior, old, terms, derivatives, rest, self.shift)
        levels = np.empty((0, z.shape[1]))
        if old.levels:
            variates = _control_variates(target, terms).mean(axis=2)
            slope = level_scores(posterior, old, terms)[0]
            slope += np.einsum("vcr,lvr->lc", variates, self.multiples)
            levels = limited_step(self.level_curvature, slope)
        return maximise_rest(posterior, target, new, moved, levels)

    @classmethod
    def tuned(cls, target: Target, rule: Rule, basis: Array) -> "Acceleration":
        """Return what suits the weighted draws of one block of rows."""
        terms = target.conditional.terms(rule.sound_nodes, in_theta=True, in_z=True)
        fades = _fades(rule)[:, None, None]
        shift, precision = _best_shift(target.conditional, terms, rule)
        shift = shift * fades
        turned = shift @ basis
        curvature = (turned.mT @ precision @ turned).sum(axis=0)
        return cls(shift.transpose(1, 2, 0), curvature, *_regression(target, terms, rule, fades))

    @classmethod
    def joined(cls, blocks: Sequence["Acceleration"], information: Information) -> "Acceleration":
        """Put the blocks of rows together."""
        noise = information.posterior.layout.noise
        observed, axes = np.linalg.eigh(information.derivatives.information[noise, noise])
        return cls(
            np.ascontiguousarray(np.concatenate([block.shift for block in blocks], axis=-1)),
            np.sum([block.curvature for block in blocks], axis=0),
            np.concatenate([block.multiples for block in blocks], axis=-1),
            sum((block.level_curvature for block in blocks), axes * np.abs(observed) @ axes.T),
        )


class Momentum:
    """Nesterov's extrapolation of a mixture, whose overlapping components EM moves very slowly."""

    def __init__(self) -> None:
        self.steps, self.last = 0, np.zeros(())

    def carry(self, target: Target) -> Target:
        """Return the target with its population moved on, the way that the last M-step went."""
        model, coordinates = target.conditional.model, target.conditional.coordinates.copy()
        fitted = target.conditional.population
        share = min(self.steps / (self.steps + 3), MOST_MOMENTUM)
        coordinates[model.layout.population] += share * (fitted - self.last)
        self.steps, self.last = self.steps + 1, fitted
        z = target.position
        assert z is not None
        return target.moved(model.at(coordinates), z, target.output_density(z))


def _fades(rule: Rule) -> Mask:
    """Return the rows whose density fades before the curve's domain ends.

    In the others, the terms that acceleration adds would not have a mean of zero.
    """
    mean, sd = rule.moments()
    near = (np.abs(rule.z - mean[:, None]) < FADED * sd[:, None]).all(axis=0)
    return np.asarray(~(near & (rule.log_density == -np.inf)).any(axis=0))


def _best_shift(conditional: Conditional, terms: Terms, rule: Rule) -> tuple[Array, Array]:
    """Return the shift (rows, inputs, parameters) that minimises the complete-data information.

    Also returned is the precision of the input side, (rows, inputs, inputs).
    """
    model, envelope, size = conditional.model, conditional.envelope, len(rule.z)
    precision, pinned = np.empty((2, model.rows, size, size))
    coupling = np.empty((model.rows, size, len(conditional.theta)))
    for i, column in enumerate(terms.in_z):
        weighted = [weight * slope for weight, slope in zip(terms.weights, column, strict=True)]
        coupling[:, i] = rule.expect(dot(weighted, terms.in_theta)).T
        for j in range(size):
            pinned[:, i, j] = rule.expect(dot(weighted, terms.in_z[j]))
            parts = [dot(part.root[i], part.root[j]) for part in envelope.components]
            precision[:, i, j] = dot(envelope.shares, parts)
        # The envelope leaves out whatever the measurement's law has beyond its least precision.
        law = conditional.input_laws[i]
        precision[:, i, i] += rule.expect(law.weight(terms.z[i]) - law.least_precision)
    return finite_or(-np.linalg.solve(precision + pinned, coupling), 0.0), precision


def _control_variates(target: Target, terms: Terms) -> Array:
    """Return what a shift and a stretch of each input do to the log density.

    Both are in the linearisation's terms, so that they stay apt as the coordinates move.
    """
    near, gradient = target.linearisation, finite_or(target.conditional.gradient(terms), 0.0)
    shifts = [gradient[i] / row[-1] ** 2 for i, row in enumerate(near.root)]
    stretches = [gradient[i] * (terms.z[i] - mean) + 1 for i, mean in enumerate(near.mean)]
    return np.array([*shifts, *stretches])


def _regression(target: Target, terms: Terms, rule: Rule, fades: Mask) -> tuple[Array, Array]:
    """Regress each row's scores in the levels on the variates. Also return the variance left."""
    if not target.conditional.levels:
        return np.empty((0, 0, len(fades))), np.empty((0, 0))
    scores = level_derivatives(target.conditional, terms)[0]
    scores -= rule.expect(scores)[:, None]
    variates = _control_variates(target, terms)
    gram, cross = (
        rule.expect(variates[:, None] * other).transpose(2, 0, 1) for other in (variates, scores)
    )
    gram += np.eye(len(variates)) * (1e-9 * gram + 1e-200)
    multiples = finite_or(-np.linalg.solve(gram, cross), 0.0) * fades
    left = rule.expect(scores[:, None] * scores).sum(axis=-1) + (multiples.mT @ cross).sum(axis=0)
    return multiples.T, left
