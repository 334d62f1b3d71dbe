"""Where a copy of a model fits. Pure bookkeeping: Ray enforces what is decided here."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from familiar.harness.cluster.nodes import Node
from familiar.harness.cluster.resources import Resources
from familiar.harness.pins import ModelPin

_CORES_PER_COPY = 8  # on a CPU, more threads than this add less than another copy does
_GIB = 2**30


@dataclass(frozen=True, eq=False)
class Seat:
    node: Node
    gpus: int
    cores: float
    memory_bytes: float = 0.0
    """Host memory, for a model on the CPU."""


def bytes_needed(model: ModelPin) -> float:
    """The weights, and room for a useful batch."""
    return model.parameters * model.bytes_per_value * 1.1 + _GIB


def gpus_needed(model: ModelPin, node: Node) -> int:
    return model.gpus or (math.ceil(bytes_needed(model) / node.gpu_bytes) if node.gpu_bytes else 1)


@dataclass
class Placement:
    resources: Resources
    on_gpus: bool

    def find(
        self,
        model: ModelPin,
        nodes: Collection[Node],
        taken: Sequence[Seat],
        *,
        alone: bool = False,
        yielding_to: Sequence[ModelPin] = (),
    ) -> Seat | None:
        """A free seat for one more copy, on the node that it leaves fullest, which keeps room for wide models.

        With `alone`, other jobs' claims are ignored. A node that could hold one of `yielding_to` is left to it.
        """
        if self.resources.workers is not None and len(taken) >= self.resources.workers:
            return None
        offers = []
        for node in nodes:
            seat = self.seat_on(model, node, len(nodes))
            if seat is None or any(self.seat_on(other, node) for other in yielding_to):
                continue
            here = [other for other in taken if other.node is node]
            if self.on_gpus:
                spare = node.gpus - sum(other.gpus for other in here)
                spare = (spare if alone else min(spare, node.unclaimed_gpus)) - seat.gpus
                if spare >= 0 and self._within_cap(sum(other.gpus for other in taken) + seat.gpus):
                    offers.append(((seat.gpus, float(spare)), seat))
            else:
                cores = sum(other.cores for other in here) + seat.cores
                memory = sum(other.memory_bytes for other in here) + seat.memory_bytes
                if cores <= node.cpus + 1e-6 and memory <= node.memory_bytes:
                    offers.append(((0, cores), seat))
        return min(offers, key=lambda offer: offer[0])[1] if offers else None

    def seat_on(self, model: ModelPin, node: Node, node_count: int = 1) -> Seat | None:
        """What a copy would take of an empty node; None if it can never run there."""
        if self.on_gpus:
            gpus = gpus_needed(model, node)
            fits = gpus <= node.gpus and self._within_cap(gpus)
            return Seat(node, gpus, min(4.0, node.cpus * gpus / node.gpus)) if fits else None
        if not node.cpus or bytes_needed(model) > node.memory_bytes:
            return None
        workers = self.resources.workers
        copies = math.ceil(workers / node_count) if workers else max(1, node.cpus // _CORES_PER_COPY)
        copies = min(copies, int(node.memory_bytes // bytes_needed(model)))
        return Seat(node, 0, node.cpus / copies, bytes_needed(model))

    def most_copies(self, model: ModelPin, nodes: Collection[Node], shapes: Sequence[dict[str, float]]) -> int:
        """How many copies could come to share a model's work.

        This guesses that a cluster which we joined may double, and one with an autoscaler (`shapes`) quadruple.
        """
        seats = [seat for node in nodes if (seat := self.seat_on(model, node, len(nodes)))]
        room = sum(seat.node.gpus // seat.gpus if seat.gpus else round(seat.node.cpus / seat.cores) for seat in seats)
        room *= 4 if shapes else 2 if self.resources.joins else 1
        limits = (self.resources.workers, self.resources.gpus if self.on_gpus else None)
        return min([room, *filter(None, limits)])

    def gpus_to_launch(self, model: ModelPin, nodes: Collection[Node], shapes: Sequence[dict[str, float]]) -> int:
        """How many GPUs to ask the autoscaler for, for one copy; 0 if no node that it can add would do.

        A GPU's memory is known only once such a node is up, so a model that proves too large asks for a wider node.
        """
        needs = [gpus_needed(model, node) for node in nodes if node.gpus]
        gpus = min(needs, default=model.gpus or 1)
        possible = self.on_gpus and self._within_cap(gpus) and any(shape.get("GPU", 0) >= gpus for shape in shapes)
        return gpus if possible else 0

    def why_not(self, model: ModelPin, nodes: Collection[Node]) -> str:
        size = f"{model.name} needs about {bytes_needed(model) / _GIB:.0f} GiB in {model.dtype}"
        if not self.on_gpus:
            most = max((node.memory_bytes for node in nodes if node.cpus), default=0)
            return f"{size}. There is no GPU, and the largest node with free cores has {most / _GIB:.0f} GiB of memory."
        with_gpus = [node for node in nodes if node.gpus]
        if not with_gpus:
            return f"{model.name} needs {model.gpus or 1} GPU(s) on one node, and the cluster has no such node."
        best = min(with_gpus, key=lambda node: gpus_needed(model, node) - node.gpus)
        gpus = gpus_needed(model, best)
        need = f"{model.name} is set to span {gpus} GPUs" if model.gpus else f"{size}, which takes {gpus} GPUs"
        limit = f"the best node has {best.gpus}" if gpus > best.gpus else f"the run may use {self.resources.gpus}"
        return f"{need} on one node, and {limit}."

    def _within_cap(self, gpus: int) -> bool:
        return self.resources.gpus is None or gpus <= self.resources.gpus
