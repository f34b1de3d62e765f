"""Working on blocks of rows with all cores. The blocks do not depend on how many there are."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache

_single = ContextVar("single", default=False)


@contextmanager
def one_core() -> Iterator[None]:
    """Keep to one core, as a worker must whose neighbours fill the others."""
    token = _single.set(True)
    try:
        yield
    finally:
        _single.reset(token)


@cache
def _available() -> int:
    from joblib import cpu_count

    return int(cpu_count())


def cores() -> int:
    """Return how many threads to use. As in NumPy, OMP_NUM_THREADS sets a limit."""
    if _single.get():
        return 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(limit), _available()) or 1 if limit.isdecimal() else _available()


def each_block[T, R](work: Callable[[T], R], blocks: Sequence[T], safe: bool = True) -> list[R]:
    """Return `work` on each block, in order. Only work that is `safe` in threads is shared out."""
    count = min(cores(), len(blocks) // 2) if safe and len(blocks) > 3 else 1
    if count == 1:
        return [work(block) for block in blocks]
    # The context carries NumPy's error state into the threads.
    with one_core():
        context = copy_context()
    pool = ThreadPoolExecutor(count)
    try:
        return list(pool.map(lambda block: context.copy().run(work, block), blocks))
    finally:
        pool.shutdown(cancel_futures=True)
