"""Three ways to evaluate a user's function, from one call for everything to one per point."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from eivppl.curves.memory import Memory
from eivppl.curves.program import common_shape
from eivppl.curves.signature import Call, function_name
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array, Indices
from eivppl.wording import shortened

type Evaluator = Callable[..., Array]

# The math module's wording, before and since Python 3.14.
_DOMAIN_ERROR = re.compile(r"math domain error|expected a .*(input|number)")


@dataclass(frozen=True)
class Caller:
    """Evaluates a function at a list of broadcastable arrays, giving (outputs, *shape).

    The function always gets copies, since it may write to its arguments. A quick way that fails
    falls back on a slower one, which can tell the points at fault from the rest.
    """

    call: Call
    names: tuple[str, ...]
    inputs: int
    outputs: int
    needs_arrays: bool = False  # Whether a single point must come as arrays of length one.
    outputs_last: bool = False  # Whether it returns (rows, outputs), as column_stack does.
    ordered: bool = False  # Whether to pass only distinct points, with the first input rising.
    end: float | None = None  # An input to put last, so that a solver always takes the same steps.
    memory: Memory = field(default_factory=Memory, init=False, compare=False)

    def broadcast(self, values: list[Any], lenient: bool = False) -> Array:
        """Call once, with arrays of parameters."""
        shape = common_shape(values)
        copies = [np.array(value, dtype=float) for value in values]
        for index in range(self.inputs):
            if copies[index].shape != shape:
                copies[index] = np.broadcast_to(copies[index], shape).copy()
        result = self.attempt(copies, shape)
        return self.grouped(values, lenient) if result is None else result

    def grouped(self, values: list[Any], lenient: bool = False) -> Array:
        """Call once for each distinct θ, with vectors of inputs and plain numbers as parameters."""
        shape = common_shape(values)
        x = np.empty((self.inputs, *shape))
        for index in range(self.inputs):
            x[index] = values[index]
        x = x.reshape(self.inputs, -1)
        result = np.empty((self.outputs, x.shape[1]))
        for theta, places in groups(values[self.inputs :], shape):
            own, back = _distinct(x[:, places]) if self.ordered else (x[:, places], slice(None))
            result[:, places] = self._at(own, theta, lenient)[:, back]
        return result.reshape(self.outputs, *shape)

    def pointwise(self, values: list[Any], lenient: bool = False) -> Array:
        """Call once for each point. If `lenient`, any exception means that f is undefined there."""
        shape = common_shape(values)
        points = np.empty((*shape, len(values)))
        for index, value in enumerate(values):
            points[..., index] = value
        points = points.reshape(-1, len(values))
        keys = points.view(f"V{points.itemsize * len(values)}").ravel().tolist()
        columns = list(points.T)
        if self.needs_arrays:
            columns[: self.inputs] = [column[:, None] for column in columns[: self.inputs]]
        result = np.full((len(points), self.outputs), np.nan)
        for index, (key, *point) in enumerate(zip(keys, *columns, strict=True)):
            if (returned := self.memory.get(key)) is None:
                try:
                    returned = self.call(point)
                except Exception as error:
                    is_undefined = isinstance(error, ArithmeticError) or (
                        isinstance(error, ValueError) and _DOMAIN_ERROR.match(str(error))
                    )
                    if lenient or is_undefined:
                        continue
                    raise self._raised(error, point) from error
                if not (self.outputs == 1 and isinstance(returned, float)):
                    returned = self._single(returned)
                self.memory.put(key, returned, self.outputs)
            result[index] = returned
        return result.T.reshape(self.outputs, *shape)

    def together(self, x: Array, theta: Array) -> Array | None:
        """Return f at inputs (inputs, points) and one θ as `grouped` would, unless that fails."""
        own, back = _distinct(x) if self.ordered else (x, slice(None))
        result = self._together(own, theta)
        return None if result is None else result[:, back]

    def _at(self, x: Array, theta: Array, lenient: bool) -> Array:
        """Return f at inputs (inputs, points) and one θ, from as few calls as will succeed."""
        key = theta.tobytes(), x.tobytes()
        result: Array | None = self.memory.get(key)
        if result is not None:
            return result
        result = self._together(x, theta)
        # A solver most often starts at zero, and cannot go both ways from there.
        if result is None and self.ordered and (zero := int(np.searchsorted(x[0], 0.0))):
            if zero < x.shape[1]:
                sides = np.split(x, [zero], axis=1)
                return np.hstack([self._at(side, theta, lenient) for side in sides])
            result = self._backward(x, theta)
        if result is None:
            return self._from_the_ends(x, theta, lenient)
        self.memory.put(key, result.copy(), x.size + result.size)
        return result

    def _backward(self, x: Array, theta: Array) -> Array | None:
        """Return f from a call with falling inputs, if the last of them alone confirms it."""
        result = self.attempt([*x[:, ::-1].copy(), *theta], x.shape[1:])
        if result is None:
            return None
        alone = self.pointwise([*x[:, 0], *theta], lenient=True)
        return result[:, ::-1] if np.allclose(result[:, -1], alone, 1e-6, 0) else None

    def _together(self, x: Array, theta: Array) -> Array | None:
        count = x.shape[1]
        if self.end is not None and (inside := int(np.searchsorted(x[0], self.end))):
            ended = self.attempt([np.append(x[0, :inside], self.end), *theta], (inside + 1,))
            if ended is not None and inside == count:
                return ended[:, :-1]
            result = self.attempt([*x.copy(), *theta], (count,))
            if ended is None or result is None:
                return result
            return np.hstack([ended[:, :-1], result[:, inside:]])
        return self.attempt([*x.copy(), *theta], (count,))

    def _from_the_ends(self, x: Array, theta: Array, lenient: bool) -> Array:
        """Pass over the points at either end where f is undefined, and try the rest together."""
        result, left = np.full((self.outputs, x.shape[1]), np.nan), np.argsort(x[0], kind="stable")
        for _ in range(2):
            while len(left) and np.isnan(self.pointwise([*x[:, left[0]], *theta], lenient)).all():
                left = left[1:]
            left = left[::-1]
        part = self._together(x[:, left], theta) if 0 < len(left) < x.shape[1] else None
        result[:, left] = self.pointwise([*x[:, left], *theta], lenient) if part is None else part
        return result

    def attempt(self, values: list[Any], shape: tuple[int, ...]) -> Array | None:
        """Return the result of one call, or None if it fails or is not one value per point."""
        try:
            returned = self.call(values)
            if self.outputs > 1 and isinstance(returned, tuple | list):
                result = np.array(np.broadcast_arrays(*map(_real, returned)))
            else:
                result = _real(returned)
        except Exception:
            return None
        if self.outputs == 1 and result.shape == shape:
            return result[None]
        if self.outputs_last and result.ndim:
            result = np.moveaxis(result, -1, 0)
        return result if result.shape == (self.outputs, *shape) else None

    def _single(self, returned: Any) -> Array:
        name = function_name(self.call.function)
        try:
            parts = returned if isinstance(returned, tuple | list) else [returned]
            result = np.concatenate([_real(part).ravel() for part in parts])
        except (TypeError, ValueError, OverflowError):
            shown = shortened(repr(returned))
            raise InputError(
                f"The curve {name} returned {shown}, and must return numbers."
            ) from None
        if result.size == 1 and np.isnan(result[0]):
            return result
        if result.size != self.outputs:
            raise InputError(
                f"The curve {name} returned {result.size} values for one row, and {self.outputs} "
                "were expected. It must use only its arguments, and y= must name every output."
            )
        return result

    def _raised(self, error: Exception, point: list[Any]) -> InputError:
        place = ", ".join(
            f"{name}={np.ravel(value)[0]:.6g}"
            for name, value in zip(self.names, point, strict=True)
        )
        advice = (
            "If an argument is a vector of parameters, list their names in parameters=."
            if isinstance(error, IndexError | TypeError)
            else "Where it is undefined, return NaN or keep the parameters away with bounds=."
        )
        return InputError(
            f"The curve {function_name(self.call.function)} raised {type(error).__name__} "
            f"({shortened(str(error), 200)}) at {place}. {advice}"
        )


def _real(returned: Any) -> Array:
    """Return numbers of any type as floats, with NaN where they are masked or not real."""
    if isinstance(returned, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(returned), np.nan, _real(returned.data))
    array = np.asarray(returned)
    if returned is None or array.dtype.kind not in "fiubcO":
        raise TypeError("not numbers")
    if array.dtype.kind in "cO":
        array = array.astype(complex)
        return np.where(array.imag == 0, array.real, np.nan)
    return array.astype(float, copy=False)


def _distinct(x: Array) -> tuple[Array, Indices]:
    """Return the distinct columns of x in rising order, and where each column is among them."""
    order = np.lexsort(x[::-1])
    x, back = x[:, order], np.empty(len(order), dtype=np.intp)
    is_new = np.concatenate([[True], (x[:, 1:] != x[:, :-1]).any(axis=0)])
    back[order] = np.cumsum(is_new) - 1
    return x[:, is_new], back


def groups(theta: list[Any], shape: tuple[int, ...]) -> list[tuple[Array, Array]]:
    """Return each distinct θ with the flat indices of the points that have it."""
    if 0 in shape:
        return []
    if not any(map(np.ndim, theta)):
        return [(np.array(theta, dtype=float), np.arange(prod(shape)))]
    compact = np.array(np.broadcast_arrays(*theta), dtype=float)
    table = compact.reshape(len(theta), -1)
    # Equal values come in runs, so that only the first of each run needs sorting.
    is_new = np.r_[True, (table[:, 1:] != table[:, :-1]).any(axis=0)]
    if not is_new[1:].any():
        return [(table[:, 0], np.arange(prod(shape)))]
    distinct, of_run = np.unique(table[:, is_new].T, axis=0, return_inverse=True)
    labels = of_run.ravel()[np.cumsum(is_new) - 1].reshape(compact.shape[1:])
    labels = np.broadcast_to(labels, shape).ravel()
    places = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    return list(zip(distinct, places, strict=True))
