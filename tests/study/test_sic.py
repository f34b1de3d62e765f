import numpy as np
import pytest

import eivppl as ev
from eivppl import ridge
from eivppl.study.cells import stream
from eivppl.study.planning import read_study

DESIGN = {
    "curve": "sin(x)/x",
    "population": {"law": "uniform", "low": -3.0, "high": 3.0},
    "sy": 0.05,
    "factors": {"sx": [0.0, 0.4]},
}
SPEC = {
    "kind": "sic",
    "seed": 1,
    "repeats": 60,
    "ridges": {"low": 1e-3, "high": 1.0, "count": 4},
    "designs": {"sinc": DESIGN},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sic")
    return ev.run_study(SPEC, folder, workers=1), folder


def test_a_repeat_holds_what_the_public_functions_give(study):
    rng, ridges = stream(1, "data", 3), [1e-3, 1e-2, 1e-1, 1.0]
    true = rng.uniform(-3, 3, 25)
    x, y = (
        true + 0.4 * rng.standard_normal(25),
        np.sin(true) / true + 0.05 * rng.standard_normal(25),
    )
    kernel, scores = ridge.kernel_matrix(x), ev.sic(x, y, ridges, sy=0.05, sx=0.4)
    matrices = [ridge.ridge_matrix(x, value) for value in ridges]
    errors = [ridge.generalisation_error(kernel, m, y, np.sin(x) / x, 0) for m in matrices]
    own = study[0].dataset.sel(scenario="sinc, sx=0.4", estimator="corrected-sic", repeat=3)
    np.testing.assert_allclose(own["estimate"], scores)
    np.testing.assert_allclose(own["truth"], errors)
    assert own["regret"] == pytest.approx(errors[scores.argmin()] - min(errors))


def test_the_report_states_the_bias_that_the_summary_holds(study):
    results, folder = study
    rows = results.summary.query("measure == 'bias' and method == 'sic'").set_index("scenario")
    largest = rows.loc["sinc, sx=0.4", "value"].min()
    assert largest < -0.5
    html = (folder / "report.html").read_text(encoding="utf-8")
    assert f"from −{-largest:#.2g} (sinc, sx=0.4)" in html
    assert "Without input noise SIC shows no bias" in html


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"criteria": ["aic"]}, "criteria.0"),
        ({"ridges": {"low": 1.0, "high": 0.1}}, "at least twice low"),
        ({"designs": {"a": DESIGN | {"curve": "log(x)"}}}, "designs.a: log.x. is undefined"),
        ({"designs": {"a": DESIGN | {"curve": "b*x"}}}, "designs.a"),
        ({"designs": {"a": DESIGN | {"population": DESIGN["population"] | {"plus": "1"}}}}, "law"),
        ({"designs": {"a": DESIGN | {"factors": {"sx": [-1.0]}}}}, "designs.a: sx"),
    ],
)
def test_a_mistake_is_reported_with_its_key(changes, message):
    with pytest.raises(ev.InputError, match=message):
        read_study(SPEC | changes)
