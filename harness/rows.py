"""What a model can be asked to do. Rows are plain data: naming and keying them needs no torch and no tokenizer.

Layer 0 is the embedding; layer k is the raw output of block k, counted from 1. In the records described below,
L is the number of blocks, `point` is `prompt` or `entity`, and arrays over blocks hold block k at index k - 1.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from familiar.harness.keys import digest

Record = dict[str, Any]
"""One result: scalars, lists and NumPy arrays by column name, and `seconds`, the row's share of the engine's time."""

Point = Literal["prompt", "entity"]
Positions = Literal["all", "prompt_point", "entity", "entity_to_end"]


@dataclass(frozen=True)
class Prompt:
    text: str
    """The user's message, or the whole input where no chat template applies."""
    entity: tuple[int, int] | None = None
    """Character span of the name in `text`. Without one, the entity point is the last token of `text`."""
    system: str | None = None
    chat: bool = True
    """Use the model's chat template, where it has one."""
    prefill: str = ""
    """Text that the reply is made to start with. It is part of the prompt."""
    thinking: bool = False

    @classmethod
    def about(cls, entity: str, template: str, **options: Any) -> "Prompt":
        """Put `entity` in place of every `{entity}`. All other braces, in the name too, are ordinary text."""
        start = template.index("{entity}")
        options |= {key: options[key].replace("{entity}", entity) for key in ("system", "prefill") if options.get(key)}
        return cls(template.replace("{entity}", entity), (start, start + len(entity)), **options)

    @property
    def name(self) -> str | None:
        return self.text[slice(*self.entity)] if self.entity else None


class Vector:
    """A float32 vector that is hashed once, however many rows share it."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = np.array(values, dtype=np.float32)

    @cached_property
    def content_key(self) -> str:
        return digest(self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vector) and self.content_key == other.content_key

    def __hash__(self) -> int:
        return hash(self.content_key)


@dataclass(frozen=True)
class Intervention:
    """An edit of the forward pass. Readouts at its layer see the edited state."""

    operation: Literal["add", "project_out", "replace"]
    vector: Vector
    layer: int | None
    """None, for `project_out`, means after every write to the residual stream: embedding, attention and MLP."""
    positions: Positions | int = "all"
    """`all` includes generated tokens; `entity` is the name's last token; `entity_to_end` runs from there to the
    prompt point. An integer is one prompt position, counted from the end if negative."""
    scale: float = 1.0
    """`add` adds scale × vector."""
    relative: bool = False
    """Multiply `scale` by the residual's norm at each position. With a unit vector, `scale` is then a dose."""
    head: int | None = None
    """Edit this attention head's output in block `layer`, before the output projection, not the residual."""


@dataclass(frozen=True)
class Readouts:
    """What a capture records, beyond `n_tokens`, `entity_tokens` (how many tokens the name takes), `entity_position`
    (from 0), `prompt_token` and `entity_token` (the ids at the two points), `first_token` (greedy) and
    `first_token_entropy`."""

    residual: bool | tuple[int, ...] = True
    """`residual.{point}.{layer}` [width] in the model's dtype, at every layer or at those given."""
    mlp: Literal["down_input", "activation"] | None = "down_input"
    """`ipr.{point}` and `entropy.{point}` [L] at this site, and `magnitude.{point}` [L], always of `down_input`."""
    lens: bool = False
    """`lens_entropy.{point}` [L + 1]."""
    rank: bool = False
    """`effective_rank` [L + 1]."""
    heads: bool = False
    """`attention_entropy.{point}` [L, heads], and `attention_keys.{point}`, the number of positions up to it."""
    entity_attention: bool = False
    """`entity_attention` [L, heads]: each head's weight from the prompt point to the entity point."""
    head_outputs: bool = False
    """`head_outputs.{layer}` [heads, head width] at the prompt point, as `Intervention.head` edits them."""
    tokens: tuple[int, ...] = ()
    """`tokens.{layer}` [n_tokens, width]: the residual at every position, for the layers given."""
    logits: tuple[str, ...] = ()
    """`logits` [len(logits)]: at the prompt point, the logit of each text's first token as a continuation."""
    checksum: bool = False
    """`checksum` of the model's weights and `prompt_ids`, which tell whether two engines run the same model."""


@dataclass(frozen=True)
class Capture:
    """One forward pass over a prompt."""

    prompt: Prompt
    readouts: Readouts = Readouts()
    interventions: tuple[Intervention, ...] = ()


@dataclass(frozen=True)
class Decoding:
    """Every setting that shapes an answer. Nothing is taken from the checkpoint but its stop tokens."""

    temperature: float = 0.0
    """0 is greedy."""
    max_new_tokens: int = 64
    top_k: int = 0
    top_p: float = 1.0


@dataclass(frozen=True)
class Generate:
    """One answer: `answer` (stripped text, without special tokens or reasoning), `tokens` (ids, without the stop
    token), `cut_off`, `n_tokens` (of the prompt), `mean_logprob` and `mean_entropy` (at temperature 1, over every
    step, the one that stops included)."""

    prompt: Prompt
    decoding: Decoding = Decoding()
    interventions: tuple[Intervention, ...] = ()
    seed: int = 0
    sample: int = 0
    """Draws depend on (seed, prompt, sample, step) alone."""


@dataclass(frozen=True)
class Trace:
    """One pass over a prompt and its answer, reduced on the device: `n_tokens`, `answer_tokens`, `magnitude.first`
    [L] at the first answer token and, with `features`, `breadth` and `drift` (D2HScore), `spectra`
    [steps, 16] (EigenTrack) and `last_state` [width] (MIND). All read the blocks' raw outputs.

    Special tokens are trimmed from both ends of the answer; if none is left, its first token or a stop is read.
    """

    prompt: Prompt
    answer: tuple[int, ...]
    features: bool = True


Row = Capture | Generate | Trace
