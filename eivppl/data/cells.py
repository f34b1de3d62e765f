"""Reading numbers and dates as people write them, and refusing those that are ambiguous."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from eivppl.data.reading import BadCell, Reading, read_dates, read_durations
from eivppl.numerics.arrays import Array

MISSING = (
    "",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
    "-",
    "--",
    "–",
    "—",
)
# How a workbook's reader writes a formula without a result, and a duration (as in ISO 8601).
UNCALCULATED = "=uncalculated"
DURATION = r"^PT(-?[\d.]+)S$"
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_MARK_NAMES = {".": "point", ",": "comma"}
_TIMES = ("", " %H:%M", " %H:%M:%S%.f", " %H:%M%#z", " %H:%M:%S%.f%#z", " %I:%M %p", " %I:%M:%S %p")
# The formats of one group are rival readings of the same text.
_DATES = (
    (r"^\d{4}-\d\d?-\d\d?\b", ("%Y-%m-%d",)),
    (r"^\d{4}/\d\d?/\d\d?\b", ("%Y/%m/%d",)),
    (r"^\d\d?\.\d\d?\.\d{4}\b", ("%d.%m.%Y",)),
    (r"^\d\d?/\d\d?/\d{4}\b", ("%d/%m/%Y", "%m/%d/%Y")),
    (r"^\d\d?-\d\d?-\d{4}\b", ("%d-%m-%Y", "%m-%d-%Y")),
    (r"^\d\d? [A-Za-z]+ \d{4}\b", ("%d %B %Y",)),
    (r"^\d\d?-[A-Za-z]+-\d{4}\b", ("%d-%B-%Y",)),
    (r"^[A-Za-z]+ \d\d?, \d{4}\b", ("%B %d, %Y",)),
)


@dataclass(frozen=True)
class TextColumn:
    """A column of text cells. `mark` is the decimal mark of the rest of its file, if known."""

    cells: pl.Series
    mark: str | None = None

    def numbers(self) -> Reading:
        plain = self.cells.cast(pl.Float64, strict=False)
        if plain.null_count() == self.cells.null_count() and self.mark != ",":
            return Reading(plain.to_numpy(writable=True))
        cells = _cleaned(self._calculated())
        present = cells.drop_nulls()
        if present.is_empty():
            return Reading(np.full(len(cells), np.nan))
        if present.str.to_lowercase().is_in(list(_TRUTH)).all():
            truth = cells.str.to_lowercase().replace_strict(_TRUTH, default=None)
            return Reading(truth.to_numpy(writable=True))
        if present.str.contains(DURATION).any():
            return _parse_durations(cells)
        for pattern, formats in _DATES:
            if present.head(1).str.replace(r"(\d)T(\d)", "$1 $2").str.contains(pattern).all():
                return _parse_dates(cells, formats)
        return _parse_decimals(cells, self.mark)

    def text(self) -> Array:
        return self._calculated().str.strip_chars().fill_null("").to_numpy().astype(str)

    def _calculated(self) -> pl.Series:
        if (pending := self.cells == UNCALCULATED).any():
            reason = "a formula that was never calculated (open the workbook and save it again)"
            raise BadCell(_first(pending), UNCALCULATED, reason)
        return self.cells


def read_strings(strings: list[str]) -> Reading:
    """Return a list of text cells as floats."""
    return TextColumn(pl.Series(strings, dtype=pl.String)).numbers()


def decimal_mark(cells: pl.Series) -> str | None:
    """Return the decimal mark, if some cells can be read with it alone and none without it."""
    point, comma = (_with_mark(_cleaned(cells), mark).is_not_null() for mark in ".,")
    only_point, only_comma = (point & ~comma).any(), (comma & ~point).any()
    return None if only_point == only_comma else "." if only_point else ","


def _cleaned(cells: pl.Series) -> pl.Series:
    cells = cells.str.strip_chars()
    if cells.str.contains(r"[^\x00-\x7f]").any():
        # Full-width digits and unusual spaces have one meaning. Superscripts do not: 10² ≠ 102.
        wide = {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}
        cells = cells.str.replace_many(wide | {"−": "-", "\u00a0": " ", "\u202f": " ", "’": "'"})
        cells = cells.str.replace(r"^–(\d)", "-$1")
    return cells.set(cells.str.to_lowercase().is_in(MISSING).fill_null(False), None)


def _with_mark(cells: pl.Series, mark: str) -> pl.Series:
    """Return the cells as floats, with nulls where they are no numbers with this decimal mark."""
    other = "," if mark == "." else "."
    grouped = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}([{other} ']\d{{3}})+([{mark}]\d*)?$")
    if grouped.any():
        cells = cells.str.replace_all(f"[{other} ']", "").zip_with(grouped.fill_null(False), cells)
    if mark == ",":
        cells = cells.str.replace_many({".": ",", ",": "."})
    return cells.cast(pl.Float64, strict=False)


def _parse_decimals(cells: pl.Series, file_mark: str | None) -> Reading:
    readings = {mark: _with_mark(cells, mark) for mark in ".,"}
    mark = min(readings, key=lambda mark: readings[mark].null_count())
    if readings[mark].null_count() > cells.null_count():
        index = _first(readings[mark].is_null() & cells.is_not_null())
        if any(reading[index] is not None for reading in readings.values()):
            reason = f"while other rows have a decimal {_MARK_NAMES[mark]}"
            raise BadCell(index, cells[index], reason)
        raise BadCell(index, cells[index])
    differ = readings["."].ne_missing(readings[","])
    if readings["."].null_count() != readings[","].null_count() or not differ.any():
        return Reading(readings[mark].to_numpy(writable=True))

    # Every cell reads both ways, as 1,234 does, so only the rest of the file can decide.
    index = _first(differ)
    has_point = "." in cells[index]
    if has_point and file_mark != ",":
        return Reading(readings["."].to_numpy(writable=True))
    if has_point or file_mark is None:
        either = " or ".join(f"{reading[index]:.15g}" for reading in readings.values())
        reason = f"which could be {either} (save the numbers without thousands separators)"
        raise BadCell(index, cells[index], reason)
    chosen = readings[file_mark]
    remark = (
        f"is read with a decimal {_MARK_NAMES[file_mark]}: {cells[index]} is {chosen[index]:.15g}"
    )
    return Reading(chosen.to_numpy(writable=True), remark)


def _parse_durations(cells: pl.Series) -> Reading:
    seconds = cells.str.extract(DURATION).cast(pl.Float64, strict=False)
    if seconds.null_count() > cells.null_count():
        index = _first(seconds.is_null() & cells.is_not_null())
        reason = "while other rows hold durations (format them all as [h]:mm:ss)"
        raise BadCell(index, cells[index], reason)
    return read_durations((seconds * 1e6).round().cast(pl.Duration("us")).to_numpy())


def _parse_dates(cells: pl.Series, formats: tuple[str, ...]) -> Reading:
    spaced = cells.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?(Z|UTC)$", "+00:00")
    readings = sorted((_with_format(spaced, date) for date in formats), key=pl.Series.null_count)
    best, rival = readings[0], readings[-1]
    if best.null_count() > cells.null_count():
        index = _first(best.is_null() & cells.is_not_null())
        raise BadCell(index, cells[index], "which is not a date such as 2024-12-31 23:59:00")
    if rival.null_count() == best.null_count() and not rival.equals(best):
        index = _first(rival.ne_missing(best))
        reason = "where either the day or the month could come first (write dates as 2024-12-31)"
        raise BadCell(index, cells[index], reason)
    zoned = spaced.str.contains(r":\d\d(\.\d+)? ?[-+]\d")
    if zoned.any() and not zoned.all():
        index = _first(~zoned)
        raise BadCell(index, cells[index], "which has no time zone, while other rows have one")
    return read_dates(best.to_numpy())


def _with_format(cells: pl.Series, date: str) -> pl.Series:
    moments = pl.Series([None], dtype=pl.Datetime("us")).new_from_index(0, len(cells))
    for time in _TIMES:
        parsed = cells.str.to_datetime(date + time, time_unit="us", strict=False)
        moments = moments.fill_null(parsed.dt.replace_time_zone(None))
        if moments.null_count() == cells.null_count():
            break
    return moments


def _first(mask: pl.Series) -> int:
    return int(mask.arg_true()[0])
