import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import eivppl as ev

LINE = "y ~ a + b*x"
Z = stats.norm.ppf(0.975)


def columns(result):
    return np.array([result[name] for name in ("estimate", "stderr", "lower", "upper")])


def precise(curve, function, x, **options):
    """Return a fit whose own uncertainty is negligible."""
    return ev.fit(curve, {"x": x, "y": function(x)}, sx=0, sy=1e-7, scatter=False, **options)


def test_every_prediction_works_for_every_part_and_method(any_fit, table):
    new = {name: values[1:4] for name, values in table.items()} | {"event": [0.3, 0.5, 0.6]}
    results = [
        any_fit.predict(new, covariance=True),
        any_fit.predict_from_reading(new, covariance=True),
        any_fit.predict_new_y(new, covariance=True),
        any_fit.predict_true_input(new, input=any_fit.problem.curve.inputs[0], covariance=True),
    ]
    for result in results:
        assert ((result.lower < result.estimate) & (result.estimate < result.upper)).all()
        matrix = result.covariance.values.reshape(result.estimate.size, -1)
        assert_allclose(matrix.diagonal(), result.stderr.values.ravel() ** 2)
        assert np.linalg.eigvalsh(matrix)[0] > -1e-12
    curve, reading, new_y, _ = results
    assert_allclose(reading.estimate, curve.estimate)
    assert (reading.stderr >= curve.stderr).all()
    assert (abs(new_y.estimate - curve.estimate) < new_y.stderr).all()


def test_iso_6143_example(published):
    path, known = published("iso6143_ex1")
    expected = pd.DataFrame(known["fits"][0]["published"]["predictions"])
    fit = ev.fit("y ~ b0 + b1*x", path, sx="sx", sy="sy", method="odr")
    result = fit.predict_from_reading(expected)
    assert_allclose([result.estimate, result.stderr], [expected.y, expected.u_y], rtol=1e-3)
    relative = fit.predict_from_reading(expected.x, sx=ev.Relative(0.02))
    assert_allclose(columns(relative), columns(result))


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_exact_inputs_give_the_textbook_intervals(table, origin):
    x, y, at = np.round(table["x"][:12] * 64) / 64, table["y"][:12], np.array([2.0, 3.0, 5.0])
    fit = ev.fit(LINE, {"x": x + origin, "y": y}, sx=0, method="naive")
    line, t = stats.linregress(x, y), stats.t.ppf(0.95, 10)
    variance = np.sum((y - line.intercept - line.slope * x) ** 2) / 10

    def shared(u, v):
        return variance / 12 + line.stderr**2 * (u - x.mean()) * (v - x.mean())

    result = fit.predict(at + origin, level=0.9, covariance=True)
    assert_allclose(result.covariance, shared(at, at[:, None]), rtol=1e-4, atol=1e-6)
    centre = line.intercept + line.slope * at
    assert_allclose(result.upper, centre + t * shared(at, at) ** 0.5, rtol=1e-5)
    new = fit.predict_new_y(at + origin, level=0.9)
    assert_allclose(new.upper - centre, t * (shared(at, at) + variance) ** 0.5, rtol=0.02)

    def fieller(u):
        return (8 - line.intercept - line.slope * u) ** 2 - t**2 * (variance + shared(u, u))

    found, middle = fit.predict_true_input(8, level=0.9), (8 - line.intercept) / line.slope
    ends = [optimize.brentq(fieller, middle, far) for far in (-50, 50)]
    assert_allclose(columns(found)[[0, 2, 3]] - origin, [middle, *ends], atol=1e-4)


def test_posterior_draws_are_used(fitted):
    fit = fitted("posterior")
    curves = (fit.chains["a"] + fit.chains["b"] * 6).ravel()
    ends = np.quantile(curves, [0.025, 0.975], method="hazen")
    assert_allclose(columns(fit.predict(6)), [np.median(curves), curves.std(ddof=1), *ends])


def test_a_network_averages_curves_and_ignores_their_spread(fitted):
    fit, x = fitted("network"), np.array([2.5, 3.0, 3.5])
    kept = fit.draws[:, fit.warmup :, : len(fit.parameters)].reshape(-1, len(fit.parameters))
    curves = fit.problem.curve.value([x[:, None]], kept.T)[0]
    result = fit.predict(x)
    assert_allclose(result.estimate, curves.mean(axis=1), atol=0.01)
    assert (result.stderr > fitted("mode").predict(x).stderr).all()


def test_a_reading_keeps_the_shape_of_its_errors():
    fit = precise("y ~ a*x^2", lambda x: x**2, np.linspace(-3, 3, 9))
    far, turning = (fit.predict_from_reading(x, sx=0.2) for x in (2, 0))
    assert_allclose([far.lower, far.upper], [(2 - 0.2 * Z) ** 2, (2 + 0.2 * Z) ** 2], rtol=1e-5)
    assert_allclose([turning.lower, turning.upper], [0, (0.2 * Z) ** 2], atol=1e-5)
    skewed = fit.predict_from_reading(2, sx=ev.Asymmetric(0.1, 0.3))
    ends = [2 - 0.1 * stats.norm.isf(0.025 / 0.5), 2 + 0.3 * stats.norm.isf(0.025 / 1.5)]
    assert_allclose([skewed.lower, skewed.upper], np.square(ends), rtol=1e-5)


@pytest.mark.parametrize("rho", [0.0, 0.6])
def test_a_new_y_matches_the_conditional_normal(rho):
    rng = np.random.default_rng(0)
    true, (u, v) = rng.normal(size=5000), rng.normal(size=(2, 5000))
    data = {"x": true + 0.8 * u, "y": 2 * true + 0.5 * (rho * u + (1 - rho**2) ** 0.5 * v)}
    known = {"population": ev.FixedPopulation(0, 1), "scatter": False, "rho": rho or None}
    fit = ev.fit(LINE, data, sx=0.8, sy=0.5, **known)
    a, b = fit.estimates.values()
    cross = b + rho * 0.8 * 0.5
    mean, sd = a + cross / 1.64 * 2, (b**2 + 0.25 - cross**2 / 1.64) ** 0.5
    expected = [mean, sd, mean - Z * sd, mean + Z * sd]
    assert_allclose(columns(fit.predict_new_y(2)), expected, atol=0.02 * sd)
    if not rho:
        assert_allclose(fit.predict_new_y(2, sx=ev.Berkson(0.8)).estimate, a + 2 * b, rtol=1e-3)
        assert_allclose(columns(fit.predict_new_y(2, sx=0, sy=0)), columns(fit.predict(2)), 1e-3)


def test_a_new_y_matches_direct_integration(fitted):
    true = np.linspace(0, 7, 4001)
    fit = fitted("binary")
    weights = fit.population.density(true) * stats.norm.pdf(4, true, 0.6)
    chances = special.expit(fit.estimates["a"] + fit.estimates["b"] * true)
    expected = np.average(chances, weights=weights)
    assert_allclose(fit.predict_new_y(4, sx=0.6).estimate, expected, rtol=1e-3)
    fit = fitted("mixture")
    weights = fit.population.density(true) * stats.norm.pdf(
        (true - 4) / np.where(true > 4, 0.9, 0.3)
    )
    expected = fit.estimates["a"] + fit.estimates["b"] * np.average(true, weights=weights)
    result = fit.predict_new_y(4, sx=ev.Asymmetric(0.3, 0.9))
    assert_allclose(result.estimate, expected, atol=0.02 * float(result.stderr))


@pytest.mark.parametrize("name", ["relative", "student", "count", "replicates", "two outputs"])
def test_new_rows_from_the_fitted_model_are_covered(fitted, name):
    fit, rng, hits = fitted(name), np.random.default_rng(0), []
    for _ in range(30):
        new = fit.resolved.simulate(fit.coordinates, rng)
        sx = fit.estimates["sx"] / 2**0.5 if name == "replicates" else None
        result = fit.predict_new_y(new, sx=sx).isel(output=0, missing_dims="ignore")
        y = new[fit.problem.curve.outputs[0]]
        hits.append((result.lower <= y) & (y <= result.upper))
    # The standard error is 0.005. The fit's own uncertainty and whole counts add a little.
    assert 0.935 < np.mean(hits) < 0.985


def test_several_solutions_and_none_are_said():
    fit = precise("y ~ a*x^2", lambda x: x**2, np.linspace(-3, 3, 9))
    result = fit.predict_true_input([4, -1, np.nan], sy=0.1)
    assert result.solutions.values.tolist() == [2, 0, 0]
    assert np.isnan(result.estimate).all()
    assert_allclose(result.candidate[0], [-2, 2])
    assert_allclose(result.candidate_upper[0, 1], (4 + 0.1 * Z) ** 0.5, rtol=1e-5)
    assert "No solution" in result.notes[0]
    assert "Several solutions" in result.notes[1]
    assert_allclose(fit.predict_true_input(4, within=(0, 9)).estimate, 2)


def test_a_pole_is_no_solution_and_a_plateau_has_no_end():
    pole = precise("y ~ a/x", lambda x: 1 / x, np.array([-3.0, -1, 1, 2]))
    assert_allclose(pole.predict_true_input(2.0).estimate, 0.5)
    decay = precise("y ~ a*exp(-x)", lambda x: np.exp(-x), np.arange(5.0))
    result = decay.predict_true_input(0.05, sy=0.05)
    assert_allclose([result.lower, result.upper], [-np.log(0.05 + 0.05 * Z), np.inf], rtol=1e-5)


def test_several_outputs_are_weighed_together():
    x = np.arange(6.0)
    fit = ev.fit("y ~ a*x; w ~ b*x", {"x": x, "y": x, "w": -2 * x}, sx=0, sy=1e-7, scatter=False)
    new = {"y": [2.1, 2.1, 2.1], "w": [-4.0, np.nan, -9.0]}
    result = fit.predict_true_input(new, sy=0.1)
    assert_allclose(result.estimate, [(2.1 + 4 * 2) / 5, 2.1, np.nan], rtol=1e-6)
    assert_allclose(result.stderr[:2], [0.1 / 5**0.5, 0.1], rtol=1e-5)
    assert_allclose(fit.predict_true_input({"w": -4}, sy=0.1).estimate, 2, rtol=1e-6)


def test_the_median_effective_dose_is_the_derived_ratio(table):
    fit = ev.fit("event ~ a + b*x", table, sx=0, response="binary", method="naive")
    assert_allclose(columns(fit.predict_true_input(0.5)), columns(fit.derive("-a/b")), rtol=1e-4)


def test_points_come_in_any_form(fitted, tmp_path):
    fit, path = fitted("mode"), tmp_path / "new.csv"
    path.write_text("x,note\n2,a\n,b\n3,c\n")
    expected = fit.predict(np.array([2, np.nan, 3]))
    assert "row 2" in expected.notes[0]
    for given in [2, None, 3], path, str(path), pd.read_csv(path), pd.read_csv(path).x:
        assert_allclose(columns(fit.predict(given)), columns(expected))
        for predict in fit.predict_from_reading, fit.predict_new_y:
            assert np.isnan(columns(predict(given))).all(axis=0).tolist() == [False, True, False]
    assert float(fit.predict(2).estimate) == float(fit.predict({"x": 2}).estimate)


def test_a_column_may_be_called_like_a_result(table):
    fit = ev.fit("y ~ a + b*lower", {"lower": table["x"], "y": table["y"]}, sx=0.2, sy=0.3)
    assert fit.predict([2.0]).given_lower.values.tolist() == [2.0]


def test_memory_is_linear_in_the_points(fitted):
    fit, x = fitted("posterior"), np.linspace(2, 4, 20_000)
    fit.predict_new_y(3)
    tracemalloc.start()
    for predict in fit.predict, fit.predict_from_reading, fit.predict_new_y:
        assert np.isfinite(predict(x).upper).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25e6  # All the draws at all the points would take 64 MB.


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("columns", lambda fit: fit.predict_from_reading(3), "give it for the new points: sx="),
        ("columns", lambda fit: fit.predict_new_y(3, sx=0.2), "rho varied"),
        ("relative", lambda fit: fit.predict_new_y(3, sx=0.2), "sx=Relative"),
        ("relative", lambda fit: fit.predict_true_input(-1), "not positive"),
        ("two inputs", lambda fit: fit.predict([1, 2]), "dictionary"),
        ("two inputs", lambda fit: fit.predict({"x": 1}), "no column 'u'"),
        ("two inputs", lambda fit: fit.predict_new_y({"x": 1, "u": 1}, sx=1), "name them"),
        ("two inputs", lambda fit: fit.predict_true_input({"plane": 1, "u": 1}), "input="),
        ("binary", lambda fit: fit.predict_true_input(1), "give a probability"),
        ("count", lambda fit: fit.predict_new_y(1, sy=1), "no sy"),
        ("mode", lambda fit: fit.predict(1, level=95), "level"),
        ("mode", lambda fit: fit.predict([]), "no rows"),
        ("mode", lambda fit: fit.predict_from_reading(1, sx=-1), "negative"),
        ("mode", lambda fit: fit.predict_new_y([1, 2, 3], sy=[1, 2]), "each of the 3 rows"),
        ("mode", lambda fit: fit.predict_true_input(1, within=(2, 1)), "within"),
        ("mode", lambda fit: fit.predict(np.ones(6000), covariance=True), "5,000"),
    ],
)
def test_refusals_say_what_to_supply(fitted, name, call, message):
    with pytest.raises(ev.InputError, match=message):
        call(fitted(name))


def test_a_subclass_of_a_method_predicts_as_that_method_does():
    class OLS(ev.Naive):
        pass

    rng = np.random.default_rng(0)
    true = rng.normal(0, 1, 200)
    x, y = rng.normal(true, 0.8), rng.normal(2 * true, 0.3)
    fit = OLS().fit(ev.Problem("y ~ a + b*x", {"x": x, "y": y}, sx=0.8))
    assert fit.predict_new_y(2).estimate == pytest.approx(np.polyval(np.polyfit(x, y, 1), 2), 1e-3)
