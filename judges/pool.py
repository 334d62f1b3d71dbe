"""The judge pool: routes each item to the gold judge, a batch API or the Ray actor that makes live calls."""

import asyncio
from collections.abc import Sequence

from familiar.harness.items import Item, Outcomes
from familiar.harness.store import Store, encode
from familiar.judges import gold


class JudgePool:
    def __init__(self, outcomes: Outcomes, store: Store) -> None:
        self._outcomes = outcomes
        self._queue: asyncio.Queue[Sequence[Item]] = asyncio.Queue()

    def submit(self, items: Sequence[Item]) -> None:
        self._queue.put_nowait(items)

    async def serve(self) -> None:
        while True:
            items = await self._queue.get()
            self._outcomes.halted([item for item in items if not item.owner.offline], "Only the gold judge is built.")
            if offline := [item for item in items if item.owner.offline]:
                records = {item.key: gold.decide(item.work) for item in offline}
                await self._outcomes.finished(offline[0].table, encode(records))
