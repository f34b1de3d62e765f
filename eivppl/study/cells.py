"""The unit of a study's work. The runner and the store know nothing beyond this file."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Protocol

import numpy as np

from eivppl.errors import FitError, InputError


class Status(IntEnum):
    """What became of one repeat."""

    NOT_RUN = 0
    DONE = 1
    FAILED = 2
    REFUSED = 3


@dataclass(frozen=True)
class Outcome:
    """What one repeat of one method gave.

    Attributes
    ----------
    values : dict
        Each becomes a variable of the results: a number, or numbers by label.
    error : str
        Why the repeat failed or was refused.
    example : dict or None
        Plain lists and numbers for the report to draw, such as a trace.
    notices : tuple of str
        What the worker left for the process that runs the study to print. They are not saved.
    """

    values: Mapping[str, float | Mapping[str, float]] = field(default_factory=dict)
    status: Status = Status.DONE
    error: str = ""
    example: Mapping[str, Any] | None = None
    notices: tuple[str, ...] = ()


# A cell's fingerprint, the number of a repeat, and what that gave.
type Arrival = tuple[str, int, Outcome]


def failure(error: Exception) -> Outcome:
    """Return the outcome of a repeat that raised."""
    status = Status.REFUSED if isinstance(error, InputError) else Status.FAILED
    kind = "" if isinstance(error, InputError | FitError) else f"{type(error).__name__}: "
    return Outcome(status=status, error=f"{kind}{error}"[:500])


class Job(Protocol):
    """What to compute for a repeat. It is pickled for the workers, so it holds settings only."""

    def definition(self) -> dict[str, Any]:
        """Return everything that the outcomes depend on, as JSON values."""

    def prepare(self) -> Callable[[int], Outcome]:
        """Return the function from a repeat's number to its outcome, or raise `InputError`."""


@dataclass(frozen=True)
class Cell:
    """One method in one scenario. Cells are equal when they would give the same outcomes."""

    scenario: str = field(compare=False)
    method: str = field(compare=False)
    repeats: int = field(compare=False)
    job: Job = field(compare=False)
    factors: Mapping[str, str] = field(default_factory=dict, compare=False)
    fingerprint: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "fingerprint", digest(self.job.definition()))


def digest(definition: Any) -> str:
    """Return a short hash of JSON values, the same on every machine."""
    return hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()[:24]


def stream(*key: str | int) -> np.random.Generator:
    """Return random numbers that depend on the key alone, and so not on who runs what, or when."""
    return np.random.default_rng(int(digest(key), 16))
