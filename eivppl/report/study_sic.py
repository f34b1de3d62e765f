"""The report of a study of SIC: the slides' plots, then the bias and regret of each criterion."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from eivppl.report.figure_files import Figures
from eivppl.report.figures import INK, PALETTE, log_ticks, new_axes
from eivppl.report.page import Block, Cell, Gallery, Paragraph, Section, Table, number, plus_minus
from eivppl.study import measures
from eivppl.study.results import StudyResults
from eivppl.study.sic import CriterionJob
from eivppl.wording import join_words, some

COLOURS = dict(zip(("corrected-sic", "sic", "leave-one-out", "plug-in-sic"), PALETTE, strict=False))
QUARTER = (2.55, 2.5)
LEFT_OF_BIAS = 0.2
REGRETS = {
    "regret": "the error in the kernel's norm, which SIC estimates",
    "curve_regret": "the curve's root mean square error over the true inputs",
}


class _Findings:
    """The summary, looked up by scenario and criterion. Scenarios that failed are left out."""

    def __init__(self, results: StudyResults) -> None:
        self.data = results.dataset
        known = results.summary.dropna(subset="value")
        self.rows = dict(list(known.groupby(["scenario", "method", "measure"], sort=False)))
        self.criteria = [str(name) for name in self.data["estimator"].values]
        self.estimators = [name for name in self.criteria if name != "leave-one-out"]
        cells = [c for c in results.study.cells if (c.scenario, c.method, "regret") in self.rows]
        self.designs = {cell.scenario: cell.factors["design"] for cell in cells}
        self.noisy = {
            cell.scenario: cell.job.design.sx > 0
            for cell in cells
            if isinstance(cell.job, CriterionJob)
        }

    def largest_bias(self, scenario: str, criterion: str) -> Any:
        rows = self.rows[scenario, criterion, "bias"]
        return rows.loc[rows["value"].abs().idxmax()]

    def share(self, scenario: str, criterion: str) -> float:
        """Return the largest bias as a share of plain SIC's."""
        own, plain = (self.largest_bias(scenario, name).value for name in (criterion, "sic"))
        return float(abs(own / plain)) if plain else np.nan

    def regret(self, scenario: str, criterion: str, measure: str) -> Any:
        return self.rows[scenario, criterion, measure].iloc[0]


def sic_sections(results: StudyResults, figures: Figures) -> tuple[list[str], list[Section]]:
    """Return the findings and the sections."""
    found = _Findings(results)
    if not found.designs:
        return [], []
    sections = [
        Section("The criteria and their target", _plots(found, figures)),
        Section("Bias", _bias_table(found)),
        Section("Regret", [_regret_table(found, measure) for measure in REGRETS]),
    ]
    return [*_bias_findings(found), *(_regret_finding(found, m) for m in REGRETS)], sections


def _bias_findings(found: _Findings) -> list[str]:
    if "sic" not in found.criteria:
        return []
    findings, noisy = [], [name for name, flag in found.noisy.items() if flag]
    exact = [found.rows[name, "sic", "bias"] for name, flag in found.noisy.items() if not flag]
    if exact:
        worst = max(float((rows["value"] / rows["mcse"]).abs().max()) for rows in exact)
        verdict = "is biased" if worst > 3.5 else "shows no bias"
        findings.append(
            f"Without input noise SIC {verdict}: at every λ its mean is within {worst:.1f} Monte "
            "Carlo errors of J."
        )
    if not noisy:
        return findings
    biases = {name: found.largest_bias(name, "sic").value for name in noisy}
    least, most = (pick(noisy, key=lambda name: abs(biases[name])) for pick in (min, max))
    findings.append(
        f"With input noise its largest bias runs from {number(biases[least], 2)} ({least}) to "
        f"{number(biases[most], 2)} ({most})."
    )
    for criterion in (name for name in found.estimators[::-1] if name != "sic"):
        shares = {name: found.share(name, criterion) for name in noisy}
        missed = [f"{name} ({v:.0%})" for name, v in shares.items() if not v <= LEFT_OF_BIAS]
        findings.append(
            f"{criterion} leaves {min(shares.values()):.0%} to {max(shares.values()):.0%} of that "
            f"bias, and at most a fifth in {len(noisy) - len(missed)} of {len(noisy)} scenarios"
            + (f". It leaves more in {some(missed)}." if missed else ".")
        )
    return findings


def _regret_finding(found: _Findings, measure: str) -> str:
    regrets = found.data[measure].sel(scenario=list(found.designs))
    means = regrets.mean("repeat").mean("scenario").to_series().sort_values()
    best, beaten = means.index[0], []
    for scenario in found.designs:
        own = regrets.sel(scenario=scenario)
        gaps = {
            name: measures.mean((own.loc[best] - own.loc[name]).dropna("repeat").values)
            for name in found.criteria
            if name != best
        }
        if better := [name for name, gap in gaps.items() if gap.value > 2 * gap.mcse]:
            beaten.append(f"{scenario} (by {max(better, key=lambda name: gaps[name].value)})")
    others = join_words([f"{number(value)} for {name}" for name, value in means.iloc[1:].items()])
    return (
        f"Judged by {REGRETS[measure]}, {best} has the least regret over all scenarios: "
        f"{number(means.iloc[0])}{', against ' + others if others else ''}. "
        + (
            f"It is clearly beaten in {some(beaten, 4)}."
            if beaten
            else "It is never clearly beaten."
        )
    )


def _plots(found: _Findings, figures: Figures) -> list[Block]:
    if not found.estimators:
        return []
    blocks: list[Block] = [
        Paragraph(
            "J is the error of the fit in the kernel's norm, less a constant. Lines are means over "
            "the repeats; bands are one standard deviation of a single data set's value."
        )
    ]
    for design in dict.fromkeys(found.designs.values()):
        images = [
            figures.add(_plot(found, name), f"sic-{name}", f"J and the criteria against λ: {name}")
            for name, own in found.designs.items()
            if own == design
        ]
        blocks.append(Gallery(images, f"{design}: each criterion beside J."))
    return blocks


def _plot(found: _Findings, scenario: str) -> Axes:
    axes = new_axes(QUARTER, title=scenario, xlabel="ridge λ", xscale="log")
    axes.locator_params(axis="x", numticks=4)
    shown = [name for name in found.estimators if name != "plug-in-sic"] or found.estimators
    for criterion in shown if found.noisy[scenario] else shown[:1]:
        rows, colour = found.rows[scenario, criterion, "mean"], COLOURS[criterion]
        mean, sd = rows["value"], rows["mcse"] * np.sqrt(rows["repeats"])
        axes.fill_between(rows["ridge"], mean - sd, mean + sd, color=colour, alpha=0.13, lw=0)
        axes.plot(rows["ridge"], mean, color=colour, label=criterion)
    target = found.rows[scenario, shown[0], "j"]
    axes.plot(target["ridge"], target["value"], "--", color=INK, label="J")
    log_ticks(axes.xaxis)
    axes.legend()
    return axes


def _bias_table(found: _Findings) -> list[Block]:
    if not found.estimators:
        return []
    corrected = [name for name in found.estimators if name != "sic" and "sic" in found.criteria]
    rows = []
    for scenario, noisy in found.noisy.items():
        biases = [found.largest_bias(scenario, name) for name in found.estimators]
        shares = [found.share(scenario, name) for name in corrected]
        left = [Cell(f"{v:.0%}", "good" if v <= LEFT_OF_BIAS else "warn") for v in shares]
        row = [scenario, *(plus_minus(bias.value, bias.mcse) for bias in biases)]
        rows.append([*row, *(left if noisy else [""] * len(left))])
    caption = (
        "The mean of criterion − J at the λ where it is furthest from zero, with its Monte Carlo "
        "error, and the share of SIC's that a correction leaves. Leave-one-out does not estimate J."
    )
    header = ["Scenario", *found.estimators, *(f"left by {name}" for name in corrected)]
    return [Table(header, rows, caption)]


def _regret_table(found: _Findings, measure: str) -> Table:
    rows: list[list[str | Cell]] = []
    for scenario in found.designs:
        regrets = [found.regret(scenario, name, measure) for name in found.criteria]
        least = min(regret.value for regret in regrets)
        cells = [
            Cell(plus_minus(r.value, r.mcse), "good" if r.value == least else "") for r in regrets
        ]
        rows.append([scenario, *cells])
    caption = (
        f"Regret in {REGRETS[measure]}: its value at the chosen λ, less that at the best λ for the "
        "same data. Means with their Monte Carlo errors; the least of each row is green."
    )
    return Table(["Scenario", *found.criteria], rows, caption)
