"""Running part of a formula's graph on arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eivppl.curves.base import Arrays
from eivppl.curves.graph import Graph
from eivppl.curves.operations import array_function
from eivppl.numerics.arrays import Array

# A function, the nodes of its arguments and of its result, and those that it is the last to use.
type Step = tuple[Callable[..., Any], tuple[int, ...], int, list[int]]


def common_shape(arrays: Arrays) -> tuple[int, ...]:
    """Return the shape to which arrays and numbers broadcast."""
    if 0 < len(arrays) <= 64:  # The most that the quicker function takes.
        return np.broadcast(*arrays).shape
    return np.broadcast_shapes(*map(np.shape, arrays))


class Program:
    """The NumPy calls that compute some nodes of a graph."""

    def __init__(self, graph: Graph, results: Sequence[int]) -> None:
        needed = graph.needed(results)
        last_use = {argument: i for i in needed for argument in graph.nodes[i].arguments}
        self._results = results
        self._constants = [np.array(node.value) for node in graph.nodes[graph.variables :]]
        self._steps: list[Step] = []
        for index in needed:
            operation, arguments, _ = graph.nodes[index]
            if arguments:
                spent = [i for i in arguments if last_use[i] == index and i not in results]
                self._steps.append((array_function(operation), arguments, index, spent))

    def __call__(self, variables: list[Any]) -> Array:
        """Return the results stacked, of shape (results, *shape)."""
        return self._run(self._steps, variables)

    def at_limits(self, variables: list[Any]) -> Array:
        """Return the same, taking 0·∞, 0/0 and ∞/∞ to be zero.

        These arise in derivatives where the curve itself is finite: in a·x**b at x = 0, in a
        logistic whose exponential has overflowed, and in the unused branch of `where`.
        """
        limits: dict[Any, Any] = {f: _zero_if_undefined(f) for f in (np.multiply, np.divide)}
        steps = [(limits.get(step[0], step[0]), *step[1:]) for step in self._steps]
        return self._run(steps, variables)

    def _run(self, steps: list[Step], variables: list[Any]) -> Array:
        held = variables + self._constants
        for function, arguments, result, spent in steps:
            match arguments:
                case (u, v):
                    held[result] = function(held[u], held[v])
                case (u,):
                    held[result] = function(held[u])
                case _:
                    held[result] = function(*[held[index] for index in arguments])
            for index in spent:
                held[index] = None  # Its memory is used again while it is still in the cache.
        block = np.empty((len(self._results), *common_shape(variables)))
        for row, index in enumerate(self._results):
            block[row] = held[index]
        return block


def _zero_if_undefined(function: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(u: Array, v: Array) -> Array:
        result = function(u, v)
        return np.where(np.isnan(result), 0.0, result)

    return guarded
