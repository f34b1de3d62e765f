"""Ignoring warnings for a while, on any number of threads."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_lock, _saved, _users = threading.Lock(), ExitStack(), set[object]()


@contextmanager
def ignoring_warnings(
    message: str = "", category: type[Warning] = Warning, module: str = ""
) -> Iterator[None]:
    """Ignore the warnings that match, as `warnings.filterwarnings` reads these arguments.

    The filters are the whole process's, and two threads in `catch_warnings` can restore each
    other's. So the first to enter saves them, and the last to leave puts them back.
    """
    with _lock:
        if not _users:
            _saved.enter_context(warnings.catch_warnings())
        _users.add(user := object())
        warnings.filterwarnings("ignore", message, category, module)
    try:
        yield
    finally:
        with _lock:
            _users.remove(user)
            if not _users:
                _saved.close()
