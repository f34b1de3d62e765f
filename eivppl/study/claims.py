"""Statements in a spec, which the results bear out, contradict or leave open."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from eivppl.study.measures import Measure
from eivppl.study.monte_carlo import clearly_inside, clearly_outside, repeats_needed
from eivppl.study.schema import Section, choices
from eivppl.study.summary import MEASURES, NOISE

if TYPE_CHECKING:
    import pandas as pd


class Claim(Section):
    """That a measure lies within limits, for some methods, designs and parameters.

    `methods` and `designs` hold names or full labels, and an empty list means all. Without
    `parameters`, the claim is about everything but the noise levels.
    """

    text: str
    measure: str
    at_least: float | None = None
    at_most: float | None = None
    methods: list[str] = Field(default_factory=list)
    designs: list[str] = Field(default_factory=list)
    parameters: list[str] = Field(default_factory=list)
    reference: str | None = None

    @model_validator(mode="after")
    def _testable(self) -> Self:
        if self.measure not in MEASURES:
            advice = choices(self.measure, MEASURES)
            raise ValueError(f"there is no measure {self.measure!r:.60}. {advice}")
        if self.at_least is None and self.at_most is None:
            raise ValueError("give at_least, at_most or both.")
        return self

    def judge(self, summary: "pd.DataFrame") -> "Verdict":
        """Hold the claim against a summary."""
        named = {"method": self.methods, "scenario": self.designs}
        for column, names in named.items():
            if names:
                summary = summary.loc[[is_named(label, names) for label in summary[column]]]
        rows = summary[summary["measure"] == self.measure]
        rows = rows[rows["parameter"].isin(self.parameters)] if self.parameters else of_curve(rows)
        low = -math.inf if self.at_least is None else self.at_least
        high = math.inf if self.at_most is None else self.at_most
        cases = [
            (Measure(row.value, row.mcse, row.repeats), self.measure, low, high)
            for row in rows.itertuples()
        ]
        rows = rows.assign(
            excess=(low - rows["value"]).combine(rows["value"] - high, max),
            inside=[clearly_inside(*case) for case in cases],
            outside=[clearly_outside(*case) for case in cases],
            needed=[repeats_needed(*case) for case in cases],
        )
        known = rows.dropna(subset="value")
        untested = [
            name
            for column, names in (named | {"parameter": self.parameters}).items()
            for name in names
            if name not in set(rows["reference"])
            if not any(is_named(label, [name]) for label in known[column])
        ]
        lost = summary[(summary["measure"] == "failure_rate") & (summary["value"] == 1)]
        measured = set(zip(known["scenario"], known["method"], strict=True))
        untested += [
            f"{row.method} in {row.scenario}"
            for row in (*lost.itertuples(), *rows[rows["value"].isna()].itertuples())
            if (row.scenario, row.method) not in measured and row.method not in untested
        ]
        return Verdict(known, list(dict.fromkeys(untested)))


@dataclass(frozen=True)
class Verdict:
    """How a claim fares.

    Attributes
    ----------
    cases : DataFrame
        The rows of the summary that it is about. Each says whether its whole Monte Carlo interval
        is `inside` or `outside` the limits, the repeats `needed` for one or the other, and the
        `excess` of its value over the nearer limit.
    untested : list of str
        What the claim is about, and no repeat gave a figure for.
    """

    cases: "pd.DataFrame"
    untested: list[str]


def is_named(label: str, names: list[str]) -> bool:
    """Return whether a label is among the names, or is one of them at some factor levels."""
    return any(label == name or label.startswith(f"{name}, ") for name in names)


def of_curve(summary: "pd.DataFrame") -> "pd.DataFrame":
    """Leave out the noise levels, which some methods estimate on some repeats only."""
    return summary[~summary["parameter"].str.startswith(NOISE)]
