"""What the data can say about where a curve jumps.

Noise on an input blurs a jump, and the likelihood is smooth in its place. Along an exact input it
is level from one row to the next, and all that can be learned is which rows the jump lies between.
"""

from dataclasses import dataclass

import numpy as np

from eivppl.errors import FitError, InputError
from eivppl.inference.start.least_squares import Trial
from eivppl.inference.start.search import Search, stated_priors, theta_box
from eivppl.model.features import Feature
from eivppl.model.jumps import Jumps
from eivppl.model.parameters.priors import Normal
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.numerics.conditions import engine_conditions
from eivppl.wording import join_words

# The 95% point of the likelihood ratio for a change point, −2 log(1 − √0.95).
CHANGE_POINT_DEVIANCE = 7.35
GAPS_EACH_SIDE = 40
# In sds of the input. Noise hardly blurs a jump in so wide a gap between rows.
WIDE_GAP = 20.0


@dataclass(frozen=True)
class Placed:
    """A problem whose jumps along exact inputs are held between rows, with notes that say so.

    `blurred` names the parameters that move a jump along a noisy input.
    """

    problem: Problem
    notes: tuple[str, ...] = ()
    blurred: tuple[str, ...] = ()

    @property
    def features(self) -> dict[Feature, str]:
        if not self.blurred:
            return {}
        return {Feature.MOVING_JUMP: Feature.MOVING_JUMP.value.format(join_words(self.blurred))}


def place_jumps(problem: Problem) -> Placed:
    """Find the jumps that parameters move, once for each problem."""
    return problem.once("jumps", _place_jumps) if problem.curve.may_jump else Placed(problem)


@engine_conditions()
def _place_jumps(problem: Problem) -> Placed:
    curve, theta = problem.model.curve, Search(problem).optima()[0]
    along = [Jumps(curve, theta, index) for index in range(len(curve.centres))]
    blurred = [i for index in curve.noisy for i in along[index].movers]
    names = tuple(dict.fromkeys(curve.parameters[i] for i in blurred))
    if blurred and len(curve.noisy) > 1:
        raise InputError(
            f"the curve has a jump that {join_words(names)} moves, which can be integrated over "
            "only one noisy input. Fix its place, or make it a steep rise with expit()"
        )
    gaps, notes = dict[str, tuple[float, float]](), []
    for jumps in along:
        for i in jumps.movers:
            sharp = i not in blurred or (jumps.index in curve.noisy and _in_wide_gap(jumps, i))
            if sharp and curve.parameters[i] not in gaps:
                theta[i], gap = _between_rows(problem, jumps, theta, i)
                gaps[curve.parameters[i]] = gap
                notes.append(
                    f"The {_puts(problem, jumps, i)} between two rows: it lies anywhere from "
                    f"{_range(*gap)}. Its estimate is the middle of that gap."
                )
    if not gaps:
        return Placed(problem, blurred=names)
    stated = problem.constraints
    # These have the mean and sd of a uniform law, and the bounds cut their intervals to the gap.
    priors = {name: Normal((a + b) / 2, (b - a) / 12**0.5) for name, (a, b) in gaps.items()}
    own = problem.options["priors"]
    held = problem.with_options(
        priors=(own if isinstance(own, dict) else {}) | priors,
        bounds=dict(problem.options["bounds"] or {}) | gaps,
        start=stated.start | dict(zip(curve.parameters, theta.tolist(), strict=True)),
    )
    return Placed(held, tuple(notes), names)


def _in_wide_gap(jumps: Jumps, i: int) -> bool:
    moved = jumps.derivatives[0][i, jumps.jump] != 0
    rows, places = jumps.row[moved], jumps.places[jumps.jump[moved]]
    z = (jumps.centres[rows] - places) / jumps.scales[rows]
    return bool(z[z >= 0].min(initial=np.inf) - z[z < 0].max(initial=-np.inf) > WIDE_GAP)


def _puts(problem: Problem, jumps: Jumps, i: int) -> str:
    name, along = problem.model.curve.parameters[i], problem.curve.inputs[jumps.index]
    return f"noise on {along} does not blur the jump, so the data tell only that {name} puts it"


def _range(lower: float, upper: float) -> str:
    return " to ".join(_rounded(end, upper - lower) for end in (lower, upper))


def _rounded(value: float, gap: float) -> str:
    return f"{value:.{3 + int(np.log10(max(abs(value) / gap, 1.0)))}g}"


def _between_rows(
    problem: Problem, jumps: Jumps, theta: Array, i: int
) -> tuple[float, tuple[float, float]]:
    """Return the best value of parameter i, and the range over which no row changes sides."""
    names, slopes = problem.model.curve.parameters, jumps.derivatives[0]
    shared = [names[j] for j in np.flatnonzero(slopes[:, slopes[i] != 0].any(axis=1))]
    if len(shared) > 1:
        raise FitError(
            f"{join_words(shared)} together place a jump that no noise blurs, and the data tell "
            "only which rows it lies between. Give each jump one parameter, as in where(x < k, "
            "a, b), or fix all but one of them"
        )
    box = theta_box(problem)
    crossings = (
        theta[i] + (jumps.centres[jumps.row] - jumps.places[jumps.jump]) / slopes[i, jumps.jump]
    )
    edges = np.unique(crossings[np.isfinite(crossings)].clip(box[0][i], box[1][i]))
    middles = (edges[1:] + edges[:-1]) / 2
    trial = Trial(problem.model, problem.model.rows, stated_priors(problem))
    best, last, costs = int(np.abs(middles - theta[i]).argmin()), -1, np.full(len(middles), np.inf)
    while best != last:
        near = slice(max(best - GAPS_EACH_SIDE, 0), best + GAPS_EACH_SIDE)
        candidates = np.where(np.arange(len(theta)) == i, middles[near, None], theta)
        costs[near] = trial.solve_within(candidates, trial.linear, box)[1]
        best, last = int(costs.argmin()), best
    likely = np.flatnonzero(trial.deviance(costs, costs[best]) < CHANGE_POINT_DEVIANCE)
    if len(likely) > 1:
        raise FitError(
            f"the {_puts(problem, jumps, i)} between two rows, and here they leave open which two. "
            f"With 95% confidence it lies from {_range(edges[likely[0]], edges[likely[-1] + 1])}. "
            f"To fit the other parameters, fix {names[i]} at its best value, "
            f"{_rounded(middles[best], edges[best + 1] - edges[best])}"
        )
    # A row that lies on the jump would belong to one side or the other.
    inset = 1e-6 * (edges[best + 1] - edges[best])
    return float(middles[best]), (float(edges[best] + inset), float(edges[best + 1] - inset))
