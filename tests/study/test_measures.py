import math

import numpy as np
import pytest
import xarray as xr

from eivppl.study import measures
from eivppl.study.summary import MEASURES, summarise

NAN = math.nan


@pytest.fixture(scope="module")
def found():
    """Five repeats with truth 10. Method A fails on the last; B, the reference, does not."""
    estimate = np.array([[9, 11, 12, 14, NAN], [10, 10, 11, 13, 50]])
    stderr = np.array([[1, 1, 1, 2, NAN], [2, 2, 2, 2, 2]])
    by_parameter = {
        "estimate": estimate,
        "stderr": stderr,
        "lower": estimate - 1.5 * stderr,
        "upper": estimate + 1.5 * stderr,
        "truth": np.full((2, 5), 10.0),
    }
    axes = ("scenario", "estimator", "repeat")
    results = xr.Dataset(
        {name: ((*axes, "parameter"), v[None, ..., None]) for name, v in by_parameter.items()}
        | {"status": (axes, [[[1, 1, 1, 1, 2], [1] * 5]])}
        | {"seconds": (axes, [[[2.0, 4, 6, 8, 100], [1, 1, 2, 2, 2]]])},
        {"scenario": ["s"], "estimator": ["A", "B"], "parameter": ["a"]},
    )
    summary = summarise(results, "B")
    assert set(summary["measure"]) <= set(MEASURES)
    return summary[summary["method"] == "A"].set_index("measure")


# A's errors are −1, 1, 2, 4: their mean is 1.5, variance 13/3, and squares 1, 1, 4, 16.
@pytest.mark.parametrize(
    ("measure", "value", "mcse", "repeats"),
    [
        ("bias", 1.5, (13 / 12) ** 0.5, 4),
        ("empirical_se", (13 / 3) ** 0.5, (13 / 18) ** 0.5, 4),
        ("model_se", 1.75**0.5, 0.75 / (2 * 1.75**0.5), 4),
        ("rmse", 5.5**0.5, (51 / 4) ** 0.5 / (2 * 5.5**0.5), 4),
        ("coverage", 0.5, 0.25, 4),
        ("coverage_of_all", 0.4, (0.24 / 5) ** 0.5, 5),
        ("width", 3.75, 0.75, 4),
        ("failure_rate", 0.2, (0.16 / 5) ** 0.5, 5),
        ("seconds", 5, (20 / 12) ** 0.5, 4),
        ("estimate_difference", 0.5, 0.5, 4),
        ("distance", 0.5, 0, 4),
        ("coverage_difference", -0.5, (1 / 12) ** 0.5, 4),
        ("width_difference", -2.25, 0.75, 4),
        ("seconds_difference", 3.5, (13 / 12) ** 0.5, 4),
    ],
)
def test_measures_match_values_worked_by_hand(found, measure, value, mcse, repeats):
    assert found.loc[measure, ["value", "mcse", "repeats"]].tolist() == pytest.approx(
        [value, mcse, repeats]
    )


def test_ratios_use_only_the_repeats_on_which_both_methods_succeeded(found):
    assert found.loc["rmse_ratio", "value"] == pytest.approx((5.5 / 2.5) ** 0.5)
    assert found.loc["seconds_ratio", "value"] == pytest.approx(3.5)


@pytest.mark.parametrize(
    "measure",
    [
        measures.median,
        measures.empirical_se,
        measures.root_mean_square,
        measures.standardised_bias,
        lambda errors: measures.rms_ratio(errors, errors + np.sin(40 * errors)),
    ],
)
def test_monte_carlo_errors_match_the_spread_over_many_studies(measure):
    studies = np.random.default_rng(0).normal(1, 1, (1000, 200))
    value, mcse, _ = np.transpose([measure(errors) for errors in studies])
    assert mcse.mean() == pytest.approx(value.std(), rel=0.1)
