"""Methods by name."""

from dataclasses import fields
from functools import cache
from pkgutil import resolve_name
from typing import Any

from eivppl.errors import InputError
from eivppl.methods.base import Method

# Each is imported when it is asked for, which keeps a plain fit quick to start.
SAMPLERS = {
    "sem:one-step": "one_step:OneStep",
    "sem:metropolis": "metropolis:Metropolis",
    "sem:accept-reject": "accept_reject:AcceptReject",
}
METHODS = {
    "auto": "auto:Auto",
    "naive": "naive:Naive",
    "odr": "odr:ODR",
    "quadrature": "quadrature:Quadrature",
    "nuts": "nuts:NUTS",
    **dict.fromkeys(["sem", *SAMPLERS], "sem:SEM"),
    "linearised": "linearised:Linearised",
    "simex": "simex:SIMEX",
    "regression-calibration": "regression_calibration:RegressionCalibration",
}
METHOD_NAMES = tuple(METHODS)
_imported = cache(resolve_name)


def make_method(name: str | Method, **settings: Any) -> Method:
    """Return the method of this name. A sampler's settings go with SEM's: `proposal="paper"`."""
    if isinstance(name, Method):
        return name
    if isinstance(name, type) and issubclass(name, Method):
        raise InputError(f"call the class to make a method: {name.__name__}()")
    if not isinstance(name, str) or name.lower() not in METHODS:
        raise InputError(f"there is no method {name!r}; choose from {', '.join(METHODS)}")
    name = name.lower()
    kind: type[Method] = _imported(f"eivppl.methods.{METHODS[name]}")
    allowed = [field.name for field in fields(kind)]
    place = SAMPLERS.get("sem:one-step" if name == "sem" and "sampler" not in settings else name)
    sampler = _imported(f"eivppl.sem.samplers.{place}") if place else None
    own = [field.name for field in fields(sampler)] if sampler else []
    for key in settings:
        if key not in (*allowed, *own):
            choices = ", ".join([*allowed, *own]) or "none"
            raise InputError(f"{name} has no setting {key!r}; its settings are: {choices}")
    if sampler:
        chosen = {key: settings.pop(key) for key in own if key in settings}
        settings.setdefault("sampler", sampler(**chosen))
    return kind(**settings)
