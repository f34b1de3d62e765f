"""The approximate corrections, against the formulas that they reduce to for a straight line."""

import numpy as np
import odrpack
import pytest
from scipy import optimize

import eivppl as ev

LINE = "y ~ a + b*x"


@pytest.fixture(scope="module")
def line():
    rng = np.random.default_rng(0)
    true = rng.normal(3, 1, 2000)
    return {"x": rng.normal(true, 0.5), "y": rng.normal(1 + 2 * true, 0.3)}


def slope(data, added=0.0):
    covariance = np.cov(data["x"], data["y"], bias=True)
    return covariance[0, 1] / (covariance[0, 0] + added * 0.25)


def test_regression_calibration_undoes_attenuation(line):
    fit = ev.fit(LINE, line, sx=0.5, method="regression-calibration")
    assert fit.estimates["b"] == pytest.approx(slope(line, -1), rel=1e-3)
    # Fuller's variance of the moment estimator.
    residual = 0.3**2 + 2**2 * 0.25
    assert fit.stderr["b"] == pytest.approx(np.sqrt((1.25 * residual + 0.25) / 2000), rel=0.25)


def test_simex_extrapolates_the_attenuation_with_a_parabola(line):
    added = np.arange(5) / 2
    expected = np.polyval(np.polyfit(added, [slope(line, value) for value in added], 2), -1)
    fit = ev.fit(LINE, line, sx=0.5, method="simex", seed=0)
    assert fit.estimates["b"] == pytest.approx(expected, abs=0.4 * fit.stderr["b"])
    naive = ev.fit(LINE, line, sx=0.5, method="naive")
    assert 1.1 < fit.stderr["b"] / naive.stderr["b"] < 1.5


def test_linearised_is_exact_for_a_line(line):
    fit = ev.fit(LINE, line, sx=0.5, method="linearised", priors="flat")
    assert fit.estimates["b"] == pytest.approx(slope(line, -1), rel=1e-4)


def test_linearised_maximises_the_tangent_likelihood():
    x, y = np.loadtxt("studies/data/decay.csv", delimiter=",", skiprows=1).T

    def cost(values):
        a, b, mean, variance = values
        f, shrink = a * np.exp(-b * x), 0.05**2 / (variance + 0.05**2)
        spread = 0.1**2 + (b * f) ** 2 * variance * shrink
        miss = y - f + b * f * shrink * (mean - x)
        total = variance + 0.05**2
        return np.sum(miss**2 / spread + np.log(spread) + (x - mean) ** 2 / total + np.log(total))

    best = optimize.minimize(cost, [2, 3, 0.5, 0.1], method="Nelder-Mead", tol=1e-9).x
    options = {"sx": 0.05, "sy": 0.1, "priors": "flat", "scatter": False}
    fit = ev.fit("y ~ a*exp(-b*x)", {"x": x, "y": y}, method="linearised", **options)
    np.testing.assert_allclose(list(fit.estimates.values()), best[:2], rtol=2e-4)


@pytest.mark.parametrize("rows", [50, 2000])
def test_odr_matches_odrpack(rows):
    rng = np.random.default_rng(rows)
    true, sx, sy = rng.uniform(0, 2, rows), rng.uniform(0.02, 0.1, rows), 0.05
    x, y = rng.normal(true, sx), rng.normal(2 * np.exp(-1.5 * true) + 0.3, sy)
    theirs = odrpack.odr_fit(
        lambda x, t: t[0] * np.exp(-t[1] * x) + t[2],
        *(x, y, np.array([2, 1.5, 0.3])),
        weight_x=sx**-2,
        weight_y=sy**-2,
        sstol=1e-14,
    )
    fit = ev.fit("y ~ a*exp(-b*x) + c", {"x": x, "y": y}, sx=sx, sy=sy, method="odr")
    errors = np.sqrt(theirs.cov_beta.diagonal())
    np.testing.assert_allclose((list(fit.estimates.values()) - theirs.beta) / errors, 0, atol=3e-3)
    np.testing.assert_allclose(list(fit.stderr.values()), errors, rtol=1e-3)
    np.testing.assert_allclose(fit.restored.true_input[:, 0], x + theirs.delta, atol=1e-4)


def test_odr_with_standards_diluted_from_one_parent():
    rng = np.random.default_rng(1)
    true = np.linspace(1, 8, 8)
    cx = np.diag((0.01 * true) ** 2) + np.outer(0.03 * true, 0.03 * true)
    cy = 0.02**2 * (np.eye(8) + 0.5)
    x = rng.multivariate_normal(true, cx)
    y = rng.multivariate_normal(5 * true / (6 + true), cy)
    wx, wy = (np.linalg.inv(np.linalg.cholesky(c)) for c in (cx, cy))
    joint = optimize.least_squares(
        lambda v: np.concatenate([wx @ (x - v[2:]), wy @ (y - v[0] * v[2:] / (v[1] + v[2:]))]),
        [5, 6, *x],
        xtol=1e-14,
        ftol=1e-14,
    )
    problem = ev.Problem("y ~ a*x/(b + x)", {"x": x, "y": y}, covariance={"x": cx, "y": cy})
    fit = ev.ODR().fit(problem)
    np.testing.assert_allclose(list(fit.estimates.values()), joint.x[:2], rtol=1e-5)
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(joint.jac.T @ joint.jac)[:2, :2], 1e-3)
    for method in (ev.Quadrature(), ev.SEM(), ev.Naive()):
        with pytest.raises(ev.InputError, match="correlated between rows; use the method odr"):
            method.fit(problem)


@pytest.mark.parametrize(
    ("method", "options", "part"),
    [
        ("odr", {"limit": ["<"] + [""] * 1999}, "limits on an output"),
        ("odr", {"response": "student-t"}, "Student-t"),
        ("odr", {"sx": ev.GammaPrecision(0.5)}, "only through a prior"),
        ("simex", {"sx": ev.Berkson(0.5)}, "Berkson"),
        ("regression-calibration", {"rho": 0.5}, "correlated x and y"),
    ],
)
def test_a_method_says_what_it_cannot_honour(line, method, options, part):
    with pytest.raises(ev.InputError, match=part):
        ev.fit(LINE, line, method=method, **{"sx": 0.5, "sy": 0.3} | options)


def test_odr_with_rows_pressed_against_the_edge_of_the_domain():
    rng = np.random.default_rng(0)
    root = rng.uniform(0, 1, 100)
    x, y = rng.normal(root**2, 0.05), rng.normal(2 * root, 0.1)
    grid = np.linspace(0, 1.3, 4001)

    def cost(a):
        misses = ((x[:, None] - grid**2) / 0.05) ** 2 + ((y[:, None] - a * grid) / 0.1) ** 2
        return misses.min(axis=1).sum()

    fit = ev.fit("y ~ a*sqrt(x)", {"x": x, "y": y}, sx=0.05, sy=0.1, method="odr")
    expected = optimize.minimize_scalar(cost, bounds=(1.5, 2.5)).x
    assert fit.estimates["a"] == pytest.approx(expected, abs=0.05 * fit.stderr["a"])


def calibrated(data, curve=LINE, **options):
    return ev.fit(curve, data, method="regression-calibration", **options)


def test_regression_calibration_at_a_low_reliability():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 1, 20_000)
    x, y = rng.normal(true, 3), rng.normal(true, 0.3)
    expected = np.cov(x, y)[0, 1] / (x.var(ddof=1) - 9)
    assert calibrated({"x": x, "y": y}, sx=3).estimates["b"] == pytest.approx(expected)
    with pytest.raises(ev.FitError, match="variance of x, less that of the noise, is not positive"):
        calibrated({"x": x, "y": y}, sx=3.3)


def test_regression_calibration_with_correlated_inputs():
    rng = np.random.default_rng(0)
    true = rng.multivariate_normal([0, 0, 0], 0.4 * np.eye(3) + 0.6, 500).T
    x, y = rng.normal(true, [[0.5], [0.4], [0]]), rng.normal([1, -2, 1] @ true, 0.3)
    moments = np.cov([*x, y])
    # The noise has as many degrees of freedom as the regression on w leaves.
    noise = np.diag([0.25, 0.16, 0]) * 498 / 499
    data = dict(zip("uvwy", [*x, y], strict=True))
    fit = calibrated(data, "y ~ a + b*u + c*v + d*w", sx={"u": 0.5, "v": 0.4, "w": 0})
    expected = np.linalg.solve(moments[:3, :3] - noise, moments[:3, 3])
    assert [fit.estimates[name] for name in "bcd"] == pytest.approx(expected)


def test_regression_calibration_with_relative_errors():
    rng = np.random.default_rng(0)
    true = rng.lognormal(0, 1, 300)
    logs, y = rng.normal(np.log(true), 0.6), rng.normal(2 * true, 0.3)
    reliability = 1 - 0.36 / logs.var(ddof=1)
    mean = np.exp(logs.mean() + reliability * (logs - logs.mean() + 0.18))
    fit = calibrated({"x": np.exp(logs), "y": y}, sx=ev.Relative(0.6))
    assert fit.estimates["b"] == pytest.approx(np.polyfit(mean, y, 1)[0])


def test_a_new_y_is_pulled_by_the_true_reliability():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 1, 20_000)
    x, y = rng.normal(true, 3), rng.normal(true, 0.3)
    fit = calibrated({"x": x, "y": y}, sx=3)
    assert fit.predict_new_y(5).estimate == pytest.approx(np.polyval(np.polyfit(x, y, 1), 5), 1e-2)


def test_naive_reports_no_sx_that_it_did_not_estimate(line, tmp_path):
    fit = ev.fit(LINE, line, sx=ev.GammaPrecision(0.3), sy=1, method="naive")
    fit.save(tmp_path / "fit.nc")
    stated = ev.fit(LINE, line, sx=0.3, sy=1, method="naive")
    for own in (fit, ev.load(tmp_path / "fit.nc")):
        assert own.estimates == pytest.approx(stated.estimates)
        assert own.predict_from_reading(2).upper == pytest.approx(
            stated.predict_from_reading(2).upper
        )
        assert own.predict_new_y(2).upper == pytest.approx(stated.predict_new_y(2).upper)


@pytest.mark.parametrize("method", ["naive", "simex"])
def test_errors_under_student_t_noise(method):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 1, 4000)
    data = {"x": x, "y": 2 * x + rng.standard_t(3, 4000)}
    fit = ev.fit(LINE, data, sx=1e-3, sy=1, response=ev.StudentT(3), method=method, seed=0)
    # Fisher's information on the location of Student's t is (ν + 1) / (ν + 3).
    assert fit.stderr["b"] == pytest.approx(np.sqrt(6 / 4 / 4000), rel=0.05)


@pytest.mark.parametrize("method", ["naive", "odr"])
def test_a_prior_counts_as_a_measurement(method):
    x, y = np.arange(1.0, 7), np.array([3.1, 4.8, 7.2, 8.9, 11.3, 12.8])
    design = np.vstack([np.column_stack([x**0, x]) / 0.2, [0, 1 / 0.05]])
    squares = np.linalg.lstsq(design, np.r_[y / 0.2, 2.1 / 0.05])[1][0]
    priors = {"a": ev.Uniform(-9, 9), "b": ev.Normal(2.1, 0.05)}
    fit = ev.fit(LINE, {"x": x, "y": y}, sx=0, sy=0.2, priors=priors, method=method)
    assert fit.statistics["degrees_of_freedom"] == 5
    assert fit.statistics["reduced_chi_square"] == pytest.approx(squares / 5)


def test_a_misfit_is_said_first_with_advice_that_works(published, line):
    path, answer = published("pbpb_isochron")
    options = {"sx": "sx", "sy": "sy", "rho": "rho"}
    fit = ev.fit(LINE, path, method="odr", **options)
    assert fit.statistics["reduced_chi_square"] == pytest.approx(
        answer["recomputed"]["reduced_chi2"], 1e-3
    )
    assert fit.notes[0].startswith("The curve does not fit within the stated sds")
    advised = ev.fit(LINE, path, **options)
    assert "scatter" in advised.estimates
    assert advised.stderr["b"] > 5 * fit.stderr["b"]
    assert not ev.fit(LINE, line, sx=0.5, sy=0.3, method="odr").notes


def test_a_covariance_with_an_exact_y_that_the_start_falls_short_of():
    rng = np.random.default_rng(0)
    true = np.linspace(0, 1, 25)
    covariance = 0.01**2 * (np.eye(25) + 1)
    # The lowest y lies below the least-squares parabola's vertex.
    x, y = rng.multivariate_normal(true, covariance), 1 + (true + 0.02) ** 2
    assert np.polyval(np.polyfit(x, y, 2), np.linspace(-1, 1, 999)).min() > y.min()
    fit = ev.fit(
        "y ~ a + b*(x - c)^2", {"x": x, "y": y}, sy=0, covariance={"x": covariance}, method="odr"
    )
    root = np.linalg.cholesky(covariance)

    def misses(theta):
        return np.linalg.solve(root, theta[2] + np.sqrt((y - theta[0]) / theta[1]) - x)

    bounds = -np.inf, [y.min(), np.inf, np.inf]
    inverse = optimize.least_squares(misses, [0.99, 1, 0], bounds=bounds, xtol=1e-14, ftol=1e-14)
    for name, value in zip("abc", inverse.x, strict=True):
        assert fit.estimates[name] == pytest.approx(value, abs=0.05 * fit.stderr[name])
