"""No setting of the whole process stays changed, however threads overlap."""

import logging
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib as mpl
import numpy as np
import pytensor
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import eivppl as ev
from eivppl.comparison.checks import quiet_arviz
from eivppl.numerics.conditions import engine_conditions
from eivppl.reference import model
from eivppl.report.figures import figure_style
from eivppl.study.cells import Cell, Outcome
from eivppl.study.runner import run_repeat


def settings():
    return {
        "matplotlib": dict(mpl.rcParams.copy()) | {"backend": None},
        "pytensor": (pytensor.config.cxx, pytensor.config.numba__fastmath),
        "numpy": np.geterr(),
        "warnings": list(warnings.filters),
        "logging": logging.getLogger("arviz_stats").level,
        "blas": [library["num_threads"] for library in threadpool_info()],
    }


@pytest.fixture(autouse=True)
def two_blas_threads():
    # While a thread that has set a limit lives, threadpoolctl lets no other thread change it.
    with ThreadPoolExecutor(1) as pool:
        limit = pool.submit(threadpool_limits, 2).result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limit.restore_original_limits).result()


def assert_overlap_leaves_no_trace(first, second):
    """Each is called with a function to call midway. The first to begin is the first to end."""
    begun, joined, ended = (threading.Event() for _ in range(3))
    with ThreadPoolExecutor(2) as pool:
        before = settings()
        # The second may have to wait its turn, so the first does not wait long for it.
        early = pool.submit(first, lambda: (begun.set(), joined.wait(0.3)))
        assert begun.wait(60)
        late = pool.submit(second, lambda: (joined.set(), ended.wait(60)))
        early.result()
        ended.set()
        late.result()
        assert settings() == before


def within(context):
    def run(pause):
        with context():
            pause()

    return run


class Pausing:
    def __init__(self, pause):
        self.pause = pause

    def definition(self):
        return {"pause": id(self)}

    def prepare(self):
        return lambda _: Outcome(example=self.pause())


def repeat(pause):
    run_repeat(Cell("scenario", "method", 1, Pausing(pause)), 0)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (within(figure_style), within(figure_style)),
        (within(quiet_arviz), within(quiet_arviz)),
        (within(figure_style), repeat),
        (within(engine_conditions), repeat),
        (within(engine_conditions), within(engine_conditions)),
    ],
)
def test_reports_checks_and_studies(first, second):
    assert_overlap_leaves_no_trace(first, second)


def test_pymc_models(monkeypatch):
    problem = ev.Problem("y ~ b*x", {"x": [1, 2, 3], "y": [2, 4.1, 6]}, sx=0, sy=0.1)
    ev.pymc_model(problem)
    here, add_parameters = threading.local(), model.add_parameters
    monkeypatch.setattr(model, "add_parameters", lambda *a: (here.pause(), add_parameters(*a))[1])

    def build(pause):
        here.pause = pause
        ev.pymc_model(problem)

    assert_overlap_leaves_no_trace(build, build)
