"""Figures that set methods side by side: intervals, distances from the reference, and cost."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from eivppl.comparison.methods import AGREEMENT, Comparison
from eivppl.report.data_plots import MOST_PANELS
from eivppl.report.figures import GREY, HALF, INK, MARKERS, embed, in_legend, legend_below, new_axes
from eivppl.report.page import Image, number
from eivppl.wording import shortened


def row_axes(names: Sequence[str], width: float = HALF[0], **labels: str) -> Axes:
    """Return axes with one labelled row for each name, the first at the top."""
    axes = new_axes((width, 0.85 + 0.26 * len(names)), **labels)
    axes.set_yticks(range(len(names)), [shortened(name, 36) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", visible=False)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return axes


def forest_images(comparison: Comparison, colours: Mapping[str, str]) -> list[Image]:
    """Draw every method's estimate and 95% interval, one figure for each quantity."""
    methods, images = list(comparison.quantities), []
    names = dict.fromkeys(name for found in comparison.quantities.values() for name in found)
    reference = comparison.quantities[comparison.reference or ""]
    for name in list(names)[:MOST_PANELS]:
        axes = row_axes(methods, title=name)
        if name in reference:
            axes.axvline(reference[name].estimate, color=GREY, linewidth=1, linestyle="--")
        for row, method in enumerate(methods):
            if q := comparison.quantities[method].get(name):
                axes.plot([q.lower, q.upper], [row, row], color=colours[method], linewidth=2)
                axes.plot(q.estimate, row, "o", color=colours[method], markersize=6)
        images.append(embed(axes, f"Each method's estimate and 95% interval for {name}"))
    return images


def distance_image(comparison: Comparison, colours: Mapping[str, str]) -> Image:
    """Draw each method's distance from the reference, with a marker for each quantity."""
    methods = [name for name in comparison.distances if name != comparison.reference]
    names = list(comparison.distances[comparison.reference or ""])
    axes = row_axes(methods, xlabel=f"estimate − {comparison.reference}, in standard errors")
    axes.axvspan(-AGREEMENT, AGREEMENT, color="#dcefe4", linewidth=0)
    axes.axvline(0, color=GREY, linewidth=1)
    for index, name in enumerate(names):
        marker = MARKERS[index % len(MARKERS)]
        values = [comparison.distances[method].get(name, np.nan) for method in methods]
        rows = np.arange(len(methods)) + 0.4 * ((index + 0.5) / len(names) - 0.5)
        axes.scatter(values, rows, 26, [colours[m] for m in methods], marker=marker, zorder=3)
        axes.plot([], [], marker, color=INK, label=in_legend(name))
    if len(names) <= len(MARKERS):
        legend_below(axes, columns=4)
    reach = max(1.0, *np.abs(axes.get_xlim()))
    axes.set_xlim(-reach, reach)
    axes.xaxis.set_major_locator(MaxNLocator(6, symmetric=True))
    return embed(axes, "Each method's distance from the reference")


def cost_images(comparison: Comparison, colours: Mapping[str, str]) -> list[Image]:
    """Draw the time and the curve evaluations that each method spent, failures included."""
    outcomes = comparison.outcomes
    costs: dict[str, dict[str, float]] = {
        "seconds": {name: o.seconds for name, o in outcomes.items()},
        "curve evaluations": {name: o.fit.evaluations for name, o in outcomes.items() if o.fit},
    }
    images = []
    for label, all_costs in costs.items():
        if not (spent := {name: cost for name, cost in all_costs.items() if cost > 0}):
            continue
        names = [name if name in comparison.fits else f"{name} (failed)" for name in spent]
        axes = row_axes(names, xlabel=label)
        axes.set_xscale("log")
        axes.set_xlim(min(spent.values()) / 4, max(spent.values()) * 30)
        axes.xaxis.set_major_formatter("{x:g}" if label == "seconds" else EngFormatter(sep=""))
        axes.xaxis.set_minor_formatter(NullFormatter())
        for row, (name, cost) in enumerate(spent.items()):
            axes.plot(cost, row, "o", color=colours[name], markersize=6)
            text = f"{cost:,}" if isinstance(cost, int) else number(cost, 2)
            axes.annotate(text, (cost, row), (7, 0), textcoords="offset points", va="center")
        images.append(embed(axes, f"The {label} that each method took"))
    return images
