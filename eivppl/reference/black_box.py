"""Any curve as a PyTensor operation that calls back into Python."""

from collections.abc import Callable, Sequence
from functools import partial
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
    """Calls `compute(x, theta)`. Takes θ as a vector and then each input, all of one length."""

    def __init__(self, compute: Callable[[list[Array], Array], Array], rank: int) -> None:
        self.compute, self.rank = compute, rank

    def make_node(self, *arguments: Tensor) -> Any:
        result = pt.tensor(dtype="float64", shape=(None,) * self.rank)
        return Apply(self, [pt.as_tensor(argument) for argument in arguments], [result])

    def perform(self, node: Any, arguments: list[Array], storage: list[list[Any]]) -> None:
        with np.errstate(all="ignore"):
            storage[0][0] = np.array(self.compute(arguments[1:], arguments[0]), dtype=float)


class _Value(_CurveOp):
    def __init__(self, curve: Curve) -> None:
        super().__init__(curve.value, 2)
        self.curve = curve

    def pullback(self, arguments: Any, results: Any, cotangents: Any) -> list[Tensor]:
        def weighted(derivatives: Callable[..., tuple[Array, Array]]) -> Tensor:
            op, weight = _CurveOp(lambda *a: derivatives(*a)[1], 3), cotangents[0][:, None]
            # An output that is missing from a row has no weight, and may be undefined there.
            return pt.switch(pt.eq(weight, 0), 0.0, weight * op(*arguments)).sum(axis=0)

        # One operation for each input, so that those of exact inputs drop out of the graph.
        slopes = [partial(self.curve.slopes, wrt=(i,)) for i in range(len(arguments) - 1)]
        return [weighted(self.curve.jacobian).sum(axis=1), *(weighted(s)[0] for s in slopes)]


def _compile_quietly(op: _CurveOp, node: Any = None, **options: Any) -> Any:
    # PyTensor warns that Numba will call back into Python, which is the purpose here.
    with ignoring_warnings("Numba will use object mode", UserWarning):
        return generate_fallback_impl(op, node, **options)


numba_funcify.register(_CurveOp, _compile_quietly)


def black_box_tensors(curve: Curve, x: Sequence[Tensor], theta: Sequence[Tensor]) -> list[Tensor]:
    """Return one tensor per output, differentiable once by the curve's own derivatives."""
    x = pt.broadcast_arrays(*x) if len(x) > 1 else x
    # A sampler's first steps go far afield, where an exception only means zero density.
    value = _Value(curve.lenient())(pt.stack(theta), *(column.ravel() for column in x))
    return [value[index].reshape(x[0].shape, ndim=x[0].ndim) for index in range(len(curve.outputs))]
