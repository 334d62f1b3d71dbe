"""The tables of a run folder. What is done is read from the shards themselves; there is no ledger."""

import contextlib
import logging
import re
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from familiar.harness.store.folder import Folder
from familiar.harness.store.records import Entry, Records
from familiar.harness.store.shards import DamagedShardError, Shard, read_shard

log = logging.getLogger(__name__)

_SHARD_NAME = re.compile(r"\d{20}-[0-9a-f]{8}-\d+\.parquet")


class Store:
    """Shards live at `store/<table>/<order>-<checksum>-<size>.parquet` and are never changed.

    Where a key occurs twice, the shard whose name sorts first wins, so a later copy never replaces a value that
    other items were computed from.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.damaged: set[str] = set()
        """The shards found unreadable so far. Their items count as missing."""
        self._indexes: dict[str, dict[str, Entry]] = {}
        self._last_order = 0
        self._lock = threading.RLock()

    def index(self, table: str) -> dict[str, Entry]:
        """Where each finished item of a table is, by key."""
        with self._lock:
            if table not in self._indexes:
                self._indexes[table] = self._scan(table)
            return self._indexes[table]

    def records(self, table: str, keys: Iterable[str]) -> Records:
        index = self.index(table)
        return Records(self.folder, [index.get(key) for key in keys])

    def write(self, table: str, shard: Shard) -> None:
        with self._lock:
            index = self.index(table)
            # The order outruns every shard already seen, even if this machine's clock is behind their writer's.
            self._last_order = max(time.time_ns(), self._last_order + 1)
            name = f"store/{table}/{self._last_order:020}-{shard.seal}"
        self.folder.write(name, shard.data)
        with self._lock:
            _add(index, name, shard.keys, shard.digests)

    def discard_damaged(self) -> bool:
        """Move the damaged shards to `damaged/`, so that their items are computed again. Tells whether there were any.

        Damage seldom comes alone, so every shard of their tables is read in full. That also clears a sound shard
        which another node could not see yet, as happens on NFS.
        """
        tables = {shard.removeprefix("store/").rpartition("/")[0] for shard in self.damaged}
        neighbours = {entry.shard for table in tables for entry in self.index(table).values()}
        for shard in neighbours | self.damaged:
            try:
                read_shard(self.folder, shard)
            except DamagedShardError:
                self._note_damage(shard)
            else:
                self.damaged.discard(shard)
        with self._lock:
            for shard in self.damaged:
                with contextlib.suppress(FileNotFoundError):
                    self.folder.move(shard, "damaged/" + shard.removeprefix("store/"))
            self.damaged.clear()
            for table in tables:
                del self._indexes[table]
        return bool(tables)

    def _scan(self, table: str) -> dict[str, Entry]:
        names = [name for name in self.folder.sizes(f"store/{table}") if _SHARD_NAME.fullmatch(name)]
        self._last_order = max([self._last_order, *(int(name[:20]) for name in names)])
        shards = [f"store/{table}/{name}" for name in names]
        index: dict[str, Entry] = {}
        with ThreadPoolExecutor(16) as threads:  # on an object store, each footer is a round trip
            for name, (keys, digests) in zip(shards, threads.map(self._read_keys, shards), strict=True):
                _add(index, name, keys, digests)
        return index

    def _read_keys(self, name: str) -> tuple[list[str], list[str]]:
        try:
            table = read_shard(self.folder, name, ["key", "digest"])
        except DamagedShardError:
            self._note_damage(name)
            return [], []
        return table["key"].to_pylist(), table["digest"].to_pylist()

    def _note_damage(self, name: str) -> None:
        if name not in self.damaged:
            log.warning("%s is damaged; its items count as missing.", name)
        self.damaged.add(name)


def _add(index: dict[str, Entry], shard: str, keys: list[str], digests: list[str]) -> None:
    for row, (key, value) in enumerate(zip(keys, digests, strict=True)):
        index.setdefault(key, Entry(shard, row, value))
