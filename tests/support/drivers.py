"""Drivers to run on a test cluster's head. Each prints what it saw as one line of JSON."""

import asyncio
import json
import socket
import time
from contextlib import ExitStack

import ray

from familiar.harness.cluster import Resources, best_dtype, connect
from familiar.harness.store import Folder, Store
from familiar.harness.tasks import task_item
from familiar.jobs.planner import Planner
from familiar.jobs.pools import Pools
from support.engines import FakeEngine, fake_items, fake_pin, run_pool


def read_note(location, number):
    time.sleep(0.5)
    return {"host": socket.gethostname(), "note": Folder(location).read("note").decode()}


def analyse(location):
    """Many short analyses, each of which reads a file of the run folder."""
    Folder(location).write("note", b"the driver's")
    planner = Planner(Store(Folder(location)), lambda item: True)
    items = [task_item(read_note, (location, number), {}, version=1) for number in range(30)]

    async def main(session):
        serving = asyncio.create_task(Pools(planner, Resources("auto"), session).serve())
        async for _ in planner.arrivals(items):
            pass
        serving.cancel()

    with ExitStack() as session:
        asyncio.run(main(session))
    print(json.dumps(planner.records(items).frame("host", "note").to_dict("list")))


def scale(location):
    """Three models on a cluster that has no GPU yet: one fits a GPU, one spans four, and one fits no node."""

    def gpus_by_node():
        return [node["Resources"].get("GPU", 0) for node in ray.nodes() if node["Alive"]]

    resources = Resources("auto", gpus=5)
    with connect(resources):
        seen = {"before": gpus_by_node(), "dtype": best_dtype(resources)}
        work = {fake_pin("narrow"): 1600, fake_pin("wide", gpus=4): 32, fake_pin("too wide", gpus=5): 32}
        items = [item for pin, count in work.items() for item in fake_items(pin, count)]
        planner = run_pool(location, items, FakeEngine(batch_seconds=0.3), resources, seconds=240)
        records = planner.records(items)
        seen["rows"] = records[records.present].frame("model", "pid", "gpus").to_dict("list")
        seen["halts"] = list(planner.halts)
        deadline = time.monotonic() + 90
        while any(gpus_by_node()) and time.monotonic() < deadline:
            time.sleep(0.5)
        print(json.dumps(seen | {"after": gpus_by_node()}))
