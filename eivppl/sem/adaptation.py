"""Where the chains start, and how their proposals and acceleration follow them.

Every chain starts at the same coordinates, with its own draws of the true inputs there. The tuning
is redone at the mean of the next 2, 4, 8, ... iterates,
unless it was made near both the chains and the mode.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from eivppl.inference.diagnostics import watched
from eivppl.inference.start.expansion import Expansion
from eivppl.model.latent import Tally
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.rows import Conditional, Model
from eivppl.model.rule import Rule
from eivppl.numerics.arrays import Array
from eivppl.sem.acceleration import Acceleration, Momentum
from eivppl.sem.importance import fewest_draws, resample, weighted_draws
from eivppl.sem.information import observed_information
from eivppl.sem.maximise import maximise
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
    model = replace(posterior.model, curve=replace(posterior.model.curve, tally=Tally()))
    expansion = Expansion(model, coordinates[model.layout.theta])
    return expansion.posterior(model, posterior.priors, posterior.bounds)


class Adaptation:
    """The M-step of one run, with all that is tuned. Tuning changes its speed, not its limit.

    Attributes
    ----------
    first : tuple
        The target at the start, and draws from it of shape (noisy inputs, chains, m, rows).
    """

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
        z = self._tune(posterior, start, shape[0] * shape[1])
        coordinates = np.tile(start[:, None, None, None], (1, shape[0], 1, 1))
        target = Target(posterior.model.at(coordinates), shape, self.landmarks)
        self.first = target, z.reshape(-1, *shape)

    def maximise(self, target: Target, z: Array) -> Target:
        """Return the target after an M-step on the draws z."""
        step = self.acceleration.maximise if self.acceleration else maximise
        target = step(self.information.posterior, target, z)
        if self.momentum:
            target = self.momentum.carry(target)
        self.recent.append(target.conditional.coordinates[..., 0, 0].T)
        if len(self.recent) < self.window:
            return target
        posterior = self.information.posterior
        here = centre(posterior.model, np.stack(self.recent, axis=1))
        self.recent, self.window = [], 2 * self.window
        then, errors = self.information.values, self.information.errors
        now = {name: float(value) for name, value in watched(posterior.model, here).items()}
        places = now, self.information.at_mode
        if all(abs(at[name] - then[name]) <= NEAR * errors[name] for at in places for name in at):
            return target
        self._tune(posterior, here)
        return target.guided_by(self.landmarks)

    def _tune(self, posterior: Posterior, coordinates: Array, draws: int = 0) -> Array:
        """Fit the tuning to weighted draws at these coordinates, and resample `draws` of them."""
        posterior = expanded_at(posterior, coordinates)
        model, moments, tuned, resampled = posterior.model, [], [], []

        def blocks() -> Iterator[tuple[Conditional, Rule]]:
            count = fewest_draws(model)
            for conditional, rule in weighted_draws(model, coordinates, count, self.rng):
                yield conditional, rule
                moments.append(np.array(rule.moments()))
                resampled.append(resample(rule, draws, self.rng))
                if self.accelerate:
                    landmarks = Landmarks.of(conditional, moments[-1])
                    target = Target(conditional, rule.log_density.shape, landmarks)
                    tuned.append(Acceleration.tuned(target, rule, posterior.basis))

        self.information = observed_information(posterior, coordinates, blocks())
        self.landmarks = Landmarks.of(model.at(coordinates), np.concatenate(moments, axis=-1))
        self.acceleration = Acceleration.joined(tuned, self.information) if tuned else None
        return np.concatenate(resampled, axis=-1)
