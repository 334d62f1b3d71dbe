"""The shard format: records as Parquet, one column per field.

Scalars and lists are ordinary columns. An array is a binary cell whose column metadata gives its dtype and every
axis but the first; a data frame is a binary cell that holds Parquet.
"""

import io
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from familiar.harness.arrays import BFLOAT16, widen
from familiar.harness.keys import digest
from familiar.harness.store.folder import Folder

TIMING = "seconds"
"""The one column that is no part of a record's value."""


class DamagedShardError(Exception):
    """A shard cannot be read back as it was written. The argument is its name in the run folder."""


@dataclass(frozen=True)
class Shard:
    keys: list[str]
    digests: list[str]
    """The hash of each record's value, by which the items that depend on it are keyed."""
    data: bytes

    @property
    def seal(self) -> str:
        """The end of its file name: the checksum of its footer, which Parquet does not check, and its size."""
        return f"{zlib.crc32(_footer(pa.BufferReader(self.data))):08x}-{len(self.data)}.parquet"


def _footer(file: pa.NativeFile) -> bytes:
    size = file.size()
    length = min(size, 8 + int.from_bytes(file.read_at(min(4, size), max(0, size - 8)), "little"))
    return bytes(file.read_at(length, size - length))


def encode(records: Mapping[str, Mapping[str, Any]]) -> list[Shard]:
    """Turn records, by key, into one shard for each set of columns that occurs among them."""
    groups: dict[tuple[Any, ...], dict[str, Mapping[str, Any]]] = {}
    for key, record in records.items():
        layout = tuple((name, _layout(value)) for name, value in record.items())
        groups.setdefault(layout, {})[key] = record
    return [_encode_alike(group, dict(layout)) for layout, group in groups.items()]


def _layout(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, np.ndarray):
        if value.ndim == 0 or value.dtype.kind == "O":
            raise TypeError("store a scalar as a number, and text as a list")
        return ("bfloat16" if value.dtype == BFLOAT16 else value.dtype.str, *value.shape[1:])
    return ("frame",) if hasattr(type(value), "to_parquet") else None


def _encode_alike(records: Mapping[str, Mapping[str, Any]], layouts: Mapping[str, tuple[Any, ...] | None]) -> Shard:
    cells = {name: [_cell(record[name], layout) for record in records.values()] for name, layout in layouts.items()}
    valued = [column for name, column in sorted(cells.items()) if name != TIMING]
    digests = [digest([column[row] for column in valued]) for row in range(len(records))]
    fields, columns = [], []
    for name, column in {"key": list(records), "digest": digests, **cells}.items():
        layout = layouts.get(name)
        columns.append(pa.array(column, pa.large_binary() if layout else None))
        metadata = {"check": _check(columns[-1])} | ({"layout": json.dumps(layout)} if layout else {})
        fields.append(pa.field(name, columns[-1].type, metadata=metadata))
    buffer = io.BytesIO()
    pq.write_table(
        pa.table(columns, schema=pa.schema(fields)),
        buffer,
        # Activations do not compress, and trying costs more than writing them.
        compression={field.name: "none" if layouts.get(field.name) else "zstd" for field in fields},
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )
    return Shard(list(records), digests, buffer.getvalue())


def _check(column: pa.Array | pa.ChunkedArray) -> str:
    """Parquet checks a page's data but not its header, and a damaged header can decode into other values."""
    return f"{zlib.crc32(json.dumps(column.to_pylist(), default=len).encode()):08x}"  # of an array, only the length


def _cell(value: Any, layout: tuple[Any, ...] | None) -> Any:
    if layout is None:
        return value.item() if isinstance(value, np.generic) else value
    return value.to_parquet(index=False) if layout == ("frame",) else value.tobytes()


def read_shard(folder: Folder, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    """Read some columns of a shard, checking them against their checksums."""
    try:
        source = folder.open(name)
    except FileNotFoundError as error:
        raise DamagedShardError(name) from error
    with source:
        try:
            footer = _footer(source)
            if not name.endswith(f"-{zlib.crc32(footer):08x}-{source.size()}.parquet"):
                raise DamagedShardError(name)
            metadata = pq.read_metadata(pa.BufferReader(footer))
            table = pq.ParquetFile(source, metadata=metadata, page_checksum_verification=True).read(
                columns, use_threads=False
            )
            if any(_check(table[field.name]).encode() != field.metadata[b"check"] for field in table.schema):
                raise DamagedShardError(name)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            folder.read(name)  # if the storage itself is failing, that error is raised, and the shard is not blamed
            raise DamagedShardError(name) from error
    if absent := set(columns or ()) - set(table.column_names):
        raise KeyError(f"these records have no column {absent.pop()!r}")
    return table


def decode(table: pa.Table, name: str, rows: Sequence[int]) -> list[Any]:
    """The values of one column at `rows`, with bfloat16 widened to float32."""
    cells = table[name].take(pa.array(rows, pa.int64())).to_pylist()
    metadata = table.schema.field(name).metadata
    if b"layout" not in metadata:
        return list(cells)
    kind, *shape = json.loads(metadata[b"layout"])
    if kind == "frame":
        return [pq.read_table(pa.BufferReader(cell)).to_pandas() for cell in cells]
    dtype = BFLOAT16 if kind == "bfloat16" else np.dtype(kind)
    return [widen(np.frombuffer(cell, dtype).reshape(-1, *shape)) for cell in cells]
