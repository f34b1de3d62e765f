"""The one figure style, and how a figure gets into a page."""

import base64
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image as Bitmap

from eivppl.numerics.quiet import ignoring_warnings
from eivppl.report.page import Image
from eivppl.wording import shortened

# Sizes in inches. A page is three SMALL or two HALF wide.
SMALL = (3.4, 2.6)
HALF = (5.2, 3.5)

INK = "#1f2933"
GREY = "#8793a1"
ALERT = "#c0362c"

# Okabe and Ito's colours, then Paul Tol's: told apart by colour-blind readers too.
PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#999933", "#882255", "#44aa99", "#661100", "#6b7280"),
)
MARKERS = "osD^vP<>X"
_METHOD_ORDER = (
    *("quadrature", "naive", "sem:one-step", "sem:metropolis", "odr", "sem:accept-reject"),
    *("nuts", "linearised", "simex", "sem", "regression-calibration"),
)

# Matplotlib's settings are the whole process's, so one report is drawn at a time.
_DRAWING = threading.RLock()
_CSS_PIXELS_PER_INCH = 96
_DOTS_PER_INCH = 168
_SHADES = 144
_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-4, 6),
    "axes.grid": True,
    "axes.labelcolor": INK,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "grid.color": "#e9edf1",
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "text.color": INK,
    # Column names are the user's text, and "$" in them is no formula.
    "text.parse_math": False,
    "xtick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.color": GREY,
    "ytick.labelcolor": INK,
}


@contextmanager
def figure_style() -> Iterator[None]:
    """Apply the reports' style, whatever the user's own is. Draw and embed inside it."""
    # A name in a script that the font lacks is still legible in the caption and the tables.
    with _DRAWING, mpl.rc_context(), ignoring_warnings("Glyph .* missing from font"):
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        yield


def new_axes(size: tuple[float, float] = HALF, **labels: Any) -> Axes:
    """Return the axes of a new figure that pyplot does not track; `labels` go to `Axes.set`."""
    axes = Figure(figsize=size).add_subplot()
    axes.set(**labels)
    return axes


def in_legend(name: str) -> str:
    """Return a label that legends show: they leave out one that begins with an underscore."""
    return f"\N{ZERO WIDTH SPACE}{name}" if name.startswith("_") else name


def legend_below(axes: Axes, columns: int) -> None:
    """Make the figure taller, and put the legend there: beside it, a phone would hide it."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    handles, labels = axes.get_legend_handles_labels()
    labels = [shortened(label) for label in labels]
    columns = max(1, min(columns, 72 // (max(map(len, labels), default=0) + 5)))
    lines = -(-len(labels) // columns)
    figure.set_figheight(figure.get_figheight() + 0.2 * lines + 0.1)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis in plain numbers, more densely the less it spans."""
    low, high = axis.get_view_interval()
    digits = "123456789" if high < 5 * low else "25" if high < 40 * low else ""
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(lambda value, _: f"{value:.3g}" if f"{value:e}"[0] in digits else "")


def method_colours(names: list[str]) -> dict[str, str]:
    """Give each method a colour: built-in ones keep theirs in every report."""
    fixed = dict(zip(_METHOD_ORDER, PALETTE, strict=False))
    taken = {fixed[name] for name in names if name in fixed}
    spare = [colour for colour in PALETTE if colour not in taken] or [GREY]
    others = [name for name in names if name not in fixed]
    fixed |= {name: spare[index % len(spare)] for index, name in enumerate(others)}
    return {name: fixed[name] for name in names}


def embed(drawing: Figure | Axes, description: str) -> Image:
    """Turn a figure into an image inside the page, of a size that the data do not affect.

    Parameters
    ----------
    drawing : Figure or Axes
        The figure, or any axes of it.
    description : str
        What it shows, for readers who cannot see it.
    """
    figure = drawing.get_figure(root=True)
    assert figure is not None
    figure.set_dpi(_DOTS_PER_INCH)
    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    bitmap = Bitmap.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    # A palette makes the file a quarter of the size. Median cut keeps pale bands apart from white.
    paletted = bitmap.quantize(_SHADES, Bitmap.Quantize.MEDIANCUT)
    stream = io.BytesIO()
    paletted.save(stream, "webp", lossless=True, method=2)
    width, height = np.rint(figure.get_size_inches() * _CSS_PIXELS_PER_INCH)
    source = "data:image/webp;base64," + base64.b64encode(stream.getvalue()).decode("ascii")
    return Image(source, int(width), int(height), description)


def arviz_figure(collection: Any, size: tuple[float, float]) -> Figure:
    """Take the figure of an ArviZ `PlotCollection` out of pyplot's hands."""
    from matplotlib import pyplot

    figure: Figure = collection.viz["figure"].item()
    pyplot.close(figure)
    figure.set_size_inches(size)
    return figure
