"""The tables of a study of bias, coverage and cost."""

import pandas as pd

from eivppl.report.page import MISSING, Block, Cell, Details, Paragraph, Table, Tone
from eivppl.report.study_findings import coverage_band, is_outside, percent, rows_of, with_error
from eivppl.study.summary import MEASURES

_MOST_ROWS = 20_000
_GROUPS = (
    ("bias", "empirical_se", "model_se", "rmse", "coverage", "width"),
    (
        *("failure_rate", "stopped_at_budget", "median_curve_error", "median_seconds"),
        *("median_evaluations", "ess_per_second", "lowest_acceptance"),
    ),
    ("estimate_difference", "distance", "rmse_ratio", "coverage_difference", "width_difference"),
    ("curve_error_ratio", "seconds_ratio", "evaluations_ratio"),
)


def coverage_table(summary: pd.DataFrame, level: float) -> Table:
    """Return the lowest coverage among the parameters, by scenario and method."""
    low, high = coverage_band(level)
    cells: dict[tuple[str, str], Cell] = {}
    for key, own in rows_of(summary, "coverage").groupby(["scenario", "method"], sort=False):
        row = next(own.nsmallest(1, "value").itertuples())
        tone: Tone = (
            "bad" if is_outside(row, low, 1) else "warn" if is_outside(row, 0, high) else ""
        )
        cells[key] = Cell(f"{percent(row.value)} ({row.repeats:,})", tone)
    caption = (
        f"Coverage of the {percent(level)} interval for the parameter that is covered least, with "
        f"the number of successful fits in brackets. Red is clearly below {percent(low)}, and "
        f"amber clearly above {percent(high)}."
    )
    scenarios, methods = (list(summary[column].unique()) for column in ("scenario", "method"))
    if len(scenarios) > len(methods):
        rows = [[s, *(cells.get((s, m), MISSING) for m in methods)] for s in scenarios]
        return Table(["Scenario", *methods], rows, caption)
    rows = [[m, *(cells.get((s, m), MISSING) for s in scenarios)] for m in methods]
    return Table(["Method", *scenarios], rows, caption)


def measure_tables(summary: pd.DataFrame) -> list[Block]:
    """Return the measures of each scenario, folded away."""
    if len(summary) > _MOST_ROWS:
        return [Paragraph("There are too many to show here. All of them are in summary.csv.")]
    blocks: list[Block] = [
        Paragraph(
            "Each figure is followed by its Monte Carlo standard error. Measures are over the fits "
            "that succeeded, and paired ones over the repeats on which both methods did. "
            "summary.csv has these and more, such as coverage with failures counted as misses."
        )
    ]
    for scenario, own in summary.groupby("scenario", sort=False):
        parts = (own[own["measure"].isin(group)] for group in _GROUPS)
        blocks.append(Details(scenario, [_table(part) for part in parts if not part.empty]))
    return blocks


def _table(rows: pd.DataFrame) -> Table:
    measures = [name for group in _GROUPS for name in group if name in set(rows["measure"])]
    keys = ["method", "parameter"] if rows["parameter"].any() else ["method"]
    body = []
    for labels, own in rows.groupby(keys, sort=False):
        found = {row.measure: with_error(row) for row in own.itertuples()}
        figures = (found.get(name, MISSING) for name in measures)
        body.append([*labels, f"{own['repeats'].max():,}", *figures])
    titles = [*keys, "repeats", *(MEASURES[name] for name in measures)]
    reference = rows["reference"].iloc[0]
    return Table(
        [title[0].upper() + title[1:] for title in titles],
        body,
        f"Paired with {reference}." if reference else "",
        prose=tuple(range(len(keys))),
    )
