"""Methods by name."""

from dataclasses import fields
from typing import Any

from eivppl.errors import InputError
from eivppl.methods.auto import Auto
from eivppl.methods.base import Method
from eivppl.methods.linearised import Linearised
from eivppl.methods.naive import Naive
from eivppl.methods.nuts import NUTS
from eivppl.methods.odr import ODR
from eivppl.methods.quadrature import Quadrature
from eivppl.methods.regression_calibration import RegressionCalibration
from eivppl.methods.sem import SEM
from eivppl.methods.simex import SIMEX
from eivppl.sem.samplers.accept_reject import AcceptReject
from eivppl.sem.samplers.metropolis import Metropolis
from eivppl.sem.samplers.one_step import OneStep

SAMPLERS = {f"sem:{kind.name}": kind for kind in (OneStep, Metropolis, AcceptReject)}
METHODS: dict[str, type[Method]] = {
    "auto": Auto,
    "naive": Naive,
    "odr": ODR,
    "quadrature": Quadrature,
    "nuts": NUTS,
    **dict.fromkeys(["sem", *SAMPLERS], SEM),
    "linearised": Linearised,
    "simex": SIMEX,
    "regression-calibration": RegressionCalibration,
}
METHOD_NAMES = tuple(METHODS)


def make_method(name: str | Method, **settings: Any) -> Method:
    """Return the method of this name. A sampler's settings go with SEM's: `proposal="paper"`."""
    if isinstance(name, Method):
        return name
    if isinstance(name, type) and issubclass(name, Method):
        raise InputError(f"call the class to make a method: {name.__name__}()")
    if not isinstance(name, str) or name.lower() not in METHODS:
        raise InputError(f"there is no method {name!r}; choose from {', '.join(METHODS)}")
    name = name.lower()
    kind = METHODS[name]
    allowed = [field.name for field in fields(kind)]
    sampler = SAMPLERS.get("sem:one-step" if name == "sem" and "sampler" not in settings else name)
    own = [field.name for field in fields(sampler)] if sampler else []
    for key in settings:
        if key not in (*allowed, *own):
            choices = ", ".join([*allowed, *own]) or "none"
            raise InputError(f"{name} has no setting {key!r}; its settings are: {choices}")
    if sampler:
        chosen = {key: settings.pop(key) for key in own if key in settings}
        settings.setdefault("sampler", sampler(**chosen))
    return kind(**settings)
