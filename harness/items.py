"""Work items, and the contract between whoever wants them and the pools that compute them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from familiar.harness.keys import digest
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Capture, Generate, Row, Trace
from familiar.harness.store import Shard

# A stage's recipe version goes up whenever the same row would give a different record.
_MODEL_STAGES = {Capture: ("capture", 1), Generate: ("generate", 1), Trace: ("trace", 1)}
MODEL_STAGES = tuple(stage for stage, _ in _MODEL_STAGES.values())
TASK_STAGES = ("derive", "analyse")


class Item(NamedTuple):
    stage: str
    """One of MODEL_STAGES or TASK_STAGES, or `judge`."""
    table: str
    """Where in the store its record goes."""
    key: str
    """The hash of everything that determines its record."""
    owner: Any
    """The model or judge that computes it, or that a derived item is about. It has a `name`, or is None."""
    work: Any
    """What its pool needs to compute it."""

    @property
    def owner_name(self) -> str:
        return "" if self.owner is None else str(self.owner.name)

    @property
    def calls_judge(self) -> bool:
        """Whether it takes a request to a judge's endpoint, which the gold judge's items do not."""
        return self.stage == "judge" and not self.owner.offline


def model_item(model: ModelPin, row: Row) -> Item:
    """The pin fixes the tokenizer, chat template and date, so keying the messages keys the rendered prompt."""
    stage, version = _MODEL_STAGES[type(row)]
    return Item(stage, f"{stage}/{model.content_key[:16]}", digest(stage, version, model, row), model, row)


@dataclass(frozen=True)
class Failure:
    """An item that was tried and gave no result. It is kept for the record, and tried again by the next run."""

    item: Item
    label: str
    """The item in words, such as its prompt."""
    reason: str
    raw: str = ""
    """The reply that could not be used, if there was one."""


class Outcomes(Protocol):
    """Where a pool reports. Each submitted item ends in exactly one of these calls, unless the run is interrupted."""

    async def finished(self, table: str, shards: Sequence[Shard]) -> None: ...

    async def failed(self, failures: Sequence[Failure]) -> None: ...

    def halted(self, items: Sequence[Item], reason: str) -> None:
        """These items will not be tried in this run. `reason` says why, and how to continue."""


class Pool(Protocol):
    def submit(self, items: Sequence[Item]) -> None:
        """Queue items. None is in the store, and none is submitted twice."""

    async def serve(self) -> None:
        """Work until cancelled; then report what has finished and release every actor. Ray is up by now."""
