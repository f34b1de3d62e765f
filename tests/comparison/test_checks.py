import numpy as np
import pytest

import eivppl as ev

LINE = "y ~ a + b*x"
OPTIONS = {"sx": 0.2, "sy": 0.3, "population": "normal"}


def simulated(bend=0.0):
    rng = np.random.default_rng(0)
    true = rng.normal(0, 1, 150)
    return {"x": rng.normal(true, 0.2), "y": rng.normal(1 + 2 * true + bend * true**2, 0.3)}


def surprises(check):
    return [name for name, statistic in check.statistics.items() if statistic.surprising]


def test_the_posterior_check_passes_a_right_curve_and_fails_a_wrong_one():
    method = ev.Quadrature(draws=1000)
    right = ev.posterior_predictive(ev.fit(LINE, simulated(), **OPTIONS, method=method, seed=1))
    assert surprises(right) == []
    assert right.datatree["posterior_predictive"]["y"].shape == (1, 400, 150)
    np.testing.assert_allclose(right.datatree["observed_data"]["y"], simulated()["y"])
    wrong = ev.posterior_predictive(ev.fit(LINE, simulated(bend=0.4), **OPTIONS))
    assert "bend of residuals in y along x" in surprises(wrong)


def test_the_prior_check_has_the_spread_of_the_priors():
    data = simulated()
    priors = {"a": ev.Normal(30, 2)}
    fit = ev.fit("y ~ a + 0*x", data, **OPTIONS, priors=priors, scatter=False)
    check = ev.prior_predictive(fit, draws=1000)
    means = check.datatree["prior_predictive"]["y"].mean("row").values
    assert means.mean() == pytest.approx(30, abs=4 * 2 / np.sqrt(1000))
    assert means.std() == pytest.approx(2, rel=4 / np.sqrt(2000))
    assert "mean of y" in surprises(check)


def test_sensitivity_finds_the_prior_that_matters():
    options = {**OPTIONS, "method": ev.Quadrature(draws=1000), "seed": 1, "scatter": False}
    wide = ev.prior_sensitivity(ev.fit(LINE, simulated(), **options))
    assert [row["diagnosis"] for row in wide.values()] == ["", ""]
    tight = ev.fit(LINE, simulated(), **options, priors={"a": ev.Normal(1.2, 0.04)})
    assert "conflict" in ev.prior_sensitivity(tight)["a"]["diagnosis"]


def test_a_variable_with_limits_is_not_compared_with_simulations_that_have_none():
    data = simulated()
    limit = np.where(data["y"] < 0, "upper", "")
    fit = ev.fit(LINE, data | {"y": data["y"].clip(0)}, **OPTIONS, limit=limit)
    assert ev.posterior_predictive(fit).variables == ("x",)


@pytest.mark.parametrize(
    ("check", "options", "cause"),
    [
        (ev.posterior_predictive, {"method": "odr"}, "no model of the true inputs"),
        (ev.prior_predictive, {"priors": "flat"}, "flat"),
        (ev.prior_sensitivity, {}, "needs posterior draws"),
    ],
)
def test_a_check_says_what_it_lacks(check, options, cause):
    with pytest.raises(ev.InputError, match=cause):
        check(ev.fit(LINE, simulated(), **OPTIONS, **options))


def test_a_wild_row_does_not_hide_a_wrong_curve():
    data = simulated(bend=0.25)
    data["y"][3] += 60
    check = ev.posterior_predictive(ev.fit(LINE, data, **OPTIONS))
    assert 3 not in check.datatree["observed_data"]["row"]
    assert "bend of residuals in y along x" in surprises(check)


def test_an_sd_with_a_signed_coefficient_is_simulated_and_its_wide_priors_do_not_matter():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 9, 100)
    data = {"x": x, "y": rng.normal(x, 1 / x)}
    options = {"sx": 0, "sy": ev.Sd("s*x^p"), "method": ev.Quadrature(draws=1000), "seed": 1}
    fit = ev.fit(LINE, data, **options)
    drawn = ev.posterior_predictive(fit).datatree["posterior_predictive"]["y"].values[0]
    # A hundred rows fix the sd to 7% in the middle, and to about 20% at the ends.
    np.testing.assert_allclose(np.log(drawn.std(axis=0) * x), 0, atol=0.6)
    assert [row["diagnosis"] for row in ev.prior_sensitivity(fit).values()] == [""] * 4
    assert not ev.prior_predictive(fit).statistics["mean of y"].surprising
