"""What the subcommands share: parsers, progress bars, JSON, and checks of output paths."""

import argparse
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eivppl.errors import InputError
from eivppl.files import check_writable, json_ready, user_path

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]


def add_command(
    subparsers: Subparsers, name: str, summary: str, examples: str, operands: str = ""
) -> argparse.ArgumentParser:
    """Add a subcommand whose help ends with `examples`, printed as they are written.

    With `operands`, the usage line shows those and does not list the options.
    """
    return subparsers.add_parser(
        name,
        help=summary,
        usage=f"eivppl {name} {operands} [options]" if operands else None,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"examples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def add_data(parser: argparse.ArgumentParser, what: str = "", optional: bool = False) -> None:
    """Add the operand DATA, and the flag that picks its sheet."""
    text = f"{what}a CSV, TSV, Excel or Parquet file"
    parser.add_argument("data", metavar="DATA", nargs="?" if optional else None, help=text)
    parser.add_argument("--sheet", metavar="NAME", help="the sheet of an Excel file")


def whole_number(minimum: int) -> Callable[[str], int]:
    """Return an argparse `type` for whole numbers from `minimum` up."""

    def convert(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {minimum} up")
        return int(text)

    return convert


def check_outputs(outputs: Sequence[str | Path | None], inputs: Sequence[str | Path]) -> None:
    """Refuse, before any work, outputs that cannot be written or would replace another file."""
    paths = [user_path(output) for output in outputs if output is not None]
    for path in paths:
        check_writable(path)
        if path.exists() and any(
            os.path.exists(i) and path.samefile(i) for i in map(user_path, inputs)
        ):
            raise InputError(f"{path} is an input and would be overwritten; name another output")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("two outputs have the same path; give each its own")


def print_json(value: Any) -> None:
    """Print strict JSON on standard output: NaN and infinities become null."""
    print(json.dumps(json_ready(value), indent=2, allow_nan=False))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a `progress(done, total)` callback. Its bar shows once the work has taken a second."""
    from tqdm import tqdm

    interval = 0.1 if sys.stderr.isatty() else 10.0  # a log file needs few lines
    bar = tqdm(
        desc=label, delay=1.0, leave=False, mininterval=interval, miniters=0, smoothing=0, unit=""
    )
    finished = threading.Event()

    def advance(done: int, total: int) -> None:
        bar.total, bar.n = total, min(done, total)

    def redraw() -> None:
        # Compiling and searching report no progress, but their clock should still run.
        while not finished.wait(0.2):
            bar.bar_format = None if bar.total else "{desc}: working [{elapsed}]"
            bar.update(0)

    clock = threading.Thread(target=redraw, daemon=True)
    clock.start()
    try:
        yield advance
    finally:
        finished.set()
        clock.join()
        bar.close()
