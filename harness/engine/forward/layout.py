"""Which tokens a pass computes, and where each lies in the packed tensors."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from familiar.harness.engine.devices import Staged
from familiar.harness.engine.forward.sequence import Selection, Sequence


class Packing:
    """The distinct tokens of one stage, in the order of the sequences that first ask for them."""

    def __init__(self, slots: np.ndarray, sequences: np.ndarray, positions: np.ndarray) -> None:
        _, first, inverse = np.unique(slots, return_index=True, return_inverse=True)
        order = np.argsort(first)
        self.requests = first[order]
        """For each packed token, the request that it was first made for."""
        self.places = np.argsort(order)[inverse]
        """For each request, its packed token."""
        self.owners = sequences[self.requests]
        self.positions = positions[self.requests]
        self.slots = Staged(slots[self.requests])

    def __len__(self) -> int:
        return len(self.requests)


class Layout:
    """Each sequence requests its tokens from some start to its end; requests for the same slot are merged."""

    def __init__(self, sequences: list[Sequence], starts: np.ndarray, tables: list[np.ndarray]) -> None:
        """`tables` holds each sequence's slots as [stages, positions]."""
        self.sequences = sequences
        self.starts = starts
        self.lengths = np.array([len(sequence.tokens) for sequence in sequences])
        counts = self.lengths - starts
        self._first_request = np.cumsum(counts) - counts - starts
        self._first_slot = np.cumsum(self.lengths) - self.lengths
        self._slots = np.concatenate([table[:, :end] for table, end in zip(tables, self.lengths, strict=True)], axis=1)
        owners = np.repeat(np.arange(len(sequences)), counts)
        positions = np.arange(len(owners)) - self._first_request[owners]
        self.stages = [
            Packing(slots, owners, positions) for slots in self._slots[:, self._first_slot[owners] + positions]
        ]
        self._staged: dict[tuple[object, ...], Staged] = {}

    @cached_property
    def token_ids(self) -> np.ndarray:
        """Of the last stage, which tells most tokens apart."""
        tails = zip(self.sequences, self.starts.tolist(), strict=True)
        return np.array([token for sequence, start in tails for token in sequence.tokens[start:]])[
            self.stages[-1].requests
        ]

    def slots(self, stage: int, sequences: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self._slots[stage][self._first_slot[sequences] + positions]

    def places(self, stage: int, sequences: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self.stages[stage].places[self._first_request[sequences] + positions]

    def index(self, stage: int, selection: Selection, within: Staged | None = None) -> Staged:
        """Where the selected tokens lie in a stage's tensors, or in the sorted subset `within` of their rows."""
        if (key := (stage, selection, within)) not in self._staged:
            places = self.places(stage, selection.sequences, selection.positions)
            self._staged[key] = Staged(places if within is None else np.searchsorted(within.array, places))
        return self._staged[key]

    def union(self, stage: int, selections: Iterable[Selection]) -> Staged:
        if (key := (stage, *selections)) not in self._staged:
            places = [self.index(stage, selection).array.ravel() for selection in selections]
            self._staged[key] = Staged(np.unique(np.concatenate(places)))
        return self._staged[key]

    def conversion(self, source: int, target: int) -> Staged:
        """For each token of stage `target`, its place in stage `source`."""
        if (key := (source, target)) not in self._staged:
            self._staged[key] = Staged(self.stages[source].places[self.stages[target].requests])
        return self._staged[key]
