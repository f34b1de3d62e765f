"""The flag `--derive`, which `fit` and `predict` share."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eivppl.model.problem import Problem
    from eivppl.results.fit import Fit

type Derived = dict[str, dict[str, Any]]

PARTS = ("estimate", "stderr", "lower", "upper")


def add_derive_flag(parser: argparse.ArgumentParser) -> None:
    """Add `--derive`."""
    parser.add_argument(
        "--derive",
        action="append",
        default=[],
        metavar="EXPR",
        help='a function of the parameters to report with its interval, such as "log(2)/b"',
    )


def check_expressions(problem: "Problem", expressions: Sequence[str]) -> None:
    """Refuse a mistyped expression before the fit, and not after it."""
    from eivppl.curves.formula import Formula
    from eivppl.model.choices import Choices

    # Only the fit shows which levels the data call for, so any that they could are let through.
    every = dict.fromkeys(problem.curve.outputs, (0.0, 1.0))
    growth, wild = (every if kind in problem.adapts else {} for kind in ("growth", "wild_rows"))
    widest = Choices(scatter=problem.choices.scatter, growth=growth, wild_rows=wild)
    for expression in expressions:
        Formula(expression, [*problem.fixed, *problem.statement.model(widest).names], [], ["value"])


def derive_all(fit: "Fit", expressions: Sequence[str], level: float = 0.95) -> Derived:
    """Return the estimate, standard error, interval and notes of each expression."""
    return {
        expression: {part: float(found[part].item()) for part in PARTS}
        | {"notes": found.attrs["notes"]}
        for expression in expressions
        for found in [fit.derive(expression, level=level)]
    }


def derived_text(derived: Derived, level: float = 0.95) -> str:
    """Return one line for each expression."""
    from eivppl.results.display import rounded

    lines = []
    for expression, found in derived.items():
        estimate, stderr, lower, upper = (rounded(found[part], found["stderr"]) for part in PARTS)
        interval = f"{100 * level:g}% interval {lower} to {upper}"
        lines += [f"{expression} = {estimate} ± {stderr}, {interval}", *found["notes"]]
    return "\n".join(lines)
