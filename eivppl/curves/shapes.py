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
    hidden : int, optional
        The number of hidden units, at most 200. Several outputs share them. By default there are
        6, rising to 10 with the rows.
    weight_sd : float
        The sd of the normal prior on every weight, with inputs and outputs standardised.
    """

    hidden: int | None = None
    weight_sd: float = 5.0

    def __post_init__(self) -> None:
        if self.hidden is not None:
            _set_count(self, "hidden", 1)
        _set_positive(self, "weight_sd")


@dataclass(frozen=True)
class Kernel:
    """A constant plus Gaussian kernels: α₀ + Σ αₖ·exp(−|x − cₖ|² / (2·width²)).

    Parameters
    ----------
    centres : int, optional
        The number of kernels, at most 200. They are spread evenly over the data. By default
        there are ample for the rows.
    width : float, optional
        In the units of the inputs. By default the distance over which the curve varies is learned,
        unless `weight_sd` is stated: the width is then the distance between neighbouring centres.
    weight_sd : float, optional
        The sd of the normal prior on every α, with outputs standardised. By default it is learned.
    """

    centres: int | None = None
    width: float | None = None
    weight_sd: float | None = None

    def __post_init__(self) -> None:
        if self.centres is not None:
            _set_count(self, "centres", 2)
        for name in ("width", "weight_sd"):
            if getattr(self, name) is not None:
                _set_positive(self, name)


@dataclass(frozen=True)
class Spline:
    """A natural cubic spline, straight beyond the data. With several inputs, a sum of them.

    Parameters
    ----------
    knots : int, optional
        The number of knots for each input, at most 200, at its quantiles from end to end. By
        default there are ample for the rows.
    weight_sd : float, optional
        The prior sd of the slope and of the smoothest bend, with inputs and outputs
        standardised. Rougher bends get less, as under a penalty on ∫f″². By default the strength
        of that penalty is learned, for each input and output.
    """

    knots: int | None = None
    weight_sd: float | None = None

    def __post_init__(self) -> None:
        if self.knots is not None:
            _set_count(self, "knots", 3)
        if self.weight_sd is not None:
            _set_positive(self, "weight_sd")


type Shape = Network | Kernel | Spline
SHAPES: dict[str, type[Shape]] = {kind.__name__: kind for kind in (Network, Kernel, Spline)}


def ample_size(rows: float) -> int:
    """Return enough knots or centres that the prior, and not their number, sets the smoothness.

    The size that a twice differentiable curve calls for grows as the fifth root of the rows.
    """
    return round(max(min(8 * math.pow(rows, 0.2), rows / 3, 50), 8))


def ample_units(rows: float) -> int:
    """Return a network's default size. A unit has three weights, and its time grows steeply."""
    return min(max(math.ceil(ample_size(rows) / 3), 6), 10)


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
