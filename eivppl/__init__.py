"""Fit curves when the inputs are noisy too, and compare the methods that do so."""

from eivppl.errors import FitError, InputError

__all__ = ["FitError", "InputError"]
