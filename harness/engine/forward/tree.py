"""A prefix tree that gives tokens with the same past the same slot, so that they are computed and cached once.

An edit is part of the identity of the tokens that it touches, but only from its layer up. So the blocks are divided
into stages at the layers edited, and a token has a slot in each stage: forty doses of one prompt are one sequence in
the stage below the steered layer, for as long as their answers agree, and forty in the stage above.
"""

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from familiar.harness.engine.forward.sequence import Sequence

_MOST_STAGES = 4  # each costs planning time in every pass, which a sweep over all layers would not repay


class Slots:
    """The slots of one stage. A slot is free again once no sequence holds it."""

    def __init__(self) -> None:
        self._size = 0
        self._holders = np.zeros(0, dtype=np.int64)
        self._free: list[int] = []
        # Only prompts' tokens are entered here, for later prompts to find.
        self._by_identity: dict[Hashable, int] = {}
        self._identities: dict[int, Hashable] = {}

    def __len__(self) -> int:
        """How many slots have ever been in use at once."""
        return self._size

    def hold_prompt(self, labels: list[Hashable]) -> tuple[list[int], int]:
        """Follow `labels` down from the root. Returns the slots on the way, and how many of them were there."""
        path, parent = [], -1
        for label in labels:
            if (slot := self._by_identity.get((parent, label))) is None:
                break
            path.append(parent := slot)
        found = len(path)
        for label, slot in zip(labels[found:], self._allocate(len(labels) - found), strict=True):
            self._identities[slot] = identity = (parent, label)
            self._by_identity[identity] = parent = slot
            path.append(slot)
        self._holders[path] += 1
        return path, found

    def hold_next(self, identities: np.ndarray) -> np.ndarray:
        """A new slot for each distinct identity, which all that have it share."""
        _, which, counts = np.unique(identities, return_inverse=True, return_counts=True)
        slots = np.array(self._allocate(len(counts)))
        self._holders[slots] = counts
        return slots[which]

    def release(self, path: np.ndarray) -> None:
        self._holders[path] -= 1
        freed = path[self._holders[path] == 0].tolist()
        self._free += freed
        for slot in self._identities.keys() & freed:
            del self._by_identity[self._identities.pop(slot)]

    def _allocate(self, count: int) -> list[int]:
        kept = max(0, len(self._free) - count)
        reused = self._free[kept:]
        del self._free[kept:]
        first, self._size = self._size, self._size + count - len(reused)
        if self._size > len(self._holders):
            self._holders = np.pad(self._holders, (0, self._size))
        return [*reused, *range(first, self._size)]


class PrefixTree:
    def __init__(self, sequences: Iterable[Sequence], layers: int) -> None:
        """`sequences` are all that the tree will ever hold. Their edits decide the stages."""
        edited = Counter(edit.first_block for sequence in sequences for edit in sequence.edits if edit.first_block > 1)
        firsts = sorted(block for block, _ in edited.most_common(_MOST_STAGES - 1))
        self.stages = [Slots() for _ in range(len(firsts) + 1)]
        self._stage_of = [sum(first <= block for first in firsts) for block in range(layers + 1)]

    def stage(self, block: int) -> int:
        """The stage of a block. Block L + 1, which takes the last layer as its input, is in the last."""
        return self._stage_of[min(block, len(self._stage_of) - 1)]

    def extend(self, sequences: list[Sequence]) -> np.ndarray:
        """Give slots to uncomputed tokens, in each `sequence.memory` [stages, positions].

        A sequence is either new or has grown by one token. Returns where each has to start computing: at its first
        token that is new to the tree in any stage, and at its last at the latest.
        """
        starts = np.array([sequence.computed or self._plant(sequence) for sequence in sequences])
        if growing := [sequence for sequence in sequences if sequence.computed]:
            self._grow(growing)
        return starts

    def release(self, sequence: Sequence) -> None:
        for slots, path in zip(self.stages, sequence.memory[:, : sequence.computed], strict=True):
            slots.release(path)

    def _plant(self, sequence: Sequence) -> int:
        length = len(sequence.tokens)
        sequence.memory = np.empty((len(self.stages), sequence.final_length), dtype=np.int64)
        path = sequence.tokens
        for stage, slots in enumerate(self.stages):
            labels: list[Hashable] = [*path]  # the slot in the stage below stands for the token and all earlier edits
            for edit in sequence.edits:
                if self._stage_of[edit.first_block] == stage:
                    labels[edit.start : edit.stop] = [(label, edit.effect) for label in labels[edit.start : edit.stop]]
            path, found = slots.hold_prompt(labels)
            sequence.memory[stage, :length] = path
        return min(found, length - 1)

    def _grow(self, sequences: list[Sequence]) -> None:
        """All at once, since a GPU waits for this at every step. So new tokens are shared only within the step."""
        numbers: dict[tuple[int, str], int] = {}  # of each series of edits, from that of the series before its last
        effects = [[0] * len(sequences) for _ in self.stages]
        for place, sequence in enumerate(sequences):
            for edit in sequence.edits:
                if edit.start <= sequence.computed < edit.stop:
                    own = effects[self._stage_of[edit.first_block]]
                    own[place] = numbers.setdefault((own[place], edit.effect), len(numbers) + 1)
        parents = np.array([sequence.memory[:, sequence.computed - 1] for sequence in sequences]).T
        labels, grown = np.array([sequence.tokens[-1] for sequence in sequences]), []
        for slots, own_parents, own_effects in zip(self.stages, parents, effects, strict=True):
            sizes = (len(slots), labels.max() + 1, len(numbers) + 1)
            grown.append(labels := slots.hold_next(np.ravel_multi_index((own_parents, labels, own_effects), sizes)))
        for sequence, column in zip(sequences, np.transpose(grown), strict=True):
            sequence.memory[:, sequence.computed] = column
