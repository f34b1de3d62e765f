import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import eivppl as ev
from eivppl.results.pointwise import pointwise_log_likelihood
from eivppl.results.population import FittedPopulation


def by_grid(fit, coordinates, table, lower=0.2, upper=0.2):
    values, true = fit.model.layout.natural(coordinates), np.linspace(-1, 7, 8001)[:, None]
    gap = true - table["x"]
    weights = stats.norm.pdf(gap / np.where(gap > 0, upper, lower))
    if fit.population:
        weights *= FittedPopulation.of(fit.model, coordinates).density(true)
    sd = np.hypot(values.get("sy", 0.3), values.get("scatter", 0))
    density = stats.norm.pdf(table["y"], values["a"] + values["b"] * true, sd)
    return np.log(np.average(density, axis=0, weights=weights))


@pytest.mark.parametrize("name", ["mode", "mixture", "odr", "sem", "prior on sx"])
def test_at_the_estimate(fitted, table, name):
    fit = fitted(name)
    sx = fit.estimates.get("sx", 0.2)
    expected = by_grid(fit, fit.coordinates, table, sx, sx)
    assert_allclose(pointwise_log_likelihood(fit), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "sx"), [("posterior", (0.2, 0.2)), ("asymmetric posterior", (0.15, 0.25))]
)
def test_at_each_draw(fitted, table, name, sx):
    fit = fitted(name)
    values = pointwise_log_likelihood(fit)
    assert values.shape == (*fit.draws.shape[:2], 60)
    for at in (0, 3), (-1, -1):
        assert_allclose(values[at], by_grid(fit, fit.draws[at], table, *sx), atol=0.02)
    assert pointwise_log_likelihood(fit, most_draws=40)[..., 0].size <= 40


def test_exact_inputs(fitted, table):
    a, b, sy = fitted("exact x").estimates.values()
    expected = stats.norm.logpdf(table["y"], a + b * table["x"], sy)
    assert_allclose(pointwise_log_likelihood(fitted("exact x")), expected)


def test_arviz_leaves_rows_out(fitted):
    loo = az.loo(fitted("posterior").to_datatree(log_likelihood=True))
    # The curve has two parameters and the noise one.
    assert 1.5 < loo.p < 4.5
    with pytest.raises(ev.InputError, match="needs posterior draws"):
        fitted("sem").to_datatree(log_likelihood=True)
    with pytest.raises(ev.InputError, match="correlated"):
        pointwise_log_likelihood(fitted("row covariance"))
