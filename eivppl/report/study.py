"""A study's report: its findings, the sections of its kind, its failures and its spec."""

import json
import re
import shlex
from collections import defaultdict
from pathlib import Path

import numpy as np

from eivppl.report.figure_files import Figures
from eivppl.report.figures import figure_style
from eivppl.report.page import (
    Block,
    Bullets,
    Code,
    Page,
    Paragraph,
    Section,
    Table,
    versions,
)
from eivppl.report.study_calibration import calibration_sections
from eivppl.report.study_performance import performance_sections
from eivppl.report.study_sic import sic_sections
from eivppl.study.cells import Status
from eivppl.study.crossing import FittingSpec
from eivppl.study.results import StudyResults
from eivppl.study.schema import plain
from eivppl.wording import counted, some

# Each kind of study's findings and sections.
SECTIONS = {
    "performance": performance_sections,
    "calibration": calibration_sections,
    "sic": sic_sections,
}
_MOST_FAILURES = 60


def write_study_report(results: StudyResults, path: Path, figures: str | None) -> None:
    """Write the page, and with `figures` ("pdf" or "svg") a folder of them beside it."""
    spec = results.study.spec
    with figure_style():
        findings, sections = SECTIONS[spec.kind](results, Figures(path.parent / "figures", figures))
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
