"""A curve given as any Python function."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np

from eivppl.curves.base import Arrays, Curve
from eivppl.curves.calling import Caller
from eivppl.curves.differences import affine_derivative, derivative, frugal_derivative
from eivppl.curves.grid import Grid
from eivppl.curves.probing import (
    choose_calling,
    few_trials,
    has_jumps,
    linear_parameters,
    relative_noise,
    trial_parameters,
)
from eivppl.curves.roles import Columns, assign_roles
from eivppl.curves.signature import Call, argument_names, function_name
from eivppl.numerics.arrays import Array
from eivppl.numerics.quiet import ignoring_warnings

_SAMPLE_POINTS = 7
_NOTICEABLE_NOISE = 1e-12


class Function(Curve):
    """A black box, with derivatives by finite differences.

    Parameters
    ----------
    function : callable
    inputs, parameters, outputs : sequence of str
    sample : array of shape (inputs, points)
        Typical inputs, at which the function is tried to learn how it may be called.
    """

    thread_safe = False

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Sequence[str],
        parameters: Sequence[str],
        outputs: Sequence[str],
        sample: Array,
    ) -> None:
        self.inputs, self.parameters, self.outputs = (
            tuple(inputs),
            tuple(parameters),
            tuple(outputs),
        )
        names = self.inputs + self.parameters
        self.label = f"{', '.join(outputs)} ~ {function_name(function)}({', '.join(names)})"
        self._is_lenient = False
        self.call = Call.of(function, names)
        self.sample = np.array(sample, dtype=float)
        self.trials = trial_parameters(self.sample, len(parameters))
        self._spreads = [float(np.ptp(column) or abs(column[0]) or 1) for column in self.sample]
        caller = Caller(self.call, names, len(inputs), len(outputs))
        with np.errstate(all="ignore"), ignoring_warnings():
            calling = choose_calling(caller, self.sample, self.trials)
            self._evaluate, self.pointwise = calling.evaluate, calling.pointwise
            self.costly = calling.by_theta
            trials = few_trials(self.trials) if self.costly else self.trials
            self.linear = linear_parameters(self._evaluate, self.sample, trials, self.costly)
            noise = relative_noise(self._evaluate, self.sample, self.trials)
            self.noise = noise if noise > _NOTICEABLE_NOISE else 0.0
            # A function that rounds its result is all steps, and they mean nothing.
            self.may_jump = not self.noise and has_jumps(self._evaluate, self.sample, self.trials)
        self.derivative_error = 1e-14 if len(self.linear) == len(parameters) else 1e-9
        # A jump's place changes f at no node, so a grid could not tell if it had missed one.
        has_grid = calling.by_point and len(inputs) == 1 and not self.may_jump
        self._grid = Grid(self._evaluate, self.sample[0], trials) if has_grid else None

    def value(self, x: Arrays, theta: Arrays) -> Array:
        if self._grid is None:
            return self._evaluate([*x, *theta], self._is_lenient)
        return self._with_derivatives([*x, *theta], ())[0]

    def lenient(self) -> "Function":
        other = copy(self)
        other._is_lenient = True
        return other

    def jacobian(self, x: Arrays, theta: Arrays) -> tuple[Array, Array]:
        return self.partials(x, theta, range(len(theta)))

    def partials(self, x: Arrays, theta: Arrays, wrt: Sequence[int]) -> tuple[Array, Array]:
        return self._with_derivatives([*x, *theta], tuple(len(x) + index for index in wrt))

    def slopes(self, x: Arrays, theta: Arrays, wrt: tuple[int, ...]) -> tuple[Array, Array]:
        return self._with_derivatives([*x, *theta], tuple(wrt))

    def _with_derivatives(self, variables: list[Any], wrt: tuple[int, ...]) -> tuple[Array, Array]:
        if self._grid is not None:
            return self._grid(variables, self._is_lenient, wrt, self._derivatives)
        value = self._evaluate(variables, self._is_lenient)
        return value, self._derivatives(variables, value, wrt)

    def _derivatives(self, variables: list[Any], value: Array, wrt: tuple[int, ...]) -> Array:
        """Return the derivatives of f, which is `value`, in some of its inputs and parameters."""
        result = np.empty((len(value), len(wrt), *value.shape[1:]))
        with np.errstate(all="ignore"):
            for output in range(len(value) if value.size else 0):

                def beside(values: list[Any], output: int = output) -> Array:
                    return self._evaluate(values, True)[output, ...]

                for place, index in enumerate(wrt):
                    result[output, place] = self._derivative(
                        beside, variables, index, value[output, ...]
                    )
        return result

    def _derivative(
        self,
        function: Callable[[list[Any]], Array],
        variables: list[Any],
        index: int,
        centre: Array,
    ) -> Array:
        if index < len(self.inputs):
            return derivative(function, variables, index, centre, self._spreads[index], self.noise)
        if index - len(self.inputs) in self.linear:
            exact = affine_derivative(function, variables, index, centre)
            if exact is not None:
                return exact
        if self.costly and not self.noise:
            return frugal_derivative(function, variables, index, centre)
        return derivative(function, variables, index, centre, noise=self.noise)


def bind_function(
    function: Callable[..., Any],
    table: Columns,
    outputs: Sequence[str],
    parameters: Sequence[str] | None,
    inputs: Sequence[str] | None,
) -> Function:
    """Return a function as a curve whose inputs are the arguments named after columns."""
    names = argument_names(function, table, parameters)
    inputs, parameters = assign_roles(names, table, outputs, parameters, inputs)
    sample = np.array([_spread_out(table.numbers(name), i) for i, name in enumerate(inputs)])
    return Function(function, inputs, parameters, outputs, sample)


def _spread_out(column: Array, turn: int) -> Array:
    """Return a few of a column's values from end to end, in another order for each `turn`."""
    present = column[np.isfinite(column)]
    levels = np.linspace(0, 1, _SAMPLE_POINTS)
    chosen = np.quantile(present, levels, method="nearest") if len(present) else levels
    # Never sorted, since true inputs will not be.
    return np.random.default_rng(turn).permutation(chosen)
