"""The one operation behind `run`, `judge` and `report`: compute what is missing and allowed, then write results."""

import asyncio
import contextlib
import errno
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from familiar.harness.cluster import Resources
from familiar.harness.errors import Incomplete
from familiar.harness.items import MODEL_STAGES, Item
from familiar.harness.store import DamagedShardError, Folder, Store
from familiar.jobs.interruption import run_interruptibly
from familiar.jobs.inventory import write_wanted
from familiar.jobs.manifest import Manifest
from familiar.jobs.planner import Planner
from familiar.jobs.pools import Pools
from familiar.jobs.progress import show_progress
from familiar.jobs.results import Outcome, write_results, write_run
from familiar.jobs.sweep import Sweep

log = logging.getLogger(__name__)

_REPAIRS = 3


def costs_nothing(item: Item) -> bool:
    """True of what `report` may compute: no model, and no call to a judge."""
    return item.stage not in MODEL_STAGES and not item.calls_judge


def execute(
    folder: Folder,
    manifest: Manifest,
    allowed: Callable[[Item], bool] = lambda item: True,
    resources: Resources | None = None,
) -> Outcome:
    """Without `resources`, Ray starts here and takes no GPU."""
    return run_interruptibly(_execute(folder, manifest, allowed, resources or Resources(gpus=0)))


def dry_sweep(folder: Folder, manifest: Manifest) -> Sweep:
    """Ask for everything that can be named from the store as it is. Nothing is computed or written."""
    sweep = Sweep(manifest, Planner(Store(folder)))
    run_interruptibly(sweep.run())
    return sweep


async def _execute(
    folder: Folder, manifest: Manifest, allowed: Callable[[Item], bool], resources: Resources
) -> Outcome:
    store = Store(folder)
    planners: list[Planner] = []
    try:
        write_run(folder, manifest, _stages(planners), "running")
        with ExitStack() as session:
            for _ in range(1 + _REPAIRS):
                planners.append(Planner(store, allowed))
                sweep = Sweep(manifest, planners[-1])
                try:
                    await _serve(sweep, Pools(sweep.planner, resources, session))
                except DamagedShardError as error:  # found by a pool, as when a judge adds up what it has spent
                    store.damaged.add(str(error))
                    sweep.unfinished["The run", ""] = f"{error} is damaged"
                if not (store.discard_damaged() and sweep.unfinished):
                    break
        return write_results(folder, sweep, _stages(planners))
    except BaseException as error:
        with contextlib.suppress(OSError):
            write_run(folder, manifest, _stages(planners), "interrupted")
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise Incomplete(f"The disk that holds {folder} is full.") from error
        if isinstance(error, OSError) and not folder.local:
            raise Incomplete(f"Reading or writing {folder} failed ({error}).") from error
        raise


async def _serve(sweep: Sweep, pools: Pools) -> None:
    """Run the sweep with its pools. If a pool fails, or this is cancelled, all of them flush and stop."""
    main, serving = asyncio.create_task(sweep.run()), asyncio.create_task(pools.serve())
    recording = asyncio.create_task(_record_wanted(sweep))
    tasks = [main, serving, recording, asyncio.create_task(show_progress(sweep.planner))]
    try:
        done, _ = await asyncio.wait([main, serving, recording], return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            if error := task.exception():
                while isinstance(error, BaseExceptionGroup):
                    error = error.exceptions[0]
                raise error
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    _write_wanted(sweep)


async def _record_wanted(sweep: Sweep) -> None:
    recorded = 0
    while True:
        await asyncio.sleep(0.5 + recorded / 20_000)
        if len(sweep.planner.items) > recorded:
            recorded = len(sweep.planner.items)
            _write_wanted(sweep)


def _write_wanted(sweep: Sweep) -> None:
    write_wanted(sweep.planner.store.folder, list(sweep.planner.items.values()), sweep.still_to_name())


def _stages(planners: list[Planner]) -> dict[str, Any]:
    """An item computed before a repair is not counted as cached after it."""
    counts: dict[str, Counter[str]] = {stage: Counter() for stage in ("capture", "generate", "judge")}
    computed = {key for planner in planners for key, state in planner.states.items() if state == "computed"}
    for planner in planners[-1:]:
        for key, state in planner.states.items():
            counts.setdefault(planner.items[key].stage, Counter())["computed" if key in computed else state] += 1
    return {
        stage: {
            "computed": count["computed"],
            "cached": count["cached"],
            "failed": count["failed"],
            "missing": count["pending"] + count["halted"] + count["withheld"],
            "seconds": round(sum(p.tallies[stage].seconds for p in planners if stage in p.tallies), 3),
        }
        for stage, count in counts.items()
    }
