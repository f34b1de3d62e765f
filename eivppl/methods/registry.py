"""Methods by name, the default among them, and `fit`."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from importlib import import_module
from typing import Any

import numpy as np

from eivppl.arguments import Progress
from eivppl.errors import InputError
from eivppl.inference.choice.resolve import resolve
from eivppl.methods.base import Method
from eivppl.methods.linearised import Linearised
from eivppl.methods.naive import Naive
from eivppl.methods.odr import ODR
from eivppl.methods.quadrature import Quadrature
from eivppl.methods.regression_calibration import RegressionCalibration
from eivppl.methods.sem import SEM
from eivppl.methods.simex import SIMEX
from eivppl.model.problem import Problem, check_options
from eivppl.results.fit import Fit
from eivppl.sem.samplers.accept_reject import AcceptReject
from eivppl.sem.samplers.metropolis import Metropolis
from eivppl.sem.samplers.one_step import OneStep


@dataclass(frozen=True)
class Auto(Method):
    """Quadrature where its integrals pass their error check, and otherwise stochastic EM."""

    def choose(self, problem: Problem) -> Method:
        return Quadrature() if resolve(problem).exact else SEM()

    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        chosen = self.choose(problem)
        return replace(chosen.run(problem, rng, progress), method=chosen.name)


SAMPLERS = {f"sem:{kind.name}": kind for kind in (OneStep, Metropolis, AcceptReject)}
METHODS: dict[str, Callable[[], type[Method]]] = {
    "auto": lambda: Auto,
    "naive": lambda: Naive,
    "odr": lambda: ODR,
    "quadrature": lambda: Quadrature,
    "nuts": lambda: import_module("eivppl.methods.nuts").NUTS,
    **dict.fromkeys(["sem", *SAMPLERS], lambda: SEM),
    "linearised": lambda: Linearised,
    "simex": lambda: SIMEX,
    "regression-calibration": lambda: RegressionCalibration,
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
    kind = METHODS[name]()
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


def fit(
    curve: Any, data: Any, *, method: str | Method = "auto", seed: int | None = None, **options: Any
) -> Fit:
    """Fit a curve to data whose inputs are noisy too.

    Parameters
    ----------
    curve, data, **options
        As for `Problem`: `sx`, `sy`, `population`, `scatter`, `start`, `bounds`, `priors`, ...
    method : str or Method
        One of `METHOD_NAMES`, or a method with its settings, such as `Quadrature(draws=4000)`.
    seed : int, optional
        For the methods that use random numbers.

    Examples
    --------
    >>> fit("y ~ a*exp(-b*x)", "decay.csv", sx=0.05, sy=0.1).interval(0.95)["b"]  # doctest: +SKIP
    """
    check_options(options)
    chosen = make_method(method)
    return chosen.fit(Problem(curve, data, **options), seed)
