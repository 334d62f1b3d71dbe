"""The cluster files, and the script that they are used with."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest import mock

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from familiar import jobs
from familiar.harness.cluster.autoscaler import _read_on_head, launchable
from familiar.harness.errors import UserError

PROJECT = Path(__file__).parents[2]


def read(name):
    return yaml.safe_load((PROJECT / name).read_text())


@pytest.fixture(params=["cluster.yaml", "cluster-lab.yaml"])
def config(request):
    return prepare_config(read(request.param))


def test_ray_accepts_the_file(config):
    validate_config(config)
    with pytest.raises(Exception, match="max_worker"):
        validate_config(config | {"max_worker": 1})


def test_the_head_reports_nothing_and_keeps_its_dashboard_on_loopback(config):
    words = set(config["head_start_ray_commands"][-1].split())
    assert {"RAY_USAGE_STATS_ENABLED=0", "RAY_USAGE_STATS_REPORT_URL=", "--dashboard-host=127.0.0.1"} <= words


def test_the_whole_package_is_copied(config):
    settings = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    needed = {"pyproject.toml", settings["project"]["readme"], *settings["tool"]["setuptools"]["package-dir"].values()}
    assert config["file_mounts"] == {f"~/familiar-source/{name}": f"./{name}" for name in needed}


def test_the_gpu_nodes_to_come_are_read_from_this_clusters_autoscaler(tmp_path):
    config = prepare_config(read("cluster.yaml"))
    assert not any(kind["min_workers"] for kind in config["available_node_types"].values())
    (tmp_path / "bootstrap.yaml").write_text(json.dumps(config))
    monitor = [sys.executable, "-c", "input()", "--autoscaling-config=bootstrap.yaml", "--gcs-address=127.0.0.1:7"]
    with subprocess.Popen(monitor, cwd=tmp_path, stdin=subprocess.PIPE) as process:
        ours, another = _read_on_head("7"), _read_on_head("77")
        process.communicate(b"\n")
    assert ([shape["GPU"] for shape in ours], another) == ([1, 4], [])


def test_a_private_ray_can_gain_no_node(cluster):
    assert launchable() == []


@pytest.mark.parametrize(
    "keys", ["JUDGE_KEY=a$b#c\n", '\ufeffexport JUDGE_KEY="a$b#c"\r\n', "# mine\n\nJUDGE_KEY = 'a$b#c'", None]
)
def test_the_script_alone_joins_its_cluster_with_the_keys(tmp_path, keys):
    if keys:
        (tmp_path / "familiar-keys.env").write_bytes(keys.encode())
    seen = {}
    with (
        mock.patch.dict(os.environ, {"HOME": str(tmp_path)}, clear=True),
        mock.patch("familiar.jobs.cli.main", lambda: seen.update(os.environ)),
    ):
        runpy.run_path(shutil.copy(PROJECT / "jobs/submit.py", tmp_path), run_name="__main__")
    assert (seen["RAY_ADDRESS"], seen.get("JUDGE_KEY")) == ("auto", keys and "a$b#c")


def test_a_run_folder_in_a_jobs_temporary_copy_is_refused(tmp_path):
    with pytest.raises(UserError, match="which Ray deletes"):
        jobs.run("quickstart", tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1f/runs/first")
