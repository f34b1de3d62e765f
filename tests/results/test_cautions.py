import numpy as np
import pytest

import eivppl as ev

LINE = "y ~ a + b*x"
X = np.linspace(1, 5, 20)
A = {"x": np.arange(1.0, 7), "y": [3.1, 4.8, 7.2, 8.9, 11.3, 12.8]}


def noted(words, data, **options):
    return any(words in note for note in ev.fit(LINE, data, **options).notes)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (X > 3, {"response": "binary"}),
        (0 * X, {"response": "count"}),
    ],
)
def test_a_likelihood_with_no_maximum_is_said_to_rest_on_the_priors(y, options):
    assert noted("hardly limit a, b", {"x": X, "y": y}, sx=0, **options)


def test_data_that_fix_the_curve_and_priors_that_were_stated_get_no_caution():
    assert not noted("hardly", A | {"x": A["x"] + 1.7e9}, sx=0.1, sy=0.2)
    assert not noted("hardly", {"x": X, "y": np.sin(9 * X) + X > 3}, sx=0, response="binary")
    priors = dict.fromkeys("ab", ev.Normal(0, 5))
    assert not noted("hardly", {"x": X, "y": X > 3}, sx=0, response="binary", priors=priors)


def test_limits_on_one_side_alone_are_said_not_to_fix_the_curve():
    assert noted("same side", A, sx=0, sy=0.2, limit=["<"] * 6)
    assert not noted("same side", A, sx=0, sy=0.2, limit=["<", ">"] * 3)


def test_an_option_that_plays_no_part_is_named():
    assert noted("population= plays no part", A, sx=ev.Berkson(0.1), sy=0.2, population="normal")
    assert not noted("plays no part", A, sx=0.1, sy=0.2, population="normal")
