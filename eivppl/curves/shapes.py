"""Curves of unknown shape, as the user states them. Each is bound to the data before a fit."""

import math
from dataclasses import dataclass
from numbers import Real

from eivppl.arguments import check_count
from eivppl.errors import InputError

MAX_UNITS = 200


@dataclass(frozen=True)
class Network:
    """A network with one hidden layer: α₀ + Σ αₗ·sigmoid(βₗ·x + γₗ), Snoussi's eq. 2.

    Parameters
    ----------
    hidden : int
        The number of hidden units, at most 200. Several outputs share them.
    weight_sd : float
        The sd of the normal prior on every weight, with inputs and outputs standardised.
    """

    hidden: int = 6
    weight_sd: float = 5.0

    def __post_init__(self) -> None:
        _set_count(self, "hidden", 1)
        _set_positive(self, "weight_sd")


@dataclass(frozen=True)
class Kernel:
    """A constant plus Gaussian kernels: α₀ + Σ αₖ·exp(−|x − cₖ|² / (2·width²)).

    Parameters
    ----------
    centres : int
        The number of kernels, at most 200. They are spread evenly over the data.
    width : float, optional
        In the units of the inputs. By default, the distance between neighbouring centres.
    weight_sd : float
        The sd of the normal prior on every α, with outputs standardised.
    """

    centres: int = 10
    width: float | None = None
    weight_sd: float = 2.0

    def __post_init__(self) -> None:
        _set_count(self, "centres", 2)
        _set_positive(self, "weight_sd")
        if self.width is not None:
            _set_positive(self, "width")


@dataclass(frozen=True)
class Spline:
    """A natural cubic spline, straight beyond the data. With several inputs, a sum of them.

    Parameters
    ----------
    knots : int
        The number of knots for each input, at most 200, at its quantiles from end to end.
    weight_sd : float
        The prior sd of the slope and of the smoothest bend, with inputs and outputs
        standardised. Rougher bends get less, as under a penalty on ∫f″².
    """

    knots: int = 8
    weight_sd: float = 5.0

    def __post_init__(self) -> None:
        _set_count(self, "knots", 3)
        _set_positive(self, "weight_sd")


type Shape = Network | Kernel | Spline
SHAPES: dict[str, type[Shape]] = {kind.__name__: kind for kind in (Network, Kernel, Spline)}


def _set_count(shape: Shape, name: str, least: int) -> None:
    what = f"{type(shape).__name__}'s {name}"
    object.__setattr__(shape, name, check_count(getattr(shape, name), what, least, MAX_UNITS))


def _set_positive(shape: Shape, name: str) -> None:
    value = getattr(shape, name)
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(
            f"{type(shape).__name__}'s {name} must be a positive number, not {value!r}."
        )
    object.__setattr__(shape, name, float(value))
