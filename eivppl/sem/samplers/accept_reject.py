"""The S-step by exact draws."""

from dataclasses import dataclass

import numpy as np

from eivppl.arguments import check_count
from eivppl.errors import FitError
from eivppl.sem.samplers.base import Report, State, first_position
from eivppl.sem.samplers.target import Target

PROPOSALS_PER_BATCH = 200_000


@dataclass(frozen=True)
class AcceptReject:
    """Propose from x* given x, and accept with the probability p(y | x*) over its bound.

    Only the draws still pending are worked on, in batches that grow. A row whose y is far from
    the curve accepts almost nothing, and stalls the whole step.

    Parameters
    ----------
    budget : int
        Proposals allowed for one draw. Running out is a failure, never a draw that is not exact.
    """

    budget: int = 2_000_000
    name = "accept-reject"

    def __post_init__(self) -> None:
        check_count(self.budget, "budget", 1)

    def init(self, target: Target, rng: np.random.Generator) -> State:
        return State(first_position(target, rng))

    def step(self, target: Target, state: State, rng: np.random.Generator) -> tuple[State, Report]:
        position = target.proposal.draw(rng)
        pending = np.nonzero(~self.passes(target, position, rng))
        proposed, spent, batch = np.ones(target.shape), 1, 1
        while len(pending[0]):
            if spent >= self.budget:
                raise FitError(
                    f"accept-reject drew {spent:,} proposals for row "
                    f"{target.rows[pending[2][0]] + 1} and accepted none; use the one-step sampler"
                )
            batch = max(
                min(4 * batch, PROPOSALS_PER_BATCH // len(pending[0]), self.budget - spent), 1
            )
            few = target.select(pending[0], pending[2], batch)
            candidates = few.proposal.draw(rng)
            passed = self.passes(few, candidates, rng)[0]
            first, found = passed.argmax(axis=0), passed.any(axis=0)
            proposed[pending] += np.where(found, first + 1, batch)
            position[:, *pending] = candidates[:, 0, first, np.arange(len(first))]
            pending, spent = tuple(index[~found] for index in pending), spent + batch
        return State(position), Report(1, proposed)

    def passes(self, target: Target, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        slack = target.log_bound - target.proposal.log_weight(z)
        return np.asarray(rng.standard_exponential(target.shape) > slack)
