"""Runs derived items and analyses as single-threaded Ray tasks, on the nodes that can read the store."""

import asyncio
import os
import traceback
import uuid
from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

import ray
from threadpoolctl import threadpool_limits

from familiar.harness.cluster.nodes import Node, Survey, is_alive, on_node
from familiar.harness.garbage import collecting_rarely
from familiar.harness.items import Failure, Item, Outcomes
from familiar.harness.pins import ModelPin
from familiar.harness.pool.backlog import TRIES
from familiar.harness.pool.worker import Fault
from familiar.harness.store import DamagedShardError, Folder, Shard, Store, encode
from familiar.harness.tasks import Call

_TICK_SECONDS = 0.02


class _Error(NamedTuple):
    reason: str
    traceback: str


class TaskPool:
    """Tasks claim no cores from Ray, because a model on the CPU holds them all while it waits for its direction.

    They are kept off the cores that a model is computing on instead.
    """

    def __init__(self, outcomes: Outcomes, survey: Survey, store: Store) -> None:
        self._outcomes = outcomes
        self._survey = survey
        self._store = store
        self._waiting: deque[Item] = deque()
        self._running: Counter[str] = Counter()
        self._deaths: Counter[str] = Counter()
        self._deriving: dict[str, ModelPin | None] = {}
        """The model that each unfinished `derive` item is about, by the item's key."""
        self._sees_store: dict[str, bool] = {}

    def submit(self, items: Sequence[Item]) -> None:
        for item in items:
            if item.stage == "derive":  # a loaded model may be waiting for it
                self._waiting.appendleft(item)
                self._deriving[item.key] = item.owner
            else:
                self._waiting.append(item)

    def is_deriving(self, model: ModelPin) -> bool:
        return any(owner and owner.content_key == model.content_key for owner in self._deriving.values())

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                for node in self._survey.nodes.values():
                    if self._waiting and node.id not in self._sees_store:
                        self._sees_store[node.id] = node.id == self._survey.driver
                        if not self._sees_store[node.id] and node.cpus:
                            group.create_task(self._check_view(node))
                while self._waiting and (chosen := self._free_node(self._waiting[0])):
                    self._running[chosen.id] += 1
                    group.create_task(self._run(self._waiting.popleft(), chosen))
                await asyncio.sleep(_TICK_SECONDS)

    def _free_node(self, item: Item) -> Node | None:
        def spare(node: Node) -> float:
            return max(1, node.cpus) - node.computing_cpus - self._running[node.id]

        nodes = [node for node in self._survey.nodes.values() if self._sees_store.get(node.id)]
        best = max(nodes, key=spare, default=None)
        urgent = item.stage == "derive" and not self._running.total()
        if self._deaths[item.key] and self._running.total():  # it may have run out of memory, so it runs alone
            return None
        return best if best and (spare(best) >= 1 or urgent) else None

    async def _check_view(self, node: Node) -> None:
        """A worker may have a folder of its own at the same path, so look for a file that only ours holds."""
        folder, marker = self._store.folder, f".{uuid.uuid4().hex}.marker"
        folder.write(marker, b"")
        try:
            probe = _sees.options(scheduling_strategy=on_node(node.id))
            self._sees_store[node.id] = await probe.remote(folder, marker)
        except ray.exceptions.RayError:
            pass
        finally:
            folder.delete(marker)

    async def _run(self, item: Item, node: Node) -> None:
        name = item.work.function.__name__
        task = _call.options(name=name, scheduling_strategy=on_node(node.id)).remote(item.key, item.work)
        try:
            reply = await task
        except asyncio.CancelledError:
            ray.cancel(task, force=True)
            raise
        except ray.exceptions.RayError as error:
            self._deaths[item.key] += is_alive(node.id)
            if self._deaths[item.key] < TRIES:
                self._waiting.append(item)
                return
            reply = _Error(f"its worker died: {str(error).strip().splitlines()[-1]}", str(error))
        finally:
            self._running[node.id] -= 1
        if isinstance(reply, list):
            await self._outcomes.finished(item.table, reply)
        elif isinstance(reply, DamagedShardError):
            self._store.damaged.add(str(reply))
            self._outcomes.halted([item], f"{reply} is damaged.")
        else:
            await self._outcomes.failed([Failure(item, name, *reply)])
        self._deriving.pop(item.key, None)


@ray.remote(num_cpus=0, max_retries=0)
def _call(key: str, call: Call) -> list[Shard] | DamagedShardError | _Error:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray shows every GPU to a task that asked for none
    try:
        # Many small problems run faster side by side than one at a time on all cores.
        with threadpool_limits(1), collecting_rarely():
            result = call.function(*call.args, **call.kwargs)
        return encode({key: result})
    except DamagedShardError as error:
        return error
    except Exception as error:
        return _Error(Fault.of(error).message, traceback.format_exc())


@ray.remote(num_cpus=0, max_retries=0)
def _sees(folder: Folder, name: str) -> bool:
    return folder.exists(name)
