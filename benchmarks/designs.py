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


# The code was profiled and tuned on these.
TUNING = {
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

# And not on these, which give the published figures.
FRESH = {
    "line": Design(
        "y ~ a + b*x",
        lambda x, a, b: a + b * x,
        {"a": -3, "b": 1.4},
        lambda rng, n: 20 + 6 * rng.weibull(1.8, n),
        0.7,
        0.9,
    ),
    "power": Design(
        "y ~ a*x^b",
        lambda x, a, b: a * x**b,
        {"a": 1.3, "b": 1.6},
        lambda rng, n: rng.triangular(2, 4, 11, n),
        0.25,
        1.2,
    ),
    "rise": Design(
        "y ~ a*(1 - exp(-b*x)) + c",
        lambda x, a, b, c: a * (1 - np.exp(-b * x)) + c,
        {"a": 40, "b": 0.12, "c": 6},
        lambda rng, n: rng.gamma(np.where(rng.random(n) < 0.5, 4, 16), 1.2),
        0.6,
        1.0,
    ),
    "peak": Design(
        "y ~ a*exp(-((x - c)/b)^2)",
        lambda x, a, b, c: a * np.exp(-(((x - c) / b) ** 2)),
        {"a": 5, "b": 2, "c": 1},
        lambda rng, n: rng.logistic(0.7, 0.9, n),
        0.12,
        0.25,
    ),
}
DESIGNS = TUNING | FRESH
