"""How users describe noise and populations, in Python or as text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eivppl.arguments import QUOTED, check_count, parse_call, quote_argument
from eivppl.curves.shapes import Kernel, Network, Spline
from eivppl.errors import InputError
from eivppl.model.laws.continuous import StudentT
from eivppl.model.parameters.priors import (
    Gamma,
    GammaPrecision,
    HalfNormal,
    LogNormal,
    Normal,
    Uniform,
)

MOST_COMPONENTS = 10


@dataclass(frozen=True)
class Relative:
    """Log-normal errors: the logarithm of the measurement has standard deviation `sd`.

    For small errors that is the relative error, so 2% is 0.02. Without `sd` it is estimated.
    """

    sd: Any = None


@dataclass(frozen=True)
class Asymmetric:
    """Errors quoted as value −lower +upper: two halves of normal laws that meet at the peak."""

    lower: Any
    upper: Any


@dataclass(frozen=True)
class Berkson:
    """The input is a set point, and the true input lies around it with standard deviation `sd`.

    `sd` may itself be `Relative`, `Asymmetric` or `GammaPrecision`.
    """

    sd: Any


@dataclass(frozen=True)
class Sd:
    """An sd as a formula, such as ``"0.005*x + 3e-5"`` or ``"s*y^p"``.

    The curve's inputs and outputs stand for their true values, and so do x and y if there is only
    one of each. A name that is no column is estimated, and is shared if it is used twice. It is
    positive, unless it is in an exponent.
    """

    formula: str

    def __post_init__(self) -> None:
        if not (isinstance(self.formula, str) and self.formula.strip()):
            raise InputError(f'Sd takes a formula such as "0.01*y + 2", not {self.formula!r}')


@dataclass(frozen=True)
class Mixture:
    """A population of true inputs that is learned as a mixture of Gaussians.

    Parameters
    ----------
    parts : int, optional
        How many Gaussians. By default AIC chooses from one to five.
    centre, spread : sequence of float, optional
        What the priors are scaled to: one value for each noisy input, then one for each input
        that the population depends on. By default, the mean and sd of the measurements.
    """

    parts: int | None = None
    centre: Sequence[float] | None = None
    spread: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.parts is not None:
            check_count(self.parts, "Mixture: parts", 1, MOST_COMPONENTS)


@dataclass(frozen=True)
class FixedPopulation:
    """A known population of true inputs: one Gaussian, or a mixture.

    `means` and `sds` hold a value for each part or, with several noisy inputs, a row for each
    part with a value for each input. For a `Relative` input they describe its logarithm.
    """

    means: Any
    sds: Any
    weights: Any = None


def snapshot(option: Any) -> Any:
    """Return an option that stays as it is if the user goes on to change the arrays in it."""
    if isinstance(option, Mapping):
        return {key: snapshot(value) for key, value in option.items()}
    if isinstance(option, Relative | Asymmetric | Berkson | FixedPopulation):
        return type(option)(**snapshot(vars(option)))
    return option.copy() if hasattr(option, "copy") and not isinstance(option, type) else option


OPTION_TYPES: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(Relative, Asymmetric, Berkson, Sd, StudentT, Mixture, FixedPopulation),
        *(Normal, HalfNormal, LogNormal, Gamma, Uniform, GammaPrecision),
        *(Network, Kernel, Spline),
    )
}


def parse_option(text: str) -> Any:
    """Read a number, or a call such as `Relative(0.02)`. Any other text is returned as it is.

    Text in backticks is the name of a column. The formula of an `Sd` needs no quotes.
    """
    if quoted := QUOTED.fullmatch(text):
        return quoted[1]
    try:
        return float(text)
    except ValueError:
        pass
    if text.strip().partition("(")[0] not in OPTION_TYPES or "(" not in text:
        return text
    return parse_call(quote_argument(text, "Sd"), OPTION_TYPES)
