import functools
import math
import pickle
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from eivppl.curves.build import build_curve
from eivppl.curves.formula import Formula
from eivppl.data import read_table
from eivppl.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.linspace(0.1, 2, 20)


def build(function, x=X, **options):
    return build_curve(function, read_table({"x": x, "y": x, "z": x}), **options)


def in_place(x, a, b):
    x *= -b
    return a * np.exp(x)


def filled(x, a, b):
    result = np.zeros(len(x))
    for index, value in enumerate(x):
        result[index] = a * np.exp(-b * value)
    return result


def with_options(x, a, b=1.0, mode="decay", *, base=math.e):
    return a * base ** (-b * x) if mode == "decay" else None


class Decay:
    def __call__(self, b, x, a):
        return a * np.exp(-b * x)


DECAYS = {
    "numpy": lambda x, a, b: a * np.exp(-b * x),
    "math": lambda x, a, b: a * math.exp(-b * x),
    "math on a parameter": lambda x, a, b: a * math.exp(-b) ** x,
    "if": lambda x, a, b: a * np.exp(-b * x) if b > -1e3 else 0,
    "list": lambda x, a, b: [a * math.exp(-b * value) for value in x],
    "decimal": lambda x, a, b: Decimal(a) * Decimal(-b * x).exp(),
    "fraction": lambda x, a, b: Fraction(a * math.exp(-b * x)),
    "complex": lambda x, a, b: a * np.exp(-b * x + 0j),
    "sums its parameters": lambda x, a, b: np.sum([a, 0 * a]) * np.exp(-np.max(b) * x),
    "in place": in_place,
    "filled": filled,
    "defaults": with_options,
    "partial": functools.partial(lambda x, a, b, c: a * np.exp(-c * b * x), c=1),
    "object": Decay(),
    "vectorize": np.vectorize(lambda x, a, b: a * math.exp(-b * x)),
    "star": lambda x, *p: p[0] * np.exp(-p[1] * x),
    "vector": lambda x, beta: beta[0] * np.exp(-beta[1] * x),
}
LAYOUTS = [
    (X, [2.0, 3.0]),
    (X, np.array([[[2.0], [1.0]], [[3.0], [-0.5]]])),
    (np.tile(X, (3, 1)), [np.repeat([2.0, 1.0], 10), np.repeat([3.0, 0.5], 10)]),
    (np.array(0.5), [2.0, 3.0]),
    (X[:0], [2.0, 3.0]),
]


@pytest.mark.parametrize("kind", DECAYS)
def test_any_way_of_writing_a_function_gives_the_formulas_answer(kind):
    curve, exact = build(DECAYS[kind], parameters=["a", "b"]), Formula("a*exp(-b*x)", "x", "ab")
    assert curve.linear == (0,)
    for x, theta in LAYOUTS:
        before = x.copy()
        for got, expected in [
            *zip(curve.jacobian([x], theta), exact.jacobian([x], theta), strict=True),
            (curve.slopes([x], theta, (0,))[1], exact.slopes([x], theta, (0,))[1]),
        ]:
            np.testing.assert_allclose(got, expected, rtol=1e-8, strict=True)
        np.testing.assert_array_equal(x, before)


def test_names_come_from_the_signature_and_survive_pickling():
    curve = pickle.loads(pickle.dumps(build(with_options)))
    assert (curve.inputs, curve.parameters, curve.outputs) == (("x",), ("a", "b"), ("y",))
    assert build(with_options, parameters=["a"]).value([1.0], [1.0]) == pytest.approx(1 / math.e)


@pytest.mark.parametrize(("kind", "calls"), [("numpy", 1), ("math on a parameter", 3)])
def test_a_function_is_called_as_seldom_as_it_allows(kind, calls):
    seen = []
    curve = build(lambda x, a, b: seen.append(1) or DECAYS[kind](x, a, b))
    seen.clear()
    curve.value([np.ones((5, 300))], np.repeat([[1.0, 2, 3], [1, 2, 3]], 100, axis=1))
    assert len(seen) == calls


def test_a_guard_on_the_whole_array_does_not_spoil_other_points():
    curve = build(lambda x, a: a * x * (np.nan if np.any(a < 0) or np.any(x < 0) else 1))
    value = curve.value([np.array([-1.0, 1.0])], [np.array([[2.0], [-2.0]])])
    np.testing.assert_array_equal(value[0], [[np.nan, 2], [np.nan, np.nan]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a: a * math.log(x),
        lambda x, a: a * np.ma.log(x),
        lambda x, a: a * float(x) ** 0.5,
        lambda x, a: a / int(x > 0),
    ],
)
def test_outside_its_domain_a_function_is_not_finite(function):
    value = build(function).value([np.array([-1.0, 2.0])], [1.0])
    assert np.isfinite(value[0]).tolist() == [False, True]


def test_a_scalar_result_holds_for_every_row():
    assert build(lambda x, a: a).value([X[:2]], [3]).tolist() == [[3, 3]]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, b: (a * x, b),
        lambda x, a, b: np.stack([a * x, b + 0 * x]),
        lambda x, a, b: np.column_stack([a * x, b + 0 * x]),
        lambda x, a, b: [a * float(x), b],
    ],
)
def test_several_outputs(function):
    value, jacobian = build(function, y=["y", "z"]).jacobian([np.array([1.0, 2.0])], [3.0, 5.0])
    assert value.tolist() == [[3, 6], [5, 5]]
    np.testing.assert_allclose(jacobian, [[[1, 2], [0, 0]], [[0, 0], [1, 1]]], atol=1e-10)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, a: {}["key"], "raised KeyError"),
        (lambda x, a: None, "returned None"),
        (lambda x, a: "text", "must return numbers"),
        (lambda x, a: (a * x, x), "y= must name every output"),
        (lambda x, a: a * X, "20 values for one row"),
        (lambda x, beta: beta[0] * x, "parameters="),
        (lambda x, *p: p[0] * x, "parameters="),
        (lambda x, a: a * (x - np.mean(x)), "depends on the other rows"),
        (lambda t, a: a * t, "no input"),
        (3, "must be a formula"),
    ],
)
def test_unusable_functions_are_refused(function, cause):
    with pytest.raises(InputError, match=cause):
        build(function)


def guarded(x, a, b):
    if b < 0:
        raise ValueError("b must not be negative")
    return a * np.exp(-b * x)


def test_an_exception_names_its_place_but_does_not_hinder_differences_beside_it():
    with pytest.raises(InputError, match=r"b must not be negative\) at x=0.1, a=2, b=-1"):
        build(guarded).value([X], [2.0, -1.0])
    for b in (0.0, 1e-13):
        np.testing.assert_allclose(build(guarded).jacobian([X], [2, b])[1][0, 1], -2 * X, rtol=1e-8)


UNIX = 1.7e9


@pytest.mark.parametrize(
    ("text", "x", "theta"),
    [
        ("a*exp(-b*x) + c", X * 1e-15, [2e20, 3e15, 0]),
        ("a*exp(-b*x) + c", X * 1e15, [2e-20, 0, 1e-20]),
        ("a*exp(-b*x) + c", X * 1e-15, [2, 0, 1]),
        ("a*exp(-b*x) + c", X, [1e-17, 3, 1e-300]),
        ("a*sin(b*x + c)", X, [2, 0, 0]),
        ("a*sin(b*x + c)", X * 300, [2, 7, 1e-9]),
        ("a*sin(b*x) + c", X, [1, 2, 1e5]),
        ("a + b*x + c*x^3", X - X[3], [0, 1, 2]),
        ("a + b*x + 0*c", UNIX + 3 * X, [-2 * UNIX, 2, 1]),
        ("a*exp(-((x - c)/b)^2)", UNIX + X, [2, 0.3, UNIX + 1]),
        ("a*exp(-((x - c)/b)^2) + 1", UNIX + 1e5 * X, [2, 3e4, UNIX + 1e5]),
        ("a*(x - c)*exp(-((x - c)/b)^2)", UNIX + X, [2, 0.3, UNIX + X[9]]),
        ("a*sin(2*pi*(x - c)/b)", UNIX + X, [2, 1, UNIX]),
        ("a/(1 + exp(-b*(x - c)))", UNIX + X, [1, 3, UNIX + 1]),
        ("a*x/(b + x) + c", np.geomspace(1e-9, 1e3, 20), [1, 1e-6, 0]),
        ("a*x^b + c", np.geomspace(1e-12, 1, 20), [2, 0.5, 0]),
        ("a*log(x - c) + b", X, [2, 1, 0.1 - 1e-7]),
        ("a*sqrt(x - c) + b", X, [2, 0, 0.1 - 1e-9]),
        ("a*abs(x - c) + b", X, [2, 1, X[5] + 1e-5]),
    ],
)
@pytest.mark.parametrize("number", [np.asarray, float])
def test_differences_are_accurate_whatever_the_units_and_origin(text, x, theta, number):
    exact = Formula(text, "x", "abc")
    curve = build(lambda x, a, b, c: exact.value([x], [number(a), b, c])[0], x)
    theta = np.array(theta, dtype=float)
    got, expected = (
        np.concatenate([each.jacobian([x], theta)[1][0], each.slopes([x], theta, (0,))[1][0]])
        for each in (curve, exact)
    )
    errors = np.abs(got - expected).max(axis=1)
    assert (errors <= 2e-8 * np.abs(expected).max(axis=1)).all(), errors


def test_differences_of_a_noisy_function_are_as_good_as_its_noise_allows():
    curve = build(lambda x, a, b: (a * np.exp(-b * x)).astype("float32"))
    expected = Formula("a*exp(-b*x)", "x", "ab").jacobian([X], [2.0, 3.0])[1]
    np.testing.assert_allclose(curve.jacobian([X], [2.0, 3.0])[1], expected, rtol=2e-3)


@pytest.mark.parametrize(
    ("function", "x", "linear"),
    [
        (lambda x, a, b, c: a + b * x + c * x**2, X, (0, 1, 2)),
        (lambda x, a, b: a + b * x, UNIX + X, (0, 1)),
        (lambda x, a, b: a * b * x, X, (0,)),
        (lambda x, b, a, c: a * np.exp(-b * x) + c, 1e9 * X, (1, 2)),
        (lambda x, b, a: a * np.sin(b * x), 1e-9 * X, (1,)),
        (lambda x, c, a: a * np.maximum(x - c, 0), UNIX + X, (1,)),
        (lambda x, a: np.abs(a) * x, X, ()),
    ],
)
def test_linear_parameters_are_found(function, x, linear):
    assert build(function, x).linear == linear


def test_derivatives_in_linear_parameters_are_exact_but_for_rounding():
    curve = build(lambda x, a, b: a + b * x, UNIX + X)
    jacobian = curve.jacobian([UNIX + X], [-2 * UNIX, 2.0])[1][0]
    np.testing.assert_allclose(jacobian, [np.ones(20), UNIX + X], rtol=curve.derivative_error)
    assert curve.derivative_error < 1e-13


def test_a_parameter_that_only_seemed_linear_still_gets_its_derivative():
    curve = build(lambda x, a: np.minimum(a, 1e6) * x)
    assert curve.linear == (0,)
    np.testing.assert_allclose(curve.jacobian([X], [2.0])[1][0, 0], X, rtol=1e-8)
