"""The operations that a formula may use, and their derivatives."""

import ast
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from eivppl.numerics.arrays import Array

# Each is a function of u, or of u and v, whose result is w. Listed are its derivatives in them.
OPERATIONS: dict[str, list[str]] = {
    "add": ["1", "1"],
    "subtract": ["1", "-1"],
    "multiply": ["v", "u"],
    "divide": ["1/v", "-(w/v)"],
    "power": ["v*u**(v - 1)", "w*log(u)"],
    "negative": ["-1"],
    "square": ["2*u"],
    "sqrt": ["0.5/w"],
    "cbrt": ["1/(3*w**2)"],
    "absolute": ["sign(u)"],
    "sign": ["0"],
    "less": ["0", "0"],
    "less_equal": ["0", "0"],
    "keep": ["0", "where(u, 1, 0)"],
    "minimum": ["u <= v", "v < u"],
    "maximum": ["v <= u", "u < v"],
    "arctan2": ["v/(u**2 + v**2)", "-u/(u**2 + v**2)"],
    "hypot": ["u/w", "v/w"],
    "exp": ["w"],
    "expm1": ["exp(u)"],
    "log": ["1/u"],
    "log1p": ["1/(1 + u)"],
    "log2": ["1/(u*log(2))"],
    "log10": ["1/(u*log(10))"],
    "expit": ["w*expit(-u)"],
    "gamma": ["w*digamma(u)"],
    "gammaln": ["digamma(u)"],
    # Only ever part of a derivative, and never differentiated itself.
    "digamma": [],
    "erf": ["2*exp(-u**2)/sqrt(pi)"],
    "erfc": ["-2*exp(-u**2)/sqrt(pi)"],
    "sin": ["cos(u)"],
    "cos": ["-sin(u)"],
    "tan": ["w**2 + 1"],
    "sinh": ["cosh(u)"],
    "cosh": ["sinh(u)"],
    "tanh": ["1 - w**2"],
    "arcsin": ["1/sqrt(1 - u**2)"],
    "arccos": ["-1/sqrt(1 - u**2)"],
    "arctan": ["1/(u**2 + 1)"],
    "arcsinh": ["1/sqrt(u**2 + 1)"],
    "arccosh": ["1/(sqrt(u - 1)*sqrt(u + 1))"],
    "arctanh": ["1/(1 - u**2)"],
}


def array_function(name: str) -> Callable[..., Any]:
    """Return the function that does an operation on arrays: ours, NumPy's or SciPy's."""
    own = {"less": less, "less_equal": less_equal, "keep": keep}
    function: Callable[..., Any] = own.get(name) or vars(np).get(name) or getattr(special, name)
    return function


@cache
def partials(name: str) -> tuple[ast.expr | None, ...]:
    """Return an operation's derivative in each argument as a tree in u, v and w, or None if 0."""
    rules = OPERATIONS[name]
    return tuple(None if rule == "0" else ast.parse(rule, mode="eval").body for rule in rules)


def less(u: Array, v: Array) -> Any:
    """Return u < v as 0 or 1, and NaN where either is undefined."""
    return np.heaviside(v - u, 0.0)


def less_equal(u: Array, v: Array) -> Any:
    """Return u ≤ v as 0 or 1, and NaN where either is undefined."""
    return np.heaviside(v - u, 1.0)


def keep(u: Array, v: Array) -> Any:
    """Return u·v, but zero where u is zero even if v is undefined: one branch of `where`."""
    return np.multiply(u, np.where(u == 0, 0.0, v))
