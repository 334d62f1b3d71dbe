"""Attention over packed tokens. Each query sees its own sequence's keys, wherever the prefix tree has put them."""

import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from familiar.harness.engine.devices import Staged
from familiar.harness.engine.forward.layout import Layout
from familiar.harness.engine.forward.sequence import Selection

_QUERIES = 256  # a longer run of queries is cut up, so that masks stay small and early queries skip late keys
_ALIGNMENT = 8  # of the number of keys, which fused kernels want
_FEW_KEYS = 1024  # up to here, copying them costs less than setting up a sparse product


class Scoring(NamedTuple):
    """What a model tells its attention function."""

    scale: float
    window: int | None
    softcap: float | None


class Tile:
    """Runs of queries, one sequence each, padded to one shape by repeating each run's last query and last key."""

    def __init__(self, layout: Layout, stages: tuple[int, int], sequences: np.ndarray, positions: np.ndarray) -> None:
        """`sequences` [runs], `positions` [runs, queries]; `stages` are those of the queries and of the keys."""
        last = positions.max(axis=1, keepdims=True)
        keys = np.minimum(np.arange(-(-(last.max() + 1) // _ALIGNMENT) * _ALIGNMENT), last)
        self._runs, self._run_length = positions.shape
        self._queries = Staged(layout.places(stages[0], sequences[:, None], positions).ravel())
        self._keys = Staged(layout.slots(stages[1], sequences[:, None], keys))
        self._positions = Staged(positions)
        self._patterns: dict[tuple[int, ...], Tensor] = {}
        self._masks: dict[tuple[object, ...], Tensor] = {}

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        """Queries [tokens, heads, d] and cached [slots, key heads, d] give [runs, queries, key heads, group, d]."""
        folded, device = self._fold(queries, keys.shape[1]), queries.device
        decoding_many = self._run_length == 1 and self._keys.array.size > _FEW_KEYS
        if decoding_many and queries.is_cpu and queries.dtype == torch.float32:
            output = self._attend_in_place(folded, keys, values, scoring)
        elif scoring.softcap:
            output = self._weights(folded, keys, scoring).to(values.dtype) @ self._gather(values, device)
        else:
            gathered = self._gather(keys, device), self._gather(values, device)
            mask = self._mask(folded, scoring)
            output = functional.scaled_dot_product_attention(folded, *gathered, mask, scale=scoring.scale)
        return output.view(self._runs, keys.shape[1], self._run_length, -1, values.shape[2]).transpose(1, 2)

    def weights(self, queries: Tensor, keys: Tensor, scoring: Scoring) -> Tensor:
        """For a tile of single queries: float32 [runs, heads, key positions]."""
        return self._weights(self._fold(queries, keys.shape[1]), keys, scoring).flatten(1, 2)

    def _attend_in_place(self, folded: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        """For single queries on a CPU, where copying the keys out of the cache would cost more than using them."""
        if (shape := (len(keys), *folded.shape[1:3])) not in self._patterns:
            self._patterns[shape] = _pattern(self._keys.on(keys.device), *shape)
        pattern = self._patterns[shape]
        scores = torch.sparse.sampled_addmm(pattern, folded.flatten(0, 2), keys.flatten(0, 1).T, alpha=scoring.scale)
        weights = self._softmax(scores.values().view(*folded.shape[:3], -1), folded, scoring)
        return functional.embedding_bag(
            pattern.col_indices(),
            values.flatten(0, 1),
            pattern.crow_indices()[:-1],
            mode="sum",
            per_sample_weights=weights.flatten(),
        )

    def _weights(self, folded: Tensor, keys: Tensor, scoring: Scoring) -> Tensor:
        scores = (folded @ self._gather(keys, folded.device).transpose(2, 3)).float() * scoring.scale
        return self._softmax(scores, folded, scoring)

    def _softmax(self, scores: Tensor, folded: Tensor, scoring: Scoring) -> Tensor:
        if scoring.softcap:
            scores = torch.tanh(scores / scoring.softcap) * scoring.softcap
        return (scores + self._mask(folded, scoring)).softmax(dim=-1)

    def _gather(self, cache: Tensor, device: torch.device) -> Tensor:
        return self._keys.select(cache).to(device).transpose(1, 2)

    def _fold(self, queries: Tensor, key_heads: int) -> Tensor:
        """Heads that share keys become extra queries, [runs, key heads, queries × group, d], so no key is copied."""
        chosen = self._queries.select(queries).view(self._runs, self._run_length, key_heads, -1, queries.shape[2])
        return chosen.transpose(1, 2).flatten(2, 3)

    def _mask(self, folded: Tensor, scoring: Scoring) -> Tensor:
        group = folded.shape[2] // self._run_length
        if (key := (folded.device, folded.dtype, group, scoring.window)) not in self._masks:
            positions = self._positions.on(folded.device).repeat_interleave(group, dim=1)
            distance = positions[:, None, :, None] - torch.arange(self._keys.array.shape[1], device=folded.device)
            hidden = (distance < 0) | (distance >= scoring.window) if scoring.window else distance < 0
            self._masks[key] = torch.zeros_like(hidden, dtype=folded.dtype).masked_fill_(hidden, -math.inf)
        return self._masks[key]


def _pattern(keys: Tensor, slots: int, key_heads: int, group: int) -> Tensor:
    """A sparse matrix with a row for each query head, and a zero at every (slot, key head) that it attends to."""
    columns = keys[:, None, None, :] * key_heads + torch.arange(key_heads).repeat_interleave(group).view(-1, group, 1)
    starts = torch.arange(0, columns.numel() + 1, keys.shape[1])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks)")
        shape = (len(starts) - 1, slots * key_heads)
        return torch.sparse_csr_tensor(
            starts, columns.flatten(), torch.zeros(columns.numel()), shape, check_invariants=False
        )


def single_queries(layout: Layout, stages: tuple[int, int], selection: Selection) -> Tile:
    return Tile(layout, stages, selection.sequences.ravel(), selection.positions.reshape(-1, 1))


class AttentionPlan:
    """The queries of one stage, sorted into tiles of similar shape. Every block of the stage reuses it."""

    def __init__(self, layout: Layout, stages: tuple[int, int], device: torch.device, needed: Staged | None) -> None:
        """With `needed`, the other tokens get some needed token's output."""
        packing = layout.stages[stages[0]]
        wanted = np.arange(len(packing)) if needed is None else needed.array
        owners, positions = packing.owners[wanted], packing.positions[wanted]
        firsts = np.flatnonzero((np.arange(len(wanted)) - np.searchsorted(owners, owners)) % _QUERIES == 0)
        counts = np.diff(firsts, append=len(wanted))
        lengths = positions[firsts + counts - 1] + 1

        self._tiles: list[Tile] = []
        self._sizes: list[int] = []
        outputs = np.zeros(len(packing), dtype=np.int64)
        for runs in _alike_runs(counts, lengths, device):
            tokens = firsts[runs, None] + np.minimum(np.arange(counts[runs].max()), counts[runs, None] - 1)
            self._tiles.append(Tile(layout, stages, owners[firsts[runs]], positions[tokens]))
            outputs[wanted[tokens.ravel()]] = sum(self._sizes) + np.arange(tokens.size)
            self._sizes.append(tokens.size)
        self._outputs = None if np.array_equal(outputs, np.arange(sum(self._sizes))) else Staged(outputs)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        """Queries [tokens, heads, d] and cached [slots, key heads, d] give [tokens, heads, d]."""
        heads, width = queries.shape[1], values.shape[2]
        if len(self._tiles) == 1:
            joined = self._tiles[0].attend(queries, keys, values, scoring).reshape(-1, heads, width)
        else:
            joined = queries.new_empty(sum(self._sizes), heads, width)
            for tile, part in zip(self._tiles, joined.split(self._sizes), strict=True):
                output = tile.attend(queries, keys, values, scoring)
                part.view(output.shape).copy_(output)  # one copy both unfolds it and joins it to the others
        return joined if self._outputs is None else self._outputs.select(joined)


def _alike_runs(counts: np.ndarray, lengths: np.ndarray, device: torch.device) -> Iterator[np.ndarray]:
    """Group runs, of `counts` queries and `lengths` keys, so that padding each group to one shape wastes little."""
    # A CPU wants tight tiles that stay in its cache; a GPU wants few kernel launches.
    ratio, keys_per_tile = (1.4, 8192) if device.type == "cpu" else (4.0, 1 << 18)
    if len(counts) * counts.max() * lengths.max() <= keys_per_tile:  # so little that the number of calls counts
        yield np.arange(len(counts))
        return
    kinds = np.ceil(np.log([counts, np.maximum(lengths, 32)]) / np.log(ratio)).T @ [1000, 1]
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        alike = alike[np.argsort(lengths[alike], kind="stable")]
        cost = lengths[alike].max() * max(1, counts[alike].max() // 32)
        yield from np.array_split(alike, min(len(alike), -(-len(alike) * cost // keys_per_tile)))
