"""A fit as text, as a notebook table and as plain data."""

from html import escape
from math import floor, isfinite, log10
from typing import Any

from eivppl.files import json_ready
from eivppl.results.estimate import Estimate

HEADINGS = ("", "estimate", "std. error", "2.5%", "97.5%")


def rounded(value: float, error: float) -> str:
    """Write a value to the third digit of its error."""
    if not (isfinite(value) and isfinite(error) and error > 0 and value):
        return f"{value:.6g}"
    decimals = 2 - floor(log10(error))
    if 0 <= decimals <= 7 and abs(value) < 1e12:
        return f"{value:.{decimals}f}"
    return f"{value:.{min(max(decimals + floor(log10(abs(value))) + 1, 2), 16)}g}"


def _heading(fit: Estimate) -> list[str]:
    problem = fit.problem
    inputs = [
        name if name in problem.noisy_inputs else f"{name} (exact)" for name in problem.curve.inputs
    ]
    held = [f"{name} = {value:g} (fixed)" for name, value in problem.fixed.items()]
    free = ", ".join([*fit.parameters, *held])
    if not fit.model.meaningful:
        free = f"{len(fit.parameters)} weights, which have meaning only through the curve"
    return [
        f"{problem.curve.label}, fitted by {fit.method} to {problem.rows:,} rows",
        f"Inputs: {', '.join(inputs)}. Parameters: {free}.",
    ]


def _table(fit: Estimate) -> list[tuple[str, ...]]:
    names = fit.reported
    ends = fit.interval(0.95) if names else {}
    return [
        (name, *(rounded(v, error) for v in (fit.estimates[name], error, *ends[name])))
        for name in names
        for error in [fit.stderr[name]]
    ]


def facts(fit: Estimate) -> list[str]:
    """Say what kind the intervals are, and how well the curve fits."""
    found = [f"{fit.interval_kind.capitalize()} intervals"]
    if fit.log_likelihood is not None:
        found.append(f"log-likelihood {fit.log_likelihood:.2f}")
    if "reduced_chi_square" in fit.statistics:
        found.append(f"reduced chi-square {fit.statistics['reduced_chi_square']:.3g}")
    return found


def _remarks(fit: Estimate) -> list[str]:
    remarks, stated = [f"FAILED: {fit.failure}"] if fit.failure else [], facts(fit)
    if fit.diagnostics:
        stated.append(f"R-hat at most {max(row['r_hat'] for row in fit.diagnostics.values()):.3f}")
    return [*remarks, "; ".join(stated) + ".", *fit.notes]


def as_text(fit: Estimate) -> str:
    rows = [HEADINGS, *_table(fit)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]
    table = ["", *lines] if len(lines) > 1 else []
    return "\n".join([*_heading(fit), *table, "", *_remarks(fit)])


def as_html(fit: Estimate) -> str:
    def cells(tag: str, texts: tuple[str, ...]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"

    def paragraph(lines: list[str]) -> str:
        return "<p>" + "<br>".join(map(escape, lines)) + "</p>"

    table = cells("th", HEADINGS) + "".join(cells("td", row) for row in _table(fit))
    return f"<div>{paragraph(_heading(fit))}<table>{table}</table>{paragraph(_remarks(fit))}</div>"


def as_dict(fit: Estimate) -> dict[str, Any]:
    problem, population = fit.problem, fit.population
    plain = {
        "method": fit.method,
        "curve": problem.curve.label,
        "inputs": problem.curve.inputs,
        "outputs": problem.curve.outputs,
        "parameters": fit.parameters,
        "fixed": problem.fixed,
        "rows": problem.rows,
        "estimates": fit.estimates,
        "stderr": fit.stderr,
        "interval": fit.interval(0.95),
        "interval_kind": fit.interval_kind,
        "covariance": fit.covariance.tolist(),
        "converged": fit.converged,
        "log_likelihood": fit.log_likelihood,
        "statistics": fit.statistics,
        "diagnostics": fit.diagnostics,
        "priors": {n: repr(prior) for n, prior in fit.resolved.priors.items()}
        if fit.resolved
        else {},
        "population": population and population.to_dict(),
        "notes": fit.notes,
        "seed": fit.seed,
        "seconds": fit.seconds,
        "evaluations": fit.evaluations,
    }
    if "reduced_chi_square" in fit.statistics:
        plain["stderr_scaled_by_chi_square"] = fit.stderr_scaled_by_chi_square
    return {key: json_ready(value) for key, value in plain.items()}
