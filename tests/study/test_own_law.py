"""A study whose noise law is the user's own."""

import numpy as np
import pytest
from scipy import stats

import eivppl as ev
from eivppl.study.cells import Status

LOGISTIC = """
    from scipy.special import log_expit, logit

    class Logistic(ev.NoiseLaw):
        def __init__(self, width=1):
            self.width = width

        def logpdf(self, error):
            return self.logcdf(error) + self.logcdf(-error) - np.log(self.width)

        def logcdf(self, error):
            return log_expit(error / self.width)

        def ppf(self, share):
            return self.width * logit(share)
"""
pytestmark = pytest.mark.usefixtures("no_report")


def test_a_law_makes_the_data_and_is_fitted_until_its_code_changes(spec, module, tmp_path):
    name = module(LOGISTIC)
    design = {"response": f"{name}:Logistic", "predict": True, "fit": {"population": "normal"}}
    study = spec(design, methods={"auto": {}, "odr": {"fit": {"response": "normal"}}}, repeats=20)
    results = ev.run_study(study, tmp_path / "out", workers=1).dataset
    assert (results["status"] == Status.DONE).all()
    own = results.sel(estimator="auto", parameter=["a", "b"])
    scores = (own["estimate"] - own["truth"]) / own["stderr"]
    assert (abs(scores.mean("repeat")) < 4 / np.sqrt(20)).all()
    module(LOGISTIC.replace("width=1", "width=2"), name)
    with pytest.raises(ev.InputError, match=f"code.{name}:Logistic was"):
        ev.run_study(study, tmp_path / "out", workers=1)


def test_a_law_with_settings_is_what_the_errors_follow(spec, module):
    response = {"class": f"{module(LOGISTIC)}:Logistic", "width": 3}
    study = spec({"response": response, "n": 20_000, "sx": 0}, methods=["auto"])
    fit = ev.rerun_repeat(study, "line", "auto", 0)
    x, y = fit.problem.columns.values()
    assert stats.kstest(y - 1 - 2 * x, stats.logistic(0, 3 * 0.5).cdf).pvalue > 0.001
    assert fit.problem.response.width == 3


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ("{}:Missing", "Cannot import"),
        ("{}:logit", "not a subclass of eivppl.NoiseLaw"),
        ("eivppl:NoiseLaw", "cannot be made.*logpdf"),
    ],
)
def test_what_is_no_law_is_refused(spec, module, response, message):
    with pytest.raises(ev.InputError, match=message):
        ev.rerun_repeat(spec({"response": response.format(module(LOGISTIC))}), "line", "naive", 0)
