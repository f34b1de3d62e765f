"""What fits by different methods are compared on."""

from dataclasses import dataclass

import numpy as np

from eivppl.numerics.arrays import Array
from eivppl.results.fit import Fit
from eivppl.results.uncertainty import multiplier

CURVE_POINTS = 5


@dataclass(frozen=True)
class Quantity:
    """An estimate with its standard error and 95% interval.

    `of_curve` is False for a noise level. Methods define those differently (a naive sy takes in
    the input noise), so they are shown but do not count towards agreement.
    """

    estimate: float
    stderr: float
    lower: float
    upper: float
    of_curve: bool = True

    def distance(self, reference: "Quantity") -> float:
        """Return the signed difference from `reference`, in the latter's standard errors."""
        with np.errstate(all="ignore"):
            difference = np.float64(self.estimate - reference.estimate)
            return float(difference and difference / reference.stderr)


def curve_band(fit: Fit, inputs: dict[str, Array]) -> Array:
    """Return the curve and its 95% band at true inputs, of shape (3, outputs, points)."""
    predicted = fit.predict(inputs)
    outputs = len(fit.problem.curve.outputs)
    parts = [predicted[part].values for part in ("estimate", "lower", "upper")]
    return np.array([part.reshape(-1, outputs).T for part in parts])


def quantities(fit: Fit) -> dict[str, Quantity]:
    """Return the parameters, or points on the curve if they are not identified; then the noise."""
    names = (*fit.model.meaningful, *fit.model.levels)
    ends = fit.interval(0.95) if names else {}
    return ({} if fit.model.meaningful else _curve_points(fit)) | {
        name: Quantity(fit.estimates[name], fit.stderr[name], *ends[name], name in fit.parameters)
        for name in names
    }


def _distinct(values: Array, digits: int) -> int:
    return len({f"{value:.{digits}g}" for value in values})


def _curve_points(fit: Fit) -> dict[str, Quantity]:
    problem = fit.problem
    rows = problem.model.representative_rows(CURVE_POINTS)
    inputs = {name: problem.columns[name][rows] for name in problem.curve.inputs}
    if len(inputs) == 1:
        (values,) = inputs.values()
        # As few digits as tell the points apart, which for dates is many.
        digits = next((d for d in range(3, 17) if _distinct(values, d) == len(set(values))), 17)
        places = [f"{value:.{digits}g}" for value in values]
    else:
        places = [f"row {row + 1}" for row in problem.row_numbers[rows]]
    estimate, lower, upper = curve_band(fit, inputs)
    stderr = (upper - lower) / (2 * multiplier(0.95, np.inf))
    table = np.stack([estimate, stderr, lower, upper], axis=-1).tolist()
    return {
        f"{output}({place})": Quantity(*table[j][i])
        for j, output in enumerate(problem.curve.outputs)
        for i, place in enumerate(places)
    }
