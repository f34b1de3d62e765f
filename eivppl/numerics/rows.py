"""Selecting rows from the parts of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from eivppl.numerics.arrays import Array, Indices


@dataclass(frozen=True, eq=False)
class PerRow:
    """A record whose arrays all have the rows on their last axis, or broadcast along it.

    `rowless` names cached properties that do not depend on the rows, which a selection inherits.
    """

    rowless: ClassVar[tuple[str, ...]] = ()

    def take(self, rows: Indices | slice) -> Self:
        """Return the same record for these rows, which may repeat."""
        # This runs in inner loops, where `dataclasses.replace` would cost more than the indexing.
        taken, (shared, varying) = object.__new__(type(self)), self._split
        own = taken.__dict__
        own.update(shared)
        for name in varying:
            own[name] = take_rows(self.__dict__[name], rows)
        return taken

    @cached_property
    def _split(self) -> tuple[dict[str, Any], list[str]]:
        """What all rows share, and the names of the other fields."""
        own, names = self.__dict__, [field.name for field in fields(self)]
        varying = [name for name in names if _varies(own[name])]
        shared = {name: own[name] for name in names if name not in varying}
        shared.update({name: getattr(self, name) for name in self.rowless})
        return shared, varying


def _varies(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.ndim > 0 and value.shape[-1] != 1
    if type(value) is tuple:
        return any(map(_varies, value))
    return isinstance(value, PerRow)


def take_rows(value: Any, rows: Indices | slice) -> Any:
    """Select rows from an array, a record or a tuple of them. Anything else is shared."""
    if type(value) is np.ndarray:
        if value.ndim == 0 or value.shape[-1] == 1:
            return value
        return value[..., rows] if type(rows) is slice else value.take(rows, axis=-1)
    if type(value) is tuple:
        return tuple([take_rows(item, rows) for item in value])
    return value.take(rows) if isinstance(value, PerRow) else value


@lru_cache(maxsize=64)
def irregular_ranks(rows: int, count: int) -> Indices:
    """Return one position at random, but always the same, in each of `count` equal runs of rows."""
    edges = np.linspace(0, rows, count + 1).astype(np.intp)
    ranks = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    ranks.setflags(write=False)
    return ranks


def sorted_rows(keys: Sequence[Array]) -> Indices:
    """Return the rows in order of the first key, with ties in order of the next, and so on."""
    if (keys[0][1:] > keys[0][:-1]).all():
        return np.arange(len(keys[0]))
    order = keys[0].argsort()
    values = keys[0][order]
    tied = np.flatnonzero(values[1:] == values[:-1])
    if len(tied):
        among = np.zeros(len(order), dtype=bool)
        among[tied] = among[tied + 1] = True
        rows = np.sort(order[among])
        order[among] = rows[np.lexsort([key[rows] for key in reversed(keys)])]
    return order
