"""Which nodes a cluster can gain.

Neither version of Ray's autoscaler publishes its node types, so they are read from the file that it was started with.
"""

import os
from pathlib import Path

import psutil
import ray
import yaml

_HEAD = "node:__internal_head__"


def launchable() -> list[dict[str, float]]:
    """The resources of each kind of node that the autoscaler may add."""
    context = ray.get_runtime_context()
    port = context.gcs_address.rpartition(":")[2]
    if any(node["NodeID"] == context.get_node_id() and _HEAD in node["Resources"] for node in ray.nodes()):
        return _read_on_head(port)
    shapes: list[dict[str, float]] = ray.get(
        ray.remote(_read_on_head).options(num_cpus=0, resources={_HEAD: 0.001}).remote(port)
    )
    return shapes


def _read_on_head(port: str) -> list[dict[str, float]]:
    """One machine may be the head of several clusters, which differ in their port."""
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.split("=", 1) for word in process.info["cmdline"] or () if "=" in word)
        if options.get("--gcs-address", "").endswith(f":{port}") and (path := options.get("--autoscaling-config")):
            config = yaml.safe_load(Path(process.cwd(), os.path.expanduser(path)).read_bytes())
            return [
                kind["resources"]
                for name, kind in config.get("available_node_types", {}).items()
                if kind.get("resources")
                and kind.get("max_workers", 0 if name == config["head_node_type"] else config["max_workers"])
            ]
    return []
