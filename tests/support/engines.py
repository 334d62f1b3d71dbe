"""A stand-in for a model on a GPU: it takes a fixed time per batch, and misbehaves when told to."""

import asyncio
import os
import time
from dataclasses import dataclass
from pathlib import Path

from familiar.harness.cluster import Resources
from familiar.harness.cluster.nodes import Survey
from familiar.harness.errors import Incomplete, NonFiniteError, UserError
from familiar.harness.items import model_item
from familiar.harness.pins import Checkpoint, ModelPin
from familiar.harness.pool import ModelPool
from familiar.harness.rows import Capture, Prompt
from familiar.harness.store import Folder, Store
from familiar.jobs.planner import Planner


@dataclass
class FakeEngine:
    """Its own loader. A prompt such as `exit`, `raise`, `hang`, `nan` or `too long` does that; with `once` after it,
    only the first time, which a file in `scratch` remembers."""

    scratch: str = ""
    batch: int = 16
    batch_seconds: float = 0.0
    always: str = ""
    fast = True

    def __call__(self, pin, threads, gpu_memory):
        if pin.name == "unloadable":
            raise UserError("its weights are cut short")
        self.model = pin.name
        return self

    def run(self, rows):
        for start in range(0, len(rows), self.batch):
            began = time.time()
            batch = list(enumerate(rows[start : start + self.batch], start))
            for _, row in batch:
                self._misbehave(self.always or row.prompt.text)
            time.sleep(self.batch_seconds)
            where = {"pid": os.getpid(), "gpus": os.environ.get("CUDA_VISIBLE_DEVICES", ""), "model": self.model}
            for index, row in batch:
                if row.prompt.text != "skip":
                    yield index, {"length": len(row.prompt.text), **where, "began": began, "ended": time.time()}

    def _misbehave(self, order):
        if order.endswith(" once"):
            if Path(self.scratch, order).exists():
                return
            Path(self.scratch, order).touch()
        match order.removesuffix(" once"):
            case "exit":
                os._exit(1)
            case "raise":
                raise RuntimeError("an illegal memory access")
            case "hang":
                time.sleep(3600)
            case "nan":
                raise NonFiniteError("'nan' is not finite at layer 2.")
            case "too long":
                raise UserError("'too long' does not fit the context.")


def fake_pin(name="fake", parameters=10**6, gpus=None):
    return ModelPin(name, Checkpoint(name, name), "bfloat16", 2, 8, 2, parameters, "fake", 0.001, gpus=gpus)


def fake_items(pin, texts):
    texts = [f"prompt {number}" for number in range(texts)] if isinstance(texts, int) else texts
    return [model_item(pin, Capture(Prompt(text))) for text in texts]


def run_pool(folder, items, engine, resources=None, seconds=120, alongside=None):
    """Put items through a model pool on the Ray that is up. `alongside(planner)` is a coroutine run meanwhile; if it
    returns True, the pool is interrupted there."""
    resources = resources or Resources(address=None)
    planner = Planner(Store(Folder(folder)), lambda item: True)

    async def settle():
        try:
            async for _ in planner.arrivals(items):
                pass
        except Incomplete:
            pass

    async def main():
        survey = Survey(resources)
        pool = ModelPool(planner, survey, resources, loader=engine)
        planner.submit = pool.submit
        async with asyncio.timeout(seconds), asyncio.TaskGroup() as group:
            tasks = [group.create_task(step) for step in (survey.serve(), pool.serve(), settle())]
            if not (alongside and await alongside(planner)):
                await tasks[-1]
            for task in tasks:
                task.cancel()

    asyncio.run(main())
    return planner


def fake_nvidia_smi(folder, gpus):
    """A folder to put on PATH, in which `nvidia-smi` lists GPUs given as (total MiB, free MiB, % busy, capability)."""
    lines = [f"{index}, GPU-{index:04}, {', '.join(map(str, gpu))}" for index, gpu in enumerate(gpus)]
    tool = Path(folder, "bin", "nvidia-smi")
    tool.parent.mkdir(parents=True, exist_ok=True)
    tool.write_text("#!/bin/sh\ncat <<END\n" + "\n".join(lines) + "\nEND\n")
    tool.chmod(0o755)
    return f"{tool.parent}{os.pathsep}{os.environ['PATH']}"
