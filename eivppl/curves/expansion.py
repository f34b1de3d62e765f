"""What networks, kernel curves and splines share: a weighted sum of features."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eivppl.curves.base import Arrays, Curve, Roughness
from eivppl.curves.program import common_shape
from eivppl.curves.shapes import Shape
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array

# The prior sd of a standardised weight that is neither stated nor learned.
WIDE_SD = 5.0


@dataclass(frozen=True)
class Scaled:
    """A column, and the centre and spread that standardise it."""

    name: str
    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, name: str, values: Array) -> "Scaled":
        present = values[np.isfinite(values)]
        if not len(present):
            raise InputError(f"The column {name!r} has no values.")
        return cls(name, float(present.mean()), float(present.std()) or 1.0)


class Expansion(Curve):
    """f = centre + spread·(α₀ + Σ αₖ·φₖ(z)) for each output, where z is x standardised.

    θ holds each output's α in turn, and then the parameters of the features themselves.

    Attributes
    ----------
    size : int
        The number of features φ.
    layout : list
        Where the features lie, as nested lists of numbers.
    mixing : array or None
        If the features are sums of plainer terms, the weights of those: (features, terms).
    """

    identified = False
    layout: Sequence[Sequence[float]] = ()
    mixing: Array | None = None

    def __init__(
        self,
        shape: Shape,
        x: Sequence[Scaled],
        y: Sequence[Scaled],
        size: int,
        inner: Sequence[str] = (),
    ) -> None:
        self.shape, self.x, self.y, self.size = shape, tuple(x), tuple(y), size
        self.weight_sd = shape.weight_sd or WIDE_SD
        self.inputs = tuple(column.name for column in x)
        self.outputs = tuple(column.name for column in y)
        suffixes = [f"_{name}" for name in self.outputs] if len(y) > 1 else [""]
        weights = [f"alpha{k}{suffix}" for suffix in suffixes for k in range(size + 1)]
        self.parameters = (*weights, *inner)
        self.linear = tuple(range(len(weights)))
        self.label = f"{', '.join(self.outputs)} ~ {shape} of {', '.join(self.inputs)}"

    @abstractmethod
    def features(self, z: list[Array], inner: Array) -> Array:
        """Return φ before any `mixing`, with the features along the first axis."""

    @abstractmethod
    def feature_slopes(self, z: list[Array], inner: Array, features: Array, index: int) -> Array:
        """Return ∂φ/∂z for one input, before any `mixing`."""

    def fill_inner_jacobian(
        self, z: list[Array], features: Array, weights: Array, jacobian: Array
    ) -> None:
        """Write ∂(Σ weights·φ)/∂inner into `jacobian`. Fixed features have nothing to write."""
        return

    def prior_sds(self) -> Array:
        return np.full(len(self.parameters), self.weight_sd)

    def spectra(self) -> dict[int, Array]:
        """Return the `Roughness.spectra` of each run of features, by the first of the run."""
        return {}

    def roughness(self) -> list[Roughness]:
        runs = self.spectra() if self.shape.weight_sd is None else {}
        return [
            Roughness(output * (self.size + 1) + 1 + first + np.arange(spectra.shape[1]), spectra)
            for output in range(len(self.y))
            for first, spectra in runs.items()
        ]

    def starts(self, count: int, rng: np.random.Generator) -> Array:
        return np.zeros((len(self.parameters), count))

    def value(self, x: Arrays, theta: Arrays) -> Array:
        z, weights, inner = self._arrange(x, theta)
        return self._value(weights, self.features(z, inner))

    def jacobian(self, x: Arrays, theta: Arrays) -> tuple[Array, Array]:
        z, weights, inner = self._arrange(x, theta)
        features = self.features(z, inner)
        value = self._value(weights, features)
        if self.mixing is not None:
            features = np.tensordot(self.mixing, features, 1)
        jacobian = np.zeros((len(self.y), len(self.parameters), *value.shape[1:]))
        for index, (column, block) in enumerate(zip(self.y, jacobian, strict=True)):
            first = index * (self.size + 1)
            block[first] = column.spread
            np.multiply(features, column.spread, out=block[first + 1 : first + 1 + self.size])
            self.fill_inner_jacobian(z, features, weights[index, 1:], block[len(self.linear) :])
        return value, jacobian

    def slopes(self, x: Arrays, theta: Arrays, wrt: tuple[int, ...]) -> tuple[Array, Array]:
        z, weights, inner = self._arrange(x, theta)
        features = self.features(z, inner)
        value = self._value(weights, features)
        slopes = np.empty((len(self.y), len(wrt), *value.shape[1:]))
        for place, index in enumerate(wrt):
            change = self.feature_slopes(z, inner, features, index)
            slopes[:, place] = _weighted(weights, change) / self.x[index].spread
        return value, slopes

    def _arrange(self, x: Arrays, theta: Arrays) -> tuple[list[Array], Array, Array]:
        """Return z, the weights in the outputs' units, and the rest of θ, all of one rank."""
        stacked = theta if isinstance(theta, np.ndarray) else np.array(np.broadcast_arrays(*theta))
        rank = len(common_shape([*x, stacked[0]]))
        stacked = stacked.reshape(len(stacked), *_padded(stacked.shape[1:], rank))
        z = [
            np.reshape((values - column.centre) / column.spread, _padded(np.shape(values), rank))
            for values, column in zip(x, self.x, strict=True)
        ]
        weights = stacked[: len(self.linear)].reshape(
            len(self.y), self.size + 1, *stacked.shape[1:]
        )
        weights = weights.astype(float)
        for column, block in zip(self.y, weights, strict=True):
            block *= column.spread
            block[0] += column.centre
        if self.mixing is not None:
            # It is far quicker to mix the weights than the terms at every point.
            mixed = np.moveaxis(np.tensordot(weights[:, 1:], self.mixing, (1, 0)), -1, 1)
            weights = np.concatenate([weights[:, :1], mixed], axis=1)
        return z, weights, stacked[len(self.linear) :]

    def _value(self, weights: Array, features: Array) -> Array:
        value: Array = weights[:, 0] + _weighted(weights, features)
        return value


def along_first_axis(values: Array, like: Array) -> Array:
    """Return a vector shaped so that it adds a first axis to `like`."""
    return values.reshape(-1, *[1] * np.ndim(like))


def _padded(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(shape)) + shape


def _weighted(weights: Array, features: Array) -> Array:
    total: Array = np.einsum("ok...,k...->o...", weights[:, 1:], features)
    return total
