"""Fitted regressors, dressed as a curve so that the samplers can draw from their conditional."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from eivppl.curves.base import Arrays, Curve
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array


@runtime_checkable
class Regressor(Protocol):
    """Anything that learns y from a matrix of (rows, inputs), as in scikit-learn."""

    def fit(self, x: Array, y: Array, /) -> Any: ...

    def predict(self, x: Array, /) -> Any: ...


def predictions(regressor: Regressor, points: Array) -> Array:
    """Return one float for each of the points (rows, inputs)."""
    values = np.asarray(regressor.predict(points), dtype=float)
    if values.size != len(points):
        raise InputError(
            f"{type(regressor).__name__}.predict must give one value for each of {len(points):,} "
            f"rows, but gave the shape {values.shape}"
        )
    return values.ravel()


class Regressors(Curve):
    """One regressor for each chain and fold. The only parameter is the chain's number.

    Once there are regressors, x has one more entry after the inputs: each row's fold.

    Attributes
    ----------
    steps : sequence of float
        For each input, half the span over which slopes are taken. It is about the input's noise,
        since a tree has no slope at a point.
    """

    parameters = ("chain",)
    identified = False

    def __init__(
        self,
        label: str,
        inputs: tuple[str, ...],
        output: str,
        members: Sequence[Sequence[Regressor]] = (),
        steps: Sequence[float] = (),
    ) -> None:
        self.label, self.inputs, self.outputs = label, inputs, (output,)
        self.members, self.steps = members, steps

    def value(self, x: Arrays, theta: Arrays) -> Array:
        *columns, folds, chains = np.broadcast_arrays(*x, theta[0])
        points, values = np.stack(columns, axis=-1), np.full(chains.shape, np.nan)
        defined = np.isfinite(points).all(axis=-1)
        for chain, members in enumerate(self.members):
            for fold, regressor in enumerate(members):
                own = defined & (chains == chain) & (folds == fold)
                if own.any():
                    values[own] = predictions(regressor, points[own])
        return values[None]

    def jacobian(self, x: Arrays, theta: Arrays) -> tuple[Array, Array]:
        raise NotImplementedError("a regressor is refitted, not differentiated")

    def slopes(self, x: Arrays, theta: Arrays, wrt: tuple[int, ...]) -> tuple[Array, Array]:
        # All the points go in one call, since a regressor's overhead is most of its cost.
        *columns, chains = np.broadcast_arrays(*x, theta[0])
        moved = [np.repeat(column[None], 1 + 2 * len(wrt), axis=0) for column in columns]
        for place, index in enumerate(wrt):
            moved[index][1 + 2 * place] += self.steps[index]
            moved[index][2 + 2 * place] -= self.steps[index]
        values = self.value(moved, [chains])[0]
        rises = zip(values[1::2] - values[2::2], wrt, strict=True)
        return values[:1], np.array([[rise / (2 * self.steps[index]) for rise, index in rises]])
