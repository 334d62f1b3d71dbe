"""Content hashes: the same value gives the same key in any process, on any machine."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np


def digest(*values: Any) -> str:
    """Hash plain values, arrays, frames, dataclasses and settings into 32 hex digits.

    An object with a `content_key` attribute is represented by it alone. A dataclass field that holds its default
    is left out, so adding a field orphans nothing that is stored; changing a default needs a new recipe version.
    """
    state = hashlib.sha256()
    _feed(state, values)
    return state.hexdigest()[:32]


def seed_from(*values: Any) -> int:
    """A non-negative 63-bit seed that depends only on `values`."""
    return int(digest(*values)[:16], 16) >> 1


def _feed(state: Any, value: Any) -> None:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        _feed_bytes(state, b"s", value.encode())
    elif value is None or isinstance(value, bool):
        state.update(b"%a;" % value)
    elif isinstance(value, int | float):
        # 1 and 1.0 are one dose, however the study spelled it.
        state.update(b"n%a;" % (int(value) if isinstance(value, float) and value.is_integer() else value))
    elif hasattr(type(value), "content_key"):
        _feed_bytes(state, b"k", value.content_key.encode())
    elif isinstance(value, bytes):
        _feed_bytes(state, b"b", value)
    elif isinstance(value, list | tuple):
        state.update(b"[%d:" % len(value))
        for element in value:
            _feed(state, element)
    elif isinstance(value, np.ndarray):
        if value.dtype.kind in "OUT":
            _feed(state, value.tolist())
        else:
            _feed_bytes(state, b"a%a%a" % (value.dtype.str, value.shape), value.tobytes())
    elif isinstance(value, Mapping):
        state.update(b"{")
        _feed(state, sorted(value.items(), key=lambda pair: str(pair[0])))
    elif dataclasses.is_dataclass(value):
        fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        _feed(state, {field.name: held for field, held in fields if not _is_default(held, field.default)})
    elif hasattr(value, "model_dump"):
        _feed(state, value.model_dump(mode="json"))
    elif hasattr(value, "to_numpy"):  # a pandas frame or series; its index is no part of its content
        columns = value.items() if value.ndim == 2 else [(None, value)]
        _feed(state, [(name, column.to_numpy(dtype=object, na_value=None)) for name, column in columns])
    elif callable(value) and "<" not in value.__qualname__:  # a module-level function or class, by its name
        _feed_bytes(state, b"f", f"{value.__module__}.{value.__qualname__}".encode())
    else:
        raise TypeError(f"cannot derive a key from a {type(value).__name__}")


def _feed_bytes(state: Any, tag: bytes, data: bytes) -> None:
    state.update(b"%s%d:" % (tag, len(data)))
    state.update(data)


def _is_default(value: Any, default: Any) -> bool:
    return default is not dataclasses.MISSING and not isinstance(value, np.ndarray) and bool(value == default)
