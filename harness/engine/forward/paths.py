"""The two ways to run sequences through a model: packed together, or one at a time as the model itself would."""

import contextlib
import inspect
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface

from familiar.harness.engine.anatomy import Anatomy, view_of
from familiar.harness.engine.devices import Staged
from familiar.harness.engine.forward.attention import AttentionPlan, Scoring, Tile, single_queries
from familiar.harness.engine.forward.hooks import Finished, Pass, install
from familiar.harness.engine.forward.layout import Layout
from familiar.harness.engine.forward.reader import Reader
from familiar.harness.engine.forward.sequence import Sequence
from familiar.harness.engine.forward.tree import PrefixTree

Logits = Iterator[tuple[np.ndarray, Tensor]]
"""In pieces: the places of some sequences in the pass, and their float32 next-token logits [n, vocabulary]."""

_NAME = "familiar"
# No mask function has this name, so the model builds no masks: the tiles have their own.
AttentionInterface.register(_NAME, lambda module, *args, **options: module.attend_packed(*args, **options))
_HARMLESS = {"position_ids", "cache_position"}
# cuDNN's kernel is left out because it compiles anew for every shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Cache:
    """What outlives a pass: the prefix tree and, where sequences will grow, each block's keys and values by slot."""

    def __init__(self, sequences: list[Sequence], layers: int, *, lasting: bool) -> None:
        self.tree = PrefixTree(sequences, layers)
        self.lasting = lasting
        self.blocks: dict[int, tuple[Tensor, ...]] = {}

    def write(self, block: int, slots: Staged, *new: Tensor) -> None:
        if not self.lasting:  # a fresh tree numbers its slots in packing order
            self.blocks[block] = tuple(tensor.contiguous() for tensor in new)
            return
        needed = len(self.tree.stages[self.tree.stage(block)])
        held = self.blocks.get(block) or tuple(tensor[:0] for tensor in new)
        if len(held[0]) < needed:
            grown = tuple(tensor.new_empty(needed * 3 // 2, *tensor.shape[1:]) for tensor in held)
            for larger, tensor in zip(grown, held, strict=True):
                larger[: len(tensor)] = tensor
            held = self.blocks[block] = grown
        for pool, tensor in zip(held, new, strict=True):
            pool.index_copy_(0, slots.on(pool.device), tensor)


class Path:
    """A hooked view of the model."""

    packs: bool
    """Whether a pass may hold several sequences."""

    def __init__(self, model: Any, attention: str) -> None:
        self.anatomy = Anatomy(view_of(model, attention))
        self._running = threading.local()
        install(self.anatomy, lambda: self._running.state)

    def forward(self, sequences: list[Sequence], reader: Reader, cache: Cache | None = None) -> Logits:
        """Compute the sequences' new tokens. With a `cache` they can go on, until they are released."""
        raise NotImplementedError

    def release(self, sequence: Sequence, cache: Cache) -> None:
        sequence.forget()

    @contextlib.contextmanager
    def _hooked(self, state: Pass) -> Iterator[None]:
        self._running.state = state
        try:
            with contextlib.suppress(Finished):
                yield
        finally:
            self._running.__dict__.clear()

    def _row(self, values: Any) -> Tensor:
        return Staged(np.asarray(values)[None]).on(self.anatomy.device)


class PlainPath(Path):
    """The model's own forward, eager attention, masks, cache and logits."""

    packs = False

    def __init__(self, model: Any) -> None:
        super().__init__(model, "eager")
        accepted = inspect.signature(self.anatomy.model.forward).parameters
        self._cache_name = next((name for name in ("cache", "cache_params") if name in accepted), "past_key_values")
        for number, block in enumerate(self.anatomy.blocks, start=1):
            if block.attention is not None:
                block.attention.register_forward_hook(partial(self._read_weights, number))

    def forward(self, sequences: list[Sequence], reader: Reader, cache: Cache | None = None) -> Logits:
        [sequence] = sequences
        start, length = sequence.computed, len(sequence.tokens)
        layout = Layout(sequences, np.array([start]), [np.arange(length)[None]])
        options: dict[str, Any] = {self._cache_name: sequence.memory} if start else {}
        if reader.queries is not None:
            options["output_attentions"] = True
        logits = []
        with self._hooked(Pass(self.anatomy, layout, lambda block: 0, reader, lean=False)):
            output = self.anatomy.model(input_ids=self._row(sequence.tokens[start:]), use_cache=bool(cache), **options)
            logits.append((np.array([0]), output.logits[0, -1:].float()))
            if cache and (memory := output.get(self._cache_name)) is not None:
                sequence.computed, sequence.memory = length, memory
        return iter(logits)

    def _read_weights(self, number: int, module: nn.Module, args: Any, output: Any) -> None:
        reader = self._running.state.reader
        if reader.queries is not None:
            weights = next(part for part in output[1:] if isinstance(part, Tensor))
            reader.attention(
                number, Staged(reader.queries.positions.ravel()).select(weights[0].transpose(0, 1)).float()
            )


class FastPath(Path):
    """The model's own modules on packed tokens, with our attention call."""

    packs = True

    def __init__(self, model: Any) -> None:
        super().__init__(model, _NAME)
        self.windows_announced = False
        """Whether the model has been seen to tell its attention function of sliding windows."""
        for number, block in enumerate(self.anatomy.blocks, start=1):
            if block.attention is None:
                raise NotImplementedError(f"block {number} has no attention module")
            vars(block.attention)["attend_packed"] = partial(self._attend, number)

    def forward(self, sequences: list[Sequence], reader: Reader, cache: Cache | None = None) -> Logits:
        cache = cache or Cache(sequences, self.anatomy.layers, lasting=False)
        starts = cache.tree.extend(sequences)
        for selection in reader.selections:
            np.minimum.at(starts, selection.sequences, selection.positions)
        layout = Layout(sequences, starts, [sequence.memory for sequence in sequences])
        state = Pass(self.anatomy, layout, cache.tree.stage, reader, lean=True)
        with self._hooked(state), sdpa_kernel(_KERNELS):
            self._running.cache, self._running.plans, self._running.probes = cache, {}, {}
            positions = self._row(layout.stages[-1].positions)
            self.anatomy.decoder(input_ids=self._row(layout.token_ids), position_ids=positions, use_cache=False)
        if cache.lasting:
            for sequence in sequences:
                sequence.computed = len(sequence.tokens)
        return self._logits(state) if reader.last_layer is None else iter(())

    def release(self, sequence: Sequence, cache: Cache) -> None:
        cache.tree.release(sequence)
        sequence.forget()

    def _logits(self, state: Pass) -> Logits:
        """Sequences that are alike in every stage share one row of the largest product in the model."""
        distinct, which = np.unique(state.layout.index(-1, state.last).array, return_inverse=True)
        size = logit_rows(self.anatomy)
        for first in range(0, len(distinct), size):
            logits = self.anatomy.unembed(Staged(distinct[first : first + size]).select(state.states))
            places = np.flatnonzero((which >= first) & (which < first + size))
            places = places[np.argsort(which[places], kind="stable")]
            if len(places) == len(logits):
                yield places, logits
                continue
            for piece in np.array_split(places, -(-len(places) // size)):
                yield piece, Staged(which[piece] - first).select(logits)

    def _attend(
        self, block: int, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any = None, **options: Any
    ) -> tuple[Tensor, None]:
        """The AttentionInterface call: [1, heads, tokens, d] in, [1, tokens, heads, d] out."""
        extras = {name for name, option in options.items() if isinstance(option, Tensor)} - _HARMLESS
        if extras or attention_mask is not None:  # sinks or a bias, whose effect may be too small for the check to see
            raise NotImplementedError(f"its attention takes {min(extras, default='a mask')}")
        state, cache = self._running.state, self._running.cache
        plans: dict[tuple[tuple[int, int], Staged | None], AttentionPlan] = self._running.plans
        probes: dict[tuple[int, int], Tile] = self._running.probes
        source = self.anatomy.key_blocks[block - 1]
        stages = (state.stage(block), state.stage(source))
        queries, *new = [tensor[0].transpose(0, 1) for tensor in (query, key, value)]
        if source == block:
            cache.write(block, state.layout.stages[stages[0]].slots, *new)
        keys, values = cache.blocks[source]
        if not cache.lasting and source not in self.anatomy.key_blocks[block:]:
            del cache.blocks[source]

        self.windows_announced |= "sliding_window" in options
        scale = options.get("scaling") or query.shape[-1] ** -0.5
        scoring = Scoring(scale, options.get("sliding_window"), options.get("softcap"))
        if state.reader.queries is not None:
            if stages not in probes:
                probes[stages] = single_queries(state.layout, stages, state.reader.queries)
            state.reader.attention(block, probes[stages].weights(queries, keys, scoring))
        needed = state.needed(block)
        if (stages, needed) not in plans:
            plans[stages, needed] = AttentionPlan(state.layout, stages, query.device, needed)
        return plans[stages, needed].attend(queries, keys, values, scoring)[None], None


def logit_rows(anatomy: Anatomy) -> int:
    """How many rows of logits to hold at once: about 24 MB of them on a CPU, and 512 MB on a GPU."""
    entries = 6 << 20 if anatomy.device.type == "cpu" else 1 << 27
    return max(32, entries // anatomy.config.vocab_size)
