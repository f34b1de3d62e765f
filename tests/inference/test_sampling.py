from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import eivppl as ev
from eivppl.inference.estimator import posterior_mode
from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.sampling import weighing, work
from eivppl.inference.sampling.binned import BinnedPosterior
from eivppl.inference.sampling.bins import binnings
from eivppl.inference.sampling.direct import Direct
from eivppl.inference.sampling.draws import sample_posterior
from eivppl.inference.sampling.fixed_rules import FixedRules, Trials
from eivppl.inference.sampling.mixture import MixtureFirst
from eivppl.inference.sampling.standardisation import Standardisation
from eivppl.numerics import threads


def mode_with(second, rows=600):
    rng = np.random.default_rng(0)
    true, v = rng.normal(rng.choice([0.3, 1.0], rows), 0.15), rng.normal(0, 1, rows)
    v = np.sign(v) if second == "binary covariate" else v
    y = 2 * np.exp(-true) + (0.3 * v if second else 0)
    sv = 0.2 if second == "noisy input" else 0.0
    data = {"x": rng.normal(true, 0.05), "v": rng.normal(v, sv), "y": rng.normal(y, 0.1)}
    curve, sx = ("y ~ a*exp(-b*x) + c*v", {"x": 0.05, "v": sv})
    curve, sx = (curve, sx) if second else ("y ~ a*exp(-b*x)", 0.05)
    return posterior_mode(ev.Problem(curve, data, sx=sx, population=ev.Mixture(2)))


@pytest.mark.parametrize("second", [None, "binary covariate", "covariate", "noisy input"])
@np.errstate(all="ignore")
def test_every_binning_follows_the_true_posterior(second):
    mode, rng = mode_with(second), np.random.default_rng(1)
    posterior, named = mode.posterior, len(mode.model.names)
    steps = mode.root[named:] @ rng.standard_normal((mode.model.size, 12))
    mixtures = mode.coordinates[named:, None] + steps
    for summarise in binnings(mode):
        binned = BinnedPosterior(mode, summarise)
        values, shifts = binned.values(mixtures)
        points = np.vstack([mode.coordinates[:named, None] + binned.root @ shifts, mixtures])
        exact = [mode.likelihood().by_row(p).sum() + posterior.log_prior(p) for p in points.T]
        assert np.std(values - exact) < 0.15 * np.std(exact)
        above, below = (binned.values(mixtures + sign * 1e-4 * steps)[0] for sign in (1, -1))
        slopes = (binned.with_gradient(mixtures)[1] * steps).sum(axis=0)
        assert slopes == pytest.approx((above - below) / 2e-4, rel=1e-4)


def decay(rows, population):
    rng = np.random.default_rng(0)
    true = rng.normal(rng.choice([0.3, 1.0], rows), 0.15)
    data = {"x": rng.normal(true, 0.05), "y": rng.normal(2 * np.exp(-true), 0.1)}
    options = {"sx": 0.05, "sy": 0.1, "scatter": False, "population": population}
    return ev.Problem("y ~ a*exp(-b*x)", data, **options)


def spy_on_draws(monkeypatch, sampler):
    """Return a list that gains, for each attempt to draw, whether it was on a surrogate."""
    attempts, draw = [], sampler.draw

    def spy(self, density, cheap, *rest):
        attempts.append(cheap)
        return draw(self, density, cheap, *rest)

    monkeypatch.setattr(sampler, "draw", spy)
    return attempts


@pytest.mark.parametrize("tilt", [0.0, 0.2])
@pytest.mark.parametrize(
    ("sampler", "population"), [(Direct, "normal"), (MixtureFirst, ev.Mixture(2))]
)
def test_a_surrogate_is_used_only_if_it_is_right(monkeypatch, sampler, population, tilt):
    make, attempts = sampler.surrogate, spy_on_draws(monkeypatch, sampler)

    def tilted(*arguments):
        right = make(*arguments)
        return lambda points: right(points) + tilt * points[:, 0]

    monkeypatch.setattr(sampler, "surrogate", tilted)
    fit = ev.Quadrature(draws=2000).fit(decay(1500, population), seed=0)
    assert attempts == [not tilt]
    assert fit.statistics["log_likelihood_error"] < 0.05


@pytest.mark.parametrize("wrong", [1, 2, 3])
def test_an_evaluation_that_fails_its_check_gives_way_to_the_next(monkeypatch, wrong):
    problem, total = decay(30, "normal"), FixedRules.total
    attempts, sd = spy_on_draws(monkeypatch, Direct), ev.Quadrature().fit(problem).stderr["a"]

    def tilted(self, draws):
        return total(self, draws) + (len(attempts) <= wrong) * draws[0] / sd

    monkeypatch.setattr(FixedRules, "total", tilted)
    if wrong == 3:
        with pytest.raises(ev.FitError, match="did not meet their error check"):
            ev.Quadrature(draws=400).fit(problem, seed=0)
    else:
        ev.Quadrature(draws=400).fit(problem, seed=0)
        assert len(attempts) == wrong + 1


def test_chains_that_do_not_mix_give_way_to_the_next_sampler(monkeypatch):
    monkeypatch.setattr(MixtureFirst, "_mixed", lambda self, sample: False)
    attempts = spy_on_draws(monkeypatch, Direct)
    assert ev.Quadrature(draws=400).fit(decay(300, ev.Mixture(2)), seed=0).converged
    assert attempts


def test_draws_of_a_small_sd_reach_toward_zero_as_the_closed_form_does():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 3, 200)
    x, y = rng.normal(true, 1), rng.normal(2 * true, 1)
    options = {"population": ev.FixedPopulation(0, 3), "priors": {"sy": ev.HalfNormal(2)}}
    problem = ev.Problem("y ~ b*x", {"x": x, "y": y}, sx=1, **options)
    fit = ev.Quadrature(draws=2000).fit(problem, seed=0)
    edges, b = np.linspace(0, 3, 301), np.linspace(1.6, 2.4, 81)[:, None, None]
    sy = (edges[1:, None] + edges[:-1, None]) / 2
    # Given x, the true input has the mean 0.9 x and the variance 0.9.
    logs = stats.norm.logpdf(y, 0.9 * b * x, np.sqrt(0.9 * b**2 + sy**2)).sum(axis=-1)
    marginal = special.softmax(logs + stats.norm.logpdf(sy[:, 0], 0, 2)).sum(axis=0)
    shares, ess = np.array([0.01, 0.05, 0.5, 0.95]), fit.diagnostics["sy"]["ess"]
    found = np.interp(np.quantile(fit.chains["sy"], shares), edges[1:], marginal.cumsum())
    assert (np.abs(found - shares) < 4 * np.sqrt(shares * (1 - shares) / ess)).all()


def test_the_standardisation_of_a_small_sd_reaches_zero_with_the_right_jacobian():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 3, 200)
    data = {"x": rng.normal(true, 1), "y": rng.normal(2 * true, 1)}
    mode = posterior_mode(ev.Problem("y ~ a + b*x", data, sx=1, population="normal"))
    space, steps = Standardisation(mode, mode.root), np.linspace(-7, 5, 40_001)
    assert space.sds[0].share < 0.5
    assert space.coordinates(np.zeros(5)) == pytest.approx(mode.coordinates, rel=1e-12)
    coordinates, log_jacobian = space.transform(steps[:, None] * mode.root[2] / space.sds[0].error)
    sds = np.exp(coordinates[:, 2])
    integral = np.trapezoid(sds * np.exp(log_jacobian), steps * space.sds[0].error)
    assert integral == pytest.approx(sds[-1], rel=1e-3)


@pytest.mark.parametrize("scatter", [0.0, 0.15])
def test_draws_with_scatter_use_the_surrogate_and_match_a_dense_posterior(monkeypatch, scatter):
    rng, attempts = np.random.default_rng(4), spy_on_draws(monkeypatch, Direct)
    true, sy = rng.normal(2, 0.5, 80), rng.uniform(0.1, 0.3, 80)
    x, y = rng.normal(true, 0.1), rng.normal(1.5 * np.sqrt(true), np.hypot(sy, scatter))
    priors = {"a": ev.Normal(1, 2), "scatter": ev.HalfNormal(1)}
    options = {"sx": 0.1, "sy": sy, "population": ev.FixedPopulation(2, 0.5), "priors": priors}
    problem = ev.Problem("y ~ a*sqrt(x)", {"x": x, "y": y}, scatter=True, **options)
    fit = ev.Quadrature(draws=20_000).fit(problem, seed=0)
    assert attempts == [True]
    edges = {"a": np.linspace(1.35, 1.65, 121), "scatter": np.linspace(0, 0.36, 121)}
    a, s = ((own[1:] + own[:-1]) / 2 for own in edges.values())
    logs = stats.norm.logpdf(a[:, None], 1, 2) + stats.norm.logpdf(s)
    for row in range(80):
        t = x[row] + np.linspace(-0.5, 0.5, 21)
        sd = np.hypot(sy[row], s)[:, None]
        outputs = np.exp(-0.5 * ((y[row] - a[:, None, None] * np.sqrt(t)) / sd) ** 2) / sd
        logs += np.log(outputs @ np.exp(-50 * (t - x[row]) ** 2 - 2 * (t - 2) ** 2))
    shares = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
    for other, (name, own) in zip((1, 0), edges.items(), strict=True):
        cumulative = np.append(0, special.softmax(logs).sum(axis=other).cumsum())
        found = np.interp(np.quantile(fit.chains[name], shares), own, cumulative)
        error = np.sqrt(shares * (1 - shares) / fit.diagnostics[name]["ess"])
        assert (np.abs(found - shares) < 4 * error).all()


@np.errstate(all="ignore")
def test_a_control_variate_lets_few_nodes_serve_a_mixture_far_from_its_mode():
    mode, rng = mode_with("noisy input", rows=200), np.random.default_rng(1)
    steps = mode.root @ rng.standard_normal((mode.model.size, 12))
    points = mode.coordinates[:, None] + np.insert(steps, 0, 0.0, axis=1)
    rules = FixedRules(Trials(mode.posterior, mode.likelihood(), points[:, :7]), 0.03)
    thorough = [Likelihood(mode.model, 3).by_row(point).sum() for point in points[:, 7:].T]
    assert rules.nodes <= 200 * 9
    assert np.std(rules.total(points[:, 7:]) - thorough) < 0.03


@pytest.mark.parametrize("way", ["weights", "mixture", "mcmc"])
def test_progress_moves_through_every_stage(monkeypatch, way):
    if way == "mcmc":
        monkeypatch.setattr(weighing, "reliable", lambda statistics, draws: False)
    monkeypatch.setattr(work, "NODES_PER_BLOCK", 1000)
    monkeypatch.setattr(work, "BLOCKS_PER_REPORT", 1)
    problem = decay(100, ev.Mixture(2) if way == "mixture" else "normal")
    tally, reports = posterior_mode(problem).model.curve.tally, []
    ev.Quadrature(draws=400).fit(problem, 0, lambda *given: reports.append((*given, tally.count)))
    done, whole, evaluations = np.array(reports).T
    assert (np.diff(done) >= 0).all()
    assert (done <= whole).all()
    assert done[-1] == whole[-1]
    assert np.diff(evaluations).max() < 0.5 * np.ptp(evaluations)


@pytest.mark.parametrize("population", ["normal", ev.Mixture(2)], ids=str)
def test_draws_stop_at_their_bound_and_say_what_to_do(monkeypatch, population):
    monkeypatch.setattr(work, "BASE_EVALUATIONS", 0)
    monkeypatch.setattr(work, "EVALUATIONS_PER_DRAW", 1)
    with pytest.raises(ev.FitError, match=r"limit of 40,000 evaluations\. Use nuts"):
        ev.Quadrature(draws=400).fit(decay(100, population), seed=0)


@np.errstate(all="ignore")
def test_a_mode_whose_components_have_crossed_passes_the_check():
    mode = posterior_mode(decay(100, ev.Mixture(2)))
    crossed = mode.coordinates[[0, 1, 4, 5, 2, 3, 6]] * [1, 1, 1, 1, 1, 1, -1]
    mode = replace(mode, point=mode.marginal().at(crossed, fine=True, curved=True))
    sample = sample_posterior(mode, 400, np.random.default_rng(0), work.Work(mode.model))
    assert sample.statistics["log_likelihood_error"] < 0.05


def test_draws_do_not_depend_on_the_number_of_cores(monkeypatch):
    monkeypatch.setattr(work, "NODES_PER_BLOCK", 10_000)
    problem, draws = decay(100, ev.Mixture(2)), []
    for count in (1, 3):
        monkeypatch.setattr(threads, "cores", lambda count=count: count)
        draws.append(ev.Quadrature(draws=400).fit(problem, seed=0).draws)
    assert np.array_equal(*draws)
