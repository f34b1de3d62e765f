"""The likelihood in closed form, for a curve that is affine in its noisy inputs.

Given its component of the population, a row's density is then a product of normal factors whose
residuals are affine in z: one for each reading of an input, one for each output, and one for each
of the population's regressions. So z is normal given the row and the component. Every score of the
complete data is a product of two affine forms, whose moments Louis' identity needs no nodes for.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from eivppl.model.levels import Factor, shifted
from eivppl.model.louis import THETA_STEP, Derivatives
from eivppl.model.rows import Conditional, Model
from eivppl.numerics.arrays import LOG_ROOT_2PI, Array, Indices, finite_or, total
from eivppl.numerics.compiled import dense
from eivppl.numerics.gaussian import Vector
from eivppl.numerics.linear_gaussian import condition, score_moments
from eivppl.numerics.mixture import into_shares

# How many numbers the largest arrays of a block of rows may hold between them.
BLOCK_SIZE = 400_000


def has_closed_form(model: Model) -> bool:
    """Say whether each row's density is a Gaussian mixture in z, which `LinearRows` can handle."""
    outputs = model.outputs
    # Correlated errors shift a location by an amount that no estimated sd may have a part in.
    steady = not outputs.with_inputs or (
        len(outputs.channels) == 1 and not any(c.estimated for c in model.channels)
    )
    return steady and model.curve.is_affine and all(c.gaussian for c in model.channels)


def block_rows(model: Model) -> int:
    """Return how many rows to work on at a time."""
    width, parts = len(model.inputs) + 1, model.population.components
    return max(BLOCK_SIZE // (model.size + width * (parts * width + len(model.names))), 256)


class _LevelFactor(NamedTuple):
    """A channel that has levels. `output` says which; for an input it counts back from −1.

    Attributes
    ----------
    factor : Factor
        Its `density` is only the height of the normal, which is a constant less the log sd.
    replicates : array or None
        Their log density about their mean, at the same shifts, if it depends on the levels.
    """

    output: int
    factor: Factor
    replicates: Array | None

    def curvature(self, squares: Array) -> Array:
        """Return the part of minus the Hessian that `score_moments` leaves out."""
        heights, lack = self.factor.density, 1 - squares
        density = heights @ (lack if heights.shape[1] > 1 else lack.sum(keepdims=True))
        if self.replicates is not None:
            density += self.replicates.sum(axis=1)
        return np.asarray(self.factor.weights[:, :-1] @ density)


def _level_factors(conditional: Conditional) -> Iterator[_LevelFactor]:
    model = conditional.model
    for output, channel in enumerate(model.channels, -len(model.inputs)):
        if names := channel.levels:
            at, levels = shifted(conditional, names, 1)
            joint = model.outputs.with_inputs
            law = model.outputs.at(levels, model.inputs).laws[0] if joint else channel.law(levels)
            replicated = channel.replicated and channel.estimated
            replicates = channel.log_remainder(levels) if replicated else None
            yield _LevelFactor(output, Factor(at, law.bound, {}), replicates)


def _gains(levels: list[_LevelFactor], rows: int) -> Array:
    """Return each score in a level as a multiple of the squared residual and a constant."""
    gains, stop = np.empty((sum(len(own.factor.levels) for own in levels), 2, rows)), 0
    for _, factor, replicates in levels:
        differences = factor.weights[:, -1]
        start, stop, slopes = stop, stop + len(differences), differences @ factor.density
        gains[start:stop, 0] = -slopes
        gains[start:stop, 1] = slopes if replicates is None else slopes + differences @ replicates
    return gains


class LinearRows:
    """A block's rows at fixed coordinates, (size,) or (size, draws, 1), with z integrated out.

    With `in_theta`, the curve is evaluated with the derivatives that `louis` will need.
    """

    def __init__(self, conditional: Conditional, in_theta: bool = False) -> None:
        self.conditional, self.model = conditional, conditional.model
        model, population = self.model, self.model.population
        self._batch = conditional.coordinates.shape[1:2]
        draws, inputs = self._batch[0] if self._batch else 1, len(model.inputs)
        laws = conditional.outputs.laws

        forms, self._uses = model.curve.forms(conditional.theta, in_theta)
        self._in_theta, residuals = forms[len(laws) :], forms[: len(laws)]
        self._inverse_sds = [np.sqrt(law.weight(law.observed)) for law in laws]
        self._residuals = np.empty((len(laws), inputs + 1, draws, model.rows))
        for i, tilt in enumerate(conditional.outputs.tilts[0] if model.outputs.with_inputs else ()):
            residuals[0, -2 - i] += tilt
        for j, channel in enumerate(model.outputs.channels):
            residuals[j, -1] -= channel.observed
            if channel.present is not None:
                residuals[j][..., ~channel.present] = 0.0
            form = residuals[j].reshape(inputs + 1, -1, residuals.shape[-1])
            np.multiply(form, -self._inverse_sds[j], out=self._residuals[j])
        precisions = np.empty((inputs, draws, model.rows))
        for i, law in enumerate(conditional.input_laws):
            precisions[-1 - i] = law.least_precision

        parameters = population.complete(conditional.population)
        parameters = parameters.reshape(len(parameters), 1 if population.known else draws)
        shape = (population.components, population.component_size)
        chains = parameters[: shape[0] * shape[1]].T.reshape(parameters.shape[1], *shape)
        self._chains = dense(chains, (draws, *shape))
        self._log_weights = dense(np.array(population.log_weights(parameters)).T, (draws, shape[0]))
        self._regressors = _regressors(model)
        self._shares, self._z = condition(
            precisions, self._residuals, self._regressors, self._chains, self._log_weights
        )
        self._log_integral = into_shares(self._shares.reshape(shape[0], -1)).reshape(draws, -1)

    @cached_property
    def log_likelihood(self) -> Array:
        """Each row's log p(x, y), (rows,) or (draws, rows). It is −inf where f is undefined."""
        conditional, model = self.conditional, self.model
        constant = model.population.log_unit + len(model.inputs) * LOG_ROOT_2PI
        constant += total([law.bound for law in conditional.input_laws])
        values = self._log_integral + (
            constant + conditional.outputs.bound + conditional.log_remainder
        )
        return np.asarray(np.fmax(values if self._batch else values[0], -np.inf))

    def moments(self) -> tuple[Array, Array]:
        """Return the conditional mean and sd of z, each (noisy inputs, rows)."""
        shares, z = self._shares[:, 0], self._z[0, :, ::-1]
        mean = np.einsum("kn,kin->in", shares, z[:, :, -1])
        squares = np.einsum("kien,kien->kin", z[:, :, :-1], z[:, :, :-1])
        squares += (z[:, :, -1] - mean) ** 2
        return mean, np.sqrt(np.einsum("kn,kin->in", shares, squares))

    def louis(self, basis: Array, curved: bool) -> tuple[Derivatives, Array]:
        """Return the derivatives and the twist, as `model.louis.louis` does from nodes."""
        model, layout, population = self.model, self.model.layout, self.model.population
        levels, parts = list(_level_factors(self.conditional)), population.components
        plan = _plan(
            self._uses,
            tuple((own.output, tuple(own.factor.levels.tolist())) for own in levels),
            (len(layout.names), layout.size),
            (parts, len(population.inputs), len(self._regressors)),
        )
        turn, along = _local_bases(basis.tobytes(), len(basis), self._uses)
        forms, count = self._forms(levels, turn), len(turn)
        means, squares, (second, complete) = score_moments(
            forms,
            self._regressors,
            _gains(levels, model.rows),
            self._chains[0],
            self._shares[:, 0],
            self._z[0],
            plan.scores,
            len(plan.gather),
        )

        gather = plan.gather.copy()
        gather[:count, layout.theta] = along
        if population.is_learned_mixture:
            # The score in a log ratio is an indicator less its weight, and indicators sum to 1.
            weights = np.exp(self._log_weights[0])
            gather[-parts:, 1 - parts :] -= weights[:-1]
            complete.ravel()[:: len(complete) + 1][-parts:] = model.rows * weights
        outer = means @ means.T
        information = gather.T @ (complete - second + outer) @ gather
        for own, f in zip(levels, plan.level_factors, strict=True):
            at = own.factor.levels
            information[at[:, None], at] += own.curvature(squares[f])
        metric = np.diag(np.maximum((outer @ gather * gather).sum(axis=0), 0.1 * model.rows))
        metric[layout.theta, layout.theta] = along.T @ complete[:count, :count] @ along
        twist = np.zeros((len(basis),) * 3)
        if curved and not model.curve.is_linear:
            information[layout.theta, layout.theta] -= self._bends(basis, forms[-count:], twist)
        return Derivatives(means.sum(axis=1) @ gather, information, metric), twist

    def _forms(self, levels: list[_LevelFactor], turn: Array) -> Array:
        """Return the residuals of the outputs and of the inputs with levels, and then ∂f/∂θ."""
        outputs, width, _, rows = self._residuals.shape
        readings = [own.output for own in levels if own.output < 0]
        forms = np.empty((outputs + len(readings) + len(turn), width, rows))
        forms[:outputs] = self._residuals[:, :, 0]
        for f, i in enumerate(readings, outputs):
            forms[f] = 0.0
            forms[f, -1 - i] = np.sqrt(self.conditional.input_laws[i].least_precision)
        self._standardise(self._in_theta, turn, forms[outputs + len(readings) :])
        return forms

    def _standardise(self, in_theta: Array, turn: Array, out: Array) -> None:
        """Write the forms of ∂f/∂θ along each output's own basis, in units of its sd."""
        if len(turn):
            in_theta = dense(finite_or(in_theta, 0.0), out.shape)
            np.matmul(turn, in_theta.reshape(len(turn), -1), out=out.reshape(len(turn), -1))
        for own, inverse_sd in zip(_runs(self._uses), self._inverse_sds, strict=True):
            out[own] *= inverse_sd

    def _bends(self, basis: Array, slopes: Array, twist: Array) -> Array:
        """Return Σ E[score × ∂²f/∂θ²] and fill in the twist, by differences along the basis."""
        turn, along = _local_bases(basis.tobytes(), len(basis), self._uses)
        z, residuals = self._z[0], self._residuals[:, :, 0]
        ones = np.zeros((len(z), 1, *z.shape[2:]))
        ones[:, 0, -1] = 1.0
        z = np.concatenate([z, ones], axis=1)
        second = np.einsum("kaen,kben->abn", z * self._shares[:, 0, None, None], z)
        pulls, weighted = (np.einsum("abn,tbn->tan", second, v) for v in (residuals, slopes))
        owner = np.repeat(np.arange(len(residuals)), [len(uses) for uses in self._uses])
        same, pulls = owner[:, None] == owner, pulls[owner]
        bends, change = np.empty((len(basis),) * 2), np.empty(slopes.shape)
        for i, direction in enumerate(basis.T):
            moved = self.model.curve.forms(self.conditional.theta + THETA_STEP * direction, True)[0]
            self._standardise(moved[len(residuals) :] - self._in_theta, turn / THETA_STEP, change)
            bends[i] = np.einsum("tan,tan->t", change, pulls) @ along
            products = change.reshape(len(turn), -1) @ weighted.reshape(len(turn), -1).T
            twist[i] = along.T @ (products * same) @ along
        return (bends + bends.T) / 2


def _regressors(model: Model) -> Array:
    """Return the forms of 1, the population's covariates and its standardised inputs."""
    population = model.population
    constants: Vector = (1.0, *population.covariates, *population.offsets)
    constants = constants if population.inputs else ()
    forms = np.zeros((len(constants), len(model.inputs) + 1, model.rows))
    for r, constant in enumerate(constants):
        forms[r, -1] = constant
    for r, i in enumerate(population.inputs):
        forms[r - len(population.inputs), -2 - i] = population.gains[r]
    return forms


type Uses = tuple[tuple[int, ...], ...]


@lru_cache(maxsize=64)
def _runs(uses: Uses) -> list[slice]:
    """Return where each output's derivatives lie among those of them all."""
    stops = accumulate(map(len, uses))
    return [slice(stop - len(own), stop) for own, stop in zip(uses, stops, strict=True)]


@lru_cache(maxsize=8)
def _local_bases(basis: bytes, count: int, uses: Uses) -> tuple[Array, Array]:
    """Factor the basis, so that each output has only as many directions as it has parameters.

    The first matrix takes derivatives to those directions, in which they are as well conditioned
    as along the basis. The second is orthonormal for each output, and takes sums on to the basis.
    """
    size, directions = sum(map(len, uses)), np.frombuffer(basis).reshape(count, count)
    turn, along = np.zeros((size, size)), np.zeros((size, count))
    for own, run in zip(uses, _runs(uses), strict=True):
        orthonormal, turn[run, run] = np.linalg.qr(directions[list(own)].T)
        along[run] = orthonormal.T
    return turn, along


class _Plan(NamedTuple):
    """The scores as `score_moments` takes them, and how their sums reach the coordinates.

    Attributes
    ----------
    gather : array
        Of shape (places, coordinates). The part for θ depends on the basis, and is left empty.
    level_factors : list of int
        The residual of each channel that has levels.
    """

    scores: Indices
    gather: Array
    level_factors: list[int]


@lru_cache(maxsize=64)
def _plan(
    uses: Uses,
    levels: tuple[tuple[int, tuple[int, ...]], ...],
    sizes: tuple[int, int],
    population: tuple[int, int, int],
) -> _Plan:
    """List the scores in θ, in the levels and in the population, in that order of places.

    `levels` holds each channel that has any, by its `_LevelFactor.output`, with their
    places among the coordinates. `sizes` counts θ with the levels, and all the coordinates, and
    `population` its components, its inputs and its regressors.
    """
    (named, size), (components, links, regressors) = sizes, population
    readings = sum(output < 0 for output, _ in levels)
    # The inputs come first among the channels, but their residuals follow the outputs'.
    factors = [links + (len(uses) + i if j < 0 else j) for i, (j, _) in enumerate(levels)]
    first_slope = links + len(uses) + readings
    owners = [links + j for j, own in enumerate(uses) for _ in own]
    first_regressor = first_slope + len(owners)
    scores = [(f, first_slope + t, t, 0) for t, f in enumerate(owners)]
    level_places = [place for _, places in levels for place in places]
    in_levels = [f for f, (_, places) in zip(factors, levels, strict=True) for _ in places]
    first_gain, shared = first_regressor + regressors, len(owners) + len(in_levels)
    scores += [(f, first_gain + t, len(owners) + t, 0) for t, f in enumerate(in_levels)]
    chain = [
        (f, form)
        for f in range(links if size > named else 0)
        for form in (*range(first_regressor, first_gain - links + f), f)
    ]
    scores += [(f, form, shared + t, len(chain)) for t, (f, form) in enumerate(chain)]
    gather = np.zeros((shared + components * (len(chain) + 1), size))
    gather[range(len(owners), shared), level_places] = 1.0
    gather[range(shared, shared + size - named), range(named, size)] = 1.0
    ordered = np.array(sorted(scores, key=lambda score: score[0]), np.intp).reshape(-1, 4)
    return _Plan(ordered, gather, factors)
