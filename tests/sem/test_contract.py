from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import eivppl as ev
from eivppl.sem.samplers.base import Report, State
from eivppl.sem.samplers.contract import CASES


@dataclass(frozen=True)
class Langevin:
    """A sampler as a user might write it, with a state of its own."""

    class Position(NamedTuple):
        position: np.ndarray

    def init(self, target, rng):
        return self.Position(target.proposal.draw(rng))

    def step(self, target, state, rng):
        here, size = state.position, np.exp(rng.uniform(-2, 1, target.shape))

        def drifted(z):
            return z + np.clip(0.5 * size**2 * target.gradient(z), -1, 1)

        def log_move(to, start):
            return -0.5 * (((to - drifted(start)) / size) ** 2).sum(axis=0)

        there = drifted(here) + size * rng.standard_normal(here.shape)
        ratio = target.log_density(there) - target.log_density(here)
        ratio += log_move(here, there) - log_move(there, here)
        accepted = np.log(rng.random(target.shape)) < ratio
        return self.Position(np.where(accepted, there, here)), Report(accepted)


@pytest.mark.parametrize(
    "sampler",
    [
        ev.OneStep(),
        ev.OneStep("paper"),
        ev.Metropolis(),
        ev.Metropolis("paper"),
        ev.AcceptReject(),
        Langevin(),
    ],
    ids=str,
)
def test_sampler_meets_the_contract(sampler):
    ev.check_sampler(sampler, steps={ev.Metropolis: 5, Langevin: 400}.get(type(sampler), 100))


class PrintedRatio(ev.OneStep):
    def step(self, target, state, rng):
        candidate, weight = target.proposal.draw(rng), target.proposal.log_weight
        accepted = np.log(rng.random(target.shape)) < weight(state.position) - weight(candidate)
        return State(np.where(accepted, candidate, state.position)), Report(accepted)


class PrintedBound(ev.AcceptReject):
    def passes(self, target, z, rng):
        sx = CASES[0].sx
        too_low = target.log_bound + np.log(2 * np.pi * sx**2 / (np.sqrt(2 * np.pi) * sx))
        return np.log(rng.random(target.shape)) < target.proposal.log_weight(z) - too_low


class NeverMoves(ev.OneStep):
    def step(self, target, state, rng):
        return state, Report(0)


@dataclass(frozen=True)
class Cached(State):
    weight: np.ndarray


class StaleCache(ev.OneStep):
    def init(self, target, rng):
        return Cached(super().init(target, rng).position, None)

    def step(self, target, state, rng):
        candidate, weight = target.proposal.draw(rng), target.proposal.log_weight
        old, new = (
            weight(state.position) if state.weight is None else state.weight,
            weight(candidate),
        )
        accepted = np.log(rng.random(target.shape)) < new - old
        position = np.where(accepted, candidate, state.position)
        return Cached(position, np.where(accepted, new, old)), Report(accepted)


@pytest.mark.parametrize(
    ("sampler", "fault"),
    [
        (PrintedRatio(), "does not keep the exact"),
        (PrintedBound(), "does not keep the exact"),
        (NeverMoves(), "does not follow"),
        (StaleCache(), "after θ changes"),
    ],
)
def test_contract_rejects(sampler, fault):
    with pytest.raises(AssertionError, match=fault):
        ev.check_sampler(sampler)


def test_the_conditional_has_the_known_moments():
    case = CASES[0]
    sampler, target, rng = ev.AcceptReject(), case.target(3.0), np.random.default_rng(0)
    z = sampler.step(target, sampler.init(target, rng), rng)[0].position
    true = case.x[0] + case.sx * z[0, 0, :, 0]
    error = 4 * 0.0230 / np.sqrt(len(true))
    assert (true.mean(), true.std()) == pytest.approx((0.1367, 0.0230), abs=error)


def test_a_users_sampler_plugs_into_the_engine():
    problem = ev.Problem("y ~ a*exp(-b*x)", "studies/data/decay.csv", sx=0.05, sy=0.1)
    fit, mode = ev.SEM(Langevin()).fit(problem, seed=0), ev.Quadrature().fit(problem)
    assert fit.method == "sem:Langevin"
    for name, value in mode.estimates.items():
        assert fit.estimates[name] == pytest.approx(value, abs=0.2 * mode.stderr[name])
    # Each step asks for three gradients and one new density, and the M-step for three more points.
    points = 4 * fit.statistics["draws_per_row"] * problem.rows * fit.statistics["iterations"]
    assert 7 * points <= fit.evaluations < 7.1 * points
