"""Every feature, alone and in random combinations: the truth, then one method against another."""

from functools import cache

import pytest
from scipy import stats

import eivppl as ev
from eivppl.methods.registry import make_method
from studies.feature_cases import FEATURES, random_combination, simulate

ROWS, COMBINATIONS = 400, 25
CASES = {feature: ((feature,), seed) for seed, feature in enumerate(FEATURES)} | {
    " + ".join(features): (features, 100 + seed)
    for seed in range(COMBINATIONS)
    for features in [random_combination(seed)]
}
# Some 200 intervals are checked, so by chance alone one of them misses in 2% of sets of seeds.
LEVEL = 0.9999


@cache
def fitted(name):
    features, seed = CASES[name]
    case = simulate(features, ROWS, seed)
    return case.truth, make_method("auto").fit(case.problem(), seed=seed)


@pytest.mark.parametrize("name", CASES)
def test_the_default_method_recovers_the_truth(name):
    truth, fit = fitted(name)
    # Growth of the noise is chosen by chance in one clean data set in fifty.
    assert {name for name in fit.estimates.keys() ^ truth.keys() if "growth" not in name} == set()
    for quantity in truth:
        lower, upper = fit.interval(LEVEL)[quantity]
        assert lower < truth[quantity] < upper, quantity
    assert fit.stderr["b"] < 0.25 * truth["b"]


def test_standard_errors_are_the_size_of_the_errors():
    errors = [
        (fit.estimates["b"] - truth["b"]) / fit.stderr["b"] for truth, fit in map(fitted, CASES)
    ]
    lower, upper = stats.chi2(len(errors)).interval(0.999)
    assert lower < sum(error**2 for error in errors) < upper
    assert abs(sum(errors)) < 3.3 * len(errors) ** 0.5


def test_ignoring_the_input_noise_would_miss_the_truth():
    case = simulate([], ROWS, seed=0)
    lower, upper = ev.Naive().fit(case.problem()).interval(LEVEL)["b"]
    assert not lower < case.truth["b"] < upper


@pytest.mark.parametrize("name", CASES)
def test_sem_agrees_with_the_mode(name):
    _, fit = fitted(name)
    sem = ev.SEM().fit(fit.problem, seed=1)
    for quantity, value in fit.estimates.items():
        # Four times the Monte Carlo error that SEM stops at, and its offset from the mode.
        assert sem.estimates[quantity] == pytest.approx(value, abs=0.2 * fit.stderr[quantity])
    for quantity in fit.parameters:
        assert sem.stderr[quantity] == pytest.approx(fit.stderr[quantity], rel=0.1)


@pytest.mark.parametrize(
    "features",
    [
        ("x replicates", "two noisy inputs", "count"),
        ("x limits", "student-t", "y limits", "bounds"),
        ("relative x", "missing outputs", "rho"),
    ],
    ids=" + ".join,
)
def test_sem_agrees_with_nuts(features):
    problem = simulate(features, 150, seed=0).problem()
    reference, sem = ev.NUTS(draws=500).fit(problem, seed=1), ev.SEM().fit(problem, seed=1)
    for quantity, value in reference.estimates.items():
        assert sem.estimates[quantity] == pytest.approx(value, abs=0.4 * reference.stderr[quantity])
        assert sem.stderr[quantity] == pytest.approx(reference.stderr[quantity], rel=0.2)
