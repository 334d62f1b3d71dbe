"""Workers that die, hang or fail, on a real Ray."""

import asyncio
import time

import psutil
import pytest
import ray

from familiar.harness.cluster import Resources
from familiar.harness.items import model_item
from familiar.harness.rows import Generate, Prompt
from familiar.harness.store import Folder, Store
from support.engines import FakeEngine, fake_items, fake_pin, run_pool

pytestmark = pytest.mark.usefixtures("cluster")

TEXTS = [f"prompt {number}" for number in range(40)]


def states(planner, items):
    return [planner.states[item.key] for item in items]


def assert_released(planner, items):
    pids = set(planner.records(items).column("pid")) - {None}
    assert pids
    deadline = time.monotonic() + 30
    while any(map(psutil.pid_exists, pids)) or ray.available_resources().get("CPU") != ray.cluster_resources()["CPU"]:
        assert time.monotonic() < deadline, "a worker is still there"
        time.sleep(0.1)


@pytest.mark.parametrize("order", ["exit once", "hang once", "raise once"])
def test_a_passing_fault_loses_no_item(tmp_path, order):
    texts = [*TEXTS[:30], order, *TEXTS[30:]]
    items = fake_items(fake_pin(), texts)
    planner = run_pool(tmp_path, items, FakeEngine(str(tmp_path)), Resources(address=None, stall_seconds=3))
    assert (tmp_path / order).exists()
    assert planner.records(items).column("length") == [len(text) for text in texts]
    assert_released(planner, items)


def test_items_that_keep_failing_are_isolated_and_named(tmp_path):
    items = fake_items(fake_pin(), ["raise", *TEXTS[:25], "too long", *TEXTS[25:]])
    planner = run_pool(tmp_path, items, FakeEngine())
    assert {failure.label: failure.reason for failure in planner.failures} == {
        "raise": "RuntimeError: an illegal memory access",
        "too long": "'too long' does not fit the context.",
    }
    assert states(planner, items).count("computed") == 40
    assert len(Store(Folder(tmp_path)).index("failures")) == 2
    assert_released(planner, items)


def test_a_worker_that_always_dies_fails_the_model_promptly_and_names_an_item(tmp_path):
    items = fake_items(fake_pin(), 5000)
    planner = run_pool(tmp_path, items, FakeEngine(always="exit"))
    assert set(states(planner, items)) == {"halted"}
    (reason,) = planner.halts
    assert "fake fails on every item tried; the last was capture of 'prompt " in reason
    assert "the worker died" in reason


def test_nan_stops_its_stage_and_nothing_else(tmp_path):
    captures = fake_items(fake_pin(), [*TEXTS[:16], "nan", *TEXTS[16:]])
    answers = [model_item(fake_pin(), Generate(Prompt(text))) for text in TEXTS]
    planner = run_pool(tmp_path, captures + answers, FakeEngine())
    assert states(planner, captures) == ["computed"] * 16 + ["halted"] * 25
    assert set(states(planner, answers)) == {"computed"}
    assert list(planner.halts) == ["fake: capture stopped. 'nan' is not finite at layer 2."]


def test_a_model_that_cannot_load_or_fit_does_not_stop_the_others(tmp_path):
    broken, huge, sound = (
        fake_items(pin, TEXTS) for pin in (fake_pin("unloadable"), fake_pin("huge", 10**13), fake_pin())
    )
    planner = run_pool(tmp_path, broken + huge + sound, FakeEngine())
    assert set(states(planner, sound)) == {"computed"}
    too_large, unloadable = sorted(planner.halts)
    assert too_large.startswith("huge needs about 20490 GiB in bfloat16. There is no GPU")
    assert unloadable == "unloadable did not load: its weights are cut short"


def test_an_interruption_stores_finished_work_and_releases_the_worker(tmp_path):
    async def interrupt_at_the_hang(planner):
        while not (tmp_path / "hang once").exists():
            await asyncio.sleep(0.02)
        return True

    items = fake_items(fake_pin(), [*TEXTS[:32], "hang once"])
    planner = run_pool(tmp_path, items, FakeEngine(str(tmp_path)), alongside=interrupt_at_the_hang)
    assert len(Store(Folder(tmp_path)).index(items[0].table)) == 32
    assert_released(planner, items)


def test_an_item_that_comes_back_with_no_result_and_no_error_fails(tmp_path):
    items = fake_items(fake_pin(), ["skip", *TEXTS])
    assert states(run_pool(tmp_path, items, FakeEngine()), items) == ["failed"] + ["computed"] * len(TEXTS)
