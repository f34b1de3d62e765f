"""The baselines with an `Sd`, against published values and their textbook formulas."""

import numpy as np
import odrpack
import pytest

import eivppl as ev
from eivppl import Sd

LINE, CREATININE = "y ~ a + b*x", "plasma ~ a + b*serum"
RNG = np.random.default_rng(0)
TRUE = np.exp(RNG.uniform(0, 2, 60))
X, X2, Y = RNG.normal([TRUE, TRUE, 1 + 2 * TRUE], [0.05 * TRUE, 0.05 * TRUE, 0.1 + 0.2 * TRUE])
BAR = RNG.uniform(0.2, 0.6, 60)
DATA = {"x": X, "y": Y, "bar": BAR}


def line_of(fit):
    return [fit.estimates["a"], fit.estimates["b"]]


@pytest.mark.parametrize(
    ("case", "sx", "sy", "close"),
    [("deming", "s", "s", 5e-5), ("constant_cv_deming", "s*x", "s*y", 0.01)],
)
def test_deming_on_creatinine(published, case, sx, sy, close):
    path, about = published("creatinine")
    expected = about["published"][case]["estimates"]
    problem = ev.Problem(CREATININE, path, sx=Sd(sx), sy=Sd(sy))
    odr, default = ev.ODR().fit(problem), ev.Quadrature().fit(problem)
    assert line_of(odr) == pytest.approx(expected, abs=close)
    for name, value in zip("ab", expected, strict=True):
        assert default.estimates[name] == pytest.approx(value, abs=default.stderr[name])
    assert odr.estimates["s"] == pytest.approx(default.estimates["s"], abs=default.stderr["s"])


def test_a_known_ratio_gives_demings_formula():
    fit = ev.fit(LINE, DATA, sx=Sd("s"), sy=Sd("2*s"), method="odr")
    (xx, xy), (_, yy) = np.cov(X, Y)
    b = (yy - 4 * xx + np.sqrt((yy - 4 * xx) ** 2 + 16 * xy**2)) / (2 * xy)
    a = Y.mean() - b * X.mean()
    s = np.sqrt(np.sum((Y - a - b * X) ** 2) / (4 + b**2) / 58)
    assert fit.estimates == pytest.approx({"a": a, "b": b, "s": s}, rel=1e-6)
    stated = ev.fit(LINE, DATA, sx=s, sy=2 * s, method="odr")
    assert fit.stderr == pytest.approx(stated.stderr | {"s": s / np.sqrt(2 * 58)}, rel=1e-5)
    assert not fit.absorbs_input_noise


@pytest.mark.parametrize("s", ["s", "0.05"])
def test_reweighting_ends_where_odrpack_does(s):
    fit = ev.fit("y ~ a*x^b", DATA, sx=Sd(f"{s}*x"), sy=Sd(f"{s}*(y + x)"), method="odr")
    x, beta = X, np.array([3.0, 1.0])
    for _ in range(30):
        weights = {"weight_x": x**-2, "weight_y": (beta[0] * x ** beta[1] + x) ** -2}
        found = odrpack.odr_fit(lambda x, b: b[0] * x ** b[1], X, Y, beta, sstol=1e-14, **weights)
        x, beta = found.xplusd, found.beta
    level = fit.estimates.get("s", 0.05)
    assert line_of(fit) == pytest.approx(beta, rel=1e-5)
    assert level**2 * fit.statistics["reduced_chi_square"] == pytest.approx(found.res_var, 1e-4)
    assert fit.stderr["b"] == pytest.approx(level * np.sqrt(found.cov_beta[1, 1]), rel=1e-3)


def test_naive_takes_a_constant_cv_at_the_fitted_values():
    fit, f = ev.fit(LINE, DATA, sx=0.1, sy=Sd("s*y"), method="naive"), Y
    for _ in range(30):
        (b, a), covariance = np.polyfit(X, Y, 1, w=1 / f, cov=True)
        f = a + b * X
    s = np.sqrt(np.sum((Y / f - 1) ** 2) / 58)
    assert fit.estimates == pytest.approx({"a": a, "b": b, "s": s}, rel=1e-5)
    assert fit.stderr["b"] == pytest.approx(np.sqrt(covariance[0, 0]), rel=1e-5)


def test_odr_pools_a_cv_from_replicates():
    data, options = {"x1": X, "x2": X2, "y": Y}, {"replicates": {"x": ["x1", "x2"]}}
    fit = ev.fit(LINE, data, sx=Sd("cv*x"), sy=Sd("0.1*y"), method="odr", **options)
    true = fit.restored.true_input.values[:, 0]
    cv = np.sqrt(np.mean(((X - X2) / true) ** 2) / 2)
    assert fit.estimates["cv"] == pytest.approx(cv, rel=1e-5)
    sds = {"sx": cv * true, "sy": 0.1 * fit.restored.fitted.values[:, 0]}
    assert line_of(fit) == pytest.approx(
        line_of(ev.fit(LINE, data, method="odr", **sds, **options)), 1e-5
    )


@pytest.mark.parametrize(
    "method", ["naive", "odr", "linearised", "simex", "regression-calibration"]
)
def test_a_formula_of_columns_is_those_sds(method):
    options = {"method": method, "seed": 1, "scatter": False}
    formula = ev.fit(LINE, DATA, sx=Sd("bar/4"), sy=Sd("2*bar"), **options)
    stated = ev.fit(LINE, DATA, sx=BAR / 4, sy=2 * BAR, **options)
    assert formula.estimates == pytest.approx(stated.estimates, rel=1e-6)
    assert formula.stderr == pytest.approx(stated.stderr, rel=1e-5)


@pytest.mark.parametrize("method", ["naive", "odr", "linearised"])
def test_the_baselines_adapt_nothing(method):
    data = DATA | {"y": np.where(np.arange(60) == 3, 60, Y)}
    fit = ev.fit(LINE, data, sx=0.05 * X, method=method)
    assert fit.estimates == ev.fit(LINE, data, sx=0.05 * X, method=method, adapt=False).estimates
    assert list(fit.estimates) == ["a", "b", "sy"]


@pytest.mark.parametrize(
    ("method", "sx", "sy", "cause"),
    [
        ("odr", 0.1, Sd("s*y^p"), r"unknowns in an Sd \(s, p\)"),
        ("naive", 0.1, Sd("0.1*y + c"), r"unknowns in an Sd \(c\)"),
        ("odr", 0.1, Sd("max(s*y, 0.01)"), "unknowns in an Sd"),
        ("odr", Sd("s"), 0.5, "unknowns in an Sd"),
        ("simex", Sd("0.05*x"), 0.5, "depends on a true value"),
        ("regression-calibration", 0.1, Sd("0.1*y"), "depends on a true value"),
        ("simex", Sd("s"), Sd("s"), "an unknown in the Sd of an input"),
    ],
)
def test_what_has_no_textbook_form_is_refused(method, sx, sy, cause):
    with pytest.raises(ev.InputError, match=cause):
        ev.fit(LINE, DATA, sx=sx, sy=sy, method=method)


def test_an_sd_that_is_negative_at_a_fitted_value_is_named():
    with pytest.raises(ev.FitError, match="Sd of y is not positive at the fitted value of rows"):
        ev.fit(LINE, DATA, sx=0.1, sy=Sd("sqrt(y - 4)"), method="odr")


def test_compare_leaves_out_what_refuses():
    problem = ev.Problem(LINE, DATA, sx=Sd("s*x"), sy=Sd("2*s*y"))
    comparison = ev.compare(problem, ["naive", "odr", "simex", "quadrature"], seed=1)
    assert list(comparison.fits) == ["naive", "odr", "quadrature"]
    assert comparison.outcomes["simex"].status == "not applicable"
    assert abs(comparison.distances["odr"]["b"]) < 1


def test_a_deming_fit_is_saved_whole(tmp_path):
    fit = ev.fit(LINE, DATA, sx=Sd("s*x"), sy=Sd("2*s*y"), method="odr")
    fit.save(tmp_path / "fit.nc")
    loaded = ev.load(tmp_path / "fit.nc")
    assert (loaded.estimates, loaded.stderr) == (fit.estimates, fit.stderr)
    assert float((loaded.restored.residual**2).sum()) == pytest.approx(58, rel=1e-4)


def test_own_estimates_may_hold_a_negative_exponent():
    problem = ev.Problem(LINE, DATA, sx=0.1, sy=Sd("s*y^p"))
    estimates = {"a": 1, "b": 2, "s": 0.3, "p": -0.5}
    fit = ev.fit_from_estimates(problem, estimates, 0.01 * np.eye(4))
    assert fit.estimates == pytest.approx(estimates)
    assert fit.stderr == pytest.approx(dict.fromkeys(estimates, 0.1))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2*barr", "'barr', in the Sd of y, is no column or variable. Did you mean 'bar'"),
        ("0.1*Y", "Did you mean 'y'"),
        ("`no such`", "The names are: x, y, bar"),
        ("0.5% * y", "has a % sign"),
        ("0.1*y + 3 mV", "Numbers are in the unit of y"),
        (" ", "Sd takes a formula"),
    ],
)
def test_a_mistyped_sd_names_its_cause(text, cause):
    with pytest.raises(ev.InputError, match=cause):
        ev.Problem(LINE, DATA, sx=0.1, sy=Sd(text))


def test_a_formula_without_sd_is_pointed_to_it():
    with pytest.raises(ev.InputError, match=r'write Sd\("0.1\*y"\)'):
        ev.Problem(LINE, DATA, sx=0.1, sy="0.1*y")


def test_columns_in_an_sd_are_converted():
    units = pytest.importorskip("pint").UnitRegistry()
    data = {"x": X, "y": Y * units.V, "bar": 1000 * BAR * units.mV, "cv": 10 * BAR * units.percent}
    problem = ev.Problem(LINE, data, sx=0.1, sy=Sd("bar + cv*y"))
    assert problem.sds["y"] == pytest.approx(BAR + 0.1 * BAR * Y)
