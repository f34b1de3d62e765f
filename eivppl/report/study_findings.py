"""The sentences that open a study's report, each computed from its summary."""

import math
from typing import Any

import pandas as pd

from eivppl.report.page import number, plus_minus
from eivppl.study.claims import Claim, of_curve
from eivppl.study.measures import Measure
from eivppl.study.monte_carlo import clearly_inside, clearly_outside
from eivppl.study.summary import MEASURES, RATES
from eivppl.wording import counted, some

# A bias of this many sds costs a 95% interval one point of coverage.
NOTABLE_BIAS = 0.3
# Estimates this close, in standard errors, lead to the same conclusions.
SAME_ANSWER = 0.3
# With fewer repeats, a method is not praised for its coverage or its RMSE.
ENOUGH_REPEATS = 30
# A sentence gives the worst case of this many methods, and only counts for the rest.
_DETAILED = 2


def coverage_band(level: float) -> tuple[float, float]:
    """Return the coverages that count as right: 93% to 97% for 95% intervals."""
    slack = 0.4 * min(level, 1 - level)
    return level - slack, level + slack


def percent(share: float) -> str:
    """Format a proportion, to one decimal where that is not zero."""
    return f"{100 * share:.1f}".removesuffix(".0").replace("-", "−") + "%"


def with_error(row: Any) -> str:
    """Format a row of the summary with its Monte Carlo standard error."""
    if row.measure in (*RATES, "coverage_difference"):
        if not row.mcse > 0:
            return percent(row.value)
        return f"{100 * row.value:.1f} ± {100 * row.mcse:.1f}%".replace("-", "−")
    return plus_minus(row.value, row.mcse) if row.mcse > 0 else number(row.value)


def rows_of(summary: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Return a measure's rows, without the noise levels."""
    return of_curve(summary[summary["measure"] == measure]).dropna(subset="value")


def outside(rows: pd.DataFrame, low: float, high: float) -> pd.DataFrame:
    """Return the rows that lie beyond the limits by more than two Monte Carlo errors."""
    return rows.loc[[is_outside(row, low, high) for row in rows.itertuples()]]


def is_outside(row: Any, low: float, high: float) -> bool:
    return clearly_outside(_measure(row), row.measure, low, high)


def _measure(row: Any) -> Measure:
    return Measure(row.value, row.mcse, row.repeats)


def claim_finding(claim: Claim, summary: pd.DataFrame) -> str:
    """Return the claim, its verdict and the figures behind it."""
    verdict = claim.judge(summary)
    cases = verdict.cases
    if cases.empty:
        return f"Not tested: “{claim.text}” No repeat gave its {MEASURES[claim.measure]}."
    show = percent if claim.measure in RATES else lambda value: f"{value:g}".replace("-", "−")
    limits = {"at least": claim.at_least, "at most": claim.at_most}
    wanted = " and ".join(f"{word} {show(v)}" for word, v in limits.items() if v is not None)
    against, unsettled, advice = cases[cases["outside"]], cases[~cases["inside"]], ""
    if not against.empty:
        word, count = "Contradicted", f"{len(against)} of {len(cases)} cases clearly miss"
        worst = _largest(against, "excess")
    elif not unsettled.empty:
        word, worst = "Inconclusive", _largest(unsettled, "excess")
        count = f"{len(unsettled)} of {len(cases)} cases are within Monte Carlo error of a limit"
        advice = _repeats_advice(unsettled)
    else:
        word = "Inconclusive" if verdict.untested else "Borne out"
        count, worst = f"all {len(cases)} cases clearly hold", _largest(cases, "excess")
    if verdict.untested:
        advice += f" There is no figure for {some(verdict.untested)}."
    versus = f" against {worst.reference}" if worst.reference else ""
    repeats = counted(worst.repeats, "repeat")
    figure = f"{with_error(worst)} ({worst.method} {_place(worst)}; {repeats})"
    found = f"{count}, the worst being {figure}" if len(cases) > 1 else f"it is {figure}"
    should = f"The {MEASURES[claim.measure]}{versus} should be {wanted}"
    return f"{word}: “{claim.text}” {should}; {found}.{advice}"


def _repeats_advice(unsettled: pd.DataFrame) -> str:
    """Say how many repeats would settle a claim: one case contradicts it, and all must hold it."""
    missing = unsettled["needed"][unsettled["excess"] > 0]
    needed = missing.min() if len(missing) else unsettled["needed"].max()
    if math.isinf(needed):
        return " These figures do not show how many repeats would settle it."
    outcome = "contradict it" if len(missing) else "bear it out"
    return f" If the figures stay as they are, {int(needed):,} repeats would {outcome}."


def coverage_findings(summary: pd.DataFrame, level: float) -> list[str]:
    """Say whose intervals can be believed, and where the others' cannot."""
    rows, (low, high) = rows_of(summary, "coverage"), coverage_band(level)
    short, wide = outside(rows, low, 1), outside(rows, 0, high)
    sound, untried = [], []
    for method, own in rows.groupby("method", sort=False):
        if method in {*short["method"], *wide["method"]}:
            continue
        if own["repeats"].min() < ENOUGH_REPEATS:
            untried.append(method)
        else:
            repeats = span(own["repeats"], "{:,}".format)
            sound.append(f"{method} ({span(own['value'], percent)} over {repeats} repeats)")
    findings = []
    if sound:
        findings.append(
            f"Coverage of the {percent(level)} intervals is nowhere clearly outside "
            f"{percent(low)} to {percent(high)} for {some(sound, 8)}."
        )
    if not short.empty:
        listed = _by_method(short.assign(size=-short["value"]), rows, percent)
        findings.append(f"The {percent(level)} intervals cover too rarely for {listed}.")
    if not wide.empty:
        listed = _by_method(wide.assign(size=wide["value"]), rows, percent)
        findings.append(f"Intervals are wider than they need be for {listed}.")
    if untried:
        findings.append(f"Coverage rests on too few fits to judge for {some(untried, 4)}.")
    return findings


def bias_findings(summary: pd.DataFrame) -> list[str]:
    """Say whose bias is large beside the spread of its estimates."""
    rows = rows_of(summary, "standardised_bias").query("repeats >= @ENOUGH_REPEATS")
    biased = outside(rows, -NOTABLE_BIAS, NOTABLE_BIAS)
    if biased.empty:
        return [f"No bias is clearly above {NOTABLE_BIAS} of the estimate's sd."][: len(rows)]
    listed = _by_method(
        biased.assign(size=biased["value"].abs()), rows, lambda value: f"{number(value, 2)} sd"
    )
    return [f"Bias is clearly above {NOTABLE_BIAS} of the estimate's sd for {listed}."]


def reference_findings(summary: pd.DataFrame, reference: str) -> list[str]:
    """Say who agrees with the reference method, who beats it, and at what cost."""
    findings = []
    close = [
        f"{method} ({number(own['value'].max(), 2)})"
        for method, own in rows_of(summary, "distance").groupby("method", sort=False)
        if all(
            clearly_inside(_measure(row), row.measure, 0, SAME_ANSWER) for row in own.itertuples()
        )
    ]
    if close:
        listed = some(close, 8)
        findings.append(
            f"On the same data, the estimates lie within {SAME_ANSWER} standard errors of "
            f"{reference}'s (root mean square, in the worst case) for {listed}."
        )
    for measure, what in (("rmse_ratio", "RMSE"), ("curve_error_ratio", "curve error")):
        rows = rows_of(summary, measure).query("repeats >= @ENOUGH_REPEATS")
        if rows.empty:
            continue
        # A gain of under 5% can be certain and still not matter.
        better = outside(rows, 0.95, math.inf)
        if better.empty:
            findings.append(f"No method's {what} is clearly more than 5% below {reference}'s.")
        else:
            listed = _by_method(better.assign(size=-better["value"]), rows, "{:.2f} times".format)
            findings.append(f"{reference} is beaten in {what} by {listed}.")
        break
    costs = rows_of(summary, "seconds_ratio").groupby("method", sort=False)["value"].median()
    if costs.size:
        own = rows_of(summary, "median_seconds").query("method == @reference")["value"]
        ends = costs.sort_values().iloc[sorted({0, len(costs) - 1})]
        listed = " to ".join(f"{number(ratio, 2)} times that ({m})" for m, ratio in ends.items())
        findings.append(
            f"{reference} takes {span(own, lambda s: number(s, 2))} processor seconds a fit. "
            f"The other{'s typically take from' if len(ends) > 1 else ' typically takes'} {listed}."
        )
    return findings


def budget_findings(summary: pd.DataFrame) -> list[str]:
    """Say who was stopped by the budget before converging."""
    rows = rows_of(summary, "stopped_at_budget")
    stopped = rows[rows["value"] > 0]
    if stopped.empty:
        return []
    listed = _by_method(stopped.assign(size=stopped["value"]), rows, "{:.0%} of fits".format)
    return [
        f"The budget ran out before convergence for {listed}. Those fits are scored as they stood."
    ]


def _by_method(found: pd.DataFrame, rows: pd.DataFrame, show: Any) -> str:
    """List each method's share of scenarios that were found, and the most extreme rows."""
    parts: list[str] = []
    ordered = found.sort_values("size", ascending=False, kind="stable")
    for method, own in ordered.groupby("method", sort=False):
        total, worst = rows[rows["method"] == method]["scenario"].nunique(), _largest(own, "size")
        count, figure = own["scenario"].nunique(), f"{show(worst.value)} {_place(worst)}"
        if total == 1:
            parts.append(f"{method} ({figure})")
        elif len(parts) < _DETAILED:
            reaching = "reaching " * (len(own) > 1)
            parts.append(f"{method} (in {count} of {total} scenarios, {reaching}{figure})")
        else:
            parts.append(f"{method} (in {count} of {total})")
    return some(parts, 8)


def _largest(rows: pd.DataFrame, column: str) -> Any:
    return next(rows.nlargest(1, column).itertuples())


def _place(row: Any) -> str:
    return f"for {row.parameter} in {row.scenario}" if row.parameter else f"in {row.scenario}"


def span(values: pd.Series, show: Any) -> str:
    """Return the least and the greatest value, as in "3 to 5"."""
    return " to ".join(dict.fromkeys([show(values.min()), show(values.max())]))
