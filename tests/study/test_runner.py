"""The same seed gives the same estimates, however the work is shared out or cut short."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress

import psutil
import pytest
import xarray as xr

import eivppl as ev

pytestmark = pytest.mark.usefixtures("no_report")

METHOD = """
import dataclasses, os, pathlib, signal, time
import eivppl as ev

if os.environ.get("PAUSE"):
    os.getppid = lambda parent=os.getppid(): parent  # As on Windows, where it never changes.

class Jittered(ev.Naive):
    def run(self, problem, rng, progress):
        if (pause := os.environ.get("PAUSE")):
            time.sleep(float(pause))
        if (witness := os.environ.get("DIE_ON_THIRD_FIT")):
            with open(witness, "a") as file:
                file.write(".")
            if pathlib.Path(witness).read_text() == "...":
                os.kill(os.getpid(), signal.SIGKILL)
        fit = super().run(problem, rng, progress)
        return dataclasses.replace(fit, coordinates=fit.coordinates + rng.normal())
"""
SPEC = """
seed = 3
repeats = 30
methods = ["auto", "jittered_for_runner:Jittered"]
[designs.decay]
curve = "y ~ a*exp(-b*x)"
truth = { a = 2, b = 3 }
n = 20
population.x = { law = "uniform", low = 0, high = 1 }
sx = 0.05
sy = 0.1
fit = { population = "normal", scatter = false }
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runner")
    (folder / "jittered_for_runner.py").write_text(METHOD)
    (folder / "spec.toml").write_text(SPEC)
    return folder / "spec.toml"


@pytest.fixture
def assert_as_on_one_worker(path):
    expected = ev.run_study(path, path.parent / "one", workers=1).dataset
    assert expected["estimate"].notnull().all()
    names = ["estimate", "stderr", "lower", "upper"]
    return lambda results: xr.testing.assert_identical(results.dataset[names], expected[names])


def start(stack, *words):
    process = subprocess.Popen([sys.executable, "-m", *map(str, words)], stderr=subprocess.DEVNULL)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def saved(folder):
    address = f"file:{folder / 'repeats.sqlite'}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        return database.execute("SELECT count(*) FROM outcomes").fetchone()[0]
    return 0


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_two_workers(path, tmp_path, assert_as_on_one_worker):
    assert_as_on_one_worker(ev.run_study(path, tmp_path, workers=2))


def test_a_killed_run_resumes(path, tmp_path, monkeypatch, assert_as_on_one_worker):
    with ExitStack() as stack, monkeypatch.context() as patch:
        patch.setenv("PAUSE", "0.5")
        run = start(stack, "eivppl", "study", path, "-o", tmp_path, "--workers", 2)
        wait_for(lambda: saved(tmp_path) >= 5)
        workers = psutil.Process(run.pid).children()
    assert len(workers) >= 2
    wait_for(lambda: not any(map(is_alive, workers)))
    before, calls = saved(tmp_path), []
    assert 5 <= before < 60
    assert not (tmp_path / "results.nc").exists()
    results = ev.run_study(path, tmp_path, workers=1, progress=lambda *call: calls.append(call))
    assert calls[0] == (before, 60)
    assert_as_on_one_worker(results)


def test_a_dask_cluster_that_loses_a_worker(path, tmp_path, monkeypatch, assert_as_on_one_worker):
    from distributed import Client

    file = tmp_path / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    local += ["--scheduler-file", file]
    worker = ["dask", "worker", *local, "--nthreads", 1, "--no-nanny"]
    with ExitStack() as stack:
        start(stack, "dask", "scheduler", *local, "--port", 0)
        survivor = start(stack, *worker, "--local-directory", tmp_path)
        with monkeypatch.context() as patch:
            patch.setenv("DIE_ON_THIRD_FIT", str(tmp_path / "fits"))
            doomed = start(stack, *worker, "--local-directory", tmp_path)
        text = wait_for(
            lambda: file.exists() and file.read_text().endswith("}") and file.read_text()
        )
        address = json.loads(text)["address"]
        with Client(address) as client:
            client.wait_for_workers(2, timeout=120)
        results = ev.run_study(path, tmp_path / "out", scheduler=address)
        assert doomed.poll() == -9
        assert survivor.poll() is None
    assert_as_on_one_worker(results)
