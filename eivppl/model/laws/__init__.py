"""Noise laws: one class for each family, which is all that the rest of the package knows of it."""

from eivppl.model.laws.base import Law, NoiseLaw

__all__ = ["Law", "NoiseLaw"]
