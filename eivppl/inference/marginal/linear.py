"""The likelihood in closed form, for a curve that is affine in its noisy inputs.

Given its component of the population, a row's density is then a product of normal factors whose
residuals are affine in z: one for each reading of an input, one for each output, and one for each
of the population's regressions. So z is normal given the row and the component. Every score of the
complete data is a product of two affine forms, whose moments Louis' identity needs no nodes for.
"""

from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np

from eivppl.model.laws import Law
from eivppl.model.louis import THETA_STEP, Derivatives
from eivppl.model.noise.channel import Levels
from eivppl.model.rows import LEVEL_STEP, Conditional, Model
from eivppl.numerics.arrays import LOG_ROOT_2PI, Array, Indices, finite_or, total
from eivppl.numerics.compiled import dense
from eivppl.numerics.linear_gaussian import condition, score_moments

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
            residuals[0, i] += tilt
        for j, channel in enumerate(model.outputs.channels):
            residuals[j, -1] -= channel.observed
            if channel.present is not None:
                residuals[j][..., ~channel.present] = 0.0
            form = residuals[j].reshape(inputs + 1, -1, residuals.shape[-1])
            np.multiply(form, -self._inverse_sds[j], out=self._residuals[j])
        precisions = np.empty((inputs, draws, model.rows))
        for i, law in enumerate(conditional.input_laws):
            precisions[i] = law.least_precision

        parameters = population.complete(conditional.population)
        parameters = parameters.reshape(len(parameters), 1 if population.known else draws)
        shape = (population.components, population.component_size)
        chains = parameters[: shape[0] * shape[1]].T.reshape(parameters.shape[1], *shape)
        self._chains = dense(chains, (draws, *shape))
        self._log_weights = dense(np.array(population.log_weights(parameters)).T, (draws, shape[0]))
        self._regressors = _regressors(model)
        self._log_integral, self._shares, self._z = condition(
            precisions, self._residuals, self._regressors, self._chains, self._log_weights
        )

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
        shares, z = self._shares[0], self._z[0]
        mean = np.einsum("kn,kin->in", shares, z[:, :, -1])
        squares = np.einsum("kien,kien->kin", z[:, :, :-1], z[:, :, :-1])
        squares += (z[:, :, -1] - mean) ** 2
        return mean, np.sqrt(np.einsum("kn,kin->in", shares, squares))

    def louis(self, basis: Array, curved: bool) -> tuple[Derivatives, Array]:
        """Return the derivatives and the twist, as `model.louis.louis` does from nodes."""
        model, layout, population = self.model, self.model.layout, self.model.population
        inputs, outputs, rows = len(model.inputs), len(self._residuals), model.rows
        levels = list(_level_derivatives(self.conditional))
        plan = _plan(
            self._uses,
            tuple((own.channel - inputs, own.places) for own in levels),
            (len(basis), len(layout.names), layout.size),
            (population.components, len(population.inputs), len(self._regressors)),
        )
        turn, along = _local_bases(basis.tobytes(), len(basis), self._uses)

        readings = [own.channel for own in levels if own.channel < inputs]
        forms = np.empty((outputs + len(readings) + len(turn), inputs + 1, rows))
        forms[:outputs] = self._residuals[:, :, 0]
        for f, i in enumerate(readings, outputs):
            forms[f], forms[f, i] = 0.0, np.sqrt(self.conditional.input_laws[i].least_precision)
        slopes = forms[outputs + len(readings) :]
        self._standardise(self._in_theta, turn, slopes)
        gains = np.empty((len(plan.level_places), rows))
        for own, first in zip(levels, plan.first_gains, strict=False):
            gains[first : first + len(own.places)] = own.gains
        means, squares, (second, complete) = score_moments(
            forms,
            self._regressors,
            gains,
            self._chains[0],
            self._shares[0],
            self._z[0],
            plan.scores,
            len(plan.gather),
        )

        gather, count = plan.gather.copy(), len(turn)
        gather[:count, layout.theta] = along
        outer = means @ means.T
        gradient = means.sum(axis=1) @ gather
        information = gather.T @ (complete - second + outer) @ gather
        spread = (outer @ gather * gather).sum(axis=0)
        if population.is_learned_mixture:
            # The weights are normalised, which takes each from its indicator.
            weights = np.exp(self._log_weights[0, :-1])
            ratios = slice(-len(weights), None)
            spread[ratios] += weights * (rows * weights - 2 * gradient[ratios])
            gradient[ratios] -= rows * weights
            information[ratios, ratios] += rows * (np.diag(weights) - weights[:, None] * weights)
        for own, f in zip(levels, plan.level_factors, strict=True):
            surplus = squares[f] - 1
            bends = own.bends @ surplus if own.bends.shape[1] > 1 else own.bends[:, 0] * surplus.sum()
            at = np.array(own.places)
            gradient[at] += own.remainder[: len(at)]
            bends += own.remainder[len(at) :]
            information[at[:, None], at] -= bends.reshape(len(at), -1)

        metric = np.diag(np.maximum(spread, 0.1 * rows))
        metric[layout.theta, layout.theta] = along.T @ complete[:count, :count] @ along
        twist = np.zeros((len(basis),) * 3)
        if curved and not model.curve.is_linear:
            information[layout.theta, layout.theta] -= self._bends(basis, slopes, twist)
        return Derivatives(gradient, information, metric), twist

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
        second = np.einsum("kaen,kben->abn", z * self._shares[0, :, None, None], z)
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
    constants = (1.0, *population.covariates, *population.offsets) if population.inputs else ()
    forms = np.zeros((len(constants), len(model.inputs) + 1, model.rows))
    for r, constant in enumerate(constants):
        forms[r, -1] = constant
    for r, i in enumerate(population.inputs):
        forms[r - len(population.inputs), i] = population.gains[r]
    return forms


class _LevelDerivatives(NamedTuple):
    """The derivatives in the levels of one channel, which lie at `places` in the coordinates.

    Attributes
    ----------
    gains, bends : array
        The first and second of its log sd, (levels, rows or 1) and (levels², rows or 1).
    remainder : array
        Both of those for its replicates' density, summed over the rows.
    """

    channel: int
    places: tuple[int, ...]
    gains: Array
    bends: Array
    remainder: Array


def _level_derivatives(conditional: Conditional) -> Iterator[_LevelDerivatives]:
    """Yield the derivatives for each channel that has levels, by central differences."""
    model, layout = conditional.model, conditional.model.layout
    for index, channel in enumerate(model.channels):
        if not (names := tuple(dict.fromkeys(channel.levels))):
            continue
        places, (steps, weights) = tuple(layout.index[n] for n in names), _stencil(len(names))
        moved = np.empty((len(layout.names), steps.shape[1], 1))
        moved[places, :, 0] = conditional.coordinates[places, None] + steps
        levels = {name: layout.value(name, moved) for name in names}
        in_log_sd = weights @ -_law(model, index, levels).bound
        remainder = channel.log_remainder(levels)
        remainder = weights @ remainder.sum(axis=1) if np.ndim(remainder) > 1 else 0 * weights[:, 0]
        yield _LevelDerivatives(
            index, places, in_log_sd[: len(names)], in_log_sd[len(names) :], remainder
        )


def _law(model: Model, channel: int, levels: Levels) -> Law:
    if model.outputs.with_inputs:
        return model.outputs.at(levels, model.inputs).laws[0]
    return model.channels[channel].law(levels)


@cache
def _stencil(count: int) -> tuple[Array, Array]:
    """Return steps (count, points), and weights that give a gradient and then a flat Hessian."""
    unit, pairs = np.eye(count), list(combinations(range(count), 2))
    ways = np.array([*unit, *(unit[i] + unit[j] for i, j in pairs)])
    ahead, behind, centre = np.split(np.eye(2 * len(ways) + 1), [len(ways), 2 * len(ways)])
    along = (ahead + behind - 2 * centre) / LEVEL_STEP**2
    second = unit[..., None] * along[:count]
    for both, (i, j) in zip(along[count:], pairs, strict=True):
        second[i, j] = second[j, i] = (both - along[i] - along[j]) / 2
    first = (ahead - behind)[:count] / (2 * LEVEL_STEP)
    steps = LEVEL_STEP * np.vstack([ways, -ways, np.zeros(count)]).T
    return steps, np.vstack([first, *second])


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
    level_factors, first_gains : list of int
        For each channel that has levels, its residual and the first of its gains.
    """

    scores: Indices
    gather: Array
    level_factors: list[int]
    first_gains: list[int]
    level_places: list[int]


@lru_cache(maxsize=64)
def _plan(
    uses: Uses,
    levels: tuple[tuple[int, tuple[int, ...]], ...],
    sizes: tuple[int, int, int],
    population: tuple[int, int, int],
) -> _Plan:
    """List the scores in θ, in the levels and in the population, in that order of places.

    `levels` holds each channel that has any, by its output (negative for an input), with their
    places among the coordinates. `sizes` counts θ, θ with the levels, and all the coordinates, and
    `population` its components, its inputs and its regressors.
    """
    (_, named, size), (components, links, regressors) = sizes, population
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
    ordered = np.array(sorted(scores, key=lambda score: score[1]), np.intp).reshape(-1, 4)
    first_gains = list(accumulate((len(places) for _, places in levels), initial=0))
    return _Plan(ordered, gather, factors, first_gains, level_places)
