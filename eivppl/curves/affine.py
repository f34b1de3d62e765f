"""The coefficients of a formula that is affine in some of its inputs."""

import math
from collections.abc import Sequence

import numpy as np

from eivppl.curves.base import Arrays
from eivppl.curves.graph import Graph
from eivppl.curves.program import Program
from eivppl.numerics.arrays import Array


class AffineFormula:
    """An `Affine` from a graph, of which `results`, `inputs` and `parameters` are nodes."""

    def __init__(
        self, graph: Graph, results: Sequence[int], inputs: Sequence[int], parameters: Sequence[int]
    ) -> None:
        graph = graph.copy()  # Threads share the original.
        self.uses = tuple(
            tuple(i for i, parameter in enumerate(parameters) if parameter in needed)
            for needed in (set(graph.needed([result])) for result in results)
        )
        values = [[*graph.gradient(result, inputs), result] for result in results]
        nodes = [node for own in values for node in own]
        for own, uses in zip(values, self.uses, strict=True):
            columns = [graph.gradient(node, [parameters[i] for i in uses]) for node in own]
            nodes += [node for row in zip(*columns, strict=True) for node in row]
        self._program, self._width = Program(graph, nodes), len(inputs) + 1

    def __call__(self, x: Arrays, theta: Arrays) -> Array:
        variables = [*x, *theta]
        block = self._program(variables)
        forms = block.reshape(-1, self._width, *block.shape[1:])
        if math.isnan(np.minimum.reduce(block, None)):
            # As in `Formula`, only derivatives are mended.
            outputs = forms[: len(self.uses), -1]
            forms = self._program.at_limits(variables).reshape(forms.shape)
            forms[: len(self.uses), -1] = outputs
        return forms
