"""Moving one term of a curve at a time to where the residuals of all the rows call for it.

Random guesses must get every peak or frequency of a sum right at once. Here the other terms keep
what they have found, as in matching pursuit.
"""

from itertools import pairwise

import numpy as np

from eivppl.inference.start import guesses
from eivppl.inference.start.least_squares import Trial
from eivppl.inference.start.residuals import along_inputs
from eivppl.inference.start.terms import Term
from eivppl.numerics.arrays import Array, Indices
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

    def __init__(
        self, whole: Trial, terms: list[Term], box: tuple[Array, Array], periodic: bool
    ) -> None:
        self.whole, self.terms, self.box, self.periodic = whole, terms, box, periodic
        self.rows: Indices = whole.model.representative_rows(WORKING_ROWS)
        self.lines = list(along_inputs(whole.model))
        self.rng = np.random.default_rng(0)

    def run(self, theta: Array) -> Array:
        """Return θ as it ends up, followed by the other optima that its last moves led to."""
        found = self._settled(self.trial(), theta[None], 30)
        cost = self.whole.cost(found)[0]
        for _ in range(4 * len(self.terms) + 2):
            theta, last = found[0], cost
            without = self._without_each(theta)
            weakest = np.argsort(self.whole.cost(without))
            for chosen in filter(len, (weakest[:1], weakest[1:])):
                seeds = [self._seeds(self.terms[k], theta, without[k]) for k in chosen]
                found = np.vstack([found[:1], self._settled(self.trial(), np.vstack(seeds), 20)])
                costs = self.whole.cost(found)
                found, cost = found[np.argsort(costs, kind="stable")], costs.min()
                if self.whole.deviance(last, cost) > LEAST_GAIN:
                    break
            else:
                break
        return found

    def trial(self, more: int = 0) -> Trial:
        """Return the working rows, and with them a sample of `more`."""
        rows = np.union1d(self.rows, self.whole.model.representative_rows(more or 1))
        return Trial(self.whole.model.take(rows), len(rows), self.whole.priors)

    def _settled(self, trial: Trial, starts: Array, iterations: int) -> Array:
        return minimise(lambda t, _: trial.linearise(t), starts, self.box, 1e-2, iterations).theta

    def _without_each(self, theta: Array) -> Array:
        """Return θ with each term in turn switched off, and the other amplitudes making up."""
        trial, without = self.trial(), np.tile(theta, (len(self.terms), 1))
        for row, term in zip(without, self.terms, strict=True):
            row[list(term.amplitudes)] = 0.0
            rest = [i for i in trial.linear if i not in term.amplitudes]
            row[:] = trial.solve_linear(row[None], rest)[0][0]
        return without

    def _seeds(self, term: Term, theta: Array, without: Array) -> Array:
        """Return the best few θ in which a term has moved to some feature of the residuals."""
        shape, curve = list(term.shape), self.whole.curve.curve
        residuals = np.nan_to_num(self.whole.residuals(np.array([theta, without])), posinf=0, neginf=0)
        current, rng = theta[shape], self.rng
        groups = [guesses.anew(self.whole, current, rng)]
        for output, _, rows, x in self.lines:
            left, missing = residuals[output][:, rows]
            for run in (*bumps(left, FEATURES), *bumps(missing, 1)):
                groups.append(guesses.at_bump(x[run], current, rng))
                self._add_rows(rows, run)
            if self.periodic:
                peaks = np.concatenate([waves(x, left, FEATURES - 1), waves(x, missing, 1)])
                groups += [guesses.at_wave(peak, x, current, rng) for peak in np.unique(peaks)]
            if curve.may_jump:
                groups.append(guesses.between_rows(x[np.isin(rows, self.rows)], current))
        candidates = np.tile(without, (sum(map(len, groups)), 1))
        candidates[:, shape] = np.vstack(groups)
        solved, cost = self.trial().solve_within(candidates, self.box)
        # The best of each feature, since those of one feature all lead to the same place.
        edges = np.cumsum([0, *map(len, groups)])
        best = np.array([a + cost[a:b].argmin() for a, b in pairwise(edges) if b > a])
        return np.asarray(solved[best[np.argsort(cost[best])[:FEATURES]]])

    def _add_rows(self, rows: Indices, run: slice) -> None:
        length = run.stop - run.start
        around = rows[max(run.start - length, 0) : run.stop + length]
        if np.isin(around, self.rows).sum() < ROWS_PER_BUMP // 2:
            self.rows = np.union1d(self.rows, around[:: -(-len(around) // ROWS_PER_BUMP)])
