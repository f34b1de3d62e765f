"""The conditions that the engines work under."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def engine_conditions() -> Iterator[None]:
    """Keep BLAS to one thread, and NumPy silent about NaN and infinity, which the engines handle.

    Their matrices are too thin to gain from threads, and on a busy machine threads that wait for
    one another make a fit ten times slower.
    """
    # The limit is the whole process's, and only the thread that set it can lift it.
    first, limited = _lock.acquire(blocking=False), []
    try:
        for library in _libraries() if first else ():
            if (threads := library.num_threads or 1) > 1:
                limited.append((library, threads))
                library.set_num_threads(1)
        with np.errstate(all="ignore"):
            yield
    finally:
        for library, threads in limited:
            library.set_num_threads(threads)
        if first:
            _lock.release()
