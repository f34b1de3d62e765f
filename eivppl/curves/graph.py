"""A formula as a list of operations, each stored once, and the chain rule on that list.

The formula is never rearranged. Algebra would turn exp(log(x)) into x and lose its domain, or
exp(-(x - 1.7e9)) into exp(1.7e9)*exp(-x) and overflow.
"""

import ast
import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from eivppl.curves.operations import array_function, partials
from eivppl.curves.parser import OPERATORS
from eivppl.errors import InputError
from eivppl.wording import shortened

_LARGEST_UNROLLED_POWER = 16


class Node(NamedTuple):
    """An operation on earlier nodes, or else a "variable" or a "constant"."""

    operation: str
    arguments: tuple[int, ...] = ()
    value: float = 0.0


class Graph:
    """Nodes in an order in which they can be computed. The first are the variables."""

    def __init__(self, variables: int) -> None:
        self.variables = variables
        self.nodes = [Node("variable", value=index) for index in range(variables)]
        self._known: dict[Node, int] = {}

    def copy(self) -> "Graph":
        other = Graph(self.variables)
        other.nodes, other._known = self.nodes.copy(), self._known.copy()
        return other

    def constant(self, value: float) -> int:
        return self._stored(Node("constant", value=value))

    def add_tree(self, tree: ast.expr, scope: Mapping[str, int]) -> int:
        """Add a checked syntax tree, whose names are the nodes in `scope`, and return its node."""
        match tree:
            case ast.Constant(value=float(value) | int(value)):
                return self.constant(float(value))
            case ast.Name(id=name):
                return scope[name]
            case ast.UnaryOp(op=sign, operand=operand):
                node = self.add_tree(operand, scope)
                return self.apply("negative", node) if isinstance(sign, ast.USub) else node
            case ast.BinOp(left=left, op=operator, right=right):
                pair = self.add_tree(left, scope), self.add_tree(right, scope)
                return self.apply(OPERATORS[type(operator)], *pair)
            case ast.Compare(left=left, ops=[relation], comparators=[right]):
                pair = self.add_tree(left, scope), self.add_tree(right, scope)
                name = "less" if isinstance(relation, ast.Lt | ast.Gt) else "less_equal"
                return self.apply(
                    name, *pair[:: 1 if isinstance(relation, ast.Lt | ast.LtE) else -1]
                )
            case ast.Call(func=ast.Name(id=name), args=arguments):
                nodes = [self.add_tree(argument, scope) for argument in arguments]
                return self._where(*nodes) if name == "where" else self.apply(name, *nodes)
        raise TypeError(f"the parser let through {ast.dump(tree)}")

    def apply(self, operation: str, *arguments: int) -> int:
        """Return the node for an operation, taking only shortcuts that keep its domain."""
        values = [self._value(argument) for argument in arguments]
        if None not in values:
            with np.errstate(all="ignore"):
                return self.constant(float(array_function(operation)(*map(np.float64, values))))
        first, last = arguments[0], arguments[-1]
        match operation, values:
            case ("multiply", [1, _]) | ("add", [0, _]):
                return last
            case ("multiply" | "divide" | "power", [_, 1]) | ("add" | "subtract", [_, 0]):
                return first
            case "power", [float(base), _] if base == math.e:
                return self.apply("exp", last)
            case "power", [_, 0.5]:
                return self.apply("sqrt", first)
            case "power", [_, float(n)] if n.is_integer() and 0 < abs(n) <= _LARGEST_UNROLLED_POWER:
                return self._whole_power(first, int(n))
        if operation in ("add", "multiply"):
            arguments = tuple(sorted(arguments))
        return self._stored(Node(operation, arguments))

    def gradient(self, output: int, variables: Collection[int]) -> list[int]:
        """Add the derivatives of `output` in each of `variables`, and return their nodes."""
        varying, zero = self.dependents(variables), self.constant(0.0)
        adjoints = {output: self.constant(1.0)}
        for index in range(output, self.variables - 1, -1):
            if index not in adjoints or index not in varying:
                continue
            operation, arguments, _ = self.nodes[index]
            scope = dict(zip("uv", arguments, strict=False), w=index, pi=self.constant(math.pi))
            for argument, rule in zip(arguments, partials(operation), strict=True):
                if argument in varying and rule is not None:
                    term = self.apply("multiply", adjoints[index], self.add_tree(rule, scope))
                    adjoints[argument] = self.apply("add", adjoints.get(argument, zero), term)
        return [adjoints.get(variable, zero) for variable in variables]

    def dependents(self, variables: Iterable[int]) -> set[int]:
        """Return the nodes that depend on any of `variables`."""
        found = set(variables)
        for index, node in enumerate(self.nodes):
            if not found.isdisjoint(node.arguments):
                found.add(index)
        return found

    def needed(self, outputs: Iterable[int]) -> list[int]:
        """Return, in order, the nodes that must be computed to get `outputs`."""
        found = set(outputs)
        for index in range(max(found, default=0), -1, -1):
            if index in found:
                found.update(self.nodes[index].arguments)
        return sorted(found)

    def is_affine(self, outputs: Collection[int], variables: Collection[int]) -> bool:
        """Return whether every output is jointly affine in `variables`."""
        degree: dict[int, int] = {}
        for index in self.needed(outputs):
            operation, arguments, _ = self.nodes[index]
            degrees = [degree[argument] for argument in arguments]
            if operation in ("add", "subtract", "negative"):
                degree[index] = max(degrees)
            elif operation == "multiply":
                degree[index] = sum(degrees)
            elif (operation, degrees) in (("divide", [1, 0]), ("keep", [0, 1])):
                degree[index] = 1
            else:
                degree[index] = 2 if any(degrees) else int(index in variables)
            if degree[index] > 1:
                return False
        return True

    def check_constants(self, text: str) -> None:
        """Refuse a formula in which plain numbers overflow or are undefined."""
        if not all(math.isfinite(node.value) for node in self.nodes):
            raise InputError(
                f"The numbers in the formula {shortened(text)!r} give a value that is undefined "
                "or too large (the limit is 1.8e308). Check its powers, divisions and logarithms."
            )

    def _whole_power(self, base: int, exponent: int) -> int:
        # NumPy's general power is tens of times slower than a few products.
        if exponent < 0:
            return self.apply("divide", self.constant(1.0), self._whole_power(base, -exponent))
        if exponent == 1:
            return base
        if exponent % 2:
            return self.apply("multiply", self._whole_power(base, exponent - 1), base)
        return self.apply("square", self._whole_power(base, exponent // 2))

    def _where(self, condition: int, chosen: int, otherwise: int) -> int:
        if self.nodes[condition].operation not in ("less", "less_equal"):
            condition = self.apply("less", self.constant(0.0), self.apply("absolute", condition))
        opposite = self.apply("subtract", self.constant(1.0), condition)
        branches = self.apply("keep", condition, chosen), self.apply("keep", opposite, otherwise)
        return self.apply("add", *branches)

    def _value(self, index: int) -> float | None:
        node = self.nodes[index]
        return node.value if node.operation == "constant" else None

    def _stored(self, node: Node) -> int:
        if node not in self._known:
            self._known[node] = len(self.nodes)
            self.nodes.append(node)
        return self._known[node]
