"""`eivppl fit`: one curve, one method."""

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
from eivppl.cli.derived import add_derive_flag, check_expressions, derive_all, derived_text
from eivppl.cli.problem_flags import (
    add_problem_flags,
    add_run_flags,
    input_files,
    problem_options,
    read_method,
    repeatable_command,
)
from eivppl.errors import InputError

_EXAMPLES = """\
  eivppl fit data.csv "y ~ a*exp(-b*x)" --sx 0.05 --sy 0.1

  # sds from columns, a report, a half-life, and a file for `eivppl predict`
  eivppl fit data.csv "y ~ a*exp(-b*x)" --sx sx --sy sy -o fit.html \\
      --derive "log(2)/b" --save fit.nc

  # two inputs, one of them exact; the output noise is estimated
  eivppl fit data.csv "y ~ a + b*u + c*v" --sx u=0.1 --sx v=0 --bounds b=0: --json

  # Deming regression with a constant CV, which is estimated
  eivppl fit data.csv "y ~ a + b*x" --sx "Sd(cv*x)" --sy "Sd(cv*y)" --method odr

  # an exposure measured twice, and a yes/no outcome
  eivppl fit data.csv "ill ~ a + b*x" --replicates x=x1,x2 --response binary

In a formula, a name that is a column is data and any other is a parameter.
Put a name with spaces or signs in backticks: 'y ~ a*`Dose (mg/L)`'."""


def add_parser(subparsers: Subparsers) -> None:
    summary = "fit a curve to data whose inputs are noisy too"
    parser = add_command(subparsers, "fit", summary, _EXAMPLES, "DATA FORMULA")
    add_data(parser)
    parser.add_argument(
        "formula",
        metavar="FORMULA",
        help='such as "y ~ a + b*x"; or "Spline()", "Kernel()" or "Network(hidden=6)"',
    )
    add_run_flags(parser, "how to fit; auto unless given")
    parser.add_argument("--save", metavar="FIT.nc", help="save the fit, for `eivppl predict`")
    add_derive_flag(parser)
    add_problem_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    named, *others = arguments.method or ["auto"]
    if others:
        raise InputError("fit runs one --method; `eivppl compare` runs several")
    options = problem_options(arguments)
    outputs = [arguments.output, arguments.save]
    check_outputs(outputs, input_files(arguments.data, options))

    from eivppl.model.problem import Problem

    method = read_method(named)
    problem = Problem(arguments.formula, arguments.data, **options)
    check_expressions(problem, arguments.derive)
    with progress_bar(method.name) as progress:
        fit = method.fit(problem, arguments.seed, progress)
    with progress_bar("intervals") as progress:
        fit.interval(progress=progress)
    if arguments.save:
        fit.save(arguments.save)
    derived = derive_all(fit, arguments.derive)
    if arguments.output:
        from eivppl.report.fit import fit_page

        fit_page(fit, derived, repeatable_command(arguments, fit.seed)).write(arguments.output)
    if arguments.json:
        print_json(fit.to_dict() | ({"derived": derived} if derived else {}))
    else:
        print(*filter(None, [fit, derived_text(derived)]), sep="\n\n")
    for path in filter(None, outputs):
        print(f"Wrote {path}", file=sys.stderr)
