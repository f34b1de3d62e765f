"""The paper's M-step, its eq. 16: fit as if the m draws of each row were its true inputs.

    θ ← argmax  Σ_rows (1/m) Σ_draws log p(y | x*, θ)  +  log p(θ)

For normal noise that is penalised least squares. The draws have moved little since the last
iteration, so one Gauss-Newton step all but reaches the maximum. The noise levels and the
population maximise their own terms of the same sum.
"""

from collections.abc import Callable, Sequence

import numpy as np

from eivppl.model.parameters.posterior import Posterior
from eivppl.numerics.arrays import Array
from eivppl.sem.blocks import Block, each, summed
from eivppl.sem.population import scoring_step, scoring_sums
from eivppl.sem.steps import Reached, curve_step, curve_sums, level_step, prior_on_theta


def maximise(posterior: Posterior, blocks: Sequence[Block]) -> list[Block]:
    """Return the blocks after an M-step on their draws."""

    def sums(block: Block) -> Sequence[Array]:
        terms = block.conditional.terms(block.z, in_theta=True)
        return curve_sums(posterior.basis, terms, terms.in_theta)

    prior = prior_on_theta(posterior, blocks[0].conditional)
    reached = curve_step(posterior, blocks, summed(sums, blocks), prior)
    return maximise_rest(posterior, blocks, reached, level_step(posterior, blocks, reached))


def maximise_rest(
    posterior: Posterior,
    blocks: Sequence[Block],
    reached: Sequence[Reached],
    levels: Array,
    carry: Callable[[Array], Array] | None = None,
) -> list[Block]:
    """Given what the curve has `reached`, step the noise `levels` and fit the population.

    `carry` may move the population's parameters on from where they are fitted.
    """
    model = reached[0].conditional.model
    coordinates = reached[0].conditional.coordinates[..., 0, 0].copy()
    coordinates[model.layout.noise] += levels
    if posterior.bounded:
        coordinates = np.clip(coordinates.T, *posterior.box).T
    parameters = coordinates[model.layout.population]

    def sums(_: Block, at: Reached) -> Sequence[Array]:
        return scoring_sums(at.conditional.model.population, np.asarray(at.terms.z), parameters)

    def moved(block: Block, at: Reached) -> Block:
        new, z = at.conditional.model.at(coordinates[..., None, None]), np.asarray(at.terms.z)
        terms = at.terms.under(new.outputs_at(z)) if new.levels else at.terms
        return block.moved(block.target.moved(new, z, terms.log_density))

    if model.population.size:
        fitted = scoring_step(model.population, parameters, *summed(sums, blocks, reached))
        parameters[:] = carry(fitted) if carry else fitted
    return each(moved, blocks, reached)
