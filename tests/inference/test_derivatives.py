"""Louis' identity against finite differences of the log posterior."""

import numpy as np
import pytest

import eivppl as ev
from eivppl.inference.estimator import posterior_mode
from eivppl.model.choices import Choices

RNG = np.random.default_rng(5)
TRUE, COVARIATE = RNG.uniform(0, 2, 40), RNG.normal(size=40)
DATA = {
    "x": RNG.normal(TRUE, 0.15),
    "x2": RNG.normal(TRUE, 0.15),
    "w": COVARIATE,
    "y": RNG.normal(2 * np.exp(-TRUE), 0.1),
    "v": RNG.normal(TRUE, 0.2),
    "count": RNG.poisson(np.exp(2 * np.exp(-TRUE) + 0.3 * COVARIATE)),
}
DECAY = "y ~ a*exp(-b*x)"
CASES = {
    "mixture": (DECAY, {"sx": 0.15, "population": ev.Mixture(3)}),
    "unknown sx, correlated": (DECAY, {"sx": ev.GammaPrecision(0.15), "rho": 0.4}),
    "student-t with limits": (
        DECAY,
        {"sx": 0.15, "response": "student-t", "limit": np.where(DATA["y"] < 0.4, "<", "")},
    ),
    "replicates and a covariate": (
        DECAY + " + c*w",
        {"sx": {"w": 0}, "replicates": {"x": ["x", "x2"]}, "population": ev.Mixture(2)},
    ),
    "relative": (DECAY, {"sx": 0.15, "sy": ev.Relative(0.05), "scatter": True}),
    "two outputs": (DECAY + "; v ~ c*x", {"sx": 0.15, "sy": {"v": 0.2}, "rho": {"y,v": 0.5}}),
    "outputs with parameters of their own": (
        "v ~ c*x^2/(x + d); y ~ a*exp(-b*x); x2 ~ c*x + e*x^2",
        {"sx": 0.15, "sy": {"y": 0.1, "v": 0.2}, "fixed": {"d": 5}},
    ),
    "growth and wild rows": (
        DECAY,
        {"sx": 0.15, "sy": 0.05, "adapt": Choices(growth={"y": (0, 2)}, wild_rows={"y": (1, 1)})},
    ),
    "two inputs": ("y ~ a + b*x + c*v", {"sx": {"x": 0.15, "v": 0.2}, "sy": 0.1}),
    "by cubature": ("y ~ a + b*log(exp(x)) + c*v", {"sx": {"x": 0.15, "v": 0.2}, "sy": 0.1}),
    "counts": ("count ~ a*exp(-b*x)", {"sx": 0.15, "response": "count", "scatter": True}),
    "narrow": (DECAY, {"sx": 0.3, "sy": 1e-4, "scatter": False, "population": "normal"}),
}


@pytest.mark.parametrize("case", CASES)
def test_gradient_and_information(case):
    mode = posterior_mode(ev.Problem(CASES[case][0], DATA, **CASES[case][1]))
    posterior, likelihood, size = mode.posterior, mode.likelihood(), mode.model.size
    assert mode.point.converged
    rng = np.random.default_rng(0)
    here = mode.coordinates + 0.3 * mode.root @ rng.normal(size=size)
    derivatives = mode.marginal().at(here, fine=True, curved=True).derivatives
    alone = mode.marginal().gradient(here)[1]
    assert np.abs((alone - derivatives.gradient) @ mode.root_along_directions).max() < 2e-3

    def value(coordinates):
        return likelihood.by_row(coordinates).sum() + posterior.log_prior(coordinates)

    for _ in range(4):
        direction = mode.root @ rng.normal(size=size) / np.sqrt(size)
        along, step = np.linalg.solve(posterior.directions, direction), 0.03
        above, centre, below = (value(here + sign * step * direction) for sign in (1, 0, -1))
        assert derivatives.gradient @ along == pytest.approx((above - below) / (2 * step), abs=2e-3)
        bend = (2 * centre - above - below) / step**2
        assert along @ derivatives.information @ along == pytest.approx(bend, rel=0.02, abs=0.005)
