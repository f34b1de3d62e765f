"""From what the user calls a curve to a `Curve` that knows its columns."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from eivppl.arguments import parse_call
from eivppl.curves.base import Curve
from eivppl.curves.expansion import Scaled
from eivppl.curves.formula import Formula, constants_in
from eivppl.curves.function import bind_function
from eivppl.curves.kernel import KernelCurve, place_centres
from eivppl.curves.network import NetworkCurve
from eivppl.curves.parser import FUNCTIONS, parse
from eivppl.curves.roles import Columns, assign_roles, check_columns
from eivppl.curves.shapes import SHAPES, Kernel, Network, Shape, Spline, ample_size, ample_units
from eivppl.curves.spline import SplineCurve, place_knots
from eivppl.errors import InputError
from eivppl.wording import listed

type Names = str | Iterable[str] | None

# People give these names to parameters. Any other function without brackets is a slip.
_ALSO_PARAMETERS = {"gamma", "min", "max", "minimum", "maximum", "power", "sign"}


def build_curve(
    curve: object,
    table: Columns,
    *,
    y: Names = None,
    parameters: Names = None,
    inputs: Names = None,
    linked: bool = False,
) -> Curve:
    """Return a curve bound to the columns of `table`.

    Parameters
    ----------
    curve : str, callable, Network, Kernel, Spline or Curve
        Text is a formula, or a call such as "Spline(knots=6)".
        A `Curve` is returned as it is, if the table has its columns.
    table : Table
    y : str or sequence of str, optional
        The outputs' columns: by default a formula's left sides, or else "y".
    parameters : sequence of str, optional
        The parameters, in order. By default they are the names that are not columns.
    inputs : sequence of str, optional
        Names that are known to be inputs. A Network, Kernel or Spline takes these, or else "x".
    linked : bool
        Whether the curve is a logit or a log mean, and so not on the scale of the output's column.
    """
    outputs, inputs = _names(y, "y"), _names(inputs, "sx")
    if isinstance(parameters, str):
        parameters = parameters.replace(",", " ").split()
    parameters = _names(parameters, "parameters")
    if isinstance(curve, Curve):
        check_columns(table, curve.inputs, curve.outputs)
        return curve
    if isinstance(curve, str) and re.fullmatch(rf"\s*({'|'.join(SHAPES)})\([^~]*\)\s*", curve):
        curve = parse_call(curve, SHAPES)
    if isinstance(curve, str):
        return _bind_formula(curve, table, outputs, parameters, inputs)
    if isinstance(curve, Network | Kernel | Spline):
        if parameters is not None:
            raise InputError(
                f"A {type(curve).__name__} names its own parameters. Drop parameters=."
            )
        return _bind_shape(curve, table, inputs or ("x",), outputs or ("y",), linked)
    if isinstance(curve, type) and curve in SHAPES.values():
        raise InputError(f"Call the class to make a curve: {curve.__name__}().")
    if hasattr(curve, "fit") and hasattr(curve, "predict"):
        raise InputError("A regressor has no parameters to report. Give it to fit_learner instead.")
    if callable(curve):
        return bind_function(curve, table, outputs or ("y",), parameters, inputs)
    raise InputError(
        "The curve must be a formula such as 'y ~ a + b*x', a Python function, or a Network, "
        f"Kernel or Spline, not {type(curve).__name__}."
    )


def _names(given: Names, what: str) -> tuple[str, ...] | None:
    if given is None:
        return None
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{what} takes names, not values. Put the values in the data.")
    if len(set(names)) < len(names):
        raise InputError(f"{what} has a name twice: {listed(names)}.")
    return names or None


def _bind_formula(
    text: str,
    table: Columns,
    outputs: Sequence[str] | None,
    parameters: Sequence[str] | None,
    inputs: Sequence[str] | None,
) -> Formula:
    equations = parse(text)
    left = [equation.output for equation in equations]
    if outputs is None:
        if len(left) > 1 and None in left:
            raise InputError(
                "Each of several equations needs a left side, as in 'u ~ a*x; v ~ b*x'."
            )
        outputs = [name or "y" for name in left]
    elif len(outputs) != len(left) or any(
        name not in (None, output) for name, output in zip(left, outputs, strict=True)
    ):
        raise InputError(
            f"y names {listed(outputs)}, which does not match the formula's left sides. "
            "Leave y out, and name each output's column to the left of its ~."
        )
    declared = {*table.names, *(parameters or ()), *(inputs or ())}
    constants = constants_in(equations) - declared
    used = dict.fromkeys(name for equation in equations for name in equation.names)
    names = [name for name in used if name not in constants]
    for name in names:
        if name in FUNCTIONS and name not in declared | _ALSO_PARAMETERS:
            raise InputError(f"{name} is a function, and needs brackets: {name}(...).")
    Formula(text, names, ())  # Faults in the text itself come before those in its names.
    return Formula(text, *assign_roles(names, table, outputs, parameters, inputs), outputs)


def _bind_shape(
    shape: Shape, table: Columns, inputs: Sequence[str], outputs: Sequence[str], linked: bool
) -> Curve:
    if inputs == ("x",) and "x" not in table:
        raise InputError(
            f"There is no column 'x'. Name the inputs of a {type(shape).__name__} in sx, as in "
            f"sx={{'time': 0.1}}. The columns are: {listed(table.names)}."
        )
    check_columns(table, inputs, outputs)
    points = np.array([table.numbers(name) for name in inputs])
    points = points[:, np.isfinite(points).all(axis=0)]
    x = [Scaled.of(name, values) for name, values in zip(inputs, points, strict=True)]
    y = [Scaled(name) if linked else Scaled.of(name, table.numbers(name)) for name in outputs]
    for name, values in zip(inputs, points, strict=True):
        if not np.ptp(values):
            raise InputError(f"The input {name!r} has one value in every row, so shows no shape.")
    z = np.array(
        [(row - column.centre) / column.spread for row, column in zip(points, x, strict=True)]
    )
    if isinstance(shape, Network):
        return NetworkCurve(replace(shape, hidden=shape.hidden or ample_units(z.shape[1])), x, y)
    if isinstance(shape, Kernel):
        count = shape.centres or ample_size(z.shape[1]) * min(len(z), 2)
        return KernelCurve(replace(shape, centres=count), x, y, place_centres(z, count).tolist())
    count = shape.knots or ample_size(z.shape[1] / len(z))
    layout = [place_knots(row, count).tolist() for row in z]
    return SplineCurve(replace(shape, knots=count), x, y, layout)
