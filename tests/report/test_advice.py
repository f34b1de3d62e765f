"""A report says first what is wrong, and advises only what can be done."""

import re
from dataclasses import replace

import numpy as np
import pytest

import eivppl as ev
from eivppl.report.estimates import findings, method_table, remarks
from eivppl.report.fit import fit_page

LINE = "y ~ a + b*x"
X = np.arange(12.0)
Y = 1 + 2 * X + np.tile([1, -1, -1, 1], 3)


def test_a_misfit_leads_the_findings_with_advice_that_works():
    fit = ev.fit(LINE, {"x": X, "y": Y}, sx=0, sy=0.1, method="odr")
    first, *rest = fit_page(fit).sections[0].blocks[0].items
    assert "reduced chi-square is 120 on 10 degrees" in first
    assert "The default method estimates the excess" in first
    assert 'the default method with response="student-t"' in " ".join(rest)
    assert ev.fit(LINE, {"x": X, "y": Y}, sx=0, sy=0.1, scatter=True).estimates["scatter"] > 0.9


def test_a_good_fit_leads_with_its_answer():
    comparison = ev.compare(ev.Problem(LINE, {"x": X, "y": Y}, sx=0, sy=1), "odr")
    assert findings(comparison)[0].startswith("The fit by odr gives")


@pytest.mark.parametrize(
    ("noise", "refused"),
    [
        ({"covariance": {"y": 0.01 * np.eye(12)}}, "Student|student|scatter=True"),
        ({"sy": ev.Asymmetric(0.1, 0.11)}, "Student|student"),
    ],
)
def test_what_no_method_accepts_is_not_advised(noise, refused):
    comparison = ev.compare(ev.Problem(LINE, {"x": X, "y": Y}, sx=0, **noise), "odr")
    text = " ".join([*findings(comparison), *remarks(comparison.fits["odr"])])
    assert "outliers" in text
    assert not re.search(refused, text)


class Told(ev.Naive):
    """Has no estimate of sx."""

    def run(self, problem, rng, progress):
        return replace(super().run(problem.with_options(sx=0.3), rng, progress), problem=problem)


def test_a_method_may_lack_a_quantity_that_the_reference_has(tmp_path):
    problem = ev.Problem(LINE, {"x": X, "y": Y}, sx=ev.GammaPrecision(0.3), sy=1)
    comparison = ev.compare(problem, ["quadrature", Told()], seed=1)
    table = method_table(comparison)
    assert table.rows[1][table.header.index("sx")] == "–"
    comparison.to_html(tmp_path / "report.html")
