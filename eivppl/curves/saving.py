"""Curves as plain JSON values, from which they can be rebuilt without the data."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from eivppl.curves.base import Curve
from eivppl.curves.expansion import Expansion, Scaled
from eivppl.curves.formula import Formula
from eivppl.curves.function import Function
from eivppl.curves.kernel import KernelCurve
from eivppl.curves.network import NetworkCurve
from eivppl.curves.probing import agree
from eivppl.curves.shapes import Kernel, Network, Spline
from eivppl.curves.spline import SplineCurve
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array

_CHECKED_TRIALS = 5


def describe_curve(curve: Curve) -> dict[str, Any]:
    """Return a dict that `json.dumps` accepts, with at least a kind, a label and the names."""
    description: dict[str, Any] = {
        "kind": "object",
        "label": curve.label,
        "inputs": list(curve.inputs),
        "parameters": list(curve.parameters),
        "outputs": list(curve.outputs),
    }
    if isinstance(curve, Formula):
        description |= {"kind": "formula", "text": curve.text}
    elif isinstance(curve, Function):
        theta = curve.trials[:, :_CHECKED_TRIALS]
        values = _values_at(curve, theta).ravel()
        description |= {
            "kind": "function",
            "sample": curve.sample.tolist(),
            "theta": theta.tolist(),
            "values": [float(value) if np.isfinite(value) else None for value in values],
        }
    elif isinstance(curve, Expansion):
        description |= {
            "kind": type(curve.shape).__name__.lower(),
            "settings": asdict(curve.shape),
            "x": [asdict(column) for column in curve.x],
            "y": [asdict(column) for column in curve.y],
            "layout": curve.layout,
        }
    if isinstance(curve, KernelCurve) and curve.mixing is not None:
        # On a symmetric layout these could come out otherwise on another machine.
        description["mixing"] = curve.mixing.tolist()
    return description


def needs_function(description: Mapping[str, Any]) -> bool:
    """Return whether a curve was Python code, which `rebuild_curve` must be given again."""
    return description["kind"] in ("function", "object")


def rebuild_curve(description: Mapping[str, Any], function: Any = None) -> Curve:
    """Return the curve that `describe_curve` described.

    A curve that was a Python function needs that `function`, and another one is refused.
    """
    names = [tuple(description[role]) for role in ("inputs", "parameters", "outputs")]
    kind = description["kind"]
    if (
        isinstance(function, Curve)
        and [function.inputs, function.parameters, function.outputs] == names
    ):
        return function
    if kind == "formula":
        return Formula(description["text"], *names)
    if kind == "function" and callable(function):
        curve = Function(function, names[0], names[1], names[2], np.array(description["sample"]))
        values = _values_at(curve, np.array(description["theta"]))
        if not agree(values, np.array(description["values"], dtype=float).reshape(values.shape)):
            raise InputError(
                f"This function gives other values than the one fitted, {description['label']}."
            )
        return curve
    if needs_function(description):
        raise InputError(
            f"The curve {description['label']} is Python code, which is not saved. "
            "Pass it in again as curve=."
        )
    if kind not in ("network", "kernel", "spline"):
        raise InputError(f"The saved curve is of an unknown kind, {kind!r}.")
    x, y = ([Scaled(**column) for column in description[side]] for side in "xy")
    settings = description["settings"]
    if kind == "network":
        return NetworkCurve(Network(**settings), x, y)
    if kind == "kernel":
        mixing = description.get("mixing")
        return KernelCurve(Kernel(**settings), x, y, description["layout"], mixing)
    return SplineCurve(Spline(**settings), x, y, description["layout"])


def _values_at(curve: Function, theta: Array) -> Array:
    with np.errstate(all="ignore"):
        return curve.pointwise([*curve.sample, *theta[:, :, None]], True)
