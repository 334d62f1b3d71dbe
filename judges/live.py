"""Live calls to judges. One `Dispatcher` makes all of a run's, which is what makes a limit hold for the whole run."""

import asyncio
import math
import random
from collections import defaultdict, deque
from collections.abc import Sequence

from familiar.harness.items import Item
from familiar.judges.cost import Budget, likely_usage, most_usage
from familiar.judges.judge import Judge
from familiar.judges.limits import Signal, Throttle, backoff_seconds, now
from familiar.judges.progress import Progress, stop_message, usage_of
from familiar.judges.providers import CallError, Provider, Reply, connect

HOPELESS_AFTER = 20
"""This many calls in a row that all go wrong mean a fault in the set-up, and not in the items."""
NOTICE_SECONDS = 10.0
UNATTENDED_SECONDS = 5.0
"""No item is started if the driver has not come for results for this long: it may be gone, and they would be lost."""


class _Outbox:
    def __init__(self) -> None:
        self.progress = Progress()
        self.visited_at = -math.inf


class Dispatcher:
    """Runs as a Ray actor. Keys arrive as arguments of `open`, which Ray, unlike a constructor's, does not keep."""

    def __init__(self) -> None:
        self._throttles: dict[str, Throttle] = defaultdict(Throttle)
        self._callers: dict[Judge, _Caller] = {}
        self._outbox = _Outbox()

    async def open(self, judge: Judge, key: str, budget: Budget, proven: bool) -> None:
        """`proven` says that the judge has given a verdict before."""
        throttle = self._throttles[judge.base_url]
        throttle.limit(requests=judge.requests_per_minute, tokens=judge.tokens_per_minute)
        provider = await asyncio.to_thread(connect, judge, key)
        self._callers[judge] = _Caller(provider, throttle, budget, proven, self._outbox)

    async def submit(self, judge: Judge, items: Sequence[Item]) -> None:
        self._outbox.visited_at = now()
        self._callers[judge].submit(items)

    async def drain(self) -> Progress:
        """What has happened since the last time."""
        self._outbox.visited_at = now()
        for caller in self._callers.values():
            caller.admit()
        progress, self._outbox.progress = self._outbox.progress, Progress()
        return progress

    async def close(self, grace_seconds: float) -> Progress:
        """Start no more calls, and give those under way, which are paid for, a moment to come back."""
        await asyncio.gather(*(caller.close(grace_seconds) for caller in self._callers.values()))
        return await self.drain()


class _Caller:
    """One judge's queue, with its retries and its reasons to stop."""

    def __init__(self, provider: Provider, throttle: Throttle, budget: Budget, proven: bool, outbox: _Outbox) -> None:
        self._judge = provider.judge
        self._provider = provider
        self._throttle = throttle
        self._budget = budget
        self._proven = proven
        self._outbox = outbox
        self._queue: deque[Item] = deque()
        self._tasks: dict[asyncio.Task[None], Item] = {}
        self._calling: set[str] = set()
        self._settled = Signal()
        self._stopped: str | None = None
        self._errors_in_a_row = 0
        self._failures = 0
        self._throttled_since = math.inf
        self._noticed_at = -math.inf

    def submit(self, items: Sequence[Item]) -> None:
        self._queue.extend(items)
        self.admit()

    async def close(self, grace_seconds: float) -> None:
        self._stop("the run was interrupted")
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=grace_seconds)
        for task in self._tasks:
            task.cancel()
        await self._provider.close()

    def admit(self) -> None:
        """Items that are backing off count too, so a failing server is not sent the whole queue."""
        if self._stopped and self._queue:
            self._outbox.progress.halted[self._stopped].extend(self._queue)
            self._queue.clear()
        if now() - self._outbox.visited_at > UNATTENDED_SECONDS:
            return
        while self._queue and len(self._tasks) < min(self._judge.max_concurrency, self._throttle.window + 1):
            item = self._queue.popleft()
            task = asyncio.create_task(self._see_through(item))
            self._tasks[task] = item
            task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        item = self._tasks.pop(task)
        if task.cancelled():
            self._queue.append(item)  # only a stop cancels, so it is reported as halted
        elif error := task.exception():
            self._fail(item, self._provider.clean(f"{type(error).__name__}: {error}"))
        self.admit()

    def _stop(self, reason: str) -> None:
        self._stopped = self._stopped or stop_message(self._judge, reason)
        for task, item in self._tasks.items():
            if item.key not in self._calling and task is not asyncio.current_task():
                task.cancel()
        self.admit()

    async def _see_through(self, item: Item) -> None:
        attempts = 0
        while not self._stopped:
            try:
                reply, seconds = await self._call(item)
            except CallError as error:
                attempts += error.kind != "throttled"
                if error.kind == "fatal":
                    self._stop(error.message)
                elif error.kind == "rejected" or attempts >= self._judge.attempts:
                    return self._fail(item, error.message)
                elif error.kind != "throttled" and not self._stopped:
                    await asyncio.sleep(backoff_seconds(attempts) * random.uniform(0.75, 1.25))
            else:
                problem = self._outbox.progress.settle(item, reply, seconds=seconds)
                self._proven |= problem is None
                return self._count_failure(problem) if problem else None
        self._queue.append(item)
        return None

    async def _call(self, item: Item) -> tuple[Reply, float]:
        likely, most = likely_usage(item.work), most_usage(self._judge, item.work)
        while objection := self._budget.objection(most):
            if not self._budget.held.calls:
                raise CallError("fatal", objection)
            await self._settled.wait()
        self._budget.hold(most)
        try:
            sent_at = await self._throttle.enter(likely.tokens)
            self._calling.add(item.key)
            try:
                reply = await self._provider.ask(item.work)
                self._replied(item, reply, likely.tokens, now() - sent_at)
                return reply, now() - sent_at
            except CallError as error:
                self._went_wrong(item, error, sent_at)
                raise
            finally:
                self._calling.discard(item.key)
                self._throttle.leave()
        finally:
            self._budget.release(most)
            self._settled.send()

    def _replied(self, item: Item, reply: Reply, estimated_tokens: int, seconds: float) -> None:
        usage = usage_of(item, reply)
        self._budget.charge(usage, batch=False)
        self._errors_in_a_row, self._throttled_since = 0, math.inf
        self._throttle.replied(
            extra_tokens=usage.tokens - estimated_tokens,
            stated=self._provider.stated_limits,
            promptly=seconds < self._judge.timeout_seconds / 4,
        )

    def _went_wrong(self, item: Item, error: CallError, sent_at: float) -> None:
        self._errors_in_a_row += error.kind in ("overloaded", "transient")
        if error.reached_server:
            self._budget.charge(likely_usage(item.work), batch=False)
            self._outbox.progress.note_waste(item, likely_usage(item.work))
        backoff = self._throttle.objected(sent_at) if error.kind in ("throttled", "overloaded") else 0.0
        pause = error.retry_after or (backoff if error.kind == "throttled" else 0.0)
        if pause:
            self._throttled_since = min(self._throttled_since, now())
            if now() + pause - self._throttled_since > self._judge.max_wait_seconds:
                return self._stop(
                    f"the server keeps it waiting for more than {self._judge.max_wait_seconds:g} s, as when a daily "
                    f"quota is spent ({error.message}). Wait, or raise `max_wait_seconds`"
                )
            self._throttle.pause(pause)
        if error.kind not in ("fatal", "rejected") and now() - self._noticed_at > NOTICE_SECONDS:
            self._noticed_at = now()
            plan = f"waiting {pause:.1f} s" if pause else "trying again"
            self._outbox.progress.notices.append(f"{self._judge.name}: {error.message}; {plan}.")
        return None

    def _fail(self, item: Item, reason: str) -> None:
        self._outbox.progress.fail(item, reason)
        self._count_failure(reason)

    def _count_failure(self, reason: str) -> None:
        """A judge that has given verdicts before is not stopped for bad replies: those may be all that is left."""
        self._failures += 1
        if self._queue and self._errors_in_a_row >= HOPELESS_AFTER:
            self._stop(f"its last {self._errors_in_a_row} calls failed ({reason}). Check the server")
        elif self._queue and not self._proven and self._failures >= HOPELESS_AFTER:
            self._stop(f"none of its first {self._failures} calls gave a verdict ({reason}). Check its settings")
