"""The likelihood of a whole data set, worked out in blocks of rows that fit the cache."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np

from eivppl.inference.marginal import cubature, linear
from eivppl.inference.marginal.jumps import gradient_across_jumps, louis_across_jumps
from eivppl.inference.marginal.rule import exact_inputs_rule, one_input_rule
from eivppl.model.louis import Derivatives, Twists
from eivppl.model.rows import Conditional, Model
from eivppl.model.rule import Rule
from eivppl.numerics.arrays import Array, total
from eivppl.numerics.compiled import stacked
from eivppl.numerics.lines import ORDER, Guide
from eivppl.numerics.threads import each_block

# A block has at most so many nodes, and so many numbers in its Jacobian.
NODES_PER_BLOCK, SLOPES_PER_BLOCK = 36_000, 800_000
# Bounds on each row's relative error: for results, and while searching for the mode.
FINE, COARSE = 1e-6, 3e-4
EFFORT_SAMPLE = 48


@dataclass(frozen=True)
class Sums:
    """What some rows add to the log posterior, and the worst relative error of an integral."""

    log_likelihood: float
    derivatives: Derivatives
    twist: Twists
    error: float

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.log_likelihood + other.log_likelihood,
            self.derivatives + other.derivatives,
            self.twist + other.twist,
            max(self.error, other.error),
        )


class Likelihood:
    """Integrates a model's rows, remembering where the last integrals' mass lay.

    Parameters
    ----------
    effort : int
        Which rule to use if there are several noisy inputs; see `choose_effort`.

    Attributes
    ----------
    closed_form : bool
        Whether values, moments and derivatives need no nodes. `blocks` still has them to give.
    """

    def __init__(self, model: Model, effort: int = 0) -> None:
        self.model, self.effort = model, effort
        self.closed_form = linear.has_closed_form(model)
        self.memory: dict[int, Guide | None] = {}

    @cached_property
    def block_rows(self) -> int:
        """How many rows are given nodes at a time."""
        inputs = len(self.model.inputs)
        nodes = ORDER if inputs else 1
        if inputs > 1:
            nodes = cubature.node_count(inputs, self.effort) * self.model.population.components // 2
        most = SLOPES_PER_BLOCK // max(len(self.model.curve.free), 1)
        return max(min(NODES_PER_BLOCK, most) // nodes, 4)

    def like(self, model: Model) -> "Likelihood":
        """Return the likelihood of another model of the same rows, with this one's memory."""
        other = Likelihood(model, self.effort)
        other.memory = self.memory.copy()
        if model is self.model:
            own = "_linear_models" if self.closed_form else "_models"
            other.__dict__[own] = getattr(self, own)
        return other

    def finer(self) -> "Likelihood":
        """Return the next effort's likelihood, or this one if its rule controls its own error."""
        if (
            self.closed_form
            or len(self.model.inputs) < 2
            or cubature.EFFORTS[self.effort][1] is None
        ):
            return self
        return Likelihood(self.model, self.effort + 1)

    def rule(self, conditional: Conditional, tolerance: float, guide: Guide | None = None) -> Rule:
        inputs = len(self.model.inputs)
        # No rule can be more exact than the curve is.
        tolerance = max(tolerance, 30 * self.model.curve.curve.noise)
        if inputs > 1:
            return cubature.cubature_rule(conditional, self.effort, max(tolerance, 1e-4))
        return (
            one_input_rule(conditional, tolerance, guide)
            if inputs
            else exact_inputs_rule(conditional)
        )

    @cached_property
    def _models(self) -> list[Model]:
        return self._split(self.block_rows)

    @cached_property
    def _linear_models(self) -> list[Model]:
        return self._split(linear.block_rows(self.model))

    def _split(self, most: int) -> list[Model]:
        rows = self.model.rows
        size = -(-rows // -(-rows // most))
        starts = range(0, rows, size)
        return (
            [self.model.take(slice(at, at + size)) for at in starts] if starts[1:] else [self.model]
        )

    def _integrated(self, block: int, coordinates: Array, fine: bool) -> tuple[Conditional, Rule]:
        conditional = self._models[block].at(coordinates)
        guide = self.memory.get(block) if self.model.policy.keeps_panels and not fine else None
        return conditional, self.rule(conditional, FINE if fine else COARSE, guide)

    def blocks(self, coordinates: Array, fine: bool = True) -> Iterator[tuple[Conditional, Rule]]:
        """Yield each block's conditional and rule. A rule that is not `fine` starts warm."""
        for block in range(len(self._models)):
            conditional, rule = self._integrated(block, coordinates, fine)
            self.memory[block] = None if fine else rule.guide
            yield conditional, rule

    def _each_block[T](self, work: Callable[[int], T]) -> list[T]:
        return each_block(work, range(len(self._models)), self.model.thread_safe)

    @np.errstate(all="ignore")
    def _each_linear[T](
        self, work: Callable[[linear.LinearRows], T], coordinates: Array, in_theta: bool = False
    ) -> list[T]:
        return each_block(
            lambda block: work(linear.LinearRows(block.at(coordinates), in_theta)),
            self._linear_models,
        )

    @np.errstate(all="ignore")
    def survey(self, coordinates: Array) -> None:
        """Find where the rows' mass lies, for the integrals at points nearby to start from."""
        if len(self.model.inputs) == 1 and not self.closed_form:
            guides = self._each_block(lambda b: self._integrated(b, coordinates, False)[1].guide)
            self.memory = dict(enumerate(guides))

    def sums(
        self, coordinates: Array, basis: Array, fine: bool, curved: bool, least: float
    ) -> Sums | None:
        """Return the log-likelihood with its derivatives, or None if it is not above `least`."""
        blocks, guides = self._linear_models if self.closed_form else self._models, {}
        each_above = least if len(blocks) == 1 else -np.inf

        def exact(rows: linear.LinearRows) -> Sums | None:
            value = float(rows.log_likelihood.sum())
            return Sums(value, *rows.louis(basis, curved), 0.0) if value > each_above else None

        def summed(block: int) -> Sums | None:
            conditional, rule = self._integrated(block, coordinates, fine)
            value = float((rule.log_integral + conditional.log_remainder).sum())
            if not value > each_above:
                return None
            guides[block], error = rule.guide, float(np.max(rule.error))
            return Sums(value, *louis_across_jumps(conditional, rule, basis, curved), error)

        if self.closed_form:
            parts = [p for p in self._each_linear(exact, coordinates, in_theta=True) if p]
        else:
            parts = [p for p in self._each_block(summed) if p]
        if len(parts) < len(blocks) or not (sums := reduce(add, parts)).log_likelihood > least:
            return None
        self.memory = {} if fine else guides
        return sums

    def gradient(self, coordinates: Array, basis: Array) -> tuple[float, Array]:
        """Return the log-likelihood and its gradient, on coarse integrals."""

        def exact(rows: linear.LinearRows) -> tuple[float, Array]:
            return rows.log_likelihood.sum(), rows.gradient(basis)

        def summed(block: int) -> tuple[float, Array]:
            conditional, rule = self._integrated(block, coordinates, False)
            value = (rule.log_integral + conditional.log_remainder).sum()
            return value, gradient_across_jumps(conditional, rule, basis)

        parts = (
            self._each_linear(exact, coordinates, True)
            if self.closed_form
            else self._each_block(summed)
        )
        return float(sum(value for value, _ in parts)), total(own for _, own in parts)

    @np.errstate(all="ignore")
    def by_row(self, coordinates: Array, fine: bool = True) -> Array:
        """Return each row's log-likelihood, log p(x, y), with every normalising constant."""
        if self.closed_form:
            return np.hstack(self._each_linear(lambda rows: rows.log_likelihood, coordinates))

        def values(block: int) -> Array:
            conditional, rule = self._integrated(block, coordinates, fine)
            return np.asarray(rule.log_integral + conditional.log_remainder)

        return np.concatenate(self._each_block(values))

    @np.errstate(all="ignore")
    def moments(self, coordinates: Array) -> Array:
        """Return the conditional mean and sd of z, of shape (2, noisy inputs, rows)."""
        if self.closed_form:
            return np.concatenate(self._each_linear(linear.LinearRows.moments, coordinates), -1)
        moments = self._each_block(lambda b: self._integrated(b, coordinates, False)[1].moments())
        return np.concatenate(moments, axis=-1)

    @np.errstate(all="ignore")
    def expected_scores(self, coordinates: Array) -> Array:
        """Return the conditional mean of each output's score in its location, (outputs, rows)."""

        def scores(conditional: Conditional, z: Array) -> Array:
            return stacked(conditional.terms(z).scores, z.shape[1:])

        def exact(rows: linear.LinearRows) -> Array:
            return scores(rows.conditional, rows.moments()[0])  # They are affine in z.

        def summed(block: int) -> Array:
            conditional, rule = self._integrated(block, coordinates, False)
            return rule.expect(scores(rule.spread(conditional), rule.sound_nodes))

        return np.hstack(
            self._each_linear(exact, coordinates) if self.closed_form else self._each_block(summed)
        )

    def by_draw(self, draws: Array) -> Iterator[Array]:
        """Yield the rows' log-likelihoods, (draws, rows), for runs of draws (size, draws)."""
        rows = self.model.rows
        if self.closed_form:
            run = max(linear.block_rows(self.model) // rows, 1)
            for start in range(0, draws.shape[1], run):
                yield self.by_row(draws[:, start : start + run, None])
            return
        run = self.block_rows // rows
        if run < 2:
            cold = Likelihood(self.model, self.effort)
            yield from (cold.by_row(draw, fine=False)[None] for draw in draws.T)
            return
        for start in range(0, draws.shape[1], run):
            chosen = draws[:, start : start + run]
            tiled = self.model.take(np.tile(np.arange(rows), chosen.shape[1]))
            conditional = tiled.at(np.repeat(chosen, rows, axis=1))
            with np.errstate(all="ignore"):
                values = self.rule(conditional, COARSE).log_integral + conditional.log_remainder
            yield values.reshape(-1, rows)


def choose_effort(model: Model, coordinates: Array, least: int = 0) -> tuple[int, bool]:
    """Return the cheapest rule for several inputs that a more thorough one confirms.

    The flag is False if even the last two disagree. An error that is alike in all rows moves the
    estimates by about √n times itself, in standard errors, so more rows need a better rule.
    """
    if len(model.inputs) < 2 or linear.has_closed_form(model):
        return 0, True
    sample = model.sample(EFFORT_SAMPLE)
    allowed = min(0.004, 0.08 / np.sqrt(model.rows))
    values: dict[int, Array] = {}

    def at(effort: int) -> Array:
        if effort not in values:
            values[effort] = Likelihood(sample, effort).by_row(coordinates)
        return values[effort]

    # Three points misjudge a limit's step by little, but always to one side, which moves θ.
    least = max(least, any(channel.side is not None for channel in model.outputs.channels))
    last = len(cubature.EFFORTS) - 1
    first_adaptive = [across for _, across in cubature.EFFORTS].index(None)
    for effort in range(min(least, last - 1), last):
        gaps = at(effort) - at(max(effort + 1, first_adaptive))
        if np.sqrt(np.mean(gaps**2)) < 3 * allowed and abs(gaps.mean()) < allowed:
            return effort, True
    return last - 1, False
