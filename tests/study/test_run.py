import csv
import errno
import shutil

import numpy as np
import pytest
import xarray as xr

import eivppl as ev
from eivppl.study.cells import Status

pytestmark = pytest.mark.usefixtures("no_report")

SHIFTED = """
    @dataclasses.dataclass(frozen=True)
    class Shifted(ev.Naive):
        by: float = 0.0

        def run(self, problem, rng, progress):
            fit = super().run(problem, rng, progress)
            return dataclasses.replace(fit, coordinates=fit.coordinates + shift(self.by))

    def shift(by):
        return by
"""


def run(spec, folder, **options):
    """Return the results, and how many fits it took."""
    calls = []
    results = ev.run_study(spec, folder, workers=1, progress=lambda *c: calls.append(c), **options)
    return results, max(len(calls) - 1, 0)


def test_files_hold_what_independent_least_squares_gives(spec, tmp_path):
    results, _ = run(spec(), tmp_path)
    saved = ev.load_results(tmp_path)
    xr.testing.assert_equal(saved, results.dataset)
    for repeat in range(4):
        data = ev.rerun_repeat(spec(), "line", "naive", repeat).problem.columns
        expected = np.polyfit(data["x"], data["y"], 1)[::-1]
        assert saved["estimate"].loc["line", "naive", repeat].values == pytest.approx(expected)
    with (tmp_path / "summary.csv").open() as file:
        rows = {(row["parameter"], row["measure"]): row for row in csv.DictReader(file)}
    bias = float(saved["estimate"].sel(parameter="b").mean()) - 2
    assert float(rows["b", "bias"]["value"]) == pytest.approx(bias)


def test_another_format_version_is_refused(tmp_path):
    xr.Dataset(attrs={"format_version": 99}).to_netcdf(tmp_path / "results.nc", engine="h5netcdf")
    with pytest.raises(ev.InputError, match="format version 99"):
        ev.load_results(tmp_path)


def test_more_repeats_and_another_method_run_only_what_is_new(spec, tmp_path):
    larger = spec(methods=["simex", "naive"], repeats=6)
    assert [run(s, tmp_path / "a")[1] for s in (spec(), spec(), larger)] == [4, 0, 8]
    run(larger, tmp_path / "b")
    extended, fresh = (ev.load_results(tmp_path / name)["estimate"] for name in "ab")
    xr.testing.assert_identical(extended, fresh)
    assert not list(tmp_path.glob("a/earlier*"))


def test_a_smaller_study_keeps_the_earlier_files(spec, tmp_path):
    run(spec(), tmp_path)
    assert run(spec(), tmp_path, repeats=2)[1] == 0
    assert ev.load_results(tmp_path).sizes["repeat"] == 2
    assert ev.load_results(tmp_path / "earlier-1").sizes["repeat"] == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"design": {"sx": 0.4}}, "design.sx was 0.3 and is now 0.4"),
        ({"seed": 2}, "seed was 1 and is now 2"),
        ({"methods": {"naive": {"method": "odr"}}}, "method was 'naive' and is now 'odr'"),
        ({"methods": {"naive": {"fit": {"sy": "unknown"}}}}, "method.fit was None"),
    ],
)
def test_a_changed_spec_is_refused_and_changes_nothing(spec, tmp_path, changes, message):
    run(spec(), tmp_path)
    before = (tmp_path / "results.nc").read_bytes()
    with pytest.raises(ev.InputError, match=message):
        run(spec(**changes), tmp_path)
    assert (tmp_path / "results.nc").read_bytes() == before
    assert run(spec(), tmp_path)[1] == 0


def test_a_users_method_takes_part_until_its_code_changes(spec, tmp_path, module):
    name = module(SHIFTED)
    mine = {"method": f"{name}:Shifted", "settings": {"by": 0.25}}
    study = spec(methods={"naive": {}, "mine": mine})
    summary = run(study, tmp_path)[0].summary
    assert summary.query("measure == 'estimate_difference'")["value"].tolist() == pytest.approx(
        [0.25, 0.25]
    )
    module(SHIFTED + "\n    # A comment, and a class that is not used.\n    class New: ...", name)
    assert run(study, tmp_path)[1] == 0
    module(SHIFTED.replace("return by", "return -by"), name)
    with pytest.raises(ev.InputError, match=f"code.{name}:Shifted was"):
        run(study, tmp_path)


def test_a_change_in_a_module_that_the_class_imports_is_noticed(spec, tmp_path, module):
    helper = module("STEP = 1")
    source = f"\n    from {helper} import STEP\n{SHIFTED}"
    name = module(source)
    run(spec(methods=[f"{name}:Shifted"]), tmp_path)
    module("STEP = 2", helper)
    module(source, name)
    with pytest.raises(ev.InputError, match="different spec"):
        run(spec(methods=[f"{name}:Shifted"]), tmp_path)


def test_a_users_sampler_runs_within_the_same_budget(spec, tmp_path, module):
    name = module("""
        class Repeated:
            def __init__(self, times):
                self.times = times

            def init(self, target, rng):
                return ev.OneStep().init(target, rng)

            def step(self, target, state, rng):
                for _ in range(self.times):
                    state, report = ev.OneStep().step(target, state, rng)
                return state, report
    """)
    methods = {
        "sem": {},
        "alone": {"method": f"{name}:Repeated", "settings": {"times": 2}},
        "inside": {
            "method": "sem",
            "settings": {"sampler": {"class": f"{name}:Repeated", "times": 2}},
        },
    }
    study = spec({"fit": {"population": "normal"}}, methods=methods, budget=50_000, repeats=1)
    results = run(study, tmp_path)[0].dataset
    assert (results["status"] == Status.DONE).all()
    assert (results["stopped_at_budget"] == 1).all()
    # The iteration that crosses the budget is finished.
    assert all(50_000 <= count < 75_000 for count in results["evaluations"].values.flat)
    estimate = results["estimate"].loc["line", :, 0, "b"].values
    assert estimate[0] != estimate[1] == estimate[2]


def test_failures_are_counted_and_can_be_rerun(spec, tmp_path, module):
    name = module("""
        class Moody(ev.Naive):
            def run(self, problem, rng, progress):
                if problem.columns["x"][0] > 0:
                    raise ZeroDivisionError("oops")
                return super().run(problem, rng, progress)
    """)
    study = spec(methods={"naive": {}, "moody": {"method": f"{name}:Moody"}}, repeats=12)
    results, _ = run(study, tmp_path)
    first = [ev.rerun_repeat(study, "line", "naive", r).problem.columns["x"][0] for r in range(12)]
    failed = np.array(first) > 0
    moody = results.dataset.sel(scenario="line", estimator="moody")
    assert np.array_equal(moody["status"] == Status.FAILED, failed)
    assert set(moody["error"].values[failed]) == {"ZeroDivisionError: oops"}
    rate = results.summary.query("method == 'moody' and measure == 'failure_rate'")["value"]
    assert rate.item() == failed.mean() > 0
    with pytest.raises(ZeroDivisionError):
        ev.rerun_repeat(study, "line", "moody", int(np.argmax(failed)))
    assert run(study, tmp_path)[1] == 0


def test_another_curve_is_scored_on_its_error_alone(spec, tmp_path):
    grid = {"x": {"law": "grid", "low": -1, "high": 1}}
    design = {"curve": "y ~ x**2", "truth": None, "n": 500, "population": grid, "sx": 0, "sy": 1e-3}
    results, _ = run(spec(design | {"fit": {"curve": "y ~ a + b*x"}}, repeats=2), tmp_path)
    assert results.dataset.sizes["parameter"] == 0
    # The best line is the constant 1/3, which misses x² by √(4/45).
    assert results.dataset["curve_error"].values == pytest.approx((4 / 45) ** 0.5, rel=0.08)


def test_a_flexible_curve_is_named_as_text(spec, tmp_path):
    design = {"n": 200, "sx": 0.01, "sy": 0.01, "fit": {"curve": "Spline()"}}
    results, _ = run(spec(design, repeats=1), tmp_path)
    assert results.dataset["curve_error"].item() < 0.02


def test_predictions_are_scored_against_a_new_row(spec, tmp_path):
    design = {"predict": True, "derived": {"ratio": "a/b"}, "fit": {"population": "normal"}}
    results = run(spec(design, methods=["auto"], repeats=3), tmp_path)[0].dataset.squeeze()
    truth = results["truth"].to_pandas()
    assert truth["ratio"].tolist() == [0.5] * 3
    assert truth["true input"].nunique() == 3
    for curve in ("curve at a true input", "curve at a reading"):
        assert truth[curve].tolist() == pytest.approx((1 + 2 * truth["true input"]).tolist())
    assert (abs(results["estimate"] - results["truth"]) < results["upper"] - results["lower"]).all()


def test_names_stay_text_in_the_summary(spec, tmp_path):
    study = spec(methods={"@SUM(1)": {"method": "naive"}})
    study["designs"] = {"=1+1": study["designs"]["line"]}
    run(study, tmp_path)
    with (tmp_path / "summary.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {(row["scenario"], row["method"]) for row in rows} == {("'=1+1", "'@SUM(1)")}
    assert min(float(row["value"]) for row in rows) < 0


@pytest.mark.parametrize("obstacle", ["out", "out/report.html/file", "out/repeats.sqlite"])
def test_an_unusable_folder_is_reported_before_any_work(spec, tmp_path, obstacle):
    (tmp_path / obstacle).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / obstacle).write_text("something else")
    with pytest.raises(ev.InputError, match="Cannot"):
        ev.run_study(spec(), tmp_path / "out", progress=lambda *_: pytest.fail("work began"))
    assert (tmp_path / obstacle).read_text() == "something else"


def test_an_interrupted_run_leaves_the_earlier_files_and_resumes(spec, tmp_path):
    run(spec(), tmp_path)
    before = (tmp_path / "summary.csv").read_bytes()

    def interrupt(done, _):
        if done == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ev.run_study(spec(repeats=10), tmp_path, workers=1, progress=interrupt)
    assert (tmp_path / "summary.csv").read_bytes() == before
    assert ev.load_results(tmp_path).sizes["repeat"] == 4
    assert run(spec(repeats=10), tmp_path)[1] == 3


def test_files_of_unknown_origin_survive_a_full_disk_and_the_next_run(spec, tmp_path, monkeypatch):
    def full(source, target):
        target.write_text("on")
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "summary.csv").write_text("only copy")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copy2", full)
        with pytest.raises(ev.InputError, match="No space"):
            run(spec(), tmp_path)
    run(spec(), tmp_path)
    assert [path.read_text() for path in tmp_path.glob("earlier-*/*")] == ["only copy"]
