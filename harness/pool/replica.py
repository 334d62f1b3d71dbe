"""The driver's handle on one worker actor."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable
from typing import Any

import ray

from familiar.harness.cluster.nodes import on_node
from familiar.harness.cluster.resources import Resources
from familiar.harness.items import Outcomes
from familiar.harness.pins import ModelPin
from familiar.harness.pool.backlog import Chunk
from familiar.harness.pool.placement import Seat
from familiar.harness.pool.worker import Fault, Harvest, Loader, Worker

_LOAD_PATIENCE = 8  # in stall periods: loading includes the download
_FLUSH_SECONDS = 5.0


class Replica:
    """Every shard goes to the store through the driver, so workers need not see the run folder."""

    def __init__(self, model: ModelPin, seat: Seat, resources: Resources, outcomes: Outcomes) -> None:
        self.model = model
        self.seat = seat
        self.loaded = False
        self.broken = False
        """The actor is dead, hung or in doubt, and must be replaced."""
        self.idle_since: float | None = None
        self._resources = resources
        self._outcomes = outcomes
        self._actor: Any = (
            ray.remote(Worker)
            .options(
                num_gpus=seat.gpus,
                num_cpus=0 if seat.gpus else int(seat.cores),
                scheduling_strategy=on_node(seat.node.id),
            )
            .remote(seat.gpus)
        )

    async def load(self, loader: Loader) -> Fault | str | None:
        """Returns what went wrong, or the engine's note."""
        call = self._actor.load.remote(loader, self.model, max(1, int(self.seat.cores)), self._resources.gpu_memory)
        reply: Fault | str | None = await self._reply(call, _LOAD_PATIENCE * self._resources.stall_seconds)
        self.loaded = not isinstance(reply, Fault)
        return reply

    async def compute(self, chunk: Chunk) -> Fault | None:
        """Compute a chunk, storing shards as they come. Finished items leave `chunk.items`."""
        self.seat.node.computing_cpus += self.seat.cores
        self._actor.start.remote([item.key for item in chunk.items], [item.work for item in chunk.items])
        call, progressed = self._actor.collect.remote(), time.monotonic()
        try:
            while True:
                harvest = await self._reply(call, self._resources.stall_seconds + _FLUSH_SECONDS)
                if isinstance(harvest, Fault):
                    return harvest
                call = None if harvest.done else self._actor.collect.remote()
                await self._store(chunk, harvest)
                if harvest.done:
                    # A CUDA error poisons its process; a mistake in the input does not.
                    self.broken = bool(harvest.fault and "CUDA" in harvest.fault.message)
                    return harvest.fault
                if harvest.shards:
                    progressed = time.monotonic()
                elif time.monotonic() - progressed > self._resources.stall_seconds:
                    return self._hung(self._resources.stall_seconds)
        except asyncio.CancelledError:
            with contextlib.suppress(ray.exceptions.RayError, TimeoutError):
                async with asyncio.timeout(_FLUSH_SECONDS):
                    while call is not None and (harvest := await call).shards:
                        call = self._actor.collect.remote(0)
                        await self._store(chunk, harvest)
            raise
        finally:
            self.seat.node.computing_cpus -= self.seat.cores

    def close(self) -> None:
        ray.kill(self._actor)

    async def _store(self, chunk: Chunk, harvest: Harvest) -> None:
        if harvest.shards:
            await self._outcomes.finished(chunk.items[0].table, harvest.shards)
            stored = {key for shard in harvest.shards for key in shard.keys}
            chunk.items = [item for item in chunk.items if item.key not in stored]

    async def _reply(self, call: Awaitable[Any], seconds: float) -> Any:
        try:
            async with asyncio.timeout(seconds):
                return await call
        except TimeoutError:
            return self._hung(seconds)
        except ray.exceptions.RayError as error:
            self.broken = True
            out_of_memory = isinstance(error, ray.exceptions.OutOfMemoryError)
            detail = "its node ran out of memory" if out_of_memory else str(error).strip().splitlines()[-1].strip()
            return Fault(f"the worker died ({detail[:300]})")

    def _hung(self, seconds: float) -> Fault:
        self.broken = True
        return Fault(f"the worker finished nothing for {seconds:.0f} s")
