"""Functions that cost a call for each θ or each point: few calls, and the formula's answers."""

import math
import pickle

import numpy as np
import pytest
from scipy.integrate import odeint, quad, solve_ivp

import eivppl as ev
from eivppl.curves.build import build_curve
from eivppl.curves.formula import Formula
from eivppl.curves.saving import describe_curve, rebuild_curve
from eivppl.data import read_table
from eivppl.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.random.default_rng(0).uniform(0.1, 2, 4000)
DECAY = Formula("a*exp(-b*x)", "x", "ab")
UNIX = 1.7e9


def build(function, x=X):
    return build_curve(function, read_table({"x": x, "y": x}))


def one_by_one(text):
    """Return a formula, the same as a function of single numbers, and the list of its calls."""
    exact, calls = Formula(text, "x", "abc"), []

    def function(x, a, b, c):
        point = [float(value) for value in (x, a, b, c)]
        calls.append(point)
        return float(exact.value(point[:1], np.array(point[1:]))[0])

    return exact, function, calls


def assert_same(curve, exact, x, theta, value=1e-10, derivative=5e-8):
    def parts(each):
        f, jacobian = each.jacobian([x], np.array(theta, dtype=float))
        slopes = each.slopes([x], np.array(theta, dtype=float), (0,))[1]
        return np.where(np.isfinite(f), [f[0], *jacobian[0], slopes[0, 0]], np.nan)

    got, expected = parts(curve), parts(exact)
    for mine, theirs, share in zip(got, expected, [value, *[derivative] * 4], strict=False):
        np.testing.assert_allclose(mine, theirs, rtol=0, atol=share * np.nanmax(np.abs(theirs)))


@pytest.mark.parametrize(
    ("text", "x", "theta", "share"),
    [
        ("a*exp(-b*x) + c", X, [2, 3, 1], 0.02),
        ("a*exp(-b*x) + c", X * 1e-15, [2e20, 3e15, 1e20], 0.02),
        ("a*sin(b*x + c)", X, [2, 20, 1], 0.05),
        ("a/(1 + exp(-b*(x - c)))", UNIX + X, [1, 3, UNIX + 1], 0.1),
        ("a*x^b + c", X - 0.2, [2, 0.5, 1], 0.15),
        ("a*abs(x - c) + b", X, [2, 1, 0.77], 0.15),
        ("a/(x - c) + b", X, [2, 1, 0.77], 0.3),
        ("a*log(x - c) + b", X, [2, 1, 0.3], 0.3),
    ],
)
def test_a_shared_grid_gives_the_formulas_answer_from_a_share_of_the_calls(text, x, theta, share):
    exact, function, calls = one_by_one(text)
    curve = build(function, x)
    curve.value([x], np.array(theta) * 1.01)
    calls.clear()
    assert_same(curve, exact, x, theta)
    # The value, and four calls for each of four derivatives.
    assert len(calls) < share * 17 * len(x)


def test_a_small_value_keeps_its_relative_accuracy():
    exact, function, _ = one_by_one("a*exp(-b*x^2) + 0*c")
    curve = build(lambda x, a, b: function(x, a, b, 0))
    expected = exact.value([X], [2.0, 15.0, 0.0])
    np.testing.assert_allclose(curve.value([X], [2.0, 15.0]), expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("text", "theta"),
    [
        ("x + a*exp(-((x - c)/b)^2)", [1, 1e-3, 0.777]),
        ("x + a*max(0, 1 - abs(x - c)/b)", [1, 1e-2, 0.777]),
        ("a + b*x + c*(x^2 + max(0, 1 - abs(x - 0.777)/0.02))", [1, 1, 1]),
        ("a + b*x + where(x < c, 0, 1)", [1, 1, 0.777]),
    ],
)
def test_a_narrow_feature_is_not_lost_between_nodes(text, theta):
    exact, function, _ = one_by_one(text)
    theta = np.array(theta, dtype=float)
    np.testing.assert_allclose(build(function).value([X], theta), exact.value([X], theta), 1e-10)


def test_results_do_not_depend_on_what_was_asked_before():
    function, theta = one_by_one("a*exp(-b*x) + c")[1], np.array([2.0, 3.0, 1.0])
    fresh, used = build(function), build(function)
    used.jacobian([X[::2]], theta)
    for x in (X, X[:5]):
        np.testing.assert_array_equal(used.jacobian([x], theta)[1], fresh.jacobian([x], theta)[1])


def test_repeated_points_are_evaluated_once():
    _, function, calls = one_by_one("a*exp(-b*x) + c")
    curve = build(function)
    calls.clear()
    for _ in range(2):
        curve.value([np.repeat(X[:3], 50)], [2.0, 3.0, 1.0])
    assert len(calls) == 3


def test_an_exception_is_raised_though_a_lenient_call_passed_over_it():
    curve = build(lambda x, a: a * math.exp(x) if x < 1.9 else {}["key"])
    assert np.isnan(curve.lenient().value([X], [2.0])[0]).tolist() == (X >= 1.9).tolist()
    with pytest.raises(InputError, match="raised KeyError"):
        curve.value([X], [2.0])


@pytest.mark.parametrize("kind", ["list", "vectorize"])
def test_a_loop_inside_a_function_gets_the_grid(kind):
    calls = []

    def integral(x, a, b):
        calls.append(x)
        return a - a * b * quad(lambda t: math.exp(-b * t), 0, x)[0]

    curve = build(
        {
            "list": lambda x, a, b: [integral(t, a, b) for t in np.asarray(x)],
            "vectorize": lambda x, a, b: np.vectorize(integral)(x, a, b),
        }[kind]
    )
    assert_same(curve, DECAY, X, [2, 1])
    assert len(calls) < len(X)


def by_ivp(x, a, b, rtol=1e-9):
    return solve_ivp(lambda t, y: -b * y, (0, x[-1]), [a], t_eval=x, rtol=rtol, atol=1e-12).y[0]


def by_odeint(x, a, b):
    return odeint(lambda y, t: -b * y, a, np.r_[0, x], rtol=1e-10, atol=1e-12)[1:, 0]


def rough(x, a, b):
    return by_ivp(x, a, b, 1e-3)


@pytest.mark.parametrize("solver", [by_ivp, by_odeint, rough])
@pytest.mark.filterwarnings("ignore::scipy.integrate.ODEintWarning")
def test_a_solver_that_needs_rising_times_is_called_once_for_all(solver):
    calls = []
    curve = build(lambda x, a, b: calls.append(1) or solver(x, a, b))
    assert len(calls) < 300
    calls.clear()
    x, tolerance = np.tile(X[:100], (2, 1)), 1e-2 if solver is rough else 1e-7
    np.testing.assert_allclose(curve.value([x], [2.0, 3.0]), 2 * np.exp(-3 * x[None]), tolerance)
    assert len(calls) == 1


def test_a_rough_solvers_value_does_not_depend_on_the_other_rows_and_is_saved():
    curve, x = build(rough), np.sort(X[:100])
    whole = curve.value([x], [2.0, 3.0])
    np.testing.assert_allclose(curve.value([x[:40]], [2.0, 3.0]), whole[:, :40], rtol=1e-13)
    for copy in (rebuild_curve(describe_curve(curve), rough), pickle.loads(pickle.dumps(curve))):
        np.testing.assert_array_equal(copy.value([x], [2.0, 3.0]), whole)


def test_times_before_a_solvers_start_do_not_cost_a_call_for_every_other():
    calls = []
    curve = build(lambda x, a, b: calls.append(1) or by_ivp(x, a, b) + math.sqrt(min(x)) * 0)
    calls.clear()
    value = curve.value([np.r_[-0.2, X, -0.1]], [2.0, 3.0])[0]
    np.testing.assert_allclose(value, np.r_[np.nan, 2 * np.exp(-3 * X), np.nan], rtol=1e-7)
    assert len(calls) < 10


@pytest.mark.parametrize("solver", [by_ivp, by_odeint])
@pytest.mark.filterwarnings("ignore::scipy.integrate.ODEintWarning")
def test_a_solver_runs_both_ways_from_zero(solver):
    calls, x = [], np.linspace(-0.2, 2, 111)
    curve = build(lambda x, a, b: calls.append(1) or solver(x, a, b), np.linspace(0, 2, 11))
    calls.clear()
    np.testing.assert_allclose(curve.value([x], [2.0, 3.0])[0], 2 * np.exp(-3 * x), rtol=1e-7)
    assert len(calls) < 10


def test_a_scalar_solver_is_interpolated_to_its_own_accuracy():
    calls = []

    def function(x, a, b):
        calls.append(x)
        return solve_ivp(lambda t, y: -b * y, (0, float(x)), [a], rtol=1e-7, atol=0).y[0, -1]

    curve = build(function)
    np.testing.assert_allclose(curve.value([X], [2.0, 1.0])[0], 2 * np.exp(-X), rtol=1e-6)
    assert len(calls) < len(X) / 2


def test_a_branch_on_the_whole_vector_is_found():
    curve = build(lambda x, a, c: float(a) * x * (np.nan if np.min(x) < c < np.max(x) else 1))
    np.testing.assert_allclose(curve.value([X[:9]], [3.0, 1.0])[0], 3 * X[:9])


@pytest.mark.parametrize(
    ("rows", "sx", "wild", "scalar", "most"),
    [
        (11, 0.0, 0, False, 600),
        (11, 0.05, 0, False, 700),
        (30, 0.0, 2, False, 4000),
        (1000, 0.05, 0, True, 30_000),
    ],
)
def test_a_fit_takes_few_calls_and_agrees_with_the_formula(rows, sx, wild, scalar, most):
    rng, x, calls = np.random.default_rng(1), np.linspace(0, 1, rows), []
    data = {"x": rng.normal(x, sx), "y": rng.normal(2 * np.exp(-3 * x), 0.1)}
    data["y"][3 : 3 + wild] += 3

    def function(x, a, b):
        calls.append(1)
        return a * (math.exp if scalar else np.exp)(-float(b) * x)

    options = {"sx": sx, "sy": 0.1, "start": {"a": 1.5, "b": 2}}
    fit, expected = (ev.fit(curve, data, **options) for curve in (function, "y ~ a*exp(-b*x)"))
    for name in "ab":
        got, wanted = ([f.estimates[name], *f.interval()[name]] for f in (fit, expected))
        np.testing.assert_allclose(got, wanted, atol=0.01 * expected.stderr[name])
    assert len(calls) < most
