"""Every kind of curve as PyTensor tensors."""

from collections.abc import Sequence
from functools import reduce
from weakref import WeakKeyDictionary

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import graph_inputs

from eivppl.curves.base import Curve
from eivppl.curves.expansion import Expansion
from eivppl.curves.formula import Formula
from eivppl.curves.function import Function
from eivppl.curves.kernel import KernelCurve
from eivppl.curves.network import NetworkCurve
from eivppl.curves.probing import agree, beyond, trial_parameters
from eivppl.curves.spline import SplineCurve
from eivppl.numerics.arrays import Array
from eivppl.numerics.quiet import ignoring_warnings
from eivppl.reference.black_box import black_box_tensors
from eivppl.reference.tracing import Tensor, Traced, as_tensor, tensor_function

_traces: WeakKeyDictionary[Function, bool] = WeakKeyDictionary()


def curve_tensors(curve: Curve, x: Sequence[Tensor], theta: Sequence[Tensor]) -> list[Tensor]:
    """Return f(x, θ) as one tensor per output, each with one value per row.

    The curve is written in PyTensor's own operations wherever that gives its values and finite
    gradients. Otherwise it is called as a black box, which is slower.

    Parameters
    ----------
    curve : Curve
    x : sequence of vectors
        One per input: tensors, or NumPy arrays for exact inputs.
    theta : sequence of scalars
        One per parameter: tensors or numbers.
    """
    x, theta = ([as_tensor(v).astype("float64") for v in values] for values in (x, theta))
    if isinstance(curve, NetworkCurve | KernelCurve | SplineCurve):
        return _expansion(curve, x, theta)
    if isinstance(curve, Formula | Function) and _is_native(curve, x):
        return _native(curve, x, theta)
    return black_box_tensors(curve, x, theta)


def _native(
    curve: Formula | Function, x: Sequence[Tensor], theta: Sequence[Tensor]
) -> list[Tensor]:
    if isinstance(curve, Formula):
        nodes = dict(enumerate([*x, *theta]))
        for index in curve.graph.needed(curve.results):
            operation, arguments, value = curve.graph.nodes[index]
            if operation == "constant":
                nodes[index] = as_tensor(value)
            elif operation != "variable":
                result = tensor_function(operation)(*(nodes[i] for i in arguments))
                nodes[index] = result.astype("float64")
        results = [nodes[index] for index in curve.results]
    else:
        returned = curve.call([Traced(tensor) for tensor in (*x, *theta)])
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
    # An output that does not depend on x still has a value in every row.
    like = x[0] if x else 0.0
    return [pt.second(like, as_tensor(result).astype("float64")) for result in results]


def _is_native(curve: Formula | Function, x: Sequence[Tensor]) -> bool:
    """Return whether PyTensor's own form of the curve can be trusted at these inputs.

    Its gradient is NaN in (x/c)**b at an exact x = 0, and beside an undefined branch of `where`.
    """
    has_zero = np.array([_has_exact_zero(column) for column in x])
    if isinstance(curve, Formula):
        if any(node.operation == "keep" for node in curve.graph.nodes):
            return False
        sample = np.tile([0.5, 1.0, 2.0], (len(x), 1))
    else:
        sample = curve.sample
        if curve not in _traces:
            _traces[curve] = _matches(curve, beyond(sample), at_edges=False)
        if not _traces[curve]:
            return False
    if not (has_zero.any() and curve.parameters):
        return True
    return _matches(curve, np.where(has_zero[:, None], 0.0, sample), at_edges=True)


def _has_exact_zero(column: Tensor) -> bool:
    """Return whether an input is, or is assembled from, data that hold a zero."""
    stored = [
        leaf.get_value() if hasattr(leaf, "get_value") else getattr(leaf, "data", None)
        for leaf in graph_inputs([column])
    ]
    return any(
        isinstance(values, np.ndarray)
        and values.dtype == float
        and values.size > 1
        and not values.all()
        for values in stored
    )


def _matches(curve: Formula | Function, points: Array, at_edges: bool) -> bool:
    """Return whether the native form has the curve's values, and a gradient where it has one."""
    x, theta = [pt.dvector() for _ in curve.inputs], [pt.dscalar() for _ in curve.parameters]
    truth = curve.lenient()
    with np.errstate(all="ignore"), ignoring_warnings():
        try:
            value = pt.stack(_native(curve, x, theta))
            wrt = theta if at_edges else theta + x
            gradient = pt.grad(value.sum(), wrt, disconnected_inputs="ignore")
            total = sum(part.sum() for part in gradient)
            run = pytensor.function(
                x + theta,
                [value, total],
                mode=pytensor.compile.Mode("py", None),
                on_unused_input="ignore",
            )
            for trial in trial_parameters(points, len(theta)).T:
                expected = truth.value(points, trial)
                if not agree(run(*points, *trial)[0], expected):
                    return False
                # Trials that overflow say nothing about the parameters that matter.
                inside = points[:, (np.abs(expected) < 1e50).all(axis=0)]
                is_modest = np.abs(trial).max() < 2 and inside.size
                if is_modest and not np.isfinite(run(*inside, *trial)[1]):
                    slopes = truth.slopes(inside, trial, () if at_edges else tuple(range(len(x))))
                    if np.isfinite(slopes[1]).all():
                        return False
        except Exception:  # A user's function may fail on a stand-in in any way at all.
            return False
    return True


def _expansion(curve: Expansion, x: Sequence[Tensor], theta: Sequence[Tensor]) -> list[Tensor]:
    z = [(v - np.float64(c.centre)) / np.float64(c.spread) for v, c in zip(x, curve.x, strict=True)]
    stacked = pt.stack(theta)
    features = _features(curve, z, stacked[len(curve.linear) :])
    weights = stacked[: len(curve.linear)].reshape((len(curve.y), curve.size + 1))
    return [
        np.float64(column.centre)
        + np.float64(column.spread) * (weights[index, 0] + features @ weights[index, 1:])
        for index, column in enumerate(curve.y)
    ]


def _features(curve: Expansion, z: list[Tensor], inner: Tensor) -> Tensor:
    """Return a matrix with one row per row of the data, and one column per feature."""
    columns = [values[..., None] for values in z]
    if isinstance(curve, KernelCurve):
        parts = zip(columns, curve.centres, curve.widths, strict=True)
        kernels = pt.exp(-0.5 * reduce(pt.add, [((v - c) / width) ** 2 for v, c, width in parts]))
        return kernels if curve.mixing is None else kernels @ curve.mixing.T
    if isinstance(curve, SplineCurve):
        blocks = []
        for v, bends in zip(columns, curve.bases, strict=True):
            cubes = pt.abs(v - bends.knots) ** 3 @ bends.cubes.T
            blocks += [v, cubes + bends.line[:, 0] + v * bends.line[:, 1]]
        return pt.concatenate(blocks, axis=-1)
    inner = inner.reshape((len(z) + 1, curve.size))
    return pt.sigmoid(reduce(pt.add, [v * inner[i] for i, v in enumerate(columns)], inner[-1]))
