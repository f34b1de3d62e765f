"""Curves with a jump, against likelihoods that are written out independently."""

import numpy as np
import pytest
from scipy import optimize, stats

import eivppl as ev
from eivppl.inference.start.search import Search

SX, SY = 0.3, 0.2
PLAIN = {"sx": SX, "sy": SY, "population": "normal", "priors": "flat", "scatter": False}
STEP, BEND = "y ~ where(x < k, a, b)", "y ~ where(x < k, a, a + j + c*(x - k)^2)"


def step(x, k, a, b):
    return np.where(x < k, a, b)


def bend(x, k, a, j, c):
    return np.where(x < k, a, a + j + c * (x - k) ** 2)


def at_root(x, k, a, j, c):
    """A low jump, whose place is not linear in its parameter, beside a steep branch."""
    return np.where(x < np.sqrt(k), a, a + j + c * (x - 5))


def simulate(curve, truth, sx=SX, sy=SY, rows=150):
    rng = np.random.default_rng(0)
    true = rng.normal(5, 2, rows)
    return {"x": rng.normal(true, sx), "y": rng.normal(curve(true, *truth), sy)}


def given_x(x, mean, sd):
    """Return the log density of x, and the mean and sd of the true input given x."""
    share = sd**2 / (sd**2 + SX**2)
    return stats.norm.logpdf(x, mean, np.hypot(sd, SX)), mean + share * (x - mean), SX * share**0.5


def closed_form(data, values):
    k, a, b = values[:3]
    marginal, centre, sd = given_x(data["x"], *values[3:])
    sides = stats.norm.logcdf([(k - centre) / sd, (centre - k) / sd])
    sides += stats.norm.logpdf(data["y"], [[a], [b]], SY)
    return np.sum(marginal + np.logaddexp(*sides))


def dense(curve, place):
    nodes, weights = np.polynomial.legendre.leggauss(60)

    def log_likelihood(data, values):
        marginal, centre, sd = given_x(data["x"], *values[-2:])
        low, high, total = centre - 8 * sd, centre + 8 * sd, 0.0
        cut = np.clip(place(values[0]), low, high)
        for left, right in ((low, cut), (cut, high)):
            true = left + (right - left) * (nodes[:, None] + 1) / 2
            squares = ((true - centre) / sd) ** 2 + (
                (data["y"] - curve(true, *values[:-2])) / SY
            ) ** 2
            total += weights @ np.exp(-squares / 2) * (right - left) / (4 * np.pi * sd * SY)
        return np.sum(marginal + np.log(total))

    return log_likelihood


CASES = {
    "step": (STEP, step, (6, 1, 3), closed_form),
    "bend": (BEND, bend, (5, 1, 2, 0.1), dense(bend, lambda k: k)),
    "root": (
        "y ~ where(x < sqrt(k), a, a + j + c*(x - 5))",
        at_root,
        (25, 1, 0.8, 0.7),
        dense(at_root, np.sqrt),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_estimates_errors_and_intervals(case):
    formula, function, truth, log_likelihood = CASES[case]
    data = simulate(function, truth)
    best = optimize.minimize(lambda v: -log_likelihood(data, v), [*truth, 5, 2])
    steps = np.diag(0.02 * np.sqrt(best.hess_inv.diagonal()))

    def curvature(u, v):
        corners = [
            s * t * log_likelihood(data, best.x + s * u + t * v) for s in (1, -1) for t in (1, -1)
        ]
        return -sum(corners) / (4 * u.sum() * v.sum())

    errors = np.sqrt(np.linalg.inv([[curvature(u, v) for u in steps] for v in steps]).diagonal())
    for curve in (formula, function):
        fit = ev.fit(curve, data, **PLAIN)
        assert fit.log_likelihood == pytest.approx(-best.fun, abs=2e-3)
        assert np.abs((list(fit.estimates.values()) - best.x[:-2]) / errors[:-2]).max() < 0.01
        assert list(fit.stderr.values()) == pytest.approx(errors[:-2], rel=0.01)
    for k in fit.interval()["k"]:
        rest = optimize.minimize(lambda v, k=k: -log_likelihood(data, [k, *v]), best.x[1:])
        assert np.sqrt(2 * (rest.fun - best.fun)) == pytest.approx(1.96, abs=0.03)


@pytest.mark.parametrize("curve", [STEP, step])
@pytest.mark.parametrize("method", ["auto", "naive"])
def test_with_exact_inputs_the_jump_lies_between_two_rows(curve, method):
    data = simulate(step, (6, 1, 3), sx=0)
    x, y = data["x"], data["y"]
    fit = ev.fit(curve, data, sx=0, sy=SY, method=method)
    assert fit.interval()["k"] == pytest.approx((x[x < 6].max(), x[x > 6].min()))
    assert fit.estimates["b"] == pytest.approx(y[x > 6].mean(), abs=1e-4)
    assert any("between two rows" in note for note in fit.notes)


def test_a_faint_jump_among_exact_inputs_is_given_a_range():
    with pytest.raises(ev.FitError, match=r"leave open which two.*lies from 5\.\d+ to 6\.\d+"):
        ev.fit(STEP, simulate(step, (6, 1, 1.3), sx=0), sx=0, sy=SY)


@pytest.mark.parametrize("method", ["sem", "nuts", "odr", "naive"])
def test_methods_that_follow_derivatives_refuse(method):
    with pytest.raises(ev.InputError, match="a jump that k moves"):
        ev.fit(STEP, simulate(step, (6, 1, 3)), sx=SX, sy=SY, method=method)


def test_a_kink_or_a_jump_that_stays_is_not_refused():
    data = simulate(lambda x: 1 + 2 * np.maximum(x - 5, 0), ())
    kink = ev.fit("y ~ where(x < k, a, a + b*(x - k))", data, sx=SX, sy=SY, method="sem", seed=0)
    assert kink.estimates["k"] == pytest.approx(5, abs=3.5 * kink.stderr["k"])
    ev.SEM().check(ev.Problem(STEP, simulate(step, (6, 1, 3)), sx=SX, fixed={"k": 6}))


def test_the_band_holds_both_levels_where_the_jump_may_lie():
    fit = ev.fit(STEP, simulate(step, (6, 1, 3)), **PLAIN)
    band = fit.predict(fit.estimates["k"] + fit.stderr["k"] * np.array([-3, -1, 1, 3]))
    assert ((band.upper - band.lower) > 1.9).values.tolist() == [False, True, True, False]


def test_a_start_that_puts_the_jump_on_a_row(monkeypatch):
    data = simulate(step, (6, 1, 3))
    expected = ev.fit(STEP, data, sx=SX, sy=SY, population="normal")
    row = data["x"][np.abs(data["x"] - 6).argmin()]
    monkeypatch.setattr(Search, "optima", lambda _: np.array([[row, 1.0, 3.0]]))
    fit = ev.fit(step, data, sx=SX, sy=SY, population="normal")
    assert fit.stderr == pytest.approx(expected.stderr, rel=0.01)
