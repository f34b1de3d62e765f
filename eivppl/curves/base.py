"""What every engine may ask of a curve."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from eivppl.numerics.arrays import Array, Indices

type Arrays = Sequence[Array] | Array


class Roughness(NamedTuple):
    """Parameters whose prior sds are an unknown amplitude times one of several spectra.

    Attributes
    ----------
    positions : array
        Where they are in θ.
    spectra : array
        Relative sds, of shape (alternatives, parameters).
    """

    positions: Indices
    spectra: Array


class Affine(Protocol):
    """A curve's outputs, and their derivatives in some parameters, as affine in some inputs.

    Attributes
    ----------
    uses : tuple of tuple of int
        For each output, the positions among those parameters of the ones that it depends on.
    """

    uses: tuple[tuple[int, ...], ...]

    def __call__(self, x: Arrays, theta: Arrays) -> Array:
        """Return each function's slopes and then its value, (functions, inputs + 1, *shape).

        The outputs come first, and then each one's derivatives in the parameters that it uses.
        """


class Curve(ABC):
    """A function f(x, θ) with named inputs, outputs and parameters.

    `x` holds one array per input and `theta` one per parameter. They all broadcast to a common
    `shape`, so one call serves many rows, nodes and chains. Where f is undefined it is NaN; the
    caller silences NumPy's warnings. Results are never written to, so they may be views.

    Attributes
    ----------
    label : str
        How results name the curve.
    linear : tuple of int
        Parameters in which f is jointly affine. The search for start values solves for these.
    periodic : bool
        Whether f may oscillate, so that a dense search over frequencies is worth its cost.
    may_jump : bool
        Whether f may be discontinuous in an input, so that its jumps must be looked for.
    identified : bool
        False where only the curve, and not its parameters, has a meaning.
    derivative_error : float
        The relative error of the Jacobian, below which its columns cannot be told apart.
    noise : float
        The relative error of f itself, if that is far above double precision's.
    thread_safe : bool
        Whether several threads may evaluate f at once, which cannot be assumed of a user's code.
    """

    label: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    parameters: tuple[str, ...]
    linear: tuple[int, ...] = ()
    periodic: bool = False
    may_jump: bool = False
    identified: bool = True
    derivative_error: float = 1e-15
    noise: float = 0.0
    thread_safe: bool = True

    @abstractmethod
    def value(self, x: Arrays, theta: Arrays) -> Array:
        """Return f, of shape (outputs, *shape)."""

    @abstractmethod
    def jacobian(self, x: Arrays, theta: Arrays) -> tuple[Array, Array]:
        """Return f and ∂f/∂θ, the latter of shape (outputs, parameters, *shape)."""

    @abstractmethod
    def slopes(self, x: Arrays, theta: Arrays, wrt: tuple[int, ...]) -> tuple[Array, Array]:
        """Return f and ∂f/∂x for the inputs `wrt`, the latter (outputs, len(wrt), *shape)."""

    def partials(self, x: Arrays, theta: Arrays, wrt: Sequence[int]) -> tuple[Array, Array]:
        """Return what `jacobian` does, for the parameters `wrt` alone."""
        f, jacobian = self.jacobian(x, theta)
        return f, jacobian[:, list(wrt)]

    def bends(self, x: Arrays, theta: Array, pulls: Array) -> Array | None:
        """Return Σ pulls × ∂²f/∂θ² at one θ, if that is quicker than differences of the Jacobian.

        `pulls` has the shape of f, and the result is (parameters, parameters).
        """
        return None

    def affine(self, inputs: tuple[int, ...], parameters: tuple[int, ...]) -> Affine | None:
        """Return the coefficients of f and of ∂f/∂`parameters`, if f is affine in these inputs."""
        return None

    def lenient(self) -> "Curve":
        """Return the same curve, but NaN wherever it would raise."""
        return self

    def prior_sds(self) -> Array | None:
        """Return the sds of zero-mean normal priors on θ, if the curve brings its own."""
        return None

    def roughness(self) -> list[Roughness]:
        """Return the groups of parameters for which `prior_sds` is only a first guess."""
        return []

    def starts(self, count: int, rng: np.random.Generator) -> Array | None:
        """Return start values of shape (parameters, count), if the curve knows good ones."""
        return None
