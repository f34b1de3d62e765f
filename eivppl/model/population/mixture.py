"""Populations: the law that the true inputs are drawn from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import factorial, lgamma, log, prod

import numpy as np
from numpy.polynomial.hermite_e import hermeval

from eivppl.model.population.scale import Scale
from eivppl.numerics import mixture
from eivppl.numerics.arrays import LOG_ROOT_2PI, Array, Indices, Values
from eivppl.numerics.compiled import dense, stacked
from eivppl.numerics.gaussian import Gaussian, GaussianSum, Vector, dot
from eivppl.numerics.rows import PerRow

# Priors, in units of the measured inputs' spread.
INTERCEPT_PRIOR_SD = 2.0
SLOPE_PRIOR_SD = 2.0
WEIGHT_CONCENTRATION = 4.0


def term_column(term: tuple[int, ...], factors: Sequence[Array]) -> Array:
    """Return a product of standardised factors. Powers are Hermite's, which keeps it standard."""
    powers = Counter(term).items()
    return np.prod(
        [hermeval(factors[i], np.eye(k + 1)[k]) / factorial(k) ** 0.5 for i, k in powers], axis=0
    )


@dataclass(frozen=True, eq=False)
class Population(PerRow):
    """A Gaussian mixture over some of the noisy inputs. Over none of them, it is flat.

    Each component is a chain of regressions: a standardised input v = offset + gain × z is normal
    about a linear function of the covariates and of the inputs before it. That gives any
    covariance matrix with no constraint to keep. The parameters are, for each component and each
    input, the intercept, the slopes and the log sd; then the log ratio of each weight to the last.

    Attributes
    ----------
    inputs : tuple of int
        Which of the noisy inputs it covers.
    centre, spread : tuple of float
        What those inputs, the exact inputs and then any error bars were standardised by.
    exact : int
        How many exact inputs there are. They come first among the covariates.
    terms : tuple
        The other covariates. Each is a product of exact inputs and logs of error bars, by position.
    scales : tuple
        For each input, its `Scale` if it has one. `centre` and `spread` are then on that scale.
    known : list of float, optional
        The parameters, if the user fixed them.
    has_prior : bool
        False makes the parameters' prior flat.
    """

    inputs: tuple[int, ...] = ()
    offsets: tuple[Array, ...] = ()
    gains: tuple[Values, ...] = ()
    covariates: tuple[Array, ...] = ()
    centre: tuple[float, ...] = ()
    spread: tuple[float, ...] = ()
    components: int = 1
    known: list[float] | None = None
    has_prior: bool = True
    exact: int = 0
    terms: tuple[tuple[int, ...], ...] = ()
    scales: tuple[Scale | None, ...] = ()
    rowless = "regressions", "component_size", "size", "log_unit"

    @cached_property
    def regressions(self) -> list[list[slice]]:
        """Where each component's and input's coefficients lie. The log sd follows them."""
        layout, start = [], 0
        for _ in range(self.components):
            row = []
            for i in range(len(self.inputs)):
                row.append(slice(start, start + 1 + len(self.covariates) + i))
                start = row[-1].stop + 1
            layout.append(row)
        return layout

    @cached_property
    def component_size(self) -> int:
        return self.regressions[0][-1].stop + 1 if self.inputs else 0

    @cached_property
    def size(self) -> int:
        """The number of estimated parameters."""
        return 0 if self.known is not None else self.components * (self.component_size + 1) - 1

    @cached_property
    def log_unit(self) -> float:
        """The log density of a standard normal at 0, in the inputs' units."""
        return -sum(log(spread) + LOG_ROOT_2PI for spread in self.spread[: len(self.inputs)])

    def of_rows(self, columns: Sequence[Array], scales: Sequence[Values]) -> "Population":
        """Return the population for rows with these columns, in the order of `centre`."""
        standard = [(v - c) / s for v, c, s in zip(columns, self.centre, self.spread, strict=False)]
        factors = standard[len(self.inputs) :]
        return replace(
            self,
            offsets=tuple(standard[: len(self.inputs)]),
            gains=tuple(scale / s for scale, s in zip(scales, self.spread, strict=False)),
            covariates=(*factors[: self.exact], *(term_column(t, factors) for t in self.terms)),
        )

    def complete(self, parameters: Array) -> Array:
        return parameters if self.known is None else np.array(self.known)

    def log_weights(self, parameters: Array) -> list[Values]:
        if self.components == 1:
            return [0.0]
        ratios = parameters[1 - self.components :]
        normaliser = np.log1p(np.exp(ratios).sum(axis=0))
        return [*(ratios - normaliser), -normaliser]

    def standardise(self, z: Vector) -> list[Array]:
        return [z[index] * self.gains[i] + self.offsets[i] for i, index in enumerate(self.inputs)]

    def _predicted(self, coefficients: Array, earlier: Sequence[Values]) -> Values:
        if len(coefficients) == 1:
            return coefficients[0]
        return coefficients[0] + dot(coefficients[1:], [*self.covariates, *earlier])

    def component_terms(self, v: Sequence[Array], parameters: Array) -> tuple[Array, Array]:
        """Return each component's weighted log density, and its standardised residuals.

        They are (components, *points) and (components, inputs, *points), where the points are
        the standardised inputs `v` broadcast against the later axes of `parameters`.
        """
        batch = parameters.shape[1:]
        shape = v[0].shape
        if batch or len(v) > 1 or self.covariates:
            shape = np.broadcast_shapes(batch, *(a.shape for a in (*v, *self.covariates)))
        # The kernel takes the axes before those along which the parameters vary, those, the rest.
        varying = [i for i, n in enumerate(batch, len(shape) - len(batch)) if n > 1]
        first = last = max(len(shape) - 1, 0) if self.covariates else 0
        if varying:
            first, last = varying[0], varying[-1] + 1
            parameters = parameters.reshape(-1, *batch[first - len(shape) :][: last - first])
            parameters = dense(parameters, (len(parameters), *shape[first:last]))
        sizes = prod(shape[:first]), prod(shape[first:last]), prod(shape[last:])
        # Covariates that vary along the first axes are spelled out along them.
        spelled = (
            shape if any(c.ndim > len(shape) - first for c in self.covariates) else shape[first:]
        )
        covariates = stacked(self.covariates, spelled)
        terms, residuals = mixture.component_terms(
            stacked(v, shape).reshape(len(v), *sizes),
            covariates.reshape(
                len(covariates), sizes[0] if spelled is shape and first else 1, *sizes[1:]
            ),
            np.array(parameters).reshape(-1, sizes[1]),
            self.components,
            self.log_unit,
        )
        return terms.reshape(-1, *shape), residuals.reshape(-1, len(v), *shape)

    def shares(self, z: Vector, parameters: Array) -> Array:
        """Return each component's share of the density at z, (components, *points)."""
        return self.decomposed(self.standardise(z), parameters)[1]

    def decomposed(self, v: Sequence[Array], parameters: Array) -> tuple[Array, Array, Array]:
        """Return the log density at standardised inputs, the `shares`, and the residuals."""
        terms, residuals = self.component_terms(v, self.complete(parameters))
        if self.components == 1:
            return terms[0], np.ones(terms.shape), residuals
        density = mixture.into_shares(terms.reshape(len(terms), -1))
        return density.reshape(terms.shape[1:]), terms, residuals

    def log_density(self, z: Vector, parameters: Array) -> Values:
        """Return the log density of the true inputs, per unit of their working scale."""
        return self.decomposed(self.standardise(z), parameters)[0] if self.inputs else 0.0

    @property
    def is_learned_mixture(self) -> bool:
        return self.components > 1 and self.size > 0

    @cached_property
    def log_sds(self) -> Indices:
        """Where the log sds lie, (components, inputs)."""
        return np.array([[where.stop for where in component] for component in self.regressions])

    def times_gaussian(
        self, parameters: Array, precisions: Sequence[Values], log_height: Values
    ) -> GaussianSum:
        """Return the population times exp(log_height − ½ Σ precision z²), as Gaussians in z."""
        return GaussianSum.of(self.stacked_times_gaussian(parameters, precisions, log_height))

    def stacked_times_gaussian(
        self, parameters: Array, precisions: Sequence[Values], log_height: Values
    ) -> Gaussian:
        """Return the same with the components along a first axis."""
        parameters, count = self.complete(parameters), self.components
        batch, first_slope = parameters.shape[1:], 1 + len(self.covariates)
        rank = max(len(batch), 1, *map(np.ndim, (*precisions, log_height)))
        shape = count, *(1,) * (rank - len(batch)), *batch
        own = parameters[: count * self.component_size].reshape(count, self.component_size, *batch)
        own = own.swapaxes(0, 1).reshape(self.component_size, *shape)
        precision = [[*[0.0] * i, value] for i, value in enumerate(precisions)]
        pull: list[Values] = [0.0] * len(precisions)
        constant = log_height + self.log_unit + np.zeros(shape)
        if count > 1:
            constant = constant + np.reshape(self.log_weights(parameters), shape)
        for i, where in enumerate(self.regressions[0]):
            coefficients, log_sd = own[where], own[where.stop]
            inverse_sd = np.exp(-log_sd)
            at_zero = (self.offsets[i] - self._predicted(coefficients, self.offsets)) * inverse_sd
            signs = [*(-coefficients[first_slope:]), 1.0]
            slopes = [sign * inverse_sd * self.gains[j] for j, sign in enumerate(signs)]
            constant = constant - log_sd - 0.5 * at_zero**2
            for j, slope in enumerate(slopes):
                row = self.inputs[j]
                pull[row] = pull[row] - at_zero * slope
                for column, other in zip(self.inputs, slopes[: j + 1], strict=False):
                    precision[row][column] = precision[row][column] + slope * other
        return Gaussian.from_quadratic(precision, pull, constant)

    def simulate(self, parameters: Array, rows: int, rng: np.random.Generator) -> list[Array]:
        """Draw true inputs on their working scale, one for each row's covariates."""
        parameters = self.complete(parameters)
        chosen = rng.choice(self.components, rows, p=np.exp(self.log_weights(parameters)))
        own = (
            parameters[: self.components * self.component_size]
            .reshape(self.components, -1)[chosen]
            .T
        )
        v: list[Array] = []
        for where in self.regressions[0]:
            v.append(rng.normal(self._predicted(own[where], v), np.exp(own[where.stop])))
        drawn = [self.centre[i] + self.spread[i] * value for i, value in enumerate(v)]
        return [s.inverse(u) if s else u for u, s in zip(drawn, self.scales, strict=True)]

    def marginals(self, parameters: Array) -> tuple[Array, Array, Array]:
        """Return weights (components, ...), and means and sds (components, inputs, ...).

        They are on the inputs' working scale, and take in the spread of the covariates.
        """
        parameters = self.complete(parameters)
        exact, count = len(self.covariates), len(self.inputs)
        means, sds = [], []
        for component in self.regressions:
            centres: list[Values] = [column.mean() for column in self.covariates]
            loadings: list[list[Values]] = [[*row, *[0.0] * count] for row in self._covariate_root]
            for i, where in enumerate(component, exact):
                slopes = parameters[where][1:]
                centres.append(parameters[where.start] + dot(slopes, centres))
                loadings.append(
                    [dot(slopes, [row[j] for row in loadings]) for j in range(exact + count)]
                )
                loadings[i][i] = np.exp(parameters[where.stop])
            own = zip(self.centre, self.spread, centres[exact:], loadings[exact:], strict=False)
            mean, sd = zip(*((c + s * m, s * dot(r, r) ** 0.5) for c, s, m, r in own), strict=True)
            means.append(mean)
            sds.append(sd)
        weights = np.exp([value + 0 * parameters[0] for value in self.log_weights(parameters)])
        return weights, np.array(means), np.array(sds)

    @cached_property
    def _covariate_root(self) -> Array:
        if not self.covariates:
            return np.empty((0, 0))
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(self.covariates, bias=True)))
        return np.asarray(axes * np.sqrt(variances.clip(0)))

    def ordered(self, parameters: Array) -> Array:
        """Renumber the components by their first intercept. `parameters` is (size, ...)."""
        if not self.is_learned_mixture:
            return parameters
        batch = parameters.shape[1:]
        blocks = parameters[: 1 - self.components].reshape(
            self.components, self.component_size, *batch
        )
        order = np.argsort(blocks[:, 0], axis=0)
        logs = np.take_along_axis(np.array(self.log_weights(parameters)), order, axis=0)
        blocks = np.take_along_axis(blocks, order[:, None], axis=0)
        return np.concatenate([blocks.reshape(-1, *batch), logs[:-1] - logs[-1]])

    @cached_property
    def normal_priors(self) -> tuple[Array, Array]:
        """The means and sds of the normal priors on all but the weights."""
        # The components of a mixture are narrower than the whole, and must not shrink onto one row.
        log_sd = (0.0, 1.5) if self.components == 1 else (-0.7 * log(self.components), 0.75)
        pairs = []
        for where in self.regressions[0] * self.components:
            slopes = [(0.0, SLOPE_PRIOR_SD)] * (where.stop - where.start - 1)
            pairs += [(0.0, INTERCEPT_PRIOR_SD), *slopes, log_sd]
        means, sds = np.array(pairs).T.copy()
        return means, sds

    @cached_property
    def _prior_constant(self) -> float:
        alpha, count = WEIGHT_CONCENTRATION, self.components
        normal = float(np.log(self.normal_priors[1]).sum()) + LOG_ROOT_2PI * (self.size + 1 - count)
        return lgamma(count * alpha) - count * lgamma(alpha) - normal

    def prior_terms(self, parameters: Array, curved: bool = True) -> tuple[Values, Array, Array]:
        """Return the log prior of parameters (size, ...), as a density in those coordinates.

        Its gradient (..., size) follows, and if `curved` minus its Hessian (..., size, size).
        """
        batch, size = parameters.shape[1:], self.size
        if not (size and self.has_prior):
            return 0.0, np.zeros((*batch, size)), np.zeros((*batch, size, size) if curved else 0)
        flat = parameters.reshape(size, -1).T.copy()
        values, gradient, curvature = mixture.log_prior(
            flat, *self.normal_priors, WEIGHT_CONCENTRATION, curved
        )
        curvature = curvature.reshape(*batch, size, size) if curved else curvature
        return (
            values.reshape(batch) + self._prior_constant,
            gradient.reshape(*batch, size),
            curvature,
        )

    def log_prior(self, parameters: Array) -> Values:
        return self.prior_terms(parameters, curved=False)[0]

    def draw_prior(self, rng: np.random.Generator) -> Array:
        if not self.size:
            return np.empty(0)
        logs = np.log(rng.dirichlet([WEIGHT_CONCENTRATION] * self.components))
        return np.concatenate([rng.normal(*self.normal_priors), logs[:-1] - logs[-1]])
