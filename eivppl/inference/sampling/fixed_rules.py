"""The log-likelihood at thousands of points near the mode, with a few nodes for each row.

Near the mode a row's integrand is its conditional there, times a ratio that is smooth and close
to 1. A Gauss rule made for that very conditional integrates the ratio with three or four nodes.
Each row gets the cheapest rule that agrees with the adaptive one at some trial points. With
several inputs the candidates are the rules of each effort, made at the mode and then kept.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from eivppl.inference.marginal.likelihood import COARSE, Likelihood
from eivppl.model.louis import complete_data_terms
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.population.quadratics import products, regressors, weighted_density
from eivppl.model.rows import Conditional, Model
from eivppl.model.rule import Rule
from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.gauss_rule import gauss_rule, recurrence
from eivppl.numerics.rows import take_rows

POINTS_PER_BATCH = 20_000
# From cheap to costly: the number of Gauss nodes (None keeps the adaptive rule's), and whether
# they follow the conditional as the coordinates change.
LADDER = (
    *((order, False) for order in (2, 3, 4, 5, 7, 10, 15)),
    *((5, True), (None, False), (10, True), (None, True)),
)
# A rung with few rows costs more in calls than it saves in nodes.
FEWEST_ROWS = 12


@dataclass(frozen=True)
class FrozenRule:
    """A rule made at the mode, for some rows.

    Attributes
    ----------
    columns : Model
        With a row for each of the rule's columns.
    motion : tuple or None
        Each column's mean of z (inputs, columns), and the derivatives of that mean and of the log
        sd in the coordinates, (2, inputs, size, columns).
    """

    model: Model
    columns: Model
    rule: Rule
    mode: Array
    motion: tuple[Array, Array] | None = None

    def by_draw(self, draws: Array) -> Iterator[Array]:
        """Yield the rows' log-likelihoods, (draws, rows), for runs of draws (size, draws)."""
        rule, mixture = self.rule, self.model.population.is_learned_mixture
        still = self.motion is None and not any(channel.level for channel in self.model.inputs)
        terms = self._mixture_terms if mixture and still else self._terms
        run = max(POINTS_PER_BATCH // rule.log_weights.size, 1)
        for start in range(0, draws.shape[1], run):
            chosen = draws[:, start : start + run, None]
            conditional = self.columns.at(chosen)
            sums = terms(conditional).sum(axis=0)
            if rule.starts is not None:
                sums, conditional = np.add.reduceat(sums, rule.starts, -1), self.model.at(chosen)
            yield np.log(sums) + (rule.log_integral + conditional.log_remainder)

    @cached_property
    def _log_weights(self) -> Array:
        """Divided by the integral at the mode, which keeps exponentials in range."""
        return np.asarray(self.rule.log_weights - self.rule.per_column(self.rule.log_integral))

    def _terms(self, conditional: Conditional) -> Array:
        """Return weight × integrand, of shape (nodes, draws, columns)."""
        z, log_weights = self.rule.z[:, :, None], self._log_weights[:, None]
        if self.motion is not None:
            mean, slopes = self.motion[0][:, None, None], self.motion[1]
            shift, stretch = (conditional.coordinates[..., 0].T - self.mode) @ slopes
            z = (z - mean) * np.exp(stretch)[:, None] + (mean + shift[:, None])
            log_weights = log_weights + stretch.sum(axis=0)
        density = conditional.output_density(z).reshape(len(log_weights), -1, log_weights.shape[-1])
        if self.model.population.inputs:
            density += self.columns.population.log_density(z, conditional.population)
        density += conditional.measurement_density(z) + log_weights
        return np.asarray(np.exp(density, out=density))

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """The outputs' peak log density at the mode, and the population's features there.

        The last of those is the log weights, which make up for that peak.
        """
        at_mode, z = self.columns.at(self.mode), self.rule.z
        level = at_mode.output_density(z).max(axis=0)
        log_weights = level + self._log_weights + at_mode.measurement_density(z)
        return level, np.vstack([products(regressors(self.columns.population, z)), [log_weights]])

    def _mixture_terms(self, conditional: Conditional) -> Array:
        """Return the same as `_terms`, several times sooner, where only θ and a mixture vary."""
        (level, features), z = self._factors, self.rule.z
        terms = np.exp(conditional.output_density(z[:, :, None]) - level)
        parameters = conditional.population[..., 0]
        terms *= weighted_density(self.columns.population, parameters, features).swapaxes(0, 1)
        return np.asarray(terms)


# Makes, for some rows of a block, what will integrate them.
type Rung = Callable[[Indices], FrozenRule | Likelihood]


class _Block:
    """Builds each rung of the ladder for some rows of one block."""

    def __init__(self, posterior: Posterior, conditional: Conditional, rule: Rule) -> None:
        self.posterior, self.conditional, self.rule = posterior, conditional, rule
        self.mean, self.sd = rule.moments()
        self.standard = (rule.z - rule.per_column(self.mean)[:, None]) / rule.per_column(self.sd)[
            :, None
        ]
        if len(rule.z) == 1:
            self.jacobi = recurrence(self.standard[0], rule.expect, rule.per_column, 15)
        self._slopes: Array | None = None

    def slopes(self) -> Array:
        """A conditional mean moves by its covariance with the score."""
        if self._slopes is None:
            rule, posterior = self.rule, self.posterior
            scores = complete_data_terms(
                rule.spread(self.conditional), rule, posterior.basis, False
            )[0]
            shift = [
                rule.expect(scores * t) * sd for t, sd in zip(self.standard, self.sd, strict=True)
            ]
            stretch = [rule.expect(scores * (t * t - 1)) / 2 for t in self.standard]
            self._slopes = np.linalg.inv(posterior.directions).T @ np.array([shift, stretch])
        return self._slopes

    def rung(self, rows: Indices, order: int | None, moving: bool) -> FrozenRule:
        conditional, rule = self.conditional.take(rows), self.rule
        if order is None:
            kept = np.flatnonzero(np.isin(rule.row, rows))
            z, log_weights, density = take_rows((rule.z, rule.log_weights, rule.log_density), kept)
            chosen = Rule(z, log_weights, density, np.searchsorted(rows, rule.row[kept]))
        else:
            nodes, weights = gauss_rule(self.jacobi[rows], order)
            z = (self.mean[0, rows] + self.sd[0, rows] * nodes)[None]
            density = conditional.log_density(z)
            log_weights = np.log(weights) + rule.log_integral[rows] - density
            chosen = Rule(z, log_weights, density, np.arange(len(rows)))
        columns = rows[chosen.row]
        frozen = FrozenRule(
            conditional.model, chosen.spread(conditional).model, chosen, conditional.coordinates
        )
        if not moving:
            return frozen
        return replace(frozen, motion=(self.mean[:, columns], self.slopes()[..., columns]))


class NearbyLikelihood:
    """The log-likelihood, to about `tolerance` (a root mean square) at points like `trials`.

    Parameters
    ----------
    trials : array
        Coordinates (size, count) from the posterior's bulk and tails. The error at each counts for
        less, the less probable it is.
    """

    def __init__(
        self,
        posterior: Posterior,
        likelihood: Likelihood,
        mode: Array,
        trials: Array,
        tolerance: float,
    ) -> None:
        # The effort that serves at the mode has errors that vary across the posterior.
        self.posterior, self.likelihood = posterior, likelihood.finer()
        self.peak = self.likelihood.by_row(mode, fine=False).sum() + posterior.log_prior(mode)
        self.groups: list[tuple[Indices, FrozenRule | Likelihood]] = []
        self.rows, start = likelihood.model.rows, 0
        exact = self._exact(trials)
        emphasis = self._emphasis(trials, exact.sum(axis=1))
        for conditional, rule in likelihood.blocks(mode):
            rows = conditional.model.rows
            # Blocks may all err the same way, so each gets its share of the tolerance.
            allowed = tolerance * (rows / self.rows) ** 0.75 / emphasis
            rungs = _ladder(_Block(posterior, conditional, rule), likelihood)
            for chosen, group in _assign(rungs, trials, exact[:, start : start + rows], allowed):
                rest = group or Likelihood(conditional.model.take(chosen), self.likelihood.effort)
                self.groups.append((start + chosen, rest))
            start += rows

    def _exact(self, trials: Array) -> Array:
        """Return the rows' log-likelihoods, (trials, rows)."""
        return np.vstack(list(self.likelihood.by_draw(trials)))

    def _emphasis(self, trials: Array, log_likelihoods: Array) -> Array:
        """Return how much the error at each trial counts."""
        density = log_likelihoods + self.posterior.log_prior(trials)
        # A typical draw lies size / 2 below the mode.
        below = np.nan_to_num(self.peak - density - len(trials) / 2, nan=np.inf)
        return np.asarray(np.exp(-below.clip(0, 100) / 3))

    def error(self, trials: Array, rough: Array) -> float:
        """Return the root mean square error of `rough` values, or a third of the largest."""
        exact = self._exact(trials).sum(axis=1)
        # A point counts if either says that it is probable: rough rules can make false peaks.
        errors, emphasis = _relative(rough, exact), self._emphasis(trials, np.fmax(rough, exact))
        errors = emphasis * (errors - np.median(errors))
        return float(max(np.sqrt(np.mean(errors**2)), np.abs(errors).max() / 3))

    def total(self, draws: Array) -> Array:
        """Return the log-likelihood of each draw in (size, draws)."""
        values = np.zeros(draws.shape[1])
        for _, group in self.groups:
            values += np.concatenate([run.sum(axis=1) for run in group.by_draw(draws)])
        return np.where(np.isfinite(values), values, -np.inf)

    def by_row(self, draws: Array) -> Array:
        """Return log-likelihoods of shape (draws, rows)."""
        values = np.empty((draws.shape[1], self.rows))
        for rows, group in self.groups:
            values[:, rows] = np.vstack(list(group.by_draw(draws)))
        return values


def _relative(rough: Array, exact: Array) -> Array:
    """Return the error of a log density. Past 5, all of the density is lost in any case."""
    return np.where(rough == exact, 0.0, np.fmax(rough - exact, -5.0))


def _ladder(block: _Block, likelihood: Likelihood) -> Iterator[tuple[Rung, bool]]:
    """Yield rungs from cheap to costly, and whether each is worth using for even one row."""
    inputs, conditional, effort = len(block.rule.z), block.conditional, likelihood.effort
    for order, moving in LADDER:
        if inputs == 1 or (order is None and (inputs or not moving)):
            yield partial(block.rung, order=order, moving=moving), order is None
    if inputs < 2 or (finer := likelihood.finer()) is likelihood:
        return
    for level in dict.fromkeys([finer, finer.finer()]):
        block = _Block(block.posterior, conditional, level.rule(conditional, COARSE))
        for moving in (False, True) if level is finer else (False,):
            yield partial(block.rung, order=None, moving=moving), False
    yield lambda rows: Likelihood(conditional.model.take(rows), effort), False


def _assign(
    rungs: Iterator[tuple[Rung, bool]], trials: Array, exact: Array, allowed: Array
) -> Iterator[tuple[Indices, FrozenRule | Likelihood | None]]:
    """Split a block's rows among the rungs. None is for those that none of them suits."""
    pending = np.arange(exact.shape[1])
    for make, for_any in rungs:
        rung = make(pending)
        errors = (
            _relative(np.vstack(list(rung.by_draw(trials))), exact[:, pending]) / allowed[:, None]
        )
        sizes = np.nan_to_num(np.abs(errors).max(axis=0), nan=np.inf)
        ranked = np.argsort(sizes)
        # Take the most accurate rows for as long as their summed error stays within bounds.
        summed = np.sqrt(np.mean(errors[:, ranked].cumsum(axis=1) ** 2, axis=0))
        count = int(np.cumprod((summed < 0.5) & (sizes[ranked] < 1)).sum())
        if count == len(pending):
            yield pending, rung
            return
        if count >= (1 if for_any else max(FEWEST_ROWS, len(pending) / 4)):
            taken = np.sort(ranked[:count])
            yield pending[taken], make(pending[taken])
            pending = np.delete(pending, taken)
    yield pending, None
