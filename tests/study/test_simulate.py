from pathlib import Path

import numpy as np
import pytest
import xlsxwriter
from scipy import special, stats

import eivppl as ev
from eivppl.study.design import Design
from eivppl.study.simulate import Simulator

ROWS = 20_000
# Four standard errors of a mean, an sd or a correlation of standardised values.
CLOSE = 4 / ROWS**0.5


@pytest.fixture
def draw(spec):
    def simulate(**changes):
        design = Design.read(spec({"n": ROWS} | changes)["designs"]["line"])
        simulator = Simulator(design, 1, Path())
        sample = simulator.sample(simulator.stream("data"))
        return sample.table, sample.true_inputs["x"]

    return simulate


def assert_standard_normal(values):
    assert stats.kstest(values, "norm").pvalue > 1e-4


@pytest.mark.parametrize(
    ("law", "cdf"),
    [
        ({"law": "uniform", "low": 2, "high": 5}, stats.uniform(2, 3).cdf),
        ({"law": "grid", "low": 2, "high": 5}, stats.uniform(2, 3).cdf),
        ({"law": "exponential", "mean": 8}, stats.expon(scale=8).cdf),
        ({"law": "gamma", "shape": 3, "scale": 0.7}, stats.gamma(3, scale=0.7).cdf),
        ({"law": "lognormal", "median": 2, "log_sd": 0.5}, stats.lognorm(0.5, scale=2).cdf),
        (
            {"law": "mixture", "weights": [0.6, 0.4], "means": [-1, 2], "sds": [0.5, 1]},
            lambda x: 0.6 * stats.norm.cdf(x, -1, 0.5) + 0.4 * stats.norm.cdf(x, 2),
        ),
    ],
)
def test_true_inputs_follow_their_law(draw, law, cdf):
    assert stats.kstest(draw(population={"x": law})[1], cdf).pvalue > 1e-4


def test_noise_has_the_stated_size_and_correlation(draw):
    table, x = draw(rho=0.6)
    errors = (table["x"] - x) / 0.3, (table["y"] - 1 - 2 * x) / 0.5
    assert np.cov(errors) == pytest.approx(np.array([[1, 0.6], [0.6, 1]]), abs=1.5 * CLOSE)


def test_scatter_adds_to_sds_that_differ_by_row(draw):
    normal = {"law": "normal", "mean": 0, "sd": 1}
    table, x = draw(population={"x": normal, "s": "0.1 + abs(x)"}, sy="s", scatter=0.7)
    assert_standard_normal((table["y"] - 1 - 2 * x) / np.hypot(0.1 + np.abs(x), 0.7))


def test_set_points_are_recorded_as_set(draw):
    table, x = draw(sx="Berkson(0.3)")
    assert np.array_equal(table["x"], x)
    assert_standard_normal((table["y"] - 1 - 2 * x) / np.hypot(0.6, 0.5))


def test_replicates_are_independent_and_some_are_missing(draw):
    table, x = draw(replicates={"x": ["x1", "x2"]}, missing={"x2": 0.25})
    present = np.isfinite(table["x2"])
    assert "x" not in table
    assert present.mean() == pytest.approx(0.75, abs=CLOSE)
    assert_standard_normal((table["x1"] - x) / 0.3)
    assert_standard_normal((table["x1"] - table["x2"])[present] / 0.3 / 2**0.5)


def test_limits_replace_the_measurements_beyond_them(draw):
    table, _ = draw(censor={"y": {"below": 0, "above": 4}})
    measured = stats.norm(1, np.hypot(2, 0.5))
    for flag, threshold, share in [("<", 0, measured.cdf(0)), (">", 4, measured.sf(4))]:
        assert np.array_equal(table["y limit"] == flag, table["y"] == threshold)
        assert np.mean(table["y limit"] == flag) == pytest.approx(share, abs=CLOSE)


def test_a_binary_response_follows_the_true_input(draw):
    table, x = draw(response="binary", sy=None)
    assert np.mean((table["y"] - special.expit(1 + 2 * x)) * x) == pytest.approx(0, abs=CLOSE / 4)


def test_errors_shared_between_rows_are_shared(spec):
    matrix = 0.09 * (0.9 + 0.1 * np.eye(5))
    design = spec({"n": 5, "sx": None, "covariance": {"x": matrix.tolist()}})["designs"]["line"]
    simulator = Simulator(Design.read(design), 1, Path())
    samples = [simulator.sample(simulator.stream("data", repeat)) for repeat in range(200)]
    errors = np.array([sample.table["x"] - sample.true_inputs["x"] for sample in samples])
    assert np.corrcoef(errors.T)[0, 1:] == pytest.approx(0.9, abs=0.06)


def test_methods_share_data_whatever_they_assume(spec):
    methods = {"naive": {}, "odr": {"fit": {"sy": "unknown"}}}
    first, second, later = (
        ev.rerun_repeat(spec(methods=methods), "line", method, repeat).problem
        for method, repeat in [("naive", 2), ("odr", 2), ("naive", 3)]
    )
    assert "y" in first.sds
    assert "y" not in second.sds
    for name in "xy":
        assert np.array_equal(first.columns[name], second.columns[name])
        assert not np.isin(first.columns[name], later.columns[name]).any()


def test_a_study_from_a_fit_imitates_its_data():
    rng = np.random.default_rng(0)
    x, sx = rng.normal(5, 2, 400), rng.uniform(0.5, 1.5, 400)
    y = np.maximum(1 + 2 * x + rng.normal(0, 0.5, 400), 5)
    data = {"x": x + sx * rng.standard_normal(400), "y": y}
    data["x"][np.argmax(y)] = np.nan
    limit = np.where(y == 5, "upper", "")
    fit = ev.fit(lambda x, a, b: a + b * x, data, sx=sx, sy=0.5, limit=limit, population="normal")
    study = ev.study_from_fit(fit, ["auto"], repeats=3)
    again = ev.rerun_repeat(study, "your data", "auto", 0)
    assert again.problem.sds["x"] == pytest.approx(fit.problem.sds["x"])
    assert 0 < np.sum(again.problem.limits["y"] != 0) <= np.sum(y == 5)
    assert not np.isin(again.problem.columns["x"], fit.problem.columns["x"]).any()
    assert again.estimates["b"] == pytest.approx(fit.estimates["b"], abs=4 * fit.stderr["b"])
    assert again.stderr["b"] == pytest.approx(fit.stderr["b"], rel=0.25)


def test_a_design_can_imitate_a_file_with_replicates(spec, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 1, 300)
    columns = [*(x + rng.normal(0, 0.4, (2, 300))), 1 + 2 * x + rng.normal(0, 0.5, 300)]
    path = tmp_path / "mine.csv"
    np.savetxt(path, np.transpose(columns), delimiter=",", header="x1,x2,y", comments="")
    design = {"curve": "y ~ a + b*x", "data": str(path), "replicates": {"x": ["x1", "x2"]}}
    fit = ev.rerun_repeat(spec(designs={"mine": design}, methods=["auto"]), "mine", "auto", 0)
    for name, true in {"b": 2, "sx": 0.4, "sy": 0.5}.items():
        assert fit.estimates[name] == pytest.approx(true, abs=4 * 2**0.5 * fit.stderr[name])


def test_a_design_can_imitate_one_sheet_of_a_workbook(spec, tmp_path):
    rng, path = np.random.default_rng(0), str(tmp_path / "book.xlsx")
    with xlsxwriter.Workbook(path) as book:
        for name, rows in [("Pilot", 10), ("Main", 15)]:
            sheet = book.add_worksheet(name)
            sheet.write_column(0, 0, ["x", *range(rows)])
            sheet.write_column(0, 1, ["y", *rng.normal(np.arange(rows), 0.3)])
    design = {"curve": "y ~ a + b*x", "data": path, "sheet": "Main", "sx": 0.1, "sy": 0.3}
    fit = ev.fit(**design)
    for study in (spec(designs={"your data": design}, methods=["odr"]), ev.study_from_fit(fit)):
        assert ev.rerun_repeat(study, "your data", "odr", 0).problem.rows == 15
