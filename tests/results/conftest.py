"""A small fit for each part of the model and for each method."""

from functools import cache

import numpy as np
import pytest

import eivppl as ev

ROWS = 60
LINE = "y ~ a + b*x"


def bent(x, a, b):
    return a + b * x + 0.1 * x**2


def _table():
    rng = np.random.default_rng(1)

    def noise(sd):
        return rng.normal(0, sd, ROWS)

    true, u = 3 + noise(0.7), 1 + noise(1)
    y = 1 + 2 * true + noise(0.3)
    return {
        "x": true + noise(0.2),
        "x2": true + noise(0.2),
        "u": u + noise(0.1),
        "y": y,
        "y2": 1 + 2 * true + noise(0.3),
        "w": 5 - true + noise(0.2),
        "gappy": np.where(np.arange(ROWS) % 5, 5 - true + noise(0.2), np.nan),
        "plane": y + 0.5 * u,
        "wide": y + noise(1),
        "event": 1.0 * (rng.random(ROWS) < 1 / (1 + np.exp(6 - 2 * true))),
        "hits": rng.poisson(np.exp(0.5 + 0.6 * true)),
        "sx": rng.uniform(0.15, 0.25, ROWS),
        "r": rng.uniform(0, 0.5, ROWS),
        "flag": np.where(y < 5.5, "upper", ""),
        "pair": np.arange(ROWS) // 2,
        "Dose (mg/L)": true + noise(0.2),
        "<a/b>": y,
    }


TABLE = _table()
PAIRED = {name: np.concatenate([TABLE[name], TABLE[f"{name}2"]]) for name in "xy"}
PAIRED["who"] = [f"é/{i % ROWS}" for i in range(2 * ROWS)]
TWO = "y ~ a + b*x; gappy ~ c - d*x"
DRAWS = ev.Quadrature(draws=400)
CASES = {
    **{
        name: {"method": name}
        for name in ("naive", "odr", "sem", "linearised", "simex", "regression-calibration")
    },
    "mode": {},
    "posterior": {"method": DRAWS, "sy": None},
    "exact x": {"sx": 0, "sy": None},
    "flat": {"population": "flat", "priors": "flat"},
    "mixture": {"population": ev.Mixture(2)},
    "fixed population": {"population": ev.FixedPopulation([2.5, 3.5], [0.5, 0.5])},
    "linearised flat": {"method": "linearised", "population": "flat"},
    "columns": {"sx": "sx", "rho": "r"},
    "rho": {"rho": 0.4},
    "rho naive": {"rho": 0.4, "method": "naive"},
    "rho posterior": {"rho": 0.4, "method": DRAWS},
    "relative": {"sx": ev.Relative(0.07), "sy": ev.Relative()},
    "asymmetric": {"sx": ev.Asymmetric(0.15, 0.25), "sy": ev.Asymmetric(0.4, 0.25)},
    "asymmetric posterior": {"sx": ev.Asymmetric(0.15, 0.25), "method": DRAWS},
    "berkson": {"sx": ev.Berkson(0.2)},
    "replicates": {"sx": None, "replicates": {"x": ["x", "x2"]}},
    "groups": {"data": PAIRED, "group": "who", "sx": None, "sy": None},
    "prior on sx": {"sx": ev.GammaPrecision(0.2)},
    "student": {"response": "student-t"},
    "binary": {"curve": "event ~ a + b*x", "response": "binary", "sy": None},
    "binary posterior": {
        "curve": "event ~ a + b*x",
        "response": "binary",
        "sy": None,
        "method": DRAWS,
    },
    "count": {"curve": "hits ~ a + b*x", "response": "count", "sy": None, "scatter": True},
    "scatter": {"curve": "wide ~ a + b*x", "scatter": True},
    "limits": {"limit": "flag"},
    "limits as an array": {"limit": {"y": list(TABLE["flag"])}},
    "constraints": {
        "fixed": {"a": 1},
        "bounds": {"b": (0, None)},
        "priors": {"b": ev.Normal(2, 1)},
    },
    "two inputs": {"curve": "plane ~ a + b*x + c*u", "sx": {"x": 0.2, "u": 0.1}},
    "covariate": {"curve": "plane ~ a + b*x + c*u", "sx": {"x": 0.2, "u": 0}},
    "two outputs": {"curve": TWO, "rho": {("y", "gappy"): 0.2, "x,y": 0.1}},
    "two outputs posterior": {"curve": TWO, "method": DRAWS},
    "row covariance": {
        "method": "odr",
        "sx": None,
        "covariance": {"x": 0.03 * np.eye(ROWS) + 0.01},
    },
    "awkward names": {"curve": "`<a/b>` ~ a + b*`Dose (mg/L)`"},
    "function": {"curve": bent},
    "spline": {"curve": ev.Spline(4), "y": "y"},
    "network": {"curve": ev.Network(2), "y": "y", "method": "sem"},
}


@cache
def _fit(name):
    given = {"curve": LINE, "data": TABLE, "sx": 0.2, "sy": 0.3, "seed": 1} | CASES[name]
    return ev.fit(**given)


@pytest.fixture
def fitted():
    """Return the fit of a case by name."""
    return _fit


@pytest.fixture(params=CASES)
def any_fit(request):
    return _fit(request.param)


@pytest.fixture
def table():
    return dict(TABLE)
