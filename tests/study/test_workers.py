"""A study's workers keep to one core, and their compiling is neither timed nor told twice."""

import itertools

import pytest
from distributed import LocalCluster

import eivppl as ev
from eivppl.numerics import compiled

pytestmark = pytest.mark.usefixtures("no_report")

ON_ONE_CORE = """
import os
from unittest import mock
from eivppl.numerics import threads

class Counting(ev.Naive):
    def run(self, problem, rng, progress):
        with mock.patch.dict(os.environ, OMP_NUM_THREADS=""):
            with mock.patch.object(threads, "_available", lambda: 8):
                assert threads.cores() == 1
        return super().run(problem, rng, progress)
"""
COMPILING = """
from eivppl.numerics.compiled import kernel

@kernel
def doubled(x):
    return 2 * x

class Compiling(ev.Naive):
    def run(self, problem, rng, progress):
        doubled(1.0)
        return super().run(problem, rng, progress)
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_local_workers_keep_to_one_core(spec, module, workers):
    study = spec(methods=[f"{module(ON_ONE_CORE)}:Counting"])
    assert ev.run_study(study, "out", workers=workers).dataset["estimate"].notnull().all()


def test_dask_workers_keep_to_one_core(spec, module, tmp_path):
    study = spec(methods=[f"{module(ON_ONE_CORE)}:Counting"])
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        results = ev.run_study(study, "out", scheduler=cluster.scheduler_address)
    assert results.dataset["estimate"].notnull().all()


def test_compiling_is_announced_once_and_by_the_parent(spec, module, capfd, monkeypatch):
    told = []
    monkeypatch.setattr("eivppl.study.runner.announce", told.append)
    ev.run_study(spec(methods=[f"{module(COMPILING)}:Compiling"]), "out", workers=2)
    assert compiled.NOTICE not in capfd.readouterr().err
    compiled.announce.cache_clear()
    for notice in told * 2:
        compiled.announce(notice)
    assert capfd.readouterr().err.count(compiled.NOTICE) == 1


def test_compiling_is_not_timed(spec, module, monkeypatch):
    from numba.core import event

    # A clock that nothing but compiling moves.
    now, hours = [0], itertools.count(3600, 3600)
    monkeypatch.setattr(compiled.time, "process_time", lambda: now[0])
    monkeypatch.setattr(compiled, "_preparing", compiled._preparing.copy())

    class Slow(event.Listener):
        def on_start(self, _):
            now[0] = next(hours)

        on_end = on_start

    with event.install_listener("numba:compile", Slow()):
        results = ev.run_study(spec(methods=[f"{module(COMPILING)}:Compiling"]), "out", workers=1)
    assert now[0] > 0
    assert abs(results.dataset["seconds"]).max() < 1e-6
