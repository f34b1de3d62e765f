"""The paper's modified S-step: a single Metropolis-Hastings move."""

from dataclasses import dataclass

import numpy as np

from eivppl.samplers.base import (
    Report,
    State,
    accepts,
    check_proposal,
    choose_proposal,
    first_position,
)
from eivppl.samplers.target import Target


@dataclass(frozen=True)
class OneStep:
    """Make one move from the previous iteration's draw.

    Parameters
    ----------
    proposal : {"linearised", "paper"}
        The paper's ignores y, so it mixes slowly where slope × sx is much larger than sy.
    """

    proposal: str = "linearised"
    name = "one-step"

    def __post_init__(self) -> None:
        check_proposal(self.proposal)

    def init(self, target: Target, rng: np.random.Generator) -> State:
        return State(first_position(target, rng))

    def step(self, target: Target, state: State, rng: np.random.Generator) -> tuple[State, Report]:
        proposal = choose_proposal(target, self.proposal)
        candidate = proposal.draw(rng)
        accepted = accepts(
            proposal.log_weight(candidate),
            proposal.log_weight(state.position),
            rng.standard_exponential(target.shape),
        )
        return State(np.where(accepted, candidate, state.position)), Report(accepted)
