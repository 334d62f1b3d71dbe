"""`familiar` as its own process: exit codes, signals, and a hub that refuses or is gone."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import psutil
import pytest
from huggingface_hub._tree_cache import TreeCacheEntry, write_tree_cache

from familiar import jobs
from support.studies import assert_same_results, write_study

FAMILIAR = Path(sys.executable).with_name("familiar")
COMMIT = "1" * 40


def start(*words, **environment):
    command = [FAMILIAR, *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | environment, text=True, **pipes)


def call(*words, **environment):
    process = start(*words, **environment)
    stdout, stderr = process.communicate(timeout=400)
    return process.returncode, stdout, stderr


def stop_at_first_shard(process, out, how):
    """Returns the exit status and stderr, once every process that the run started is gone."""
    deadline = time.monotonic() + 400
    while not any((out / "store" / "capture").rglob("*.parquet")):
        assert process.poll() is None and time.monotonic() < deadline, process.communicate(timeout=1)
        time.sleep(0.005)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(how)
    _, stderr = process.communicate(timeout=120)
    _, left = psutil.wait_procs(children, timeout=30)
    assert children and not [child for child in left if child.status() != psutil.STATUS_ZOMBIE]
    return process.returncode, stderr


@pytest.fixture
def refusing_hub(tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hub")}
        server.shutdown()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"models": "lab/gated"}, "lab/gated is gated. Accept its terms"),
        ({"models": "lab/typo"}, "lab/typo is neither a folder nor a model on the hub"),
        ({"entities": "absent.csv"}, "absent.csv"),
        ({"experiment": "gradation"}, "Did you mean 'experiments'?"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(clean_run, tmp_path, refusing_hub, edit, message):
    study = write_study(tmp_path, **clean_run.keys | edit)
    status, stdout, stderr = call("run", study, "--out", tmp_path / "out", **refusing_hub)
    assert (status, stdout) == (2, "") and message in stderr and len(stderr.splitlines()) == 1
    assert not (tmp_path / "out").exists()


def test_status_and_report_on_an_incomplete_folder(clean_run, run_copy):
    shutil.rmtree(run_copy / "store" / "generate")
    assert "generate tiny 0 24 0" in " ".join(call("status", run_copy)[1].split())
    status, _, stderr = call("report", run_copy)
    assert status == 1 and "behaviour has no result for tiny" in stderr and f"--out {run_copy}" in stderr


def test_sigkill_then_a_resume_with_other_workers_and_no_hub(clean_run, tmp_path):
    repository, out = tmp_path / "hub" / "models--lab--tiny", tmp_path / "out"
    snapshot = shutil.copytree(clean_run.keys["models"][0], repository / "snapshots" / COMMIT)
    listing = {file.name: TreeCacheEntry(file.stat().st_size, blob_id="0") for file in snapshot.iterdir()}
    write_tree_cache(str(repository), COMMIT, listing)  # as a download leaves it
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    study = write_study(tmp_path, **clean_run.keys | {"models": "lab/tiny"})
    with socket.socket() as deaf:  # bound, so that it is nobody else's, and not listening
        deaf.bind(("127.0.0.1", 0))
        hub = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        stop_at_first_shard(start("run", study, "--out", out, **hub, HF_HUB_OFFLINE="1"), out, signal.SIGKILL)
        done = {row.stage: row.done for row in jobs.status(out).stages}
        assert not (out / "report.html").exists()
        (repository / "refs" / "main").write_text("2" * 40)  # the branch has moved on, and the run must not
        status, stdout, stderr = call("run", study, "--out", out, "--workers", 2, **hub)
    assert status == 0 and "ρ =" in stdout, stderr
    stages = json.loads((out / "run.json").read_text())["stages"]
    assert stages["capture"]["cached"] == done["capture"] > 0 and stages["generate"]["cached"] == done["generate"]
    for stage, count in {"capture": 60, "generate": 24}.items():
        keys = pd.read_parquet(out / "store" / stage, columns=["key"])["key"]
        assert len(keys) == keys.nunique() == count
    assert_same_results(out, clean_run.out)


@pytest.mark.parametrize("how", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_an_interrupted_run_says_how_to_continue_and_leaves_no_process(clean_run, tmp_path, how):
    status, stderr = stop_at_first_shard(start("run", clean_run.study, "--out", tmp_path), tmp_path, how)
    assert status == 130 and "the same command does only the rest" in stderr and "Traceback" not in stderr
    assert jobs.status(tmp_path).state == "interrupted"


@pytest.mark.slow
def test_two_runs_on_one_folder_do_no_harm(clean_run, tmp_path):
    runs = [start("run", clean_run.study, "--out", tmp_path) for _ in range(2)]
    assert [(run.communicate(timeout=400), run.returncode)[1] for run in runs] == [0, 0]
    assert jobs.report(tmp_path).complete
    assert_same_results(tmp_path, clean_run.out)
