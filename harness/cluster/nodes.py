"""The cluster's nodes as the pools see them, kept current as nodes come and go."""

import asyncio
import logging
from dataclasses import dataclass
from typing import Any

import psutil
import ray
from ray._private import state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from familiar.harness.cluster.gpus import visible_gpus
from familiar.harness.cluster.resources import Resources

log = logging.getLogger(__name__)

SURVEY_SECONDS = 0.5
_PROBE_SECONDS = 900.0  # a new node may first have to build a job's environment


@dataclass
class Node:
    id: str
    cpus: int
    gpus: int
    memory_bytes: float
    gpu_bytes: float | None
    """What a model may use of the node's fullest GPU; None where that is unknown."""
    unclaimed_gpus: int = 0
    """Those that no job holds, by Ray's last count."""
    computing_cpus: float = 0.0
    """Cores on which our models are computing now."""
    address: str = ""


def on_node(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def is_alive(node_id: str) -> bool:
    return any(node["NodeID"] == node_id and node["Alive"] for node in ray.nodes())


class Survey:
    def __init__(self, resources: Resources) -> None:
        self.nodes: dict[str, Node] = {}
        self.driver = ""
        """The id of the node that this process runs on."""
        self.settled = False
        """Whether every live node is in `nodes`."""
        self._resources = resources

    async def serve(self) -> None:
        self.driver = ray.get_runtime_context().get_node_id()
        probes: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
                for lost in self.nodes.keys() - alive.keys():
                    log.warning("The node %s has left the cluster.", self.nodes.pop(lost).address)
                for new in alive.keys() - self.nodes.keys():
                    if new not in probes or probes[new].done():
                        probes[new] = asyncio.create_task(self._add(new, alive[new]))
                await asyncio.sleep(0)  # the driver's own node is described without a round trip
                self.settled = alive.keys() == self.nodes.keys()
                for node_id, free in state.available_resources_per_node().items():
                    if node_id in self.nodes:
                        self.nodes[node_id].unclaimed_gpus = int(free.get("GPU", 0))
                await asyncio.sleep(SURVEY_SECONDS)
        finally:
            for probe in probes.values():
                probe.cancel()

    async def _add(self, node_id: str, entry: dict[str, Any]) -> None:
        totals, address = entry["Resources"], entry["NodeManagerAddress"]
        gpus = int(totals.get("GPU", 0))
        if node_id == self.driver and not gpus:
            memory, free = float(psutil.virtual_memory().total), None
        else:
            probe = ray.remote(_measure).options(num_cpus=0, scheduling_strategy=on_node(node_id))
            try:
                async with asyncio.timeout(_PROBE_SECONDS):  # no model is placed until every node has answered
                    memory, free = await probe.remote(self._resources.gpu_memory, not self._resources.joins)
            except (ray.exceptions.RayError, TimeoutError) as error:
                cause = str(error) or f"it gave no answer in {_PROBE_SECONDS:.0f} s"
                log.warning("The node %s cannot run our code, and is left out: %s", address, cause)
                memory, free, gpus, totals = 0.0, None, 0, {}
        cpus = int(min(totals.get("CPU", 0), self._resources.cpus or float("inf")))
        self.nodes[node_id] = Node(node_id, cpus, gpus, memory, free, unclaimed_gpus=gpus, address=address)


def _measure(share: float, shared_machine: bool) -> tuple[float, float | None]:
    """On a cluster, Ray hands out whole GPUs, so memory that is in use now belongs to GPUs that we will not get."""
    usable = [
        min(gpu.total_bytes * share, gpu.free_bytes if shared_machine else gpu.total_bytes)
        for gpu in visible_gpus()
        if gpu.total_bytes is not None and gpu.free_bytes is not None
    ]
    return float(psutil.virtual_memory().total), min(usable, default=None)
