"""The log-likelihood at thousands of points near the mode, with a few nodes for each row.

Near the mode a row's integrand is its conditional there, times a ratio that is smooth and close
to 1. A Gauss rule made for that very conditional integrates the ratio with three or four nodes.
Each row gets the cheapest rule that agrees with the adaptive one at some trial points. With
several inputs the candidates are the rules of each effort, made at the mode and then kept.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from eivppl.inference.marginal.likelihood import COARSE, Likelihood
from eivppl.inference.sampling.components import affine_form, log_sums, regressors
from eivppl.inference.sampling.gaussian_rows import GaussianControl, standard_normal
from eivppl.inference.sampling.work import Work
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.rows import Conditional
from eivppl.model.rule import Rule
from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.compiled import dense
from eivppl.numerics.gauss_rule import gauss_rule
from eivppl.numerics.rows import take_rows

POINTS_PER_BATCH = 50_000
GAUSS_ORDERS = (2, 3, 4, 6, 9, 15)
# A Gauss rule for few rows costs more in calls than it saves in nodes.
FEWEST_ROWS = 24
# An adaptive integral costs about as much as so many fixed nodes, for each input.
ADAPTIVE_NODES = 300


class Trials:
    """The exact posterior at coordinates (size, count), of which the first are the mode's.

    Attributes
    ----------
    by_row, densities : array
        The rows' log-likelihoods (count, rows), and the log posterior (count,).
    """

    def __init__(
        self,
        posterior: Posterior,
        likelihood: Likelihood,
        coordinates: Array,
        work: Work | None = None,
    ) -> None:
        self.likelihood, self.coordinates = likelihood, coordinates
        self.work = work or Work(likelihood.model)
        # The effort that serves at the mode has errors that vary across the posterior.
        self.exact = likelihood.finer()
        self.by_row = self.work.over(partial(_by_row, self.exact), coordinates, _cost(self.exact))
        self.densities = self.by_row.sum(axis=1) + posterior.log_prior(coordinates)

    def emphasis(self, densities: Array) -> Array:
        """Return how much the error at each trial counts: less, the less probable it is."""
        # A typical draw lies size / 2 below the mode.
        below = self.densities[0] - densities - len(self.coordinates) / 2
        return np.asarray(np.exp(-np.nan_to_num(below, nan=np.inf).clip(0, 100) / 3))

    def error(self, rough: Array) -> float:
        """Return the root mean square error of `rough` densities, or a third of the largest."""
        errors = _relative(rough, self.densities)
        # A point counts if either says that it is probable: rough rules can make false peaks.
        errors = self.emphasis(np.fmax(rough, self.densities)) * (errors - np.median(errors))
        return float(max(np.sqrt(np.mean(errors**2)), np.abs(errors).max() / 3))


class FixedRule:
    """A rule that was made for the conditional of some rows at the mode.

    One that is `controlled` was made with a standard normal population; see `GaussianControl`.
    """

    def __init__(self, conditional: Conditional, rule: Rule, controlled: bool = False) -> None:
        self.model, self.columns = conditional.model, rule.spread(conditional).model
        self.rule, self.nodes = rule, rule.log_weights.size
        # Dividing by the integral at the mode keeps exponentials in range.
        self._log_weights = rule.log_weights - rule.per_column(rule.log_integral)
        self._points = regressors(self.columns.population, rule.z).reshape(-1, self.nodes)
        self._row = np.array(rule.row, dtype=np.intp)
        self._control = GaussianControl(self.columns.population, rule) if controlled else None
        logs = [self._control.log_density + rule.log_weights] if self._control else []
        self._controls = np.exp(logs).reshape(len(logs), self.nodes)

    def by_draw(self, draws: Array) -> Iterator[Array]:
        """Yield the rows' log-likelihoods, (draws, rows), for runs of draws (size, draws)."""
        rule, run = self.rule, max(POINTS_PER_BATCH // self.nodes, 1)
        mixtures = draws[self.model.layout.population]
        seen = self._control.widened(mixtures) if self._control else mixtures
        form = affine_form(self.model.population, seen)
        for start in range(0, draws.shape[1], run):
            heights, slopes = (part[start : start + run] for part in form)
            chosen = draws[:, start : start + run, None, None]
            conditional, z = self.columns.at(chosen), rule.z[:, None]
            outputs = self._flat(conditional.output_density(z))
            weights = self._flat(conditional.measurement_density(z) + self._log_weights)
            logs = log_sums(
                heights, slopes, self._points, outputs, weights, self._controls, self._row
            )
            if self._control:
                logs[0] += self._control.log_integrals(mixtures[:, start : start + run]) - logs[1]
            rows = conditional if rule.starts is None else self.model.at(chosen)
            yield (logs[0, :, None] + (rule.log_integral + rows.log_remainder))[:, 0]

    def _flat(self, values: Array) -> Array:
        shape = (*values.shape[:-2], *self._log_weights.shape)
        return dense(values, shape).reshape(-1, self.nodes)


type Integrator = FixedRule | Likelihood
# What makes an integrator for some rows of a block, and whether it is worth using for even one.
type Candidate = tuple[Callable[[Indices], Integrator], bool]


class FixedRules:
    """The log-likelihood, to about `tolerance` (a root mean square) at points like the trials."""

    def __init__(self, trials: Trials, tolerance: float) -> None:
        self.groups: list[tuple[Indices, Integrator]] = []
        self.rows, self.work, start = trials.likelihood.model.rows, trials.work, 0
        # The rules are made at the mode, so only the other trials can test them.
        mode, others = trials.coordinates[:, 0], trials.coordinates[:, 1:]
        emphasis = trials.emphasis(trials.densities[1:])
        for conditional, rule in trials.likelihood.blocks(mode):
            rows = conditional.model.rows
            # Blocks may all err the same way, so each gets its share of the tolerance.
            allowed = tolerance * (rows / self.rows) ** 0.75 / emphasis
            candidates = _candidates(conditional, rule, trials.likelihood)
            exact = trials.by_row[1:, start : start + rows]
            for chosen, group in _assign(candidates, others, exact, allowed):
                group = group or _adaptive(conditional, trials.exact.effort, chosen)
                self.groups.append((start + chosen, group))
            start += rows
            self.work.advance(1)
        self.nodes = sum(_cost(group) for _, group in self.groups)

    def total(self, draws: Array) -> Array:
        """Return the log-likelihood of each draw in (size, draws)."""
        return self.work.over(self._total, draws, self.nodes)

    def _total(self, draws: Array) -> Array:
        values = np.zeros(draws.shape[1])
        for _, group in self.groups:
            values += np.concatenate([run.sum(axis=1) for run in group.by_draw(draws)])
        return values

    def by_row(self, draws: Array) -> Array:
        """Return log-likelihoods of shape (draws, rows)."""
        values = np.empty((draws.shape[1], self.rows))
        for rows, group in self.groups:
            values[:, rows] = _by_row(group, draws)
        return values


def _by_row(integrator: Integrator, draws: Array) -> Array:
    return np.vstack(list(integrator.by_draw(draws)))


def _cost(integrator: Integrator) -> int:
    """Return about how many nodes one draw takes."""
    if isinstance(integrator, FixedRule):
        return integrator.nodes
    return integrator.model.rows * max(ADAPTIVE_NODES * len(integrator.model.inputs), 1)


def _relative(rough: Array, exact: Array) -> Array:
    """Return the error of a log density. Past 5, all of the density is lost in any case."""
    return np.where(rough == exact, 0.0, np.fmax(rough - exact, -5.0))


def _candidates(
    conditional: Conditional, rule: Rule, likelihood: Likelihood
) -> Iterator[Candidate]:
    """Yield the ways to integrate a block's rows, from cheap to costly."""
    if len(rule.z) == 1:
        points, shares = rule.z[0].T.ravel(), rule.probabilities.T.ravel()
        edges = np.searchsorted(rule.row, np.arange(conditional.model.rows + 1)) * rule.z.shape[1]

        def gauss(order: int, rows: Indices) -> FixedRule:
            nodes, weights = gauss_rule(points, shares, edges[rows], edges[rows + 1], order)
            chosen, z = conditional.take(rows), nodes[None]
            density = chosen.log_density(z)
            log_weights = np.log(weights) + rule.log_integral[rows] - density
            return FixedRule(chosen, Rule(z, log_weights, density, np.arange(len(rows))))

        yield from ((partial(gauss, order), False) for order in GAUSS_ORDERS)
    levels = dict.fromkeys([likelihood, finer := likelihood.finer(), finer.finer()])
    if len(rule.z) > 1 and conditional.model.population.is_learned_mixture:
        model, coordinates = standard_normal(conditional.model, conditional.coordinates)
        for level in levels:
            own = Likelihood(model, level.effort).rule(model.at(coordinates), COARSE)
            yield partial(_kept, conditional, own, controlled=True), False
    yield partial(_kept, conditional, rule), True
    if finer is not likelihood:
        for level in list(levels)[1:]:
            yield partial(_kept, conditional, level.rule(conditional, COARSE)), False
        yield partial(_adaptive, conditional, likelihood.effort), False


def _kept(
    conditional: Conditional, rule: Rule, rows: Indices, controlled: bool = False
) -> FixedRule:
    kept = np.flatnonzero(np.isin(rule.row, rows))
    z, log_weights, density = take_rows((rule.z, rule.log_weights, rule.log_density), kept)
    chosen = Rule(z, log_weights, density, np.searchsorted(rows, rule.row[kept]))
    return FixedRule(conditional.take(rows), chosen, controlled)


def _adaptive(conditional: Conditional, effort: int, rows: Indices) -> Likelihood:
    return Likelihood(conditional.model.take(rows), effort)


def _assign(
    candidates: Iterator[Candidate], trials: Array, exact: Array, allowed: Array
) -> Iterator[tuple[Indices, Integrator | None]]:
    """Split a block's rows among the candidates. None is for those that none of them suits."""
    pending = np.arange(exact.shape[1])
    for make, for_any in candidates:
        integrator = make(pending)
        rough = _by_row(integrator, trials)
        errors = _relative(rough, exact[:, pending]) / allowed[:, None]
        sizes = np.nan_to_num(np.abs(errors).max(axis=0), nan=np.inf)
        ranked = np.argsort(sizes)
        # Take the most accurate rows for as long as their summed error stays within bounds.
        summed = np.sqrt(np.mean(errors[:, ranked].cumsum(axis=1) ** 2, axis=0))
        count = int(np.cumprod((summed < 0.5) & (sizes[ranked] < 1)).sum())
        if count == len(pending):
            yield pending, integrator
            return
        if count >= (1 if for_any else max(FEWEST_ROWS, len(pending) / 4)):
            taken = np.sort(ranked[:count])
            yield pending[taken], make(pending[taken])
            pending = np.delete(pending, taken)
    yield pending, None
