"""A design: how data are simulated, and what the fit is told about them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from eivppl.errors import InputError
from eivppl.files import user_path
from eivppl.model.options import parse_option
from eivppl.study.laws import AnyLaw
from eivppl.study.schema import Factors, Positive, Repeats, Section
from eivppl.study.usercode import is_reference, load, read_response

MAX_ROWS = 1_000_000
UNKNOWN = "unknown"


class Assumptions(Section):
    """Options of `Problem` for the fit, where they differ from how the data were made."""

    curve: Any = None
    sx: Any = None
    sy: Any = None
    rho: Any = None
    response: Any = None
    population: Any = None
    scatter: bool | None = None
    priors: Any = None
    bounds: dict[str, Any] | None = None
    fixed: dict[str, Any] | None = None
    start: dict[str, Any] | None = None


class Censoring(Section):
    """Detection limits. A measurement beyond one is reported as that limit."""

    below: float | None = None
    above: float | None = None


class Design(Section):
    """The curve, its true parameters, the true inputs and the noise.

    With `data`, the truth is a fit to that table, and its rows replace `n` and `population`.
    """

    curve: Any
    truth: dict[str, float] = Field(default_factory=dict)
    n: Annotated[int, Field(ge=2, le=MAX_ROWS)] | None = None
    population: dict[str, AnyLaw] = Field(default_factory=dict)
    data: Any = None
    sheet: str | None = None
    missing_codes: Any = None
    y: str | list[str] | None = None
    parameters: list[str] | None = None
    sx: Any = None
    sy: Any = None
    rho: Any = None
    response: Any = None
    replicates: dict[str, list[str]] | None = None
    group: str | None = None
    covariance: dict[str, Any] | None = None
    limit: Any = None
    scatter: Positive | None = None
    censor: dict[str, Censoring] = Field(default_factory=dict)
    missing: dict[str, Annotated[float, Field(ge=0, lt=1)]] = Field(default_factory=dict)

    fit: Assumptions = Assumptions()
    predict: bool = False
    derived: dict[str, str] = Field(default_factory=dict)
    factors: Factors = Field(default_factory=dict)
    repeats: Repeats | None = None

    def stated(self) -> dict[str, Any]:
        """Return the options of `Problem` that describe the table and its noise."""
        keys = ("y", "parameters", "sx", "sy", "rho", "response", "replicates", "group")
        stated = {key: value for key, value in self if key in (*keys, "covariance", "limit")}
        return stated | {"missing": self.missing_codes}

    def generating(self) -> dict[str, Any]:
        """Return the keys on which the simulated data depend."""
        return self.without("fit", "predict", "derived", "factors", "repeats")


def problem_options(options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Turn a spec's text into the values that `Problem` takes."""
    return {
        key: read_curve(value, folder) if key == "curve" else _read_option(key, value, folder)
        for key, value in options.items()
        if value is not None
    }


def read_curve(curve: Any, folder: Path) -> Any:
    """Return the function that `module:name` names, and any other curve as it is."""
    if not is_reference(curve):
        return curve
    function = load(curve, folder)
    if not callable(function):
        raise InputError(f"curve: {curve} is not a function.")
    return function


def _read_option(key: str, value: Any, folder: Path) -> Any:
    if key in ("y", "parameters", "replicates", "group", "limit"):
        return value
    if key == "response":
        value = read_response(value, folder)
    if isinstance(value, dict):
        return {name: _read_option(key, item, folder) for name, item in value.items()}
    if isinstance(value, list) and key == "bounds":
        return tuple(value)
    if isinstance(value, str) and key == "covariance":
        return folder / user_path(value)
    if isinstance(value, str):
        return None if value == UNKNOWN else parse_option(value)
    return value
