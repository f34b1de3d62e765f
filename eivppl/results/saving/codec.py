"""Nested values as JSON, with their arrays set aside as netCDF variables."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from eivppl.data import as_numbers
from eivppl.errors import InputError
from eivppl.model.choices import Choices
from eivppl.model.options import OPTION_TYPES
from eivppl.numerics.arrays import Array

FORMAT, VERSION = "eivppl-fit", 2
LONGEST_LIST = 100
RECORD_TYPES = OPTION_TYPES | {"Choices": Choices}


class Encoder:
    """Turns values into JSON's, and collects the arrays under names that any file accepts."""

    def __init__(self) -> None:
        self.arrays = xr.Dataset()

    def __call__(self, value: Any) -> Any:
        kind = type(value).__name__
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, bool | np.bool_):
            return bool(value)
        if isinstance(value, Integral):
            return int(value)
        if isinstance(value, Mapping):
            return {"dict": [[self(key), self(item)] for key, item in value.items()]}
        if is_dataclass(value) and type(value) is RECORD_TYPES.get(kind):
            given = {field.name: self(getattr(value, field.name)) for field in fields(value)}
            return {"option": kind, "fields": given}
        if isinstance(value, list | tuple) and not (
            len(value) > LONGEST_LIST and all(isinstance(item, int | float) for item in value)
        ):
            return [self(item) for item in value]
        if isinstance(value, np.ndarray) and value.dtype.kind == "U":
            labels, codes = np.unique(value, return_inverse=True)
            return {"labels": labels.tolist(), "codes": self._aside(codes)}
        numbers = as_numbers(value, f"a {kind} cannot be saved: it")
        return self._aside(numbers) if numbers.ndim else float(numbers)

    def _aside(self, values: Array) -> dict[str, Any]:
        # To netCDF, a dimension of length 0 is an unlimited one.
        if not values.size:
            return {"empty": values.shape}
        name = f"array_{len(self.arrays)}"
        self.arrays[name] = [f"{name}_{axis}" for axis in range(values.ndim)], values
        return {"array": name}


def decode(value: Any, arrays: xr.Dataset) -> Any:
    """Undo `Encoder`. Sequences come back as tuples, and only option classes are ever built."""
    match value:
        case list():
            return tuple(decode(item, arrays) for item in value)
        case {"dict": pairs}:
            return dict(decode(pairs, arrays))
        case {"option": kind, "fields": given}:
            return RECORD_TYPES[kind](**{name: decode(v, arrays) for name, v in given.items()})
        case {"labels": labels, "codes": codes}:
            return np.array(labels, dtype=str)[decode(codes, arrays)]
        case {"array": name}:
            return arrays[name].to_numpy()
        case {"empty": shape} if 0 in shape:
            return np.empty(shape)
        case dict():
            raise InputError(f"it holds an entry of an unknown kind, {list(value)}")
    return value
