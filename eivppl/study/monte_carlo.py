"""The Monte Carlo interval of a measure, and the repeats that would put it clear of a limit."""

import math
from bisect import bisect_left

from scipy.special import betaincinv, ndtr, stdtrit

from eivppl.study.measures import Measure
from eivppl.study.schema import MAX_REPEATS
from eivppl.study.summary import MEDIANS, RATES

# The chance of lying more than two standard errors to one side.
TAIL = float(ndtr(-2))


def interval(measure: Measure, name: str) -> tuple[float, float]:
    """Return the values that the repeats leave plausible: two standard errors, if they are many."""
    value, mcse, n = measure
    if name in RATES:
        # Clopper and Pearson's, since a rate of 0 or 1 has no standard error however few it counts.
        hits, misses = value * n, (1 - value) * n
        return (
            float(betaincinv(hits, misses + 1, TAIL)) if hits else 0.0,
            float(betaincinv(hits + 1, misses, 1 - TAIL)) if misses else 1.0,
        )
    least = -math.inf if name.endswith(("bias", "difference")) else 0.0
    # So few repeats may all fall to one side of the median.
    if math.isnan(value + mcse) or n < 2 or (name in MEDIANS and 0.5**n > TAIL):
        return least, math.inf
    if name == "coverage_difference":
        # Bonett and Price's, which adds a repeat in favour of each method, for the same reason.
        discordant = (n * (n - 1) * mcse**2 + n * value**2 + 2) / (n + 2)
        value *= n / (n + 2)
        reach = 2 * math.sqrt((discordant - value**2) / (n + 2))
    else:
        # With few repeats the standard error is itself uncertain.
        reach = -stdtrit(n - 1, TAIL) * mcse
    return max(value - reach, least), value + reach


def clearly_inside(measure: Measure, name: str, low: float, high: float) -> bool:
    """Return whether a measure's whole interval is within the limits."""
    lower, upper = interval(measure, name)
    return bool(low <= lower and upper <= high)


def clearly_outside(measure: Measure, name: str, low: float, high: float) -> bool:
    """Return whether a measure's whole interval is beyond one of the limits."""
    lower, upper = interval(measure, name)
    return bool(upper < low or lower > high)


def repeats_needed(measure: Measure, name: str, low: float, high: float) -> float:
    """Return how many repeats would put the same value clearly inside or outside the limits.

    It is infinite if no study may have so many, and if there is no error yet to go by.
    """

    def settles(repeats: int) -> bool:
        more = Measure(measure.value, measure.mcse * math.sqrt(measure.repeats / repeats), repeats)
        return clearly_inside(more, name, low, high) or clearly_outside(more, name, low, high)

    needed = bisect_left(range(MAX_REPEATS + 1), True, lo=measure.repeats, key=settles)
    return needed if needed <= MAX_REPEATS else math.inf
