"""One model's waiting items: what to hand out next, and how to find the item behind a failure."""

import math
import random
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass

from familiar.harness.items import MODEL_STAGES, Item
from familiar.harness.pins import ModelPin

SMALLEST_CHUNK = 64
LARGEST_CHUNK = 8192
TRIES = 3
_CANARIES = 4
_WORTHWHILE_SECONDS = 4.0
_PASSES = {"capture": 1, "trace": 2, "generate": 8}  # rough relative costs


@dataclass
class Chunk:
    """Items of one stage that go to a worker together."""

    items: list[Item]
    canary: bool = False


class Backlog:
    """A chunk that fails is halved until the item at fault is alone, and that item is tried a few times.

    Halving would take very long to show that every item fails. So while failures follow one another, single items
    are drawn at random as canaries, and if several of those fail too, the model itself is at fault.
    """

    def __init__(self, model: ModelPin) -> None:
        self.model = model
        self._waiting: dict[str, deque[Item]] = {stage: deque() for stage in MODEL_STAGES}
        self._suspects: deque[list[Item]] = deque()
        self._tries: Counter[str] = Counter()
        self._rates: dict[str, float] = {}
        self._failures_in_a_row = 0
        self._dead_canaries = 0

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values())) + sum(map(len, self._suspects))

    @property
    def work(self) -> float:
        """The arithmetic left, in units that compare across models."""
        passes = sum(len(items) * _PASSES[stage] for stage, items in self._waiting.items())
        return float(self.model.parameters * (passes + sum(map(len, self._suspects))))

    @property
    def hopeless(self) -> bool:
        return self._dead_canaries >= _CANARIES

    def add(self, item: Item) -> None:
        self._waiting[item.stage].append(item)

    def take(self, copies: int, most_copies: int) -> Chunk:
        """Chunks shrink with the backlog, so that early batches are large and the copies finish together.

        Shares are held back for copies that may yet come, unless that would make a chunk too short to batch well.
        """
        if self._failures_in_a_row >= 2:
            donor = max([*self._waiting.values(), *self._suspects], key=len)
            if len(donor) > 1:
                place = random.Random(self._failures_in_a_row).randrange(len(donor))
                item = donor[place]
                del donor[place]
                return Chunk([item], canary=True)
        if self._suspects:
            return Chunk(self._suspects.popleft())
        stage, items = next(pair for pair in self._waiting.items() if pair[1])
        worthwhile = min(len(items) / copies, self._rates.get(stage, 0) * _WORTHWHILE_SECONDS)
        share = math.ceil(max(SMALLEST_CHUNK, worthwhile, len(items) / most_copies))
        return Chunk([items.popleft() for _ in range(min(len(items), LARGEST_CHUNK, share))])

    def give_back(self, items: Sequence[Item]) -> None:
        """Return items that were lost through no fault of theirs."""
        for item in reversed(items):
            self._waiting[item.stage].appendleft(item)

    def note_progress(self, stage: str, items_per_second: float) -> None:
        self._rates[stage] = items_per_second
        self._failures_in_a_row = self._dead_canaries = 0

    def fail(self, chunk: Chunk, *, certain: bool) -> list[Item]:
        """Take back the unfinished items of a chunk that failed. Returns those that will not be tried again."""
        self._failures_in_a_row += 1
        self._dead_canaries += chunk.canary
        items = chunk.items
        if len(items) > 1:
            self._suspects += (items[: len(items) // 2], items[len(items) // 2 :])
        elif items:
            self._tries[items[0].key] += 1
            if certain or self._tries[items[0].key] >= TRIES:
                return items
            self._suspects.append(items)
        return []

    def drain(self, stages: Sequence[str] = MODEL_STAGES) -> list[Item]:
        """Remove and return everything that waits in `stages`."""
        self._failures_in_a_row = self._dead_canaries = 0
        drained = [item for items in self._suspects for item in items if item.stage in stages]
        self._suspects = deque(items for items in self._suspects if items[0].stage not in stages)
        for stage in stages:
            drained += self._waiting[stage]
            self._waiting[stage].clear()
        return drained
