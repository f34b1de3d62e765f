"""Figures that go into a page and, on request, into files of their own."""

import re
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eivppl.files import atomic_path
from eivppl.report.figures import embed
from eivppl.report.page import Image


class Figures:
    """Embeds figures in the page and, if asked, saves each as a vector file too."""

    def __init__(self, folder: Path, suffix: str | None) -> None:
        self._folder, self._suffix = folder, suffix
        self._names: set[str] = set()

    def add(self, drawing: Figure | Axes, name: str, description: str) -> Image:
        """Return the figure as an image. `name` is made safe for use as a file's."""
        image = embed(drawing, description)
        figure = drawing.get_figure(root=True)
        if self._suffix and figure:
            stem = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:100]
            while stem in self._names:
                stem += f"-{len(self._names)}"
            self._names.add(stem)
            self._folder.mkdir(exist_ok=True)
            with atomic_path(self._folder / f"{stem}.{self._suffix}") as temporary:
                figure.savefig(temporary)
        return image
