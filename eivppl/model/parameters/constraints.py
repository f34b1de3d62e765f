"""What the user says about single quantities: priors, bounds, fixed values and start values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf, isfinite, isnan
from typing import Any

from eivppl.arguments import check_names
from eivppl.errors import InputError
from eivppl.model.parameters.priors import Prior

STATED_BY = {"sx": "sx as sx=", "sy": "sy as sy=", "nu": "nu as response=StudentT(nu)"}
ESTIMATED = "parameter or noise level that is estimated"


@dataclass(frozen=True)
class Constraints:
    """All by name and in the quantity's own units. `bounds` include the priors' supports."""

    priors: dict[str, Prior]
    flat: bool
    bounds: dict[str, tuple[float, float]]
    start: dict[str, float]


def read_fixed(given: Any, parameters: Sequence[str]) -> dict[str, float]:
    """Read the parameters that are held still."""
    for name in given if isinstance(given, Mapping) else ():
        if name in STATED_BY and name not in parameters:
            raise InputError(f"fixed is for the curve's parameters; state {STATED_BY[name]}")
    return _read_values(given, parameters, "fixed", "parameter")


def _read_values(given: Any, allowed: Sequence[str], option: str, kind: str) -> dict[str, float]:
    values = check_names(given, allowed, option, kind)
    numbers = {name: _number(value, f"{option} for {name}") for name, value in values.items()}
    for name, number in numbers.items():
        if not isfinite(number):
            raise InputError(f"{option} for {name} must be finite, not {number}")
    return numbers


def read_constraints(
    options: Mapping[str, Any],
    parameters: Sequence[str],
    levels: Sequence[str],
    noise_priors: Mapping[str, Prior],
) -> Constraints:
    """Check the options `priors`, `bounds` and `start` against the quantities of the model."""
    names = [*parameters, *levels]
    flat = isinstance(options["priors"], str) and options["priors"] == "flat"
    if not (flat or isinstance(options["priors"], Mapping | None)):
        raise InputError(f'priors must be "flat" or a dictionary, not {options["priors"]!r}')
    priors = check_names(None if flat else options["priors"], names, "priors", ESTIMATED)
    priors = {**noise_priors, **priors}
    stated = check_names(options["bounds"], names, "bounds", ESTIMATED)
    bounds = {name: _interval(pair, name) for name, pair in stated.items()}
    for name, (lower, upper) in bounds.items():
        if lower > upper:
            raise InputError(f"the bounds of {name} leave it no room: give the lower one first")
    for name, prior in priors.items():
        if not isinstance(prior, Prior):
            raise InputError(f"the prior for {name} must be such as Normal(0, 1), not {prior!r}")
        lower, upper = bounds.get(name, (-inf, inf))
        bounds[name] = max(lower, prior.support[0]), min(upper, prior.support[1])
    for name, (lower, upper) in bounds.items():
        if not max(lower, 0 if name in levels else -inf) < upper:
            raise InputError(
                f"the bounds and prior of {name} leave it no room. To hold it still, use fixed=."
            )
    start = _read_values(options["start"], names, "start", ESTIMATED)
    for name, value in start.items():
        lower, upper = bounds.get(name, (-inf, inf))
        if not lower <= value <= upper or (name in levels and value <= 0):
            raise InputError(f"the start for {name}, {value:g}, is outside its bounds")
    return Constraints(priors, flat, bounds, start)


def _interval(pair: Any, name: str) -> tuple[float, float]:
    if isinstance(pair, str | set | Mapping) or not hasattr(pair, "__len__") or len(pair) != 2:
        raise InputError(f"the bounds of {name} must be (lower, upper), with None for no bound")
    lower, upper = pair
    what = f"a bound of {name}"
    return (
        -inf if lower is None else _number(lower, what),
        inf if upper is None else _number(upper, what),
    )


def _number(value: Any, what: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be a number, not {value!r}") from None
    if isnan(number):
        raise InputError(f"{what} must be a number, not NaN")
    return number
