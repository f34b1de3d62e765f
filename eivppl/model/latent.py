"""The curve as the engines see it: a function of standardised offsets and free parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import is_

import numpy as np

from eivppl.curves.base import Curve
from eivppl.model.population.scale import Warp
from eivppl.numerics.arrays import Array, Indices, Values
from eivppl.numerics.gaussian import Vector
from eivppl.numerics.rows import PerRow, sorted_rows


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

    @property
    def is_affine(self) -> bool:
        """Whether there is a z, and f is known to be affine in it."""
        plain = not any((*self.log_inputs, *self.log_outputs, *self.warps))
        return bool(plain and self.noisy and self.curve.affine(self.noisy[::-1], ()))

    def forms(self, theta: Array, in_theta: bool) -> tuple[Array, tuple[tuple[int, ...], ...]]:
        """Return an `Affine`'s coefficients in z, from the last z to the first, and its `uses`."""
        affine = self.curve.affine(self.noisy[::-1], tuple(self.free) if in_theta else ())
        assert affine is not None
        forms = affine(self.centres, self.whole(theta))
        self.tally.count += forms[0, 0].size
        for i, scale in enumerate(self.scales):
            forms[:, -2 - i] *= scale
        return forms, affine.uses

    def bends(self, z: Vector, theta: Array, pulls: Array) -> Array | None:
        """Return Σ pulls × ∂²f/∂θ² at one θ, if the curve has a formula for it."""
        if type(self.curve).bends is Curve.bends or True in self.log_outputs or theta.ndim > 1:
            return None
        bends = self.curve.bends(self.inputs(z), np.array(self.whole(theta)), pulls)
        return None if bends is None else bends[np.ix_(self.free, self.free)]

    def order(self, outputs: Sequence[Array]) -> Indices:
        """Return the rows in order of the inputs, and then of these measured outputs.

        All the models that share this curve and those outputs share one sort.
        """
        known, order = self.__dict__.get("_sorted", ((), None))
        if order is None or len(known) != len(outputs) or not all(map(is_, known, outputs)):
            order = sorted_rows([*self.centres, *reversed(outputs)])
            self.__dict__["_sorted"] = outputs, order
        return np.asarray(order)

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

    def partials(self, z: Vector, theta: Vector, wrt: list[int]) -> tuple[Array, Array]:
        """Return the same for some of the free parameters."""
        places = [self.free[i] for i in wrt]
        f, partials = self.curve.partials(self.inputs(z), self.whole(theta), places)
        return self._finish(f), self._chained(f, partials)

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
        self.tally.count += f.size // f.shape[0]
        if True not in self.log_outputs:
            return f
        return np.array([np.log(f[j]) if log else f[j] for j, log in enumerate(self.log_outputs)])

    def _chained(self, f: Array, derivatives: Array) -> Array:
        if True not in self.log_outputs:
            return derivatives
        return np.array(
            [derivatives[j] / (f[j] if log else 1.0) for j, log in enumerate(self.log_outputs)]
        )
