"""Comparing the names that people type with the names in their files."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache


def tidy(name: object) -> str:
    """Return a header without stray spaces, line breaks or invisible marks."""
    return " ".join(str(name).replace("\ufeff", "").replace("\u200b", "").split())


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """Return what is left of a name when letter case, spaces and underscores do not count."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())


def matching(name: str, names: Iterable[str]) -> list[str]:
    """Return the names that `name` could mean: itself, or else its other spellings."""
    names = list(names)
    if (tidied := tidy(name)) in names:
        return [tidied]
    meant = folded(name)
    return [other for other in names if folded(other) == meant]


@lru_cache(maxsize=4096)
def without_unit(name: str) -> str:
    """Return "Dose" for "Dose (mg/L)"."""
    return re.sub(r"\s*[(\[].*", "", name) or name


def suggestion(name: str, names: Iterable[str]) -> str:
    """Return " Did you mean ...?" if one of `names` is close to `name`, or else nothing."""
    spellings = {folded(without_unit(other)): other for other in names}
    close = get_close_matches(folded(without_unit(name)), spellings, n=1, cutoff=0.7)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""
