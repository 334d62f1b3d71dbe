"""Running judge items through the real planner, pool and store, without a study around them."""

import asyncio
import contextlib
from pathlib import Path

import pyarrow.parquet as pq

from familiar.harness.errors import Incomplete
from familiar.harness.refusals import DEFAULT_MARKERS
from familiar.harness.store import Folder, Store
from familiar.jobs.planner import Planner
from familiar.judges import Case, JudgePool, Rubrics, judge_item
from familiar.judges.cost import Budget
from familiar.judges.judge import read_key
from familiar.judges.live import Dispatcher

RUBRIC = Rubrics().answers


def city_items(judge, count, rubric=RUBRIC):
    """Answers about City 0, City 1 and so on. Those with an even number are right."""
    cases = [
        Case("answers", f"Where is City {n}?", (f"In {'Chile' if n % 2 else 'Peru'}.",), f"City {n}", ("Peru",))
        for n in range(count)
    ]
    return [judge_item(judge, case, rubric, DEFAULT_MARKERS) for case in cases]


def city_number(call):
    return int(call.case["subject"].split()[1])


def right_verdicts(count):
    return ["incorrect" if number % 2 else "correct" for number in range(count)]


class DispatcherHere:
    """The dispatcher in this process instead of a Ray actor, which would take seconds to start for each test."""

    def __init__(self, outcomes, store):
        self.outcomes, self.store, self.items = outcomes, store, []

    def submit(self, items):
        self.items += items

    async def serve(self):
        dispatcher = Dispatcher()
        await asyncio.sleep(0)
        judges = list(dict.fromkeys(item.owner for item in self.items))
        try:
            for judge in judges:
                proven = bool(self.store.index(judge.table))
                await dispatcher.open(judge, read_key(judge), Budget(judge, self.store), proven)
            for judge in judges:
                await dispatcher.submit(judge, [item for item in self.items if item.owner == judge])
            while True:
                await asyncio.sleep(0.05)
                await (await dispatcher.drain()).report(self.outcomes, self.store)
        finally:
            await dispatcher.close(0)


def judge_items(folder, items, until=None, pool_class=JudgePool):
    """One invocation, which is interrupted as soon as `until(planner)` holds. Returns its planner."""

    async def wait(planner):
        with contextlib.suppress(Incomplete):
            async for _ in planner.arrivals(items):
                pass

    async def watch(planner):
        while not (until and until(planner)):
            await asyncio.sleep(0.01)

    async def run():
        planner = Planner(Store(Folder(folder)), lambda item: True)
        pool = pool_class(planner, planner.store)
        planner.submit = pool.submit
        tasks = [asyncio.create_task(step) for step in (pool.serve(), wait(planner), watch(planner))]
        done, _ = await asyncio.wait(tasks, timeout=300, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        assert done, "the pool hung"
        for task in done:
            task.result()
        return planner

    return asyncio.run(run())


def stored_verdicts(planner, items):
    return planner.records(items).column("verdict")


def planted_behaviour(folder, **settings):
    """A small behaviour study of the planted model in `folder`."""
    return {
        "entities": str(folder / "entities.csv"),
        "models": str(folder / "planted"),
        "prompts": {"en": {"people": "Where is {entity} from?", "towns": "Where is {entity}?"}},
        "experiments": "behaviour",
        "behaviour": {"per_decile": 1, "fabricated": 2, "samples": 3, "max_new_tokens": 8} | settings,
    }


def files_holding(text, *folders):
    """Parquet files are searched by their cells too, since they are compressed."""

    def holds(path):
        cells = str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else ""
        return text in cells or text.encode() in path.read_bytes()

    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return list(filter(holds, files))
