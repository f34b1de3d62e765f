"""Stand-ins for a curve or a noise law that was Python code, which no file holds."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from eivppl.curves.base import Arrays, Curve
from eivppl.curves.probing import agree
from eivppl.errors import InputError
from eivppl.model.laws.base import NoiseLaw
from eivppl.model.parameters.priors import Prior

TRIAL_ERRORS = np.array([-6.0, -2.0, -0.5, 0.0, 1.0, 3.0, 8.0])


class AbsentCurve(Curve):
    """Has the saved curve's names, and explains itself when it is asked for a value."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        self.description = description
        self.label, self.identified = description["label"], description["identified"]
        self.inputs, self.parameters, self.outputs = (
            tuple(description[role]) for role in ("inputs", "parameters", "outputs")
        )

    def value(self, x: Arrays, theta: Arrays, wrt: tuple[int, ...] = ()) -> NoReturn:
        raise InputError(
            f"The curve {self.label} is Python code, which is not saved. To use it, load the fit "
            "with ev.load(path, curve=the_function)."
        )

    jacobian = slopes = value


class AbsentLaw(NoiseLaw):
    """Has what `describe_law` kept of a law, and explains itself when it is asked for more."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        self.description = description
        vars(self).update(heavy_tailed=description["heavy_tailed"])

    @property
    def name(self) -> str:
        return str(self.description["name"])

    @property
    def unknowns(self) -> Mapping[str, Prior]:
        return dict(self.description["unknowns"])

    def logpdf(self, *arguments: Any) -> NoReturn:
        raise InputError(
            f"The noise law {self.name} is Python code, which is not saved. To use it, load the "
            "fit with ev.load(path, response=the_law), or give --response module:Class."
        )

    logcdf = ppf = pymc = logpdf  # type: ignore[assignment]

    def replaced_by(self, law: Any) -> NoiseLaw:
        """Return the law that a user has passed in again, unless it is another."""
        if not isinstance(law, NoiseLaw):
            raise InputError(f"response must be an instance of {self.name}, not {law!r}")
        given, saved = describe_law(law), self.description
        if given["unknowns"] != saved["unknowns"] or not agree(given["logpdf"], saved["logpdf"]):
            raise InputError(f"This noise law gives other values than the one fitted, {self.name}.")
        return law


@np.errstate(all="ignore")
def describe_law(law: NoiseLaw) -> Mapping[str, Any]:
    """Return what a fit needs of a user's law in order to open, and to know that law again."""
    if isinstance(law, AbsentLaw):
        return law.description
    described = {name: getattr(law, name) for name in ("name", "heavy_tailed", "unknowns")}
    return described | {"logpdf": law.typical().logpdf(TRIAL_ERRORS)}
