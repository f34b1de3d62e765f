"""The table of measures: a row for each scenario, method, parameter and measure."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from eivppl.numerics.arrays import Array
from eivppl.study import measures
from eivppl.study.cells import Status
from eivppl.study.measures import Measure

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

type Repeated = dict[str, Array]
type Measures = Iterator[tuple[str, Measure]]

_OF_WHOLE_FITS: dict[str, tuple[str, Callable[[Array], Measure]]] = {
    "stopped_at_budget": ("stopped_at_budget", measures.rate),
    "curve_error": ("curve_error", measures.mean),
    "median_curve_error": ("curve_error", measures.median),
    "seconds": ("seconds", measures.mean),
    "median_seconds": ("seconds", measures.median),
    "evaluations": ("evaluations", measures.mean),
    "median_evaluations": ("evaluations", measures.median),
    "ess_per_second": ("ess_per_second", measures.median),
    "lowest_acceptance": ("lowest_acceptance", measures.median),
}
_RATIOS = ("curve_error", "seconds", "evaluations")

# What the labels of estimated noise levels begin with.
NOISE = "noise: "
RATES = ("failure_rate", "stopped_at_budget", "coverage", "coverage_of_all")
MEDIANS = (
    *(name for name, (_, measure) in _OF_WHOLE_FITS.items() if measure is measures.median),
    *(f"{name}_ratio" for name in _RATIOS),
)
# Each measure's name in summary.csv, and in words.
MEASURES = {
    "bias": "bias",
    "standardised_bias": "bias in sds of the estimate",
    "empirical_se": "empirical SE",
    "model_se": "model SE",
    "rmse": "RMSE",
    "coverage": "coverage",
    "coverage_of_all": "coverage with failures as misses",
    "width": "interval width",
    "failure_rate": "failure rate",
    "stopped_at_budget": "share stopped at the budget",
    "curve_error": "mean curve error",
    "median_curve_error": "median curve error",
    "seconds": "mean seconds",
    "median_seconds": "median seconds",
    "evaluations": "mean evaluations",
    "median_evaluations": "median evaluations",
    "ess_per_second": "median ESS per second",
    "lowest_acceptance": "worst row's acceptance",
    "estimate_difference": "difference in estimate",
    "distance": "distance in SEs",
    "rmse_ratio": "RMSE ratio",
    "coverage_difference": "difference in coverage",
    "width_difference": "difference in width",
    "curve_error_difference": "difference in curve error",
    "curve_error_ratio": "median ratio of curve errors",
    "seconds_difference": "difference in seconds",
    "seconds_ratio": "median ratio of times",
    "evaluations_difference": "difference in evaluations",
    "evaluations_ratio": "median ratio of evaluations",
}


def summarise(results: "xr.Dataset", reference: str | None) -> "pd.DataFrame":
    """Return every measure that the results allow.

    Failed repeats enter `failure_rate` and `coverage_of_all`, and no other measure. Paired
    measures, which name the `reference` method, use the repeats on which both succeeded.
    """
    import pandas as pd

    factors = [str(name) for name in results["scenario"].coords if name != "scenario"]
    arrays = {str(name): array.values for name, array in results.items() if name != "error"}
    methods, parameters = (results[axis].values.tolist() for axis in ("estimator", "parameter"))
    rows = []
    for s, scenario in enumerate(results["scenario"].values.tolist()):
        levels = [results[factor].values[s] for factor in factors]
        cells = {method: _cell(arrays, s, m) for m, method in enumerate(methods)}
        for method, cell in cells.items():
            other = cells.get(reference) if method != reference else None
            for parameter, name, versus, measure in _of_cell(cell, other, parameters):
                if measure.repeats:
                    against = reference if versus else ""
                    rows.append((scenario, *levels, method, parameter, name, against, *measure))
    columns = ["scenario", *factors, "method", "parameter", "measure", "reference"]
    return pd.DataFrame(rows, columns=[*columns, *Measure._fields])


def _cell(arrays: Repeated, scenario: int, method: int) -> Repeated:
    """Return one cell's repeats, blank where they did not succeed."""
    status = arrays["status"][scenario, method]
    cell = {
        name: np.where(status == Status.DONE, array[scenario, method].T, np.nan)
        for name, array in arrays.items()
    }
    return cell | {"status": status}


def _of_cell(
    cell: Repeated, other: Repeated | None, parameters: list[str]
) -> Iterator[tuple[str, str, bool, Measure]]:
    ran = cell["status"][cell["status"] != Status.NOT_RUN]
    yield "", "failure_rate", False, measures.rate(ran != Status.DONE)
    for name, (variable, measure) in _OF_WHOLE_FITS.items():
        if variable in cell:
            yield "", name, False, measure(_known(cell[variable]))
    if other:
        yield from (("", name, True, found) for name, found in _paired_fits(cell, other))
    for index, parameter in enumerate(parameters):
        own = _parameter(cell, index)
        if np.isnan(own["error"]).all():
            continue
        failures = int(np.sum(ran != Status.DONE))
        yield from ((parameter, name, False, found) for name, found in _alone(own, failures))
        if other:
            paired = _paired(own, _parameter(other, index))
            yield from ((parameter, name, True, found) for name, found in paired)


def _parameter(cell: Repeated, index: int) -> Repeated:
    estimate, stderr, lower, upper, truth = (
        cell[name][index] for name in ("estimate", "stderr", "lower", "upper", "truth")
    )
    # A question that got no answer, such as a y with no true input, is a miss.
    covered = np.where(np.isnan(truth), np.nan, (lower <= truth) & (truth <= upper))
    return {"error": estimate - truth, "stderr": stderr, "width": upper - lower, "covered": covered}


def _alone(own: Repeated, failures: int) -> Measures:
    errors, covered = _known(own["error"]), _known(own["covered"])
    yield "bias", measures.mean(errors)
    yield "standardised_bias", measures.standardised_bias(errors)
    yield "empirical_se", measures.empirical_se(errors)
    yield "model_se", measures.root_mean_square(_known(own["stderr"]))
    yield "rmse", measures.root_mean_square(errors)
    yield "coverage", measures.rate(covered)
    yield "coverage_of_all", measures.rate(np.append(covered, np.zeros(failures)))
    yield "width", measures.mean(_known(own["width"]))


def _paired(own: Repeated, other: Repeated) -> Measures:
    difference = own["error"] - other["error"]
    both = np.isfinite(difference)
    yield "estimate_difference", measures.mean(difference[both])
    yield "distance", measures.root_mean_square(_ratios(difference, other["stderr"]))
    yield "rmse_ratio", measures.rms_ratio(own["error"][both], other["error"][both])
    yield "coverage_difference", measures.mean(_known(own["covered"] - other["covered"]))
    yield "width_difference", measures.mean(_known(own["width"] - other["width"]))


def _paired_fits(own: Repeated, other: Repeated) -> Measures:
    for name in _RATIOS:
        if name in own:
            yield f"{name}_difference", measures.mean(_known(own[name] - other[name]))
            yield f"{name}_ratio", measures.median(_ratios(own[name], other[name]))


def _ratios(top: Array, bottom: Array) -> Array:
    return _known(top[bottom > 0] / bottom[bottom > 0])


def _known(values: Array) -> Array:
    return values[np.isfinite(values)]
