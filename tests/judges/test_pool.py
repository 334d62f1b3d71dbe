"""The pool with its Ray actor, and what survives when a process ends."""

import json
import os
import subprocess
import sys
import tempfile
import time

import pandas as pd
import psutil
import pytest

from familiar.judges import Judge, pool
from support.judge_server import KEY
from support.judging import city_items, files_holding, judge_items, planted_behaviour, right_verdicts, stored_verdicts
from support.studies import write_study


def test_a_dead_actor_is_replaced_and_an_interruption_keeps_the_calls_under_way(cluster, server, tmp_path, monkeypatch):
    import ray

    actors, start = [], pool._start_dispatcher
    monkeypatch.setattr(pool, "_start_dispatcher", lambda: actors.append(start()) or actors[-1])
    server.latency = 0.3
    items = city_items(server.judge(), 5)

    def kill_then_interrupt(planner):
        if len(server.calls) == 5 and len(actors) == 1:
            ray.kill(actors[0])
        return len(server.calls) == 10

    planner = judge_items(tmp_path, items, until=kill_then_interrupt)
    assert len(actors) == 2 and stored_verdicts(planner, items) == right_verdicts(5)


def test_gold_needs_no_actor_and_a_missing_key_halts_only_its_judge(server, tmp_path, monkeypatch):
    monkeypatch.delattr(pool, "_start_dispatcher")
    gold, keyless = city_items(Judge(id="gold"), 3), city_items(server.judge(api_key_env="NO_SUCH_KEY"), 3)
    planner = judge_items(tmp_path, gold + keyless)
    assert stored_verdicts(planner, gold) == right_verdicts(3)
    assert "NO_SUCH_KEY is not set" in next(iter(planner.halts)) and not server.calls


@pytest.mark.slow
def test_sigkill_loses_only_the_last_seconds_of_verdicts_and_leaves_no_key(planted, server, tmp_path):
    server.latency = 0.2
    judge = {"id": "anthropic/grader", "base_url": server.base_url("anthropic"), "requests_per_minute": 900}
    study = write_study(tmp_path, **planted_behaviour(planted.parent, per_decile=10, fabricated=20), judges=judge)
    out = tmp_path / "out"
    command = [sys.executable, "-m", "familiar.jobs", "run", study, "--out", out, "--gpus", "0"]
    with tempfile.TemporaryDirectory() as ray_files:  # a short path, for Ray's sockets
        environment = os.environ | {"RAY_TMPDIR": ray_files}
        with subprocess.Popen(command, env=environment) as driver:
            while len(server.calls) < 120:
                assert driver.poll() is None
                time.sleep(0.05)
            children = psutil.Process(driver.pid).children(recursive=True)
            driver.kill()
            killed_at = time.monotonic()
        _, alive = psutil.wait_procs(children, timeout=30)
        for process in alive:
            process.kill()
        before, server.calls = server.calls, []
        subprocess.run(command, env=environment, check=True)
        assert not files_holding(KEY, out, ray_files)
    again = {json.dumps(call.case) for call in server.calls}
    lost = [call.time - killed_at for call in before if json.dumps(call.case) in again]
    print(f"{len(lost)} of {len(before)} calls were repeated, sent {min(lost):.1f} to {max(lost):.1f} s from the kill")
    assert min(lost) > -3 and max(lost) < 3
    assert pd.read_parquet(out / "results/verdicts.parquet")["verdict"].notna().all()
