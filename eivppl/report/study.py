"""A study's report: its findings, the sections of its kind, its failures and its spec."""

import json
import pkgutil
import re
import shlex
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eivppl.files import atomic_path
from eivppl.report.figures import embed, figure_style
from eivppl.report.page import (
    Block,
    Bullets,
    Code,
    Image,
    Page,
    Paragraph,
    Section,
    Table,
    counted,
    join_words,
    versions,
)
from eivppl.study.cells import Status
from eivppl.study.crossing import FittingSpec
from eivppl.study.results import StudyResults
from eivppl.study.schema import plain

# For each kind of study: function(results, figures) -> (findings, sections).
SECTIONS = {
    "performance": "eivppl.report.study_performance:performance_sections",
    "calibration": "eivppl.report.study_calibration:calibration_sections",
    "sic": "eivppl.report.study_sic:sic_sections",
}
_MOST_FAILURES = 60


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
            stem += f"-{len(self._names)}" if stem in self._names else ""
            self._names.add(stem)
            self._folder.mkdir(exist_ok=True)
            with atomic_path(self._folder / f"{stem}.{self._suffix}") as temporary:
                figure.savefig(temporary)
        return image


def write_study_report(results: StudyResults, path: Path, figures: str | None) -> None:
    """Write the page, and with `figures` ("pdf" or "svg") a folder of them beside it."""
    spec = results.study.spec
    with figure_style():
        build = pkgutil.resolve_name(SECTIONS[spec.kind])
        findings, sections = build(results, Figures(path.parent / "figures", figures))
    about = [Paragraph(text) for text in spec.description.strip().split("\n\n") if text]
    opening = Section("Findings", [Bullets([*findings, _failure_finding(results)], True), *about])
    closing = [Section("Failures", _failures(results)), Section("Spec", _spec(results))]
    Page(spec.title, size_of(results), [opening, *sections, *closing]).write(path)


def size_of(results: StudyResults) -> str:
    """Return a line on how large the study is."""
    counts = [cell.repeats for cell in results.study.cells]
    sizes = results.dataset.sizes
    span = f"{min(counts):,} to " if min(counts) < max(counts) else ""
    return (
        f"{counted(sizes['scenario'], 'scenario')}, {counted(sizes['estimator'], 'method')}, "
        f"{span}{counted(max(counts), 'repeat')} of each; {counted(sum(counts), 'fit')} in all"
    )


def some(items: list[str], most: int = 6) -> str:
    """Join items as in a sentence, with semicolons if need be, and count those beyond `most`."""
    shown = items[:most] + ([f"{len(items) - most} more"] if len(items) > most else [])
    if len(shown) > 2 and any("," in item for item in shown):
        return f"{'; '.join(shown[:-1])}; and {shown[-1]}"
    return join_words(shown)


def _failure_finding(results: StudyResults) -> str:
    status = results.dataset["status"]
    ran = (status != Status.NOT_RUN).sum("repeat")
    failed = (status > Status.DONE).sum("repeat")
    if not failed.any():
        return f"None of the {int(ran.sum()):,} fits failed."
    totals = failed.sum("scenario")
    parts = []
    for method in totals.sortby(-totals)["estimator"].values[: int((totals > 0).sum())]:
        own, tried = failed.sel(estimator=method), ran.sel(estimator=method)
        worst = (own / tried.clip(min=1)).idxmax("scenario").item()
        most = "all" if own.loc[worst] == own.sum() else "most often"
        where = f", {most} in {worst}" if len(own) > 1 else ""
        parts.append(f"{method} ({int(own.sum()):,} of {int(tried.sum()):,}{where})")
    return (
        f"{int(failed.sum()):,} of {int(ran.sum()):,} fits failed or were refused: {some(parts)}."
    )


def _failures(results: StudyResults) -> list[Block]:
    rows = []
    for cell in results.study.cells:
        own = results.dataset[["status", "error"]].sel(
            scenario=cell.scenario, estimator=cell.method
        )
        errors, kinds = own["error"].values, defaultdict(list)
        for repeat in np.flatnonzero(own["status"].values > Status.DONE):
            # Messages that differ only in their numbers are one cause.
            kinds[re.sub(r"[-+]?\d[\d.,e+-]*", "", errors[repeat])[:40]].append(repeat)
        rows += [
            (len(found) / cell.repeats, cell, found, errors[found[0]]) for found in kinds.values()
        ]
    if not rows:
        return []
    rows.sort(key=lambda row: -row[0])
    table = Table(
        ["Scenario", "Method", "Failed", "First", "Its message"],
        [
            [cell.scenario, cell.method, f"{len(found):,} of {cell.repeats:,}", str(found[0]), why]
            for _, cell, found, why in rows[:_MOST_FAILURES]
        ],
        "A row for each cause, with the number of the first repeat that it ended"
        + (f"; these are the {_MOST_FAILURES} commonest" if len(rows) > _MOST_FAILURES else "")
        + ". No failed repeat is redrawn. Every message is in results.nc.",
        prose=(0, 1, 4),
    )
    if not (results.study.name and isinstance(results.study.spec, FittingSpec)):
        return [table]
    _, cell, found, _ = rows[0]
    words = [results.study.name, "--rerun", cell.scenario, cell.method, str(found[0])]
    return [table, Paragraph("To run one again alone:"), Code(f"eivppl study {shlex.join(words)}")]


def _spec(results: StudyResults) -> list[Block]:
    study = results.study
    used = Paragraph(f"Seed {study.spec.seed}; {versions()}.", "quiet")
    if not study.name:
        return [Code(json.dumps(plain(study.spec), indent=2, ensure_ascii=False)), used]
    words = [study.name, "-o", "results", "--repeats", str(study.spec.repeats)]
    return [Code(f"eivppl study {shlex.join(words)}"), Code(study.text.strip()), used]
