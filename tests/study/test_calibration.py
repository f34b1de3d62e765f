import pytest

import eivppl as ev
from eivppl.study.calibration import calibrated

FIT = {
    "population": "normal",
    "scatter": False,
    "priors": {"a": "Normal(0, 1)", "b": "Normal(1, 0.5)"},
}


def test_an_overconfident_method_fails_where_the_honest_one_passes(spec, tmp_path, module):
    name = module("""
        class Overconfident(ev.Quadrature):
            def run(self, problem, rng, progress):
                fit = super().run(problem, rng, progress)
                return dataclasses.replace(fit, draws=(fit.draws + fit.coordinates) / 2)
    """)
    settings = {"draws": 200}
    methods = {
        "quadrature": {"settings": settings},
        "overconfident": {"method": f"{name}:Overconfident", "settings": settings},
        "odr": {"repeats": 1},
    }
    study = spec({"fit": FIT, "n": 20}, kind="calibration", methods=methods, repeats=50)
    results = ev.run_study(study, tmp_path, workers=1)
    assert calibrated(results.summary)["line"].to_dict() == {
        "quadrature": True,
        "overconfident": False,
    }
    assert "no posterior draws" in results.dataset["error"].loc["line", "odr", 0].item()
    page = (tmp_path / "report.html").read_text()
    assert "quadrature passes on line" in page
    assert "overconfident is miscalibrated on line" in page


def test_every_repeat_has_the_priors_that_were_fixed_beforehand(spec):
    study = spec({"fit": {"priors": FIT["priors"]}}, kind="calibration", methods=["auto"])
    first, second = (ev.rerun_repeat(study, "line", "auto", repeat) for repeat in (0, 1))
    assert first.estimates != second.estimates
    assert first.resolved.options == second.resolved.options


@pytest.mark.parametrize("fit", [{"priors": "flat"}, {"population": "flat"}])
def test_flat_priors_are_refused(spec, tmp_path, fit):
    with pytest.raises(ev.InputError, match="none of them may be flat"):
        ev.run_study(spec({"fit": fit}, kind="calibration"), tmp_path)
