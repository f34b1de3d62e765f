"""The figures of a study of bias, coverage and cost."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from eivppl.report.figures import (
    ALERT,
    GREY,
    HALF,
    INK,
    MARKERS,
    PALETTE,
    SMALL,
    in_legend,
    legend_below,
    log_ticks,
    new_axes,
)
from eivppl.wording import shortened

_BAND = "#d9ecdf"
_PANEL = (HALF[0], 2.7)
_MOST_COLOURS = 6
_ZIP_LINES = 400


def dot_plot(rows: pd.DataFrame, by: str, title: str, axis: str, band: tuple[float, float]) -> Axes:
    """Draw a line for each value of the column `by`, with a dot and error bar per parameter."""
    if rows["parameter"].nunique() > _MOST_COLOURS:
        rows = rows.assign(**{by: rows[by] + ": " + rows["parameter"], "parameter": ""})
    lines, parameters = list(rows[by].unique()), list(rows["parameter"].unique())
    height = min(0.95 + len(lines) * (0.13 + 0.04 * min(len(parameters), 4)), 30)
    axes = new_axes((HALF[0], height), title=shortened(title, 50), xlabel=axis)
    axes.axvspan(*band, color=_BAND, linewidth=0, zorder=0)
    if band[0]:
        axes.axvline(np.mean(band), color=GREY, linewidth=0.8, zorder=1)
    within = rows.groupby(by, sort=False)["value"]
    count = within.transform("size")
    places = rows[by].map(lines.index) + (within.cumcount() - (count - 1) / 2) * 0.6 / count
    for index, parameter in enumerate(parameters):
        own = rows["parameter"] == parameter
        axes.errorbar(
            rows["value"][own],
            places[own],
            xerr=_bars(rows[own]),
            fmt=MARKERS[index],
            color=PALETTE[index],
            label=in_legend(parameter),
            markersize=3.5,
            linewidth=1,
        )
    axes.set_yticks(range(len(lines)), [shortened(line, 42) for line in lines])
    axes.set_ylim(len(lines) - 0.5, -0.5)
    if parameters != [""]:
        legend_below(axes, columns=4)
    return axes


def factor_plot(
    rows: pd.DataFrame,
    factor: str,
    colours: Mapping[str, str],
    title: str,
    axis: str,
    band: tuple[float, float] | None,
) -> Axes:
    """Draw a measure across the levels of a factor, with a line for each method."""
    levels, methods = list(rows[factor].unique()), list(rows["method"].unique())
    axes = new_axes(_PANEL, title=shortened(title, 55), xlabel=factor, ylabel=axis)
    if band:
        axes.axhspan(*band, color=_BAND, linewidth=0, zorder=0)
    for index, (method, own) in enumerate(rows.groupby("method", sort=False)):
        shift = (index - (len(methods) - 1) / 2) * min(0.04, 0.4 / len(methods))
        axes.errorbar(
            own[factor].map(levels.index) + shift,
            own["value"],
            _bars(own),
            **_style(method, colours),
        )
    axes.set_xticks(range(len(levels)), [shortened(level, 18) for level in levels])
    legend_below(axes, columns=3)
    return axes


def zip_plot(cell: xr.Dataset, title: str, level: float) -> Axes:
    """Draw the intervals of one parameter, those that lie furthest from the truth at the top."""
    estimate, lower, upper = (
        (cell[name] - cell["truth"]).values for name in ("estimate", "lower", "upper")
    )
    known = np.isfinite(estimate + lower + upper)
    estimate, lower, upper = estimate[known], lower[known], upper[known]
    # The distance in half-widths on the truth's side: a z-score, if the interval is symmetric.
    reach = np.where(estimate > 0, estimate - lower, upper - estimate)
    order = np.argsort(np.abs(estimate) / np.maximum(reach, np.finfo(float).tiny ** 0.5))
    shown = np.linspace(0, len(order) - 1, min(len(order), _ZIP_LINES)).astype(int)
    lower, upper = lower[order[shown]], upper[order[shown]]
    axes = new_axes((1.76, 1.8))
    axes.set_title(title, fontsize=7, fontweight="normal")
    axes.hlines(
        100 * (shown + 0.5) / max(len(order), 1),
        lower,
        upper,
        colors=np.where((lower <= 0) & (upper >= 0), "#8fbbd9", ALERT).tolist(),
        linewidth=min(3, 100 / max(len(shown), 1) + 0.2),
        antialiased=False,
    )
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.axhline(100 * level, color=INK, linewidth=0.8, linestyle="--")
    # A few wild intervals must not flatten the rest.
    span = 1.3 * np.quantile(np.abs([lower, upper]), 0.97) if len(order) else 0
    axes.set(xlim=(-(span or 1), span or 1), ylim=(0, 100), yticks=[0, 50, 100])
    axes.locator_params(axis="x", nbins=3)
    axes.tick_params(labelsize=7)
    axes.grid(False)
    return axes


def cost_plot(rows: pd.DataFrame, colours: Mapping[str, str], title: str) -> Axes:
    """Draw each method's relative curve error, with error bars, against its time."""
    axes = new_axes(
        _PANEL,
        title=shortened(title, 55),
        xlabel="Median processor seconds a fit",
        ylabel="Relative error of the curve",
        xscale="log",
        yscale="log",
    )
    for row in rows.itertuples():
        style, reach = _style(row.method, colours), np.nan_to_num(2 * row.mcse)
        axes.errorbar(row.seconds, row.value, reach, linestyle="none", markersize=6, **style)
    log_ticks(axes.xaxis)
    log_ticks(axes.yaxis)
    legend_below(axes, columns=3)
    return axes


def trace_plot(trace: Mapping[str, Any], title: str) -> Axes:
    """Draw one chain's iterates, their running mean and the truth."""
    axes = new_axes((SMALL[0], 2.1), title=shortened(title, 36), xlabel="Iteration")
    axes.plot(trace["iteration"], trace["iterate"], color="#8fbbd9", linewidth=0.7)
    axes.plot(trace["iteration"], trace["mean"], color=PALETTE[0], linewidth=1.8)
    axes.locator_params(axis="x", nbins=4)
    axes.axhline(trace["truth"], color=INK, linestyle="--", linewidth=1)
    return axes


def curve_plot(curves: Mapping[str, Any], colours: Mapping[str, str], title: str) -> Axes:
    """Draw one repeat's data, the true curve and the methods' curves."""
    first = next(iter(curves.values()))
    x, y = first["names"]
    axes = new_axes((HALF[0], 3.2), title=shortened(title, 55), xlabel=x, ylabel=y)
    axes.plot(*first["data"], ".", color=GREY)
    axes.plot(first["grid"], first["true"], color=INK, linestyle="--", zorder=3, label="truth")
    axes.set_ylim(axes.get_ylim())
    for method, curve in curves.items():
        axes.plot(curve["grid"], curve["fitted"], color=colours[method], label=in_legend(method))
    legend_below(axes, columns=3)
    return axes


def _style(method: str, colours: Mapping[str, str]) -> dict[str, Any]:
    """Return how a method is drawn, which is the same in every figure."""
    marker = MARKERS[list(colours).index(method) % len(MARKERS)]
    return {"marker": marker, "color": colours[method], "label": in_legend(method), "linewidth": 1}


def _bars(rows: pd.DataFrame) -> list[pd.Series]:
    """Return two standard errors below and above, but no coverage outside 0% to 100%."""
    reach, coverage = 2 * rows["mcse"].fillna(0), rows["measure"] == "coverage"
    room = rows["value"], 100 - rows["value"]
    return [reach.mask(coverage, reach.clip(upper=limit)) for limit in room]
