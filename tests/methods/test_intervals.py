"""Profile intervals, against profiles that SciPy works out from a closed form."""

import numpy as np
import pytest
from scipy import optimize, stats

import eivppl as ev

DROP = stats.chi2.ppf(0.95, 1)


def profile_ends(squares, centre, reach):
    least = squares(centre)
    return [
        optimize.brentq(lambda value: squares(value) - least - DROP, centre, centre + side * reach)
        for side in (-1, 1)
    ]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_bound_on_one_parameter_shortens_one_end_of_another(sign):
    rng = np.random.default_rng(3)
    x = np.linspace(1, 5, 20)
    y = rng.normal(2 * x, 0.5)
    y += 0.1 - np.polyfit(x, y, 1)[1]

    def squares(b):
        left = y - sign * b * x
        return np.sum((left - max(left.mean(), 0)) ** 2) / 0.25

    options = {"sx": 0, "sy": 0.5, "bounds": {"a": (0, None)}, "priors": "flat", "scatter": False}
    fit = ev.fit(f"y ~ a + {sign}*b*x", {"x": x, "y": y}, **options)
    expected = profile_ends(squares, fit.estimates["b"], 1)
    assert fit.interval()["b"] == pytest.approx(expected, abs=0.02 * fit.stderr["b"])


def test_many_rows_do_not_make_a_parameter_that_few_of_them_fix_symmetric():
    rng = np.random.default_rng(0)
    x, g = rng.uniform(0, 1, 9000), np.arange(9000) < 4
    y = rng.normal(x + g * np.exp(0.5), 1)
    options = {"sx": {"x": 0, "g": 0}, "sy": 1, "priors": "flat", "scatter": False}
    fit = ev.fit(
        "y ~ b*x + g*exp(k - 1000)", {"x": x, "g": g, "y": y}, start={"k": 1000}, **options
    )

    def squares(k):
        return np.linalg.lstsq(x[:, None], y - g * np.exp(k - 1000))[1][0]

    expected = profile_ends(squares, fit.estimates["k"], 10)
    assert fit.interval()["k"] == pytest.approx(expected, abs=0.03 * fit.stderr["k"])
