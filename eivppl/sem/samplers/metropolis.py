"""The S-step by a Metropolis-Hastings chain that is run until it has forgotten its start."""

from dataclasses import dataclass

import numpy as np

from eivppl.sem.samplers.base import IndependentProposals, Report, State, accepts, first_position
from eivppl.sem.samplers.target import Target

FIRST_MOVES, FEWEST_MOVES, MOST_MOVES = 32, 4, 512
MERGED_SHARE = 0.99


@dataclass(frozen=True)
class MetropolisState(State):
    moves: int = FIRST_MOVES


@dataclass(frozen=True)
class Metropolis(IndependentProposals):
    """Move until the draws no longer depend on where they began.

    Each draw has a shadow that starts afresh and sees the same proposals and random numbers.
    Once both accept the same proposal they are one chain, and the start is forgotten. The number
    of moves is that at which 99% of the pairs had merged in the previous iteration, plus one; it
    doubles if they had not, up to 512. Fixing it beforehand keeps the draws unbiased.

    Parameters
    ----------
    proposal : {"linearised", "paper"}
    """

    name = "metropolis"

    def init(self, target: Target, rng: np.random.Generator) -> MetropolisState:
        return MetropolisState(first_position(target, rng))

    def step(
        self, target: Target, state: MetropolisState, rng: np.random.Generator
    ) -> tuple[MetropolisState, Report]:
        proposal = self.proposal_for(target)
        position, weight = state.position, proposal.log_weight(state.position)
        shadow = proposal.log_weight(proposal.draw(rng))
        count, needed = np.zeros(target.shape), 2 * state.moves
        for move in range(1, state.moves + 1):
            candidate, threshold = proposal.draw(rng), rng.standard_exponential(target.shape)
            offered = proposal.log_weight(candidate)
            accepted = accepts(offered, weight, threshold)
            position, weight = (
                np.where(accepted, candidate, position),
                np.where(accepted, offered, weight),
            )
            shadow = np.where(accepts(offered, shadow, threshold), offered, shadow)
            count += accepted
            if move + 1 < needed and np.mean(shadow == weight) >= MERGED_SHARE:
                needed = move + 1
        moves = min(max(needed, FEWEST_MOVES), MOST_MOVES)
        return MetropolisState(position, moves), Report(count, state.moves)
