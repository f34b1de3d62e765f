"""Check quadrature's posterior, and SEM, against NUTS. Prints the tables of docs/validation.md.

python studies/nuts_agreement.py [features] [DESIGN ...]
"""

import sys
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
from arviz_stats.base import array_stats
from feature_cases import FEATURES, random_combination, simulate
from scipy import special, stats
from sklearn.mixture import GaussianMixture

import eivppl as ev
from eivppl.inference.diagnostics import worst

QUADRATURE_DRAWS, NUTS_DRAWS, DENSE_DRAWS, GRID = 16_000, 5_000, 24_000, 400
FEATURE_ROWS, COMBINATIONS = 200, 6
LIMITS = (0.025, 0.975)


def two_humps(rng, rows):
    return np.where(rng.random(rows) < 0.6, rng.normal(-1, 0.5, rows), rng.normal(1.2, 0.6, rows))


# The formula, the same in NumPy, the truth, the true inputs, sx, sy, and whether sy is given.
DECAY = "y ~ a*exp(-b*x)", lambda x, a, b: a * np.exp(-b * x), (2, 3)
LINE = "y ~ a + b*x", lambda x, a, b: a + b * x, (1, 5)
WAVE = "y ~ a*sin(b*x)", lambda x, a, b: a * np.sin(b * x), (2, 1.5)
DOSE = "y ~ a/(1 + exp(-b*(x - c)))", lambda x, a, b, c: a * special.expit(b * (x - c)), (1, 3, 0.2)
SATURATION = "y ~ a*x/(b + x)", lambda x, a, b: a * x / (b + x), (10, 4)
DESIGNS = {
    "decay": (*DECAY, lambda rng: rng.uniform(0, 1, 100), 0.05, 0.1, True),
    "noisy-decay": (*DECAY, lambda rng: rng.uniform(0, 1, 500), 0.15, 0.1, True),
    "line": (*LINE, lambda rng: rng.exponential(8, 1000), 1.0, 2.83, False),
    "wave": (*WAVE, lambda rng: rng.gamma(3, 0.7, 500), 0.4, 0.3, True),
    "dose": (*DOSE, lambda rng: two_humps(rng, 300), 0.4, 0.05, False),
    "calibration": (*SATURATION, lambda rng: np.arange(1.0, 13), 0.1, 0.1, True),
}
# Here NUTS could miss a row's second solution, or a funnel, without R-hat showing it.
ALWAYS_DENSE = ("wave", "dose")


def attempt(method, problem):
    """Return the fit, whether or not it converged."""
    try:
        return method.fit(problem, seed=1)
    except ev.FitError as error:
        return error.partial


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def chain_summaries(fit):
    """Return each estimate's mean, sd and 95% limits, and their Monte Carlo errors."""
    # Resampled draws look independent, but share the error of the weighted sample behind them.
    shared = 0.0
    if "thinning" not in fit.statistics and "importance_ess" in fit.statistics:
        shared = fit.draws[..., 0].size / fit.statistics["importance_ess"]
    summaries = {}
    for name in fit.estimates:
        draws = fit.chains[name]
        errors = [array_stats.mcse(draws, method=method) for method in ("mean", "sd")]
        errors += [array_stats.mcse(draws, method="quantile", prob=prob) for prob in LIMITS]
        values = [draws.mean(), draws.std(), *np.quantile(draws, LIMITS)]
        summaries[name] = np.array(values), np.array(errors) * np.sqrt(1 + shared)
    return summaries


def dense_log_posterior(fit, function, sx, sy, points):
    """Sum over an even grid of true inputs. Of eivppl, only the priors are used."""
    model, (x, y) = fit.model, fit.problem.columns.values()
    grid, step = np.linspace(x.min() - 5 * sx, x.max() + 5 * sx, GRID, retstep=True)
    measured = stats.norm.pdf(x[:, None], grid, sx) * step
    weights, means, sds = model.population.marginals(points.T[model.layout.population])
    totals = np.empty(len(points))
    for i, point in enumerate(points):
        values = model.layout.natural(point)
        sd = values.get("sy") or np.hypot(sy, values.get("scatter", 0))
        gaps = np.subtract.outer(y / sd, function(grid, *point[: len(fit.parameters)]) / sd)
        population = stats.norm.pdf(grid[:, None], means[:, 0, i], sds[:, 0, i]) @ weights[:, i]
        rows = (np.exp(-0.5 * np.minimum(gaps**2, 600)) * measured) @ population
        totals[i] = np.log(rows / sd).sum()
    ordered = (np.diff(means[:, 0], axis=0) > 0).all(axis=0)
    return np.where(ordered, totals + fit.resolved.posterior.log_prior(points.T), -np.inf)


def dense_summaries(fit, function, sx, sy):
    """Return the same summaries, and the ESS, by importance sampling on the dense sum.

    The fit's draws only shape the proposal, whose heavy tails would expose what they missed.
    """
    rng = np.random.default_rng(0)
    clusters = GaussianMixture(6, random_state=0).fit(fit.draws.reshape(-1, fit.model.size))
    parts = [
        stats.multivariate_t(mean, covariance, df=6)
        for mean, covariance in zip(clusters.means_, clusters.covariances_, strict=True)
    ]
    counts = rng.multinomial(DENSE_DRAWS, clusters.weights_)
    points = np.vstack([part.rvs(n, rng) for part, n in zip(parts, counts, strict=True)])
    proposal = np.log(clusters.weights_ @ [part.pdf(points) for part in parts])
    with np.errstate(all="ignore"):
        logs = dense_log_posterior(fit, function, sx, sy, points) - proposal
    weights = special.softmax(np.nan_to_num(logs, nan=-np.inf))

    def summarise(values, weights):
        mean = np.average(values, weights=weights)
        sd = np.average((values - mean) ** 2, weights=weights) ** 0.5
        return [mean, sd, *np.quantile(values, LIMITS, weights=weights, method="inverted_cdf")]

    summaries = {}
    for name, values in fit.model.layout.natural(points.T).items():
        again = [summarise(values, weights * rng.exponential(size=len(values))) for _ in range(200)]
        summaries[name] = np.array(summarise(values, weights)), np.std(again, axis=0)
    return summaries, 1 / (weights**2).sum()


def check_designs(names):
    header("Design", "Reference", "Quantity", "Mean", "Sd", "Δ mean", "Δ sd", "Δ 2.5%", "Δ 97.5%")
    remarks = []
    for name in names:
        formula, function, truth, draw_inputs, sx, sy, given = DESIGNS[name]
        rng = np.random.default_rng(list(DESIGNS).index(name))
        true = draw_inputs(rng)
        data = {"x": rng.normal(true, sx), "y": rng.normal(function(true, *truth), sy)}
        # The dense sum knows the mixture and the scatter, and none of the other choices.
        problem = ev.Problem(formula, data, sx=sx, sy=sy if given else None, adapt=False)
        parts = ev.Quadrature().fit(problem).model.population.components
        ours = attempt(ev.Quadrature(draws=QUADRATURE_DRAWS), problem)
        # Where the dense sum decides anyway, NUTS gets one run and no longer ones.
        one_run = patch("eivppl.methods.nuts.BUDGET", 0)
        with one_run if name in ALWAYS_DENSE else nullcontext():
            nuts = attempt(ev.NUTS(draws=NUTS_DRAWS, tune=800), problem)
        references = {"NUTS": chain_summaries(nuts)} if nuts.converged else {}
        dense_ess = "not run"
        if name in ALWAYS_DENSE or not nuts.converged:
            references["dense"], ess = dense_summaries(ours, function, sx, sy)
            dense_ess = f"{ess:.0f}"
        for label, reference in references.items():
            for quantity, (values, errors) in chain_summaries(ours).items():
                expected, uncertainty = reference[quantity]
                gaps = (values - expected) / np.hypot(errors, uncertainty)
                cells = [f"{value:.4g}" for value in expected[:2]] + [f"{g:+.1f}" for g in gaps]
                row(name, label, quantity, *cells)
        way = "MCMC" if "thinning" in ours.statistics else "importance sampling"
        way = f"{ours.draws[..., 0].size} by {way}"
        remarks.append([name, parts, ours.failure or way, *health(nuts), dense_ess])
    header("Design", "Mixture parts", "Quadrature's draws", *HEALTH, "Dense ESS")
    for remark in remarks:
        row(*remark)


HEALTH = "NUTS R-hat", "NUTS ESS", "Divergences"


def health(nuts):
    r_hat, ess = (worst(nuts.diagnostics, measure)[1] for measure in ("r_hat", "ess"))
    verdict = "" if nuts.converged else " (failed)"
    return f"{r_hat:.3f}{verdict}", f"{ess:.0f}", nuts.statistics["divergences"]


def check_features():
    header("Features", "Largest gap, θ", "Largest gap, noise", "Ratio of errors, θ", *HEALTH)
    cases = [(feature,) for feature in FEATURES]
    for seed, features in enumerate([*cases, *map(random_combination, range(COMBINATIONS))]):
        problem = simulate(features, FEATURE_ROWS, seed).problem()
        sem, nuts = attempt(ev.SEM(), problem), attempt(ev.NUTS(), problem)
        gaps = {n: abs(sem.estimates[n] - v) / nuts.stderr[n] for n, v in nuts.estimates.items()}
        on_curve = max(gaps.pop(name) for name in nuts.parameters)
        level = max(gaps, key=gaps.get, default=None)
        ratios = [sem.stderr[name] / nuts.stderr[name] for name in nuts.parameters]
        row(
            ", ".join(features) + ("" if sem.converged else " (SEM failed)"),
            f"{on_curve:.2f}",
            f"{gaps[level]:.2f} ({level})" if level else "",
            f"{min(ratios):.2f} to {max(ratios):.2f}",
            *health(nuts),
        )


if __name__ == "__main__":
    wanted = sys.argv[1:] or [*DESIGNS, "features"]
    if designs := [name for name in wanted if name != "features"]:
        check_designs(designs)
    if "features" in wanted:
        check_features()
