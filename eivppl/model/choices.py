"""What can be chosen from the data, as plain values that are saved with a fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eivppl.arguments import check_names
from eivppl.errors import InputError

NOISE_CHOICES = ("error_bars", "growth", "wild_rows")
POPULATION_CHOICES = ("scale", "covariates")

# A factor is an exact input, or the error bar of a variable: ("z",), ("z", "z"), ("sd of x",).
type Term = tuple[str, ...]


@dataclass(frozen=True)
class Choices:
    """All that sets a model apart from the one that the user stated.

    Attributes
    ----------
    components : int
        The size of a learned population's mixture.
    scatter : tuple of str
        The outputs that have intrinsic scatter.
    error_bars : dict
        For a variable whose bars are a function of its reading, that function of `v`.
    growth : dict
        For an output whose noise grows with the signal: where it is least, and the signal's span.
    wild_rows : dict
        For an output with heavy tails, the centre and the spread of its wild values.
    scale : dict
        For an input whose population lies on a log-like scale, the centre and the knee of that.
    covariates : tuple
        The terms that the population's means depend on, beyond the exact inputs themselves.
    noise_scale : float
        The factor from a first guess at the unknowns of an `Sd` to what the residuals suggest.
    smoothness : dict
        The prior sd of each weight of a flexible curve, where that was learned.
    """

    components: int = 1
    scatter: tuple[str, ...] = ()
    error_bars: Mapping[str, str] = field(default_factory=dict)
    growth: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    wild_rows: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    scale: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    covariates: tuple[Term, ...] = ()
    noise_scale: float = 1.0
    smoothness: Mapping[str, float] = field(default_factory=dict)


def bar_name(variable: str) -> str:
    return f"the error bar of {variable}"


def read_adapt(given: Any) -> frozenset[str]:
    """Return the kinds of choice that the option `adapt` leaves to the data."""
    kinds = (*NOISE_CHOICES, *POPULATION_CHOICES)
    if isinstance(given, Choices):
        return frozenset()
    stated = check_names(given, kinds, "adapt", "choice") if isinstance(given, Mapping) else None
    for value in [given] if stated is None else stated.values():
        if not isinstance(value, bool | np.bool_):
            raise InputError(
                f'adapt must be True, False or such as {{"wild_rows": False}}, not {value!r}'
            )
    return frozenset(
        kind for kind in kinds if (given if stated is None else stated.get(kind, True))
    )
