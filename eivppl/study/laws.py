"""How a design draws its true inputs and other columns."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PlainValidator, model_validator

from eivppl.numerics.arrays import Array
from eivppl.study.schema import Positive, Section, choices


class Law(Section):
    """A column's distribution.

    Attributes
    ----------
    plus : str, optional
        A formula of the columns above this one, added to each draw.
    each : int
        Consecutive rows that share a draw, as replicates in a group do.
    """

    law: str
    plus: str | None = None
    each: Annotated[int, Field(ge=1, le=10_000)] = 1

    def column(self, rows: int, rng: np.random.Generator) -> Array:
        """Return a value for each row, before `plus` is added."""
        return self.draw(-(-rows // self.each), rng)[np.arange(rows) // self.each].astype(float)

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return `count` values."""


class Uniform(Law):
    low: float
    high: float

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not 0 < self.high - self.low < np.inf:
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g}).")
        return self

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.uniform(self.low, self.high, count)


class Grid(Uniform):
    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.linspace(self.low, self.high, count)


class Normal(Law):
    mean: float
    sd: Positive

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.normal(self.mean, self.sd, count)


class LogNormal(Law):
    median: Positive
    log_sd: Positive

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.median * rng.lognormal(0, self.log_sd, count)


class Exponential(Law):
    mean: Positive

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.exponential(self.mean, count)


class Gamma(Law):
    shape: Positive
    scale: Positive

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.gamma(self.shape, self.scale, count)


class Mixture(Law):
    weights: Annotated[list[Positive], Field(min_length=1)]
    means: list[float]
    sds: list[Positive]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not len(self.weights) == len(self.means) == len(self.sds):
            raise ValueError("weights, means and sds must be equally long.")
        if abs(sum(self.weights) - 1) > 1e-6:
            raise ValueError(f"weights must add up to 1, not {sum(self.weights):g}.")
        return self

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        shares = np.divide(self.weights, sum(self.weights))
        components = rng.choice(len(shares), count, p=shares)
        return rng.normal(np.take(self.means, components), np.take(self.sds, components))


class Binary(Law):
    probability: Annotated[float, Field(gt=0, lt=1)]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.random(count) < self.probability


class Values(Law):
    values: Annotated[list[float], Field(min_length=1)]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.resize(self.values, count)


LAWS: Mapping[str, type[Law]] = {
    law.__name__.lower(): law
    for law in (Uniform, Grid, Normal, LogNormal, Exponential, Gamma, Mixture, Binary, Values)
}


def _read_law(given: Any) -> Law:
    if isinstance(given, Law):
        return given
    if isinstance(given, str):
        return Values(law="values", values=[0.0], plus=given)
    name = given.get("law") if isinstance(given, dict) else None
    if not isinstance(name, str) or name not in LAWS:
        raise ValueError(
            'give a formula of other columns, or a table such as { law = "uniform", low = 0, '
            f"high = 1 }}. The law was {name!r:.60}. {choices(name, LAWS)}"
        )
    return LAWS[name].model_validate(given)


type AnyLaw = Annotated[Law, PlainValidator(_read_law)]
