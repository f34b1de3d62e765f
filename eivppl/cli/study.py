"""`eivppl study`: a simulation study from a spec."""

import argparse
from pathlib import Path

from eivppl.cli.common import Subparsers, add_command, progress_bar, whole_number
from eivppl.errors import InputError

_EXAMPLES = """\
  eivppl study studies/scorecard.toml -o results/scorecard --repeats 20
  eivppl study studies/scorecard.toml -o results/scorecard --scheduler tcp://127.0.0.1:8786
  eivppl study studies/scorecard.toml --rerun decay odr 17

Each repeat is saved as it arrives. Run the same command again to resume, or with more
repeats or another method to extend the study."""


def add_parser(subparsers: Subparsers) -> None:
    """Add the subcommand."""
    summary = "compare methods on simulated data, as a TOML spec describes"
    parser = add_command(subparsers, "study", summary, _EXAMPLES)
    parser.add_argument("spec", metavar="SPEC.toml", help="designs, methods, repeats and seed")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument(
        "-o", "--output", metavar="DIR", help="folder for report.html, results.nc and summary.csv"
    )
    action.add_argument("--check", action="store_true", help="check the spec and list its work")
    action.add_argument(
        "--rerun",
        nargs=3,
        metavar=("SCENARIO", "METHOD", "REPEAT"),
        help="run one repeat alone (counted from 0) and print its fit",
    )
    parser.add_argument(
        "--repeats", type=whole_number(1), metavar="N", help="replaces the spec's repeats"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--workers", type=whole_number(1), metavar="N", help="processes (default: one per core)"
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="use this Dask scheduler's workers")
    parser.add_argument(
        "--figures", choices=("pdf", "svg"), help="also save each figure, in DIR/figures"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Run the study, or check it, or rerun one of its repeats."""
    from eivppl.study.planning import read_study
    from eivppl.study.repeat import rerun_repeat
    from eivppl.study.run import run_study

    study = read_study(arguments.spec, repeats=arguments.repeats)
    if arguments.check:
        for cell in study.cells:
            print(f"{cell.scenario} | {cell.method} | {cell.repeats:,} repeats")
        print(f"{sum(cell.repeats for cell in study.cells):,} fits in all.")
    elif arguments.rerun:
        scenario, method, repeat = arguments.rerun
        if not repeat.isdecimal():
            raise InputError(f"REPEAT must be a whole number from 0 up, not {repeat!r}.")
        print(rerun_repeat(study, scenario, method, int(repeat)))
    else:
        with progress_bar("fits") as progress:
            results = run_study(
                study,
                arguments.output,
                workers=arguments.workers,
                scheduler=arguments.scheduler,
                figures=arguments.figures,
                progress=progress,
            )
        print(f"{results}\nThe report is {Path(arguments.output) / 'report.html'}.")
