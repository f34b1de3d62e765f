import numpy as np
import pytest
from scipy import stats

import eivppl as ev
from eivppl.report.selection import selection_findings

LINE, BENT, CUBIC = "y ~ a + b*x", "y ~ a + b*x + c*x**2", "y ~ a + b*x + c*x**2 + d*x**3"
NOISE = {"sx": 0.2, "sy": 0.3}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 1, 120)
    return {"x": rng.normal(true, 0.2), "y": rng.normal(1 + true + 0.5 * true**2, 0.3)}


def test_leave_one_out_tells_a_wrong_curve_from_a_needless_term(data, tmp_path):
    selection = ev.compare_curves([LINE, BENT, CUBIC], data, **NOISE, population="normal", seed=1)
    assert selection.criterion == "LOO"
    assert list(selection.scores)[-1] == LINE
    assert list(selection.table.index) == list(selection.scores)
    text = selection_findings(selection)[0]
    assert "cannot tell it from" in text
    assert f"Clearly worse in elpd: “{LINE}”" in text
    selection.to_html(tmp_path / "curves.html")
    assert "Choice of curve" in (tmp_path / "curves.html").read_text()


def test_leave_one_out_matches_the_closed_form_for_exact_inputs(data):
    selection = ev.compare_curves([BENT, CUBIC], data, sx=0, sy=0.5, scatter=False, seed=1)
    design = np.vander(data["x"], 3)
    hat = design @ np.linalg.pinv(design)
    kept = 1 - hat.diagonal()
    left_out = (data["y"] - hat @ data["y"]) / kept
    expected = stats.norm.logpdf(left_out, 0, 0.5 / np.sqrt(kept)).sum()
    # The Monte Carlo error is about √(parameters / draws) = 0.04.
    assert selection.scores[BENT].elpd == pytest.approx(expected, abs=0.2)


def test_scores_are_of_y_given_x(data):
    known = ev.FixedPopulation([0.0], [1.0])
    selection = ev.compare_curves(
        [LINE, BENT], data, sx=0.2, population=known, scatter=False, draws=0
    )
    score = selection.scores[LINE]
    a, b, sy = score.fit.estimates.values()
    reliability = 1 / (1 + 0.2**2)
    sd = np.sqrt(sy**2 + b**2 * (1 - reliability))
    expected = stats.norm.logpdf(data["y"], a + b * reliability * data["x"], sd).sum()
    assert score.log_likelihood == pytest.approx(expected, abs=1e-3)
    assert score.aic == pytest.approx(6 - 2 * expected, abs=1e-2)
    assert score.bic == pytest.approx(3 * np.log(120) - 2 * expected, abs=1e-2)
    assert (selection.criterion, selection.best) == ("AIC", BENT)


def test_curves_share_the_size_of_the_mixture():
    rng = np.random.default_rng(1)
    true = rng.choice([-0.8, 0.8], 200) + rng.normal(0, 0.15, 200)
    data = {"x": rng.normal(true, 0.9), "y": rng.normal(2 * true, 0.1)}
    curves, noise = [LINE, "y ~ a + 0*x"], {"sx": 0.9, "sy": 0.1}
    alone = [len(ev.fit(curve, data, **noise).population.weights) for curve in curves]
    assert alone[0] > alone[1]
    scores = ev.compare_curves(curves, data, **noise, draws=0).scores
    assert {len(score.fit.population.weights) for score in scores.values()} == {alone[0]}


def test_options_reach_the_curves_that_have_the_parameter(data):
    curves = {"line": LINE, "bent": BENT, "tangled": "y ~ a*b*x"}
    selection = ev.compare_curves(curves, data, **NOISE, fixed={"c": 0.5}, draws=0)
    assert selection.scores["bent"].fit.parameters == ("a", "b")
    assert "not identified" in selection.failures["tangled"]
    with pytest.raises(ev.InputError, match="cc"):
        ev.compare_curves(curves, data, **NOISE, fixed={"cc": 0.5})


def test_curves_that_would_use_other_rows_are_refused(data):
    with pytest.raises(ev.InputError, match="same inputs and outputs"):
        ev.compare_curves([LINE, "y ~ a + b*v"], data | {"v": data["x"] ** 2}, **NOISE)
    with pytest.raises(ev.InputError, match="two or more"):
        ev.compare_curves(LINE, data, **NOISE)


def test_stacking_weights_survive_a_row_that_every_curve_misses():
    rng = np.random.default_rng(0)
    x = np.linspace(-2, 2, 100)
    y = rng.normal(1 + x + 0.5 * x**2, 0.1)
    y[40] += 15
    selection = ev.compare_curves(
        [LINE, BENT], {"x": x, "y": y}, sx=0, sy=0.1, scatter=False, seed=1
    )
    line, bent = (selection.scores[label].loo.elpd_i.values for label in (LINE, BENT))
    assert max(line[40], bent[40]) < np.log(np.finfo(float).smallest_subnormal)
    grid = np.linspace(1e-9, 1 - 1e-9, 2001)[:, None]
    score = np.logaddexp(np.log(grid) + line, np.log1p(-grid) + bent).sum(axis=1)
    assert selection.scores[LINE].weight == pytest.approx(grid[score.argmax(), 0], abs=2e-3)
    assert selection.scores[LINE].difference == pytest.approx((line - bent).sum())


def test_curves_share_the_population_and_pay_for_their_own_noise():
    rng = np.random.default_rng(0)
    true = np.exp(rng.normal(3, 2, 80))
    data = {"x": rng.normal(true, 0.05), "y": rng.normal(np.log(true), 0.2)}
    data["y"][3] += 12
    curves, noise = ["y ~ a + b*log(x)", LINE], {"sx": 0.05, "sy": 0.2}
    right, wrong = ev.compare_curves(curves, data, **noise, draws=0).scores.values()
    assert right.fit.problem.curve.label == curves[0]
    assert right.fit.choices.scale == wrong.fit.choices.scale != {}
    assert right.fit.choices.components == wrong.fit.choices.components
    # The scatter counts, though the data show none.
    assert (list(right.fit.estimates), right.size) == (["a", "b", "wild_odds"], 4)


def test_a_curve_that_is_given_another_population_keeps_its_wild_rows():
    rng = np.random.default_rng(1)
    true = rng.choice([-0.8, 0.8], 200) + rng.normal(0, 0.15, 200)
    data = {"x": rng.normal(true, 0.9), "y": rng.normal(2 * true, 0.1)}
    data["y"][0] = 40
    selection = ev.compare_curves([LINE, "y ~ a + 0*x"], data, sx=0.9, sy=0.1, draws=0)
    for score in selection.scores.values():
        assert score.fit.choices.components == 2
        assert np.flatnonzero(score.fit.restored["wild"]).tolist() == [0]
    assert "wild rows" in str(selection)
