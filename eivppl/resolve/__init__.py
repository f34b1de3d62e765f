"""The choices that are made from the data, once per problem."""

from eivppl.resolve.resolved import Resolved
from eivppl.resolve.steps import resolve

__all__ = ["Resolved", "resolve"]
