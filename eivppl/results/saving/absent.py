"""A curve that was Python code, and has not been passed in again."""

from collections.abc import Mapping
from typing import Any, NoReturn

from eivppl.curves.base import Arrays, Curve
from eivppl.errors import InputError


class AbsentCurve(Curve):
    """Has the saved curve's names, and explains itself when it is asked for a value."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        self.description = description
        self.label, self.identified = description["label"], description["identified"]
        self.inputs, self.parameters, self.outputs = (
            tuple(description[role]) for role in ("inputs", "parameters", "outputs")
        )

    def value(self, x: Arrays, theta: Arrays) -> NoReturn:
        raise InputError(
            f"The curve {self.label} is Python code, which is not saved. To use it, load the fit "
            "with ev.load(path, curve=the_function)."
        )

    def jacobian(self, x: Arrays, theta: Arrays) -> NoReturn:
        self.value(x, theta)

    def slopes(self, x: Arrays, theta: Arrays, wrt: tuple[int, ...]) -> NoReturn:
        self.value(x, theta)
