"""Blocks of rows change neither SEM's answer nor, on any number of cores, a single digit."""

import threading

import numpy as np
import pytest

import eivppl as ev
from eivppl.inference.choice.resolve import resolve
from eivppl.numerics import threads
from eivppl.sem import blocks
from eivppl.sem.adaptation import Adaptation
from eivppl.sem.blocks import Block
from eivppl.sem.samplers.base import State
from eivppl.sem.samplers.target import Target
from studies.feature_cases import simulate

FEATURES = [("estimated sy", "mixture"), ("two noisy inputs", "x replicates", "y limits")]


@pytest.fixture
def small_blocks(monkeypatch):
    """Cut 300 rows into five blocks, and pretend that there are four cores."""
    monkeypatch.setattr(blocks, "POINTS_PER_BLOCK", 1000)
    monkeypatch.setattr(threads, "_available", lambda: 4)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def stopped_early(method, problem, progress=None):
    with pytest.raises(ev.FitError, match="not converged") as raised:
        method.fit(problem, 0, progress)
    return raised.value.partial


@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize("features", FEATURES, ids=" + ".join)
@np.errstate(all="ignore")
def test_an_m_step_in_blocks_is_that_of_the_whole(features, accelerate):
    resolved, rng = resolve(simulate(features, 100, seed=0).problem()), np.random.default_rng(0)
    tuning = Adaptation(resolved.posterior, resolved.start, (2, 3, 100), accelerate, rng)
    tuning.momentum, tuning.window = None, 10
    (whole,), parts = tuning.first_blocks(ev.OneStep()), []
    for rows in (slice(0, 1), slice(1, 40), slice(40, 100)):
        z, model = whole.z[..., rows], whole.conditional.model.take(rows)
        conditional = model.at(whole.conditional.coordinates)
        target = Target(conditional, z.shape[1:], tuning.landmarks.take(rows))
        parts.append(Block(rows, target, State(z), rng))
    (expected,) = tuning.maximise([whole])
    for part in tuning.maximise(parts):
        np.testing.assert_allclose(part.conditional.coordinates, expected.conditional.coordinates)
        np.testing.assert_allclose(part.z, expected.z[..., part.rows], atol=1e-9)


@pytest.mark.usefixtures("small_blocks")
def test_a_fit_in_blocks_lands_on_the_mode():
    problem = simulate(("estimated sy",), 300, seed=0).problem()
    exact = ev.Quadrature().fit(problem)
    with threads.one_core():
        fit = ev.SEM().fit(problem, seed=0)
    for name, value in exact.estimates.items():
        # Four times the Monte Carlo error that SEM stops at, and its offset from the mode.
        assert fit.estimates[name] == pytest.approx(value, abs=0.2 * exact.stderr[name])
        assert fit.stderr[name] == pytest.approx(exact.stderr[name], rel=0.1)
    gaps = (fit.restored.true_input - exact.restored.true_input) / exact.restored.true_input_sd
    assert abs(gaps).max() < 0.25


@pytest.mark.usefixtures("small_blocks")
def test_the_result_does_not_depend_on_the_cores():
    problem, method = simulate(FEATURES[0], 300, seed=0).problem(), ev.SEM(max_iterations=12)
    shared = stopped_early(method, problem)
    with threads.one_core():
        alone = stopped_early(method, problem)
    np.testing.assert_array_equal(shared.draws, alone.draws)
    assert (shared.stderr, shared.evaluations) == (alone.stderr, alone.evaluations)


@pytest.mark.usefixtures("small_blocks")
def test_a_users_sampler_sees_every_row_and_stays_on_one_thread():
    callers, seen = set(), []

    class Watched(ev.OneStep):
        def step(self, target, state, rng):
            callers.add(threading.current_thread())
            seen.append(target.rows)
            return super().step(target, state, rng)

    stopped_early(ev.SEM(Watched(), max_iterations=12), simulate((), 300, seed=0).problem())
    assert callers == {threading.current_thread()}
    np.testing.assert_array_equal(np.concatenate(seen[:5]), np.arange(300))


def test_every_iteration_reports_progress_within_the_bound():
    reports, method = [], ev.SEM(tolerance=1e-6, max_iterations=100)
    stopped_early(method, simulate((), 50, seed=0).problem(), lambda *own: reports.append(own))
    assert [done for done, _ in reports] == list(range(101))
    assert all(done <= total <= 100 for done, total in reports)
