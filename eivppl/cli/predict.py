"""`eivppl predict`: the four named predictions from a saved fit."""

import argparse
import sys
from typing import TYPE_CHECKING, Any

from eivppl.cli.common import Subparsers, add_command, add_data, check_outputs, print_json
from eivppl.cli.derived import PARTS, add_derive_flag, derive_all, derived_text
from eivppl.cli.problem_flags import read_flag, read_range
from eivppl.errors import InputError
from eivppl.files import atomic_path, inert

if TYPE_CHECKING:
    import xarray as xr

# Each kind's method of `Fit`, and the flags that it takes.
KINDS = {
    "curve": ("predict", ()),
    "reading": ("predict_from_reading", ("sx",)),
    "new-y": ("predict_new_y", ("sx", "sy", "rho")),
    "true-input": ("predict_true_input", ("sy", "input", "within")),
}

_EXAMPLES = """\
  eivppl fit standards.csv "y ~ a + b*x" --sx sx --sy sy --save fit.nc
  eivppl predict fit.nc samples.csv --kind reading --sx 0.02 -o results.csv
  eivppl predict fit.nc samples.csv --kind true-input --sy 0.1 --json
  eivppl predict fit.nc --derive "log(2)/b"

kinds:
  curve       the curve at true inputs (the default)
  reading     the curve at noisy readings, as in a calibration (ISO 6143):
              no output noise, and no pull toward the population
  new-y       a new measurement of y, given noisy readings
  true-input  the true input that gives a measured y; one line for each solution"""


def add_parser(subparsers: Subparsers) -> None:
    summary = "predict from a saved fit"
    parser = add_command(subparsers, "predict", summary, _EXAMPLES, "FIT [DATA]")
    add = parser.add_argument
    add("fit", metavar="FIT", help="a file from `eivppl fit --save`")
    add_data(parser, "the new points, under the fit's column names: ", optional=True)
    add("--kind", choices=KINDS, default="curve", metavar="KIND", help="see below")
    add("--sx", action="append", metavar="S", help="sd of the new readings; by default the fit's")
    add("--sy", action="append", metavar="S", help="sd of the new y; by default the fit's")
    add("--rho", action="append", metavar="R", help="correlation of the new x and y errors")
    add("--input", metavar="NAME", help="the input to solve for, if there are several")
    add("--within", metavar="LOW:HIGH", help="where to look for a true input")
    add("--response", metavar="MODULE:CLASS", help="the fit's noise law, if it was your own")
    add("--level", type=float, default=0.95, help="of the intervals; 0.95 unless given")
    add("--covariance", action="store_true", help="add the predictions' covariance to --json")
    add_derive_flag(parser)
    add("--json", action="store_true", help="print one JSON object, not CSV")
    add("-o", "--output", metavar="FILE.csv", help="write the CSV here, not to standard output")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    settings = _settings(arguments)
    check_outputs([arguments.output], [arguments.fit, arguments.data or arguments.fit])

    from eivppl.data import read_table
    from eivppl.results.saving.read import load

    law = read_flag("response", [arguments.response]) if arguments.response else None
    fit = load(arguments.fit, response=law)
    derived = derive_all(fit, arguments.derive, arguments.level)
    result: dict[str, Any] = {"level": arguments.level} | ({"derived": derived} if derived else {})
    if arguments.data:
        points = read_table(arguments.data, arguments.sheet)
        predicted = getattr(fit, KINDS[arguments.kind][0])(points, **settings)
        table, notes = _as_table(predicted), list(predicted.attrs["notes"])
        if arguments.output:
            with atomic_path(arguments.output) as temporary:
                _write_csv(table, temporary)
            notes.append(f"Wrote {arguments.output}")
        elif not arguments.json:
            _write_csv(table, sys.stdout)
        for note in notes:
            print(note, file=sys.stderr)
        if arguments.json:
            result |= {"kind": arguments.kind, "notes": predicted.attrs["notes"]}
            result |= {"predictions": table.to_dict("records")}
            result |= {"covariance": predicted["covariance"].values} if arguments.covariance else {}
    if arguments.json:
        print_json(result)
    elif derived:
        # Standard output stays one valid CSV table when it holds one.
        beside_csv = arguments.data and not arguments.output
        print(derived_text(derived, arguments.level), file=sys.stderr if beside_csv else sys.stdout)


def _settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the prediction's keyword arguments. A flag that would be ignored is refused."""
    if not arguments.data and (arguments.output or not arguments.derive):
        raise InputError("give DATA, a table of new points, or just --derive EXPR")
    if arguments.covariance and not arguments.json:
        raise InputError("--covariance is printed only with --json")
    settings = {"level": arguments.level, "covariance": arguments.covariance}
    for flag in ("sx", "sy", "rho", "input", "within"):
        if (given := getattr(arguments, flag)) is None:
            continue
        if flag not in KINDS[arguments.kind][1]:
            kinds = " or ".join(kind for kind, (_, flags) in KINDS.items() if flag in flags)
            raise InputError(f"--{flag} has no part in --kind {arguments.kind}; it is for {kinds}")
        if flag == "within":
            settings[flag] = read_range(given)
        else:
            settings[flag] = given if flag == "input" else read_flag(flag, given)
    return settings


def _as_table(predicted: "xr.Dataset") -> Any:
    """Return a DataFrame with a line for each point and output, or for each solution."""
    given = [name for name, values in predicted.coords.items() if values.dims == ("point",)]
    kept = predicted[[*PARTS, *(["solutions"] if "solutions" in predicted else [])]]
    if "candidate" in predicted:
        names = ("candidate", "candidate_stderr", "candidate_lower", "candidate_upper")
        kept = kept.assign({part: predicted[name] for part, name in zip(PARTS, names, strict=True)})
    order = ["point", *(name for name in ("output", "solution") if name in kept.dims)]
    table = kept.to_dataframe(order)
    if "solution" in order:
        position = table.groupby(level="point").cumcount()
        table = table[position < table["solutions"].clip(lower=1)]
    table = table.reset_index()
    table["point"] += 1
    labels = ["point", *(name for name in given if name != "point")]
    return table[[*labels, *(["output"] if "output" in order else []), *kept.data_vars]]


def _write_csv(table: Any, target: Any) -> None:
    if "output" in table:
        table = table.assign(output=table["output"].map(inert))
    # Standard output makes its own line ends, and would double those that pandas picks on Windows.
    table.rename(columns=inert).to_csv(target, index=False, lineterminator="\n")
