"""Selecting rows from the parts of a model."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from eivppl.numerics.arrays import Indices


@dataclass(frozen=True, eq=False)
class PerRow:
    """A record whose arrays all have the rows on their last axis, or broadcast along it."""

    def take(self, rows: Indices | slice) -> Self:
        """Return the same record for these rows, which may repeat."""
        # This runs in inner loops, where `dataclasses.replace` would cost more than the indexing.
        taken = object.__new__(type(self))
        for name in self.__dataclass_fields__:
            taken.__dict__[name] = take_rows(self.__dict__[name], rows)
        return taken


def take_rows(value: Any, rows: Indices | slice) -> Any:
    """Select rows from an array, a record or a tuple of them. Anything else is shared."""
    if type(value) is np.ndarray:
        if value.ndim == 0 or value.shape[-1] == 1:
            return value
        return value[..., rows] if type(rows) is slice else value.take(rows, axis=-1)
    if type(value) is tuple:
        return tuple([take_rows(item, rows) for item in value])
    return value.take(rows) if isinstance(value, PerRow) else value
