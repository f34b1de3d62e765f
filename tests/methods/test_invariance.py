"""Units, origins and the order of rows must not change an answer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eivppl as ev

# Each curve is closed under these changes; the function says what they do to its rate b.
CURVES = {
    "y ~ a + b*x": (lambda x: 1 + 2 * x, lambda b, across, up: b * up / across),
    "y ~ d + a/(1 + exp(-b*(x - c)))": (
        lambda x: 1 / (1 + np.exp(-4 * (x - 1))),
        lambda b, across, up: b / across,
    ),
    "y ~ d + a*exp(-(b*(x - c))^2)": (
        lambda x: np.exp(-((2 * (x - 1)) ** 2)),
        lambda b, across, up: b / across,
    ),
}
scales = st.integers(-9, 9).map(lambda power: 3.0 * 10.0**power)
origins = st.sampled_from([0, 7, -300, 1e6])


def sample(curve, seed):
    rng = np.random.default_rng(seed)
    true = rng.uniform(-0.5, 2.5, 60)
    return rng.normal(true, 0.08), rng.normal(curve(true), 0.04)


@pytest.mark.parametrize("formula", CURVES)
@pytest.mark.parametrize("method", ["auto", "odr", "naive", "linearised"])
@settings(max_examples=6)
@given(st.integers(0, 99), scales, scales, origins, origins, st.booleans())
def test_units_and_origins(formula, method, seed, across, up, right, above, stated):
    curve, rate = CURVES[formula]
    x, y = sample(curve, seed)
    plain = ev.fit(formula, {"x": x, "y": y}, sx=0.08, sy=0.04 if stated else None, method=method)
    data = {"x": (x + right) * across, "y": (y + above) * up}
    moved = ev.fit(formula, data, sx=0.08 * across, sy=0.04 * up if stated else None, method=method)
    error = rate(plain.stderr["b"], across, up)
    # The sign of b is free in two of the curves.
    assert abs(moved.estimates["b"]) == pytest.approx(
        abs(rate(plain.estimates["b"], across, up)), abs=0.02 * error
    )
    assert moved.stderr["b"] == pytest.approx(error, rel=0.02, abs=0)
    width = np.diff(moved.interval()["b"]) / rate(np.diff(plain.interval()["b"]), across, up)
    assert width == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize(
    ("method", "allowed"),
    [
        *(
            (name, 1e-3)
            for name in ("auto", "odr", "naive", "linearised", "regression-calibration")
        ),
        *((name, 0.25) for name in ("sem", "simex", ev.Quadrature(draws=1000))),
    ],
    ids=str,
)
@settings(max_examples=3)
@given(st.integers(0, 99))
def test_row_order(method, allowed, seed):
    x, y = sample(lambda x: 2 * np.exp(-x), seed)
    order = np.random.default_rng(seed).permutation(len(x))
    first, second = (
        ev.fit("y ~ a*exp(-b*x)", {"x": x[i], "y": y[i]}, sx=0.08, sy=0.04, method=method, seed=0)
        for i in (slice(None), order)
    )
    for name in first.parameters:
        error = first.stderr[name]
        assert second.estimates[name] == pytest.approx(first.estimates[name], abs=allowed * error)
        assert second.stderr[name] == pytest.approx(error, rel=max(allowed / 2, 0.01))


@pytest.mark.parametrize("origin", [100, 2000, -2000])
def test_an_exponential_in_calendar_years(origin):
    t = np.arange(25.0)
    y = np.random.default_rng(1).normal(5 * np.exp(-0.1 * t), 0.1)
    near, far = (
        ev.Problem("y ~ a*exp(-b*x)", {"x": t + k, "y": y}, sx=0.1, sy=0.1, scatter=False)
        for k in (0, origin)
    )
    expected, fit = ev.Quadrature().fit(near), ev.Quadrature().fit(far)
    error = expected.stderr["b"]
    assert fit.stderr["b"] == pytest.approx(error, rel=0.03)
    assert fit.interval()["b"] == pytest.approx(expected.interval()["b"], abs=0.03 * error)
    assert any("subtract an origin" in note for note in fit.notes) == (origin != 100)
    if origin == 100:
        drawn = ev.Quadrature(draws=4000).fit(far, seed=0)
        assert drawn.stderr["b"] == pytest.approx(error, rel=0.05)
        # A prior that is flat in a tilts b by origin × its variance.
        tilted = expected.estimates["b"] + origin * error**2
        assert drawn.estimates["b"] == pytest.approx(tilted, abs=0.12 * error)
    else:
        for method in (ev.Quadrature(draws=1000), ev.NUTS()):
            with pytest.raises(ev.FitError, match="Subtract an origin"):
                method.fit(far)
