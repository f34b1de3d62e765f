import numpy as np
import pytest

import eivppl as ev
from eivppl.inference.estimator import posterior_mode

CURVE = "y ~ a*exp(-b*x)"
POPULATIONS = ["flat", ev.FixedPopulation(0.5, 0.3)]


@pytest.fixture(scope="module", params=[0, 1], ids=["flat", "normal"])
def decay(request, published):
    path, about = published("decay")
    population = POPULATIONS[request.param]
    options = {"sx": 0.05, "sy": 0.1, "priors": "flat", "scatter": False}
    return ev.Problem(CURVE, path, population=population, **options), about["answers"][
        request.param
    ]


def shipped(**options):
    return ev.Problem(CURVE, "studies/data/decay.csv", **{"sx": 0.05, "sy": 0.1} | options)


def distances(fit, mode):
    return np.array([abs(fit.estimates[n] - v) / mode.stderr[n] for n, v in mode.estimates.items()])


def test_likelihood_and_mode_match_dense_integration(decay):
    problem, answer = decay
    at_truth = posterior_mode(problem).likelihood().by_row(np.array([2.0, 3.0])).sum()
    assert at_truth == pytest.approx(answer["log_likelihood_at_a2_b3"], abs=1e-4)
    fit = ev.Quadrature().fit(problem)
    assert fit.log_likelihood == pytest.approx(answer["log_likelihood_at_estimates"], abs=1e-4)
    np.testing.assert_allclose(list(fit.estimates.values()), answer["estimates"], atol=5e-5)
    np.testing.assert_allclose(list(fit.stderr.values()), answer["se"], rtol=2e-3)


@pytest.mark.parametrize(("draws", "allowed"), [(None, 0.15), (1, 0.4)])
@pytest.mark.parametrize(
    "sampler", [ev.OneStep(), ev.OneStep("paper"), ev.Metropolis(), ev.AcceptReject()], ids=str
)
def test_each_sampler_lands_on_the_mode(decay, sampler, draws, allowed):
    problem, answer = decay
    fit = ev.SEM(sampler, draws=draws).fit(problem, seed=1)
    gaps = (np.array(list(fit.estimates.values())) - answer["estimates"]) / answer["se"]
    assert np.abs(gaps).max() < allowed
    np.testing.assert_allclose(list(fit.stderr.values()), answer["se"], rtol=0.1)
    assert fit.acceptance.shape == (100,)
    assert 0 < fit.acceptance.min() <= fit.acceptance.max() <= 1


def test_chains_find_the_mode_from_the_naive_fit():
    problem = shipped()
    fit, mode = ev.SEM(start="naive", draws=5).fit(problem, seed=0), ev.Quadrature().fit(problem)
    assert fit.chains["a"][:, 0].max() < mode.estimates["a"] - mode.stderr["a"]
    assert distances(fit, mode).max() < 0.2


def test_iterates_are_not_offered_as_a_posterior():
    fit = ev.SEM(draws=5).fit(shipped(), seed=0)
    assert "posterior" not in fit.to_datatree()
    assert fit.chains["b"][:, fit.warmup :].std() < 0.6 * fit.stderr["b"]


def test_restored_inputs_match_quadrature():
    problem = shipped()
    drawn, exact = ev.SEM().fit(problem, seed=0).restored, ev.Quadrature().fit(problem).restored
    assert abs((drawn.true_input - exact.true_input) / exact.true_input_sd).max() < 0.25
    np.testing.assert_allclose(drawn.true_input_sd, exact.true_input_sd, rtol=0.2)


def test_the_seed_fixes_the_result():
    first, again, other = (ev.SEM().fit(shipped(), seed=seed) for seed in (3, 3, 4))
    assert first.estimates == again.estimates != other.estimates
    unseeded = ev.SEM().fit(shipped())
    assert ev.SEM().fit(shipped(), seed=unseeded.seed).estimates == unseeded.estimates


@pytest.mark.parametrize(
    "options",
    [
        {"sx": ev.GammaPrecision(0.05)},
        {"sy": None},
        {"bounds": {"b": (3.2, None)}},
        {"priors": {"b": ev.Normal(2.5, 0.1)}},
        {"fixed": {"a": 2}},
    ],
    ids=str,
)
def test_noise_levels_and_constraints_reach_the_m_step(options):
    problem = shipped(**options)
    assert distances(ev.SEM().fit(problem, seed=0), ev.Quadrature().fit(problem)).max() < 0.25


def test_an_unknown_sy_does_not_collapse_on_few_rows():
    data = {"x": [-3, -1, -1, 1, 1, 3], "y": [-3, -3, 1, -1, 3, 3]}
    problem = ev.Problem("y ~ a + b*x", data, sx=1)
    assert distances(ev.SEM().fit(problem, seed=0), ev.Quadrature().fit(problem)).max() < 0.4


def test_accept_reject_names_the_row_that_exhausts_it():
    x = np.linspace(0, 1, 30)
    y = 2 * x + 0.9 * (np.arange(30) == 16)
    problem = ev.Problem("y ~ a + b*x", {"x": x, "y": y}, sx=0.03, sy=0.05, scatter=False)
    with pytest.raises(ev.FitError, match="row 17 and accepted none"):
        ev.SEM(ev.AcceptReject(budget=10_000)).fit(problem, seed=0)


def test_a_spent_budget_is_a_failure_with_a_partial_result():
    with pytest.raises(ev.FitError, match="budget") as raised:
        ev.SEM(draws=1, max_evaluations=20_000).fit(shipped(), seed=0)
    partial = raised.value.partial
    assert 20_000 <= partial.evaluations < 23_000
    assert partial.estimates["b"] == pytest.approx(3, abs=0.5)


@pytest.mark.parametrize("seed", [1, 2])
def test_an_unknown_sy_far_below_the_carried_noise_converges(seed):
    rng = np.random.default_rng(seed)
    true = rng.uniform(0, 1, 100)
    data = {"x": rng.normal(true, 0.1), "y": rng.normal(2 * np.exp(-3 * true), 0.03)}
    problem = ev.Problem("y ~ a*exp(-b*x)", data, sx=0.1)
    exact, fit = ev.Quadrature().fit(problem), ev.SEM(max_iterations=1500).fit(problem, seed=0)
    for name, estimate in exact.estimates.items():
        assert fit.estimates[name] == pytest.approx(estimate, abs=0.15 * exact.stderr[name])


def test_chains_start_inside_the_curved_posterior_of_a_few_rows():
    rng = np.random.default_rng(10)
    true = 80 * rng.beta(1.5, 2, 10)
    data = {"x": rng.normal(true, 1.5)}
    data["y"] = rng.normal(10 * np.exp(-5 * np.exp(-0.07 * true)), 0.25)
    problem = ev.Problem("y ~ top*exp(-lag*exp(-rate*x))", data, sx=1.5, sy=0.25)
    mode = ev.Quadrature().fit(problem)
    for seed in range(6):
        # Accept-reject is the sampler that cannot leave a bad start.
        fit = ev.SEM(ev.AcceptReject()).fit(problem, seed)
        for name, value in mode.estimates.items():
            assert fit.estimates[name] == pytest.approx(value, abs=0.15 * mode.stderr[name])
