"""Statements in a spec, which the results bear out or contradict."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator
from scipy.special import bdtr, bdtrc, stdtrit

from eivppl.study.measures import Measure
from eivppl.study.schema import Section, choices
from eivppl.study.summary import MEASURES, NOISE, RATES

if TYPE_CHECKING:
    import pandas as pd

# The chance of lying more than two standard errors to one side.
_TWO_ERRORS = 0.02275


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
        rows = summary[summary["measure"] == self.measure].dropna(subset="value")
        rows = rows[rows["parameter"].isin(self.parameters)] if self.parameters else of_curve(rows)
        for column, names in (("method", self.methods), ("scenario", self.designs)):
            if names:
                rows = rows.loc[[is_named(label, names) for label in rows[column]]]
        low = -math.inf if self.at_least is None else self.at_least
        high = math.inf if self.at_most is None else self.at_most
        rows = rows.assign(excess=(low - rows["value"]).combine(rows["value"] - high, max))
        beyond = [
            clearly_outside(Measure(row.value, row.mcse, row.repeats), self.measure, low, high)
            for row in rows.itertuples()
        ]
        return Verdict(rows, rows.loc[beyond])


@dataclass(frozen=True)
class Verdict:
    """The rows of the summary that a claim is about, and those that contradict it."""

    cases: "pd.DataFrame"
    against: "pd.DataFrame"


def is_named(label: str, names: list[str]) -> bool:
    """Return whether a label is among the names, or is one of them at some factor levels."""
    return any(label == name or label.startswith(f"{name}, ") for name in names)


def of_curve(summary: "pd.DataFrame") -> "pd.DataFrame":
    """Leave out the noise levels, which some methods estimate on some repeats only."""
    return summary[~summary["parameter"].str.startswith(NOISE)]


def clearly_outside(measure: Measure, name: str, low: float, high: float) -> bool:
    """Return whether a measure is beyond the limits by more than two Monte Carlo errors."""
    if name not in RATES:
        # With few repeats the standard error is itself uncertain.
        reach = -stdtrit(measure.repeats - 1, _TWO_ERRORS) * measure.mcse
        return bool(measure.value + reach < low or measure.value - reach > high)
    # A rate of 0 or 1 has a standard error of zero however few the repeats, so the test is exact.
    hits, n = round(measure.value * measure.repeats), measure.repeats
    too_few = low > 0 and bdtr(hits, n, min(low, 1)) < _TWO_ERRORS
    return bool(too_few or (high < 1 and bdtrc(hits - 1, n, max(high, 0)) < _TWO_ERRORS))
