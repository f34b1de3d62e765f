"""A study on a Dask cluster runs there, and ends clearly whatever becomes of the cluster."""

import os

import dask
import pytest
from distributed import LocalCluster

import eivppl as ev
from eivppl.study import cluster

pytestmark = pytest.mark.usefixtures("no_report")

METHOD = """
import os

class Fatal(ev.Naive):
    def run(self, problem, rng, progress):
        with open({witness!r}, "a") as file:
            print(os.getpid(), file=file)
        if problem.columns["x"][0] == {x!r}:
            os._exit(1)
        return super().run(problem, rng, progress)
"""


@pytest.fixture(autouse=True)
def impatient():
    settings = {"distributed.scheduler.allowed-failures": 0, "distributed.comm.timeouts.connect": 2}
    with dask.config.set(settings | {"distributed.deploy.lost-worker-timeout": "10m"}):
        yield


def one_thread(tmp_path, **options):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    return LocalCluster(n_workers=1, threads_per_worker=1, **local, **options)


def test_a_repeat_that_kills_its_worker_fails_alone(spec, module, tmp_path):
    x = float(ev.rerun_repeat(spec(), "line", "naive", 1).problem.columns["x"][0])
    witness = tmp_path / "processes"
    name = module(METHOD.format(witness=str(witness), x=x))
    with one_thread(tmp_path) as local:
        study = spec(methods=[f"{name}:Fatal"])
        results = ev.run_study(study, "out", scheduler=local.scheduler_address).dataset
    assert ["killed" in error for error in results["error"].values.ravel()] == [0, 1, 0, 0]
    assert results["estimate"].notnull().all("parameter").values.ravel().tolist() == [1, 0, 1, 1]
    assert str(os.getpid()) not in witness.read_text().split()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda local: local.sync(local.scheduler.close), "scheduler at .* was lost"),
        (lambda local: local.scale(0), "no workers left"),
    ],
)
def test_a_cluster_that_goes_away_loses_no_repeat(damage, message, spec, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 1)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    study, folder, saved, resumed = spec(repeats=60), tmp_path / "out", [], []

    def progress(done, total):
        saved.append(done)
        if done == 3:
            damage(local)

    in_process = one_thread(tmp_path, processes=False, protocol="tcp://")
    with in_process as local, pytest.raises(ev.FitError, match=message):
        ev.run_study(study, folder, scheduler=local.scheduler_address, progress=progress)
    ev.run_study(study, folder, workers=1, progress=lambda done, _: resumed.append(done))
    assert 3 <= resumed[0] == saved[-1] < resumed[-1] == 60
