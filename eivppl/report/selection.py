"""The ranking of curves: in words, as a table, and as a section or a page."""

from collections.abc import Sequence

from eivppl.comparison.curves import Score, Selection
from eivppl.report import sections
from eivppl.report.estimates import wrapped
from eivppl.report.figures import GREY, embed, figure_style, method_colours
from eivppl.report.forest import row_axes
from eivppl.report.page import (
    MISSING,
    Block,
    Bullets,
    Cell,
    Gallery,
    Page,
    Section,
    Table,
    number_beside,
    plus_minus,
)
from eivppl.results.fit import Fit
from eivppl.wording import counted, join_words, sentence

# Smaller differences in elpd, or ones within two standard errors, do not separate curves.
SMALL_DIFFERENCE = 4.0


def is_behind(score: Score) -> bool:
    """Say whether a curve predicts clearly worse than the best."""
    return -score.difference > max(SMALL_DIFFERENCE, 2 * score.difference_error)


def selection_findings(selection: Selection) -> list[str]:
    """Say which curve predicts best, and which ones the data cannot tell from it."""
    best, *others = selection.scores
    scores = selection.scores
    by = "leave-one-out cross-validation" if selection.criterion == "LOO" else "AIC"
    text = f"Of {counted(len(scores), 'curve')}, “{best}” predicts best by {by}."
    if not others:
        text = f"“{best}” is the only curve that could be fitted."
    if close := [label for label in others if not is_behind(scores[label])]:
        text += f" The data cannot tell it from {join_words([f'“{label}”' for label in close])}."
        simplest = min([best, *close], key=lambda label: scores[label].size)
        if simplest != best:
            text += f" The simplest is “{simplest}”." if close[1:] else " The latter is simpler."
    behind = [
        f"“{label}” (by {plus_minus(-score.difference, score.difference_error)})"
        for label, score in scores.items()
        if is_behind(score)
    ]
    if behind:
        text += f" Clearly worse in elpd: {join_words(behind)}."
    found = [text, *selection.notes]
    found += [sentence(f"“{label}” failed: {why}") for label, why in selection.failures.items()]
    found += [
        f"Leave-one-out is unreliable for {counted(score.unreliable_rows, 'row')} under "
        f"“{label}” (high Pareto k), so its elpd may be too kind."
        for label, score in scores.items()
        if score.unreliable_rows
    ]
    return found


def _beyond_noise(fit: Fit) -> str:
    """Name what a curve needs, beyond a constant or stated noise, to account for the rows."""
    found = ["grows"] if fit.choices.growth else ["added"] * bool(fit.scattered)
    return ", ".join(found + ["wild rows"] * bool(fit.choices.wild_rows))


def selection_table(selection: Selection) -> Table:
    """Tabulate every curve's scores, or the reason why it has none."""
    header = ("Curve", "Size", "Scatter", "log p(y|x)", "AIC", "BIC", "elpd", "Behind", "Weight")
    rows: list[Sequence[str | Cell]] = []
    for label, score in selection.scores.items():
        totals = (score.log_likelihood, score.aic, score.bic, score.elpd)
        gap = plus_minus(-score.difference, score.difference_error)
        behind = Cell(gap, "warn" if is_behind(score) else "")
        rows.append(
            [
                label,
                str(score.size),
                _beyond_noise(score.fit) or MISSING,
                *(number_beside(total, 1.0) for total in totals),
                Cell("best", "good") if label == selection.best else behind,
                f"{score.weight:.2f}",
            ]
        )
    rows += [
        [label, Cell(sentence(f"Failed: {reason}"), "bad", span=len(header) - 1)]
        for label, reason in selection.failures.items()
    ]
    elpd = "by leave-one-out" if selection.criterion == "LOO" else "here −AIC/2"
    weights = "by stacking" if selection.criterion == "LOO" else "Akaike's"
    caption = (
        "All curves share their rows and the form of the population. Size counts parameters and "
        "estimated noise levels, with any scatter that is allowed for but not seen. elpd is the "
        f"expected log density of a new y given its x, {elpd}; higher is better, as is lower AIC "
        f"or BIC. Weights are {weights}."
    )
    return Table(header, rows, caption)


def selection_text(selection: Selection) -> str:
    """Return the table and the findings, for a terminal."""
    return f"{selection_table(selection).text()}\n\n{wrapped(selection_findings(selection))}"


def selection_section(selection: Selection) -> Section:
    """Show the table, the curves over the data, and how far each is behind the best."""
    fits = {label: score.fit for label, score in selection.scores.items()}
    colours = method_colours(list(fits))
    axes = row_axes(list(fits), 5.8, xlabel="elpd less the best curve's")
    axes.axvline(0, color=GREY, linewidth=1, linestyle="--")
    for row, (label, score) in enumerate(selection.scores.items()):
        error = 2 * score.difference_error
        axes.errorbar(score.difference, row, xerr=error, fmt="o", color=colours[label], ms=6)
    caption = "Bars are two standard errors of the difference. One that reaches 0 leaves it open."
    blocks: list[Block] = [
        selection_table(selection),
        sections.curve_gallery(fits[selection.best].problem, fits, selection.best, colours),
        Gallery([embed(axes, "How far each curve is behind the best")], caption),
    ]
    return Section("Choice of curve", blocks)


@figure_style()
def selection_page(selection: Selection) -> Page:
    """Lay out a ranking of curves, with the residuals of the best."""
    fits = {label: score.fit for label, score in selection.scores.items()}
    best = fits[selection.best]
    curves = {label: fit.problem.stated_curve for label, fit in fits.items()}
    python = (
        f"{sections.python_call(best.problem)}\ncurves = {sections.python_value(curves)}\n"
        f"ev.compare_curves(curves, data, seed={selection.seed}, **problem.options)"
    )
    parts = [
        Section("Findings", [Bullets(selection_findings(selection), lead=True)]),
        selection_section(selection),
        sections.residual_section(f"“{selection.best}”", best),
        sections.model_section(best.problem, fits, selection.best),
        sections.reproduce_section(python, selection.seed),
    ]
    return Page("Curves compared", sections.subtitle(best.problem), parts)
