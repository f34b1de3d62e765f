"""A fit as a netCDF file. Nothing is pickled, and loading runs no code from the file."""

from eivppl.results.saving.read import load
from eivppl.results.saving.write import save

__all__ = ["load", "save"]
