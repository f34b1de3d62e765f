"""Figures of the data: with fitted curves, as residuals, and as a population of true inputs."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from eivppl.comparison.quantities import curve_band
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array, Indices
from eivppl.report.figures import (
    ALERT,
    GREY,
    HALF,
    INK,
    PALETTE,
    SMALL,
    embed,
    in_legend,
    legend_below,
    new_axes,
)
from eivppl.report.page import Image
from eivppl.results.fit import Fit

MOST_POINTS = 2_000
MOST_BARS = 400
MOST_PANELS = 12
BINS = 12
GRID = 200
TALL = (HALF[0], 4.0)

_DASHES = ("--", "-.", ":", (0, (6, 2)), (0, (3, 1, 1, 1, 1, 1)))
# Triangles point to where the value lies: (axis, side) -> marker.
_LIMIT_MARKERS = {("y", -1): "v", ("y", 1): "^", ("x", -1): "<", ("x", 1): ">"}


def shown_rows(problem: Problem) -> Indices:
    """Return all rows, or a random choice of as many as a figure can show apart."""
    return np.sort(np.random.default_rng(0).permutation(problem.rows)[:MOST_POINTS])


def panels(problem: Problem) -> list[tuple[str, str]]:
    """Return the pairs of an input and an output that get a figure."""
    curve = problem.curve
    return [(x, y) for x in curve.inputs for y in curve.outputs][:MOST_PANELS]


def curve_images(
    problem: Problem, fits: Mapping[str, Fit], main: str | None, colours: Mapping[str, str]
) -> list[Image]:
    """Draw the data and each fit's curve, with a band on that of `main`.

    With several inputs each panel holds the others at their medians, and the points are moved
    there along the main curve.
    """
    pairs = panels(problem)
    images: list[Image] = []
    for x, y in pairs:
        axes = new_axes(TALL if len(pairs) == 1 else HALF, xlabel=x, ylabel=y)
        values, j = problem.columns[y], problem.curve.outputs.index(y)
        rows = np.arange(problem.rows) if not problem.response.has_spread else shown_rows(problem)
        values = values[rows]
        if main is not None and len(problem.curve.inputs) > 1:
            values = _moved_to_medians(fits[main], x, j, rows)
        outliers = np.zeros(problem.rows, bool) if main is None else fits[main].restored["outlier"]
        if not problem.response.has_spread:
            variances = None if main is None else _binary_variances(fits[main], y)
            _binned(axes, problem.columns[x], values, "share of ones", variances)
        else:
            _points(axes, problem, (x, y), rows, values, np.asarray(outliers)[rows])
        low, high = axes.get_ylim()
        grid = np.linspace(problem.columns[x].min(), problem.columns[x].max(), GRID)
        bands = {
            name: curve_band(fit, _slice(problem, x, grid))[:, j] for name, fit in fits.items()
        }
        _curves(axes, grid, bands, main, colours)
        # A curve that runs off to infinity must not flatten the data.
        margin, (bottom, top) = (high - low) / 4, axes.get_ylim()
        axes.set_ylim(max(bottom, low - margin), min(top, high + margin))
        if not images:
            legend_below(axes, columns=3)
        images.append(embed(axes, f"{y} against {x}, with the fitted curves"))
        if len(pairs) == 1 and len(fits) > 1 and main is not None:
            apart = new_axes(TALL, xlabel=x, ylabel=f"difference in {y}")
            _curves(apart, grid, {n: b - bands[main][0] for n, b in bands.items()}, main, colours)
            images.append(embed(apart, f"Each curve's difference from that of {main}"))
    return images


def _slice(problem: Problem, name: str, values: Array) -> dict[str, Array]:
    return {
        other: values if other == name else np.full(len(values), np.median(problem.columns[other]))
        for other in problem.curve.inputs
    }


def _moved_to_medians(fit: Fit, x: str, j: int, rows: Indices) -> Array:
    problem = fit.problem
    inputs = {name: problem.columns[name][rows] for name in problem.curve.inputs}
    there = curve_band(fit, _slice(problem, x, inputs[x]))[0, j]
    here, y = curve_band(fit, inputs)[0, j], problem.curve.outputs[j]
    values = problem.columns[y][rows]
    with np.errstate(all="ignore"):
        if problem.channels[y].logarithmic or problem.response.discrete:
            return np.asarray(values * there / here)
        return np.asarray(values + there - here)


def _curves(
    axes: Axes,
    grid: Array,
    bands: Mapping[str, Array],
    main: str | None,
    colours: Mapping[str, str],
) -> None:
    for (name, (estimate, lower, upper)), dashes in zip(
        bands.items(), cycle(_DASHES), strict=False
    ):
        (line,) = axes.plot(grid, estimate, color=colours[name], label=in_legend(name))
        if name != main:
            line.set(linestyle=dashes, zorder=4)
        else:
            line.set(linewidth=2, zorder=3)
            axes.fill_between(
                grid, lower, upper, color=colours[name], alpha=0.16, linewidth=0, label="95% band"
            )


def _points(
    axes: Axes, problem: Problem, names: tuple[str, str], rows: Indices, y: Array, outliers: Array
) -> None:
    x, few = problem.columns[names[0]][rows], len(rows) <= MOST_BARS
    sides = {
        axis: problem.limits.get(name, np.zeros(problem.rows))[rows]
        for axis, name in zip("xy", names, strict=True)
    }
    barred = slice(None) if few else slice(None, None, len(rows) // 50)
    for axis, name in zip("xy", names, strict=True):
        if name in problem.error_bars:
            bars = np.abs(
                [np.broadcast_to(b, problem.rows)[rows] for b in problem.error_bars[name]]
            )
            lengths = np.where(sides[axis] == 0, bars, 0.0)[:, barred]
            xerr, yerr = (lengths, None) if axis == "x" else (None, lengths)
            axes.errorbar(x[barred], y[barred], yerr, xerr, fmt="none", ecolor="#bcc5cf", lw=0.8)
    plain = (sides["x"] == 0) & (sides["y"] == 0)
    size, alpha = (3.2, 1.0) if few else (2.0, 0.45)
    axes.plot(x[plain], y[plain], "o", color="#566270", ms=size, alpha=alpha, mew=0, label="data")
    for (axis, side), marker in _LIMIT_MARKERS.items():
        if (chosen := sides[axis] == side).any():
            label = f"{'upper' if side < 0 else 'lower'} limit on {names[axis == 'y']}"
            axes.plot(x[chosen], y[chosen], marker, color=INK, mfc="white", ms=5.5, label=label)
    _ring(axes, x[outliers], y[outliers])


def _ring(axes: Axes, x: Array, y: Array) -> None:
    if len(x):
        axes.plot(x, y, "o", color=ALERT, mfc="none", ms=9, label="outlier")


def _binary_variances(fit: Fit, y: str) -> Array | None:
    """Return each row's variance if y is binary: a bin of all ones would otherwise seem exact."""
    if fit.problem.response.has_spread:
        return None
    chance = fit.restored["fitted"].sel(output=y).values
    return np.asarray(chance * (1 - chance) / fit.problem.channels[y].replicates)


def _binned(axes: Axes, x: Array, y: Array, label: str, variances: Array | None) -> None:
    """Draw the mean of y, with its standard error, in bins of x that hold equally many rows."""
    present = np.isfinite(y)
    x, y = x[present], y[present]
    edges = np.unique(np.quantile(x, np.linspace(0, 1, np.clip(len(x) // 10, 2, BINS) + 1)))
    levels = np.unique(x)
    index = np.searchsorted(levels if len(levels) <= BINS else edges[1:-1], x)
    bins = [index == i for i in np.unique(index)]
    centres, means = [x[b].mean() for b in bins], [y[b].mean() for b in bins]
    spreads = [y[b].var() if variances is None else variances[present][b].mean() for b in bins]
    errors = np.sqrt(np.divide(spreads, np.sum(bins, axis=1)))
    axes.errorbar(centres, means, errors, fmt="s", color=INK, ms=4, lw=1, label=label, zorder=5)


def residual_images(fit: Fit) -> list[Image]:
    """Draw each row's standardised residual against its true input, then their histogram."""
    problem, restored = fit.problem, fit.restored
    rows, images = shown_rows(problem), []
    outliers = np.flatnonzero(restored["outlier"])[:MOST_POINTS]
    size = HALF if len(panels(problem)) == 1 else SMALL
    for x, y in panels(problem):
        true = restored["true_input"].sel(input=x).values
        residual = _residuals(fit, y)
        label = f"restored {x}" if x in problem.noisy_inputs else x
        axes = new_axes(size, xlabel=label, ylabel=f"residual in {y}")
        axes.axhline(0, color=GREY, linewidth=1)
        if problem.response.has_spread:
            axes.axhspan(-2, 2, color=GREY, alpha=0.12, linewidth=0)
            alpha = 1.0 if len(rows) <= MOST_BARS else 0.35
            axes.plot(true[rows], residual[rows], "o", ms=3.2, mew=0, alpha=alpha)
            _ring(axes, true[outliers], residual[outliers])
        if np.isfinite(residual).sum() >= (1 if not problem.response.has_spread else 40):
            _binned(axes, true, residual, "mean", _binary_variances(fit, y))
        images.append(embed(axes, f"Residuals in {y} against {x}"))
    if problem.response.has_spread:
        pooled = np.concatenate([_residuals(fit, y) for y in problem.curve.outputs])
        images += _histogram(pooled[np.isfinite(pooled)], size)
    return images


def _residuals(fit: Fit, y: str) -> Array:
    problem = fit.problem
    if not problem.response.has_spread:
        return np.asarray(problem.columns[y] - fit.restored["fitted"].sel(output=y).values)
    measured = np.isfinite(problem.columns[y]) & (problem.limits.get(y, 0) == 0)
    return np.where(measured, fit.restored["residual"].sel(output=y).values, np.nan)


def _histogram(residuals: Array, size: tuple[float, float]) -> list[Image]:
    if len(residuals) < 20:
        return []
    reach = np.clip(np.abs(residuals).max(), 3.5, 8)
    axes = new_axes(size, xlabel="residual", ylabel="density")
    bins = int(np.clip(2 * np.sqrt(len(residuals)), 10, 60))
    axes.hist(
        residuals.clip(-reach, reach), bins, range=(-reach, reach), density=True, color="#a9cbe3"
    )
    grid = np.linspace(-reach, reach, GRID)
    axes.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color=INK, label="standard normal")
    axes.legend(loc="upper right")
    return [embed(axes, "Histogram of the residuals beside a standard normal")]


def population_images(
    fits: Mapping[str, Fit], main: str, colours: Mapping[str, str]
) -> list[Image]:
    """Draw each fit's density of true inputs over the measured ones, and the restored inputs."""
    fit, images = fits[main], []
    problem, rows = fit.problem, shown_rows(fit.problem)
    populations = {name: other.population for name, other in fits.items() if other.population}
    noisy = problem.noisy_inputs[: MOST_PANELS // 2]
    for x in noisy:
        measured = problem.columns[x]
        if covering := {name: p for name, p in populations.items() if x in p.inputs}:
            axes = new_axes(xlabel=x, ylabel="density")
            bins = int(np.clip(1.5 * np.sqrt(problem.rows), 5, 60))
            heights = axes.hist(measured, bins, density=True, color="#d5dce3", label="measured")[0]
            grid = np.linspace(*axes.get_xlim(), 2 * GRID)
            for (name, found), dashes in zip(covering.items(), cycle(_DASHES), strict=False):
                style = "-" if name == main else dashes
                density = found.density(grid, x)
                axes.plot(
                    grid, density, color=colours[name], linestyle=style, label=in_legend(name)
                )
            axes.set_ylim(0, min(1.25 * axes.get_ylim()[1], 4 * float(np.max(heights))))
            axes.legend(ncols=3, loc="upper center", fontsize=7.5, columnspacing=1)
            images.append(embed(axes, f"The population of true {x} over the measured values"))
        restored = fit.restored.sel(input=x)
        shift = restored["true_input"].values[rows] - measured[rows]
        sd = restored["true_input_sd"].values[rows] if len(rows) <= MOST_BARS else None
        axes = new_axes(xlabel=f"measured {x}", ylabel=f"restored − measured {x}")
        axes.axhline(0, color=GREY, linewidth=1)
        axes.errorbar(
            measured[rows], shift, sd, fmt="o", color=PALETTE[0], ms=3, ecolor="#c3d9ea", lw=0.8
        )
        axes.yaxis.set_major_locator(MaxNLocator(6))
        images.append(embed(axes, f"How far each restored {x} lies from the measured one"))
    return images
