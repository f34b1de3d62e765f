import math
import re

import pandas as pd
import pytest
from scipy import stats

import eivppl as ev
from eivppl.report.study_findings import claim_finding, coverage_findings, reference_findings
from eivppl.study.claims import Claim
from eivppl.study.measures import Measure
from eivppl.study.monte_carlo import interval

NAME = "<script>$x$"


def summary(*rows):
    """Each row is a method, measure, value, Monte Carlo error and number of repeats."""
    table = pd.DataFrame(rows, columns=["method", "measure", "value", "mcse", "repeats"])
    return table.assign(scenario="line", parameter="b", reference="")


@pytest.mark.parametrize(
    ("measure", "value", "mcse", "repeats", "verdict"),
    [
        ("coverage", 0.95, 0.007, 1000, "Borne out"),
        ("coverage", 0.95, 0.022, 100, "Inconclusive"),
        ("rmse", 0.95, 0.02, 100, "Inconclusive"),
        ("rmse", 0.95, 0.005, 100, "Borne out"),
        ("bias", 0.95, float("nan"), 1, "Inconclusive"),
        ("median_evaluations", 0.95, 0.0, 5, "Inconclusive"),
        ("median_evaluations", 0.95, 0.0, 6, "Borne out"),
        ("coverage", 0.92, 0.009, 1000, "Inconclusive"),
        ("coverage", 0.90, 0.009, 1000, "Contradicted"),
        ("coverage", 1.0, 0.0, 20, "Inconclusive"),
        ("coverage", 1.0, 0.0, 200, "Contradicted"),
        ("rmse", 1.0, 0.01, 3, "Inconclusive"),
        ("rmse", 1.0, 0.01, 100, "Contradicted"),
    ],
)
def test_a_claims_verdict_allows_for_monte_carlo_error(measure, value, mcse, repeats, verdict):
    claim = Claim(text="It works.", measure=measure, at_least=0.93, at_most=0.97, methods=["a"])
    rows = summary(("a, draws=1", measure, value, mcse, repeats), ("ab", measure, 0, 0.001, 1000))
    assert claim_finding(claim, rows).startswith(f"{verdict}: “It works.”")


def test_an_inconclusive_claim_says_how_many_repeats_it_needs():
    claim = Claim(text="It covers.", measure="coverage", at_least=0.99)
    needed = math.ceil(stats.norm.logcdf(-2) / math.log(0.99))
    text = claim_finding(claim, summary(("a", "coverage", 1.0, 0.0, 3)))
    assert text.startswith("Inconclusive")
    assert f"{needed} repeats would bear it out" in text
    assert claim_finding(claim, summary(("a", "coverage", 1.0, 0.0, needed))).startswith("Borne")


def test_a_rates_interval_is_clopper_and_pearsons():
    expected = stats.binomtest(37, 40).proportion_ci(1 - 2 * stats.norm.cdf(-2))
    assert interval(Measure(37 / 40, 0.04, 40), "coverage") == pytest.approx(expected)


@pytest.mark.parametrize(("repeats", "verdict"), [(3, "Inconclusive"), (300, "Borne out")])
def test_a_few_equal_outcomes_do_not_show_equal_coverage(repeats, verdict):
    claim = Claim(text="Alike.", measure="coverage_difference", at_least=-0.02, at_most=0.02)
    rows = summary(("a", "coverage_difference", 0.0, 0.0, repeats))
    assert claim_finding(claim, rows).startswith(verdict)


@pytest.mark.parametrize(("failures", "methods"), [(1.0, []), (0.0, ["a", "b"])])
def test_a_claim_is_not_borne_out_for_a_method_without_a_figure(failures, methods):
    claim = Claim(text="Both cover.", measure="coverage", at_least=0.9, methods=methods)
    rows = summary(("a", "coverage", 0.95, 0.007, 1000), ("b", "failure_rate", failures, 0, 1000))
    assert re.match("Inconclusive.*no figure for b", claim_finding(claim, rows))


def test_agreement_with_the_reference_allows_for_monte_carlo_error():
    rows = summary(("near", "distance", 0.2, 0.01, 200), ("lucky", "distance", 0.2, 0.05, 3))
    assert reference_findings(rows, "auto")[0].endswith("for near (0.20).")


def test_findings_sort_methods_by_their_coverage():
    sound, short, wide, untried = coverage_findings(
        summary(
            ("honest", "coverage", 0.945, 0.007, 1000),
            ("narrow", "coverage", 0.6, 0.02, 1000),
            ("timid", "coverage", 0.999, 0.001, 1000),
            ("slow", "coverage", 1.0, 0, 3),
        ),
        0.95,
    )
    assert sound.endswith("for honest (94.5% over 1,000 repeats).")
    assert short.endswith("too rarely for narrow (60% for b in line).")
    assert "timid" in wide
    assert "slow" in untried


def test_findings_say_where_the_reference_loses():
    rows = summary(("rival", "rmse_ratio", 0.7, 0.03, 200), ("lucky", "rmse_ratio", 0.7, 0.2, 200))
    assert reference_findings(rows, "auto") == [
        "auto is beaten in RMSE by rival (0.70 times for b in line)."
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    design = {
        "curve": "y ~ a + b*x",
        "truth": {"a": 1, "b": 2},
        "n": 200,
        "population": {"x": {"law": "normal", "mean": 0, "sd": 1}},
        "sx": 0.5,
        "sy": 0.5,
        "fit": {"population": "normal", "scatter": False},
    }
    censored = design | {"censor": {"x": {"below": -1}}, "repeats": 2}
    spec = {
        "title": NAME,
        "seed": 1,
        "repeats": 30,
        "show": ["sem"],
        "designs": {"line": design | {"factors": {"sx": [0.01, 0.5]}}, NAME: censored},
        "methods": {"auto": {}, "naive": {}, "sem": {"repeats": 1, "designs": ["line"]}},
    }
    folder = tmp_path_factory.mktemp("study")
    ev.run_study(spec, folder, workers=1, figures="svg")
    return folder


def test_the_report_opens_with_what_the_study_found(folder):
    findings = re.search(r'class="lead">(.*?)</ul>', (folder / "report.html").read_text(), re.S)[1]
    assert (
        "too rarely for naive (in 1 of 2 scenarios, reaching 0% for b in line, sx=0.5)" in findings
    )
    assert re.search(r"Bias is clearly above .* for naive \(in 1 of 2 scenarios, −", findings)
    assert "2 of 126 fits failed or were refused: naive (2 of 62, all in &lt;script" in findings


def test_every_figure_is_exported(folder):
    files = list((folder / "figures").iterdir())
    assert len(files) == (folder / "report.html").read_text().count("<img ")
    assert {file.name.split("-")[0] for file in files} >= {
        "coverage",
        "bias",
        "zip",
        "cost",
        "trace",
    }
    assert all("<svg" in file.read_text() for file in files)


def test_the_page_stands_alone_on_a_phone_and_names_stay_text(folder, open_report):
    page, requests = open_report(folder / "report.html", width=390)
    assert not requests
    assert page.locator("script").count() == 0
    assert page.locator("h1").inner_text() == NAME
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
