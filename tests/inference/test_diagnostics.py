import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from eivppl.inference.diagnostics import diagnose
from eivppl.numerics.importance import pareto_k


@pytest.mark.parametrize("shape", [(4, 1000), (3, 51), (40, 9), (1, 203), (2, 4)])
@pytest.mark.parametrize("memory", [-0.6, 0.0, 0.9, 1.0])
@pytest.mark.parametrize("tied", [False, True])
def test_the_diagnostics_are_arvizs(shape, memory, tied):
    values = lfilter([1], [1, -memory], np.random.default_rng(0).standard_t(5, shape))
    values = values.repeat(2, axis=1)[:, : shape[1]] if tied else values
    centred = (values - values.mean()) / values.std()
    chains = centred if len(values) > 1 else centred[0, 1:].reshape(2, -1)
    with np.errstate(all="ignore"):
        expected = array_stats.rhat(chains), array_stats.ess(values), array_stats.mcse(values)
    assert list(diagnose({"a": values})["a"].values()) == pytest.approx(
        np.array(expected), rel=1e-9
    )


@pytest.mark.parametrize("count", [100, 4000])
@pytest.mark.parametrize("spread", [0.1, 3.0])
def test_pareto_k_is_arvizs(count, spread):
    log_weights = np.random.default_rng(0).normal(0, spread, count)
    assert pareto_k(log_weights) == pytest.approx(float(array_stats.psislw(-log_weights)[1]))
