"""The log-likelihood has every constant, and none that does not belong. SciPy is the reference."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import eivppl as ev

LINE = "y ~ a + b*x"


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    true = rng.normal(5, 1, 25)
    return true, rng.normal(true, 0.3), (1 + 2 * true) * rng.lognormal(0, 0.2, 25)


def fitted(data, **options):
    fit = ev.fit(LINE, data, scatter=False, **options)
    return fit, lambda x: fit.estimates["a"] + fit.estimates["b"] * x


def integrated(density, count):
    return sum(
        np.log(integrate.quad(density, 0.5, 11, (i,), points=range(1, 11))[0]) for i in range(count)
    )


def test_a_limit_with_relative_errors_has_no_jacobian(rows):
    x, _, y = rows
    low = y < 10
    data = {"x": x, "y": np.maximum(y, 10)}
    fit, f = fitted(data, sx=0, sy=ev.Relative(0.2), limit=np.where(low, "<", ""))
    law = stats.lognorm(0.2, scale=f(x))
    assert fit.log_likelihood == pytest.approx(np.where(low, law.logcdf(10), law.logpdf(y)).sum())


@pytest.mark.parametrize("relative", [False, True])
def test_a_limit_on_an_input_is_a_probability(rows, relative):
    _, x, y = rows
    low, sd = x < 4.5, 0.06 if relative else 0.3
    population = (1.6, 0.2) if relative else (5, 1)
    fit, f = fitted(
        {"x": np.maximum(x, 4.5), "y": y},
        sx=ev.Relative(sd) if relative else sd,
        sy=2,
        limit={"x": np.where(low, "<", "")},
        population=ev.FixedPopulation(*population),
    )
    common = stats.lognorm(0.2, scale=np.exp(1.6)) if relative else stats.norm(5, 1)

    def density(true, i):
        law, shape = (stats.lognorm, (sd, 0, true)) if relative else (stats.norm, (true, sd))
        seen = law.cdf(4.5, *shape) if low[i] else law.pdf(x[i], *shape)
        return seen * common.pdf(true) * stats.norm.pdf(y[i], f(true), 2)

    assert fit.log_likelihood == pytest.approx(integrated(density, len(x)), abs=1e-3)


def test_a_set_point_has_no_density(rows):
    x, _, y = rows
    fit, f = fitted({"x": x, "y": y}, sx=ev.Berkson(ev.Relative(0.05)), sy=2)

    def density(true, i):
        return stats.lognorm.pdf(true, 0.05, scale=x[i]) * stats.norm.pdf(y[i], f(true), 2)

    assert fit.log_likelihood == pytest.approx(integrated(density, len(x)), abs=1e-3)


@pytest.mark.parametrize("response", ["binary", "count"])
def test_replicated_responses_have_the_probability_of_each(rows, response):
    x, rng = rows[0] - 5, np.random.default_rng(1)
    if response == "binary":
        y = rng.binomial(1, special.expit(x), (3, len(x)))
    else:
        y = rng.poisson(np.exp(1 + x / 2), (3, len(x)))
    data = {"x": x, "y1": y[0], "y2": y[1], "y3": y[2]}
    fit, f = fitted(data, sx=0, response=response, replicates={"y": ["y1", "y2", "y3"]})
    law = (
        stats.bernoulli(special.expit(f(x)))
        if response == "binary"
        else stats.poisson(np.exp(f(x)))
    )
    assert fit.log_likelihood == pytest.approx(law.logpmf(y).sum(), abs=1e-3)


def test_replicates_with_relative_errors(rows):
    x, _, y = rows
    again = y * np.random.default_rng(2).lognormal(0, 0.2, len(y))
    data = {"x": x, "y1": y, "y2": again}
    fit, f = fitted(data, sx=0, sy=ev.Relative(0.2), replicates={"y": ["y1", "y2"]})
    expected = stats.lognorm.logpdf([y, again], 0.2, scale=f(x)).sum()
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-3)
