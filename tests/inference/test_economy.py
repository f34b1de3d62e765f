"""The default fit leaves out work that it does not need, and no answer changes for it."""

import threading
from collections import Counter

import numpy as np
import pytest

import eivppl as ev
from eivppl.inference import profile
from eivppl.inference.choice.resolve import resolve
from eivppl.inference.marginal import likelihood, linear
from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.numerics import threads

DECAY, LINE = "y ~ a*exp(-b*x)", "y ~ a + b*x"


def table(rows, seed, formula=DECAY):
    rng = np.random.default_rng(seed)
    true = rng.uniform(0, 1, rows)
    mean = 2 * np.exp(-3 * true) if formula == DECAY else 1 + 2 * true
    return {"x": rng.normal(true, 0.05), "y": rng.normal(mean, 0.1)}


@pytest.fixture
def passes(monkeypatch):
    """Count the passes that work out the information, by the model's noise levels."""
    counts, sums = Counter(), Likelihood.sums

    def counted(self, *arguments):
        counts[self.model.levels] += 1
        return sums(self, *arguments)

    monkeypatch.setattr(Likelihood, "sums", counted)
    return counts


@pytest.mark.parametrize("formula", [DECAY, LINE])
def test_any_number_of_cores_gives_the_same_digits(monkeypatch, formula):
    monkeypatch.setattr(likelihood, "NODES_PER_BLOCK", 3000)
    monkeypatch.setattr(linear, "BLOCK_SIZE", 3000)
    monkeypatch.setattr(threads, "_available", lambda: 3)
    seen, add = set(), likelihood.Sums.__init__
    monkeypatch.setattr(
        likelihood.Sums, "__init__", lambda *a: seen.add(threading.get_ident()) or add(*a)
    )
    answers = []
    for cores in (1, 3):
        monkeypatch.setenv("OMP_NUM_THREADS", str(cores))
        fit = ev.fit(formula, table(1500, 0, formula), sx=0.05, sy=0.1)
        answers.append((fit.estimates, fit.stderr, fit.interval(), fit.log_likelihood))
        assert (len(seen) > 1) == (cores > 1)
    assert answers[0] == answers[1]


@pytest.mark.parametrize("rows", [15, 80, 600])
@pytest.mark.parametrize("formula", [DECAY, LINE])
def test_an_end_from_one_gradient_is_the_full_profiles(monkeypatch, formula, rows):
    quick = ev.fit(formula, table(rows, rows, formula), sx=0.05, sy=0.1)
    ends = quick.interval()
    monkeypatch.setattr(profile, "SMALL_GAIN", 0.0)
    full = ev.fit(formula, table(rows, rows, formula), sx=0.05, sy=0.1).interval()
    for name, error in quick.stderr.items():
        np.testing.assert_allclose(ends[name], full[name], rtol=0, atol=0.02 * error)


def test_intervals_on_many_rows_need_no_information_and_report_their_progress(passes):
    fit, calls = ev.fit(DECAY, table(1000, 1), sx=0.05, sy=0.1), []
    passes.clear()
    fit.interval(progress=lambda *call: calls.append(call))
    assert not passes
    assert calls == [(done, 4) for done in range(4)]


def test_the_choices_report_their_progress():
    problem, calls = ev.Problem(DECAY, table(50, 2), sx=0.05, sy=0.1), []
    ev.Quadrature().fit(problem, progress=lambda *call: calls.append(call))
    assert calls == [(done, 5) for done in range(5)]


def test_the_bias_of_least_squares_on_many_rows_is_not_taken_for_wild_rows(passes):
    resolve(ev.Problem(DECAY, table(25_000, 3), sx=0.05, sy=0.1))
    assert not any("wild_odds" in levels for levels in passes)


def test_one_wild_row_among_many_is_still_found():
    data = table(25_000, 3)
    data["y"][data["x"].argmax()] += 1.0
    assert resolve(ev.Problem(DECAY, data, sx=0.05, sy=0.1)).choices.wild_rows


@pytest.mark.parametrize(("gap", "mixed"), [(0.0, False), (4.0, True)])
def test_many_covariates_get_a_mixture_only_if_the_inputs_are_one(gap, mixed):
    rng = np.random.default_rng(4)
    true, exact = rng.normal(gap * (rng.random(800) < 0.5)), rng.normal(size=(20, 800))
    data = {f"w{j}": column for j, column in enumerate(exact)}
    sx = dict.fromkeys(data, 0) | {"x": 0.5}
    data |= {"x": rng.normal(true, 0.5), "y": rng.normal(true + 0.1 * exact.sum(axis=0), 0.3)}
    formula = LINE + "".join(f" + c{j}*w{j}" for j in range(20))
    problem = ev.Problem(formula, data, sx=sx, sy=0.3, adapt=False)
    assert (resolve(problem).choices.components > 1) == mixed


@pytest.mark.parametrize("population", ["auto", "normal"])
def test_growth_is_found_on_a_large_table(population):
    rng = np.random.default_rng(5)
    true = rng.normal(3, 0.7, 21_000)
    data = {"x": rng.normal(true, 0.05), "y": rng.normal(2 * true, np.hypot(0.2, 0.05 * true))}
    assert resolve(ev.Problem(LINE, data, sx=0.05, sy=0.2, population=population)).choices.growth
