"""How far a run has come, read from its folder alone. It imports little, so that it answers at once."""

import io
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from familiar.harness.items import TASK_STAGES, Item
from familiar.harness.store import Folder, Store
from familiar.jobs.layout import FAILURES, RUN, WANTED, Location, read_manifest


class StageStatus(NamedTuple):
    stage: str
    owner: str
    """The model or judge; empty for analysis."""
    done: int
    missing: int
    failed: int


class FailedItem(NamedTuple):
    stage: str
    owner: str
    label: str
    reason: str


@dataclass(frozen=True)
class Status:
    state: str
    """Of the latest invocation: `running` or `writing` its results (or killed meanwhile), `interrupted`, `incomplete`
    or `complete`."""
    stages: list[StageStatus]
    failures: list[FailedItem]
    still_to_name: dict[str, int]
    """By stage, at most how many further items depend on results that are not there yet."""

    @property
    def complete(self) -> bool:
        return self.state == "complete"


def status(out: Location) -> Status:
    """Done, missing and failed items per stage. It is safe to call during a run."""
    folder = Folder(out)
    read_manifest(folder)
    run = folder.read_json(RUN) if folder.exists(RUN) else {}
    if not folder.exists(WANTED):
        return Status(run.get("status", "running"), [], [], {})
    wanted, store = pq.ParquetFile(io.BytesIO(folder.read(WANTED))).read(), Store(folder)
    tried = store.index(FAILURES)
    stored = cache(store.index)
    counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    failed = []
    for stage, owner, table, key in zip(*(column.to_pylist() for column in wanted.columns), strict=True):
        state = "done" if key in stored(table) else "failed" if key in tried else "missing"
        counts[stage, owner][state] += 1
        if state == "failed":
            failed.append(key)
    records = store.records(FAILURES, failed)
    failures = [FailedItem(*row) for row in zip(*map(records.column, FailedItem._fields), strict=True)]
    stages = [StageStatus(*place, count["done"], count["missing"], count["failed"]) for place, count in counts.items()]
    state = run.get("status", "running")
    if state == "complete" and any(row.missing for row in stages if row.stage != "judge"):  # shards were lost since
        state = "incomplete"
    return Status(state, stages, failures, json.loads(wanted.schema.metadata[b"still_to_name"]))


def write_wanted(folder: Folder, items: Sequence[Item], still_to_name: Mapping[str, int]) -> None:
    columns = {
        "stage": [item.stage for item in items],
        "owner": ["" if item.stage in TASK_STAGES else item.owner_name for item in items],
        "table": [item.table for item in items],
        "key": [item.key for item in items],
    }
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns, metadata={"still_to_name": json.dumps(still_to_name)}), buffer)
    folder.write(WANTED, buffer.getvalue())
