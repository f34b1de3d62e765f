import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import eivppl as ev
from eivppl.sklearn import EIVRegressor


def line(rows=1000):
    rng = np.random.default_rng(0)
    true = rng.normal(0, 1, rows)
    return (true + rng.normal(0, 0.7, rows))[:, None], 1 + 2 * true + rng.normal(0, 0.3, rows)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_check_estimator():
    check_estimator(EIVRegressor(sx=0.01))


def test_a_pipeline_recovers_the_slope_that_noise_would_flatten():
    x, y = line()
    pipeline = make_pipeline(StandardScaler(with_std=False), EIVRegressor(sx=0.7)).fit(x, y)
    low, high = pipeline.predict([[0.0], [1.0]])
    assert high - low == pytest.approx(2, abs=3 * pipeline[-1].fit_.stderr["b0"])
    assert high - low > 1.3 * np.polyfit(x[:, 0], y, 1)[0]


def test_measured_inputs_score_better_on_noisy_rows():
    x, y = line(300)
    scores = [
        cross_val_score(EIVRegressor(sx=0.7, sy=0.3, inputs=inputs), x, y, cv=3).mean()
        for inputs in ("true", "measured")
    ]
    assert scores[1] > scores[0] + 0.05


def test_it_gives_what_fit_gives_for_named_columns():
    x, y = line(100)
    frame, sx = pd.DataFrame({"dose": x[:, 0], "age": np.arange(100.0)}), {"dose": 0.7, "age": 0}
    curve = "y ~ a + b*dose + c*age"
    model = EIVRegressor(curve, sx=[0.7, 0], options={"population": "normal"}).fit(frame, y)
    direct = ev.fit(curve, frame.assign(y=y), sx=sx, population="normal")
    assert model.fit_.estimates == pytest.approx(direct.estimates)


def test_a_spline_works_after_a_transform():
    x, y = line(200)
    steps = (
        FunctionTransformer(lambda x: np.multiply(x, 10)),
        EIVRegressor(ev.Spline(4), sx=7.0, sy=0.3),
    )
    np.testing.assert_allclose(
        make_pipeline(*steps).fit(x, y).predict([[0], [1]]), [1, 3], atol=0.4
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "sx must give"), ({"sx": [1, 2]}, "sx must give"), ({"inputs": "x"}, "inputs must be")],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ev.InputError, match=message):
        EIVRegressor(**settings).fit(*line(20))


@pytest.mark.parametrize(
    "names", [("b1", "b2", "intercept"), ("y", "B0", "intercep"), ("a`b", "c  d", "c d")]
)
def test_the_default_curve_does_not_depend_on_the_features_names(names):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 3))
    y = 1 + x @ [2, -3, 4] + rng.normal(0, 0.1, 60)
    frame, design = pd.DataFrame(x, columns=names), np.c_[np.ones(60), x]
    model = EIVRegressor(sx=dict.fromkeys(names, 0), method="naive").fit(frame, y)
    expected = dict(
        zip(["intercept", "b0", "b1", "b2"], np.linalg.lstsq(design, y)[0], strict=True)
    )
    assert {name: model.fit_.estimates[name] for name in expected} == pytest.approx(expected)
    np.testing.assert_allclose(model.predict(frame), design @ list(expected.values()))


def test_one_sd_formula_serves_each_input():
    rng = np.random.default_rng(0)
    true = rng.uniform(1, 5, (60, 2))
    x, y = rng.normal(true, 0.05 * true), rng.normal(true @ [1, 2], 0.2)
    options = {"sy": ev.Sd("s"), "method": "odr"}
    model = EIVRegressor(sx=ev.Sd("0.05*x"), options={"adapt": False}, **options).fit(x, y)
    sx = {"u": ev.Sd("0.05*u"), "v": ev.Sd("0.05*v")}
    fit = ev.fit("y ~ a + b*u + c*v", {"u": x[:, 0], "v": x[:, 1], "y": y}, sx=sx, **options)
    assert list(model.fit_.estimates.values()) == pytest.approx(list(fit.estimates.values()))
