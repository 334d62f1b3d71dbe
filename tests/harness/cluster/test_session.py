import ipaddress
import os
from pathlib import Path

import psutil
import pytest
import ray

from familiar.harness.cluster import Resources
from familiar.harness.cluster.gpus import choose_gpus
from familiar.harness.errors import UserError
from support.engines import fake_nvidia_smi

IDLE, FULLER, BUSY, OLD = (81920, 81000, 0, 9.0), (81920, 70000, 0, 9.0), (81920, 9000, 99, 9.0), (16384, 16000, 0, 7.5)


def is_loopback(address):
    return ipaddress.ip_address(address.ip.removeprefix("::ffff:")).is_loopback


def ray_processes():
    return [child for child in psutil.Process().children(recursive=True) if "ray" in " ".join(child.cmdline())]


def test_a_private_ray_listens_and_talks_only_on_loopback(cluster):
    ray.get(ray.remote(lambda: None).remote())
    sockets = [socket for process in ray_processes() for socket in process.net_connections("inet")]
    assert sum(socket.status == "LISTEN" for socket in sockets) >= 3
    assert all(is_loopback(address) for socket in sockets for address in (socket.laddr, socket.raddr) if address)


def test_rays_head_has_the_home_and_settings_that_stop_its_probes(cluster):
    (head,) = (process for process in ray_processes() if "dashboard/dashboard.py" in " ".join(process.cmdline()))
    environment = head.environ()
    assert Path(environment["HOME"], "ray_bootstrap_config.yaml").read_text() == "{}"
    assert (environment["RAY_USAGE_STATS_ENABLED"], environment["RAY_USAGE_STATS_REPORT_URL"]) == ("0", "")


def test_workers_and_the_driver_keep_the_users_home(cluster):
    assert "familiar-" not in os.environ["HOME"]
    assert ray.get(ray.remote(lambda: os.environ["HOME"]).remote()) == os.environ["HOME"]


def test_a_private_ray_runs_no_autoscaler_and_no_log_monitor(cluster):
    commands = " ".join(word for process in ray_processes() for word in process.cmdline())
    assert "gcs_server" in commands and "monitor.py" not in commands


@pytest.mark.parametrize(
    ("gpus", "visible", "most", "chosen"),
    [
        ([FULLER, BUSY, IDLE], None, None, ["GPU-0002", "GPU-0000"]),
        ([FULLER, BUSY, IDLE], None, 1, ["GPU-0002"]),
        ([FULLER, BUSY, IDLE], None, 0, []),
        ([FULLER, BUSY, IDLE], "0,1", None, ["0"]),
        ([FULLER, BUSY, IDLE], "1", None, ["1"]),
        ([FULLER, BUSY, IDLE], "", None, []),
        ([FULLER, BUSY, IDLE], "-1", None, []),
        ([("[N/A]", "[N/A]", "[N/A]", 9.0)], "MIG-abc", None, ["MIG-abc"]),
    ],
)
def test_choice_of_gpus(tmp_path, monkeypatch, gpus, visible, most, chosen):
    monkeypatch.setenv("PATH", fake_nvidia_smi(tmp_path, gpus))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.id for gpu in choose_gpus(most)] == chosen


def test_busy_gpus_are_left_alone_and_old_ones_have_no_bfloat16(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", fake_nvidia_smi(tmp_path, [IDLE, OLD]))
    assert [gpu.bfloat16 for gpu in choose_gpus(None)] == [True, False]
    fake_nvidia_smi(tmp_path, [BUSY, BUSY])
    with pytest.raises(UserError, match="in use by another program"):
        choose_gpus(None)


@pytest.mark.parametrize("limit", [{"gpus": -1}, {"cpus": 0}, {"workers": 0}, {"gpu_memory": 80}])
def test_bad_limits_are_refused(limit):
    with pytest.raises(UserError, match=next(iter(limit))):
        Resources(**limit)
