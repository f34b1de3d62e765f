"""The curve as the engines see it: a function of standardised offsets and free parameters."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from eivppl.curves.base import Curve
from eivppl.model.population.scale import Warp
from eivppl.numerics.arrays import Array, Values
from eivppl.numerics.gaussian import Vector
from eivppl.numerics.rows import PerRow


@dataclass
class Tally:
    """How many points the curve was evaluated at. Derivatives at a point count with it."""

    count: int = 0


@dataclass(frozen=True, eq=False)
class LatentCurve(PerRow):
    """f at x* = centre + scale × z, on the scale on which the outputs' noise acts.

    Working in z makes every engine blind to units and origins. It also makes an exact value
    among noisy ones no special case: its scale is 0, and its z integrates to 1.

    Attributes
    ----------
    centres : tuple of array
        Each input as measured; its logarithm if its errors are relative.
    noisy : tuple of int
        The inputs that have a z. `scales` and `log_inputs` hold an entry for each of these.
    fixed : dict
        Values of the parameters that are not estimated.
    warps : tuple
        For each noisy input, if any has a population on a scale of its own, what z stands for.
    """

    curve: Curve
    centres: tuple[Array, ...]
    noisy: tuple[int, ...]
    scales: tuple[Values, ...]
    log_inputs: tuple[bool, ...]
    log_outputs: tuple[bool, ...]
    fixed: dict[str, float]
    tally: Tally = field(default_factory=Tally)
    warps: tuple[Warp | None, ...] = ()
    rowless = "parameters", "free", "is_linear"

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return tuple(name for name in self.curve.parameters if name not in self.fixed)

    @cached_property
    def free(self) -> list[int]:
        return [self.curve.parameters.index(name) for name in self.parameters]

    @property
    def flexible_features(self) -> bool:
        """Whether some free weights are neither identified nor linear, as in a network."""
        return not (self.curve.identified or set(self.free) <= set(self.curve.linear))

    @property
    def has_blurred_jumps(self) -> bool:
        """Whether there may be jumps to integrate across, which takes a single noisy input."""
        return self.curve.may_jump and len(self.noisy) == 1

    @cached_property
    def is_linear(self) -> bool:
        """Whether f has no second derivatives in the free parameters."""
        return set(self.free) <= set(self.curve.linear) and True not in self.log_outputs

    def bends(self, z: Vector, theta: Array, pulls: Array) -> Array | None:
        """Return Σ pulls × ∂²f/∂θ² at one θ, if the curve has a formula for it."""
        if type(self.curve).bends is Curve.bends or True in self.log_outputs or theta.ndim > 1:
            return None
        bends = self.curve.bends(self.inputs(z), np.array(self.whole(theta)), pulls)
        return None if bends is None else bends[np.ix_(self.free, self.free)]

    def inputs(self, z: Vector) -> list[Array]:
        """Return all the true inputs, in the data's units."""
        x = list(self.centres)
        for i, index in enumerate(self.noisy):
            warp = self.warps[i] if self.warps else None
            working = (warp.offset(z[i]) if warp else z[i]) * self.scales[i] + x[index]
            x[index] = np.exp(working) if self.log_inputs[i] else working
        return x

    def whole(self, theta: Vector) -> Vector:
        """Add the fixed parameters to the free ones."""
        if not self.fixed:
            return [theta[i] for i in range(len(theta))]
        values = self.fixed | dict(zip(self.parameters, theta, strict=True))
        return [np.asarray(values[name]) for name in self.curve.parameters]

    def value(self, z: Vector, theta: Vector) -> Array:
        """Return f, of shape (outputs, *shape)."""
        return self._finish(self.curve.value(self.inputs(z), self.whole(theta)))

    def jacobian(self, z: Vector, theta: Vector) -> tuple[Array, Array]:
        """Return f and ∂f/∂θ, the latter of shape (outputs, free parameters, *shape)."""
        f, jacobian = self.curve.jacobian(self.inputs(z), self.whole(theta))
        return self._finish(f), self._chained(f, jacobian[:, self.free] if self.fixed else jacobian)

    def slopes(self, z: Vector, theta: Vector) -> tuple[Array, Array]:
        """Return f and ∂f/∂z, the latter of shape (outputs, noisy inputs, *shape)."""
        if not self.noisy:
            f = self.value(z, theta)
            return f, np.empty((len(f), 0, *f.shape[1:]))
        x = self.inputs(z)
        f, slopes = self.curve.slopes(x, self.whole(theta), self.noisy)
        scaled = np.empty(slopes.shape)
        for i, index in enumerate(self.noisy):
            gain = self.scales[i] * x[index] if self.log_inputs[i] else self.scales[i]
            if warp := self.warps[i] if self.warps else None:
                gain = gain * warp.stretch(z[i])
            np.multiply(slopes[:, i], gain, out=scaled[:, i])
        return self._finish(f), self._chained(f, scaled)

    def _finish(self, f: Array) -> Array:
        self.tally.count += f.size // len(f)
        if True not in self.log_outputs:
            return f
        return np.array([np.log(f[j]) if log else f[j] for j, log in enumerate(self.log_outputs)])

    def _chained(self, f: Array, derivatives: Array) -> Array:
        if True not in self.log_outputs:
            return derivatives
        return np.array(
            [derivatives[j] / (f[j] if log else 1.0) for j, log in enumerate(self.log_outputs)]
        )
