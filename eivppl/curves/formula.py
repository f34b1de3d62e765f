"""A curve written as text."""

import ast
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from eivppl.curves.affine import AffineFormula
from eivppl.curves.base import Affine, Arrays, Curve
from eivppl.curves.graph import Graph
from eivppl.curves.parser import Equation, parse
from eivppl.curves.program import Program
from eivppl.data.names import suggestion
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array
from eivppl.wording import listed, shortened

CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}


class Formula(Curve):
    """A curve parsed from text, with exact derivatives.

    Parameters
    ----------
    text : str
        Equations such as "y ~ a*exp(-b*x)", or an expression with no left side.
    inputs, parameters : sequence of str
        Between them, every name on the right side other than the constants pi and e.
    outputs : sequence of str, optional
        By default the left sides, and "y" where there is none.
    """

    def __init__(
        self,
        text: str,
        inputs: Sequence[str],
        parameters: Sequence[str],
        outputs: Sequence[str] | None = None,
    ) -> None:
        self.text = text
        self.label = " ".join(text.split())
        self.inputs, self.parameters = tuple(inputs), tuple(parameters)
        self.outputs = tuple(outputs or (equation.output or "y" for equation in parse(text)))
        self._compiled = _compile(text, self.inputs, self.parameters)
        self.graph, self.results = self._compiled.graph, self._compiled.results
        self.linear, self.periodic = self._compiled.linear, self._compiled.periodic
        self.may_jump = self._compiled.may_jump
        self._in_theta = tuple(range(len(self.inputs), self.graph.variables))

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.text, self.inputs, self.parameters, self.outputs)

    def __repr__(self) -> str:
        return f"Formula({self.text!r}, {self.inputs}, {self.parameters})"

    def value(self, x: Arrays, theta: Arrays) -> Array:
        return self._compiled.value([*x, *theta])

    def jacobian(self, x: Arrays, theta: Arrays) -> tuple[Array, Array]:
        return self._derivatives([*x, *theta], self._in_theta)

    def partials(self, x: Arrays, theta: Arrays, wrt: Sequence[int]) -> tuple[Array, Array]:
        return self._derivatives([*x, *theta], tuple(self._in_theta[i] for i in wrt))

    def slopes(self, x: Arrays, theta: Arrays, wrt: tuple[int, ...]) -> tuple[Array, Array]:
        return self._derivatives([*x, *theta], tuple(wrt))

    def affine(self, inputs: tuple[int, ...], parameters: tuple[int, ...]) -> Affine | None:
        return _affine(self._compiled, inputs, tuple(len(self.inputs) + i for i in parameters))

    def _derivatives(self, variables: list[Any], wrt: tuple[int, ...]) -> tuple[Array, Array]:
        program = self._compiled.derivatives(wrt)
        block, count = program(variables), len(self.results)
        value, rest = block[:count], block[count:]
        if rest.size and math.isnan(np.minimum.reduce(rest, None)):
            self._take_limits(program, variables, block, wrt)
        return value, rest.reshape(count, len(wrt), *block.shape[1:])

    def _take_limits(
        self, program: Program, variables: list[Any], block: Array, wrt: tuple[int, ...]
    ) -> None:
        """Mend the derivatives that are NaN where the curve itself is defined."""
        count = len(self.results)
        broken = np.isnan(block[count:]).any(axis=0) & np.isfinite(block[:count]).any(axis=0)
        if broken.any():
            there = [np.broadcast_to(variable, broken.shape)[broken] for variable in variables]
            # The slope of 1/(1 + c/x) at x = 0 is not zero, and shows just beside it.
            for index in set(wrt).intersection(range(len(self.inputs))):
                there[index] = np.where(there[index] == 0, 1e-100, there[index])
            block[count:, broken] = program.at_limits(there)[count:]


class _Compiled:
    """What all curves with the same text and names share."""

    def __init__(self, text: str, inputs: tuple[str, ...], parameters: tuple[str, ...]) -> None:
        names = inputs + parameters
        self.graph = graph = Graph(len(names))
        scope = {name: graph.constant(value) for name, value in CONSTANTS.items()}
        scope |= {name: index for index, name in enumerate(names)}
        for name in (name for equation in parse(text) for name in equation.names):
            if name not in scope:
                raise InputError(
                    f"{name!r} in {shortened(text)!r} is not known.{suggestion(name, names)} "
                    f"The names are: {listed(names)}."
                )
        self.results = [graph.add_tree(equation.tree, scope) for equation in parse(text)]
        graph.check_constants(text)

        linear: list[int] = []
        for index in range(len(inputs), len(names)):
            if graph.is_affine(self.results, {*linear, index}):
                linear.append(index)
        self.linear = tuple(index - len(inputs) for index in linear)
        on_inputs = {graph.nodes[i].operation for i in graph.dependents(range(len(inputs)))}
        self.periodic = not on_inputs.isdisjoint({"sin", "cos", "tan"})
        self.may_jump = not on_inputs.isdisjoint({"less", "less_equal", "sign"})
        self.value = Program(graph, self.results)
        self._programs: dict[tuple[int, ...], Program] = {}

    def derivatives(self, wrt: tuple[int, ...]) -> Program:
        """Return the program for the values, followed by each one's derivatives."""
        if wrt not in self._programs:
            graph = self.graph.copy()  # Threads share the original.
            nodes = [node for result in self.results for node in graph.gradient(result, wrt)]
            self._programs[wrt] = Program(graph, self.results + nodes)
        return self._programs[wrt]


_compile = lru_cache(maxsize=256)(_Compiled)


@lru_cache(maxsize=256)
def _affine(
    compiled: _Compiled, inputs: tuple[int, ...], parameters: tuple[int, ...]
) -> Affine | None:
    if not compiled.graph.is_affine(compiled.results, inputs):
        return None
    return AffineFormula(compiled.graph, compiled.results, inputs, parameters)


def constants_in(equations: Sequence[Equation]) -> set[str]:
    """Return the names that are constants, unless they are columns or are listed as parameters.

    e is Euler's number in e^(-b*x), and a parameter in a + b*x + ... + e*x^4 and in 1 - e^2.
    """
    nodes = [node for equation in equations for node in ast.walk(equation.tree)]
    uses = sum(isinstance(node, ast.Name) and node.id == "e" for node in nodes)
    bases = sum(map(_is_exponential, nodes))
    if 0 < bases < uses:
        raise InputError(
            "The formula uses e both as Euler's number and as a parameter. Write exp(...)."
        )
    return set(CONSTANTS) if bases else set(CONSTANTS) - {"e"}


def _is_exponential(node: ast.AST) -> bool:
    match node:
        case ast.BinOp(left=ast.Name(id="e"), op=ast.Pow(), right=exponent):
            return not isinstance(exponent, ast.Constant)
    return False
