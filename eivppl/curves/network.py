"""A network with one hidden layer of sigmoids, bound to its columns."""

from collections.abc import Sequence

import numpy as np

from eivppl.curves.base import Arrays
from eivppl.curves.expansion import Expansion, Scaled
from eivppl.curves.shapes import Network
from eivppl.numerics.arrays import Array


class NetworkCurve(Expansion):
    """Features sigmoid(β·z + γ). After the α, θ holds each input's β in turn, and then γ."""

    def __init__(self, shape: Network, x: Sequence[Scaled], y: Sequence[Scaled]) -> None:
        assert shape.hidden is not None
        units = range(1, shape.hidden + 1)
        suffixes = [f"_{column.name}" for column in x] if len(x) > 1 else [""]
        inner = [f"beta{unit}{suffix}" for suffix in suffixes for unit in units]
        super().__init__(shape, x, y, shape.hidden, inner + [f"gamma{unit}" for unit in units])

    def features(self, z: list[Array], inner: Array) -> Array:
        total = inner[-self.size :]
        for index, values in enumerate(z):
            total = total + inner[self._block(index)] * values
        # Through tanh, which cannot overflow and is quicker than SciPy's expit.
        total *= 0.5
        np.tanh(total, out=total)
        total += 1.0
        total *= 0.5
        return total

    def feature_slopes(self, z: list[Array], inner: Array, features: Array, index: int) -> Array:
        slopes: Array = features * (1 - features) * inner[self._block(index)]
        return slopes

    def fill_inner_jacobian(
        self, z: list[Array], features: Array, weights: Array, jacobian: Array
    ) -> None:
        in_gamma = np.multiply(features * (1 - features), weights, out=jacobian[-self.size :])
        for index, values in enumerate(z):
            np.multiply(in_gamma, values, out=jacobian[self._block(index)])

    def bends(self, x: Arrays, theta: Array, pulls: Array) -> Array:
        z, weights, inner = self._arrange(x, theta)
        features = self.features(z, inner).reshape(self.size, -1)
        # A unit's argument is linear in its β and γ, with these regressors.
        regressors = np.array(np.broadcast_arrays(*z, 1.0)).reshape(len(z) + 1, -1)
        pulls, first = pulls.reshape(len(self.y), -1), features * (1 - features)
        second = first * (1 - 2 * features) * (weights.reshape(len(pulls), -1)[:, 1:].T @ pulls)
        bends, units = np.zeros((len(theta), len(theta))), np.arange(self.size)
        places = len(self.linear) + np.arange(len(inner)).reshape(-1, self.size)
        for place, regressor in zip(places, regressors, strict=True):
            bends[place, places] = (regressors * regressor) @ second.T
            for index, column in enumerate(self.y):
                alphas = index * (self.size + 1) + 1 + units
                mixed = column.spread * (first @ (pulls[index] * regressor))
                bends[place, alphas] = bends[alphas, place] = mixed
        return bends

    def starts(self, count: int, rng: np.random.Generator) -> Array:
        """Return networks whose units switch at places spread over the data."""
        inputs = len(self.x)
        direction = rng.standard_normal((inputs, self.size, count))
        direction /= np.linalg.norm(direction, axis=0)
        steepness = rng.uniform(0.2, 1.0, (self.size, count)) * min(self.weight_sd, 10.0)
        strata = (np.arange(self.size)[:, None] + rng.random((self.size, count))) / self.size
        # A direction and its opposite must meet the same stratum of the first input.
        place = 1.7 * (2 * strata - 1) * np.sign(direction[0])
        alpha = 0.3 * rng.standard_normal((len(self.linear), count))
        beta = (direction * steepness).reshape(inputs * self.size, count)
        return np.vstack([alpha, beta, -steepness * place])

    def _block(self, index: int) -> slice:
        return slice(index * self.size, (index + 1) * self.size)
