"""Arguments that many entry points share: counts, seeds, progress and calls as text."""

import ast
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

from eivppl.errors import InputError

LONGEST_OPTION = 2000
QUOTED = re.compile(r"`([^`]*)`")

# Called with the work done and an estimate of the whole.
type Progress = Callable[[int, int], None]


def no_progress(done: int, total: int) -> None:
    """Show nothing."""


def check_count(value: Any, name: str, least: int, most: int | None = None) -> int:
    """Return a whole number of any type as an int, once it is known to be within the limits."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        span = "up" if most is None else f"to {most:,}"
        raise InputError(f"{name} must be a whole number from {least} {span}, not {value!r}")
    return int(value)


def settled_seed(seed: int | None) -> int:
    """Return the seed, checked, or a fresh one that is short enough to type."""
    return secrets.randbelow(10**9) if seed is None else check_count(seed, "seed", 0)


def check_names(given: Any, allowed: Sequence[str], option: str, kind: str) -> dict[str, Any]:
    """Return an option that is a dictionary, once its keys are known to be among `allowed`."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(f"{option} must be a dictionary by {kind}, not {given!r}")
    for name in given:
        if name not in allowed:
            raise InputError(
                f"{option} names {name!r}, which is no {kind}; choose from {', '.join(allowed)}"
            )
    return dict(given)


def parse_call(text: str, kinds: Mapping[str, type]) -> Any:
    """Make the object that a call of one of `kinds` describes, such as `Spline(knots=6)`.

    Nothing is evaluated. A bare word is the name of a column, and so is anything in backticks.
    """
    if len(text) > LONGEST_OPTION:
        raise InputError(f"an option is limited to {LONGEST_OPTION} characters")
    try:
        call = QUOTED.sub(lambda column: repr(column[1]), text.strip())
        return _read(ast.parse(call, mode="eval").body, kinds)
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise InputError(f"cannot read {text!r}: {error}") from None


def _read(node: ast.expr, kinds: Mapping[str, type]) -> Any:
    match node:
        case ast.Call(func=ast.Name(id=name)) if name in kinds:
            named = {keyword.arg or "": _read(keyword.value, kinds) for keyword in node.keywords}
            return kinds[name](*(_read(argument, kinds) for argument in node.args), **named)
        case ast.Name(id=column):
            return column
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError(f"{ast.unparse(node)} is not a number, a list or a column") from None
