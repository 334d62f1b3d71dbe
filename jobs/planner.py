"""Between experiments, which want items, and pools, which compute them. An item is computed at most once."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from familiar.harness.errors import Incomplete
from familiar.harness.items import Failure, Item
from familiar.harness.store import Records, Shard, Store, encode
from familiar.jobs.layout import FAILURES

State = Literal["cached", "pending", "computed", "failed", "halted", "withheld"]
"""`halted`: its pool gave up without trying it. `withheld`: this invocation may not compute it."""


@dataclass
class Tally:
    """One stage's items by state, and for how long it has had any pending."""

    counts: Counter[State] = field(default_factory=Counter)
    _seconds: float = 0.0
    _since: float = 0.0

    def move(self, before: State | None, after: State) -> None:
        if before:
            self.counts[before] -= 1
        self.counts[after] += 1
        if after == "pending" and self.counts["pending"] == 1:
            self._since = time.monotonic()
        elif before == "pending" and not self.counts["pending"]:
            self._seconds += time.monotonic() - self._since

    @property
    def seconds(self) -> float:
        return self._seconds + (time.monotonic() - self._since if self.counts["pending"] else 0)


@dataclass
class _Watcher:
    settled: list[str] = field(default_factory=list)
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Planner:
    def __init__(self, store: Store, allowed: Callable[[Item], bool] = lambda item: False) -> None:
        self.store = store
        self.submit: Callable[[Sequence[Item]], None] = lambda items: None
        """Hands allowed items that are missing to their pools."""
        self.items: dict[str, Item] = {}
        self.states: dict[str, State] = {}
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self.failures: list[Failure] = []
        self.halts: Counter[str] = Counter()
        """How many items each reason has stopped."""
        self._allowed = allowed
        self._watchers: defaultdict[str, list[_Watcher]] = defaultdict(list)

    def request(self, items: Sequence[Item]) -> None:
        missing = []
        for item in items:
            if item.key in self.states:
                continue
            self.items[item.key] = item
            if item.key in self.store.index(item.table):
                self._move(item.key, "cached")
            elif self._allowed(item):
                self._move(item.key, "pending")
                missing.append(item)
            else:  # a judge call that was tried and failed is a missing verdict, here as in the run that tried it
                tried = item.stage == "judge" and item.key in self.store.index(FAILURES)
                self._move(item.key, "failed" if tried else "withheld")
        if missing:
            self.submit(missing)

    async def arrivals(self, items: Sequence[Item]) -> AsyncIterator[list[int]]:
        """Yield the positions of items as they reach the store, then raise Incomplete if some never will."""
        self.request(items)
        positions: defaultdict[str, list[int]] = defaultdict(list)
        for position, item in enumerate(items):
            positions[item.key].append(position)
        watcher, left, lacking = _Watcher(), len(positions), 0
        for key in positions:
            if self.states[key] == "pending":
                self._watchers[key].append(watcher)
            else:
                watcher.settled.append(key)
        while left:
            if not watcher.settled:
                await watcher.changed.wait()
            watcher.changed.clear()
            settled, watcher.settled, arrived = watcher.settled, [], []
            left -= len(settled)
            for key in settled:
                if self.states[key] in ("cached", "computed"):
                    arrived += positions[key]
                else:
                    lacking += not (self.states[key] == "failed" and self.items[key].stage == "judge")
            if arrived:
                yield sorted(arrived)
        if lacking:
            raise Incomplete(f"{lacking:,} of its items {'is' if lacking == 1 else 'are'} not in the store")

    def uncached(self) -> list[Item]:
        """The items asked for that the store did not hold at the time."""
        return [self.items[key] for key, state in self.states.items() if state != "cached"]

    def records(self, items: Sequence[Item]) -> Records:
        return Records(self.store.folder, [self.store.index(item.table).get(item.key) for item in items])

    async def finished(self, table: str, shards: Sequence[Shard]) -> None:
        await asyncio.shield(self._write(table, shards))  # an interruption must not drop what has been paid for

    async def failed(self, failures: Sequence[Failure]) -> None:
        self.failures += failures
        records = {
            failure.item.key: {
                "stage": failure.item.stage,
                "owner": failure.item.owner_name,
                "label": failure.label,
                "reason": failure.reason,
                "raw": failure.raw,
            }
            for failure in failures
        }
        for shard in encode(records):
            await asyncio.to_thread(self.store.write, FAILURES, shard)
        self._settle(list(records), "failed")

    def halted(self, items: Sequence[Item], reason: str) -> None:
        if items:
            self.halts[reason] += len(items)
        self._settle([item.key for item in items], "halted")

    async def _write(self, table: str, shards: Sequence[Shard]) -> None:
        for shard in shards:
            await asyncio.to_thread(self.store.write, table, shard)
            self._settle(shard.keys, "computed")

    def _settle(self, keys: Sequence[str], state: State) -> None:
        for key in keys:
            if self.states.get(key) == "pending":
                self._move(key, state)
                for watcher in self._watchers.pop(key, ()):
                    watcher.settled.append(key)
                    watcher.changed.set()

    def _move(self, key: str, state: State) -> None:
        self.tallies[self.items[key].stage].move(self.states.get(key), state)
        self.states[key] = state
