"""The axis of an input, which is logarithmic if that spans decades."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, SymmetricalLogLocator

from eivppl.inference.choice.population import DECADES
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.results.fit import Fit


def scale_input_axis(axes: Axes, problem: Problem, name: str, fit: Fit | None) -> None:
    """Set the horizontal scale. If some readings are not positive, it is linear near zero."""
    x = problem.columns[name]
    sizes, chosen = np.abs(x[x != 0]), fit.choices.scale.get(name) if fit else None
    if not (chosen or (len(sizes) and sizes.max() > DECADES * np.quantile(sizes, 0.25))):
        return
    if x.min() > 0:
        axes.set_xscale("log")
    else:
        linear = abs(chosen[0]) + chosen[1] if chosen and chosen[1] else np.quantile(sizes, 0.1)
        axes.set_xscale("asinh", linear_width=linear)
        axes.xaxis.set_major_locator(SymmetricalLogLocator(base=10, linthresh=10 * linear))
        axes.xaxis.set_minor_locator(NullLocator())
    if x.max() > 10 * x.min():
        axes.xaxis.set_major_formatter("{x:g}")


def evenly(axes: Axes, values: Array, count: int) -> Array:
    """Return points from the least of these values to the greatest, evenly spaced on the axis."""
    scale = axes.xaxis.get_transform()
    ends = scale.transform(np.array([values.min(), values.max()]))
    points = np.asarray(scale.inverted().transform(np.linspace(ends[0], ends[1], count)))
    points[[0, -1]] = values.min(), values.max()
    return points
