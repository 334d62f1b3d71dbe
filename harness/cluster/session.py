"""Joining a Ray cluster, or starting a private one that listens on loopback and contacts nothing."""

import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from familiar.harness.cluster.gpus import choose_gpus
from familiar.harness.cluster.resources import Resources
from familiar.harness.errors import UserError

log = logging.getLogger(__name__)

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # Ray reports once even when disabled, unless it has nowhere to report to
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the current folder
}
_TOKEN = secrets.token_hex(32)  # one for the process, because Ray keeps the first that it reads
_WITHOUT_BFLOAT16 = {"K80", "M60", "P4", "P40", "P100", "T4", "V100"}


@contextmanager
def connect(resources: Resources | None = None) -> Iterator[None]:
    """Have Ray up inside the block. A Ray that the caller has started is used as it is, and left running."""
    resources = resources or Resources()
    if _is_up():
        yield
        return
    with ExitStack() as stack:
        stack.enter_context(_environment(_ALWAYS))
        if resources.joins:
            _join(resources, stack)
        else:
            _start(resources, stack)
        yield


def best_dtype(resources: Resources) -> str:
    """bfloat16 if the models will run on GPUs that all have it, or else float32."""
    if resources.gpus == 0:
        return "float32"
    if not (resources.joins or _is_up()):
        capable = [gpu.bfloat16 for gpu in choose_gpus(resources.gpus)]
        return "bfloat16" if capable and all(capable) else "float32"
    with connect(resources):
        import ray

        from familiar.harness.cluster.autoscaler import launchable

        shapes = [shape for shape in [ray.cluster_resources(), *launchable()] if shape.get("GPU")]
    kinds = {name.removeprefix("accelerator_type:") for shape in shapes for name in shape}
    return "bfloat16" if shapes and not kinds & _WITHOUT_BFLOAT16 else "float32"


def _is_up() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def _join(resources: Resources, stack: ExitStack) -> None:
    import ray

    # Ray shows a driver's command line to all the cluster's users, and the run folder's URI may hold a secret.
    stack.enter_context(mock.patch("ray._private.utils.get_entrypoint_name", lambda: "familiar"))
    try:
        _init(address=resources.address)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise UserError(f"Cannot join the Ray cluster at {resources.address}: {error}") from error
    stack.callback(ray.shutdown)


def _start(resources: Resources, stack: ExitStack) -> None:
    gpus = choose_gpus(resources.gpus)
    if resources.gpus and len(gpus) < resources.gpus:
        log.warning("%d GPUs were asked for, and %d are free here.", resources.gpus, len(gpus))
    token = os.environ.get("RAY_AUTH_TOKEN") or _TOKEN
    stack.enter_context(_environment({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_TOKEN": token}))
    import ray
    from ray._private import ray_constants

    # This keeps Ray on loopback. It is read at import, which the caller may have done already.
    stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    # Ray's head asks three clouds' metadata services where it runs, unless its home holds this file.
    private_home = stack.enter_context(tempfile.TemporaryDirectory(prefix="familiar-", ignore_cleanup_errors=True))
    Path(private_home, "ray_bootstrap_config.yaml").write_text("{}")
    home = str(Path.home())
    inherited = {
        "HOME": private_home,
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE") or f"{home}/.local",
        "RAY_worker_niceness": "0",  # workers keep the priority that the run was started with
        # Ray's default is a second, so each round of analyses would import its libraries again.
        "RAY_idle_worker_killing_time_threshold_ms": "60000",
        "CUDA_VISIBLE_DEVICES": ",".join(gpu.id for gpu in gpus),
    }
    stack.callback(ray.shutdown)
    with _environment(inherited), _lean_node(home):
        _init(address="local", include_dashboard=False, num_cpus=resources.cpus or _usable_cores(), num_gpus=len(gpus))
    stack.enter_context(_agents_die_with_us())


def _lean_node(home: str) -> AbstractContextManager[Any]:
    """Changes to how Ray starts a node, none of which `ray.init` offers."""
    from ray._private.node import Node

    return mock.patch.multiple(
        Node,
        # Workers need the user's hub token and cloud credentials, and inherit their home from the raylet. A runtime
        # environment could give it to them too, but doubles the time that each takes to start.
        start_raylet=_environment({"HOME": home})(Node.start_raylet),
        start_monitor=lambda node: None,  # the autoscaler, which has nothing to scale and takes a second to stop
        start_log_monitor=lambda node: None,  # forwards the workers' output, which we do not show
    )


def _init(**options: Any) -> None:
    import ray
    from ray._private import ray_constants

    # Ray's handler would abort the process three seconds after a SIGTERM, while finished work is being stored.
    with mock.patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True):
        ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)


@contextmanager
def _agents_die_with_us() -> Iterator[None]:
    """If we are killed, Ray's processes die with us, but for two agents that go on calling them for a minute."""
    import psutil
    from ray._private import worker

    node: Any = worker._global_node
    (raylet,) = node.all_processes["raylet"]
    children = psutil.Process(raylet.process.pid).children()
    pids = [str(child.pid) for child in children if "agent" in " ".join(child.cmdline()).lower()]
    # The read fails only when the pipe closes without a line, which is when we are killed.
    command = ["sh", "-c", 'read -r _ || kill -9 "$@"', "sh", *pids]
    watcher = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
    try:
        yield
    finally:
        watcher.communicate(b"\n")


def _usable_cores() -> int:
    """Ray counts a container's quota but not CPU affinity, which is how Slurm and `taskset` give out cores."""
    from ray._private.utils import get_num_cpus

    quota = int(get_num_cpus(override_docker_cpu_warning=True))
    return max(1, min(quota, len(os.sched_getaffinity(0))) if sys.platform == "linux" else quota)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
