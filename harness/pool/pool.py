"""Which model runs where and when. Every model with work gets a copy before any gets a second."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence

from familiar.harness.cluster.autoscaler import launchable
from familiar.harness.cluster.nodes import Survey, is_alive
from familiar.harness.cluster.resources import Resources
from familiar.harness.items import MODEL_STAGES, Failure, Item, Outcomes
from familiar.harness.pins import ModelPin
from familiar.harness.pool.backlog import SMALLEST_CHUNK, TRIES, Backlog, Chunk
from familiar.harness.pool.demand import Demand
from familiar.harness.pool.placement import Placement, Seat, bytes_needed
from familiar.harness.pool.replica import Replica
from familiar.harness.pool.worker import Fault, Loader, load_on_worker

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.05
_HANDOVER_SECONDS = 1.0  # an experiment names its next items well within this
_IDLE_SECONDS = 60.0
_JOIN_SECONDS = 30.0  # on a cluster that has just come up, the node that fits may still be starting


class ModelPool:
    def __init__(
        self,
        outcomes: Outcomes,
        survey: Survey,
        resources: Resources,
        expects_more: Callable[[ModelPin], bool] = lambda model: False,
        loader: Loader = load_on_worker,
    ) -> None:
        """`expects_more` tells whether a model's next items are being worked out, so that it should stay loaded."""
        self._outcomes = outcomes
        self._survey = survey
        self._resources = resources
        self._expects_more = expects_more
        self._loader = loader
        self._placement = Placement(resources, on_gpus=False)
        self._backlogs: dict[str, Backlog] = {}
        self._replicas: dict[Replica, asyncio.Task[None]] = {}
        self._stopped: dict[tuple[str, str], str] = {}
        """Why a model's stage takes no more items."""
        self._load_failures: Counter[str] = Counter()
        self._unplaced_since: dict[str, float] = {}
        self._shapes: list[dict[str, float]] = []
        self._demand = Demand(resources)
        self._error: BaseException | None = None

    def submit(self, items: Sequence[Item]) -> None:
        for item in items:
            model = item.owner.content_key
            if reason := self._stopped.get((model, item.stage)):
                self._outcomes.halted([item], reason)
                continue
            if model not in self._backlogs:
                self._backlogs[model] = Backlog(item.owner)
            self._backlogs[model].add(item)

    async def serve(self) -> None:
        self._shapes = launchable()
        try:
            while not self._error:
                for replica, task in list(self._replicas.items()):
                    if (
                        not replica.loaded
                        and not self._backlog(replica)
                        and any(copy.loaded for copy in self._copies(replica.model))
                    ):
                        task.cancel()
                if self._survey.settled:
                    self._place()
                await asyncio.sleep(_TICK_SECONDS)
            raise self._error
        finally:
            self._demand.set([], [])
            for task in self._replicas.values():
                task.cancel()
            await asyncio.gather(*self._replicas.values(), return_exceptions=True)
            for replica in list(self._replicas):  # those cancelled before their first step
                self._release(replica)

    def _place(self) -> None:
        nodes = self._survey.nodes.values()
        if any(node.gpus for node in nodes) or any(shape.get("GPU") for shape in self._shapes):
            self._placement.on_gpus = self._resources.gpus != 0
        for backlog in sorted(self._starved(), key=lambda backlog: -bytes_needed(backlog.model)):
            if not self._add_copy(backlog):
                self._wait_or_refuse(backlog)
        growing = [backlog for backlog in self._backlogs.values() if self._further_copies(backlog)]
        # On its nodes, further copies would keep taking the GPUs that a starved model is waiting to have free at once.
        starved = [backlog.model for backlog in self._starved()]
        while growing:
            neediest = max(growing, key=lambda backlog: backlog.work / (1 + len(self._copies(backlog.model))))
            if not self._add_copy(neediest, yielding_to=starved) or not self._further_copies(neediest):
                growing.remove(neediest)
        if self._shapes:
            asks = []
            for backlog in self._backlogs.values():
                gpus = self._placement.gpus_to_launch(backlog.model, nodes, self._shapes)
                asks += [gpus] * self._further_copies(backlog) if gpus else []
            self._demand.set(asks, self._seats())

    def _further_copies(self, backlog: Backlog) -> int:
        """How many more copies the backlog would keep busy."""
        copies = self._copies(backlog.model)
        if not backlog or (copies and self._load_failures[backlog.model.content_key] >= TRIES):
            return 0
        return max(0, max(1, len(backlog) // SMALLEST_CHUNK) - len(copies))

    def _add_copy(self, backlog: Backlog, yielding_to: Sequence[ModelPin] = ()) -> bool:
        seat = self._placement.find(backlog.model, self._survey.nodes.values(), self._seats(), yielding_to=yielding_to)
        if seat:
            self._unplaced_since.pop(backlog.model.content_key, None)
            replica = Replica(backlog.model, seat, self._resources, self._outcomes)
            self._replicas[replica] = asyncio.create_task(self._drive(replica, backlog))
        return seat is not None

    def _wait_or_refuse(self, backlog: Backlog) -> None:
        model, nodes, now = backlog.model, self._survey.nodes.values(), time.monotonic()
        possible = self._can_ever_hold(model) or self._placement.gpus_to_launch(model, nodes, self._shapes)
        if possible and self._replicas:  # it is queued behind our own models
            self._unplaced_since.pop(model.content_key, None)
            return
        if possible and self._resources.joins and model.content_key not in self._unplaced_since:
            log.info("%s is waiting for the cluster to free or add a GPU.", model.name)
        waited = now - self._unplaced_since.setdefault(model.content_key, now)
        if not possible and waited >= (_JOIN_SECONDS if self._resources.joins else 0):
            self._stop(backlog, self._placement.why_not(model, nodes))
        elif waited > 2 * self._resources.stall_seconds:
            self._stop(backlog, f"The cluster gave {model.name} no GPU for {waited:.0f} s. See `ray status` for why.")

    async def _drive(self, replica: Replica, backlog: Backlog) -> None:
        try:
            if await self._load(replica, backlog):
                await self._feed(replica, backlog)
        except Exception as error:  # a full disk, for one, ends the run
            self._error = error
        finally:
            self._release(replica)

    def _release(self, replica: Replica) -> None:
        del self._replicas[replica]
        replica.close()

    async def _feed(self, replica: Replica, backlog: Backlog) -> None:
        while not replica.broken and not self._should_leave(replica):
            if not backlog:
                replica.idle_since = replica.idle_since or time.monotonic()
                await asyncio.sleep(_TICK_SECONDS / 5)
                continue
            copies = len(self._copies(replica.model))
            most_copies = self._placement.most_copies(replica.model, self._survey.nodes.values(), self._shapes)
            chunk = backlog.take(copies, max(copies, most_copies))
            replica.idle_since, began, stage, size = None, time.monotonic(), chunk.items[0].stage, len(chunk.items)
            fault = await replica.compute(chunk)
            if finished := size - len(chunk.items):
                backlog.note_progress(stage, finished / (time.monotonic() - began))
            if chunk.items:
                await self._recover(replica, backlog, chunk, fault or Fault("the worker returned no result"))

    async def _load(self, replica: Replica, backlog: Backlog) -> bool:
        model = replica.model
        log.info("Loading %s on %s.", model.name, _describe(replica.seat))
        reply = await replica.load(self._loader)
        if not isinstance(reply, Fault):
            if reply:
                log.warning("%s runs on the plain forward pass, which is slower: %s", model.name, reply)
            return True
        if is_alive(replica.seat.node.id):
            self._load_failures[model.content_key] += TRIES if reply.certain else 1
        reason = f"{model.name} did not load: {reply.message}"
        if self._load_failures[model.content_key] >= TRIES and len(self._copies(model)) == 1:
            self._stop(backlog, reason)
        else:
            log.warning("%s", reason)
        return False

    async def _recover(self, replica: Replica, backlog: Backlog, chunk: Chunk, fault: Fault) -> None:
        name, first = replica.model.name, chunk.items[0]
        if fault.non_finite or (replica.model.content_key, first.stage) in self._stopped:
            backlog.give_back(chunk.items)
            self._stop(backlog, f"{name}: {first.stage} stopped. {fault.message}", [first.stage])
        elif not is_alive(replica.seat.node.id):
            backlog.give_back(chunk.items)
        else:
            if not fault.certain:
                log.warning("%s: a chunk of %d failed: %s", name, len(chunk.items), fault.message)
            if lost := backlog.fail(chunk, certain=fault.certain):
                await self._outcomes.failed([Failure(item, item.work.prompt.text, fault.message) for item in lost])
            if backlog.hopeless:
                last = f"the last was {first.stage} of {first.work.prompt.text[:200]!r}: {fault.message}"
                self._outcomes.halted(backlog.drain(), f"{name} fails on every item tried; {last}")

    def _should_leave(self, replica: Replica) -> bool:
        idle = time.monotonic() - replica.idle_since if replica.idle_since and not self._backlog(replica) else 0.0
        last_copy = len(self._copies(replica.model)) == 1
        if last_copy and self._expects_more(replica.model):
            replica.idle_since = None
            return False
        others = [
            backlog for backlog in self._backlogs.values() if backlog.model.content_key != replica.model.content_key
        ]
        others = [backlog for backlog in others if self._placement.seat_on(backlog.model, replica.seat.node)]
        if not last_copy and any(backlog in others for backlog in self._starved()):
            return not any(self._has_seat_coming(backlog) for backlog in self._starved())
        return idle > (_HANDOVER_SECONDS if any(map(self._further_copies, others)) else _IDLE_SECONDS)

    def _has_seat_coming(self, backlog: Backlog) -> bool:
        """Whether a seat is free for this model already, and only waits for Ray to count it."""
        return self._placement.find(backlog.model, self._survey.nodes.values(), self._seats(), alone=True) is not None

    def _stop(self, backlog: Backlog, reason: str, stages: Sequence[str] = MODEL_STAGES) -> None:
        for stage in stages:
            reason = self._stopped.setdefault((backlog.model.content_key, stage), reason)
        self._outcomes.halted(backlog.drain(stages), reason)

    def _seats(self) -> list[Seat]:
        return [replica.seat for replica in self._replicas]

    def _backlog(self, replica: Replica) -> Backlog:
        return self._backlogs[replica.model.content_key]

    def _copies(self, model: ModelPin) -> list[Replica]:
        return [replica for replica in self._replicas if replica.model.content_key == model.content_key]

    def _starved(self) -> list[Backlog]:
        return [backlog for backlog in self._backlogs.values() if backlog and not self._copies(backlog.model)]

    def _can_ever_hold(self, model: ModelPin) -> bool:
        return any(self._placement.seat_on(model, node) for node in self._survey.nodes.values())


def _describe(seat: Seat) -> str:
    share = f"{seat.gpus} GPU(s)" if seat.gpus else f"{max(1, int(seat.cores))} core(s)"
    return share if seat.node.address == "127.0.0.1" else f"{share} of {seat.node.address}"
