"""Tables of a spec that name the key and the allowed values when they meet a mistake."""

import dataclasses
import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, PydanticCustomError

from eivppl.errors import InputError
from eivppl.study.usercode import object_digest

MAX_REPEATS = 1_000_000
MAX_CELLS = 2_000

type Repeats = Annotated[int, Field(ge=1, le=MAX_REPEATS)]
type Positive = Annotated[float, Field(gt=0)]


class Section(BaseModel):
    """A table of a spec. Nothing in it is coerced or ignored."""

    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                context = {"key": str(key), "advice": choices(key, cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key. {advice}", context)
        return given

    @classmethod
    def read(cls, given: Any) -> Self:
        """Validate a table, raising `InputError` with a line for each mistake."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError("\n".join(map(_explain, error.errors()[:10]))) from None

    def without(self, *keys: str) -> dict[str, Any]:
        """Return the values that differ from their defaults, other than those of `keys`."""
        fields = type(self).model_fields
        return {
            key: value
            for key, value in self
            if key not in keys
            and (fields[key].is_required() or not _is_default(value, fields[key]))
        }

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with values replaced, each named by a dotted key."""
        table: Any = self
        for key, value in changes.items():
            table = _replaced(table, key, value)
        return self.read(table)


def choices(given: Any, allowed: Iterable[str]) -> str:
    """Return a sentence or two on what is allowed, and what was probably meant."""
    names = list(allowed)
    close = get_close_matches(str(given)[:100].lower(), names, n=1)
    separator = "; " if any("," in name for name in names) else ", "
    return f"Allowed: {separator.join(names)}." + (f" Did you mean {close[0]!r}?" if close else "")


@contextmanager
def under(key: str) -> Iterator[None]:
    """Put the spec's key in front of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def _is_default(value: Any, field: FieldInfo) -> bool:
    default = field.get_default(call_default_factory=True)
    return value is None if default is None else bool(plain(value) == plain(default))


def _explain(error: ErrorDetails) -> str:
    path = [str(part) for part in error["loc"]]
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if error["type"] == "unknown_key":
        path.append(error["ctx"]["key"])
    elif error["type"] == "missing":
        message = "this key is required."
    elif error["type"] in ("model_type", "dict_type"):
        message = f"should be a table, not {error['input']!r:.60}."
    elif error["type"] != "value_error":
        message += f"; got {error['input']!r:.60}."
    return f"{'.'.join(path)}: {message}" if path else message


def _replaced(table: Any, key: str, value: Any) -> Any:
    if not key:
        return value
    entries = dict(table) if isinstance(table, dict | Section) else {}
    # A column's name may hold dots itself, as Sepal.Length does.
    known = [name for name in entries if f"{key}.".startswith(f"{name}.")]
    head = max(known, key=len, default=key.partition(".")[0])
    return entries | {head: _replaced(entries.get(head), key[len(head) + 1 :], value)}


def _dotted(table: Any) -> Any:
    """Undo TOML's reading of `truth.a = [1, 2]` as a table within a table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": levels for inner, levels in _dotted(value).items()}
        else:
            flat[key] = value
    return flat


type Factors = Annotated[
    dict[str, Annotated[list[Any], Field(min_length=1)]], BeforeValidator(_dotted)
]


def cross(factors: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """Return every combination of the factors' levels."""
    count = math.prod(map(len, factors.values()))
    if count > MAX_CELLS:
        raise InputError(f"these give {count:,} combinations, and the limit is {MAX_CELLS:,}.")
    return [dict(zip(factors, row, strict=True)) for row in itertools.product(*factors.values())]


def label(name: str, levels: Mapping[str, Any]) -> str:
    """Return the name of a design or method at some levels, such as "decay, sx=0.1"."""
    return ", ".join([name, *(f"{key}={level}" for key, level in levels.items())])


def plain(value: Any) -> Any:
    """Return JSON values that differ whenever the settings do, but not between 2 and 2.0."""
    match value:
        case None | bool() | str():
            return value
        case int() | float():
            return int(value) if isinstance(value, float) and value.is_integer() else value
        case Section():
            return plain(value.without())
        case Mapping():
            return {str(key): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case np.ndarray():
            return hashlib.sha256(repr(value.tolist()).encode()).hexdigest()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {type(value).__name__: plain(fields)}
    return object_digest(value)
