import numpy as np
import pytest
from scipy.stats import rankdata

from eivppl.numerics.patterns import _rank_ratio, bumps, strongest_pattern, waves


@pytest.mark.parametrize("rows", [12, 500, 50_000])
def test_counting_gives_the_ranks_that_sorting_does(rows):
    scores = np.random.default_rng(rows).normal(size=rows).cumsum() % 6 - 3
    scores[::5] = 0.0
    ranks, order = rankdata(scores), np.sort(scores)
    ratio, quartiles = _rank_ratio(scores)
    assert ratio == pytest.approx((np.diff(ranks) ** 2).sum() / (rows * ranks.var()), rel=1e-3)
    assert quartiles == pytest.approx(order[3 * rows // 4] - order[rows // 4], abs=6 / 4096)


def test_planted_bumps_and_waves_are_found():
    x, noise = np.linspace(0, 30, 600), np.random.default_rng(0).normal(size=600)
    planted = noise.copy()
    planted[100:130] += 3
    planted[400:420] -= 2.5
    middles = [(run.start + run.stop) / 2 for run in bumps(planted, 2)]
    assert middles == pytest.approx([115, 410], abs=8)
    assert waves(x, noise + np.sin(5 * x), 1) == pytest.approx([5], abs=2 * np.pi / 30 / 4)
    assert strongest_pattern(x, planted, x, True)[0] < 1e-6
    assert strongest_pattern(x, noise + np.sin(5 * x), x, True)[0] < 1e-6
    assert strongest_pattern(x, noise, x, True)[0] > 1e-2
