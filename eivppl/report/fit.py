"""The report of a single fit."""

from collections.abc import Mapping
from typing import Any

from eivppl.comparison.methods import Comparison, Outcome, attempt
from eivppl.comparison.quantities import Quantity
from eivppl.methods.naive import Naive
from eivppl.report import estimates, sections
from eivppl.report.chains import convergence_section
from eivppl.report.checks import check_section
from eivppl.report.figures import figure_style, method_colours
from eivppl.report.page import Bullets, Page, Section, Table, number, number_beside
from eivppl.results import display
from eivppl.results.fit import Fit
from eivppl.wording import sentence


@figure_style()
def fit_page(
    fit: Fit, derived: Mapping[str, Mapping[str, Any]] | None = None, command: str | None = None
) -> Page:
    """Lay out a fit, beside least squares to show what the input noise did.

    Parameters
    ----------
    derived : dict, optional
        Functions of the parameters, each with its `estimate`, `stderr`, `lower`, `upper`, `notes`.
    command : str, optional
        The command line that reproduces the report. By default the Python calls are given.
    """
    problem, name = fit.problem, fit.method
    colours = method_colours([name, "naive"])
    if fit.failure:
        findings = [sentence(f"{name} failed, so it gives no estimates: {fit.failure}")]
        parts = [
            Section("Data", [sections.curve_gallery(problem, {}, None, colours)]),
            convergence_section({name: fit}, colours),
        ]
    else:
        outcomes = {name: Outcome("converged", fit=fit)}
        if problem.noisy_inputs and not fit.ignores_input_noise:
            outcomes["naive"] = attempt(Naive(), problem, None)
        pair = Comparison(problem, outcomes, fit.seed)
        extra = {
            text: Quantity(found["estimate"], found["stderr"], found["lower"], found["upper"])
            for text, found in (derived or {}).items()
        }
        checks, warnings = check_section(fit)
        findings = [*estimates.misfit(pair), *estimates.answer(pair), *estimates.noise_effect(pair)]
        findings += [*estimates.remarks(fit), *warnings]
        findings += [note for found in (derived or {}).values() for note in found["notes"]]
        parts = [
            Section("Estimates", [_table(fit, pair.quantities[name] | extra)]),
            Section("Data and curve", [sections.curve_gallery(problem, pair.fits, name, colours)]),
            sections.residual_section(name, fit),
            sections.population_section({name: fit}, name, colours),
            convergence_section({name: fit}, colours),
            checks,
        ]
    python = f"{sections.python_call(problem)}\n# fitted by {name}"
    parts += [
        sections.model_section(problem, {name: fit}, name),
        sections.reproduce_section(command or python, fit.seed),
    ]
    return Page(
        problem.curve.label,
        f"Fitted by {name} · {sections.subtitle(problem)}",
        [Section("Findings", [Bullets(findings, lead=True)]), *parts],
    )


def _table(fit: Fit, found: Mapping[str, Quantity]) -> Table:
    rows = [
        [name, *(number_beside(v, q.stderr) for v in (q.estimate, q.stderr, q.lower, q.upper))]
        for name, q in found.items()
    ]
    facts = [*display.facts(fit), f"{number(fit.seconds, 2)} seconds"]
    if fit.evaluations:
        facts.append(f"{fit.evaluations:,} curve evaluations")
    header = ("Quantity", "Estimate", "Standard error", "2.5%", "97.5%")
    return Table(header, rows, "; ".join(facts) + ".")
