"""The stochastic EM loop: sample, maximise, record."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from eivppl.numerics.arrays import Array
from eivppl.sem.samplers.base import Report, Sampler, placed
from eivppl.sem.samplers.target import Target


class Recorder(Protocol):
    """Keeps what a run has seen, and says when it is over."""

    def finished(self) -> bool: ...

    def add(self, target: Target, z: Array, report: Report) -> None: ...


def iterate(
    sampler: Sampler,
    target: Target,
    state: Any,
    maximise: Callable[[Target, Array], Target],
    record: Recorder,
    rng: np.random.Generator,
) -> None:
    """Run the paper's algorithm: draw the true inputs, then fit as if they were known."""
    while not record.finished():
        state, report = sampler.step(target, state, rng)
        target = maximise(target, state.position)
        # An accelerated M-step carries the draws along with θ.
        state = placed(state, target.position)
        record.add(target, state.position, report)
