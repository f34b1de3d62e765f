"""The law of the true inputs in PyMC."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from scipy.special import eval_hermitenorm, factorial, softmax

from eivppl.inference.mode import Mode
from eivppl.model.choices import bar_name
from eivppl.model.noise.channel import Channel
from eivppl.model.options import FixedPopulation
from eivppl.model.population.mixture import WEIGHT_CONCENTRATION, Population
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array
from eivppl.reference.parameters import START_SPREAD
from eivppl.reference.tracing import Tensor
from eivppl.reference.workspace import Stored, Workspace

# Parts whose locations coincide start this far apart, in units of the inputs' spread.
LEAST_GAP = 0.02
WIDEST_START = 0.5


def population_coordinates(model: Model, draws: Mapping[str, Array]) -> Array:
    """Turn draws of its variables, each (chain, draw, flattened), into our coordinates."""
    location, shape, *weights = (draws[name] for name in Stored.of(model).population)
    batch = location.shape[:2]
    parts = np.concatenate([location[..., None], shape.reshape(*location.shape, -1)], axis=-1)
    ratios = [np.log(w[..., :-1] / w[..., -1:]) for w in weights]
    return np.concatenate([parts.reshape(*batch, -1), *ratios], axis=-1)


def add_population_parameters(space: Workspace, mode: Mode) -> tuple[Tensor, Tensor, Tensor]:
    """Return the parts' locations, shapes and weights."""
    population, own = mode.model.population, mode.model.layout.population
    table, weights = _split(population, population.ordered(mode.coordinates[own]))
    names = space.stored.population
    errors, _ = _split(population, np.linalg.norm(mode.root[own], axis=1))
    scales = np.minimum(START_SPREAD * errors, WIDEST_START)
    means, sds = (values.reshape(table.shape) for values in population.normal_priors)

    centre, scale, ordered = table[:, 0], scales[:, 0], None
    if population.components > 1:
        gaps, ordered = np.maximum(np.diff(centre), LEAST_GAP), transforms.ordered
        centre = np.append(centre[0], np.log(gaps))
        scale = np.append(scale[0], np.minimum(scale[1:] / gaps, WIDEST_START))
    location = space.unknown(names[0], centre, scale, ordered)
    shape = space.unknown(names[1], table[:, 1:], scales[:, 1:])
    if population.has_prior:
        space.prior(names[0], pm.Normal.dist(means[:, 0], sds[:, 0]), location)
        space.prior(names[1], pm.Normal.dist(means[:, 1:], sds[:, 1:]), shape)
    if population.components == 1:
        return location, shape, pt.ones(1)
    logs = (np.log(weights) - np.log(weights).mean())[:-1]
    shares = space.unknown(names[2], logs, np.full_like(logs, WIDEST_START / 2), transforms.simplex)
    space.prior(names[2], pm.Dirichlet.dist([WEIGHT_CONCENTRATION] * population.components), shares)
    return location, shape, shares


def _split(population: Population, parameters: Array) -> tuple[Array, Array]:
    """Return a row of parameters for each part, and the weights."""
    count = population.components * population.component_size
    table = parameters[:count].reshape(population.components, -1)
    return table, softmax([*parameters[count:], 0.0])


def add_population_density(
    space: Workspace, parameters: tuple[Tensor, Tensor, Tensor] | None, z: Sequence[Tensor]
) -> None:
    """Add the density of the true inputs under the population, which has no parameters if fixed."""
    parts = _learned_parts(space, parameters, z) if parameters else _fixed_parts(space, z)
    # Part by part, the sum compiles to one loop over the rows, unlike pm.Mixture's.
    pm.Potential(space.name("population"), pt.logaddexp(*parts) if len(parts) > 1 else parts[0])


def _standardised(
    space: Workspace, z: Sequence[Tensor], centres: Iterable[float], spreads: Iterable[float]
) -> list[Tensor]:
    """Return (x* − centre) / spread for each input that the population covers, on its scale."""
    values = []
    for i, centre, spread in zip(space.model.population.inputs, centres, spreads, strict=False):
        origin, step = space.axis(i)
        values.append(space.hold((origin - centre) / spread) + space.hold(step / spread) * z[i])
    return values


def _fixed_parts(space: Workspace, z: Sequence[Tensor]) -> list[Tensor]:
    stated, count = space.problem.population, len(space.model.population.inputs)
    assert isinstance(stated, FixedPopulation)
    means, sds = (np.asarray(v, float).reshape(-1, count) for v in (stated.means, stated.sds))
    weights = np.ones(len(means)) if stated.weights is None else np.ravel(stated.weights)
    return [
        space.hold(np.log(weight) - np.log(sd).sum())
        + sum(pm.logp(pm.Normal.dist(), value) for value in _standardised(space, z, mean, sd))
        for weight, mean, sd in zip(weights / weights.sum(), means, sds, strict=True)
    ]


def _learned_parts(
    space: Workspace, parameters: tuple[Tensor, Tensor, Tensor], z: Sequence[Tensor]
) -> list[Tensor]:
    population, (location, shape, weights) = space.model.population, parameters
    centres, spreads, count = population.centre, population.spread, len(population.inputs)
    standard = _standardised(space, z, centres, spreads)
    covariates = [*map(space.hold, _covariates(space, centres[count:], spreads[count:]))]
    log_unit = space.hold(np.log(spreads[:count]).sum())
    parts = []
    for k in range(population.components):
        own = iter([location[k], *(shape[k, j] for j in range(population.component_size - 1))])
        density = pt.log(weights[k]) - log_unit
        for i, value in enumerate(standard):
            mean = next(own)
            for regressor in (*covariates, *standard[:i]):
                mean = mean + next(own) * regressor
            density = density + pm.logp(pm.Normal.dist(mean, pt.exp(next(own))), value)
        parts.append(density)
    return parts


def _covariates(
    space: Workspace, centres: Sequence[float], spreads: Sequence[float]
) -> list[Array]:
    """Return the standardised exact inputs, and then the chosen products of Hermite polynomials."""
    terms = [*((name,) for name in space.problem.covariates), *space.choices.covariates]
    bars = {bar_name(name): channel for name, channel in space.stated.items()}
    factors = {}
    for name, centre, spread in zip(dict.fromkeys(sum(terms, ())), centres, spreads, strict=True):
        column = _log_bars(bars[name]) if name in bars else space.stated[name].observed
        factors[name] = (column - centre) / spread

    def polynomial(name: str, degree: int) -> Array:
        return np.asarray(eval_hermitenorm(degree, factors[name]) / np.sqrt(factorial(degree)))

    return [
        np.prod([polynomial(name, term.count(name)) for name in dict.fromkeys(term)], axis=0)
        for term in terms
    ]


def _log_bars(channel: Channel) -> Array:
    """Return the log of each stated sd: the least for an exact row, the median if it has none."""
    upper = channel.sd if channel.upper_sd is None else channel.upper_sd
    sd = np.full(len(channel.observed), (channel.sd + upper) / 2)
    exact = sd == 0
    absent = (channel.side != 0) | (channel.present is not None and ~channel.present)
    given = sd[~exact & ~absent]
    return np.asarray(np.log(np.select([exact, absent], [given.min(), np.median(given)], sd)))
