"""The paper's modified S-step: a single Metropolis-Hastings move."""

from dataclasses import dataclass

import numpy as np

from eivppl.sem.samplers.base import IndependentProposals, Report, State, accepts, first_position
from eivppl.sem.samplers.target import Target


@dataclass(frozen=True)
class OneStep(IndependentProposals):
    """Make one move from the previous iteration's draw.

    Parameters
    ----------
    proposal : {"linearised", "paper"}
        The paper's ignores y, so it mixes slowly where slope × sx is much larger than sy.
    """

    name = "one-step"

    def init(self, target: Target, rng: np.random.Generator) -> State:
        return State(first_position(target, rng))

    def step(self, target: Target, state: State, rng: np.random.Generator) -> tuple[State, Report]:
        proposal = self.proposal_for(target)
        candidate = proposal.draw(rng)
        accepted = accepts(
            proposal.log_weight(candidate),
            proposal.log_weight(state.position),
            rng.standard_exponential(target.shape),
        )
        return State(np.where(accepted, candidate, state.position)), Report(accepted)
