"""Calling a user's function with its inputs and parameters in the places where it wants them."""

import inspect
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from eivppl.errors import InputError
from eivppl.wording import listed

_KIND = inspect.Parameter


def function_name(function: Callable[..., Any]) -> str:
    """Return what to call a function in messages and results."""
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return "f" if name == "<lambda>" else str(name)


def argument_names(
    function: Callable[..., Any], columns: Container[str], parameters: Sequence[str] | None
) -> list[str]:
    """Return the names that are inputs or parameters. Other arguments keep their defaults."""
    arguments = _arguments(function)
    extra = [name for name in parameters or () if name not in arguments]
    names = []
    for name, argument in arguments.items():
        if argument.kind in (_KIND.VAR_POSITIONAL, _KIND.VAR_KEYWORD):
            continue
        default = argument.default
        # As in SciPy's curve_fit, a positional argument is fitted even if it has a default.
        is_number = isinstance(default, Real) and not isinstance(default, bool)
        is_fitted = parameters is None and is_number and argument.kind != _KIND.KEYWORD_ONLY
        if default is _KIND.empty or is_fitted or name in columns or name in (parameters or ()):
            names.append(name)
    if any(argument.kind == _KIND.VAR_POSITIONAL for argument in arguments.values()):
        if parameters is None and len(names) < 2:
            raise InputError(
                f"{function_name(function)} takes *args, so list their names in parameters=."
            )
        return names + extra
    if any(argument.kind == _KIND.VAR_KEYWORD for argument in arguments.values()):
        return names + extra
    vectors = [name for name in names if name not in columns]
    if extra == list(parameters or ()) and extra and len(vectors) == 1:
        return [name for name in names if name in columns] + extra  # f(x, beta), as in odrpack.
    return names


@dataclass(frozen=True)
class Call:
    """A function of one list: the inputs, followed by the parameters.

    Each argument is an index into that list, a list of indices to pack into a vector, or a tuple
    that holds the argument's default.
    """

    function: Callable[..., Any]
    positional: tuple[int | list[int] | tuple[Any], ...]
    keywords: dict[str, int]

    @classmethod
    def of(cls, function: Callable[..., Any], names: Sequence[str]) -> "Call":
        arguments = _arguments(function)
        extra = [index for index, name in enumerate(names) if name not in arguments]
        positional: list[int | list[int] | tuple[Any]] = []
        keywords: dict[str, int] = {}
        for name, argument in arguments.items():
            if argument.kind == _KIND.VAR_POSITIONAL:
                positional, extra = [*positional, *extra], []
            elif argument.kind == _KIND.VAR_KEYWORD:
                keywords, extra = keywords | {names[index]: index for index in extra}, []
            elif argument.kind == _KIND.KEYWORD_ONLY:
                keywords |= {name: names.index(name)} if name in names else {}
            elif name in names:
                positional.append(names.index(name))
            elif argument.default is not _KIND.empty:
                positional.append((argument.default,))
            else:
                positional, extra = [*positional, extra], []
        if extra or [] in positional:
            raise InputError(
                f"{function_name(function)} takes ({listed(list(arguments))}), but the curve's "
                f"inputs and parameters are {listed(names)}."
            )
        return cls(function, tuple(positional), keywords)

    def __call__(self, values: Sequence[Any]) -> Any:
        arguments = [
            values[place]
            if isinstance(place, int)
            else place[0]
            if isinstance(place, tuple)
            else _vector([values[index] for index in place])
            for place in self.positional
        ]
        return self.function(*arguments, **{name: values[i] for name, i in self.keywords.items()})


def _vector(values: list[Any]) -> Any:
    if all(isinstance(value, np.ndarray | float) for value in values):
        return np.array(np.broadcast_arrays(*values))
    return values


def _arguments(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(getattr(function, "pyfunc", function)).parameters)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The arguments of {function_name(function)} have no names. "
            "Wrap it, as in lambda x, a, b: ..."
        ) from error
