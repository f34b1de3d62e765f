"""Any curve as a PyTensor operation that calls back into Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify

from eivppl.curves.base import Curve
from eivppl.numerics.arrays import Array
from eivppl.numerics.quiet import ignoring_warnings
from eivppl.reference.tracing import Tensor


class _CurveOp(Op):  # type: ignore[misc]
    """Takes θ as a vector and then each input as a vector, all of one length."""

    rank: int

    def __init__(self, curve: Curve) -> None:
        # A sampler's first steps go far afield, where an exception only means zero density.
        self.curve = curve.lenient()

    def make_node(self, *arguments: Tensor) -> Any:
        result = pt.tensor(dtype="float64", shape=(None,) * self.rank)
        return Apply(self, [pt.as_tensor(argument) for argument in arguments], [result])

    def perform(self, node: Any, arguments: list[Array], storage: list[list[Any]]) -> None:
        with np.errstate(all="ignore"):
            storage[0][0] = np.array(self.compute(arguments[1:], arguments[0]), dtype=float)

    def compute(self, x: list[Array], theta: Array) -> Array:
        raise NotImplementedError


class _Jacobian(_CurveOp):
    rank = 3

    def compute(self, x: list[Array], theta: Array) -> Array:
        return self.curve.jacobian(x, theta)[1]


class _Slope(_CurveOp):
    """One for each input, so that those of exact inputs drop out of the graph."""

    rank = 2

    def __init__(self, curve: Curve, index: int) -> None:
        super().__init__(curve)
        self.index = index

    def compute(self, x: list[Array], theta: Array) -> Array:
        return self.curve.slopes(x, theta, (self.index,))[1][:, 0]


class _Value(_CurveOp):
    rank = 2

    def compute(self, x: list[Array], theta: Array) -> Array:
        return self.curve.value(x, theta)

    def pullback(self, arguments: Any, results: Any, cotangents: Any) -> list[Tensor]:
        def weighted(weight: Tensor, derivative: Tensor) -> Tensor:
            # An output that is missing from a row has no weight, and may be undefined there.
            return pt.switch(pt.eq(weight, 0), 0.0, weight * derivative)

        (weight,) = cotangents
        in_theta = weighted(weight[:, None], _Jacobian(self.curve)(*arguments)).sum(axis=(0, 2))
        in_x = [
            weighted(weight, _Slope(self.curve, index)(*arguments)).sum(axis=0)
            for index in range(len(arguments) - 1)
        ]
        return [in_theta, *in_x]


def _compile_quietly(op: _CurveOp, node: Any = None, **options: Any) -> Any:
    # PyTensor warns that Numba will call back into Python, which is the purpose here.
    with ignoring_warnings("Numba will use object mode", UserWarning):
        return generate_fallback_impl(op, node, **options)


numba_funcify.register(_CurveOp, _compile_quietly)


def black_box_tensors(curve: Curve, x: Sequence[Tensor], theta: Sequence[Tensor]) -> list[Tensor]:
    """Return one tensor per output, differentiable once by the curve's own derivatives."""
    x = pt.broadcast_arrays(*x) if len(x) > 1 else x
    value = _Value(curve)(pt.stack(theta), *(column.ravel() for column in x))
    return [value[index].reshape(x[0].shape, ndim=x[0].ndim) for index in range(len(curve.outputs))]
