"""The commands of docs/cluster.md, for real: cluster-lab.yaml brings up two hosts over SSH, and they run a study.

Only the worker has a GPU (a logical one), only the head has the run folder, and the model is gated on a hub.
"""

import json
import re
import shutil
import site
import sys
import venv
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from support.hosts import ADDRESSES, HOME, PROJECT, Site, wait_for
from support.hub import TOKEN
from support.judge_server import KEY
from support.studies import write_study

pytestmark = pytest.mark.hosts

HUB = f"""
import json, time
from support.hub import model_hub
with model_hub({{"lab/planted": "planted"}}, ["lab/planted"], ("{ADDRESSES["laptop"]}", 8000)) as hub:
    while True:
        print(json.dumps(hub.downloads), flush=True)
        time.sleep(0.5)
"""
JUDGE = """
import time
from support.judge_server import KEY, Error, JudgeServer, sensibly
with JudgeServer(lambda call: sensibly(call) if call.key == KEY else Error(401)) as server:
    print(server.base_url(), flush=True)
    time.sleep(3600)
"""


def stand_in_for_a_package_index(host):
    """The hosts are offline, so their environments already see this one's libraries. pip installs only familiar."""
    folder = host.home / "familiar-env"
    venv.create(folder, symlinks=True)
    next(folder.glob("lib/*/site-packages")).joinpath("libraries.pth").write_text(site.getsitepackages()[0])
    for file in [
        folder / "bin/activate",
        *(shutil.copy(Path(sys.prefix, "bin", tool), folder / "bin") for tool in ("pip", "ray")),
    ]:
        text = Path(file).read_text()
        Path(file).write_text(
            text.replace(str(folder), f"{HOME}/familiar-env").replace(sys.prefix, f"{HOME}/familiar-env")
        )
    host.export(PIP_NO_INDEX=1, PIP_NO_BUILD_ISOLATION=0, PIP_CONFIG_FILE="/dev/null")  # pip reads this 0 as "none"


def as_a_user_would_edit(text):
    for old, new in {
        "192.0.2.10": ADDRESSES["head"],
        "192.0.2.11, 192.0.2.12": ADDRESSES["first"],
        "YOUR_USER": "root",
        "# ~/.cache/huggingface/token": "~/.cache/huggingface/token",
        "ray start --address": "ray start --num-gpus=1 --address",
    }.items():
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.fixture(scope="module")
def lab(tmp_path_factory, planted):
    with Site(tmp_path_factory.mktemp("site")) as place:
        laptop, head, worker = place.laptop, place.add("head"), place.add("first")
        laptop.run("ssh-keygen -q -t ed25519 -N '' -f .ssh/familiar")
        for host in (head, worker):
            host.accept_ssh((laptop.home / ".ssh/familiar.pub").read_text())
            host.export(HF_ENDPOINT=f"http://{laptop.address}:8000")
            stand_in_for_a_package_index(host)

        shutil.copytree(planted.parent / "planted", laptop.home / "planted")
        (laptop.home / "hub.py").write_text(HUB)
        (head.home / "judge.py").write_text(JUDGE)
        hub, judge = laptop.start("python hub.py"), head.start("python judge.py")
        judge.until(lambda: judge.output.endswith("/v1\n"), "the judge listens")
        write_study(
            laptop.home / "study",
            entities="entities.csv",
            models="lab/planted",
            dtype="float32",
            prompts={"en": {"people": "Where is {entity} from?", "towns": "Where is {entity}?"}},
            experiments=["behaviour"],
            behaviour={"per_decile": 1, "fabricated": 5, "samples": 2, "max_new_tokens": 8},
            judges={"id": "openai/grader", "base_url": judge.output.strip()},
        )
        shutil.copy(planted.parent / "entities.csv", laptop.home / "study")
        (laptop.home / ".cache/huggingface").mkdir(parents=True)
        (laptop.home / ".cache/huggingface/token").write_text(TOKEN)
        (laptop.home / "familiar-keys.env").write_text(f"OPENAI_API_KEY={KEY}\n")
        (laptop.home / "lab.yaml").write_text(as_a_user_would_edit((PROJECT / "cluster-lab.yaml").read_text()))

        def ray(verb, arguments="", status=0):
            return laptop.run(f"cd {PROJECT} && ray {verb} ~/lab.yaml {arguments}", status)

        ray("up", "--yes --disable-usage-stats")
        ray("rsync-up", "~/study/ '~/study/'")
        ray("rsync-up", "~/familiar-keys.env '~/familiar-keys.env'")
        wait_for(lambda: any(worker.disk.glob("tmp/ray/*/logs/raylet.out")), "the head to start the worker")
        yield SimpleNamespace(laptop=laptop, head=head, worker=worker, hub=hub, ray=ray)


@pytest.fixture(scope="module")
def submitted(lab):
    output = lab.ray("submit", "jobs/submit.py -- run study/study.yaml --out runs/first")
    lab.ray("rsync-down", "'~/runs/first/' ~/first/")
    return output


@pytest.fixture(scope="module")
def job(lab, submitted):
    tunnel = lab.laptop.start("ray dashboard ~/lab.yaml")
    tunnel.until(lambda: "8265" in lab.laptop.run("ss --listening --tcp --numeric"), "the port is forwarded")

    def submit(out, status=0):
        return lab.laptop.run(
            "ray job submit --address http://127.0.0.1:8265 --working-dir study -- "
            f"python -m familiar.jobs.submit run study.yaml --out {out}",
            status,
        )

    return submit


def test_ray_submit_runs_the_model_on_the_worker_and_stores_on_the_head(lab, submitted):
    assert f"Loading planted on 1 GPU(s) of {lab.worker.address}." in submitted
    run = json.loads((lab.laptop.home / "first/run.json").read_text())
    assert (run["status"], run["stages"]["generate"]["computed"]) == ("complete", 60)
    verdicts = pd.read_parquet(lab.laptop.home / "first/results/verdicts.parquet")
    assert (
        len(verdicts) == 60 and verdicts["verdict"].notna().all() and {"correct", "refuse"} <= set(verdicts["verdict"])
    )
    assert not list(lab.worker.disk.rglob("*.parquet"))


def test_a_ray_job_gives_the_same_tables(lab, job):
    assert f"Loading planted on 1 GPU(s) of {lab.worker.address}." in job("'~/runs/job'")
    for table in ("answers", "verdicts", "behaviour"):
        first, second = (
            pd.read_parquet(lab.head.home / f"runs/{run}/results/{table}.parquet") for run in ("first", "job")
        )
        pd.testing.assert_frame_equal(first, second)


def test_a_ray_job_refuses_a_run_folder_that_would_be_deleted(job):
    assert "which Ray deletes" in job("runs/lost", status=1)


def test_the_weights_were_downloaded_once_by_the_node_that_ran_them(lab, submitted):
    downloads = json.loads(lab.hub.output.split("\n")[-2])
    assert [client for client, file in downloads if file == "model.safetensors"] == [lab.worker.address]


def test_secrets_are_only_in_the_files_that_they_were_put_in(lab, submitted):
    def holders(secret):
        hosts = (lab.laptop, lab.head, lab.worker)
        files = (file for host in hosts for file in host.disk.rglob("*") if file.is_file() and not file.is_symlink())
        return {str(file.relative_to(lab.head.disk.parent)) for file in files if secret.encode() in file.read_bytes()}

    assert holders(KEY) == {f"{host}/home/familiar-keys.env" for host in ("laptop", "head")}
    assert holders(TOKEN) == {f"{host}/home/.cache/huggingface/token" for host in ("laptop", "head", "first")}


def test_the_hosts_have_no_route_out_and_run_the_copied_source(lab):
    for host in (lab.head, lab.worker):
        assert re.fullmatch(r"10\.77\.0\.0/24 dev eth0 .*\n", host.run("ip route"))
        assert f"{HOME}/familiar-source/harness" in host.run("python -c 'import familiar.harness as h; print(h)'")
