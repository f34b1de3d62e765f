"""The conditions that the engines work under."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_lock = threading.Lock()


@contextmanager
def engine_conditions() -> Iterator[None]:
    """Keep BLAS to one thread, and NumPy silent about NaN and infinity, which the engines handle.

    Their matrices are too thin to gain from threads, and on a busy machine threads that wait for
    one another make a fit ten times slower.
    """
    # The limit is the whole process's, and only the thread that set it can lift it.
    with ExitStack() as stack, np.errstate(all="ignore"):
        if _lock.acquire(blocking=False):
            stack.callback(_lock.release)
            stack.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield
