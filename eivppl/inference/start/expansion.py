"""The curve expanded at the measured inputs, which sets the scales of priors, steps and starts."""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from eivppl.model.jumps import beside_jumps, blurred
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.parameters.priors import Prior
from eivppl.model.parameters.valley import Rows, Valley
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array, finite_or, median
from eivppl.numerics.qr import compressed, standard_axes

# The median of a squared standard normal, and the sds beyond which a row may be set aside as wild.
MEDIAN_SQUARE, WILD = 0.455, 4.0


class Expansion:
    """A model's rows at one θ. Wild rows, and those where the curve is undefined, have no weight.

    Attributes
    ----------
    residuals, carried, stated, usable : array
        Of shape (outputs, rows): y − f, the variance that input noise carries into it, the
        variance of the output noise (at level 1 if that is estimated), and whether the row counts.
    """

    def __init__(self, model: Model, theta: Array) -> None:
        self.model, self.theta, channels = model, theta, model.outputs.channels
        z = np.zeros((len(model.inputs), model.rows))
        if model.curve.has_blurred_jumps:
            z[0] = beside_jumps(model.curve, theta)
        f, jacobian = model.curve.jacobian(z, theta)
        self.jacobian = finite_or(jacobian, 0.0)
        slopes = finite_or(model.curve.slopes(z, theta)[1], 0.0)
        self.carried = np.einsum("jin,jin->jn", slopes, slopes)
        if model.curve.has_blurred_jumps:
            in_theta, variance = blurred(model.curve, theta)
            self.jacobian, self.carried = self.jacobian + in_theta, self.carried + variance
        self.spreads = np.array([channel.spread for channel in channels])
        self.usable = np.isfinite(f)
        self.residuals, self.stated = np.empty((2, *f.shape))
        for j, channel in enumerate(channels):
            location, self.stated[j] = channel.rough_location()
            self.residuals[j] = location - f[j]
            if channel.present is not None:
                self.usable[j] &= channel.present
        if wild := [j for j, channel in enumerate(channels) if channel.wild]:
            self.usable[wild] &= np.abs([self._standardised(j) for j in wild]) < WILD
        self.residuals[~self.usable] = 0.0

    def outlying(self) -> Array:
        """Return the residuals in sds that a few wild rows have no part in."""
        return self._outlying

    @cached_property
    def _outlying(self) -> Array:
        return np.array([self._standardised(j) for j in range(len(self.residuals))])

    def _standardised(self, j: int) -> Array:
        channel, standard = self.model.outputs.channels[j], np.zeros(self.model.rows)
        used = self.usable[j] if channel.side is None else self.usable[j] & (channel.side == 0)
        rows = slice(None) if used.all() else used
        residuals, stated = self.residuals[j, rows], self.stated[j, rows]
        if len(residuals):
            squares = residuals**2 / MEDIAN_SQUARE
            if channel.level:
                stated = 0.1 * (median(squares) + (1e-9 * self.spreads[j]) ** 2)
            variances = self.carried[j, rows] + stated
            variances += max(median(squares - variances), 0.0)
            standard[rows] = residuals / np.sqrt(variances)
        return standard

    def noise_scale(self) -> float:
        """Return the factor on all the sds at which the chi-square would be as expected."""
        freedom = max(self.usable.sum() - len(self.theta), 1)
        return max(float(np.sqrt(np.sum(self.residuals**2 / self.variances) / freedom)), 1e-8)

    def excess(self, output: int) -> tuple[float, float]:
        """Return the mean squared residual, and the part that input noise does not explain."""
        return self._excesses[output]

    @cached_property
    def _excesses(self) -> list[tuple[float, float]]:
        excesses = []
        for j, (usable, residuals) in enumerate(zip(self.usable, self.residuals, strict=True)):
            count = int(np.count_nonzero(usable))
            freedom = max(count - len(self.theta) / len(self.usable), 1)
            squares = max(float(residuals @ residuals) / freedom, (1e-9 * self.spreads[j]) ** 2)
            excesses.append((squares, squares - float(self.carried[j] @ usable) / max(count, 1)))
        return excesses

    @cached_property
    def _mean_stated(self) -> list[float]:
        return list(self.stated.sum(axis=1) / self.model.rows)

    @cached_property
    def variances(self) -> Array:
        """Each residual's variance, with an unknown sy taken from the residuals."""
        variances = self.carried + self.stated
        for j, channel in enumerate(self.model.outputs.channels):
            if channel.level:
                squares, left = self.excess(j)
                variances[j] = self.carried[j] + max(left, 0.1 * squares)
        return np.asarray(variances)

    def levels(self, model: Model) -> dict[str, float]:
        """Return a start for each noise level of a model of these rows."""
        starts = model.input_levels
        starts |= {n: v for c in model.channels for f in c.formulas for n, v in f.starts.items()}
        for j, channel in enumerate(model.outputs.channels):
            squares, left = self.excess(j)
            pooled = channel.pooled_level if channel.level else 1.0
            if channel.level:
                starts[channel.level] = pooled or np.sqrt(max(left, 0.15 * squares))
            stated = self._mean_stated[j] * (pooled or 0.0) ** 2
            if channel.scatter:
                starts[channel.scatter] = np.sqrt(max(left - stated, 0.1 * squares))
            if channel.growth:
                size, power = channel.growth.coefficients
                starts |= {size: 1.5 * np.sqrt(max(left - stated, 0.1 * squares)), power: 1.0}
            if channel.wild:
                starts[channel.wild.odds] = min((1 + np.sum(~self.usable[j])) / model.rows, 0.05)
            starts |= {name: prior.typical for name, prior in channel.shape_priors.items()}
        return starts

    @cached_property
    def _in_errors(self) -> Array:
        """A square Jacobian with the information that the rows have about θ."""
        least = np.vecdot(self.residuals, self.residuals)[:, None] / (4 * self.model.rows)
        return compressed(self.jacobian, self.usable / np.sqrt(np.maximum(self.variances, least)))

    @cached_property
    def _in_spreads(self) -> Array:
        """The same if each output's noise were as large as its spread."""
        return compressed(self.jacobian, self.usable / self.spreads[:, None])

    @cached_property
    def _rows(self) -> Rows:
        return Rows(self.model, self.theta)

    def valley(self, priors: Mapping[str, Prior]) -> Valley:
        """Return the valley through θ, with θ's approximate covariance under these priors."""
        curvature = [
            abs(priors[name].derivatives(value)[1]) if name in priors else 0.0
            for name, value in zip(self.model.curve.parameters, self.theta, strict=True)
        ]
        root = standard_axes(self._in_errors, finite_or(np.array(curvature), 0.0))[0]
        return Valley(self.model, self.theta, root, self._rows)

    def posterior(
        self, model: Model, priors: Mapping[str, Prior], bounds: Mapping[str, tuple[float, float]]
    ) -> Posterior:
        return Posterior(model, priors, bounds, self.valley(priors))

    def reach(self) -> Array:
        """Return how far each parameter goes, the others following, as f moves by y's sd."""
        root = standard_axes(self._in_spreads)[0]
        return np.asarray(np.sqrt(np.vecdot(root, root) * self.model.rows))

    def unidentified(self, pinned: Collection[int]) -> list[str]:
        return unidentified(self.model, self._in_spreads, pinned)


def unidentified(model: Model, jacobian: Array, pinned: Collection[int]) -> list[str]:
    """Name the parameters that can change together without changing the curve.

    They span the null space of a Jacobian of shape (parameters, points). Those in `pinned` have a
    prior from the user, which identifies them.
    """
    free = [i for i in map(model.layout.index.__getitem__, model.meaningful) if i not in pinned]
    if not free:
        return []
    jacobian = jacobian[free] if pinned else jacobian
    root, singular = standard_axes(jacobian)
    null = root[:, singular < 100 * model.curve.curve.derivative_error]
    if not null.size:
        return []
    norms = np.linalg.norm(jacobian, axis=1)
    null = null * np.where(norms > 0, norms, 1)[:, None]
    involved = (np.abs(null) > 0.05 * np.linalg.norm(null, axis=0)).any(axis=1)
    return [model.names[i] for i, flag in zip(free, involved, strict=True) if flag]
