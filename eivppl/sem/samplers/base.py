"""What a sampler is, and the pieces that several of them share."""

from copy import copy
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from eivppl.errors import InputError
from eivppl.numerics.arrays import Array, Values
from eivppl.sem.samplers.target import Proposal, Target

PROPOSALS = ("linearised", "paper")
START_ATTEMPTS = 200


@dataclass(frozen=True)
class State:
    """Draws of z, of shape (noisy inputs, *target.shape). A sampler's own state may hold more."""

    position: Array


@dataclass(frozen=True)
class Report:
    """How many proposals each draw accepted and made: arrays of the target's shape, or numbers."""

    accepted: Values
    proposed: Values = 1


@runtime_checkable
class Sampler(Protocol):
    """A strategy for the S-step. A state is any object with a `position`.

    θ changes between steps and the position may move with it, so a density cached in the state is
    stale by the next one.
    """

    def init(self, target: Target, rng: np.random.Generator) -> Any:
        """Return a first state, at which the target's density is not zero."""

    def step(self, target: Target, state: Any, rng: np.random.Generator) -> tuple[Any, Report]:
        """Return a new state and what happened on the way. `state` must be left as it is."""


def is_built_in(sampler: Sampler) -> bool:
    """Say whether a sampler holds none of the user's code, so that threads may share it."""
    return type(sampler).__module__.startswith("eivppl.")


def placed(state: Any, position: Array | None) -> Any:
    """Return any sampler's state with another position."""
    if position is state.position:
        return state
    if isinstance(state, tuple):
        return state._replace(position=position)  # type: ignore[attr-defined]
    state = copy(state)
    object.__setattr__(state, "position", position)
    return state


def first_state(sampler: Sampler, target: Target, z: Array, rng: np.random.Generator) -> Any:
    """Return the sampler's own first state, placed at draws z from the target."""
    state = sampler.init(target, rng)
    if np.shape(state.position) != z.shape:
        raise InputError(
            f"the sampler's position must have the shape {z.shape}, not {np.shape(state.position)}"
        )
    return placed(state, z)


@dataclass(frozen=True)
class IndependentProposals:
    """The setting that the Metropolis-Hastings samplers share.

    Parameters
    ----------
    proposal : {"linearised", "paper"}
        The paper's ignores y, so it mixes slowly where slope × sx is much larger than sy.
    """

    proposal: str = "linearised"

    def __post_init__(self) -> None:
        if self.proposal not in PROPOSALS:
            raise InputError(
                f"proposal must be one of {', '.join(PROPOSALS)}, not {self.proposal!r}"
            )

    def proposal_for(self, target: Target) -> Proposal:
        return target.proposal if self.proposal == "paper" else target.linearised_proposal


def first_position(target: Target, rng: np.random.Generator) -> Array:
    """Draw from near the conditional's mode, again where the curve is undefined."""
    proposal = target.linearised_proposal
    position = proposal.draw(rng)
    for _ in range(START_ATTEMPTS):
        undefined = target.log_density(position) == -np.inf
        if not undefined.any():
            break
        position = np.where(undefined, proposal.draw(rng), position)
    return position


def accepts(proposed: Array, current: Array, threshold: Array) -> Array:
    """Apply the Metropolis-Hastings test for independent proposals, given their log weights.

    A weight is target over proposal, so the ratio is q(z) g(x) / (q(x) g(z)), the paper's eq. 18.
    `threshold` is standard exponential: minus the logarithm of a uniform number.
    """
    return np.asarray(proposed + threshold > current)
