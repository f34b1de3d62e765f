"""Moving one term of a curve at a time to where the residuals of all the rows call for it.

Random guesses must get every peak or frequency of a sum right at once. Here the other terms keep
what they have found, as in matching pursuit.
"""

from collections.abc import Iterator
from itertools import combinations, pairwise

import numpy as np

from eivppl.inference.start import guesses
from eivppl.inference.start.least_squares import Trial
from eivppl.inference.start.residuals import along_inputs
from eivppl.inference.start.terms import Term
from eivppl.numerics.arrays import Array, Indices, finite_or
from eivppl.numerics.least_squares import minimise
from eivppl.numerics.patterns import bumps, waves

WORKING_ROWS = 400
ROWS_PER_BUMP = 24
FEATURES = 3
# A move must lower the deviance by this much to be followed by another.
LEAST_GAIN = 1.0


class Reseeding:
    """A search from one θ. It works on a sample of the rows, and adds those of each bump it sees.

    Attributes
    ----------
    whole : Trial
        All the rows, which judge each move.
    rows : array
        The working rows of `whole`.
    """

    def __init__(self, whole: Trial, terms: list[Term], box: tuple[Array, Array]) -> None:
        self.whole, self.terms, self.box = whole, terms, box
        self.rows: Indices = whole.model.representative_rows(WORKING_ROWS)
        self.linear = [i for i in range(len(box[0])) if all(i not in t.shape for t in terms)]
        self.lines = list(along_inputs(whole.model))
        self._trials: dict[tuple[int, int], Trial] = {}
        self.rng = np.random.default_rng(0)

    def run(self, theta: Array) -> Array:
        """Return θ as it ends up, followed by the other optima that its last moves led to."""
        found = self._settled(theta[None])
        cost = self.whole.cost(found)[0]
        for _ in range(4 * len(self.terms) + 2):
            theta, last = found[0], cost
            for seeds in self._moves(theta):
                found = np.vstack([found[:1], self._settled(np.vstack(seeds))])
                costs = self.whole.cost(found)
                found, cost = found[np.argsort(costs, kind="stable")], costs.min()
                if self.whole.deviance(last, cost) > LEAST_GAIN:
                    break
            else:
                break
        return found

    def trial(self, more: int = 0) -> Trial:
        """Return the working rows, and with them a sample of `more`."""
        # Rows are only ever added, so their number says whether they have changed.
        if (key := (len(self.rows), more)) not in self._trials:
            whole = self.whole
            rows = np.union1d(self.rows, whole.model.representative_rows(more or 1))
            complete = len(rows) == whole.model.rows
            self._trials[key] = (
                whole if complete else Trial(whole.model.take(rows), len(rows), whole.priors)
            )
        return self._trials[key]

    def _settled(self, starts: Array) -> Array:
        """Take a few steps from every start, and go on from the best two."""
        trial = self.trial()
        for steps in (5, 25):
            found = minimise(lambda t, _: trial.linearise(t), starts, self.box, 1e-2, steps)
            starts = found.theta[np.argsort(found.cost)[:2]]
        return starts

    def _moves(self, theta: Array) -> Iterator[list[Array]]:
        """Yield starts that move the weakest term, then any other, then two at once."""
        without = np.array([self._without(theta, term) for term in self.terms])
        idle = np.array([not term.amplitudes for term in self.terms])
        first, *rest = np.lexsort([self.whole.cost(without), idle])
        yield [self._moved(self.terms[first], theta, without[first])]
        if rest:
            yield [self._moved(self.terms[k], theta, without[k]) for k in rest]
        own, shared = [term for term in self.terms if term.amplitudes], self.terms[-1]
        if own and not shared.amplitudes:
            # A width that all peaks have in common must suit the one that is placed.
            joined = [Term(term.amplitudes, term.shape + shared.shape) for term in own]
            yield [self._moved(term, theta, without[k]) for k, term in enumerate(joined)]
        pairs = [(a, b) for a, b in combinations(own, 2) if len(a.shape) == len(b.shape) > 1]
        if len(pairs) > len(own):
            # Two terms that cancel each other both look strong.
            pairs.sort(key=lambda pair: -self._overlap(theta, *pair))
            pairs[2:] = [pair for pair in pairs[2:] if self.terms[first] in pair][:1]
        if pairs and self.lines:
            yield [self._split(a, b, self._without(theta, a, b)) for a, b in pairs]

    def _without(self, theta: Array, *terms: Term) -> Array:
        """Return θ with some terms switched off, and the other amplitudes making up for them."""
        off, theta = [i for term in terms for i in term.amplitudes], theta.copy()
        theta[off] = 0.0
        rest = [i for i in self.linear if i not in off]
        return np.asarray(self.trial().solve_linear(theta[None], rest)[0][0])

    def _overlap(self, theta: Array, *pair: Term) -> float:
        a, b = self.trial().columns(theta[None], [term.amplitudes[0] for term in pair])[0]
        return float(np.nan_to_num(abs(a @ b) / np.linalg.norm(a) / np.linalg.norm(b)))

    def _like(self, term: Term, theta: Array) -> Array:
        """Return the shapes of all the terms that have as many parameters as this one."""
        like = [t for t in self.terms if len(t.shape) == len(term.shape)] or [term]
        return np.array([theta[list(t.shape)] for t in like])

    def _residuals(self, theta: Array) -> Array:
        return finite_or(self.whole.residuals(theta[None])[:, 0], 0.0)

    def _moved(self, term: Term, theta: Array, without: Array) -> Array:
        """Return the best few θ in which a term has moved to some feature of the residuals."""
        current, like = theta[list(term.shape)], self._like(term, theta)
        residuals = np.array([self._residuals(theta), self._residuals(without)])
        groups = [guesses.anew(self.whole, current, self.rng)]
        for output, _, rows, x in self.lines:
            left, missing = residuals[:, output, rows]
            for run in (*bumps(left, FEATURES), *bumps(missing, 1)):
                groups.append(guesses.at_bump(x[run], like))
                self._add_rows(rows, run)
            if self.whole.may_oscillate:
                peaks = np.concatenate([waves(x, left, FEATURES - 1), waves(x, missing, 1)])
                groups += [guesses.at_wave(peak, x, like) for peak in np.unique(peaks)]
            if self.whole.curve.curve.may_jump:
                groups.append(guesses.between_rows(x[np.isin(rows, self.rows)], current))
        return self._best(without, term.shape, groups)

    def _split(self, first: Term, second: Term, without: Array) -> Array:
        """Return the best few θ in which two terms share a bump, as blended peaks do."""
        residuals, groups = self._residuals(without), []
        for output, _, rows, x in self.lines:
            for run in bumps(residuals[output, rows], 2):
                halves = zip(np.array_split(x[run], 2), (first, second), strict=True)
                shapes = [guesses.at_bump(half, self._like(t, without)) for half, t in halves]
                groups.append(np.hstack(shapes))
        return self._best(without, first.shape + second.shape, groups)

    def _best(self, theta: Array, shape: tuple[int, ...], groups: list[Array]) -> Array:
        """Try groups of values for `shape`. A group leads to one place, so only its best counts."""
        groups = [group for group in groups if len(group)] or [theta[None, list(shape)]]
        edges = np.cumsum([0, *map(len, groups)])
        candidates = np.tile(theta, (edges[-1], 1))
        candidates[:, list(shape)] = np.vstack(groups)
        solved, cost = self.trial().solve_within(candidates, self.linear, self.box)
        best = np.array([a + cost[a:b].argmin() for a, b in pairwise(edges)])
        return np.asarray(solved[best[np.argsort(cost[best])[:FEATURES]]])

    def _add_rows(self, rows: Indices, run: slice) -> None:
        if len(self.rows) == self.whole.model.rows:
            return
        length = run.stop - run.start
        around = rows[max(run.start - length, 0) : run.stop + length]
        if np.isin(around, self.rows).sum() < ROWS_PER_BUMP // 2:
            self.rows = np.union1d(self.rows, around[:: -(-len(around) // ROWS_PER_BUMP)])
