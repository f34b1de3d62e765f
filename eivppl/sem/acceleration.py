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
from eivppl.numerics.arrays import Array, Mask, finite_or, total
from eivppl.numerics.gaussian import dot
from eivppl.sem.blocks import Block, summed
from eivppl.sem.information import Information
from eivppl.sem.maximise import maximise_rest
from eivppl.sem.samplers.target import Target
from eivppl.sem.steps import curve_step, curve_sums, limited_step, prior_on_levels, prior_on_theta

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

    def maximise(
        self, posterior: Posterior, blocks: Sequence[Block], momentum: "Momentum | None"
    ) -> list[Block]:
        """Return the blocks after an M-step on their draws, which move with θ."""
        old, basis = blocks[0].conditional, posterior.basis
        *sums, inputs, levels = summed(lambda block: self._sums(block, basis), blocks)
        pull, curvature = prior_on_theta(posterior, old)
        rest = pull + (inputs @ basis)[..., None], curvature + self.curvature
        reached = curve_step(posterior, blocks, sums, rest, self.shift)
        if old.levels:
            levels = limited_step(self.level_curvature, levels + prior_on_levels(posterior, old)[0])
        carry = momentum.carry if momentum else None
        return maximise_rest(posterior, blocks, reached, levels, carry)

    def _sums(self, block: Block, basis: Array) -> tuple[Array, ...]:
        """Return `curve_sums`, the input side's gradient in θ, and the slope in the levels."""
        at, z, shift = block.conditional, block.z, self.shift[..., block.rows]
        terms, inputs = at.terms(z, in_theta=True, in_z=True), at.input_gradient(z)
        derivatives = [
            own + dot(shift[:, :, None, None], [column[j] for column in terms.in_z])
            for j, own in enumerate(terms.in_theta)
        ]
        pull = total(slope.sum(axis=1) @ shift[i].T for i, slope in enumerate(inputs))
        levels = np.empty((0, z.shape[1]))
        if at.levels:
            variates = _control_variates(block.target, terms, inputs).sum(axis=2)
            levels = level_derivatives(at, terms)[0].sum(axis=(2, 3))
            levels += np.einsum("vcr,lvr->lc", variates, self.multiples[..., block.rows])
        return *curve_sums(basis, terms, derivatives), pull / z.shape[2], levels / z.shape[2]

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

    def carry(self, fitted: Array) -> Array:
        """Return the population's parameters moved on, the way that the last M-step went."""
        share = min(self.steps / (self.steps + 3), MOST_MOMENTUM)
        carried = fitted + share * (fitted - self.last)
        self.steps, self.last = self.steps + 1, fitted
        return np.asarray(carried)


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


def _control_variates(target: Target, terms: Terms, inputs: list[Array] | None = None) -> Array:
    """Return what a shift and a stretch of each input do to the log density.

    Both are in the linearisation's terms, so that they stay apt as the coordinates move.
    """
    near, gradient = (
        target.linearisation,
        finite_or(target.conditional.gradient(terms, inputs), 0.0),
    )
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
