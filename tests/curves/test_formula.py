import cmath
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from eivppl.curves.build import build_curve
from eivppl.curves.formula import Formula
from eivppl.curves.operations import OPERATIONS
from eivppl.curves.parser import FUNCTIONS
from eivppl.data import read_table
from eivppl.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def build(text, columns=("x", "y"), **options):
    return build_curve(text, read_table({name: [1.0, 2.0] for name in columns}), **options)


@pytest.mark.parametrize(
    ("text", "parameters", "value"),
    [
        ("y = a*x^2 + b", "a b", 2 * 0.25 + 3),
        ("-a^2*x", "a", -2),
        ("y ~ a^b^x", "a b", 2 ** (3**0.5)),
        ("y ~ lambda*ln(x) + gamma", "lambda gamma", 2 * math.log(0.5) + 3),
        ("y ~ E*x + I", "E I", 4),
        ("y ~ b*np.exp(-a*x)", "b a", 2 * math.exp(-1.5)),
        ("y ~ a*e^(-b*x)", "a b", 2 * math.exp(-1.5)),
        ("y ~ d*x + e", "d e", 4),
        ("y ~ a*Sin(pi*x)", "a", 2),
        ("y ~ α×x² − β", "α β", -2.5),
        ("y ~ min + (max - min)*x", "min max", 2.5),
        ("y ~ a*x\n  + 1e-1*b + 007", "a b", 8.3),
        ("y ~ where(x >= 0.5, a, b) + where(x > 0.5, a, b) + where(x, 1, 0)", "a b", 6),
    ],
)
def test_formulas_as_people_type_them(text, parameters, value):
    curve = build(text)
    assert (curve.inputs, curve.outputs) == (("x",), ("y",))
    assert curve.parameters == tuple(parameters.split())
    theta = [2.0, 3.0][: len(curve.parameters)]
    assert curve.value([np.array([0.5])], theta)[0, 0] == pytest.approx(value, rel=1e-14)


@pytest.mark.parametrize(
    ("text", "columns", "options", "inputs"),
    [
        ("`Signal (V)` ~ a*`Dose; x~y (mg/L)`", ["Dose; x~y (mg/L)", "Signal (V)"], {}, None),
        ("y ~ a + b*x", ["X", " Y"], {}, ("x",)),
        ("v ~ V*s/(K + s)", ["s", "v"], {}, ("s",)),
        ("y ~ a + b*x", ["x", "y", "B"], {"parameters": ["a", "b"]}, ("x",)),
        ("y ~ a + b*x", ["x", "y", "b"], {"parameters": "a, b"}, ("x",)),
        ("y ~ a + b*x", ["x", "y", "B"], {"inputs": ["x"]}, ("x",)),
        ("y ~ a*u + b*v", ["U", "V", "y"], {"inputs": ["u", "v"]}, ("u", "v")),
        ("y ~ a*exp(-rate*(date - date0))", ["date", "y"], {}, ("date",)),
        ("y ~ top*dose/(dose_50 + dose)", ["dose", "y"], {}, ("dose",)),
        ("y ~ a*pi", ["pi", "y"], {}, ("pi",)),
    ],
)
def test_which_names_are_columns(text, columns, options, inputs):
    assert build(text, columns, **options).inputs == (inputs or (columns[0],))


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        ("y ~ a*x + temperatre", ["x", "temperature", "y"], "Did you mean 'temperature'"),
        ("y ~ a*dose/(1 + dsoe)", ["dose", "y"], "Did you mean 'dose'"),
        ("y ~ a*x + dose", ["x", "Dose (mg/L)", "y"], "in backticks"),
        ("y ~ a*x + `Dose (mg)`", ["x", "Dose (mg/L)", "y"], "no column 'Dose"),
        ("y ~ a*x1 + x3", ["x1", "x2", "y"], "'x3' is not a column"),
        ("y ~ a + b*x", ["x", "y", "B"], "a parameter, or the column 'B'"),
        ("y ~ a + b*t", ["x", "y"], "no input"),
        ("y ~ x", ["x", "y"], "no parameters"),
        ("z ~ a*x", ["x", "y"], "no column 'z'"),
        ("y ~ a*x + y", ["x", "y"], "already an output"),
        ("y ~ a*x; y ~ b*x", ["x", "y"], "already an output"),
    ],
)
def test_a_doubtful_name_is_refused(text, columns, cause):
    with pytest.raises(InputError, match=cause):
        build(text, columns)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" ", "empty"),
        ("y ~ ", "empty"),
        ("y ~ a +* x", "does not parse"),
        ("y ~ a*(x", "brackets"),
        ("y ~ 2x + a", "operator is missing"),
        ("y ~ a(x + 1)", "not an allowed function"),
        ("y ~ a*exq(x)", "not an allowed function"),
        ("y ~ a*exp^x", "needs brackets"),
        ("y ~ a*log(x, 2)", "takes 1 argument"),
        ("y ~ 0,5*a*x", "comma"),
        ("log(y) ~ a*x", "left side"),
        ("y ~ e*e^(a*x)", "Euler"),
        ("y ~ __import__('os').system('true')", "not allowed"),
        ("y ~ eval(a*x)", "not an allowed function"),
        ("y ~ a*x.real", "not allowed"),
        ("y ~ a*x[0]", "not allowed"),
        ("y ~ exp(*x)", "other than arithmetic"),
        ("y ~ a*x + 9**9**9**9", "too large"),
        ("y ~ a*x + 1e999", "too large"),
        ("y ~ a*x + 1/0", "undefined"),
        pytest.param("y ~ a*x" + " + x" * 3000, "limit is 10,000", id="long"),
        pytest.param("y ~ a*x" + "+x" * 4900, "limit of 200", id="long sum"),
        pytest.param("y ~ " + "(" * 900 + "a*x" + ")" * 900, "limit of 200", id="brackets"),
        pytest.param("y ~ " + "-" * 9000 + "a*x", "limit of 200", id="signs"),
        pytest.param("y ~ a" + "^x" * 4000, "limit of 200", id="powers"),
    ],
)
def test_bad_formulas_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        build(text)


def test_a_formula_at_the_depth_limit_is_differentiated():
    curve = build("y ~ " + "sin(" * 190 + "a*x" + ")" * 190)
    assert curve.jacobian([np.zeros(1) + 1e-9], [1.0])[1].item() == pytest.approx(1e-9)


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS.values()) - {"where"}))
def test_each_function_against_differences_of_numpy_or_scipy(name):
    function = getattr(np, name, None) or getattr(special, name)
    arity = len(OPERATIONS[name])
    curve = Formula(f"{name}({', '.join('uv'[:arity])})", (), "uv"[:arity])
    point = np.array([[0.3, 0.8], [0.6, 0.5]])[:arity] + (name == "arccosh")
    value, jacobian = curve.jacobian([], point)
    np.testing.assert_allclose(value[0], function(*point), rtol=1e-14)
    for index, step in enumerate(1e-6 * np.eye(arity)[:, :, None]):
        expected = (function(*(point + step)) - function(*(point - step))) / 2e-6
        np.testing.assert_allclose(jacobian[0, index], expected, rtol=1e-7)


EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "a", "b", "1", "2", "0.5"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
        st.builds("({} / (1 + ({})**2))".format, inner, inner),
        st.builds("((2 + cos({}))**{})".format, inner, st.sampled_from(["a", "x", "3", "-2"])),
        st.builds("{}({})".format, st.sampled_from(["sin", "tanh", "atan", "-"]), inner),
    ),
    max_leaves=8,
)


def by_complex_step(text, point):
    """Return Python's own value of an expression in x, a and b, and its three derivatives.

    The imaginary part of f(x + ih) / h has no cancellation, so it is f′(x) to rounding.
    """
    moved = (
        dict(zip("xab", map(complex, point + step), strict=True)) for step in 1e-30j * np.eye(3)
    )
    values = np.array([eval(text, vars(cmath) | names) for names in moved], dtype=complex)
    return np.array([values[0].real, *values.imag / 1e-30])


@given(EXPRESSIONS, EXPRESSIONS)
@settings(max_examples=100)
def test_random_formulas_against_complex_steps_on_the_whole_expression(first, second):
    curve = Formula(f"u ~ {first}; v ~ {second}", ["x"], ["a", "b"])
    x, theta = [np.array([0.3, 0.7, 1.1])], [np.array([[0.4], [0.9]]), 1.3]
    value, jacobian = curve.jacobian(x, theta)
    assert (value.shape, jacobian.shape) == ((2, 2, 3), (2, 2, 2, 3))
    np.testing.assert_array_equal(value, curve.value(x, theta))
    slopes = curve.slopes(x, theta, (0,))[1]
    point, linear = np.array([1.1, 0.9, 1.3]), np.array(curve.linear, dtype=int)
    for output, text in enumerate((first, second)):
        expected = by_complex_step(text, point)
        got = np.concatenate([value[output][None], slopes[output], jacobian[output]])[:, 1, 2]
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-12)
        for step in np.eye(3)[1 + linear]:
            further = by_complex_step(text, point + step)
            np.testing.assert_allclose(further[2 + linear], expected[2 + linear], 1e-12, 1e-12)


def test_fuzzed_formulas_work_or_are_refused():
    rng = np.random.default_rng(0)
    pieces = [*"xxaab+-*/^(),.~=<`'[; \n\0²é٣", "exp(", "1e308", "0", "2", "**", "where(", "if", ""]
    outcomes = set()
    for _ in range(4000):
        parts = ["y", "~", "a", "*", "exp(", "-", "b", "*", "x", ")", "+", "x", "^", "2"]
        for place in rng.integers(len(parts), size=rng.integers(1, 4)):
            parts[place] = pieces[rng.integers(len(pieces))]
        try:
            curve = build("".join(parts))
        except InputError:
            outcomes.add("refused")
        else:
            assert curve.jacobian([np.ones(3)], np.ones(len(curve.parameters)))[0].shape == (1, 3)
            outcomes.add("works")
    assert outcomes == {"refused", "works"}


@pytest.mark.parametrize(
    ("text", "x", "theta", "value", "jacobian"),
    [
        ("a*x**b", 0, [2, 0.5], 0, [0, 0]),
        ("a*x**b + b", 0, [2, 0.5], 0.5, [0, 1]),
        ("a/(1 + (x/c)^b)", 0, [2, 3, 0.5], 2, [1, 0, 0]),
        ("a/(1 + (c/x)^b)", 0, [2, 3, 0.5], 0, [0, 0, 0]),
        ("a/(1 + exp(-b*x))", -900, [2, 3], 0, [0, 0]),
        ("where(x > 0, sqrt(a*x), b)", -1, [2, 3], 3, [0, 1]),
        ("a*exp(-(x - 1.7e9)/10)", 1.7e9, [2], 2, [1]),
    ],
)
def test_derivatives_are_finite_where_the_curve_is(text, x, theta, value, jacobian):
    got = build(text).jacobian([np.array([x, 1.0])], np.array(theta, dtype=float))
    assert got[0][0, 0] == value
    assert got[1][0, :, 0].tolist() == jacobian


def test_the_slope_at_a_removable_singularity():
    slope = build("a/(1 + c/x)").slopes([np.zeros(1)], [2.0, 4.0], (0,))[1]
    assert slope.item() == pytest.approx(0.5)


@pytest.mark.parametrize("text", ["exp(log(x))", "sqrt(x)^2", "0*log(x)", "(log(x) > 0)", "x^0.3"])
def test_the_domain_is_as_written(text):
    assert np.isnan(build(f"a*{text}").value([np.array([-1.0])], [1.0])).all()


@pytest.mark.parametrize(
    ("text", "linear", "periodic"),
    [
        ("a + b*x + c*x^2", (0, 1, 2), False),
        ("a*exp(-b*x) + c", (0, 2), False),
        ("a*b*x", (0,), False),
        ("(a + b*x)/(1 + c*x)", (0, 1), False),
        ("a*sin(b*x + c)", (0,), True),
        ("x*cos(a)", (), False),
    ],
)
def test_linear_and_periodic(text, linear, periodic):
    assert (build(text).linear, build(text).periodic) == (linear, periodic)


def test_several_outputs_survive_pickling_and_leave_their_arguments_alone():
    curve = pickle.loads(pickle.dumps(build("u ~ a*x\nv = b + x", ["x", "u", "v"])))
    x = np.array([1.0, 2.0])
    assert curve.outputs == ("u", "v")
    assert curve.value([x], [2, 3]).tolist() == [[2, 4], [4, 5]]
    assert x.tolist() == [1, 2]


def test_an_expression_without_a_table():
    value, gradient = Formula("log(2)/b", (), ("a", "b")).jacobian([], np.array([1.0, 2.0]))
    np.testing.assert_allclose([value[0], *gradient[0]], [math.log(2) / 2, 0, -math.log(2) / 4])
    with pytest.raises(InputError, match=r"'c'.*not known"):
        Formula("log(2)/c", (), ("a", "b"))
