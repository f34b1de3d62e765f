"""`eivppl sic`: kernel ridge, with λ and the width chosen by a criterion."""

import argparse
from typing import TYPE_CHECKING

from eivppl.cli.common import Subparsers, add_command, add_data, print_json
from eivppl.errors import InputError

if TYPE_CHECKING:
    from eivppl.data import Table
    from eivppl.numerics.arrays import Array

_EXAMPLES = """\
  eivppl sic studies/data/decay.csv
  eivppl sic studies/data/decay.csv --sx 0.05 --sy 0.1 --criterion corrected-sic
  eivppl sic data.csv --x u --x v --sx 0.1 --sx sv --sy 0.2 --ridge 1e-4:10:21 --width 0.5,1 --json

Every criterion that the stated noise allows is shown with its choice."""
_GRID = "a list such as 0.1,1,10, or LOW:HIGH:COUNT for a geometric series"


def add_parser(subparsers: Subparsers) -> None:
    """Add the subcommand."""
    summary = "choose kernel ridge's λ and width by leave-one-out, SIC or corrected SIC"
    parser = add_command(subparsers, "sic", summary, _EXAMPLES)
    add_data(parser)
    parser.add_argument(
        "--x", action="append", metavar="COLUMN", help="an input (default: x); repeat for several"
    )
    parser.add_argument("--y", default="y", metavar="COLUMN", help="the output (default: y)")
    parser.add_argument(
        "--sx",
        action="append",
        metavar="S",
        help="sd of the input noise, a number or a column, once for each --x; for corrected-sic",
    )
    parser.add_argument(
        "--sy", metavar="S", help="sd of the output noise, a number or a column; for either SIC"
    )
    parser.add_argument("--ridge", metavar="VALUES", help=f"λ: {_GRID} (default: 50 values)")
    parser.add_argument(
        "--width", metavar="VALUES", help="kernel widths, written likewise (default: 10 values)"
    )
    parser.add_argument(
        "--criterion", metavar="NAME", help="leave-one-out (default), corrected-sic or sic"
    )
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object, with all scores"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Choose, and print the choice."""
    import numpy as np

    from eivppl.data import read_table
    from eivppl.ridge import CRITERIA, kernel_ridge

    ridges, widths = _grid(arguments.ridge, "ridge"), _grid(arguments.width, "width")
    table, inputs = read_table(arguments.data, arguments.sheet), arguments.x or ["x"]
    if arguments.sx and len(arguments.sx) != len(inputs):
        raise InputError(f"give --sx once for each input ({', '.join(inputs)}), 0 for an exact one")
    x, y = np.column_stack([table.numbers(name) for name in inputs]), table.numbers(arguments.y)
    sx = np.column_stack([_sds(table, text) for text in arguments.sx]) if arguments.sx else None
    sy = None if arguments.sy is None else _sds(table, arguments.sy)
    used = ~np.isnan(np.column_stack([v for v in (x, y, sx, sy) if v is not None])).any(axis=1)
    if not used.any():
        raise InputError("no row has all of the inputs, the output and their sds")
    fit = kernel_ridge(
        x[used],
        y[used],
        ridges,
        widths,
        criterion=arguments.criterion or CRITERIA[0],
        sy=None if sy is None else sy[used],
        sx=None if sx is None else sx[used],
    )
    notes = list(table.notes)
    if not used.all():
        notes.append(f"Left out for a missing value: {table.row_labels(np.flatnonzero(~used))}.")
    if arguments.json:
        print_json(fit.to_dict() | {"notes": [*fit.notes, *notes]})
    else:
        print(fit, *notes, sep="\n")


def _sds(table: "Table", text: str) -> "Array":
    import numpy as np

    try:
        return np.full(table.rows, float(text))
    except ValueError:
        return table.numbers(text)


def _grid(text: str | None, flag: str) -> "Array | None":
    import numpy as np

    from eivppl.ridge.arguments import MAX_RIDGES

    if text is None:
        return None
    try:
        if ":" not in text:
            return np.array([float(value) for value in text.split(",")])
        low, high, count = text.split(":")
        if 0 < float(low) <= float(high) < np.inf and 1 <= int(count) <= MAX_RIDGES:
            return np.geomspace(float(low), float(high), int(count))
    except ValueError:
        pass
    raise InputError(
        f"--{flag} {text}: write {_GRID}, with 0 < LOW ≤ HIGH and COUNT at most {MAX_RIDGES:,}"
    )
