"""A row as the forward pass sees it: token ids, and edits at known positions."""

import math
import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from familiar.harness.engine.anatomy import Anatomy
from familiar.harness.engine.prompts import Rendered, describe
from familiar.harness.errors import UserError
from familiar.harness.rows import Intervention, Prompt

Site = tuple[str, int]
"""A place in the model: `residual` and a layer, or the name of a part of a Block and that block's number."""


class Edit(NamedTuple):
    """An intervention with its positions resolved to the range from `start` to before `stop`."""

    intervention: Intervention
    start: int
    stop: int
    effect: str
    """Equal for two edits that do the same to a token."""
    sites: tuple[Site, ...]
    first_block: int
    """The first block whose computation it changes. An edit of the last layer counts as part of the last block."""


@dataclass(eq=False)
class Sequence:
    index: int
    """Of its row, among those that the engine was given."""
    prompt: Prompt
    rendered: Rendered
    tokens: list[int]
    edits: tuple[Edit, ...]
    final_length: int
    """The most tokens that it will ever have."""
    computed: int = 0
    """How many of its tokens have been through the model."""
    memory: Any = field(default=None, repr=False)
    """What its path keeps of those tokens."""
    seconds: float = 0.0

    @property
    def entity(self) -> int:
        return entity_position(self.prompt, self.rendered)

    def forget(self) -> None:
        self.computed, self.memory = 0, None


class Selection:
    """Some tokens of a pass, by the sequence's place in the pass and the position in it. The two broadcast."""

    def __init__(self, sequences: Any, positions: Any) -> None:
        self.sequences, self.positions = np.broadcast_arrays(sequences, positions)

    @classmethod
    def last(cls, sequences: list[Sequence]) -> "Selection":
        return cls(np.arange(len(sequences)), [len(sequence.tokens) - 1 for sequence in sequences])

    @classmethod
    def spans(cls, starts: np.ndarray, lengths: np.ndarray) -> "Selection":
        """[sequences, longest]: a run of tokens from each sequence, padded by repeating its last."""
        steps = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        return cls(np.arange(len(starts))[:, None], starts[:, None] + steps)


def entity_position(prompt: Prompt, rendered: Rendered) -> int:
    if rendered.entity is None:
        raise UserError(
            f"No token ends within the name in {describe(prompt)}: the tokenizer fuses it with the text around it. "
            "Put a space on either side of {entity} in the template."
        )
    return rendered.entity


def resolve(intervention: Intervention, prompt: Prompt, rendered: Rendered, anatomy: Anatomy) -> Edit:
    sites = _sites(intervention, anatomy)
    kind, number = sites[0]
    first_block = min(number + (kind == "residual"), anatomy.layers)
    parts = (intervention.operation, intervention.layer, intervention.head, intervention.scale, intervention.relative)
    effect = f"{intervention.vector.content_key}{parts}"
    return Edit(intervention, *_span(intervention.positions, prompt, rendered), effect, sites, first_block)


def _span(positions: str | int, prompt: Prompt, rendered: Rendered) -> tuple[int, int]:
    length = len(rendered.ids)
    match positions:
        case "all":
            return 0, sys.maxsize
        case "prompt_point":
            return length - 1, length
        case "entity":
            return entity_position(prompt, rendered), entity_position(prompt, rendered) + 1
        case "entity_to_end":
            return entity_position(prompt, rendered), length
    if isinstance(positions, str) or not -length <= positions < length:
        raise UserError(f"Cannot edit position {positions!r} of {describe(prompt)}, which has {length} tokens.")
    return positions % length, positions % length + 1


def _sites(intervention: Intervention, anatomy: Anatomy) -> tuple[Site, ...]:
    layer, head, shape = intervention.layer, intervention.head, intervention.vector.values.shape
    if intervention.operation not in ("add", "project_out", "replace"):
        raise UserError(f"There is no intervention called {intervention.operation!r}.")
    if head is None and shape != (anatomy.width,):
        raise UserError(f"An intervention's vector has shape {shape}, but the model's width is {anatomy.width}.")
    if not (math.isfinite(intervention.scale) and np.isfinite(intervention.vector.values).all()):
        raise UserError("An intervention's vector or scale holds NaN or infinity.")
    if layer is None:
        if intervention.operation != "project_out" or head is not None:
            raise UserError("Only `project_out`, on the residual stream, can do without a layer.")
        anatomy.require("attention_write", "a direction cannot be projected out of every write")
        writes = ((kind, block) for block in range(1, anatomy.layers + 1) for kind in ("attention_write", "residual"))
        return (("residual", 0), *writes)
    check_layer(layer, anatomy, lowest=0 if head is None else 1)
    if head is None:
        return (("residual", layer),)
    anatomy.require("heads", "its heads cannot be edited")
    if not 0 <= head < anatomy.heads:
        raise UserError(f"There is no head {head}: the model's heads are 0 to {anatomy.heads - 1}.")
    if shape != (width := anatomy.head_width(layer),):
        raise UserError(f"An intervention's vector has shape {shape}, but the head's width is {width}.")
    return (("heads", layer),)


def check_layer(layer: int, anatomy: Anatomy, lowest: int = 0) -> None:
    if not lowest <= layer <= anatomy.layers:
        raise UserError(f"There is no layer {layer}: choose from {lowest} to {anatomy.layers}.")
