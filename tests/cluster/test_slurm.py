"""familiar.sbatch, with a stand-in for `sbatch`: fetch on the login node, then compute where the hub is gone."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from familiar import jobs
from support.hosts import PROJECT, wait_for
from support.hub import TOKEN, model_hub
from support.judge_server import JudgeServer
from support.studies import small_study, write_study, write_towns

SCRIPT = PROJECT / "familiar.sbatch"


def with_tools(folder, **scripts):
    """An environment in which these shell scripts come first on PATH."""
    (folder / "bin").mkdir()
    for name, script in scripts.items():
        (folder / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / "bin" / name).chmod(0o755)
    path = os.pathsep.join([str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | {"PATH": path, "SLURM_JOB_ID": ""}


def test_it_fetches_and_then_submits_itself_to_run_offline(tmp_path):
    tools = with_tools(tmp_path, sbatch='SLURM_JOB_ID=1 "$@"', familiar='IFS="|"; echo "${HF_HUB_OFFLINE:-0}|$*"')
    tools.pop("HF_HUB_OFFLINE", None)
    calls = subprocess.check_output([SCRIPT, "my study.yaml", "out", "--gpus", "2"], env=tools, text=True)
    assert calls.splitlines() == [
        "0|fetch|my study.yaml|--out|out",
        "1|run|my study.yaml|--out|out|--no-judge|--address|local|--gpus|2",
    ]


def test_nothing_is_submitted_if_the_fetch_fails(tmp_path):
    tools = with_tools(tmp_path, sbatch="echo submitted", familiar="exit 2")
    done = subprocess.run([SCRIPT, "study.yaml", "out"], env=tools, capture_output=True)
    assert (done.returncode, done.stdout) == (2, b"")


@pytest.mark.slow
def test_a_job_runs_from_a_fresh_cache_stops_in_time_and_is_continued_and_judged(tmp_path):
    from support.models import save_tiny_model

    out, environment = tmp_path / "out", with_tools(tmp_path, sbatch="true")
    environment.pop("HF_HUB_CACHE", None)
    warning = signal.Signals["SIG" + re.search(r"#SBATCH --signal=B:(\w+)@", SCRIPT.read_text())[1]]
    with model_hub({"lab/tiny": save_tiny_model(tmp_path / "tiny")}, ["lab/tiny"]) as hub, JudgeServer() as judge:
        keys = small_study(write_towns(tmp_path / "towns.csv"), "lab/tiny")
        study = write_study(tmp_path, **keys, judges={"id": "openai/grader", "base_url": judge.base_url()})
        environment |= {"HF_HOME": str(tmp_path / "fresh"), "HF_ENDPOINT": hub.url}
        subprocess.run([SCRIPT, study, out], env=environment | {"HF_TOKEN": TOKEN}, check=True)
        assert not out.exists()
        hub.models.clear()

        def start_job():
            return subprocess.Popen([SCRIPT, study, out, "--cpus", "1"], env=environment | {"SLURM_JOB_ID": "1"})

        job = start_job()
        wait_for(lambda: any(out.glob("store/capture/**/*.parquet")) or job.poll() is not None, "the first shard")
        job.send_signal(warning)
        assert (job.wait(120), jobs.status(out).state) == (130, "interrupted")
        assert start_job().wait(400) == 0
        assert json.loads((out / "run.json").read_text())["stages"]["capture"]["cached"] > 0
        assert not judge.calls

        subprocess.run(["familiar", "run", study, "--out", out, "--cpus", "1"], env=environment, check=True)
    stages = json.loads((out / "run.json").read_text())["stages"]
    assert stages["capture"]["computed"] == stages["generate"]["computed"] == 0 < len(judge.calls)
    assert pd.read_parquet(out / "results/verdicts.parquet")["verdict"].notna().all()
