"""The operations that a formula may use, and their derivatives."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from eivppl.numerics.arrays import Array


@dataclass(frozen=True)
class Operation:
    """A function of one or two arrays, u and v, whose result is w.

    Attributes
    ----------
    source : str
        The module that has a ufunc of this operation's name.
    partials : tuple of str
        Its derivative in each argument, as a formula in u, v and w.
    """

    source: str
    partials: tuple[str, ...]

    @property
    def arity(self) -> int:
        return len(self.partials)


def _rule(*partials: str, source: str = "numpy") -> Operation:
    return Operation(source, partials)


OPERATIONS = {
    "add": _rule("1", "1"),
    "subtract": _rule("1", "-1"),
    "multiply": _rule("v", "u"),
    "divide": _rule("1/v", "-(w/v)"),
    "power": _rule("v*u**(v - 1)", "w*log(u)"),
    "negative": _rule("-1"),
    "square": _rule("2*u"),
    "sqrt": _rule("0.5/w"),
    "cbrt": _rule("1/(3*w**2)"),
    "absolute": _rule("sign(u)"),
    "sign": _rule("0"),
    "less": _rule("0", "0", source=__name__),
    "less_equal": _rule("0", "0", source=__name__),
    "keep": _rule("0", "where(u, 1, 0)", source=__name__),
    "minimum": _rule("u <= v", "v < u"),
    "maximum": _rule("v <= u", "u < v"),
    "arctan2": _rule("v/(u**2 + v**2)", "-u/(u**2 + v**2)"),
    "hypot": _rule("u/w", "v/w"),
    "exp": _rule("w"),
    "expm1": _rule("exp(u)"),
    "log": _rule("1/u"),
    "log1p": _rule("1/(1 + u)"),
    "log2": _rule("1/(u*log(2))"),
    "log10": _rule("1/(u*log(10))"),
    "expit": _rule("w*expit(-u)", source="scipy.special"),
    "gamma": _rule("w*digamma(u)", source="scipy.special"),
    "gammaln": _rule("digamma(u)", source="scipy.special"),
    # Only ever part of a derivative, and never differentiated itself.
    "digamma": _rule(source="scipy.special"),
    "erf": _rule("2*exp(-u**2)/sqrt(pi)", source="scipy.special"),
    "erfc": _rule("-2*exp(-u**2)/sqrt(pi)", source="scipy.special"),
    "sin": _rule("cos(u)"),
    "cos": _rule("-sin(u)"),
    "tan": _rule("w**2 + 1"),
    "sinh": _rule("cosh(u)"),
    "cosh": _rule("sinh(u)"),
    "tanh": _rule("1 - w**2"),
    "arcsin": _rule("1/sqrt(1 - u**2)"),
    "arccos": _rule("-1/sqrt(1 - u**2)"),
    "arctan": _rule("1/(u**2 + 1)"),
    "arcsinh": _rule("1/sqrt(u**2 + 1)"),
    "arccosh": _rule("1/(sqrt(u - 1)*sqrt(u + 1))"),
    "arctanh": _rule("1/(1 - u**2)"),
}


def array_function(name: str) -> Callable[..., Any]:
    """Return the function that does an operation on arrays. It accepts `out=`."""
    function: Callable[..., Any] = getattr(import_module(OPERATIONS[name].source), name)
    return function


@cache
def partials(name: str) -> tuple[ast.expr | None, ...]:
    """Return an operation's derivative in each argument as a tree in u, v and w, or None if 0."""
    rules = OPERATIONS[name].partials
    return tuple(None if rule == "0" else ast.parse(rule, mode="eval").body for rule in rules)


def less(u: Array, v: Array, out: Array | None = None) -> Any:
    """Return u < v as 0 or 1, and NaN where either is undefined."""
    return np.heaviside(v - u, 0.0, out=out)


def less_equal(u: Array, v: Array, out: Array | None = None) -> Any:
    """Return u ≤ v as 0 or 1, and NaN where either is undefined."""
    return np.heaviside(v - u, 1.0, out=out)


def keep(u: Array, v: Array, out: Array | None = None) -> Any:
    """Return u·v, but zero where u is zero even if v is undefined: one branch of `where`."""
    return np.multiply(u, np.where(u == 0, 0.0, v), out=out)
