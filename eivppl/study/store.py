"""Outcomes on disk, saved as they arrive. SQLite keeps the file whole if the run is killed."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from eivppl.errors import InputError
from eivppl.numerics.arrays import Mask
from eivppl.study.cells import Cell, Outcome, Status

FORMAT_VERSION = 1
_TABLES = """
CREATE TABLE IF NOT EXISTS cells (
    scenario TEXT, method TEXT, fingerprint TEXT, definition TEXT, PRIMARY KEY (scenario, method));
CREATE TABLE IF NOT EXISTS outcomes (
    fingerprint TEXT, repeat INTEGER, status INTEGER, error TEXT, numbers TEXT, example TEXT,
    PRIMARY KEY (fingerprint, repeat));
CREATE TABLE IF NOT EXISTS published (fingerprint TEXT PRIMARY KEY, repeats INTEGER);
"""


class Store:
    """Outcomes by the fingerprint of their cell. None is ever replaced or deleted."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def register(self, cells: Iterable[Cell]) -> None:
        """Record what each label means, refusing one that meant something else before."""
        with self._database as database:
            for cell in cells:
                definition = json.dumps(cell.job.definition())
                earlier = database.execute(
                    "SELECT definition FROM cells WHERE scenario = ? AND method = ? "
                    "AND fingerprint != ? AND EXISTS "
                    "(SELECT 1 FROM outcomes WHERE outcomes.fingerprint = cells.fingerprint)",
                    (cell.scenario, cell.method, cell.fingerprint),
                ).fetchone()
                if earlier:
                    changes = _differences(json.loads(earlier[0]), json.loads(definition))
                    raise InputError(
                        f"This folder holds results of {cell.method!r} on {cell.scenario!r} from "
                        f"a different spec: {'; '.join(changes)}. They are left as they are. "
                        "Choose another folder, or give the changed design or method a new name."
                    )
                database.execute(
                    "INSERT OR REPLACE INTO cells VALUES (?, ?, ?, ?)",
                    (cell.scenario, cell.method, cell.fingerprint, definition),
                )

    def missing(self, cell: Cell) -> Mask:
        """Return which of the cell's repeats are still to run."""
        missing = np.ones(cell.repeats, dtype=bool)
        for (repeat,) in self._select("repeat", cell):
            missing[repeat] = False
        return missing

    def save(self, fingerprint: str, repeat: int, outcome: Outcome) -> None:
        """Save one outcome for good."""
        numbers, example = (json.dumps(v, default=float) for v in (outcome.values, outcome.example))
        with self._database as database:
            database.execute(
                "INSERT OR IGNORE INTO outcomes VALUES (?, ?, ?, ?, ?, ?)",
                (fingerprint, repeat, int(outcome.status), outcome.error, numbers, example),
            )

    def outcomes(self, cell: Cell) -> Iterator[tuple[int, Outcome]]:
        """Yield the cell's saved repeats in order."""
        rows = self._select("repeat, numbers, status, error, example", cell)
        for repeat, numbers, status, error, example in rows:
            yield repeat, Outcome(json.loads(numbers), Status(status), error, json.loads(example))

    def would_drop(self, cells: Iterable[Cell]) -> bool:
        """Return whether the files last written hold results that these cells leave out."""
        wanted = _most_repeats(cells)
        published = self._database.execute("SELECT * FROM published")
        return any(wanted.get(fingerprint, 0) < repeats for fingerprint, repeats in published)

    def mark_published(self, cells: Iterable[Cell]) -> None:
        """Record what the files hold now."""
        with self._database as database:
            database.execute("DELETE FROM published")
            database.executemany(
                "INSERT INTO published VALUES (?, ?)", _most_repeats(cells).items()
            )

    def _select(self, columns: str, cell: Cell) -> sqlite3.Cursor:
        return self._database.execute(
            f"SELECT {columns} FROM outcomes WHERE fingerprint = ? AND repeat < ? ORDER BY repeat",
            (cell.fingerprint, cell.repeats),
        )


@contextmanager
def open_store(path: Path) -> Iterator[Store]:
    """Open or create the store, turning a damaged file or a full disk into an `InputError`."""
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version not in (0, FORMAT_VERSION):
                raise InputError(f"{path} is from another version of eivppl. Use a new folder.")
            # With a write-ahead log a commit needs no flush, so each outcome can have its own.
            database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                f"PRAGMA user_version = {FORMAT_VERSION}; {_TABLES}"
            )
            yield Store(database)
    except sqlite3.Error as error:
        raise InputError(f"Cannot keep the study's results in {path}: {error}.") from None


def _most_repeats(cells: Iterable[Cell]) -> dict[str, int]:
    return {cell.fingerprint: cell.repeats for cell in sorted(cells, key=lambda c: c.repeats)}


def _differences(old: Any, new: Any, key: str = "") -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            change
            for name in old | new
            for change in _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
        ]
    return [] if old == new else [f"{key} was {old!r:.60} and is now {new!r:.60}"]
