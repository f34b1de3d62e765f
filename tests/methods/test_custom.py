import numpy as np
import pytest

import eivppl as ev

PROBLEM = ev.Problem("y ~ a + b*x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}, sx=0.1)


def test_the_fit_gives_back_what_it_was_made_from():
    covariance = np.array([[0.01, 0, 0], [0, 1e-12, 1e-7], [0, 1e-7, 4]])
    fit = ev.fit_from_estimates(PROBLEM, {"sy": 0.5, "b": 2, "a": 1}, covariance)
    assert fit.estimates == pytest.approx({"a": 1, "b": 2, "sy": 0.5})
    assert fit.covariance == pytest.approx(covariance[::-1, ::-1], rel=1e-9, abs=1e-20)


def test_numbers_that_cannot_be_a_fit_are_refused():
    with pytest.raises(ev.InputError, match="a, b, sy"):
        ev.fit_from_estimates(PROBLEM, {"a": 1, "b": 2}, np.eye(2))
    with pytest.raises(ev.FitError, match="positive semi-definite"):
        ev.fit_from_estimates(PROBLEM, {"a": 1, "b": 2, "sy": 1}, -np.eye(3))
