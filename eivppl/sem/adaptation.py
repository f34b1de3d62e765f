"""Where the chains start, and how their proposals and acceleration follow them.

Every chain starts at the same coordinates, with its own draws of the true inputs there. The tuning
is redone at the mean of the next 2, 4, 8, ... iterates,
unless it was made near both the chains and the mode.
"""

from typing import Any

import numpy as np

from eivppl.inference.diagnostics import watched
from eivppl.inference.start.expansion import Expansion
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.rows import Conditional, Model
from eivppl.model.rule import Rule
from eivppl.numerics.arrays import Array
from eivppl.sem.acceleration import Acceleration, Momentum
from eivppl.sem.blocks import Block, counted_apart, split
from eivppl.sem.importance import fewest_draws, resample, weighted_draws
from eivppl.sem.information import Information, block_information, observed_information
from eivppl.sem.maximise import maximise
from eivppl.sem.samplers.base import Sampler, first_state
from eivppl.sem.samplers.target import Landmarks, Target

# In standard errors.
NEAR = 0.5


def centre(model: Model, iterates: Array) -> Array:
    """Return the estimate from iterates of shape (chain, draw, size)."""
    flat, own = iterates.reshape(-1, model.size), model.layout.population
    estimate = model.centre_of(flat, flat.mean(axis=0)).copy()
    if model.population.is_learned_mixture:
        # Chains can split one population into different components, which cannot be averaged.
        estimate[own] = model.population.ordered(iterates[0, :, own].mean(axis=0))
    return estimate


def expanded_at(posterior: Posterior, coordinates: Array) -> Posterior:
    """Return the posterior with a basis for these coordinates, and a tally of its own.

    The tally keeps tuning and standard errors out of the chains' budget.
    """
    model = counted_apart(posterior.model)
    expansion = Expansion(model, coordinates[model.layout.theta])
    return expansion.posterior(model, posterior.priors, posterior.bounds)


def information_at(
    posterior: Posterior, coordinates: Array, draws: int, rng: np.random.Generator
) -> Information:
    """Return the observed information from so many weighted draws of each row."""
    posterior = expanded_at(posterior, coordinates)

    def share(conditional: Conditional, rule: Rule, _: np.random.Generator) -> Any:
        return block_information(posterior, conditional, rule)

    shares = weighted_draws(posterior.model, coordinates, draws, rng, share)
    return observed_information(posterior, coordinates, shares)


class Adaptation:
    """The M-step of one run, with all that is tuned. Tuning changes its speed, not its limit."""

    def __init__(
        self,
        posterior: Posterior,
        start: Array,
        shape: tuple[int, int, int],
        accelerate: bool,
        rng: np.random.Generator,
    ) -> None:
        self.accelerate, self.rng = accelerate, rng
        self.recent: list[Array] = []
        self.window = 2
        mixture = posterior.model.population.is_learned_mixture
        self.momentum = Momentum() if accelerate and mixture else None
        self.shape, self.start = shape, start
        self.first_draws = self._tune(posterior, start, shape[0] * shape[1]).reshape(-1, *shape)

    def first_blocks(self, sampler: Sampler) -> list[Block]:
        """Return the blocks at the start, with draws from their targets there."""
        (chains, draws, count), model = self.shape, self.information.posterior.model
        coordinates, blocks = np.tile(self.start[:, None, None, None], (1, chains, 1, 1)), []
        for rows, rng in split(count, chains * draws, self.rng):
            conditional = counted_apart(model.take(rows)).at(coordinates)
            z = self.first_draws[..., rows].copy()
            target = Target(conditional, z.shape[1:], self.landmarks.take(rows))
            blocks.append(Block(rows, target, first_state(sampler, target, z, rng), rng))
        return blocks

    def maximise(self, blocks: list[Block]) -> list[Block]:
        """Return the blocks after an M-step on their draws."""
        posterior = self.information.posterior
        if self.acceleration:
            blocks = self.acceleration.maximise(posterior, blocks, self.momentum)
        else:
            blocks = maximise(posterior, blocks)
        self.recent.append(blocks[0].conditional.coordinates[..., 0, 0].T)
        if len(self.recent) < self.window:
            return blocks
        here = centre(posterior.model, np.stack(self.recent, axis=1))
        self.recent, self.window = [], 2 * self.window
        then, errors = self.information.values, self.information.errors
        now = {name: float(value) for name, value in watched(posterior.model, here).items()}
        places = now, self.information.at_mode
        if all(abs(at[name] - then[name]) <= NEAR * errors[name] for at in places for name in at):
            return blocks
        self._tune(posterior, here)
        return [b.moved(b.target.guided_by(self.landmarks.take(b.rows))) for b in blocks]

    def _tune(self, posterior: Posterior, coordinates: Array, draws: int = 0) -> Array:
        """Fit the tuning to weighted draws at these coordinates, and resample `draws` of them."""
        posterior = expanded_at(posterior, coordinates)
        model = posterior.model

        def tune(conditional: Conditional, rule: Rule, rng: np.random.Generator) -> tuple[Any, ...]:
            moments, tuned = np.array(rule.moments()), None
            if self.accelerate:
                landmarks = Landmarks.of(conditional, moments)
                target = Target(conditional, rule.log_density.shape, landmarks)
                tuned = Acceleration.tuned(target, rule, posterior.basis)
            share = block_information(posterior, conditional, rule)
            return share, moments, tuned, resample(rule, draws, rng)

        blocks = weighted_draws(model, coordinates, fewest_draws(model), self.rng, tune)
        shares, moments, tuned, resampled = zip(*blocks, strict=True)
        self.information = observed_information(posterior, coordinates, shares)
        self.landmarks = Landmarks.of(model.at(coordinates), np.concatenate(moments, axis=-1))
        self.acceleration = (
            Acceleration.joined(tuned, self.information) if self.accelerate else None
        )
        return np.concatenate(resampled, axis=-1)
