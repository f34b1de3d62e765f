import numpy as np
import pytest
from numpy.testing import assert_allclose

import eivppl as ev
from eivppl.report import data_plots
from eivppl.report.figures import new_axes
from eivppl.report.input_axis import evenly, scale_input_axis


def test_the_report_states_formulas_and_choices(tmp_path):
    rng = np.random.default_rng(0)
    true = np.exp(rng.normal(3, 2, 60))
    x, y = rng.normal(true, 0.05 * true), rng.normal(9 + np.log(true), 0.02 * (9 + np.log(true)))
    y[5] += 15
    fit = ev.fit("y ~ a + b*log(x)", {"x": x, "y": y}, sx=0.05 * x, sy=ev.Sd("cv*y"))
    fit.to_html(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    for words in (
        *("sd = 0.05*abs(x), at the true value", "sd = cv*y, at the true values, with cv = 0.0"),
        *("heavy tails for wild rows", "Crosses are wild rows", "on the scale of"),
        "as estimated for y",
    ):
        assert words in text
    assert "count in full" not in text
    assert "adapt=True" not in text
    assert_allclose(data_plots.error_bars(fit.problem, fit)["y"], [fit.estimates["cv"] * y] * 2)


@pytest.mark.parametrize(
    ("x", "scale"),
    [
        (np.linspace(0, 5, 20), "linear"),
        (np.geomspace(0.01, 100, 20), "log"),
        (np.geomspace(1, 1e5, 20) - 3, "asinh"),
    ],
)
def test_an_input_that_spans_decades_gets_a_log_axis(x, scale):
    axes = new_axes()
    scale_input_axis(axes, ev.Problem("y ~ a*x", {"x": x, "y": x}, sx=0, sy=1), "x", None)
    assert axes.get_xscale() == scale
    assert evenly(axes, x, 21)[10] == pytest.approx(np.median(x), rel=0.6)
