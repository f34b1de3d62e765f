import math

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors
from scipy.special import expit

from eivppl.curves.build import build_curve
from eivppl.curves.operations import OPERATIONS
from eivppl.curves.parser import FUNCTIONS
from eivppl.curves.shapes import Kernel, Network, Spline
from eivppl.data import read_table
from eivppl.reference.curves import curve_tensors

RNG = np.random.default_rng(3)
TABLE = read_table({name: RNG.uniform(0.1, 0.9, 12) for name in ("x", "u", "y", "z")})


def evaluate(curve, x, theta, exact=False):
    """Return the values, the gradients of their weighted sum, and whether Python is called."""
    xs = list(x) if exact else [pt.dvector() for _ in x]
    thetas = [pt.dscalar() for _ in theta]
    value = pt.stack(curve_tensors(curve, xs, thetas))
    free = thetas + ([] if exact else xs)
    weights = np.arange(1.0, 1 + len(curve.outputs) * len(x[0])).reshape(len(curve.outputs), -1)
    gradient = pt.grad((weights * value).sum(), free, disconnected_inputs="ignore")
    mode = pytensor.compile.Mode("py", None)
    run = pytensor.function(free, [value, *gradient], mode=mode, on_unused_input="ignore")
    with np.errstate(all="ignore"):
        got, *gradients = run(*theta, *([] if exact else x))
        expected, jacobian = curve.jacobian(x, theta)
        slopes = curve.slopes(x, theta, tuple(range(len(x))))[1]
    np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-12)
    in_theta = np.einsum("on,opn->p", weights, jacobian)
    np.testing.assert_allclose(gradients[: len(theta)], in_theta, rtol=1e-7, atol=1e-7)
    assert np.isfinite(in_theta).all()
    if not exact:
        in_x = np.einsum("on,oin->in", weights, slopes)
        np.testing.assert_allclose(gradients[len(theta) :], in_x, rtol=1e-7, atol=1e-7)
    return any(hasattr(v.owner.op, "curve") for v in ancestors([value]) if v.owner)


def check(given, **options):
    curve = build_curve(given, TABLE, **options)
    theta = np.random.default_rng(1).uniform(0.5, 1.0, len(curve.parameters))
    return evaluate(curve, [TABLE.numbers(name) for name in curve.inputs], theta)


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS.values()) - {"where"}))
def test_every_function_of_a_formula_is_native(name):
    shift = " + 1" if name == "arccosh" else ""
    arguments = f"a*x{shift}" if len(OPERATIONS[name]) == 1 else "a*x, b - x"
    assert not check(f"y ~ 0.1*{name}({arguments}) + b*(x > 0.5)")


def shifted_in_place(x, a, b):
    x -= a
    return b * x**2


@pytest.mark.parametrize(
    ("given", "options"),
    [
        ("y ~ a*x/(b + u); z ~ a^2", {}),
        (lambda x, a, b: a * np.exp(-b * x), {}),
        (lambda x, a, b: np.where(x < 0.5, a, expit(b * x)) + np.clip(x, 0.3, a), {}),
        (lambda x, u, a, b: (a * x, np.maximum(b * u, 0.3)), {"y": ["y", "z"]}),
        (lambda x, beta: beta[0] + beta[1] * x, {"parameters": ["a", "b"]}),
        (shifted_in_place, {}),
        *[(shape, {}) for shape in (Network(3), Kernel(4), Kernel(4, 1.0), Spline(5))],
        *[
            (shape, {"inputs": ["x", "u"], "y": ["y", "z"]})
            for shape in (Network(3), Kernel(4), Spline(5))
        ],
    ],
)
def test_native_curves_have_the_same_values_and_gradients(given, options):
    assert not check(given, **options)


@pytest.mark.parametrize(
    ("given", "options"),
    [
        ("y ~ where(x > 0.5, a*sqrt(x - 0.5), b)", {}),
        (lambda x, a, b: np.where(x > 0.5, a * np.sqrt(x - 0.5), b), {}),
        (lambda x, a, b: a * math.exp(-b * x), {}),
        (lambda x, a, b: a * x if x < 0.5 else b, {}),
        (lambda x, a, b: a * np.asarray(x) ** b, {}),
        (lambda x, a, b: a * x + b if isinstance(a, float | np.ndarray) else a * x, {}),
        (lambda x, u, a, b: (a * math.sin(x), b * u * x), {"y": ["y", "z"]}),
    ],
)
def test_the_rest_are_called_as_black_boxes(given, options):
    assert check(given, **options)


@pytest.mark.parametrize(
    "given", ["y ~ a*x^b + c", "y ~ a/(1 + (x/c)^b)", lambda x, a, c, b: a / (1 + (x / c) ** b)]
)
def test_an_exact_input_of_zero_has_a_finite_gradient(given):
    evaluate(build_curve(given, TABLE), [np.array([0.0, 1, 2])], [2, 0.6, 0.7], exact=True)


def test_nutpie_samples_a_black_box_and_finds_the_known_posterior():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 8)
    y = 1 + 2 * x + rng.normal(0, 0.1, 8)
    curve = build_curve(lambda x, a, b: a + b * np.asarray(x), read_table({"x": x, "y": y}))
    with pm.Model():
        (f,) = curve_tensors(curve, [x], [pm.Normal("a", 0, 100), pm.Normal("b", 0, 100)])
        pm.Normal("y", f, 0.1, observed=y)
        tree = pm.sample(
            500,
            tune=300,
            chains=2,
            cores=2,
            nuts_sampler="nutpie",
            random_seed=1,
            progressbar=False,
        )
    design = np.column_stack([np.ones(8), x])
    sds = 0.1 * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    for name, mean, sd in zip("ab", np.linalg.lstsq(design, y)[0], sds, strict=True):
        draws = tree["posterior"][name].values
        # Four Monte Carlo errors at an effective sample size of 200.
        assert abs(draws.mean() - mean) < 0.28 * sd
        assert draws.std() == pytest.approx(sd, rel=0.2)
