"""Attention over packed tokens. Each query sees its own sequence's keys, wherever the prefix tree has put them."""

import math
import warnings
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
        self._queries = Staged(layout.places(stages[0], sequences[:, None], positions))
        self._keys = Staged(layout.slots(stages[1], sequences[:, None], keys))
        self._positions = Staged(positions)
        self._patterns: dict[tuple[int, ...], Tensor] = {}
        self._masks: dict[tuple[object, ...], Tensor] = {}

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        """Queries [tokens, heads, d] and cached [slots, key heads, d] give [runs × queries, heads, d]."""
        if self._queries.array.shape[1] == 1 and queries.is_cpu and queries.dtype == torch.float32:
            return self._attend_in_place(queries, keys, values, scoring)
        gathered = self._gather(values, queries.device)
        if scoring.softcap:
            output = self._weights(queries, keys, scoring).to(values.dtype) @ gathered
        else:
            folded = self._fold(queries, keys.shape[1])
            output = functional.scaled_dot_product_attention(
                folded, self._gather(keys, queries.device), gathered, self._mask(folded, scoring), scale=scoring.scale
            )
        by_query = output.unflatten(2, (self._queries.array.shape[1], -1)).transpose(1, 2)
        return by_query.reshape(-1, queries.shape[1], values.shape[2])

    def weights(self, queries: Tensor, keys: Tensor, scoring: Scoring) -> Tensor:
        """For a tile of single queries: float32 [runs, heads, key positions]."""
        return self._weights(queries, keys, scoring).flatten(1, 2)

    def _attend_in_place(self, queries: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        """For single queries on a CPU, where copying the keys out of the cache would cost more than using them."""
        slots, key_heads, _ = keys.shape
        folded = self._fold(queries, key_heads)
        if (shape := (slots, *folded.shape[1:3])) not in self._patterns:
            self._patterns[shape] = _pattern(self._keys.on(keys.device), *shape)
        pattern = self._patterns[shape]
        scores = torch.sparse.sampled_addmm(pattern, folded.flatten(0, 2), keys.flatten(0, 1).T, alpha=scoring.scale)
        weights = self._softmax(scores.values().view(*folded.shape[:3], -1), folded, scoring)
        output = functional.embedding_bag(
            pattern.col_indices(),
            values.flatten(0, 1),
            pattern.crow_indices()[:-1],
            mode="sum",
            per_sample_weights=weights.flatten(),
        )
        return output.view(len(folded), queries.shape[1], -1)

    def _weights(self, queries: Tensor, keys: Tensor, scoring: Scoring) -> Tensor:
        folded = self._fold(queries, keys.shape[1])
        scores = (folded @ self._gather(keys, queries.device).transpose(2, 3)).float() * scoring.scale
        return self._softmax(scores, folded, scoring)

    def _softmax(self, scores: Tensor, folded: Tensor, scoring: Scoring) -> Tensor:
        if scoring.softcap:
            scores = torch.tanh(scores / scoring.softcap) * scoring.softcap
        return (scores + self._mask(folded, scoring)).softmax(dim=-1)

    def _gather(self, cache: Tensor, device: torch.device) -> Tensor:
        return self._keys.select(cache).to(device).transpose(1, 2)

    def _fold(self, queries: Tensor, key_heads: int) -> Tensor:
        """Heads that share keys become extra queries, [runs, key heads, queries × group, d], so no key is copied."""
        return self._queries.select(queries).unflatten(2, (key_heads, -1)).transpose(1, 2).flatten(2, 3)

    def _mask(self, folded: Tensor, scoring: Scoring) -> Tensor:
        group = folded.shape[2] // self._queries.array.shape[1]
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
    """All the queries of one stage, sorted into tiles of similar shape. Every block of the stage reuses it."""

    def __init__(self, layout: Layout, stages: tuple[int, int], device: torch.device) -> None:
        packing = layout.stages[stages[0]]
        order = np.arange(len(packing))
        firsts = np.flatnonzero((order - np.searchsorted(packing.owners, packing.owners)) % _QUERIES == 0)
        counts = np.diff(firsts, append=len(packing))
        lengths = packing.positions[firsts + counts - 1] + 1

        # A CPU wants tight tiles that stay in its cache; a GPU wants few kernel launches.
        ratio, keys_per_tile = (1.4, 8192) if device.type == "cpu" else (4.0, 1 << 18)
        kinds = np.ceil(np.log([counts, np.maximum(lengths, 32)]) / np.log(ratio)).T @ [1000, 1]
        if len(firsts) * counts.max() * lengths.max() <= keys_per_tile:  # so little that the number of calls counts
            kinds[:] = 0
        self._tiles = []
        outputs, filled = np.empty(len(packing), dtype=np.int64), 0
        for kind in np.unique(kinds):
            alike = np.flatnonzero(kinds == kind)
            alike = alike[np.argsort(lengths[alike], kind="stable")]
            cost = lengths[alike].max() * max(1, counts[alike].max() // 32)
            for runs in np.array_split(alike, min(len(alike), -(-len(alike) * cost // keys_per_tile))):
                tokens = firsts[runs, None] + np.minimum(np.arange(counts[runs].max()), counts[runs, None] - 1)
                self._tiles.append(Tile(layout, stages, packing.owners[firsts[runs]], packing.positions[tokens]))
                outputs[tokens.ravel()] = filled + np.arange(tokens.size)
                filled += tokens.size
        self._outputs = Staged(outputs)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        return self._outputs.select(torch.cat([tile.attend(queries, keys, values, scoring) for tile in self._tiles]))
