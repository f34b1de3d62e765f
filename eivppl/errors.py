"""The two ways in which a fit can be refused."""

from typing import Any


class InputError(ValueError):
    """The data, the curve or an option cannot be used. The message names the cause."""


class FitError(RuntimeError):
    """The fit did not converge, or the data do not identify it.

    Attributes
    ----------
    partial : Fit or None
        Where the method had got to, if it had got anywhere.
    """

    def __init__(self, message: str, partial: Any = None) -> None:
        super().__init__(message)
        self.partial = partial
