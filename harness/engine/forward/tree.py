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
        self._by_identity: dict[Hashable, int] = {}
        self._identities: list[Hashable] = []
        self._holders: list[int] = []
        self._free: list[int] = []

    def __len__(self) -> int:
        """How many slots have ever been in use at once."""
        return len(self._holders)

    def hold(self, parent: int, labels: Iterable[Hashable]) -> tuple[list[int], int]:
        """Follow `labels` down from `parent`. Returns the slots on the way, and how many of them are new."""
        path, new = [], 0
        for label in labels:
            identity = (parent, label)
            slot = self._by_identity.get(identity)
            if slot is None:
                new += 1
                if not self._free:
                    self._free.append(len(self._holders))
                    self._holders.append(0)
                    self._identities.append(None)
                slot = self._by_identity[identity] = self._free.pop()
                self._identities[slot] = identity
            self._holders[slot] += 1
            path.append(parent := slot)
        return path, new

    def release(self, path: list[int]) -> None:
        for slot in reversed(path):
            self._holders[slot] -= 1
            if not self._holders[slot]:
                del self._by_identity[self._identities[slot]]
                self._free.append(slot)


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

    def extend(self, sequence: Sequence) -> int:
        """Give slots to the sequence's uncomputed tokens, in `sequence.memory` [stages, positions].

        Returns the first position that is new to the tree in any stage.
        """
        start, stop = sequence.computed, len(sequence.tokens)
        if start == 0:
            sequence.memory = np.empty((len(self.stages), sequence.final_length), dtype=np.int64)
        path, new = sequence.tokens[start:], 0
        for stage, slots in enumerate(self.stages):
            labels: list[Hashable] = list(
                path
            )  # the slot in the stage below stands for the token and all earlier edits
            for edit in sequence.edits:
                if self._stage_of[edit.first_block] == stage:
                    for offset in range(max(edit.start, start) - start, min(edit.stop, stop) - start):
                        labels[offset] = (labels[offset], edit.effect)
            path, new = slots.hold(sequence.memory.item(stage, start - 1) if start else -1, labels)
            sequence.memory[stage, start:stop] = path
        return stop - new

    def release(self, sequence: Sequence) -> None:
        for slots, path in zip(self.stages, sequence.memory[:, : sequence.computed].tolist(), strict=True):
            slots.release(path)
