"""The `eivppl` command. Each subcommand is a module whose `add_parser` sets `run`."""

import argparse
import atexit
import gc
import io
import os
import re
import shlex
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from eivppl.errors import FitError, InputError

SUBCOMMANDS = ("fit", "compare", "predict", "study", "sic")
SIGNED_FLAGS = ("--derive", "--within", "--rho", "--missing")

RARE_COLLECTION = 100_000

FIT_FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130
OUTPUT_CLOSED = 141

_EPILOG = """\
examples:
  eivppl fit data.csv "y ~ a + b*x" --sx 0.1 --sy sy
  eivppl compare data.csv "y ~ a*exp(-b*x)" --sx 0.05 --sy 0.1 -o report.html

`eivppl COMMAND --help` describes a command.
Exit status: 0 done, 1 the fit failed, 2 bad input."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments after the program's name. By default, those of this process.
    """
    for stream in (sys.stdout, sys.stderr):
        # A pipe on Windows gets a code page that has no minus sign, let alone a user's names.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if argv is None:
        # Searching the libraries' objects for garbage, as they are imported and again at exit,
        # would take longer than a small fit.
        gc.set_threshold(RARE_COLLECTION)
        atexit.register(gc.freeze)
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        arguments = _parser().parse_args(_joined(words))
        arguments.command_line = shlex.join(["eivppl", *words])
        status: int = arguments.run(arguments) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader (`head`, say) has gone. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return OUTPUT_CLOSED
    except (InputError, OSError) as error:
        return _fail(f"error: {error}", BAD_INPUT)
    except FitError as error:
        return _fail(f"the fit failed: {error}", FIT_FAILED)
    except MemoryError:
        return _fail("out of memory: use fewer rows, draws or methods", FIT_FAILED)
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    return status


def _joined(words: list[str]) -> list[str]:
    """Attach a value such as -5:20 or -a/b to its flag, or argparse would take it for another."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in SIGNED_FLAGS and re.fullmatch(r"-(?!-|[oh]$).+", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="eivppl",
        description="Fit curves when the inputs are noisy too, and compare the methods that do so.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"eivppl {version('eivppl')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in SUBCOMMANDS:
        import_module(f"eivppl.cli.{name}").add_parser(subparsers)
    return parser


def _fail(message: str, status: int) -> int:
    print(f"eivppl: {message}", file=sys.stderr)
    return status
