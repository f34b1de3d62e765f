"""The sections of a study of simulation-based calibration."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from eivppl.report.figure_files import Figures
from eivppl.report.figures import arviz_figure
from eivppl.report.page import Block, Cell, Gallery, Paragraph, Section, Table, number
from eivppl.report.study_findings import percent, span, with_error
from eivppl.report.study_tables import measure_tables
from eivppl.study.calibration import FALSE_ALARM, calibrated
from eivppl.study.results import StudyResults
from eivppl.wording import counted

_MOST_CELLS = 16
_MOST_PARAMETERS = 8
_HOW = (
    "Each repeat draws the parameters from their priors and data from the parameters. The priors, "
    "the size of the mixture and the scatter were fixed beforehand. If a method gives the right "
    "posterior, the rank of the truth among its draws is uniform, and the curves below, the ranks' "
    "distribution function less the uniform one, stay near zero. A curve that rises and then dips "
    "means overconfidence; one that stays to one side means bias. ArviZ marks the ranks that "
    "count against uniformity."
)


def calibration_sections(
    results: StudyResults, figures: Figures
) -> tuple[list[str], list[Section]]:
    """Return the findings and the sections."""
    summary = results.summary
    tests = summary[summary["measure"] == "uniformity_p"].dropna(subset="value")
    coverage = summary[summary["measure"] == "coverage"].set_index(["scenario", "method"])
    passed = calibrated(summary)
    findings: list[str] = []
    plots: list[Block] = []
    rows: list[list[str | Cell]] = []
    for (scenario, method), own in tests.groupby(["scenario", "method"], sort=False):
        worst, ok = next(own.nsmallest(1, "value").itertuples()), passed[scenario, method]
        covered = coverage.loc[[(scenario, method)]]
        findings.append(
            f"{method} {'passes' if ok else 'is miscalibrated'} on {scenario}: over "
            f"{counted(worst.repeats, 'repeat')}, the smallest p-value for uniform ranks is "
            f"{number(worst.value, 2)} ({worst.parameter}), against a threshold of "
            f"{number(FALSE_ALARM / len(own), 2)}. Its intervals cover "
            f"{span(covered['value'], percent)}."
        )
        shares = {row.parameter: with_error(row) for row in covered.itertuples()}
        for row in own.itertuples():
            p_value = Cell(
                number(row.value, 2), "bad" if row.value * len(own) < FALSE_ALARM else ""
            )
            rows.append(
                [
                    scenario,
                    method,
                    row.parameter,
                    f"{row.repeats:,}",
                    p_value,
                    shares[row.parameter],
                ]
            )
        if len(plots) < _MOST_CELLS:
            ranks = results.dataset["rank"].loc[scenario, method]
            images = [
                figures.add(
                    _rank_plot(name, ranks.sel(parameter=name).values, FALSE_ALARM / len(own)),
                    f"ranks {scenario} {method} {name}",
                    f"Ranks of {name} for {method} on {scenario}",
                )
                for name in own["parameter"][:_MOST_PARAMETERS]
            ]
            plots.append(Gallery(images, f"{method} on {scenario}."))
    table = Table(
        ["Scenario", "Method", "Parameter", "Repeats", "p-value", "Coverage"],
        rows,
        f"ArviZ's test of uniformity. A method fails on a scenario if a p-value is below "
        f"{FALSE_ALARM} divided by the number of parameters. Few repeats detect only gross faults.",
        prose=(0, 1, 2),
    )
    return findings, [
        Section("Ranks", [Paragraph(_HOW), *plots] if plots else []),
        Section("Tests", [table] if rows else []),
        Section("All measures", measure_tables(summary)),
    ]


def _rank_plot(name: str, ranks: np.ndarray, threshold: float) -> Figure:
    from arviz_plots import plot_ecdf_pit

    known = xr.Dataset({"v": (("chain", "draw"), ranks[None, np.isfinite(ranks)])})
    collection = plot_ecdf_pit(
        xr.DataTree.from_dict({"prior_sbc": known}),
        envelope_prob=1 - threshold,
        backend="matplotlib",
        visuals={"xlabel": {"text": "Rank, from 0 to 1"}, "p_value_text": False, "title": False},
    )
    figure = arviz_figure(collection, (3.4, 2.2))
    figure.axes[0].set_title(name)
    return figure
