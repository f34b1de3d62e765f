"""Noise laws written outside the package, from the check to a study."""

import json
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import eivppl as ev
from eivppl.cli import main
from eivppl.model.laws.continuous import NORMAL
from tests.reference.test_model import assert_densities_agree

CURVE, SX, SY = "y ~ a*exp(-b*x)", 0.1, 0.06
TRUE = np.linspace(-1.5, 3.5, 2001)[:, None]


class Plain(ev.NoiseLaw):
    """The logistic law, with only what is required."""

    def logpdf(self, error):
        return special.log_expit(error) + special.log_expit(-error)

    def logcdf(self, error):
        return special.log_expit(error)

    def ppf(self, share):
        return special.logit(share)


class Logistic(Plain):
    def pymc(self, pm, location, scale):
        return pm.Logistic.dist(location, scale)


@dataclass(frozen=True)
class Gumbel(ev.NoiseLaw):
    """It is skewed, so that a wrong sign shows. It has a setting, and its own PyMC density."""

    width: float = 1.0

    def logpdf(self, error):
        return -error / self.width - np.exp(-error / self.width) - np.log(self.width)

    def logcdf(self, error):
        return -np.exp(-error / self.width)

    def ppf(self, share):
        return -self.width * np.log(-np.log(share))

    def pymc(self, pm, location, scale):
        def logp(value, location, scale):
            error = (value - location) / scale
            return -error - pm.math.exp(-error) - pm.math.log(scale)

        def logcdf(value, location, scale):
            return -pm.math.exp((location - value) / scale)

        return pm.CustomDist.dist(location, scale * self.width, logp=logp, logcdf=logcdf)


class Heavy(ev.NoiseLaw):
    """Student's t again, with its shape left to be estimated."""

    heavy_tailed = True

    @property
    def unknowns(self):
        return {"shape": ev.LogNormal(np.log(6), 1)}

    def logpdf(self, error):
        return stats.t.logpdf(error, self.shape)

    def logcdf(self, error):
        return stats.t.logcdf(error, self.shape)

    def ppf(self, share):
        return stats.t.ppf(share, self.shape)


LAWS = [(Logistic(), stats.logistic), (Gumbel(), stats.gumbel_r)]
each_law = pytest.mark.parametrize(("law", "scipys"), LAWS, ids=["logistic", "gumbel"])


def table(scipys, rows=80, sx=SX):
    rng = np.random.default_rng(0)
    true = rng.normal(1, 0.5, rows)
    y = 2 * np.exp(-true) + SY * scipys.rvs(size=rows, random_state=rng)
    return {"x": rng.normal(true, sx), "y": y}


@cache
def problem(law, scipys, **options):
    known = {"population": ev.FixedPopulation(1, 0.5), "scatter": False, "priors": "flat"}
    return ev.Problem(
        CURVE, table(scipys), **{"sx": SX, "sy": SY, "response": law} | known | options
    )


def dense(problem, scipys, a, b, sy=SY):
    """Return the log-likelihood by the trapezoidal rule, from SciPy's densities."""
    x, y = problem.columns.values()
    law, side = scipys(a * np.exp(-b * TRUE), sy), problem.limits.get("y", np.zeros(len(y)))
    with np.errstate(over="ignore"):
        outputs = law.pdf(y)
        if side.any():
            outputs = np.select([side < 0, side > 0], [law.cdf(y), law.sf(y)], outputs)
    inputs = stats.norm.pdf(TRUE, 1, 0.5) * stats.norm.pdf(x, TRUE, SX)
    return np.log(np.trapezoid(inputs * outputs, TRUE, axis=0)).sum()


@each_law
@pytest.mark.parametrize("options", [{}, {"sy": None}, {"limit": ("<", ">", *[""] * 6) * 10}])
def test_quadrature_matches_dense_integration(law, scipys, options):
    fit = ev.Quadrature().fit(problem(law, scipys, **options))
    centre, root = np.array([*fit.estimates.values()]), np.linalg.cholesky(fit.covariance)

    def height(steps):
        return dense(fit.problem, scipys, *(centre + root @ steps))

    assert fit.log_likelihood == pytest.approx(height(0 * centre), abs=1e-4)
    # A tenth of a standard error either way, the likelihood has no slope and a curvature of 1.
    for step in 0.1 * np.eye(len(centre)):
        up, down = height(step) - fit.log_likelihood, height(-step) - fit.log_likelihood
        assert abs(up - down) / 0.2 < 0.05
        assert -(up + down) / 0.01 == pytest.approx(1, abs=0.03)


@each_law
def test_sem_agrees_with_quadrature(law, scipys):
    mode = ev.Quadrature().fit(problem(law, scipys))
    options = {key: mode.problem.options[key] for key in ("population", "scatter", "priors")}
    fit = ev.fit(CURVE, table(scipys), sx=SX, sy=SY, response=law, method="sem", seed=1, **options)
    for name, error in mode.stderr.items():
        assert fit.estimates[name] == pytest.approx(mode.estimates[name], abs=0.25 * error)
        assert fit.stderr[name] == pytest.approx(error, rel=0.1)


@each_law
def test_the_pymc_model_has_the_same_density_with_limits_and_correlation(law, scipys):
    limit = ("<", ">", *[""] * 6) * 10
    assert_densities_agree(problem(law, scipys, limit=limit, rho=0.3, scatter=True))


def test_nuts_matches_dense_integration():
    stated = problem(*LAWS[0])
    fit = ev.NUTS(cores=1).fit(stated, seed=1)
    axis = np.linspace(-5, 5, 13)
    steps = np.reshape(np.meshgrid(axis, axis), (2, -1))
    points = (fit.coordinates[:, None] + np.linalg.cholesky(fit.covariance) @ steps).T
    weights = special.softmax([dense(stated, stats.logistic, *point) for point in points])
    means = weights @ points
    for name, mean, sd in zip("ab", means, np.sqrt(weights @ (points - means) ** 2), strict=True):
        error = 4 / np.sqrt(fit.diagnostics[name]["ess"])
        assert fit.chains[name].mean() == pytest.approx(mean, abs=error * sd)
        assert fit.stderr[name] == pytest.approx(sd, rel=error)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("odr", "odr cannot handle Plain noise; use the method auto"),
        ("nuts", "Plain noise has no PyMC counterpart. Give its class a method pymc"),
    ],
)
def test_methods_that_cannot_use_the_law_say_so(method, message):
    with pytest.raises(ev.InputError, match=message):
        ev.fit(CURVE, table(stats.logistic), sx=SX, sy=SY, response=Plain(), method=method)


def test_an_estimated_shape_gives_what_the_built_in_law_does(tmp_path):
    own, built_in = (
        ev.Quadrature().fit(problem(law, stats.logistic)) for law in (Heavy(), ev.StudentT())
    )
    assert_allclose([*own.estimates.values()], [*built_in.estimates.values()], rtol=1e-3)
    assert_allclose(own.predict_new_y(1).upper, built_in.predict_new_y(1).upper, rtol=1e-3)
    own.save(tmp_path / "fit.nc")
    assert ev.load(tmp_path / "fit.nc").estimates == own.estimates


@each_law
def test_predictions_use_the_laws_own_quantiles(law, scipys):
    # The fit's own uncertainty is negligible, which leaves that of the new measurements.
    x, tails = np.linspace(0, 2, 9), [0.025, 0.975]
    known = {"population": ev.FixedPopulation(1, 0.5), "scatter": False}
    fit = ev.fit(CURVE, {"x": x, "y": 2 * np.exp(-x)}, sx=1e-5, sy=1e-5, response=law, **known)

    def ends(result):
        return [result.lower, result.upper]

    assert_allclose(ends(fit.predict(1)), 2 / np.e, atol=1e-4)
    reading = 2 * np.exp(-stats.norm.isf(tails, 1, SX))
    assert_allclose(ends(fit.predict_from_reading(1, sx=SX)), reading, atol=1e-4)
    true = -np.log((1 - scipys.ppf(tails, 0, SY)) / 2)
    assert_allclose(ends(fit.predict_true_input(1, sy=SY)), true, atol=1e-4)

    weights = stats.norm.pdf(TRUE, 1, 0.5) * stats.norm.pdf(1.4, TRUE, SX)

    def below(y):
        return np.average(scipys.cdf(y, 2 * np.exp(-TRUE), SY), weights=weights)

    new = fit.predict_new_y(1.4, sx=SX, sy=SY)
    expected = [optimize.brentq(lambda y, p=p: below(y) - p, -1, 2) for p in tails]
    # A quantile of 4,096 independent draws would have an error of 0.05 sds.
    assert_allclose(ends(new), expected, atol=0.05 * float(new.stderr))


@each_law
def test_residuals_are_standard_normal_and_chance_is_no_outlier(law, scipys):
    rows = ev.fit(CURVE, table(scipys, 2000, 0.01), sx=0.01, sy=SY, response=law).restored
    assert stats.kstest(rows.residual[:, 0], "norm").pvalue > 0.001
    assert not rows.outlier.any()


def test_a_saved_fit_opens_without_its_law_and_is_whole_with_it(tmp_path):
    fit, path = ev.Quadrature().fit(problem(*LAWS[1])), tmp_path / "fit.nc"
    fit.save(path)
    bare = ev.load(path)
    assert (bare.to_dict(), str(bare)) == (fit.to_dict(), str(fit))
    xr.testing.assert_identical(bare.restored, fit.restored)
    xr.testing.assert_identical(bare.predict(1), fit.predict(1))
    for ask in bare.predict_new_y, bare.predict_true_input, bare.interval:
        with pytest.raises(ev.InputError, match=r"Gumbel is Python code.*response="):
            ask(0.5)
    bare.save(path)
    whole = ev.load(path, response=Gumbel())
    xr.testing.assert_allclose(whole.predict_new_y(1), fit.predict_new_y(1), rtol=1e-12)
    assert_allclose(whole.interval(0.5)["b"], fit.interval(0.5)["b"])
    for wrong, message in (Gumbel(1.1), "other values"), (Gumbel, "an instance of Gumbel"):
        with pytest.raises(ev.InputError, match=message):
            ev.load(path, response=wrong)
    ev.Quadrature().fit(problem("normal", stats.norm)).save(path)
    with pytest.raises(ev.InputError, match="its own response"):
        ev.load(path, response=Gumbel())


def test_the_command_line_takes_a_law_by_name(tmp_path, capsys):
    data, saved = str(tmp_path / "data.csv"), str(tmp_path / "fit.nc")
    pd.DataFrame(table(stats.gumbel_r)).to_csv(data, index=False)
    law = ["--response", f"{__name__}:Gumbel(width=1.5)"]
    assert main(["fit", data, CURVE, "--sx", "0.1", "--save", saved, *law]) == 0
    predict = ["predict", saved, data, "--kind", "new-y", "--json"]
    assert main(predict) != 0
    assert "--response" in capsys.readouterr().err
    assert main([*predict, *law]) == 0
    upper = [row["upper"] for row in json.loads(capsys.readouterr().out)["predictions"]]
    fit = ev.fit(CURVE, data, sx=0.1, response=Gumbel(1.5))
    assert_allclose(upper, fit.predict_new_y(data).upper)


@pytest.mark.parametrize(
    "law", [Plain(), Logistic(), Gumbel(0.3), Heavy(), NORMAL, ev.StudentT(), ev.StudentT(1.5)]
)
def test_right_laws_pass_the_check(law):
    ev.check_law(law)


def shifted(method):
    return lambda self, error: method(self, error - 0.01)


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"logpdf": lambda self, e: Plain.logpdf(self, e) + 0.001}, "integrate to 1"),
        ({"logcdf": lambda self, e: special.log_ndtr(e / 1.7)}, "logcdf is not"),
        ({"logsf": Plain.logcdf}, "logsf is not"),
        ({"ppf": lambda self, p: 1.001 * special.logit(p)}, "ppf is not"),
        ({"dlogpdf": lambda self, e: -np.tanh(e)}, "dlogpdf is not"),
        ({"pymc": lambda self, pm, mean, s: pm.Logistic.dist(mean, s**2)}, "pymc is not"),
        ({"pymc": lambda self, pm, mean, s: pm.Logistic.dist(0 * mean, s)}, "pymc is not"),
        ({"__init__": lambda self: setattr(self, "sd", 2)}, "attribute sd"),
        (
            {
                "logpdf": shifted(Plain.logpdf),
                "logcdf": shifted(Plain.logcdf),
                "ppf": lambda self, p: special.logit(p) + 0.01,
            },
            "one peak, at an error of zero",
        ),
    ],
)
def test_wrong_laws_fail_the_check(faults, message):
    with pytest.raises(AssertionError, match=message):
        ev.check_law(type("Wrong", (Logistic,), faults)())
