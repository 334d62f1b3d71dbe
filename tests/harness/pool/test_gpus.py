"""Scheduling on logical GPUs, in a process of its own because it needs a Ray that has some."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from familiar.harness.cluster.gpus import Gpu
from familiar.harness.errors import UserError
from familiar.harness.pool.worker import load_on_worker
from support.engines import fake_nvidia_smi, fake_pin

SCRIPT = """
import json, sys, time, ray
from familiar.harness.cluster import Resources, connect
from support.engines import FakeEngine, fake_items, fake_pin, run_pool

def run(name, work, **limits):
    items = [item for pin, count in work for item in fake_items(pin, count)]
    planner = run_pool(f"{sys.argv[1]}/{name}", items, FakeEngine(batch_seconds=0.1), Resources(None, **limits))
    return planner.records(items).frame("model", "pid", "gpus", "began", "ended").to_dict("list")

with connect(Resources(None)):
    found = {
        "in turn": run("a", [(fake_pin("first"), 32), (fake_pin("second"), 32)], gpus=1),
        "mixed": run("b", [(fake_pin("wide", 14 * 10**9), 32), (fake_pin("long"), 1600)]),
    }
    deadline = time.monotonic() + 30
    while ray.available_resources().get("GPU") != 3 and time.monotonic() < deadline:
        time.sleep(0.1)
    print(json.dumps({**found, "free": ray.available_resources().get("GPU")}))
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpus")
    idle, busy = (24576, 24000, 0, 8.6), (24576, 3000, 97, 8.6)
    environment = {**os.environ, "PATH": fake_nvidia_smi(folder, [idle, busy, idle, idle])}
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    done = subprocess.run([sys.executable, "-c", SCRIPT, folder], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_two_models_take_turns_on_one_gpu(found):
    spans = pd.DataFrame(found["in turn"]).groupby("model").agg({"began": "min", "ended": "max"}).sort_values("began")
    assert len(spans) == 2 and spans["ended"].iloc[0] < spans["began"].iloc[1]


def test_a_wide_model_gets_two_gpus_which_then_take_replicas_of_the_other(found):
    rows = pd.DataFrame(found["mixed"])
    assert {len(gpus.split(",")) for gpus in rows.query("model == 'wide'")["gpus"]} == {2}
    assert set(rows.query("model == 'long'")["gpus"]) == {"GPU-0000", "GPU-0002", "GPU-0003"}  # never the busy one


def test_every_gpu_is_released(found):
    assert found["free"] == 3


def test_a_worker_whose_torch_cannot_use_its_gpu_does_not_fall_back_to_the_cpu(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr("familiar.harness.pool.worker.visible_gpus", lambda: [Gpu("0")])
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    with pytest.raises(UserError, match="CUDA build"):
        load_on_worker(fake_pin(), 1, 1.0)
