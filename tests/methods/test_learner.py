"""SEM around a regressor, against the truth and against the same curve as a formula."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

import eivppl as ev


class Parabola:
    """A regressor that owes nothing to scikit-learn."""

    def fit(self, x, y):
        self.coefficients = np.polyfit(x[:, 0], y, 2)

    def predict(self, x):
        return np.polyval(self.coefficients, x[:, 0])


def sample(curve, rows=400, sx=0.5, sy=0.4):
    rng = np.random.default_rng(0)
    true = rng.normal(0, 1, rows)
    return {"x": true + sx * rng.normal(size=rows), "y": curve(true) + sy * rng.normal(size=rows)}


@pytest.mark.parametrize("sy", [0.4, None])
@pytest.mark.parametrize(
    ("sampler", "iterations"),
    [(ev.OneStep("paper"), 600), (ev.OneStep(), 160), (ev.AcceptReject(), 160)],
)
def test_it_reaches_the_mode_of_the_same_curve(sampler, iterations, sy):
    data, grid = sample(lambda x: x + 0.5 * x**2), np.linspace(-1.5, 1.5, 5)
    noise = {"sx": 0.5, "sy": sy, "population": "normal"}
    exact = ev.fit("y ~ a + b*x + c*x**2", data, scatter=False, **noise)
    fit = ev.fit_learner(
        Parabola(),
        data,
        sampler=sampler,
        chains=2,
        draws=3,
        folds=1,
        iterations=iterations,
        seed=1,
        **noise,
    )
    curve = exact.predict(grid)
    naive = np.polyval(np.polyfit(data["x"], data["y"], 2), grid)
    assert np.abs((naive - curve["estimate"]) / curve["stderr"]).max() > 4
    assert np.abs((fit.predict(grid) - curve["estimate"]) / curve["stderr"]).max() < 0.5
    assert fit.settled
    assert fit.population.sds == pytest.approx(exact.population.sds, rel=0.03)
    if sy is None:
        assert fit.estimates["sy"] == pytest.approx(exact.estimates["sy"], abs=exact.stderr["sy"])


def test_folds_keep_an_interpolating_tree_from_holding_its_draws():
    def wave(x):
        return 2 * np.sin(1.5 * x)

    data, grid = sample(wave, sx=0.4, sy=0.3), np.linspace(-1.5, 1.5, 100)
    plain = DecisionTreeRegressor().fit(data["x"][:, None], data["y"]).predict(grid[:, None])
    fit = ev.fit_learner(DecisionTreeRegressor(), data, sx=0.4, sy=0.3, seed=1)
    assert np.std(fit.predict(grid) - wave(grid)) < 0.5 * np.std(plain - wave(grid))


def test_several_inputs_and_weighted_rows_in_a_pipeline():
    rng = np.random.default_rng(1)
    u, v, noise = rng.normal(size=(3, 400))
    sy = np.where(np.arange(400) % 4, 0.5, 5.0)
    data = {"u": u + 0.6 * rng.normal(size=400), "v": v + u, "y": 2 * u - v + sy * noise}
    options = {"sx": {"u": 0.6, "v": 0}, "sy": sy, "population": "normal"}
    exact = ev.fit("y ~ a + b*u + c*v", data, scatter=False, **options)
    regressor = make_pipeline(StandardScaler(), LinearRegression())
    fit = ev.fit_learner(regressor, data, draws=4, folds=1, iterations=300, seed=1, **options)
    origin, along_u = fit.predict({"u": [0, 1], "v": [0, 0]})
    assert along_u - origin == pytest.approx(exact.estimates["b"], abs=exact.stderr["b"])
    assert np.std(fit.restored["u"] - u) < 0.6 * np.std(data["u"] - u)


def test_a_seed_fixes_a_random_regressor_and_the_original_is_untouched():
    data, tree = sample(np.sin, 60), ExtraTreeRegressor()
    curves = [
        ev.fit_learner(tree, data, sx=0.5, iterations=6, seed=seed).predict(data["x"])
        for seed in (1, 1, 2)
    ]
    assert (curves[0] == curves[1]).all()
    assert (curves[0] != curves[2]).any()
    assert tree.random_state is None
    assert not hasattr(tree, "tree_")


def test_a_run_that_ends_too_soon_says_so():
    data = sample(lambda x: 3 * x, 2000, sx=0.7)
    fit = ev.fit_learner(Parabola(), data, sx=0.7, sy=0.4, iterations=16, seed=1)
    assert "raise iterations" in str(fit)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"regressor": Parabola}, "an object with fit and predict"),
        ({"sx": None}, "never guessed"),
        ({"sx": 0}, "every input is exact"),
        ({"sy": ev.Relative(0.1)}, "plain sd"),
        ({"sy": np.arange(1.0, 31), "regressor": KNeighborsRegressor()}, "no sample_weight"),
        ({"sy": ev.Sd("s")}, "Sd of y has a true value or an unknown"),
        ({"sx": ev.Sd("0.1*abs(x)")}, "Sd of x has a true value or an unknown"),
        ({"folds": 31}, "folds must be"),
        ({"iterations": 1}, "iterations must be"),
        ({"y": "z"}, "no column 'z'"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    arguments = {"regressor": Parabola(), "data": sample(lambda x: 9 + x, 30), "sx": 0.5}
    with pytest.raises(ev.InputError, match=message):
        ev.fit_learner(**arguments | changes)


def test_an_sd_of_columns_is_those_sds():
    data = sample(lambda x: 3 * x, 60) | {"bar": np.linspace(0.2, 0.4, 60)}
    first, second = (
        ev.fit_learner(Parabola(), data, sx=sx, sy=sy, iterations=6, seed=1).predict([0.5])
        for sx, sy in [(ev.Sd("2*bar"), ev.Sd("0.4")), (2 * data["bar"], 0.4)]
    )
    assert first == pytest.approx(second)
