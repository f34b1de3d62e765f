"""Categories are not replicates."""

import numpy as np
import pytest

import eivppl as ev


@pytest.mark.parametrize("sx", [ev.Relative(0.03), 0.01, None])
def test_the_states_of_puromycin_are_no_replicates(published, sx):
    with pytest.raises(ev.InputError, match="not repeated measurements"):
        ev.fit("rate ~ Vm*conc/(K + conc)", published("puromycin")[0], sx=sx, group="state")


def test_columns_that_differ_far_beyond_their_sd_are_no_replicates():
    rng = np.random.default_rng(0)
    data = dict(zip(["x1", "x2", "y"], rng.normal(0, 1, (3, 30)), strict=True))
    with pytest.raises(ev.InputError, match=r"x varies among its replicates by [\d.]+ times"):
        ev.Problem("y ~ a + b*x", data, sx=0.1, replicates={"x": ["x1", "x2"]})


@pytest.mark.parametrize("sx", [None, 0.3, 0.15])
def test_true_replicates_pass_even_with_an_understated_sd(sx):
    rng = np.random.default_rng(0)
    for groups in (3, 10, 300):
        true = np.repeat(rng.normal(0, 2, groups), 3)
        data = {"x": rng.normal(true, 0.3), "y": rng.normal(2 * true, 0.2), "sample": true}
        assert ev.Problem("y ~ a + b*x", data, sx=sx, group="sample").rows == groups
