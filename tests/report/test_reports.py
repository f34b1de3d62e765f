import html
import re

import numpy as np
import pytest

import eivppl as ev
from eivppl.report import data_plots
from eivppl.report.comparison import comparison_page
from eivppl.report.figures import figure_style
from eivppl.report.fit import fit_page

ROWS = 80
rng = np.random.default_rng(0)
TRUE, V, NOISE = rng.uniform(0, 4, ROWS), rng.normal(size=ROWS), rng.normal(0, 0.3, ROWS)
X, Y = rng.normal(TRUE, 0.25), 1 + 2 * TRUE + NOISE
LINE = {"curve": "y ~ a + b*x", "data": {"x": X, "y": Y}, "sx": 0.25, "sy": 0.3}
LINE["population"] = "normal"

# Each kind of problem: how it differs from the line, and a pattern that its report must hold.
KINDS = {
    "limits": (
        {"data": {"x": X, "y": Y.clip(3)}, "limit": np.where(Y < 3, "upper", "")},
        "Triangles are limits",
    ),
    "binary": (
        {"data": {"x": X, "y": Y + rng.logistic(0, 1, ROWS) > 5}, "sy": None, "response": "binary"},
        "share of ones",
    ),
    "count": (
        {"data": {"x": X, "y": rng.poisson(np.exp(TRUE / 2))}, "sy": None, "response": "count"},
        "response='count'",
    ),
    "several": (
        {
            "curve": "y ~ a + b*x + c*v; w ~ d*x",
            "data": {"x": X, "v": V, "y": Y + V, "w": np.where(V > 1, np.nan, TRUE + NOISE[::-1])},
            "sx": {"x": 0.25, "v": 0},
        },
        r"y and w against x \(noisy\) and v \(exact\)",
    ),
    "outlier": (
        {
            "data": {"x": X, "y": Y + 8 * (np.arange(ROWS) == 6)},
            "response": ev.StudentT(4),
            "scatter": False,
        },
        r"outliers?: rows? 7\b",
    ),
    "unidentified": ({"curve": ev.Spline(knots=4)}, "These are points on the curve"),
    "exact": ({"sx": 0, "sy": None, "priors": "flat"}, "Every input is exact"),
    "no answer": ({"curve": "y ~ a*b*x"}, "a and b are not identified"),
}


def words(page):
    return html.unescape(re.sub(r"<style>.*</style>|<[^>]+>", " ", page.html(), flags=re.DOTALL))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_problem_has_a_report(kind):
    changes, expected = KINDS[kind]
    comparison = ev.compare(ev.Problem(**LINE | changes), ["naive", "odr", "quadrature"], seed=1)
    assert ("quadrature" in comparison.fits) == (kind != "no answer"), comparison
    text = words(comparison_page(comparison))
    assert re.search(expected, text)
    assert not re.search(r"\bnan\b", text)
    for reason in comparison.failures.values():
        assert reason in text


@pytest.fixture
def drawn(monkeypatch):
    """Return a function from a problem to the axes of its first panel, without curves."""
    monkeypatch.setattr(data_plots, "embed", lambda axes, description: axes)
    with figure_style():
        yield lambda problem: data_plots.curve_images(problem, {}, None, {})[0]


def test_limits_are_triangles_and_not_points(drawn):
    lines = {
        line.get_label(): line for line in drawn(ev.Problem(**LINE | KINDS["limits"][0])).lines
    }
    assert lines["upper limit on y"].get_marker() == "v"
    np.testing.assert_allclose(lines["upper limit on y"].get_xdata(), X[Y < 3])
    np.testing.assert_allclose(lines["data"].get_xdata(), X[Y >= 3])


def test_relative_and_asymmetric_bars_reach_as_far_as_stated(drawn):
    noise = {"sx": ev.Relative(0.1), "sy": ev.Asymmetric(0.2, 0.7)}
    axes = drawn(ev.Problem("y ~ a + b*x", {"x": X + 2, "y": Y}, **noise))
    across, upward = (np.array(bars.get_segments()) for bars in axes.collections)
    np.testing.assert_allclose(across[..., 0], np.outer(X + 2, np.exp([-0.1, 0.1])))
    np.testing.assert_allclose(upward[..., 1], np.add.outer(Y, [-0.2, 0.7]))


def test_a_fit_report_says_what_the_input_noise_did():
    data = {"x": np.random.default_rng(1).normal(TRUE, 0.8), "y": Y}
    fit = ev.fit("y ~ a + b*x", data, sx=0.8, sy=0.3, population="normal")
    slope = np.polyfit(data["x"], Y, 1)[0]
    text = words(fit_page(fit))
    assert f"would give b = {slope:.2f} instead of {fit.estimates['b']:.2f}" in text
    assert "too low" in text


def test_an_unfinished_fit_shows_its_chains_and_no_estimates():
    method = ev.SEM(max_iterations=30, min_iterations=0, tolerance=1e-6)
    with pytest.raises(ev.FitError) as failure:
        method.fit(ev.Problem(**LINE), seed=1)
    text = words(fit_page(failure.value.partial))
    assert "not converged" in text
    assert "Traces and running means" in text
    assert "±" not in text


def test_the_python_that_a_report_gives_reproduces_it():
    problem = ev.Problem(**LINE, priors={"a": ev.Normal(1, 2)}, bounds={"b": (0, None)})
    first = ev.compare(problem, {"mine": ev.SEM(draws=2)})
    code = comparison_page(first).sections[-1].blocks[0].text
    names = {"ev": ev, "data": LINE["data"]}
    exec(code.replace("ev.compare", "again = ev.compare"), names)
    assert names["again"].fits["mine"].estimates == first.fits["mine"].estimates


def test_a_report_does_not_grow_with_the_rows(tmp_path):
    rng = np.random.default_rng(2)
    true = rng.normal(size=100_000)
    data = {"x": rng.normal(true, 0.3), "y": rng.normal(true, 0.3)}
    ev.fit("y ~ a + b*x", data, sx=0.3, sy=0.3, population="normal").to_html(tmp_path / "a.html")
    assert (tmp_path / "a.html").stat().st_size < 1_000_000
