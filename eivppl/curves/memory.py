"""What a costly function lately returned. It saves calls, and never changes a result."""

from collections.abc import Hashable
from typing import Any

# In each of two generations. An entry costs about as much as forty numbers before it holds any.
CAPACITY, OVERHEAD = 1_000_000, 40


class Memory:
    """A table that forgets the older half of its entries when it is full, or all when pickled."""

    def __init__(self) -> None:
        self._recent: dict[Hashable, Any] = {}
        self._older: dict[Hashable, Any] = {}
        self._size = 0

    def __reduce__(self) -> tuple[type["Memory"], tuple[()]]:
        return Memory, ()

    def get(self, key: Hashable) -> Any:
        found = self._recent.get(key)
        return self._older.get(key) if found is None else found

    def put(self, key: Hashable, value: Any, numbers: int) -> None:
        if numbers > CAPACITY:
            return
        self._size += numbers + OVERHEAD
        if self._size > CAPACITY:
            self._older, self._recent, self._size = self._recent, {}, numbers
        self._recent[key] = value
