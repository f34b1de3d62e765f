"""Compiling kernels: loops over arrays that know nothing of any curve.

Each is compiled at its first call and kept on disk. Numba compiles afresh for every new kind of
argument, so callers pass writable, C-ordered arrays of one dtype and rank; see `dense`.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, cast

import numba
import numpy as np
from numba.core import event

from eivppl.numerics.arrays import Array, Values

# Sums may be reordered, which lets them use vector instructions. NaN and infinity keep their rules.
ANY_ORDER = {"contract", "reassoc", "nsz"}
NOTICE = "eivppl is compiling its numerical kernels. Later runs reuse them."
KERNELS: set[Any] = set()
# The processor's seconds and the wall clock's that compiling and loading kernels have taken.
_preparing = np.zeros(2)
_held_notices: ContextVar[list[str]] = ContextVar("held notices")


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that releases the GIL and, like NumPy, divides by zero in silence."""
    options = {"nogil": True, "error_model": "numpy", "fastmath": ANY_ORDER}
    try:
        compiled = numba.njit(function, cache=True, **options)
    except RuntimeError:
        # Neither the package's folder nor the user's cache can be written to.
        compiled = numba.njit(function, **options)
    compiled.compile = _off_the_clocks(compiled.compile)
    KERNELS.add(compiled)
    return cast(F, compiled)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Compile a function of numbers for use inside kernels. Its arithmetic keeps its order."""
    return cast(
        F, numba.njit(function, error_model="numpy", fastmath={"contract"}, forceinline=True)
    )


def dense(values: Values, shape: tuple[int, ...]) -> Array:
    """Return values of this shape as a kernel takes them, copied only if they must be."""
    if (
        type(values) is np.ndarray
        and values.shape == shape
        and values.dtype.char == "d"
        and values.flags.carray
    ):
        return values
    filled = np.empty(shape)
    filled[...] = values
    return filled


def stacked(arrays: Sequence[Values] | Array, shape: tuple[int, ...]) -> Array:
    """Return `dense` arrays of this shape along a new first axis."""
    if len(arrays) == 1:
        return dense(arrays[0], shape)[None]
    filled = np.empty((len(arrays), *shape))
    for i in range(len(arrays)):
        filled[i] = arrays[i]
    return filled


def clocks() -> Array:
    """Return the processor's time and the wall clock's, which stop while a kernel is prepared."""
    return np.asarray([time.process_time(), time.perf_counter()] - _preparing)


def wall_clock() -> float:
    return float(clocks()[1])


def _off_the_clocks(prepare: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def timed(signature: Any) -> Any:
        began = clocks()
        ready = prepare(signature)
        _preparing[:] += clocks() - began
        return ready

    return timed


@contextmanager
def holding_notices() -> Iterator[list[str]]:
    """Collect the notice of compiling, for a worker whose parent will `announce` it just once."""
    notices: list[str] = []
    token = _held_notices.set(notices)
    try:
        yield notices
    finally:
        _held_notices.reset(token)


@cache
def announce(notice: str) -> None:
    """Print a notice, unless this process already has."""
    print(notice, file=sys.stderr)


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"] in KERNELS:
            held = _held_notices.get(None)
            (announce if held is None else held.append)(NOTICE)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
# glibc gives freed memory back to the system, and faults it in again on the next pass over the
# rows, which triples the time. It keeps twice as much as the largest array that has been freed.
np.empty(30_000_000, dtype=np.uint8)
