"""The sections of a study of bias, coverage and cost."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import pandas as pd
from matplotlib.axes import Axes

from eivppl.report import study_findings as say
from eivppl.report import study_plots as plots
from eivppl.report.figure_files import Figures
from eivppl.report.figures import log_ticks, method_colours
from eivppl.report.page import Block, Details, Gallery, Paragraph, Section
from eivppl.report.study_findings import NOTABLE_BIAS, SAME_ANSWER, percent, rows_of
from eivppl.report.study_tables import coverage_table, measure_tables
from eivppl.study.claims import is_named
from eivppl.study.performance import PerformanceSpec
from eivppl.study.results import StudyResults
from eivppl.study.summary import summarise
from eivppl.wording import some

# These keep the page small, whatever the size of the study.
_MOST_PANELS = 12
_MOST_ZIPS = 100
_FEWEST_DRAWN = 10
_BARS = "Bars are two Monte Carlo standard errors."

type Panels = Iterator[tuple[str, Axes]]


def performance_sections(
    results: StudyResults, figures: Figures
) -> tuple[list[str], list[Section]]:
    """Return the findings and the sections."""
    spec, summary = results.study.spec, results.summary
    assert isinstance(spec, PerformanceSpec)
    reference = spec.reference_in(results.dataset)
    findings = [
        say.claim_finding(c, summarise(results.dataset, c.reference) if c.reference else summary)
        for c in spec.claims
    ]
    findings += say.coverage_findings(summary, spec.level) + say.bias_findings(summary)
    findings += say.reference_findings(summary, reference) + say.budget_findings(summary)
    colours = method_colours(results.dataset["estimator"].values.tolist())
    report = _Report(results, spec, figures, colours)
    return findings, [
        Section("Coverage", report.coverage()),
        Section("Bias", report.bias()),
        Section("Zip plots", report.zips()),
        Section("Agreement", report.agreement(reference)),
        Section("Accuracy against cost", report.cost(reference)),
        Section("One repeat", report.examples()),
        Section("All measures", measure_tables(summary)),
    ]


@dataclass(frozen=True)
class _Report:
    results: StudyResults
    spec: PerformanceSpec
    figures: Figures
    colours: dict[str, str]

    def coverage(self) -> list[Block]:
        rows = _drawable(self._rows("coverage", 100))
        if rows.empty:
            return []
        low, high = say.coverage_band(self.spec.level)
        panels = self._panels(rows, "Coverage (%)", (100 * low, 100 * high))
        caption = f"The green band is {percent(low)} to {percent(high)}. {_BARS}"
        table = coverage_table(self.results.summary, self.spec.level)
        return [table, *self._gallery("coverage", panels, caption)]

    def bias(self) -> list[Block]:
        axis, band = "Bias, in sds of the estimate", (-NOTABLE_BIAS, NOTABLE_BIAS)
        panels = self._panels(_drawable(self._rows("standardised_bias")), axis, band)
        return self._gallery("bias", panels, f"The green band is ±{NOTABLE_BIAS} sd. {_BARS}")

    def agreement(self, reference: str) -> list[Block]:
        rows = self._rows("distance")
        furthest = rows.loc[rows.groupby(["scenario", "method"], sort=False)["value"].idxmax()]
        panels = self._panels(
            furthest.assign(parameter=""), "Distance, in standard errors", (0, SAME_ANSWER)
        )
        caption = (
            f"The root mean square distance of each method's estimate from {reference}'s on the "
            f"same data, in {reference}'s standard errors, for the parameter that is furthest. "
            f"The green band ends at {SAME_ANSWER}. {_BARS}"
        )
        return self._gallery("agreement", panels, caption)

    def zips(self) -> list[Block]:
        rows, level = _drawable(self._rows("coverage")), self.spec.level
        worst = rows.loc[rows.groupby(["scenario", "method"], sort=False)["value"].idxmin()]
        shown = worst.nsmallest(_MOST_ZIPS, "value").sort_index()
        group, within = ("scenario", "method") if len(self.colours) > 2 else ("method", "scenario")
        blocks: list[Block] = []
        for name, own in shown.groupby(group, sort=False):
            images = []
            for row in own.itertuples():
                place = {
                    "scenario": row.scenario,
                    "estimator": row.method,
                    "parameter": row.parameter,
                }
                title = f"{getattr(row, within):.28}\n{row.parameter:.18}: {percent(row.value)}"
                axes = plots.zip_plot(self.results.dataset.sel(place), title, level)
                what = f"{row.scenario}, {row.method}, {row.parameter}"
                images.append(self.figures.add(axes, f"zip {what}", f"Zip plot of {what}"))
            gallery = Gallery(images)
            blocks += [Details(name, [gallery])] if blocks else [Paragraph(name, "quiet"), gallery]
        text = (
            "Each line is one repeat's interval, less the truth, for the parameter that the method "
            "covers least. Intervals are ranked by how far they lie from the truth, and red ones "
            f"miss it. For an honest method the red begins at the dashed line, {percent(level)}."
        )
        text += f" These are the lowest {_MOST_ZIPS}." if len(worst) > _MOST_ZIPS else ""
        return [Paragraph(text), *blocks] if blocks else []

    def cost(self, reference: str) -> list[Block]:
        seconds = self._rows("median_seconds").set_index(["scenario", "method"])["value"]
        # Methods differ in their repeats, so only paired errors can be compared.
        itself = self._rows("median_curve_error").query("method == @reference")
        rows = pd.concat([itself.assign(value=1.0, mcse=0.0), self._rows("curve_error_ratio")])
        rows = rows.sort_index().join(seconds.rename("seconds"), on=seconds.index.names)
        rows = rows[(rows["value"] > 0) & (rows["seconds"] > 0)]
        caption = (
            "The error is the root mean square distance from the true curve, over the population "
            f"of true inputs, as a median ratio to {reference}'s on the same data. Time includes "
            "the method's start values, choices and intervals. Lower and further left is better. "
            f"{_BARS}"
        )
        panels = (
            (scenario, plots.cost_plot(own, self.colours, scenario))
            for scenario, own in rows.groupby("scenario", sort=False)
            if len(own) > 1
        )
        blocks = self._gallery("cost", panels, caption)
        for measure, axis in (
            ("median_curve_error", "Median error of the curve"),
            ("median_evaluations", "Median curve evaluations"),
            ("lowest_acceptance", "The worst row's acceptance rate"),
        ):
            rows = self._rows(measure)
            across = self._across_factors(rows[rows["value"] > 0], axis, None)
            blocks += self._gallery(measure, map(_on_log_scale, across), f"{axis}. {_BARS}")
        return blocks + self._budget()

    def examples(self) -> list[Block]:
        shown = {
            key: example
            for key, example in self.results.examples.items()
            if is_named(key[1], self.spec.show)
        }
        curves: dict[str, dict[str, object]] = {}
        for (scenario, method), example in shown.items():
            if "curve" in example:
                curves.setdefault(scenario, {})[method] = example["curve"]
        panels = ((name, plots.curve_plot(own, self.colours, name)) for name, own in curves.items())
        blocks = self._gallery("curves", panels, "The data and the fitted curves of repeat 0.")
        for (scenario, method), example in islice(shown.items(), 2 * _MOST_PANELS):
            traces = example.get("traces", {}).items()
            caption = (
                f"{scenario}, by {method}: one chain's iterates (light), their running mean "
                "(dark) and the truth (dashed)."
            )
            panels = ((name, plots.trace_plot(trace, name)) for name, trace in traces)
            blocks += self._gallery(f"trace {scenario} {method}", panels, caption)
        return blocks

    def _budget(self) -> list[Block]:
        if self.spec.budget is None:
            return []
        capped = set(self._rows("stopped_at_budget")["method"])
        free = [method for method in self.colours if method not in capped]
        text = (
            f"Each method that can be stopped had a budget of {self.spec.budget:,} curve "
            "evaluations, and is scored on where it had got to when that ran out."
        )
        return [Paragraph(text + f" It was not applied to {some(free)}." * bool(free))]

    def _rows(self, measure: str, scale: float = 1) -> pd.DataFrame:
        rows = rows_of(self.results.summary, measure)
        return rows.assign(value=scale * rows["value"], mcse=scale * rows["mcse"])

    def _panels(self, rows: pd.DataFrame, axis: str, band: tuple[float, float]) -> Panels:
        """Draw across its factors a design that has any, and the others a method to a line."""
        yield from self._across_factors(rows, axis, band)
        plain = rows[rows["scenario"] == rows["design"]]
        panel, line = ("scenario", "method") if len(self.colours) > 2 else ("method", "scenario")
        for name, own in plain.groupby(panel, sort=False):
            yield name, plots.dot_plot(own, line, name, axis, band)

    def _across_factors(
        self, rows: pd.DataFrame, axis: str, band: tuple[float, float] | None
    ) -> Panels:
        for design, own in rows[rows["scenario"] != rows["design"]].groupby("design", sort=False):
            cell = self.results.study.cell(*own[["scenario", "method"]].iloc[0])
            factors = [factor for factor in cell.factors if factor != "design"]
            along = max(factors, key=own[factors].nunique().get)
            others = [factor for factor in factors if factor != along]
            for (*levels, parameter), panel in own.groupby([*others, "parameter"], sort=False):
                title = ", ".join([design, *map("{}={}".format, others, levels)])
                title += f": {parameter}" if parameter else ""
                yield title, plots.factor_plot(panel, along, self.colours, title, axis, band)

    def _gallery(self, topic: str, panels: Panels, caption: str) -> list[Block]:
        images = [
            self.figures.add(axes, f"{topic} {name}", f"{topic.replace('_', ' ')}: {name}")
            for name, axes in islice(panels, _MOST_PANELS)
        ]
        if next(panels, None):
            caption += f" Only the first {_MOST_PANELS} panels are drawn; summary.csv has the rest."
        return [Gallery(images, caption)] if images else []


def _drawable(rows: pd.DataFrame) -> pd.DataFrame:
    """Leave to the tables the few repeats of a slow method, whose bars would set the scale."""
    return rows[rows["repeats"] >= min(_FEWEST_DRAWN, rows["repeats"].max())]


def _on_log_scale(panel: tuple[str, Axes]) -> tuple[str, Axes]:
    axes = panel[1]
    axes.set_yscale("log")
    log_ticks(axes.yaxis)
    return panel
