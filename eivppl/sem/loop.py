"""The stochastic EM loop: sample, maximise, record."""

from collections.abc import Callable
from typing import Protocol

from eivppl.numerics.threads import each_block
from eivppl.sem.blocks import Block
from eivppl.sem.samplers.base import Sampler, is_built_in


class Recorder(Protocol):
    """Keeps what a run has seen, and says when it is over."""

    def finished(self) -> bool: ...

    def add(self, blocks: list[Block]) -> None: ...


def iterate(
    sampler: Sampler,
    blocks: list[Block],
    maximise: Callable[[list[Block]], list[Block]],
    record: Recorder,
) -> None:
    """Run the paper's algorithm: draw the true inputs, then fit as if they were known."""
    safe = is_built_in(sampler) and blocks[0].conditional.model.thread_safe
    while not record.finished():
        blocks = each_block(lambda block: block.sampled(sampler), blocks, safe)
        blocks = maximise(blocks)
        record.add(blocks)
