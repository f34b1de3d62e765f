"""Public data sets, against the answers that their sources print."""

import numpy as np
import pandas as pd
import pytest

import eivppl as ev


def fit_published(path, case, **options):
    start = {f"b{i}": value for i, value in enumerate(case["start"])}
    return ev.fit(case["model"], path, start=start, **options)


def in_order(values):
    return [values[name] for name in sorted(values) if name.startswith("b")]


@pytest.mark.parametrize("name", ["pearson_york", "iso6143_ex1", "odrpack_explicit_fuller"])
def test_odr_reproduces(published, name):
    path, about = published(name)
    case = about["fits"][0]
    fit, answer = fit_published(path, case, sx="sx", sy="sy", method="odr"), case["published"]
    np.testing.assert_allclose(in_order(fit.estimates), answer["estimates"], rtol=5e-5)
    if answer["se_scaled_by_reduced_chi2"]:
        errors = in_order(fit.stderr_scaled_by_chi_square)
        np.testing.assert_allclose(errors, answer["se"], rtol=1e-2)
    else:
        np.testing.assert_allclose(in_order(fit.stderr), answer["se"], rtol=1e-3)


@pytest.mark.parametrize("name", ["nist_misra1a", "nist_thurber"])
@pytest.mark.parametrize("start", [0, 1, None])
def test_naive_reproduces_nist(published, name, start):
    path, about = published(name)
    case = about["fits"][start or 0]
    if start is None:
        fit = ev.fit(case["model"], path, sx=0, method="naive")
    else:
        fit = fit_published(path, case, sx=0, method="naive")
    np.testing.assert_allclose(in_order(fit.estimates), case["published"]["estimates"], rtol=5e-7)
    np.testing.assert_allclose(in_order(fit.stderr), case["published"]["se"], rtol=1e-5)


@pytest.mark.parametrize(("case", "first_id"), [(3, 5), (4, 1)])
def test_odr_reproduces_hogg_with_correlations(published, case, first_id):
    path, about = published("hogg2010")
    data, answer = pd.read_csv(path).query(f"id >= {first_id}"), about["fits"][case]
    fit = ev.fit(answer["model"], data, sx="sx", sy="sy", rho="rho", method="odr")
    york = answer["recomputed"]["york"]
    np.testing.assert_allclose(in_order(fit.estimates), york["estimates"], rtol=5e-5)
    np.testing.assert_allclose(in_order(fit.stderr), york["se_unscaled"], rtol=1e-3)
    assert fit.statistics["chi_square"] == pytest.approx(york["chi2"], rel=1e-6)
    assert float((fit.restored.residual**2).sum()) == pytest.approx(york["chi2"], rel=1e-4)


@pytest.mark.parametrize("nu", [4, None])
@pytest.mark.parametrize("rho", ["rho", None])
def test_student_t_sees_through_hoggs_outliers(published, nu, rho):
    path, _ = published("hogg2010")
    fit = ev.fit(
        "y ~ a + b*x", path, sx="sx", sy="sy", rho=rho, response=ev.StudentT(nu), scatter=False
    )
    assert fit.estimates["b"] == pytest.approx(2.2, abs=0.15)
    assert {1, 2, 3} <= set(np.flatnonzero(fit.restored.outlier)) <= {0, 1, 2, 3}


def test_odr_reproduces_two_correlated_outputs(published):
    path, about = published("odrpack_multiresponse")
    data, case = pd.read_csv(path), about["fits"][0]
    data.loc[data.y_excluded == 1, ["y_re", "y_im"]] = np.nan
    covariance = np.linalg.inv(about["columns"]["weight_y_matrix"])
    sds = np.sqrt(covariance.diagonal())

    def relaxation(x, b0, b1, b2, b3, b4):
        z = b1 + (b0 - b1) / (1 + (2j * np.pi * x * np.exp(-b2)) ** b3) ** b4
        return z.real, -z.imag

    fit = ev.fit(
        relaxation,
        data,
        y=["y_re", "y_im"],
        sx=np.where(data.x_fixed, 0, data.wx**-0.5),
        sy={"y_re": sds[0], "y_im": sds[1]},
        rho={"y_re,y_im": covariance[0, 1] / sds.prod()},
        start={f"b{i}": value for i, value in enumerate(case["start"])},
        method="odr",
    )
    answer = case["published"]
    np.testing.assert_allclose(in_order(fit.estimates), answer["estimates"], rtol=5e-5)
    assert fit.statistics["chi_square"] == pytest.approx(answer["chi2"], rel=1e-5)
    # ODRPACK counts a row, not each of its outputs, as one degree of freedom.
    scaled = np.array(in_order(fit.stderr)) * np.sqrt(answer["chi2"] / answer["dof"])
    np.testing.assert_allclose(scaled, answer["se"], rtol=1e-2)


def test_framingham_blood_pressure(published):
    path, about = published("framingham_sbp_replicates")
    problem = ev.Problem(
        "disease ~ b0 + b1*sbp + b2*smoking",
        path,
        sx={"smoking": 0},
        replicates={"sbp": ["sbp1", "sbp2"]},
        response="binary",
    )
    case = about["fits"][0]
    assert ev.Quadrature().fit(problem).estimates["b1"] == pytest.approx(1.90, abs=0.1)
    likelihood = ev.Quadrature().fit(problem.with_options(population="normal", priors="flat"))
    answer = case["recomputed"]["ml_quadrature"]
    np.testing.assert_allclose(in_order(likelihood.estimates), answer["estimates"], rtol=1e-3)
    np.testing.assert_allclose(in_order(likelihood.stderr), answer["se"], rtol=2e-3)
    assert likelihood.estimates["sx"] ** -2 == pytest.approx(answer["tau_u"], rel=1e-3)


@pytest.mark.parametrize("population", ["normal", "flat"])
def test_tully_fisher_relation(published, population):
    path, about = published("btfr_sparc")
    key = "normal_population_ml" if population == "normal" else "flat_prior_ml"
    answer = about["fits"][0]["recomputed"][key]
    options = {"sx": "sx", "sy": "sy", "scatter": True, "population": population}
    fit = ev.fit("y ~ b0 + b1*x", path, **options)
    assert fit.estimates["b1"] == pytest.approx(answer["estimates"][1], abs=0.005)
    flat = ev.fit("y ~ b0 + b1*x", path, priors="flat", **options)
    np.testing.assert_allclose(in_order(flat.estimates), answer["estimates"], rtol=1e-4)
    np.testing.assert_allclose(in_order(flat.stderr), answer["se"], rtol=2e-3)
    assert flat.estimates["scatter"] == pytest.approx(answer["vertical_scatter"], rel=1e-3)
