import random
import sys

import pytest

from familiar.harness.engine.forward.sequence import Edit, Sequence
from familiar.harness.engine.forward.tree import PrefixTree

BLOCKS = 6


def random_sequence(chance):
    """From so few tokens and edits that most pasts are shared."""
    tokens = chance.choices((0, 1), k=chance.randint(1, 4))
    spans = chance.choices([(0, sys.maxsize), (1, 2), (len(tokens) - 1, len(tokens))], k=chance.randint(0, 2))
    edits = tuple(Edit(None, *span, chance.choice("ab"), (), chance.choice((1, 3, 5))) for span in spans)
    return Sequence(0, None, None, tokens, edits, len(tokens) + chance.randint(1, 6))


def past(sequence, position, block):
    """All that decides a token's keys in a block."""
    edits = sorted((edit for edit in sequence.edits if edit.first_block <= block), key=lambda edit: edit.first_block)
    return tuple(
        (token, *((edit.first_block, edit.effect) for edit in edits if edit.start <= place < edit.stop))
        for place, token in enumerate(sequence.tokens[: position + 1])
    )


@pytest.mark.parametrize("seed", range(5))
def test_tokens_share_a_slot_only_with_the_same_past_and_freed_slots_are_used_again(seed):
    chance = random.Random(seed)
    waiting, active = [random_sequence(chance) for _ in range(200)], []
    tree, most = PrefixTree(waiting, BLOCKS), 0
    while waiting or active:
        while waiting and len(active) < 12:
            active.append(waiting.pop())
        tree.extend(active)
        most = max(most, sum(len(sequence.tokens) for sequence in active))
        for block in range(1, BLOCKS + 1):
            pasts, prompts = {}, {}
            for sequence in active:
                for position, slot in enumerate(sequence.memory[tree.stage(block), : len(sequence.tokens)]):
                    own = past(sequence, position, block)
                    assert pasts.setdefault(slot, own) == own
                    assert sequence.computed or prompts.setdefault(own, slot) == slot
        for sequence in active:
            sequence.computed = len(sequence.tokens)
            sequence.tokens.append(chance.randint(0, 1))
            if len(sequence.tokens) == sequence.final_length:
                tree.release(sequence)
        active = [sequence for sequence in active if len(sequence.tokens) < sequence.final_length]
    assert max(map(len, tree.stages)) <= most
