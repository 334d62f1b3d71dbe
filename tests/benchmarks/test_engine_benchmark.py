import importlib.util
import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from familiar.harness.rows import Decoding, Generate, Intervention, Prompt
from support.plain import direction

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def checkout(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


@pytest.fixture
def trial(tmp_path):
    (tmp_path / "names.csv").write_text("entity\nAda Lovelace\nAl\nJan z Czarnolasu\nMaria Skłodowska\n", "utf-8")
    return [str(tmp_path), "--random-weights=toy", "--scale=0.003", "--peer-seconds=0", f"--out={tmp_path}/out.json"]


def test_every_cell_runs_and_agrees(tmp_path, trial):
    done = subprocess.run([sys.executable, "-m", "benchmarks", *trial], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "out.json").read_text())
    peers = [cell for cell in results["cells"] if cell["batch"]]
    assert len(peers) == (25 if importlib.util.find_spec("nnsight") else 18)
    assert all(cell["agrees"] for cell in peers)
    assert results["mixing"]["share"] > 0 and results["drift"]["rows"] == 2
    assert "random weights in the shapes of toy" in done.stdout


def test_a_peer_that_disagrees_fails_the_run(trial, monkeypatch, capsys):
    from benchmarks.engine.peers import Transformers

    pad = Transformers.pad
    monkeypatch.setattr(Transformers, "pad", lambda self, rows, side: pad(self, rows, "left"))
    monkeypatch.setitem(sys.modules, "nnsight", None)  # importing it would give every object a `save` method
    monkeypatch.setattr(sys, "argv", ["benchmarks", *trial, "--only", "capture"])
    with pytest.raises(SystemExit, match="1"):
        runpy.run_module("benchmarks", run_name="__main__")
    assert "DISAGREES" in capsys.readouterr().out


def test_the_floor_counts_a_shared_token_once_in_each_block_that_shares_it():
    from benchmarks.engine.floor import Machine, floor_seconds
    from benchmarks.engine.subject import load_subject

    prompt = Prompt("a b c")
    subject = load_subject("", "toy", "float32", [prompt])
    length = len(subject.engine.renderer.render([prompt])[0].ids)
    rows = [Generate(prompt, Decoding(), edits) for edits in ((), (Intervention("add", direction(0, 64), 2),))]
    records = dict(zip(rows, ({"tokens": [7, 8]}, {"tokens": [7, 9]}), strict=True))
    block, keys, head = 4 * 64 * 64 + 3 * 64 * 192, 2 * 64 * 64, 64 * 2048
    below, above, read = length + 3, 2 * (length + 2), 6
    products = (2 * below + above + read) * block + (above - read) * keys + read * head
    assert floor_seconds(subject, Machine(flops=1, bytes_per_second=1e30), records) == 2 * products
    assert floor_seconds(subject, Machine(flops=1e30, bytes_per_second=1), records) == 2 * 4 * (4 * block + head)


@pytest.mark.parametrize(("shape", "billions"), [("qwen3-1.7b", 1.7), ("qwen3-14b", 14.0), ("gemma-4-12b", 11.9)])
def test_the_shapes_have_the_sizes_of_their_names(shape, billions):
    from benchmarks.engine.subject import shape_config

    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(shape_config(shape))
    assert (model.num_parameters() - model.lm_head.weight.numel()) / 1e9 == pytest.approx(billions, abs=0.05)
