"""`eivppl compare`: several methods on one problem, or several curves on one table."""

import argparse
import sys

from eivppl.cli.common import (
    Subparsers,
    add_command,
    add_data,
    check_outputs,
    print_json,
    progress_bar,
)
from eivppl.cli.problem_flags import (
    add_problem_flags,
    add_run_flags,
    input_files,
    problem_options,
    read_method,
    repeatable_command,
)
from eivppl.errors import FitError, InputError

_EXAMPLES = """\
  # naive, odr, the three SEM samplers, quadrature and nuts
  eivppl compare data.csv "y ~ a*exp(-b*x)" --sx 0.05 --sy 0.1 -o report.html

  # methods of your choice, with their settings
  eivppl compare data.csv "y ~ a + b*x" --sx sx --sy sy -o report.html \\
      --method odr --method "sem(draws=1)" --method "quadrature(draws=4000)"

  # which curve predicts best? The methods are then compared on that one.
  eivppl compare data.csv "y ~ a + b*x" "y ~ a*exp(-b*x)" --sx 0.05 --sy 0.1 -o report.html

A method that fails gets a row that says why. The exit status is 1 only if all fail."""


def add_parser(subparsers: Subparsers) -> None:
    summary = "compare methods, or curves, on one data set"
    parser = add_command(subparsers, "compare", summary, _EXAMPLES, "DATA FORMULA [FORMULA ...]")
    add_data(parser)
    parser.add_argument(
        "formulas", metavar="FORMULA", nargs="+", help='such as "y ~ a + b*x"; several are ranked'
    )
    add_run_flags(parser, "a method to run; repeat it for several")
    add_problem_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    options = problem_options(arguments)
    check_outputs([arguments.output], input_files(arguments.data, options))

    from eivppl.arguments import settled_seed
    from eivppl.comparison.methods import compare
    from eivppl.model.problem import Problem

    methods = None
    if arguments.method:
        methods = {text: read_method(text) for text in arguments.method}
    curves = arguments.formulas
    seed, selection = settled_seed(arguments.seed), None
    if len(curves) == 1:
        problem = Problem(curves[0], arguments.data, **options)
    else:
        from eivppl.comparison.curves import compare_curves

        selection = compare_curves(curves, arguments.data, seed=seed, watch=progress_bar, **options)
        problem = selection.scores[selection.best].fit.problem
    comparison = compare(problem, methods, seed=seed, watch=progress_bar)
    if all(o.status in ("not applicable", "left out") for o in comparison.outcomes.values()):
        raise InputError("; ".join(dict.fromkeys(comparison.failures.values())))
    if arguments.output:
        from eivppl.report.comparison import comparison_page

        command = repeatable_command(arguments, seed)
        comparison_page(comparison, selection, command).write(arguments.output)
    if arguments.json:
        print_json(comparison.to_dict() | ({"curves": selection.to_dict()} if selection else {}))
    else:
        print(*filter(None, [selection, comparison]), sep="\n\n")
    if arguments.output:
        print(f"Wrote {arguments.output}", file=sys.stderr)
    if not comparison.fits:
        raise FitError("no method converged")
