"""Content hashes: the same value gives the same key in any process, on any machine."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import NoneType
from typing import Any

import numpy as np


def digest(*values: Any) -> str:
    """Hash plain values, arrays, frames, dataclasses and settings into 32 hex digits.

    An object with a `content_key` attribute is represented by it alone. A dataclass field that holds its default
    is left out, so adding a field orphans nothing that is stored; changing a default needs a new recipe version.
    """
    return hashlib.sha256(_encode(values)).hexdigest()[:32]


def seed_from(*values: Any) -> int:
    """A non-negative 63-bit seed that depends only on `values`."""
    return int(digest(*values)[:16], 16) >> 1


def _encode(value: Any) -> bytes:
    kind: type = type(value)
    return _encoder(kind)(value)


@cache
def _encoder(kind: type) -> Callable[[Any], bytes]:
    """Chosen once for each type, because a study keys hundreds of thousands of rows whenever it is planned."""
    if issubclass(kind, np.generic):
        return lambda value: _encode(value.item())
    if issubclass(kind, str):
        return lambda value: _sized(b"s", value.encode())
    if kind in (NoneType, bool):
        return lambda value: b"%a;" % value
    if issubclass(kind, int):
        return lambda value: b"n%d;" % value
    if issubclass(kind, float):  # 1 and 1.0 are one dose, however the study spelled it
        return lambda value: b"n%a;" % (int(value) if value.is_integer() else value)
    if hasattr(kind, "content_key"):
        return lambda value: _sized(b"k", value.content_key.encode())
    if issubclass(kind, bytes):
        return lambda value: _sized(b"b", value)
    if issubclass(kind, list | tuple):
        return lambda value: b"[%d:%b" % (len(value), b"".join(map(_encode, value)))
    if issubclass(kind, np.ndarray):
        return _encode_array
    if issubclass(kind, Mapping):
        return lambda value: b"{" + _encode(sorted(value.items(), key=lambda pair: str(pair[0])))
    if dataclasses.is_dataclass(kind):
        return partial(
            _encode_fields, sorted((f.name, b"[2:" + _encode(f.name), f.default) for f in dataclasses.fields(kind))
        )
    if hasattr(kind, "model_dump"):
        return lambda value: _encode(value.model_dump(mode="json"))
    return _encode_frame if hasattr(kind, "to_numpy") else _encode_name


def _sized(tag: bytes, data: bytes) -> bytes:
    return b"%b%d:%b" % (tag, len(data), data)


def _encode_array(array: np.ndarray) -> bytes:
    if array.dtype.kind not in "OUT":
        return _sized(b"a%a%a" % (array.dtype.str, array.shape), array.tobytes())
    cells = array.tolist()
    if array.ndim != 1 or not set(map(type, cells)) <= {str, NoneType}:
        return _encode(cells)
    encoded = {text: _encode(text) for text in set(cells)}  # most columns of a tidy table repeat a few labels
    return b"[%d:%b" % (len(cells), b"".join(map(encoded.__getitem__, cells)))


def _encode_fields(fields: Sequence[tuple[str, bytes, Any]], value: Any) -> bytes:
    parts = []
    for name, label, default in fields:
        held = getattr(value, name)
        if held is not default and (default is dataclasses.MISSING or isinstance(held, np.ndarray) or held != default):
            parts.append(label + _encode(held))
    return b"{[%d:%b" % (len(parts), b"".join(parts))


def _encode_frame(frame: Any) -> bytes:
    """A pandas frame or series. Its index is no part of its content."""

    def cells(column: Any) -> np.ndarray:
        if not isinstance(column.dtype, np.dtype) or column.dtype.kind not in "biuf":
            return np.asarray(column.to_numpy(dtype=object, na_value=None))
        numbers = column.to_numpy()
        return np.where(np.isnan(numbers), np.nan, numbers) if numbers.dtype.kind == "f" else numbers  # one NaN

    return _encode([(name, cells(column)) for name, column in (frame.items() if frame.ndim == 2 else [(None, frame)])])


def _encode_name(value: Any) -> bytes:
    """A module-level function or class."""
    if not callable(value) or "<" in getattr(value, "__qualname__", "<"):
        raise TypeError(f"cannot derive a key from a {type(value).__name__}")
    return _sized(b"f", f"{value.__module__}.{value.__qualname__}".encode())
