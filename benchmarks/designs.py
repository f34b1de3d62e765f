"""Simulated data for the benchmarks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Design:
    formula: str
    curve: Callable
    truth: dict[str, float]
    population: Callable
    sx: float
    sy: float

    def data(self, rows, seed=0):
        rng = np.random.default_rng([seed, rows])
        true = self.population(rng, rows)
        y = self.curve(true, *self.truth.values())
        return {"x": rng.normal(true, self.sx), "y": rng.normal(y, self.sy)}

    def arguments(self, rows, seed=0):
        return {"curve": self.formula, "data": self.data(rows, seed), "sx": self.sx, "sy": self.sy}


DESIGNS = {
    "decay": Design(
        "y ~ a*exp(-b*x)",
        lambda x, a, b: a * np.exp(-b * x),
        {"a": 2, "b": 3},
        lambda rng, n: rng.uniform(0, 1, n),
        0.05,
        0.1,
    ),
    "saturation": Design(
        "y ~ a*x/(b + x)",
        lambda x, a, b: a * x / (b + x),
        {"a": 10, "b": 4},
        lambda rng, n: 1 + rng.gamma(3, 2, n),
        0.4,
        0.2,
    ),
    "logistic": Design(
        "y ~ a/(1 + exp(-b*(x - c)))",
        lambda x, a, b, c: a / (1 + np.exp(-b * (x - c))),
        {"a": 1, "b": 3, "c": 0.2},
        lambda rng, n: rng.normal(np.where(rng.random(n) < 0.6, -1, 1.2), 0.55),
        0.2,
        0.05,
    ),
}
