"""What has become of a judge's items, and how that reaches the store."""

import asyncio
import logging
import uuid
from collections import defaultdict
from collections.abc import Coroutine
from dataclasses import asdict, dataclass, field
from typing import Any

from familiar.harness.items import Failure, Item, Outcomes
from familiar.harness.rows import Record
from familiar.harness.store import Store, encode
from familiar.judges.cases import UnusableReply
from familiar.judges.cost import Usage, likely_usage, waste_table
from familiar.judges.judge import Judge
from familiar.judges.providers import Reply

log = logging.getLogger(__name__)


def usage_of(item: Item, reply: Reply) -> Usage:
    """As the server reports it, or estimated where it does not, so that caps hold there too."""
    if reply.input_tokens is None or reply.output_tokens is None:
        return likely_usage(item.work)
    return Usage(1, reply.input_tokens, reply.output_tokens)


def stop_message(judge: Judge, reason: str) -> str:
    """`reason` ends with the remedy, as in "... Raise `max_calls`"."""
    return (
        f"Judging by {judge.name} stopped: {reason}, then run the same command again. "
        "Every verdict so far is kept, and only the missing ones will be asked for."
    )


async def uninterrupted(step: Coroutine[Any, Any, None], grace_seconds: float = 10.0) -> None:
    """Let a step that stores paid work finish before a cancellation takes effect."""
    task = asyncio.create_task(step)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(asyncio.wait_for(task, grace_seconds), return_exceptions=True)
        raise


@dataclass
class Progress:
    """Each item ends up in exactly one of `records`, `failures` and `halted`."""

    records: dict[str, dict[str, Record]] = field(default_factory=lambda: defaultdict(dict))
    """By table, then key. So is `waste`."""
    failures: list[Failure] = field(default_factory=list)
    halted: dict[str, list[Item]] = field(default_factory=lambda: defaultdict(list))
    """By reason."""
    waste: dict[str, dict[str, Record]] = field(default_factory=lambda: defaultdict(dict))
    notices: list[str] = field(default_factory=list)

    @property
    def keys(self) -> list[str]:
        stopped = [failure.item for failure in self.failures] + [
            item for items in self.halted.values() for item in items
        ]
        return [key for records in self.records.values() for key in records] + [item.key for item in stopped]

    def settle(self, item: Item, reply: Reply, *, batch: bool = False, seconds: float = 0.0) -> str | None:
        """Make a reply a verdict; or else a failure, whose reason is returned."""
        usage = usage_of(item, reply)
        try:
            if reply.problem:
                raise UnusableReply(reply.problem)
            decision = item.work.parse(reply.text)
        except UnusableReply as error:
            self.fail(item, str(error), reply.text)
            self.note_waste(item, usage, batch=batch)
            return str(error)
        tokens = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        details = {"reply": reply.text, "replied_by": reply.model, **tokens, "batch": batch, "seconds": seconds}
        self.records[item.table][item.key] = decision | details
        return None

    def fail(self, item: Item, reason: str, raw: str = "") -> None:
        self.failures.append(Failure(item, item.work.case.label, reason, raw))

    def note_waste(self, item: Item, usage: Usage, *, batch: bool = False) -> None:
        self.waste[waste_table(item.owner)][uuid.uuid4().hex] = {"item": item.key, **asdict(usage), "batch": batch}

    async def report(self, outcomes: Outcomes, store: Store) -> None:
        for notice in self.notices:
            log.warning("%s", notice)
        for table, records in self.records.items():
            await outcomes.finished(table, encode(records))
        for table, records in self.waste.items():
            for shard in encode(records):
                await asyncio.to_thread(store.write, table, shard)
        if self.failures:
            await outcomes.failed(self.failures)
        for reason, items in self.halted.items():
            outcomes.halted(items, reason)
