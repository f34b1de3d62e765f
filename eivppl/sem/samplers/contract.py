"""The test that every sampler must pass, yours included."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from eivppl.model.options import FixedPopulation
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.sem.samplers.base import Sampler, placed
from eivppl.sem.samplers.target import Target

DRAWS = 2000
# A right sampler exceeds this Kolmogorov distance in one comparison out of 100,000.
LARGEST_DISTANCE = np.sqrt(np.log(2e5) / (2 * DRAWS))
GRID = np.linspace(-9, 9, 18_001)


@dataclass(frozen=True)
class Case:
    """Two rows, and two values of θ. The exact conditional is worked out without the engine."""

    name: str
    formula: str
    curve: Callable[[Array, float], Array]
    x: tuple[float, float]
    y: tuple[float, float]
    sx: float
    sy: float
    thetas: tuple[float, float]
    population: tuple[float, float] | None = None

    def target(self, theta: float) -> Target:
        population = FixedPopulation(*self.population) if self.population else "flat"
        data = {"x": self.x, "y": self.y}
        problem = Problem(self.formula, data, sx=self.sx, sy=self.sy, population=population)
        return Target(problem.model.at(np.full((1, 1, 1, 1), theta)), (1, DRAWS, 2))

    def cdf(self, theta: float, row: int) -> Array:
        true = self.x[row] + self.sx * GRID
        squares = GRID**2 + ((self.y[row] - self.curve(true, theta)) / self.sy) ** 2
        if self.population:
            squares += ((true - self.population[0]) / self.population[1]) ** 2
        density = np.exp(-0.5 * (squares - squares.min()))
        return np.asarray((density.cumsum() - density / 2) / density.sum())

    def exact(self, theta: float, rng: np.random.Generator) -> Array:
        rows = [np.interp(rng.random(DRAWS), self.cdf(theta, row), GRID) for row in (0, 1)]
        return np.transpose(rows)[None, None]

    def require(self, position: Array, theta: float, fault: str) -> None:
        for row in (0, 1):
            levels = np.interp(np.sort(position[0, 0, :, row]), GRID, self.cdf(theta, row))
            distance = np.abs(levels - (np.arange(DRAWS) + 0.5) / DRAWS).max()
            if not distance < LARGEST_DISTANCE:
                raise AssertionError(
                    f"on the {self.name} case the sampler {fault}: its distribution is "
                    f"{distance:.3f} from the exact one, and chance allows {LARGEST_DISTANCE:.3f}"
                )


CASES = (
    Case(
        "decay",
        "y ~ 2*exp(-b*x)",
        lambda x, b: 2 * np.exp(-b * x),
        (0.2, 0.5),
        (1.4, 0.4),
        0.05,
        0.1,
        (3.0, 2.2),
    ),
    Case(
        "two-mode",
        "y ~ a*x^2",
        lambda x, a: a * x**2,
        (0.2, -0.4),
        (1.0, 1.5),
        1.0,
        0.35,
        (1.0, 2.0),
        (0.0, 2.0),
    ),
)


def check_sampler(sampler: Sampler, *, steps: int = 100, seed: int = 0) -> None:
    """Raise `AssertionError` unless the sampler draws from the exact conditional of x*.

    On a skewed case and a two-mode one, it must keep the exact distribution, follow it when θ
    changes, and reach it from a wrong start.

    Parameters
    ----------
    steps : int
        How many steps it is given to reach a distribution.
    """
    rng = np.random.default_rng(seed)

    def run(target: Target, state: Any, count: int) -> Any:
        for _ in range(count):
            before = state.position.copy()
            following = sampler.step(target, state, rng)[0]
            if not np.array_equal(state.position, before):
                raise AssertionError("the sampler changes the state that it is given")
            state = following
        return state

    for case in CASES:
        first, second = case.thetas
        target, changed = case.target(first), case.target(second)
        with np.errstate(all="ignore"):
            state = placed(sampler.init(target, rng), case.exact(first, rng))
            for count in (1, 4):
                state = run(target, state, count)
                case.require(state.position, first, "does not keep the exact distribution")
            # One step from exact draws shows up anything remembered from the old θ.
            fresh = run(changed, placed(state, case.exact(second, rng)), 1)
            case.require(fresh.position, second, "does not keep the distribution after θ changes")
            state = run(changed, state, steps)
            case.require(state.position, second, "does not follow a change in θ")
            state = run(target, placed(state, np.full(state.position.shape, 1.5)), steps)
            case.require(state.position, first, "does not recover from a wrong start")
