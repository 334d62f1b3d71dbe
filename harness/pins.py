"""A model, fixed so exactly that the same pin always gives the same numbers."""

from dataclasses import dataclass
from functools import cached_property

from familiar.harness.keys import digest


@dataclass(frozen=True)
class Checkpoint:
    source: str
    """A hub id, or an absolute path."""
    revision: str
    """The hub commit, or the hash of a folder's content."""
    local: bool = False

    @property
    def content_key(self) -> str:
        return self.revision


@dataclass(frozen=True)
class ModelPin:
    name: str
    weights: Checkpoint
    dtype: str
    """`float32` or `bfloat16`."""
    layers: int
    width: int
    heads: int
    parameters: int
    family: str
    size: float
    """Billions of parameters, as the study states it or as counted."""
    adapter: Checkpoint | None = None
    date: str | None = None
    """The ISO date that the chat template prints, where it prints one."""
    chat: bool = True
    """Whether the tokenizer has a chat template."""
    last_key_layer: int | None = None
    """Where later blocks reuse earlier keys and values: the last block that writes any. An edit of its output, or
    of a later layer, stays at the position edited."""
    gpus: int | None = None
    trust_remote_code: bool = False

    @property
    def bytes_per_value(self) -> int:
        return 2 if self.dtype == "bfloat16" else 4

    @cached_property
    def content_key(self) -> str:
        return digest(self.weights.revision, self.adapter and self.adapter.revision, self.dtype, self.date)
