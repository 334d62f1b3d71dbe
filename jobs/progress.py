"""Progress on stderr: bars on a terminal, and a plain line now and then anywhere else."""

import asyncio
import datetime
import logging
import sys
import time
from collections import deque

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from familiar.jobs.planner import Planner, Tally

log = logging.getLogger(__name__)

_LINE_SECONDS = 10.0
_RATE_SECONDS = 60.0


class _Meter:
    """A stage's rate over the last minute in which it had work."""

    def __init__(self) -> None:
        self._marks: deque[tuple[float, int]] = deque([(0.0, 0)])

    def describe(self, tally: Tally) -> tuple[int, int, str]:
        pending, settled = tally.counts["pending"], tally.counts["computed"] + tally.counts["failed"]
        if tally.seconds > self._marks[-1][0]:
            self._marks.append((tally.seconds, settled))
        while len(self._marks) > 2 and self._marks[1][0] < tally.seconds - _RATE_SECONDS:
            self._marks.popleft()
        seconds, count = tally.seconds - self._marks[0][0], settled - self._marks[0][1]
        words = f"{settled:,}/{settled + pending:,}"
        if count and seconds:
            words += f", {count / seconds:,.1f}/s"
            words += f", {datetime.timedelta(seconds=round(pending * seconds / count))} left" if pending else ""
        words += f", {tally.counts['failed']:,} failed" if tally.counts["failed"] else ""
        return settled, settled + pending, words


async def show_progress(planner: Planner) -> None:
    """Runs until cancelled. It is silent unless the `familiar` logger is set to INFO, as the command line sets it."""
    if not log.isEnabledFor(logging.INFO):
        return
    meters: dict[str, _Meter] = {}
    rows: dict[str, TaskID] = {}
    columns = TextColumn("{task.description:<9}"), BarColumn(), TextColumn("{task.fields[words]}")
    terminal, last_line = sys.stderr.isatty(), time.monotonic()
    bars = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    try:
        if terminal:
            bars.start()
        while True:
            lines = []
            for stage, tally in planner.tallies.items():
                done, total, words = meters.setdefault(stage, _Meter()).describe(tally)
                if total and stage not in rows:
                    rows[stage] = bars.add_task(stage, words=words)
                if total:
                    bars.update(rows[stage], completed=done, total=total, words=words)
                    lines += [f"{stage} {words}"] if done < total else []
            if not terminal and lines and time.monotonic() - last_line > _LINE_SECONDS:
                log.info("%s", "; ".join(lines))
                last_line = time.monotonic()
            await asyncio.sleep(0.5)
    finally:
        if terminal:
            bars.stop()
