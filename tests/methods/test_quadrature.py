import numpy as np
import pytest
from scipy import optimize, stats

import eivppl as ev
from eivppl.inference.sampling import direct, weighing
from eivppl.numerics.importance import StudentMixture

LINE = "y ~ a + b*x"
SMALL = {"x": np.arange(1.0, 7), "y": np.array([3.1, 4.8, 7.2, 8.9, 11.3, 12.8])}


def test_an_estimated_sy_gives_students_interval():
    fit, textbook = ev.fit(LINE, SMALL, sx=0), stats.linregress(SMALL["x"], SMALL["y"])
    reach = stats.t.ppf(0.975, 4) * textbook.stderr
    expected = textbook.slope - reach, textbook.slope + reach
    assert fit.interval()["b"] == pytest.approx(expected, abs=0.02 * reach)


def test_profile_limits_match_the_closed_form_for_a_line():
    x, y = SMALL["x"], SMALL["y"]

    def deviance(b):
        variance = 0.2**2 + b**2
        return np.sum((y - b * x - np.mean(y - b * x)) ** 2) / variance + 6 * np.log(variance)

    best = optimize.minimize_scalar(deviance, bounds=(1, 3)).x
    expected = [
        optimize.brentq(lambda b: deviance(b) - deviance(best) - stats.chi2.ppf(0.9, 1), *span)
        for span in ((0.5, best), (best, 9))
    ]
    fit = ev.fit(LINE, SMALL, sx=1, sy=0.2, population="flat", priors="flat", scatter=False)
    assert fit.interval(0.9)["b"] == pytest.approx(expected, abs=0.02 * fit.stderr["b"])
    assert expected[1] - best > 1.5 * (best - expected[0])


@pytest.mark.parametrize("by_mcmc", [False, True])
@pytest.mark.parametrize("lowest", [None, 1.9])
def test_draws_match_a_dense_posterior(monkeypatch, by_mcmc, lowest):
    if by_mcmc:
        monkeypatch.setattr(weighing, "reliable", lambda statistics, draws: False)
    rng = np.random.default_rng(2)
    true = rng.uniform(0, 1, 15)
    x, y = rng.normal(true, 0.1), rng.normal(2 * np.exp(-3 * true), 0.1)
    fit = ev.fit(
        "y ~ a*exp(-b*x)",
        {"x": x, "y": y},
        sx=0.1,
        sy=0.1,
        population=ev.FixedPopulation(0.5, 0.3),
        priors={"a": ev.Normal(2, 1), "b": ev.Normal(3, 2)},
        bounds={"a": (lowest, None)},
        scatter=False,
        method=ev.Quadrature(draws=8000),
        seed=0,
    )
    assert ("thinning" in fit.statistics) == by_mcmc
    edges = np.linspace(lowest or 0.8, 5.5, 151)
    a, b, t = (edges[1:] + edges[:-1]) / 2, np.linspace(1, 7, 100), np.linspace(-0.7, 1.7, 500)
    inputs = stats.norm.pdf(x[:, None], t, 0.1) * stats.norm.pdf(t, 0.5, 0.3)
    density = np.outer(stats.norm.pdf(a, 2, 1), stats.norm.pdf(b, 3, 2))
    curves = a[:, None, None] * np.exp(-b[:, None] * t)
    for row in range(15):
        density *= np.exp(-0.5 * ((y[row] - curves) / 0.1) ** 2) @ inputs[row]
    marginal = density.sum(axis=1) / density.sum()
    mean, ess = marginal @ a, fit.diagnostics["a"]["ess"]
    sd = np.sqrt(marginal @ (a - mean) ** 2)
    assert fit.chains["a"].mean() == pytest.approx(mean, abs=4 * sd / np.sqrt(ess))
    assert fit.stderr["a"] == pytest.approx(sd, rel=6 / np.sqrt(ess))
    levels = np.interp(fit.interval()["a"], edges[1:], marginal.cumsum())
    assert levels == pytest.approx([0.025, 0.975], abs=4 * np.sqrt(0.025 / ess))


def test_arviz_accepts_the_draws():
    import arviz as az

    problem = ev.Problem("y ~ a*exp(-b*x)", "studies/data/decay.csv", sx=0.05, sy=0.1)
    fit = ev.Quadrature(draws=1000).fit(problem.with_options(population="normal"), seed=0)
    summary = az.summary(fit.to_datatree(), round_to="none")
    assert summary.loc["b", "sd"] == pytest.approx(fit.stderr["b"], rel=0.01)
    assert "posterior" not in ev.Quadrature().fit(problem).to_datatree()


def test_the_displays_show_the_result_and_keep_names_as_text():
    fit = ev.fit("y ~ a + b*`<b>`", {"<b>": SMALL["x"], "y": SMALL["y"]}, sx=0.1, sy=0.2)
    assert "Inputs: <b>. Parameters: a, b." in str(fit)
    assert f"{fit.estimates['b']:.4f}" in str(fit)
    assert "<b>" not in fit._repr_html_()


def test_an_interval_runs_far_out_where_the_curve_levels_off():
    x = np.linspace(0.02, 1, 50)
    y = x / (1 + 0.1 * x) + 0.1 * (-1.0) ** np.arange(50)
    fit = ev.fit("y ~ a*x/(b + x)", {"x": x, "y": y}, sx=0, sy=0.1, scatter=False)

    def excess(b):
        shape = x / (b + x)
        return np.sum((y - shape * (shape @ y) / (shape @ shape)) ** 2) / 0.01

    best = excess(fit.estimates["b"])
    lower = optimize.brentq(lambda b: excess(b) - best - 3.841, 0.5, fit.estimates["b"])
    assert fit.interval()["b"][0] == pytest.approx(lower, rel=0.02)
    assert fit.interval()["b"][1] > 100 * fit.estimates["b"]


def test_a_row_far_outside_the_curves_domain_is_named():
    data = {"x": [1, 2, 3, -50], "y": [0, 0.7, 1.1, 1]}
    with pytest.raises(ev.FitError, match="undefined at every plausible input of row 4"):
        ev.fit("y ~ a*log(x)", data, sx=0.05, sy=0.1)


def test_an_exact_fit_asks_for_sy():
    with pytest.raises(ev.FitError, match="fits y exactly"):
        ev.fit(LINE, {"x": [1, 2, 3, 4, 5], "y": [3, 5, 7, 9, 11]}, sx=0)


def test_the_population_is_that_of_all_rows_when_it_follows_a_covariate():
    rng = np.random.default_rng(0)
    w = rng.normal(0, 1, 2000)
    true = rng.normal(5 + 2 * w, 1)
    data = {"x": rng.normal(true, 0.3), "w": w, "y": rng.normal(true + w, 0.3)}
    fit = ev.fit("y ~ a*x + b*w", data, sx={"x": 0.3, "w": 0}, sy=0.3, population="normal")
    assert np.ravel(fit.population.sds) == pytest.approx([true.std()], rel=0.02)


def test_chains_do_not_all_start_where_failed_weights_crowded(monkeypatch):
    def crowded(sampler, least, count, rng):
        size = sampler.points.shape[1]
        sampler.proposal = StudentMixture(
            np.ones(1), np.full((1, size), 2.0), 1e-6 * np.eye(size)[None], 30.0
        )
        return sampler.proposal.draw(count, rng)

    monkeypatch.setattr(weighing, "reliable", lambda statistics, draws: False)
    monkeypatch.setattr(direct, "_spread", crowded)
    problem = ev.Problem(LINE, SMALL, sx=0, sy=0.2, scatter=False, priors="flat")
    fit = ev.Quadrature(draws=4000).fit(problem, seed=0)
    assert fit.stderr["b"] == pytest.approx(0.2 / np.sqrt(6 * SMALL["x"].var()), rel=0.1)
