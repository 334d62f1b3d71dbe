"""Nodes that have disks of their own, die, and join. The GPUs are logical, so the models run on their nodes' CPUs."""

import json
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest

from support.hosts import ADDRESSES, SHARED, Site, drive
from support.studies import assert_same_results, write_study

pytestmark = pytest.mark.hosts

STUDY = {
    "entities": "entities.csv",
    "models": "./planted",
    "dtype": "float32",
    "prompts": {"en": {"people": "Where is {entity} from?", "towns": "Where is {entity}?"}},
    "experiments": ["steering"],
    "statistics": {"permutations": 19},
    "steering": {
        "familiarity": {"doses": [-1.5, -1, 1, 1.5], "controls": [1]},
        "refusal": {"doses": [-1, 1], "sampled": []},
        "random_directions": 1,
        "steered": 20,
        "max_new_tokens": 8,
    },
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory, planted):
    """The head and `second` share a folder and have no GPU. `first` has a GPU, and its own folder at that path."""
    with Site(tmp_path_factory.mktemp("site")) as site:

        def start(name, options=f"--address={ADDRESSES['head']}:6379", gpus=0, shares=False):
            host = site.add(name, shares)
            shutil.copytree(planted.parent / "planted", host.home / "planted")
            host.export(RAY_AUTH_TOKEN="0" * 64)
            host.run(f"ray start {options} --node-ip-address={host.address} --num-cpus=1 --num-gpus={gpus}")
            return host

        head = start("head", "--head --include-dashboard=false", shares=True)
        shutil.copy(planted.parent / "entities.csv", head.home)
        write_study(head.home, **STUDY)
        first = start("first", gpus=1)
        start("second", shares=True)
        yield SimpleNamespace(head=head, first=first, shared=site.shared, start=start)


def submit(lab, out, study="study.yaml"):
    return lab.head.start(f"python -m familiar.jobs.submit run {study} --out {out}")


@pytest.fixture(scope="module")
def clean(lab):
    return submit(lab, f"{SHARED}/clean").finish()


def test_every_shard_reaches_a_folder_that_the_models_node_cannot_see(lab, clean):
    assert f"Loading planted on 1 GPU(s) of {lab.first.address}." in clean
    stages = json.loads((lab.shared / "clean/run.json").read_text())["stages"]
    for stage in ("capture", "generate"):
        assert (
            len(pd.read_parquet(lab.shared / "clean/store" / stage, columns=["key"])) == stages[stage]["computed"] > 0
        )
    assert not list((lab.first.disk / "shared").iterdir())


def test_analysis_spreads_to_the_nodes_that_share_the_folder_and_no_others(lab):
    (lab.first.disk / "shared/notes").mkdir()
    (lab.first.disk / "shared/notes/note").write_text("another run's")
    seen = drive(lab.head, "analyse", f"{SHARED}/notes")
    assert (set(seen["host"]), set(seen["note"])) == ({"head", "second"}, {"the driver's"})


def test_the_cluster_does_not_record_the_command_line(lab, clean):
    script = "import ray; ray.init('auto'); print([job['Entrypoint'] for job in ray._private.state.jobs()])"
    recorded = lab.head.run(f'python -c "{script}"')
    assert "'familiar'" in recorded and "--out" not in recorded


def test_a_request_that_can_never_be_met_fails_with_its_reason(lab):
    wide = {"entities": "../entities.csv", "models": {"id": "../planted", "gpus": 4}}
    write_study(lab.head.home / "wide", **STUDY | wide)
    output = submit(lab, "wide/out", "wide/study.yaml").finish(status=1)
    assert "planted is set to span 4 GPUs on one node, and the best node has 1." in output


def test_a_node_dies_mid_sweep_another_joins_and_the_tables_are_a_clean_runs(lab, clean):
    out = lab.shared / "rough"
    run = submit(lab, f"{SHARED}/rough")
    run.until(lambda: any(out.glob("store/generate/**/*.parquet")), "the first answers")
    lab.first.power_off()
    done_by_then = len(pd.read_parquet(out / "store/generate", columns=["key"]))
    third = lab.start("third", gpus=1)
    output = run.finish()
    assert "the worker died" in output or f"The node {lab.first.address} has left" in output  # whichever Ray sees first
    assert f"Loading planted on 1 GPU(s) of {third.address}." in output
    keys = pd.read_parquet(out / "store/generate", columns=["key"])["key"]
    assert 0 < done_by_then < len(keys) == keys.nunique()
    assert_same_results(out, lab.shared / "clean")
