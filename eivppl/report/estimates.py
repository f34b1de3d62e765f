"""Estimates in words and in tables. Nothing here draws, so the terminal can use it too."""

import textwrap
from collections.abc import Sequence
from typing import Any

from scipy.special import chdtrc

from eivppl.comparison.methods import AGREEMENT, Comparison
from eivppl.errors import InputError
from eivppl.methods.auto import Auto
from eivppl.model.problem import Problem
from eivppl.report.page import MISSING, Cell, Table, Tone, number, number_beside, plus_minus
from eivppl.results.fit import Fit
from eivppl.wording import counted, join_words, sentence

MOST_NAMED = 5
# Standard errors that differ by less than this factor are not worth a remark.
SIMILAR_ERRORS = 1.15
# A chi-square that is less likely than this is a misfit.
MISFIT_P = 0.001


def findings(comparison: Comparison) -> list[str]:
    """Return any misfit, the answer, what input noise did to it, and how the methods fared."""
    found = [*misfit(comparison), *answer(comparison), *noise_effect(comparison)]
    return [*found, *_agreement(comparison), *_troubles(comparison)]


def misfit(comparison: Comparison) -> list[str]:
    """Say if the reference's chi-square is too large for its standard errors to be believed."""
    if comparison.reference is None:
        return []
    statistics = comparison.fits[comparison.reference].statistics
    reduced, freedom = statistics.get("reduced_chi_square"), statistics.get("degrees_of_freedom")
    if not (reduced and freedom and chdtrc(freedom, reduced * freedom) < MISFIT_P):
        return []
    text = (
        f"The data scatter more than {comparison.reference} allows for: the reduced chi-square is "
        f"{number(reduced)} on {freedom:,.0f} degrees of freedom, where about 1 is expected. So "
        "its standard errors are too small, or the curve is wrong."
    )
    if _default_accepts(comparison.problem, scatter=True):
        text += " The default method with scatter=True estimates the excess and allows for it."
    return [
        f"{text} If the stated sds are only relative weights, the standard errors grow by a factor "
        f"of {number(reduced**0.5)}, as in stderr_scaled_by_chi_square."
    ]


def _default_accepts(problem: Problem, **options: Any) -> bool:
    """Say whether the default method takes the problem with these options, before advising them."""
    try:
        Auto().check(problem.with_options(**options))
    except InputError:
        return False
    return True


def answer(comparison: Comparison) -> list[str]:
    """State the reference's estimates."""
    reference = comparison.reference
    if reference is None:
        return ["No method gave an answer."]
    found = comparison.quantities[reference]
    stated = [f"{name} = {plus_minus(q.estimate, q.stderr)}" for name, q in found.items()]
    if len(stated) > MOST_NAMED + 1:
        stated = [*stated[:MOST_NAMED], f"{len(stated) - MOST_NAMED} more in the table below"]
    text = f"The fit by {reference} gives {join_words(stated)}."
    if not comparison.problem.model.meaningful:
        text += " These are points on the curve, whose weights mean nothing one by one."
    if comparison.fits[reference].ignores_input_noise and comparison.problem.noisy_inputs:
        text += " It ignores the input noise, so it may well be biased."
    return [text]


def noise_effect(comparison: Comparison) -> list[str]:
    """Say how the answer would change if the input noise were ignored."""
    noisy = comparison.problem.noisy_inputs
    if not noisy:
        return ["Every input is exact, so there is no input noise to allow for."]
    naive = next((name for name, fit in comparison.fits.items() if fit.ignores_input_noise), None)
    if naive is None or comparison.reference in (None, naive):
        return []
    name, distance = comparison.farthest(naive)
    ours, theirs = comparison.quantities[comparison.reference], comparison.quantities[naive]
    ignored = f"the noise in {join_words(noisy)}"
    if comparison.fits[comparison.reference].model.scattered:
        ignored += ", and the intrinsic scatter,"
    if abs(distance) <= AGREEMENT:
        text = f"Ignoring {ignored} would move no estimate by more than {_errors(distance)}."
    else:
        wrong, right = (number_beside(q[name].estimate, ours[name].stderr) for q in (theirs, ours))
        text = (
            f"Ignoring {ignored} would give {name} = {wrong} instead of {right}: "
            f"{_errors(distance)} too {'high' if distance > 0 else 'low'}."
        )
    if 0 < theirs[name].stderr * SIMILAR_ERRORS < ours[name].stderr:
        short = 1 - theirs[name].stderr / ours[name].stderr
        whose = "Its" if abs(distance) > AGREEMENT else f"For {name}, the"
        text += f" {whose} standard error would be {short:.0%} too small."
    return [text]


def _errors(distance: float) -> str:
    return f"{max(abs(distance), 0.01):.{2 if abs(distance) < 1 else 1}f} standard errors"


def _agreement(comparison: Comparison) -> list[str]:
    reference = comparison.reference
    others = {name: comparison.farthest(name) for name in comparison.fits if name != reference}
    near = {name: abs(far) for name, (_, far) in others.items() if abs(far) <= AGREEMENT}
    apart = [
        f"{name} (by {_errors(far)} in {quantity})"
        for name, (quantity, far) in others.items()
        if name not in near
    ]
    found = []
    if near:
        verb = "agrees" if len(near) == 1 else "agree"
        found.append(
            f"{join_words(list(near))} {verb} with {reference}, the reference, to within "
            f"{_errors(max(near.values()))}."
        )
    if apart:
        verb = "differs" if len(apart) == 1 else "differ"
        found.append(f"{join_words(apart)} {verb} from {reference}.")
    return [" ".join(found)] if found else []


def _troubles(comparison: Comparison) -> list[str]:
    def having(status: str) -> list[str]:
        return [name for name, o in comparison.outcomes.items() if o.status == status]

    by_reason: dict[str, list[str]] = {}
    for name in having("failed"):
        by_reason.setdefault(comparison.outcomes[name].reason, []).append(name)
    found = [
        sentence(f"{join_words(names)} failed: {why.strip()}") for why, names in by_reason.items()
    ]
    if not found and len(comparison.fits) > 1:
        which = "that ran " if comparison.failures else ""
        found.append(f"All {len(comparison.fits)} methods {which}converged.")
    if names := having("not applicable"):
        found.append(f"{join_words(names)} cannot be used on this problem; the table says why.")
    if names := having("left out"):
        found.append(f"Left out as too slow for so many rows: {join_words(names)}.")
    return found


def remarks(fit: Fit) -> list[str]:
    """Say what the reader should know of the data: how they were read, scatter and outliers."""
    found = list(fit.problem.notes)
    if any(fit.problem.scatter[output] is None for output in fit.model.scattered):
        found.append(
            "The data scatter more than their stated errors allow, so intrinsic scatter was "
            "estimated too."
        )
    if len(flagged := fit.problem.row_numbers[fit.restored["outlier"].values]):
        rows = fit.problem.sources.table.row_labels(flagged)
        treatment = _outlier_treatment(fit.problem)
        found.append(f"Flagged as {counted(len(flagged), 'outlier')}: {rows}.{treatment}")
    return found


def _outlier_treatment(problem: Problem) -> str:
    if problem.response.heavy_tailed:
        return f" {problem.response.name} noise gives such rows less weight."
    if problem.response.quadratic and _default_accepts(problem, response="student-t"):
        advice = 'the default method with response="student-t" would give them less weight'
        return f" Such rows count in full; {advice}."
    return " Such rows count in full."


def method_table(comparison: Comparison) -> Table:
    """Tabulate each method's estimates, or the reason why it has none."""
    names = list(dict.fromkeys(n for found in comparison.quantities.values() for n in found))
    header = ("Method", *names, "From reference", "Seconds", "Evaluations")
    rows: list[Sequence[str | Cell]] = []
    for method, outcome in comparison.outcomes.items():
        if method not in comparison.fits:
            tone: Tone = "bad" if outcome.status == "failed" else "quiet"
            reason = sentence(f"{outcome.status.capitalize()}: {outcome.reason}")
            rows.append([method, Cell(reason, tone, span=len(header) - 1)])
            continue
        found, fit = comparison.quantities[method], comparison.fits[method]
        far = abs(comparison.farthest(method)[1])
        distance = Cell(f"{far:.2f}", "good" if far <= AGREEMENT else "warn")
        rows.append(
            [
                method,
                *(
                    plus_minus(q.estimate, q.stderr) if (q := found.get(n)) else MISSING
                    for n in names
                ),
                Cell("reference", "quiet") if method == comparison.reference else distance,
                number(fit.seconds, 2),
                f"{fit.evaluations:,}" if fit.evaluations else MISSING,
            ]
        )
    caption = (
        "Estimates ± one standard error. “From reference” is the largest difference in the curve's "
        f"quantities, in the reference's standard errors; up to {AGREEMENT} counts as agreement. "
        "Evaluations are the points at which the curve was evaluated. Time and evaluations "
        "include the automatic choices, for every method that uses them."
    )
    return Table(header, rows, caption)


def comparison_text(comparison: Comparison) -> str:
    """Return the findings and the table, for a terminal."""
    problem = comparison.problem
    heading = f"{problem.curve.label}, {counted(problem.rows, 'row')}, seed {comparison.seed}"
    return "\n\n".join([heading, method_table(comparison).text(), wrapped(findings(comparison))])


def wrapped(sentences: Sequence[str]) -> str:
    """Set sentences as short paragraphs, for a terminal."""
    return "\n".join(
        textwrap.fill(
            text, 100, initial_indent="* ", subsequent_indent="  ", break_on_hyphens=False
        )
        for text in sentences
    )
