"""A lazy view of stored records, which is how analysis receives its inputs."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from familiar.harness.keys import digest
from familiar.harness.store.folder import Folder
from familiar.harness.store.shards import decode, read_shard

if TYPE_CHECKING:
    import pandas as pd


class Entry(NamedTuple):
    """Where a record is stored, and the hash of its value."""

    shard: str
    row: int
    digest: str


class Records:
    """Stored records in the order they were asked for. Nothing is read until a column is.

    A view is cheap to send to another process, and it hashes by the stored values. A record is absent only where
    its item was allowed to fail, as a judge call is.
    """

    def __init__(self, folder: Folder, entries: Sequence[Entry | None]) -> None:
        self._folder = folder
        self._entries = list(entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, which: Any) -> "Records":
        """Select by a slice, positions or a boolean mask."""
        chosen = np.arange(len(self))[which if isinstance(which, slice) else _as_index(which)]
        return Records(self._folder, [self._entries[position] for position in chosen.tolist()])

    def __add__(self, other: "Records") -> "Records":
        return Records(self._folder, self._entries + other._entries)

    @cached_property
    def content_key(self) -> str:
        return digest("".join(entry.digest if entry else "-" for entry in self._entries))

    @property
    def present(self) -> np.ndarray:
        return np.array([entry is not None for entry in self._entries], dtype=bool)

    def column(self, name: str) -> list[Any]:
        """One value for each record, or None where the record is absent. Arrays may differ in length."""
        return self._columns([name])[name]

    def frame(self, *names: str) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._columns(names))

    def array(self, name: str) -> np.ndarray:
        """A column stacked as [records, ...]. bfloat16 is widened to float32."""
        return np.array(self.column(name))

    def residual(self, layer: int, point: str = "prompt") -> np.ndarray:
        """The residual stream at one layer: float32 [records, width]."""
        return self.array(f"residual.{point}.{layer}")

    def record(self, position: int) -> dict[str, Any]:
        """Every field of one record."""
        entry = self._entries[position]
        if entry is None:
            raise KeyError(f"record {position} is absent")
        table = read_shard(self._folder, entry.shard)
        return {name: decode(table, name, [entry.row])[0] for name in table.column_names[2:]}

    def _columns(self, names: Sequence[str]) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {name: [None] * len(self) for name in names}
        for shard, positions, rows in self._by_shard():
            table = read_shard(self._folder, shard, names)
            for name, column in columns.items():
                for position, value in zip(positions, decode(table, name, rows), strict=True):
                    column[position] = value
        return columns

    def _by_shard(self) -> Iterator[tuple[str, list[int], list[int]]]:
        groups: dict[str, tuple[list[int], list[int]]] = {}
        for position, entry in enumerate(self._entries):
            if entry:
                positions, rows = groups.setdefault(entry.shard, ([], []))
                positions.append(position)
                rows.append(entry.row)
        return ((shard, *group) for shard, group in groups.items())


def _as_index(which: Any) -> np.ndarray:
    index = np.asarray(which)
    return index if index.size else index.astype(int)
