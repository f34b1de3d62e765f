"""Stochastic EM."""

from eivppl.methods.sem.engine import SEM

__all__ = ["SEM"]
