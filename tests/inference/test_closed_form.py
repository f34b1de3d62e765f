"""Curves that are affine in their noisy inputs, against SciPy, differences and quadrature."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import special, stats

import eivppl as ev
from eivppl.inference.choice.resolve import resolve
from eivppl.inference.estimator import posterior_mode
from eivppl.inference.marginal import cubature, linear
from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.marginal.posterior import Marginal
from eivppl.numerics import threads

ROWS = 75
RNG = np.random.default_rng(14)
TRUE, OTHER, W = RNG.gamma(3, 0.7, ROWS), RNG.normal(size=ROWS), RNG.uniform(0, 2, ROWS)
OTHER += 0.4 * TRUE
DATA = {
    "x": RNG.normal(TRUE, 0.3),
    "x2": RNG.normal(TRUE, 0.3),
    "u": RNG.normal(OTHER, 0.4),
    "w": np.where(np.arange(ROWS) % 9, W, 0.0),
    "y": RNG.normal(1 + 2 * TRUE + 0.5 * OTHER + np.exp(W), 0.5),
    "y2": RNG.normal(1 + 2 * TRUE + 0.5 * OTHER + np.exp(W), 0.5),
    "v": np.where(np.arange(ROWS) % 5, RNG.normal(3 - TRUE, 0.4), np.nan),
    "sx": RNG.uniform(0.1, 0.5, ROWS) * (np.arange(ROWS) % 7 > 0),
    "sy": RNG.uniform(0.2, 0.6, ROWS),
}
# X and U stand for the noisy inputs, which `written` can hide from the test of affinity.
LINE, PLANE = "y ~ a + b*X", "y ~ a + b*X + c*U"
BOTH, TWO = {"x": 0.3, "u": 0.4}, {"population": ev.Mixture(2)}
CASES = {
    "scatter": (LINE, {"sx": 0.3, "sy": 0.5, "population": ev.Mixture(3)}),
    "no levels": (LINE, {"sx": 0.3, "sy": 1.5, "scatter": False, "population": "normal"}),
    "sds by row": (LINE, {"sx": "sx", "sy": "sy", **TWO}),
    "unknown sds": (LINE, {"sx": ev.GammaPrecision(0.3, 20), **TWO}),
    "replicates": (LINE, {"replicates": {"x": ["x", "x2"], "y": ["y", "y2"]}, **TWO}),
    "deming": (LINE, {"sx": ev.Sd("s"), "sy": ev.Sd("3*s"), **TWO}),
    "sd formula": (LINE, {"sx": 0.3, "sy": ev.Sd("s + t*sy"), **TWO}),
    "correlated": (LINE, {"sx": 0.3, "sy": "sy", "rho": 0.5, **TWO}),
    "flat": (LINE, {"sx": 0.3, "population": "flat"}),
    "fixed": (LINE, {"sx": 0.3, "population": ev.FixedPopulation([1, 3], [0.5, 1], [1, 2])}),
    "berkson": (PLANE, {"sx": {"x": ev.Berkson(0.3), "u": 0.4}, **TWO}),
    "held": (LINE, {"sx": 0.3, "fixed": {"a": 3}, **TWO}),
    "an output without parameters": (LINE + "; x2 ~ X", {"sx": 0.3, **TWO}),
    "bent in theta": ("y ~ b*(X - a) + w^c*X + exp(d*w)", {"sx": {"x": 0.3, "w": 0}, **TWO}),
    "plane": (PLANE + " + d*w", {"sx": BOTH | {"w": 0}, "sy": "sy", **TWO}),
    "outputs": (PLANE + "; v ~ d - exp(g)*b*X", {"sx": BOTH, "sy": {"v": 0.2}, **TWO}),
}

# Too many inputs for quadrature to be a quick check.
SIX = dict.fromkeys(["x", "u", "w", "x2", "sx", "sy"], 0.05)
WIDE = {"six inputs": ("y ~ a + " + " + ".join(f"b_{x}*{x}" for x in SIX), {"sx": SIX, **TWO})}


def written(curve, affine=True):
    return curve.replace("X", "x" if affine else "log(exp(x))").replace("U", "u")


@cache
def near_mode(case):
    curve, options = (CASES | WIDE)[case]
    mode = posterior_mode(ev.Problem(written(curve), DATA, adapt=False, **options))
    assert mode.point.converged
    away = np.random.default_rng(0).normal(0, 0.3, mode.model.size)
    return mode, mode.coordinates + mode.root @ away


@pytest.mark.parametrize("case", CASES)
def test_quadrature_agrees_on_the_same_curve_in_disguise(case):
    mode, here = near_mode(case)
    curve, options = CASES[case]
    hidden = ev.Problem(written(curve, affine=False), DATA, **options).model.curve.curve
    model = replace(mode.model, curve=replace(mode.model.curve, curve=hidden))
    exact, nodes = mode.likelihood(), Likelihood(model, effort=2)
    assert exact.closed_form
    assert not nodes.closed_form
    np.testing.assert_allclose(exact.by_row(here), nodes.by_row(here), rtol=0, atol=1e-6)
    np.testing.assert_allclose(exact.moments(here), nodes.moments(here), rtol=0, atol=1e-3)
    for curved in (False, True):
        ours = mode.marginal().at(here, True, curved).derivatives
        theirs = Marginal(replace(mode.posterior, model=model), nodes).at(here, True, curved)
        scale = np.sqrt(ours.metric.diagonal())
        for name, unit in {"gradient": scale, "information": np.outer(scale, scale)}.items():
            expected = getattr(theirs.derivatives, name) / unit
            np.testing.assert_allclose(getattr(ours, name) / unit, expected, rtol=0, atol=2e-5)
        count = len(mode.posterior.basis)
        np.testing.assert_allclose(
            ours.metric[:count, :count], theirs.derivatives.metric[:count, :count], atol=1e-5
        )
        np.testing.assert_allclose(scale**2, theirs.derivatives.metric.diagonal(), rtol=1e-4)


@pytest.mark.parametrize("case", CASES | WIDE)
def test_derivatives_are_those_of_the_values(case):
    mode, here = near_mode(case)
    basis, likelihood = mode.posterior.basis, mode.likelihood()
    found = likelihood.sums(here, basis, True, True, -np.inf).derivatives
    for direction in np.random.default_rng(1).normal(size=(4, len(here))) @ mode.root.T:
        along, step = np.linalg.solve(mode.posterior.directions, direction), 1e-3
        moved = here[:, None] + step * direction[:, None] * [1, 0, -1]
        above, centre, below = np.vstack(list(likelihood.by_draw(moved))).sum(axis=1)
        assert centre == pytest.approx(likelihood.by_row(here).sum(), abs=1e-10)
        assert found.gradient @ along == pytest.approx((above - below) / (2 * step), abs=1e-4)
        bend = (2 * centre - above - below) / step**2
        assert along @ found.information @ along == pytest.approx(bend, rel=1e-3)


@pytest.mark.parametrize(("inputs", "outputs", "sy"), [(1, 1, 0.3), (20, 3, 0.3), (3, 1, 1e-9)])
def test_rows_are_mixtures_of_multivariate_normals(inputs, outputs, sy):
    rng, rows = np.random.default_rng(inputs), 30
    names, slopes = [f"x{i}" for i in range(inputs)], rng.normal(size=(outputs, inputs))
    x, y = rng.normal(size=(inputs, rows)), rng.normal(size=(outputs, rows))
    sx = rng.uniform(0.2, 0.6, (inputs, rows))
    curve = "; ".join(
        f"y{j} ~ a" + "".join(f" + ({b})*{name}" for b, name in zip(own, names, strict=True))
        for j, own in enumerate(slopes)
    )
    data = dict(zip(names, x, strict=True)) | {f"y{j}": own for j, own in enumerate(y)}
    options = {"sy": sy, "scatter": False, "population": ev.Mixture(2)}
    model = ev.Problem(curve, data, sx=dict(zip(names, sx, strict=True)), **options).model
    here = np.append(0.4, rng.normal(0, 0.2, model.size - 1))

    population, both = model.population, np.vstack([np.eye(inputs), slopes])
    logs, means, squares = np.empty((2, rows)), *np.empty((2, 2, rows, inputs))
    for k, component in enumerate(population.regressions):
        links, own = np.eye(inputs), here[1:]
        for i, where in enumerate(component):
            links[i, :i] = -own[where][1:]
        chain = np.diag(population.spread) @ np.linalg.inv(links)
        mean = population.centre + chain @ [own[where.start] for where in component]
        root = chain * np.exp(own[population.log_sds[k]])
        for n in range(rows):
            covariance = both @ root @ root.T @ both.T + np.diag([*sx[:, n], *[sy] * outputs]) ** 2
            gap = np.append(x[:, n], y[:, n] - 0.4) - both @ mean
            logs[k, n] = stats.multivariate_normal(cov=covariance).logpdf(gap)
            gain = root @ root.T @ both.T @ np.linalg.inv(covariance)
            means[k, n] = (mean + gain @ gap - x[:, n]) / sx[:, n]
            left = (np.eye(inputs) - gain @ both) @ root @ root.T
            squares[k, n] = left.diagonal() / sx[:, n] ** 2 + means[k, n] ** 2
    logs += special.log_softmax([here[-1], 0.0])[:, None]
    shares = special.softmax(logs, axis=0)[..., None]
    mean, square = (shares * means).sum(axis=0).T, (shares * squares).sum(axis=0).T

    likelihood = Likelihood(model)
    np.testing.assert_allclose(likelihood.by_row(here), special.logsumexp(logs, axis=0), rtol=1e-10)
    np.testing.assert_allclose(likelihood.moments(here), [mean, np.sqrt(square - mean**2)], 1e-8)


def test_blocks_add_up_to_the_whole(monkeypatch):
    mode, here = near_mode("outputs")
    whole, rows = mode.marginal().at(here, curved=True), mode.likelihood().by_row(here)
    draws = np.column_stack([here, mode.coordinates, here])
    by_draw = np.vstack(list(mode.likelihood().by_draw(draws)))
    monkeypatch.setattr(linear, "block_rows", lambda model: 8)
    parts = mode.marginal().at(here, curved=True)
    np.testing.assert_allclose(mode.likelihood().by_row(here), rows, rtol=1e-13)
    np.testing.assert_allclose(np.vstack(list(mode.likelihood().by_draw(draws))), by_draw, 1e-13)
    np.testing.assert_allclose(parts.derivatives.gradient, whole.derivatives.gradient, atol=1e-9)
    np.testing.assert_allclose(
        parts.derivatives.information, whole.derivatives.information, atol=1e-9
    )


def test_blocks_give_the_same_answer_in_threads(monkeypatch):
    mode, here = near_mode("plane")
    monkeypatch.setattr(linear, "block_rows", lambda model: 8)
    monkeypatch.setattr(threads, "cores", lambda: 1)
    alone = mode.marginal().at(here)
    monkeypatch.setattr(threads, "cores", lambda: 2)
    shared = mode.marginal().at(here)
    assert shared.value == alone.value
    np.testing.assert_array_equal(shared.derivatives.information, alone.derivatives.information)


def test_a_distant_origin_costs_no_accuracy():
    options = {"sx": 0.3, "sy": {"v": 0.4}, **TWO}
    near, far = (
        ev.fit(
            "y ~ a + b*x; v ~ c + d*x", DATA | {"x": DATA["x"] + origin}, priors="flat", **options
        )
        for origin in (0.0, 1.7e9)
    )
    for name in "bd":
        assert far.estimates[name] == pytest.approx(
            near.estimates[name], abs=0.01 * near.stderr[name]
        )
        assert far.stderr[name] == pytest.approx(near.stderr[name], rel=0.01)


def test_only_rows_where_a_measured_output_is_undefined_are_impossible():
    data = DATA | {"v": np.where(W > 0.5, DATA["y2"], np.nan), "w": W}
    curve = "y ~ b*x; v ~ b*x*sqrt(w - a)"
    model = ev.Problem(curve, data, sx={"x": 0.3, "w": 0}, population="flat").model
    values = {"a": 1.0, "b": 2.0} | dict.fromkeys(model.levels, 1.0)
    rows = Likelihood(model).by_row(model.layout.coordinates(values))
    np.testing.assert_array_equal(np.isneginf(rows), (W > 0.5) & (W < 1))
    assert not np.isnan(rows).any()


@pytest.mark.parametrize(
    ("curve", "options"),
    [
        ("y ~ a + b*x*u", {"sx": BOTH}),
        ("y ~ a + b*abs(x)", {"sx": 0.3}),
        ("y ~ a + b*x", {"sx": 0}),
        ("y ~ a + b*x", {"sx": 0.3, "response": "student-t"}),
        ("y ~ a + b*x", {"sx": 0.3, "sy": ev.Relative(0.1)}),
        ("y ~ a + b*y2", {"sx": ev.Relative(0.1)}),
        ("y ~ a + b*x", {"sx": ev.Asymmetric(0.2, 0.3)}),
        ("y ~ a + b*x", {"sx": 0.3, "sy": ev.Sd("s*y")}),
        ("y ~ a + b*x", {"sx": 0.3, "limit": np.where(DATA["y"] < 4, "<", "")}),
        ("y ~ a + b*x", {"sx": 0.3, "rho": 0.3}),
        ("y ~ a + b*x; v ~ c*x", {"sx": 0.3, "sy": 0.5, "rho": {"y,v": 0.3}}),
    ],
)
def test_other_models_are_left_to_quadrature(curve, options):
    assert not linear.has_closed_form(ev.Problem(curve, DATA, **options).model)


def test_twenty_noisy_inputs_need_no_nodes(monkeypatch):
    rng, names = np.random.default_rng(2), [f"x{i}" for i in range(20)]
    true, slopes = rng.normal(size=(20, 600)), rng.normal(size=20)
    data = dict(zip(names, rng.normal(true, 0.4), strict=True))
    data["y"] = rng.normal(slopes @ true, 2.0)
    curve = "y ~ a + " + " + ".join(f"b{i}*x{i}" for i in range(20))
    options = {"sx": dict.fromkeys(names, 0.4), "population": "normal", "priors": "flat"}
    problem = ev.Problem(curve, data, **options)
    monkeypatch.setattr(cubature, "cubature_rule", None)
    mode = posterior_mode(problem)
    assert mode.exact
    assert resolve(problem).effort == 0
    # This model is saturated, so its mode solves the moment equations.
    moments = np.cov(list(data.values()), bias=True)
    expected = np.linalg.solve(moments[:20, :20] - 0.4**2 * np.eye(20), moments[:20, 20])
    np.testing.assert_allclose(mode.coordinates[1:21], expected, atol=1e-3)
