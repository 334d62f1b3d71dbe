"""Finished work, as Parquet shards in a run folder."""

from familiar.harness.store.folder import Folder
from familiar.harness.store.records import Records
from familiar.harness.store.shards import DamagedShardError, Shard, encode
from familiar.harness.store.store import Store

__all__ = ["DamagedShardError", "Folder", "Records", "Shard", "Store", "encode"]
