"""The judge pool: each item goes to the gold judge, to a batch API, or to the Ray actor that makes live calls."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

from familiar.harness.items import Item, Outcomes
from familiar.harness.store import Shard, Store, encode
from familiar.judges import gold
from familiar.judges.batches import BatchLane
from familiar.judges.cost import Budget
from familiar.judges.judge import Judge, missing_key, read_key
from familiar.judges.live import Dispatcher
from familiar.judges.progress import Progress, uninterrupted

log = logging.getLogger(__name__)

REPORT_SECONDS = 1.0
"""Verdicts are stored this often, so it bounds the paid work that a kill can lose."""
GRACE_SECONDS = 3.0
ACTOR_DEATHS = 3
"""In a row, with no progress in between, before judging stops."""


class _Lane(Protocol):
    def submit(self, items: Sequence[Item]) -> None: ...

    async def run(self) -> None: ...


class JudgePool:
    """A `Pool` for items of the stage `judge`. Only live calls need Ray."""

    def __init__(self, outcomes: Outcomes, store: Store) -> None:
        self._outcomes = outcomes
        self._store = store
        self._queue: asyncio.Queue[Sequence[Item]] = asyncio.Queue()

    def submit(self, items: Sequence[Item]) -> None:
        self._queue.put_nowait(items)

    async def serve(self) -> None:
        lanes: dict[Judge | None, _Lane] = {}
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    for judge, items in _by_judge(await self._queue.get()).items():
                        if problem := missing_key(judge):
                            self._outcomes.halted(items, f"{problem} Set it, then run the same command again.")
                            continue
                        name = judge if judge.offline or judge.batch else None  # all live judges share one lane
                        if name not in lanes:
                            lanes[name] = self._lane(judge)
                            tasks.create_task(lanes[name].run())
                        lanes[name].submit(items)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def _lane(self, judge: Judge) -> _Lane:
        if judge.offline:
            return _GoldLane(self._outcomes)
        return BatchLane(judge, self._outcomes, self._store) if judge.batch else _LiveLane(self._outcomes, self._store)


def _by_judge(items: Sequence[Item]) -> dict[Judge, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[item.owner].append(item)
    return groups


class _GoldLane:
    def __init__(self, outcomes: Outcomes) -> None:
        self._outcomes = outcomes
        self._queue: asyncio.Queue[Sequence[Item]] = asyncio.Queue()

    def submit(self, items: Sequence[Item]) -> None:
        self._queue.put_nowait(items)

    async def run(self) -> None:
        def decide(items: Sequence[Item]) -> list[Shard]:
            return encode({item.key: gold.decide(item.work) for item in items})

        while True:
            items = await self._queue.get()
            await self._outcomes.finished(items[0].table, await asyncio.to_thread(decide, items))


class _LiveLane:
    """The driver's side of the dispatcher. If the actor dies, another takes over what it had not reported."""

    def __init__(self, outcomes: Outcomes, store: Store) -> None:
        self._outcomes = outcomes
        self._store = store
        self._open: dict[str, Item] = {}
        self._unsent: list[Item] = []
        self._busy = asyncio.Event()
        self._actor: Any = None
        self._introduced: set[Judge] = set()
        self._deaths = 0

    def submit(self, items: Sequence[Item]) -> None:
        self._open.update((item.key, item) for item in items)
        self._unsent += items
        self._busy.set()

    async def run(self) -> None:
        import ray

        try:
            while await self._busy.wait():
                try:
                    await self._send()
                    await asyncio.sleep(REPORT_SECONDS)
                    await uninterrupted(self._collect())
                except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
                    self._replace_actor(error)
                if not self._open:
                    self._busy.clear()
        except asyncio.CancelledError:
            with suppress(ray.exceptions.RayError, TimeoutError):
                if self._open and self._introduced:
                    last = await asyncio.wait_for(self._actor.close.remote(GRACE_SECONDS), 2 * GRACE_SECONDS)
                    last.halted.clear()
                    await last.report(self._outcomes, self._store)
            raise
        finally:
            self._kill_actor()

    async def _send(self) -> None:
        items, self._unsent = self._unsent, []
        self._actor = self._actor or _start_dispatcher()
        groups = _by_judge(items)
        for judge in groups.keys() - self._introduced:
            budget = await asyncio.to_thread(Budget, judge, self._store)
            await self._actor.open.remote(judge, read_key(judge), budget, bool(self._store.index(judge.table)))
            self._introduced.add(judge)
        for judge, own in groups.items():
            await self._actor.submit.remote(judge, own)

    async def _collect(self) -> None:
        progress: Progress = await self._actor.drain.remote()
        for key in progress.keys:
            del self._open[key]
            self._deaths = 0
        await progress.report(self._outcomes, self._store)

    def _replace_actor(self, error: Exception) -> None:
        self._kill_actor()
        self._deaths += 1
        self._unsent = list(self._open.values())
        if self._deaths < ACTOR_DEATHS:
            log.warning("The process that calls the judges died, and is being replaced.")
            return
        reason = f"The process that calls the judges keeps dying ({error}). Run the same command to try again."
        self._outcomes.halted(self._unsent, reason)
        self._open, self._unsent = {}, []

    def _kill_actor(self) -> None:
        import ray

        if self._actor and ray.is_initialized():
            ray.kill(self._actor)
        self._actor, self._introduced = None, set()


def _start_dispatcher() -> Any:
    """On the driver's node, so keys cross no network and `localhost` means what the user meant. It waits on sockets,
    and reserves no core that a model could use."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if not ray.is_initialized():  # any call would start one with Ray's defaults, which reach out to the network
        raise RuntimeError("live judge calls need Ray: see familiar.harness.cluster.connect")
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(Dispatcher).options(num_cpus=0, scheduling_strategy=here).remote()
