"""The flags of `fit` and `compare`, and the method and options that they stand for."""

import argparse
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eivppl.cli.common import whole_number
from eivppl.errors import InputError

if TYPE_CHECKING:
    from eivppl.methods.base import Method

# Written out, because importing the methods would slow `--help`. A test keeps it in step.
METHOD_NAMES = (
    "auto, naive, odr, quadrature, nuts, sem, sem:one-step, sem:metropolis, sem:accept-reject, "
    "linearised, simex, regression-calibration"
)

_TRUTHS = {"yes": True, "true": True, "no": False, "false": False}
_ANSWERS, _CONSTANTS = _TRUTHS | {"auto": None}, _TRUTHS | {"none": None}
_NOT_HTML = (".json", ".csv", ".tsv", ".xlsx", ".parquet", ".nc", ".pdf", ".png", ".svg")

# Each flag's placeholder and help. All of them may be repeated as NAME=VALUE where that fits.
_NOISE_FLAGS = {
    "sx": (
        "S",
        "sd of the input noise: a number (0 if exact), a column, Relative(0.02), "
        "Asymmetric(LOWER, UPPER), Berkson(S) or GammaPrecision(S, SHAPE); "
        "NAME=S for each of several inputs",
    ),
    "sy": ("S", "sd of the output noise: a number, a column, Relative or Asymmetric; or estimated"),
    "rho": ("R", "correlation of the x and y errors: a number, a column, or NAME,NAME=R"),
    "limit": ("COLUMN", "column that marks y as an upper or lower limit, or NAME=COLUMN"),
    "response": (
        "KIND",
        "normal (default), student-t, StudentT(4), binary, count, or your own law as module:Class",
    ),
    "replicates": ("NAME=COLUMN,COLUMN", "columns that are repeated readings of one input"),
    "group": ("COLUMN", "rows with the same value here are readings of one true input"),
    "covariance": ("NAME=FILE", "covariance of one variable's errors between rows (odr only)"),
    "missing": ("CODE,CODE", "numbers that stand for a missing value, COLUMN=CODE, or none"),
}
_MODEL_FLAGS = {
    "y": ("COLUMN", "the response, for a formula without a left side"),
    "parameters": ("NAME,NAME", "the parameters; by default, every name that is not a column"),
    "population": (
        "KIND",
        "distribution of the true inputs: auto (default), normal, mixture, Mixture(parts=2), flat",
    ),
    "priors": ("NAME=PRIOR", "such as a=Normal(0, 1) or sy=HalfNormal(1); or just: flat"),
    "bounds": ("NAME=LOW:HIGH", "range of a parameter; leave a side empty for none: b=0:"),
    "fixed": ("NAME=VALUE", "hold a parameter at this value"),
    "start": ("NAME=VALUE", "start value of a parameter; seldom needed"),
}


def add_run_flags(parser: argparse.ArgumentParser, method_help: str) -> None:
    """Add the flags for the method, the seed and the output."""
    parser.add_argument(
        "--method",
        metavar="M",
        help=f'{method_help}. One of {METHOD_NAMES}; settings go in brackets: "nuts(draws=2000)"',
        action="append",
    )
    parser.add_argument(
        "--seed", type=whole_number(0), metavar="N", help="the same seed gives the same result"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, not text")
    parser.add_argument(
        "-o", "--output", type=_report_path, metavar="REPORT.html", help="write an HTML report"
    )


def _report_path(text: str) -> str:
    if text.lower().endswith(_NOT_HTML):
        raise argparse.ArgumentTypeError(
            f"the report is HTML, so {text} would mislead. Name a .html file, or use --json"
        )
    return text


def add_problem_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that state a problem."""
    repeat = "Flags that take NAME=... can be given once for each name."
    noise = parser.add_argument_group("measurements", repeat)
    model = parser.add_argument_group("model")
    for group, flags in ((noise, _NOISE_FLAGS), (model, _MODEL_FLAGS)):
        for name, (placeholder, text) in flags.items():
            group.add_argument(f"--{name}", action="append", metavar=placeholder, help=text)
    noise.add_argument(
        "--scatter",
        nargs="?",
        const="yes",
        type=str.lower,
        choices=_ANSWERS,
        metavar="yes|no|auto",
        help="estimate intrinsic scatter on top of --sy; by default, if the data call for it",
    )
    noise.add_argument(
        "--no-scatter", dest="scatter", action="store_const", const="no", help="--scatter no"
    )


def problem_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `Problem` for the flags that were given."""
    options = {
        name: read_flag(name, texts)
        for name in (*_NOISE_FLAGS, *_MODEL_FLAGS)
        if (texts := getattr(arguments, name))
    }
    if arguments.scatter:
        options["scatter"] = _ANSWERS[arguments.scatter]
    if arguments.sheet is not None:
        options["sheet"] = arguments.sheet
    return options


def input_files(data: str, options: dict[str, Any]) -> list[str]:
    """Return the files that a command reads, and so must not write."""
    return [data, *options.get("covariance", {}).values()]


def repeatable_command(arguments: argparse.Namespace, seed: int | None) -> str:
    """Return the command as typed, with the seed that was drawn if it had none."""
    drawn = arguments.seed is None and seed is not None
    return f"{arguments.command_line}{f' --seed {seed}' if drawn else ''}"


def read_method(text: str) -> "Method":
    """Return the method for "odr" or "sem(draws=1, chains=8)"."""
    from eivppl.methods.registry import make_method

    name, settings = _call(text)
    return make_method(name, **settings)


def _call(text: str) -> tuple[str, dict[str, Any]]:
    name, bracket, inside = (part.strip() for part in text.partition("("))
    if not bracket or inside == ")":
        return name, {}
    settings = dict(_entries(inside[:-1]))
    if "" in settings or not inside.endswith(")"):
        raise InputError(f"cannot read {text!r}: write {name}(NAME=VALUE, NAME=VALUE)")
    return name, {key: _setting(value) for key, value in settings.items()}


def _setting(text: str) -> int | float | str | None:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text.strip("'\"")


def read_flag(flag: str, texts: list[str]) -> Any:
    """Return one value, or a dict by name, from the texts given for the flag `--flag`."""
    from eivppl.model.options import parse_option

    if flag == "parameters":
        return _names(",".join(texts))
    if flag == "missing" and not any("=" in text for text in texts):
        texts = [",".join(texts)]
    readers: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(("y", "group", "limit", "covariance"), _unquoted),
        **dict.fromkeys(("fixed", "start"), _number),
        "bounds": read_range,
        "replicates": _names,
        "missing": _codes,
        "response": _response,
    }
    read = readers.get(flag, parse_option)
    entries = [entry for text in texts for entry in _entries(text)]
    names = [name for name, _ in entries]
    needs_names = flag in ("replicates", "covariance", "bounds", "fixed", "start")
    try:
        if names == [""] and not needs_names:
            return read(entries[0][1])
        if flag in ("y", "group", "response", "population"):
            raise InputError("give one value")
        if "" in names:
            placeholder = (_NOISE_FLAGS | _MODEL_FLAGS)[flag][0]
            form = placeholder if "=" in placeholder else f"NAME={placeholder}"
            raise InputError(f"write {form} for each name")
        if len(set(names)) < len(names):
            raise InputError("a name is given twice")
        return {name: read(value) for name, value in entries}
    except InputError as error:
        raise InputError(f"--{flag} {' '.join(texts)}: {error}") from None


def _response(text: str) -> Any:
    """Read a built-in response, or make the noise law "module:Class(NAME=VALUE)"."""
    from eivppl.model.options import parse_option
    from eivppl.study.usercode import is_reference, read_response

    if not is_reference(text.partition("(")[0]):
        return parse_option(text)
    name, settings = _call(text)
    return read_response(settings | {"class": name}, Path.cwd())


def _entries(text: str) -> list[tuple[str, str]]:
    """Split "a=1,b=2" or "x=x1,x2" into (name, value) pairs. A bare value has the name ""."""
    pieces = [_split(piece, "=") for piece in _split(text, ",")]
    if not all(len(piece) == 2 for piece in pieces):
        pieces = [_split(text, "=")]
    return [
        (_unquoted(piece[0]) if piece[1:] else "", "=".join(piece[1:] or piece)) for piece in pieces
    ]


def _split(text: str, separator: str) -> list[str]:
    """Split at the separators that are outside brackets and backticks."""
    pieces, depth, quoted = [""], 0, False
    for character in text:
        quoted ^= character == "`"
        if not quoted:
            depth += (character in "([") - (character in ")]")
        if character == separator and depth == 0 and not quoted:
            pieces.append("")
        else:
            pieces[-1] += character
    return [piece.strip() for piece in pieces]


def _unquoted(name: str) -> str:
    return re.sub(r"^`([^`]*)`$", r"\1", name)


def _names(text: str) -> list[str]:
    return [_unquoted(name) for name in _split(text, ",")]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{text!r} is not a number") from None


def _codes(text: str) -> list[float]:
    return [] if text.lower() == "none" else [_number(code) for code in _split(text, ",")]


def read_range(text: str) -> tuple[float | None, ...]:
    """Return the ends of "LOW:HIGH", with None for one that is left empty."""
    sides = [side.strip() for side in re.split("[:,]", text.strip("()[]"))]
    if len(sides) != 2:
        raise InputError(f"{text!r} is not a range; write LOW:HIGH, with a side empty for no bound")
    return tuple(None if side.lower() in ("", "none") else _number(side) for side in sides)
