import json
import pickle

import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from scipy.special import expit

from eivppl.curves.build import build_curve
from eivppl.curves.saving import describe_curve, needs_function, rebuild_curve
from eivppl.curves.shapes import Kernel, Network, Spline
from eivppl.data import read_table
from eivppl.errors import InputError

RNG = np.random.default_rng(0)
DATA = {name: 10 + 3 * RNG.standard_normal(40) for name in ("x", "u", "y", "z")}
TABLE, X, Y = read_table(DATA), DATA["x"], DATA["y"]
SHAPES = [Network(3), Kernel(5), Spline(5)]
SEVERAL = {"inputs": ["x", "u"], "y": ["y", "z"]}


def some_theta(curve, *shape):
    return np.random.default_rng(1).standard_normal((len(curve.parameters), *shape))


def test_the_network_is_the_papers():
    curve = build_curve(Network(2), TABLE)
    a0, a1, a2, b1, b2, g1, g2 = theta = some_theta(curve)
    z = (X - X.mean()) / X.std()
    expected = Y.mean() + Y.std() * (a0 + a1 * expit(b1 * z + g1) + a2 * expit(b2 * z + g2))
    np.testing.assert_allclose(curve.value([X], theta)[0], expected)


def test_kernels_have_the_stated_width():
    curve = build_curve(Kernel(2, width=4), TABLE, linked=True)
    expected = 1 + 2 * np.exp(-((X - X.min()) ** 2) / 32) + 3 * np.exp(-((X - X.max()) ** 2) / 32)
    np.testing.assert_allclose(curve.value([X], [1, 2, 3])[0], expected)


def test_the_spline_is_scipys_natural_one_and_its_prior_penalises_curvature():
    curve = build_curve(Spline(6), TABLE)
    knots = np.quantile(X, np.linspace(0, 1, 6))
    grid = np.linspace(X.min(), X.max(), 2001)
    curvatures = []
    for theta in np.diag(curve.prior_sds()):
        spline = CubicSpline(knots, curve.value([knots], theta)[0], bc_type="natural")
        np.testing.assert_allclose(curve.value([grid], theta)[0], spline(grid), atol=1e-9)
        beyond = spline(X.max()) + 9 * spline(X.max(), 1)
        assert curve.value([X.max() + 9], theta)[0] == pytest.approx(beyond)
        curvatures.append(np.trapezoid(spline(grid, 2) ** 2, grid))
    assert len(curvatures) == 6
    np.testing.assert_allclose(curvatures[3:], curvatures[2], rtol=1e-3)


@pytest.mark.parametrize("options", [{}, SEVERAL])
@pytest.mark.parametrize("shape", SHAPES)
def test_derivatives_match_differences_when_arguments_broadcast(shape, options):
    curve = build_curve(shape, TABLE, **options)
    x = [np.stack([X, X + 1, X + 2])[:, None], DATA["u"]][: len(curve.inputs)]
    theta = some_theta(curve, 2, 1)
    value, jacobian = curve.jacobian(x, theta)
    assert value.shape == (len(curve.outputs), 3, 2, 40)
    alone = curve.value([X, DATA["u"]][: len(x)], list(theta[:, 1, 0]))
    np.testing.assert_allclose(value[:, 0, 1], alone)
    for index, step in enumerate(1e-6 * np.eye(len(theta))[:, :, None, None]):
        expected = (curve.value(x, theta + step) - curve.value(x, theta - step)) / 2e-6
        np.testing.assert_allclose(jacobian[:, index], expected, atol=1e-6)
    slopes = curve.slopes(x, theta, tuple(range(len(x))))[1]
    for index, step in enumerate(1e-5 * np.eye(len(x))):
        up, down = ([v + sign * h for v, h in zip(x, step, strict=True)] for sign in (1, -1))
        expected = (curve.value(up, theta) - curve.value(down, theta)) / 2e-5
        np.testing.assert_allclose(slopes[:, index], expected, atol=1e-6)
    assert not curve.identified
    assert curve.starts(4, RNG).shape == (*curve.prior_sds().shape, 4) == (len(theta), 4)


@pytest.mark.parametrize("shape", SHAPES)
def test_units_origin_and_row_order_do_not_matter(shape):
    moved = {name: 1e3 * values[::-1] + 1e6 for name, values in DATA.items()}
    first, second = (build_curve(shape, read_table(data), **SEVERAL) for data in (DATA, moved))
    theta = some_theta(first)
    expected = 1e3 * first.value([X, DATA["u"]], theta)[:, ::-1]
    np.testing.assert_allclose(second.value([moved["x"], moved["u"]], theta) - 1e6, expected)


@pytest.mark.parametrize("given", [*SHAPES, "y ~ a*x; z ~ b*u"])
def test_a_bound_curve_is_the_same_after_json_or_pickle_and_on_other_data(given):
    curve = build_curve(given, TABLE, **SEVERAL)
    description = json.loads(json.dumps(describe_curve(curve), allow_nan=False))
    other = read_table({name: 2 * values for name, values in DATA.items()})
    x, theta = [X, DATA["u"]], some_theta(curve)
    assert not needs_function(description)
    copies = (
        rebuild_curve(description),
        pickle.loads(pickle.dumps(curve)),
        build_curve(curve, other),
    )
    for copy in copies:
        assert (copy.label, copy.parameters) == (curve.label, curve.parameters)
        np.testing.assert_array_equal(copy.value(x, theta), curve.value(x, theta))


def test_a_function_must_be_passed_in_again_and_must_be_the_same():
    curve = build_curve(lambda x, a: a * np.log(x - 9), TABLE)
    description = json.loads(json.dumps(describe_curve(curve), allow_nan=False))
    assert rebuild_curve(description, lambda x, a: np.log(x - 9) * a).value([10.0], [2.0]) == 0
    with pytest.raises(InputError, match="curve="):
        rebuild_curve(description)
    with pytest.raises(InputError, match="other values"):
        rebuild_curve(description, lambda x, a: a * np.sqrt(x - 9))


def test_an_input_with_two_values_enters_a_spline_as_a_line():
    table = read_table(DATA | {"u": X > 10})
    assert len(build_curve(Spline(5), table, inputs=["x", "u"]).parameters) == 6


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Network(0), "from 1 to 200"),
        (lambda: Spline(4.5), "whole number"),
        (lambda: Kernel(width=-1), "positive"),
        (lambda: build_curve(Network, TABLE), r"Network\(\)"),
        (lambda: build_curve(Network(), read_table({"t": X, "y": Y})), "Name the inputs"),
        (lambda: build_curve(Spline(), read_table({"x": 1, "y": Y})), "one value"),
    ],
)
def test_unusable_shapes_are_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
