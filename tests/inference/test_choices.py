import numpy as np
import pytest

import eivppl as ev
from eivppl.inference.estimator import posterior_mode

LINE = "y ~ a + b*x"


def line(true, rng, scatter=0.0):
    return {"x": rng.normal(true, 0.3), "y": rng.normal(1 + 2 * true, np.hypot(0.2, scatter))}


def test_two_clusters_are_learned():
    rng = np.random.default_rng(0)
    true = rng.normal(np.where(rng.random(800) < 0.7, -2, 3), 0.5)
    population = ev.fit(LINE, line(true, rng), sx=0.3, sy=0.2).population
    np.testing.assert_allclose(population.weights, [0.7, 0.3], atol=0.05)
    np.testing.assert_allclose(population.means[:, 0], [-2, 3], atol=0.1)
    np.testing.assert_allclose(population.sds[:, 0], 0.5, atol=0.07)
    grid = np.linspace(-8, 8, 2001)
    assert np.trapezoid(population.density(grid), grid) == pytest.approx(1)


def test_scatter_is_found_when_it_is_there_and_seldom_otherwise():
    def found(seed, scatter):
        rng = np.random.default_rng(seed)
        data = line(rng.normal(0, 2, 80), rng, scatter)
        return "scatter" in ev.fit(LINE, data, sx=0.3, sy=0.2, population="normal").estimates

    assert all(found(seed, 0.8) for seed in range(10))
    # At the 5% level, more than 11 in 100 has a chance of 0.4%.
    assert sum(found(seed, 0.0) for seed in range(100)) <= 11


def test_the_result_says_that_scatter_was_added_and_the_option_overrides_it():
    rng = np.random.default_rng(0)
    data = line(rng.normal(0, 2, 300), rng, scatter=1.0)
    fit = ev.fit(LINE, data, sx=0.3, sy=0.2)
    assert fit.estimates["scatter"] == pytest.approx(1, abs=3 * fit.stderr["scatter"])
    assert any("intrinsic scatter" in note for note in fit.notes)
    assert "scatter" not in ev.fit(LINE, data, sx=0.3, sy=0.2, scatter=False).estimates


def test_overdispersed_counts_get_scatter():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 1, 300)
    counts = rng.poisson(np.exp(2 + 0.5 * true) * rng.gamma(4, 1 / 4, 300))
    fit = ev.fit(LINE, {"x": rng.normal(true, 0.3), "y": counts}, sx=0.3, response="count")
    assert fit.estimates["scatter"] == pytest.approx(0.5, abs=3 * fit.stderr["scatter"])


def test_default_priors_do_not_move_a_well_determined_mode():
    problem = ev.Problem("y ~ a*exp(-b*x)", "studies/data/decay.csv", sx=0.05, sy=0.1)
    problem = problem.with_options(population=ev.FixedPopulation(0.5, 0.3))
    default, flat = (ev.Quadrature().fit(problem.with_options(priors=p)) for p in (None, "flat"))
    assert set(default.resolved.priors) == {"a", "b", "scatter"}
    for name, value in flat.estimates.items():
        assert default.estimates[name] == pytest.approx(value, abs=0.01 * flat.stderr[name])


def test_choosing_on_a_sample_of_rows_still_fits_them_all(monkeypatch):
    rng = np.random.default_rng(0)
    problem = ev.Problem(
        LINE, line(rng.normal(0, 2, 1500), rng, 0.5), sx=0.3, sy=0.2, population="normal"
    )
    whole = posterior_mode(problem)
    monkeypatch.setattr("eivppl.inference.mode.SAMPLE_ROWS", 200)
    sampled = posterior_mode(problem.with_options())
    np.testing.assert_allclose(sampled.coordinates, whole.coordinates, atol=1e-3)


AWKWARD = [
    ("a*exp(-b*x) + c", {"a": 2e5, "b": 3e-4, "c": -1e4}, (0, 2e4)),
    ("a*exp(-(x - m)^2/(2*s^2)) + c", {"a": 3, "m": 656.3, "s": 0.4, "c": 1}, (650, 662)),
    ("d + (a - d)/(1 + (x/c)^h)", {"d": 5, "a": 100, "c": 300, "h": 2}, (10, 2000)),
    ("a*sin(b*x + c) + d", {"a": 2, "b": 7, "c": 1, "d": 0.5}, (0, 10)),
    ("a*cos(2*pi*x/T)", {"a": 2, "T": 11}, (0, 100)),
    ("a*exp(-k*x)*cos(w*x)", {"a": 2, "k": 0.3, "w": 5}, (0, 8)),
    ("a*log(x - c) + d", {"a": 2, "c": 95, "d": 1}, (100, 130)),
    ("A*exp(-E/(8.314*x))", {"A": 1e10, "E": 6e4}, (300, 360)),
    ("a*tanh((x - c)/w)", {"a": 1, "c": 1.7e9 + 500, "w": 60}, (1.7e9, 1.7e9 + 1000)),
    ("a*exp(-x/tau)", {"a": 1, "tau": 1e-8}, (0, 4e-8)),
]


@pytest.mark.parametrize(("formula", "truth", "span"), AWKWARD, ids=[row[0] for row in AWKWARD])
def test_the_best_optimum_is_found_without_a_start(formula, truth, span):
    rng = np.random.default_rng(0)
    true, sx = rng.uniform(*span, 120), 0.004 * (span[1] - span[0])
    curve = eval(formula.replace("^", "**"), vars(np) | truth | {"x": true})
    data = {"x": rng.normal(true, sx), "y": rng.normal(curve, 0.05 * curve.std())}
    options = {"sx": sx, "sy": 0.05 * curve.std(), "population": "normal", "scatter": False}
    blind, informed = (ev.fit(formula, data, start=start, **options) for start in (None, truth))
    assert blind.log_likelihood == pytest.approx(informed.log_likelihood, abs=0.02)
    for name, value in truth.items():
        assert informed.estimates[name] == pytest.approx(value, abs=4 * informed.stderr[name])


def test_an_alias_does_not_beat_the_slow_wave():
    x = np.arange(30.0)
    y = np.random.default_rng(0).normal(2 * np.sin(0.7 * x), 0.1)
    for method in ("auto", "odr"):
        fit = ev.fit("y ~ a*sin(b*x)", {"x": x, "y": y}, sx=0.02, sy=0.1, method=method)
        assert list(fit.estimates.values()) == pytest.approx([2, 0.7], rel=0.05)


def test_each_output_is_tested_for_scatter_by_itself(tmp_path):
    rng = np.random.default_rng(0)
    true = rng.normal(0, 1, 200)
    data = {"x": rng.normal(true, 0.1), "u": rng.normal(true, 0.5), "v": rng.normal(-true, 0.1)}
    problem = ev.Problem("u ~ a*x; v ~ b*x", data, sx=0.1, sy=0.1, population="normal")
    fit = ev.Quadrature().fit(problem)
    assert list(fit.estimates) == ["a", "b", "scatter_u"]
    assert fit.estimates["scatter_u"] == pytest.approx(0.24**0.5, abs=3 * fit.stderr["scatter_u"])
    assert [note.split()[0] for note in fit.notes if "scatters" in note] == ["u"]
    stated = ev.Quadrature().fit(problem.with_options(**fit.resolved.options))
    stated.save(tmp_path / "fit.nc")
    assert ev.load(tmp_path / "fit.nc").interval()["a"] == pytest.approx(fit.interval()["a"], 1e-3)
