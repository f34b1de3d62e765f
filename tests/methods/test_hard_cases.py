"""Small inputs of the kinds that break other fitters."""

import numpy as np
import pytest

import eivppl as ev

LINE = "y ~ a + b*x"
X, Y = np.arange(1.0, 7), np.array([3.1, 4.8, 7.2, 8.9, 11.3, 12.8])
A = {"curve": LINE, "data": {"x": X, "y": Y}, "sx": 0.1, "sy": 0.2}
ANSWER_A = {"a": (1.035305, 0.263048), "b": (1.994675, 0.067550)}
RISE = {"x": X, "y": [3.9, 6.4, 7.7, 8.7, 9.1, 9.5]}
ANSWER_RISE = {"a": (9.95586, None), "b": (0.505064, None)}

CASES = {
    "plain": (A, ANSWER_A),
    "unix times": (A | {"data": {"x": X + 1.7e9, "y": Y}}, {"b": ANSWER_A["b"]}),
    "unix times, black box": (
        A | {"curve": lambda x, a, b: a + b * x, "data": {"x": X + 1.7e9, "y": Y}},
        {"b": ANSWER_A["b"]},
    ),
    "sds are absolute": (A | {"sx": 1, "sy": 2}, {"b": (1.994675, 0.6755)}),
    "on a bound": (
        A | {"data": {"x": X, "y": Y - 1.5}, "bounds": {"a": (0, None)}},
        {"a": (0, None), "b": (1.888087, None)},
    ),
    "an estimate of zero": (
        A | {"data": {"x": X[:5], "y": [2.1, 3.8, 6.0, 8.2, 9.9]}, "sx": 0},
        {"a": (0, 0.209762), "b": (2, 0.063246)},
    ),
    "no start": (A | {"curve": "y ~ a*(1 - exp(-b*x))", "data": RISE}, ANSWER_RISE),
    "a poor start": (
        A | {"curve": "y ~ a*(1 - exp(-b*x))", "data": RISE, "start": {"a": 0, "b": 0}},
        ANSWER_RISE,
    ),
    "some exact": (
        A | {"sx": [0, 0.1, 0.1, 0.1, 0.1, 0]},
        {"a": (1.097719, 0.205477), "b": (1.972180, 0.051250)},
    ),
    "a missing value": (
        A | {"data": {"x": X, "y": np.where(X == 3, np.nan, Y)}},
        {"a": (0.978533, None), "b": (2.000408, None)},
    ),
    "integers": (
        A | {"data": {"x": X.astype(np.int8), "y": Y}, "start": {"a": 1, "b": 2}},
        ANSWER_A,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_odr_and_the_default(case):
    arguments, answer = CASES[case]
    odr, default = ev.fit(**arguments, method="odr"), ev.fit(**arguments)
    for name, (value, error) in answer.items():
        assert odr.estimates[name] == pytest.approx(value, rel=5e-6, abs=1e-6)
        if error is not None:
            assert odr.stderr[name] == pytest.approx(error, rel=1e-4)
        assert abs(default.estimates[name] - value) < odr.stderr[name] / 3
        lower, upper = default.interval()[name]
        assert lower <= default.estimates[name] < upper


def test_chi_square():
    assert ev.fit(**A, method="odr").statistics["chi_square"] == pytest.approx(2.847973, rel=1e-6)


def test_curve_undefined_beside_the_data():
    data = {"x": [0, 1, 2, 3, 4], "y": [-0.1, 2.1, 2.8, 3.5, 3.9]}
    odr = ev.fit("y ~ a*x**b", data, sx=0.1, sy=0.1, method="odr")
    assert list(odr.estimates.values()) == pytest.approx([2.078639, 0.458310], rel=5e-6)
    default = ev.fit("y ~ a*x**b", data, sx=0.1, sy=0.1)
    assert list(default.estimates.values()) == pytest.approx([2.01, 0.488], rel=0.01)


@pytest.mark.parametrize("start", [None, {"a": 0, "b": 1}])
def test_a_second_minimum(start):
    data = {"x": [1, 2, 3, 4], "y": [1, 4, 2, 3]}
    fit = ev.fit(LINE, data, sx=[1, 0.3, 0.1, 2], sy=[0.1, 0.1, 1, 2], method="odr", start=start)
    assert list(fit.estimates.values()) == pytest.approx([9.85414, -2.87880], rel=1e-5)


@pytest.mark.parametrize("method", ["odr", "naive", "auto"])
class TestEveryMethod:
    def test_names_an_active_bound(self, method):
        fit = ev.fit(**CASES["on a bound"][0], method=method)
        assert any("a is at its lower bound" in note for note in fit.notes)
        assert fit.interval()["a"][0] == 0

    def test_names_a_missing_row(self, method):
        fit = ev.fit(**CASES["a missing value"][0], method=method)
        assert any("row 3" in note for note in fit.notes)

    def test_refuses_too_few_rows(self, method):
        with pytest.raises(ev.InputError, match="too few rows"):
            ev.fit("y ~ a + b*x + c*x^2", {"x": X[:2], "y": Y[:2]}, sx=0.1, sy=0.2, method=method)

    @pytest.mark.parametrize("curve", ["y ~ a*b*x", lambda x, a, b: a * b * x, "y ~ c + (a + b)*x"])
    def test_names_what_is_not_identified(self, method, curve):
        with pytest.raises(ev.FitError, match="a and b are not identified") as raised:
            ev.fit(**A | {"curve": curve}, method=method)
        assert not raised.value.partial.converged

    def test_fits_data_without_any_residual(self, method):
        fit = ev.fit(**A | {"data": {"x": X, "y": 1 + 2 * X}}, method=method)
        assert list(fit.estimates.values()) == pytest.approx([1, 2], abs=0.02)


def test_the_dilution_trap():
    data = {"x": [-3, -1, -1, 1, 1, 3], "y": [-3, -3, 1, -1, 3, 3]}
    assert 1.15 < ev.fit(LINE, data, sx=1, population="normal").estimates["b"] < 1.55
    likelihood = ev.fit(LINE, data, sx=1, population="normal", priors="flat")
    assert likelihood.estimates["b"] == pytest.approx(1.375, abs=2e-3)


@pytest.mark.parametrize("method", ["auto", "naive", "odr"])
def test_a_constant_input_does_not_identify_a_line(method):
    data = {"x": [2] * 6, "y": [3.1, 4.8, 7.2, 8.9, 11.3, 12.8]}
    with pytest.raises(ev.FitError, match="a and b are not identified"):
        ev.fit("y ~ a + b*x", data, sx=0.1, sy=0.2, method=method)


@pytest.mark.parametrize(
    "curve",
    [
        lambda x, a, b: np.float32(a) * np.exp(-np.float32(b) * np.float32(x)),
        lambda x, a, b: (a * np.exp(-b * x)).astype(np.float16),
        lambda x, a, b: np.round(a * np.exp(-b * x), 6),
        lambda x, a, b: np.round(a * np.exp(-b * x), 4),
    ],
)
def test_a_curve_with_few_digits_has_the_same_errors(curve):
    data, noise = "studies/data/decay.csv", {"sx": 0.05, "sy": 0.1, "population": "normal"}
    exact, fit = ev.fit("y ~ a*exp(-b*x)", data, **noise), ev.fit(curve, data, **noise)
    assert fit.estimates == pytest.approx(exact.estimates, abs=0.02 * exact.stderr["a"])
    assert fit.stderr == pytest.approx(exact.stderr, rel=0.02)


@pytest.mark.parametrize(("rows", "seed"), [(5000, 0), (5000, 1), (30_000, 2)])
def test_a_parameter_that_only_a_few_rows_fix(rows, seed):
    rng = np.random.default_rng(seed)
    true, g = rng.uniform(0, 1, rows), 1.0 * (np.arange(rows) < 8)
    data = {
        "x": rng.normal(true, 0.05),
        "g": g,
        "y": rng.normal((2 + 30 * g) * np.exp(-3 * true), 0.1),
    }
    fit = ev.fit("y ~ (a + c*g)*exp(-b*x)", data, sx={"x": 0.05, "g": 0}, sy=0.1)
    for name, value in {"a": 2, "b": 3, "c": 30}.items():
        assert fit.estimates[name] == pytest.approx(value, abs=3.5 * fit.stderr[name])
    # Each of the eight rows fixes a + c to within b × sx, which is 15%.
    assert fit.stderr["c"] == pytest.approx(32 * 0.15 / 8**0.5, rel=0.3)
