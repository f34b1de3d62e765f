"""The conditions that the engines work under."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_lock, _limit, _users = threading.Lock(), ExitStack(), set[object]()


@contextmanager
def engine_conditions() -> Iterator[None]:
    """Keep BLAS to one thread, and NumPy silent about NaN and infinity, which the engines handle.

    Their matrices are too thin to gain from threads, and on a busy machine threads that wait for
    one another make a fit ten times slower.
    """
    # The limit is the whole process's, so the first to enter sets it and the last lifts it.
    with _lock:
        if not _users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users.add(user := object())
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        with _lock:
            _users.remove(user)
            if not _users:
                _limit.close()
