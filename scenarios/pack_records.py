"""Named values as a JSON header and the bytes of their arrays: what each row of a format 2 pack holds."""

import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

_ALIGNMENT = 8  # bytes, so that an array of any type can be used where it lies
_NUMBERS = "biuf"  # NumPy's kinds of type that are stored


class Record(NamedTuple):
    """Values in the form in which they are stored."""

    header: bytes
    arrays: bytes


def stored_fields(instance: Any) -> dict[str, Any]:
    """The fields of a dataclass by name, without those that have their default."""
    defaults = _defaults(instance.__class__)
    values = {name: getattr(instance, name) for name in defaults}
    return {name: value for name, value in values.items() if not _is_default(value, defaults[name])}


@functools.cache
def _defaults(cls: Any) -> dict[str, Any]:
    return {
        field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        for field in dataclasses.fields(cls)
    }


def _is_default(value: Any, default: Any) -> bool:
    if value is default:
        return True
    if type(value) is not type(default):
        return False
    if isinstance(value, np.ndarray):
        return value.dtype == default.dtype and np.array_equal(value, default)
    return bool(value == default)


def encode(values: Mapping[str, Any]) -> Record:
    """Each value is a text, a number, an array of numbers, or a tuple of any one of these."""
    header: dict[str, Any] = {}
    arrays = bytearray()
    for name, value in values.items():
        if _is_scalar(value):
            header[name] = _plain(value)
        elif type(value) not in (tuple, list):
            header[name] = _append(arrays, name, value)
        elif all(map(_is_scalar, value)):
            header[name] = [_plain(item) for item in value]
        else:
            header[name] = _append(arrays, name, np.concat(value))
            header[name]["lengths"] = [len(part) for part in value]
    return Record(json.dumps(header, separators=(",", ":")).encode(), bytes(arrays))


def _is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float | np.generic)


def _plain(scalar: Any) -> Any:
    return scalar.item() if isinstance(scalar, np.generic) else scalar


def _append(arrays: bytearray, name: str, value: Any) -> dict[str, Any]:
    """Add an array's bytes to `arrays`, and return its entry in the header."""
    if not hasattr(value, "dtype") or value.dtype.kind not in _NUMBERS:
        raise ValueError(f"{name} cannot be packed: it is not a text, a number or an array of numbers")
    array = np.asarray(value, value.dtype.newbyteorder("<"))
    arrays += bytes(-len(arrays) % _ALIGNMENT)
    entry = {"dtype": array.dtype.str, "shape": array.shape, "offset": len(arrays)}
    arrays += array.tobytes()
    return entry


def decode(record: Record) -> dict[str, Any]:
    """The values that `encode` was given. Arrays are read-only views of the record."""
    values = json.loads(record.header.decode())
    for name, entry in values.items():
        if type(entry) is list:
            values[name] = tuple(entry)
        elif type(entry) is dict:
            values[name] = _array(record.arrays, entry)
    return values


def _array(arrays: bytes, entry: dict[str, Any]) -> np.ndarray | tuple[np.ndarray, ...]:
    shape = entry["shape"]
    array = np.frombuffer(arrays, entry["dtype"], math.prod(shape), entry["offset"]).reshape(shape)
    if "lengths" not in entry:
        return array
    bounds = itertools.pairwise(itertools.accumulate(entry["lengths"], initial=0))
    return tuple([array[start:end] for start, end in bounds])
