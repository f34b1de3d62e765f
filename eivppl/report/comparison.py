"""The report of a comparison of methods."""

from eivppl.comparison.curves import Selection
from eivppl.comparison.methods import AGREEMENT, Comparison
from eivppl.report import estimates, forest, sections
from eivppl.report.chains import convergence_section
from eivppl.report.checks import check_section
from eivppl.report.figures import figure_style, method_colours
from eivppl.report.page import Block, Bullets, Gallery, Page, Section, number
from eivppl.report.selection import selection_findings, selection_section


@figure_style()
def comparison_page(
    comparison: Comparison, selection: Selection | None = None, command: str | None = None
) -> Page:
    """Lay out a comparison.

    Parameters
    ----------
    selection : Selection, optional
        The ranking from which the comparison's curve was chosen.
    command : str, optional
        The command line that reproduces the report. By default the Python calls are given.
    """
    problem, fits, main = comparison.problem, comparison.fits, comparison.reference
    colours = method_colours(list(comparison.outcomes))
    attempted = {name: o.fit for name, o in comparison.outcomes.items() if o.fit is not None}
    checks, warnings = check_section(fits[main] if main else None)
    findings = [
        *estimates.findings(comparison),
        *(estimates.remarks(fits[main]) if main else []),
        *warnings,
    ]
    if selection:
        chosen = f"The methods are compared on “{selection.best}”."
        findings = [*selection_findings(selection), chosen, *findings]
    parts = [Section("Findings", [Bullets(findings, lead=True)])]
    if selection:
        parts.append(selection_section(selection))
    parts += [
        Section("Data and curves", [sections.curve_gallery(problem, fits, main, colours)]),
        _estimate_section(comparison, colours),
        convergence_section(attempted, colours),
    ]
    if main:
        parts += [
            sections.residual_section(main, fits[main]),
            sections.population_section(fits, main, colours),
        ]
    cost = "On logarithmic axes."
    for name, fit in attempted.items():
        if compiling := fit.statistics.get("compile_seconds"):
            cost += f" {name} spent {number(compiling, 2)} of its seconds compiling."
    parts += [
        checks,
        Section("Time and cost", [Gallery(forest.cost_images(comparison, colours), cost)]),
        sections.model_section(problem, fits, main),
        sections.reproduce_section(command or _python(comparison), comparison.seed),
    ]
    return Page(problem.curve.label, f"Methods compared · {sections.subtitle(problem)}", parts)


def _estimate_section(comparison: Comparison, colours: dict[str, str]) -> Section:
    blocks: list[Block] = [estimates.method_table(comparison)]
    if comparison.fits:
        caption = f"Estimates with 95% intervals. The dashed line is {comparison.reference}."
        blocks.append(Gallery(forest.forest_images(comparison, colours), caption))
    if len(comparison.fits) > 1:
        caption = f"Distance from the reference. The green band, ±{AGREEMENT}, is agreement."
        blocks.append(Gallery([forest.distance_image(comparison, colours)], caption))
    return Section("Estimates", blocks)


def _python(comparison: Comparison) -> str:
    methods = "".join(
        f"    {name!r}: {sections.python_value(outcome.method)},\n"
        for name, outcome in comparison.outcomes.items()
        if outcome.method is not None
    )
    return (
        f"{sections.python_call(comparison.problem)}\nmethods = {{\n{methods}}}\n"
        f"ev.compare(problem, methods, seed={comparison.seed})"
    )
