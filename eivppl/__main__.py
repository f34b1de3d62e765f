"""Lets `python -m eivppl` stand for the `eivppl` command."""

import sys

from eivppl.cli import main

if __name__ == "__main__":
    sys.exit(main())
