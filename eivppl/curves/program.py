"""Running part of a formula's graph on arrays, with little overhead and few temporaries."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from eivppl.curves.base import Arrays
from eivppl.curves.graph import Graph
from eivppl.curves.operations import array_function
from eivppl.numerics.arrays import Array

# A function, the registers of its arguments and result, and the result's row in the output.
type Step = tuple[Callable[..., Any], int, int | None, int, int | None]

_TOTAL = {"variable", "constant", "add", "subtract", "multiply", "negative", "square"}


def common_shape(arrays: Arrays) -> tuple[int, ...]:
    """Return the shape to which arrays and numbers broadcast."""
    if 0 < len(arrays) <= 64:  # The most that the quicker function takes.
        return np.broadcast(*arrays).shape
    return np.broadcast_shapes(*map(np.shape, arrays))


class Program:
    """The NumPy calls that compute some nodes of a graph.

    Attributes
    ----------
    is_polynomial : bool
        Whether there is no operation that could meet a singularity.
    """

    def __init__(self, graph: Graph, results: Sequence[int], inputs: Collection[int]) -> None:
        needed = graph.needed(results)
        last_use = {argument: i for i in needed for argument in graph.nodes[i].arguments}
        per_row = graph.dependents(inputs)
        register = {index: index for index in range(graph.variables)}
        self._spare: list[Any] = []
        self._steps: list[Step] = []
        self._height = len(results)
        self.is_polynomial = all(graph.nodes[index].operation in _TOTAL for index in needed)
        free: list[int] = []
        written = set()
        for index in needed:
            operation, arguments, value = graph.nodes[index]
            if operation == "variable":
                continue
            # Reusing a register releases its array while that memory is still in the cache.
            free += [
                register[argument]
                for argument in set(arguments)
                if last_use[argument] == index
                and argument not in results
                and graph.nodes[argument].arguments
            ]
            if arguments and free:
                register[index] = free.pop()
            else:
                register[index] = graph.variables + len(self._spare)
                self._spare.append(np.array(value))
            if arguments:
                row = results.index(index) if index in results and index in per_row else None
                written.add(row)
                second = register[arguments[1]] if len(arguments) > 1 else None
                function = array_function(operation)
                self._steps.append((function, register[arguments[0]], second, register[index], row))
        self._copies = [(row, register[i]) for row, i in enumerate(results) if row not in written]

    def __call__(self, variables: list[Any]) -> Array:
        """Return the results stacked, of shape (results, *shape)."""
        return self._run(self._steps, variables)

    def at_limits(self, variables: list[Any]) -> Array:
        """Return the same, taking 0·∞, 0/0 and ∞/∞ to be zero.

        These arise in derivatives where the curve itself is finite: in a·x**b at x = 0, in a
        logistic whose exponential has overflowed, and in the unused branch of `where`.
        """
        steps = [
            (
                _zero_if_undefined(step[0]) if step[0] in (np.multiply, np.divide) else step[0],
                *step[1:],
            )
            for step in self._steps
        ]
        return self._run(steps, variables)

    def _run(self, steps: list[Step], variables: list[Any]) -> Array:
        block = np.empty((self._height, *common_shape(variables)))
        held = variables + self._spare
        for function, first, second, result, row in steps:
            if row is None:
                held[result] = (
                    function(held[first]) if second is None else function(held[first], held[second])
                )
            elif second is None:
                held[result] = function(held[first], out=block[row, ...])
            else:
                held[result] = function(held[first], held[second], out=block[row, ...])
        for row, source in self._copies:
            block[row] = held[source]
        return block


def _zero_if_undefined(function: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(u: Array, v: Array, out: Array | None = None) -> Array:
        result = np.asarray(function(u, v, out=out))
        result[np.isnan(result)] = 0.0
        return result

    return guarded
