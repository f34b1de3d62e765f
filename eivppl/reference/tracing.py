"""Running a NumPy function on PyTensor tensors, so that PyTensor can differentiate it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.lib.mixins import NDArrayOperatorsMixin

type Tensor = Any

# Where PyTensor's name for a function is not NumPy's or SciPy's.
_RENAMED: dict[str, Callable[..., Tensor]] = {
    "absolute": pt.abs,
    "add": pt.add,
    "bitwise_and": pt.and_,
    "bitwise_or": pt.or_,
    "cbrt": lambda u: pt.sign(u) * pt.abs(u) ** np.float64(1 / 3),
    "clip": lambda u, low, high: pt.minimum(pt.maximum(u, low), high),
    "divide": pt.true_div,
    "equal": pt.eq,
    "fabs": pt.abs,
    "greater": pt.gt,
    "greater_equal": pt.ge,
    "hypot": lambda u, v: pt.sqrt(u**2 + v**2),
    "keep": lambda u, v: pt.switch(pt.eq(u, 0), 0.0, u * v),
    "less": pt.lt,
    "less_equal": pt.le,
    "multiply": pt.mul,
    "negative": pt.neg,
    "not_equal": pt.neq,
    "positive": lambda u: u,
    "subtract": pt.sub,
}


def tensor_function(name: str) -> Callable[..., Tensor]:
    """Return PyTensor's counterpart of a NumPy or SciPy function."""
    function: Callable[..., Tensor] = _RENAMED.get(name) or getattr(pt, name)
    return function


def as_tensor(value: Any) -> Tensor:
    """Return a traced value, a tensor or a number as a tensor."""
    if isinstance(value, Traced):
        return value.tensor
    # PyTensor would store 0.5 in single precision, and compute its logarithm so too.
    return pt.as_tensor(np.float64(value) if isinstance(value, int | float) else value)


class Traced(NDArrayOperatorsMixin):
    """Stands in for an array and records what is done to it. Whatever it cannot record raises."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        target = options.pop("out", (None,))[0]
        if method != "__call__" or options or not isinstance(target, Traced | None):
            return NotImplemented
        result = tensor_function(ufunc.__name__)(*map(as_tensor, arguments))
        if target is None:
            return Traced(result)
        target.tensor = result
        return target

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if options:
            return NotImplemented
        if function in (np.where, np.clip, np.ones_like, np.zeros_like):
            return Traced(tensor_function(function.__name__)(*map(as_tensor, arguments)))
        if function in (np.stack, np.vstack):
            return list(arguments[0])
        return NotImplemented

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise TypeError("a traced value has no numbers")

    def __bool__(self) -> bool:
        raise TypeError("a traced value cannot choose a branch")
