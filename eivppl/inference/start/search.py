"""Finding start values: a global search on plain least squares."""

from functools import cached_property, lru_cache
from math import inf

import numpy as np

from eivppl.errors import InputError
from eivppl.inference.start import guesses
from eivppl.inference.start.least_squares import Trial
from eivppl.inference.start.reseeding import Reseeding
from eivppl.inference.start.residuals import beyond, find_pattern, with_input_noise
from eivppl.inference.start.terms import Term, find_terms, relabelled
from eivppl.model.parameters.priors import Normal, Prior
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array, Indices, finite_or
from eivppl.numerics.least_squares import minimise

POLISH_ROWS = 4000
# Optima within this deviance of the best could overtake it once input noise is allowed for.
RIVAL_DEVIANCE = 12.0
MOST_RIVALS = 3
TIED_DEVIANCE = 2.0
# In fewer rows, a poor optimum can leave residuals that look like noise.
TELLING_ROWS = 60
SUBSETS = 40
# A costly curve is fitted to only the most promising subsets, for a few rounds, and a start from
# the user need only beat a share of the usual guesses.
PROMISING_SUBSETS, SUBSET_ROUNDS, GUESSES_BESIDE_START = 6, 4, 1 / 8


def theta_box(problem: Problem) -> tuple[Array, Array]:
    layout = problem.model.layout
    lower, upper = layout.box(problem.constraints.bounds)
    return lower[layout.theta], upper[layout.theta]


def stated_priors(problem: Problem) -> dict[int, Prior]:
    """Return the priors on θ that the user or the curve itself gave, by position."""
    curve, priors = problem.model.curve, dict[int, Prior]()
    sds = None if problem.constraints.flat else problem.curve.prior_sds()
    for i, name in enumerate(curve.parameters):
        if name in problem.constraints.priors:
            priors[i] = problem.constraints.priors[name]
        elif sds is not None:
            priors[i] = Normal(0.0, float(sds[curve.free[i]]))
    return priors


def given_start(problem: Problem) -> Array:
    """Return the user's start values, with NaN for those not given."""
    start = problem.constraints.start
    return np.array([start.get(name, np.nan) for name in problem.model.curve.parameters])


def _differ(theta: Array) -> bool:
    """Say whether some θ (count, parameters) are more than one optimum reached several times."""
    return bool((np.abs(theta - theta[:1]) > 1e-2 * np.abs(theta[:1])).any())


@lru_cache(maxsize=16)
def _subsets(rows: int, size: int, count: int) -> tuple[Indices, Array]:
    """Return random sets of `size` + 1 rows, and which of them count: in half, all but one."""
    chosen = np.random.default_rng(0).random((count, rows)).argsort(axis=1)[:, : size + 1]
    return chosen.copy(), 1.0 * (np.arange(chosen.shape[1]) < size + np.arange(count)[:, None] % 2)


def _median_squares(residuals: Array, parameters: int) -> Array:
    squares = np.square(residuals)
    # With this rank a fit gains nothing by passing through the rows that it was made from.
    rank = min((squares.shape[1] + parameters + 1) // 2, squares.shape[1] - 1)
    squares.partition(rank, axis=1)
    return squares[:, rank]


class Search:
    """The least-squares optima of a problem's curve. The same data always give the same ones."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.curve = problem, problem.model.curve
        rows = max(problem.model.policy.search_rows, 10 * len(self.curve.parameters))
        self.trial = Trial(problem.model, rows, stated_priors(problem))
        self.box, self.given = theta_box(problem), given_start(problem)
        self.linear = self.trial.linear
        self.others = [i for i in range(len(self.given)) if i not in self.linear]
        self.rng = np.random.default_rng(0)

    def starts(self) -> list[Array]:
        """Return the optima and, under heavy tails, a fit that outliers do not pull."""
        starts, model = list(self.optima()), self.problem.model
        if model.meaningful and any(c.family.heavy_tailed for c in model.outputs.channels):
            starts.append(self.least_median(starts[0])[0])
        # These hold every row, and the search is kept while the model is chosen.
        for name in ("_whole", "_reseeding"):
            self.__dict__.pop(name, None)
        return starts

    @np.errstate(all="ignore")
    def optima(self) -> Array:
        """Return the best optimum and its rivals, best first, as (count, parameters)."""
        own = self.problem.curve.starts(6, self.rng)
        if own is not None:
            theta, cost = self._descend(self._with_given(own[self.curve.free].T), 6, 100)
            return theta[[cost.argmin()]]
        if not self.others:
            starts = np.zeros((1, len(self.given)))
            for i, prior in self.trial.priors.items():
                starts[0, i] = prior.typical  # Its density may vanish at zero.
            starts = self._with_given(starts)
            return self._rivals(*self._descend(starts[:1], 1, 30), self.trial)
        theta, cost = self._first_descents()
        convincing = self._convincing(theta, cost)
        rivals = self._polished(self._rivals(theta, cost, self.trial))
        # The descents saw only a sample, and cannot move a jump at all.
        if convincing and not (self.problem.curve.may_jump or self._overlooks(rivals[0])):
            return self._named(rivals, theta[self.trial.deviance(cost, cost.min()) < TIED_DEVIANCE])
        found = self._reseeding.run(rivals[0])
        if not (convincing or self._explains(found[0])):
            wider = self._candidates(1500 * min(len(self.others), 3), self.trial.may_oscillate)
            more = self._descend(self._mutated(wider), 24, 80)
            theta = np.vstack([theta, more[0]])
            others = self._polished(self._rivals(*more, self.trial))
            rivals, found = (
                np.vstack([rivals, others]),
                np.vstack([found, self._reseeding.run(others[0])]),
            )
        # The user's own start stays first, where it wins a tie.
        theta = np.vstack([rivals, found, theta])
        trial = self._reseeding.trial(POLISH_ROWS)
        cost = trial.cost(theta)
        rivals = self._rivals(theta, cost, trial)
        solution = minimise(lambda t, _: trial.linearise(t), rivals, self.box, 1e-4, 60)
        rivals = self._rivals(solution.theta, solution.cost, trial)
        return self._named(rivals, theta[trial.deviance(cost, cost.min()) < TIED_DEVIANCE])

    @np.errstate(all="ignore")
    def subset_fits(self, theta: Array, count: int, most: int | None = None) -> Array:
        """Refit from θ to random handfuls of rows, some of which will hold no outlier.

        If only the `most` promising are wanted, the curve's linearisation at θ chooses them.
        """
        rows, counted = _subsets(self.trial.model.rows, len(theta), count)
        starts = theta[None].repeat(count, axis=0)
        if most is not None:
            ends = minimise(self.trial.on_subsets(rows, counted), starts, self.box, inf, 1).theta
            point = self.trial.linearise(theta[None])
            left = point.residual - (ends - theta) @ point.jacobian[0]
            best = np.argsort(_median_squares(left, len(theta)), kind="stable")[:most]
            starts, rows, counted = starts[best], rows[best], counted[best]
        evaluate = self.trial.on_subsets(rows, counted)
        return minimise(evaluate, starts, self.box, 1e-2, 8 if self.others else 1).theta

    @np.errstate(all="ignore")
    def least_median(self, theta: Array) -> tuple[Array, float]:
        """Return the subset fit of least median squared residual, and that as a share of θ's."""
        most, rounds = (
            (PROMISING_SUBSETS, SUBSET_ROUNDS) if self.problem.curve.costly else (None, 1)
        )
        fits, best = theta[None], 0
        for _ in range(rounds):
            fits = np.concatenate([fits, self.subset_fits(fits[best], SUBSETS, most)])
            residuals = self.trial.bounded_residuals(fits).swapaxes(0, 1).reshape(len(fits), -1)
            squares = _median_squares(residuals, len(theta))
            last, best = best, 1 + int(squares[1:].argmin())
            if not squares[best] < squares[last] / 2:
                break
        return fits[best], float(squares[best] / squares[0])

    @cached_property
    def terms(self) -> list[Term]:
        if len(self.others) < 4 and len(self.linear) < 2:
            return [Term(tuple(self.linear), tuple(self.others))]
        return find_terms(self.trial)

    @cached_property
    def _whole(self) -> Trial:
        model = self.problem.model
        complete = self.trial.model.rows == model.rows
        return self.trial if complete else Trial(model, model.rows, self.trial.priors)

    @cached_property
    def _reseeding(self) -> Reseeding:
        return Reseeding(self._whole, self.terms, self.box)

    def _first_descents(self) -> tuple[Array, Array]:
        count, keep = min(48 * len(self.others) ** 2, 1000), 3 + 3 * len(self.others)
        if self.problem.curve.costly and not np.isnan(self.given).any():
            found = self._descend(self._candidates(int(count * GUESSES_BESIDE_START), False), 1, 20)
            if self._convincing(*found):
                return found
        if len(self.others) > 3 and len(self.terms) > 1 and self.problem.rows >= TELLING_ROWS:
            # Guesses seldom get several terms right at once, so any rough start will do.
            return self._descend(self._candidates(count // 4, False), 4, 10)
        return self._descend(self._candidates(count, self.problem.curve.periodic), keep, 20)

    def _polished(self, rivals: Array) -> Array:
        """Go on to more rows, which may settle what a few leave open."""
        if self.problem.rows < 2 * self.trial.model.rows:
            return rivals
        if self.problem.rows > POLISH_ROWS:
            trial = Trial(self.problem.model, POLISH_ROWS, self.trial.priors)
        else:
            trial = self._whole
        solution = minimise(lambda t, _: trial.linearise(t), rivals, self.box, 1e-2, 60)
        return self._rivals(solution.theta, solution.cost, trial)

    def _overlooks(self, theta: Array) -> bool:
        """Say whether a pattern shows that rows outside the sample, or a term, were missed."""
        could = self._whole is not self.trial or len(self.others) > 2
        return could and self._leaves_pattern(theta)

    def _leaves_pattern(self, theta: Array) -> bool:
        """Say whether the residuals of all rows hold a pattern that input noise cannot cause."""
        whole = self._whole
        residuals, carried = with_input_noise(
            lambda z: whole.residuals(theta[None], z), len(whole.model.inputs)
        )
        fitted = whole.target[:, 0] - residuals / whole.weight[:, 0]
        sds = np.sqrt((residuals**2).mean(axis=1, keepdims=True)) + 1e-6
        return find_pattern(whole.model, beyond(residuals, carried) / sds, fitted) is not None

    def _explains(self, theta: Array) -> bool:
        """Say whether there are enough rows to show a poor optimum, and they show none."""
        enough = self.problem.rows >= TELLING_ROWS
        return enough and self._looks_like_noise(theta) and not self._leaves_pattern(theta)

    def _named(self, rivals: Array, near: Array) -> Array:
        """Give the optima their plainest labels, and record what else fits as well as the best."""
        # The two may come from different rows, so that even one optimum differs between them.
        if _differ(rivals) or _differ(near):
            self.problem.once("ties", lambda _: np.vstack([rivals, near]))
        if len(self.others) < 2 or self.trial.priors or not np.isnan(self.given).all():
            return rivals
        return np.array([relabelled(self._whole, t, self.terms, self.box) for t in rivals])

    def _with_given(self, theta: Array) -> Array:
        """Put the user's values into the first candidate, and into half of the rest."""
        chosen = (np.arange(len(theta)) % 2 == 0)[:, None] & ~np.isnan(self.given)
        return np.where(chosen, self.given, theta)

    def _candidates(self, count: int, periodic: bool) -> Array:
        size = len(self.others)
        guessed = guesses.guesses(self.trial, count, size, self.rng)
        if periodic:
            grid = guesses.frequencies(self.trial, self.problem.rows, has_phase=size > 1)
            for position in range(size):
                tuned = np.tile(grid, min(size, 2))
                block = guesses.guesses(self.trial, len(tuned), size, self.rng)
                # What goes with a frequency is most often a phase.
                phases = self.rng.uniform(-1.6, 1.6, block.shape)
                block = np.where(self.rng.random(block.shape) < 0.5, phases, block)
                block[:, position] = tuned
                guessed = np.vstack([guessed, block])
        theta = np.zeros((len(guessed), len(self.given)))
        theta[:, self.others] = guessed
        lower, upper = self.box
        for i, prior in self.trial.priors.items():
            theta[1::4, i] = prior.typical
        inside = lower + (upper - lower) * self.rng.random(theta.shape)
        mirrored = np.where(theta < lower, 2 * lower - theta, 2 * upper - theta)
        stray = (theta < lower) | (theta > upper)
        return self._with_given(
            np.where(stray, np.where(np.isfinite(inside), inside, mirrored), theta)
        )

    def _mutated(self, theta: Array) -> Array:
        """Improve on the best candidates by guessing single parameters anew."""
        for _ in range(len(self.others) - 1):
            cost = self.trial.solve_within(theta, self.linear, self.box)[1]
            parents = theta[np.argsort(cost)[:32]]
            children = np.repeat(parents, 24, axis=0)
            fresh = self._candidates(len(children), periodic=False)
            changed = self.rng.random(children.shape) < 1 / len(self.others)
            theta = np.vstack([parents, np.where(changed, fresh, children)])
        return theta

    def _descend(self, theta: Array, keep: int, iterations: int) -> tuple[Array, Array]:
        """Solve from the best few candidates, and from the user's own start."""
        starts = self.trial.best(*self.trial.solve_within(theta, self.linear, self.box), keep)
        if not np.isnan(self.given).all():
            starts = np.vstack([theta[:1], starts])
        solution = minimise(
            lambda t, _: self.trial.linearise(t), starts, self.box, 1e-4, iterations
        )
        return solution.theta, solution.cost

    def _convincing(self, theta: Array, cost: Array) -> bool:
        """Say whether several starts agree on a curve that leaves only noise."""
        if (cost <= cost.min() * (1 + 1e-3) + 1e-12).sum() < 2 or cost.min() == inf:
            return False
        return self._looks_like_noise(theta[cost.argmin()])

    def _looks_like_noise(self, theta: Array) -> bool:
        residual = finite_or(self.trial.residuals(theta[None]), 0.0).ravel()
        squares = residual @ residual + 1e-12
        if self.trial.opaque and squares > 0.3 * np.sum(
            ((self.trial.target - self.trial.target.mean()) * self.trial.weight) ** 2
        ):
            return False
        return bool(residual[1:] @ residual[:-1] / squares < min(2.5 / np.sqrt(len(residual)), 0.4))

    def _rivals(self, theta: Array, cost: Array, trial: Trial) -> Array:
        if cost.min() == inf:
            raise InputError(
                f"{self.problem.curve.label} is undefined on most rows for every parameter value "
                "tried. Check the curve against the range of the data, or give start=."
            )
        deviance = trial.deviance(cost, cost.min())
        rivals: list[Array] = []
        while len(rivals) < MOST_RIVALS and deviance.min() < RIVAL_DEVIANCE:
            tied = np.flatnonzero(deviance < deviance.min() + 0.01)
            rivals.append(theta[self._plainest(theta, tied)])
            deviance[deviance < deviance.min() + 0.5] = inf
        return np.array(rivals)

    def _plainest(self, theta: Array, tied: Array) -> int:
        """Of equal fits choose the user's, the smoothest (aliases wiggle) or the positive."""
        if not _differ(theta[tied]) or (tied[0] == 0 and not np.isnan(self.given).all()):
            return int(tied[0])
        roughness = self.trial.roughness(theta[tied])
        smooth = tied[roughness <= 1.2 * roughness.min()]
        size = np.log(np.abs(theta[smooth]) + 1e-300).sum(axis=1)
        return int(smooth[np.lexsort([size.round(1), (theta[smooth] < 0).sum(axis=1)])[0]])
