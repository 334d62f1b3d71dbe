import random

import pytest

from familiar.harness.pool.backlog import SMALLEST_CHUNK, TRIES, Backlog
from support.engines import fake_items, fake_pin


def filled(count):
    backlog, items = Backlog(fake_pin()), fake_items(fake_pin(), count)
    for item in items:
        backlog.add(item)
    return backlog, items


def test_chunks_keep_neighbours_together_and_shrink():
    backlog, items = filled(2000)
    chunks = list(iter(lambda: backlog.take(1, 4) if backlog else None, None))
    sizes = [len(chunk.items) for chunk in chunks]
    assert [item for chunk in chunks for item in chunk.items] == items
    assert sizes[0] == 500 and sizes == sorted(sizes, reverse=True) and sizes[-2] == SMALLEST_CHUNK


def test_a_fast_copy_is_not_given_slivers_for_the_sake_of_copies_that_may_never_come():
    backlog, _ = filled(2000)
    backlog.note_progress("capture", 200)
    assert len(backlog.take(1, 32).items) == 800
    assert len(backlog.take(4, 32).items) == 300


@pytest.mark.parametrize("seed", range(20))
def test_exactly_the_poisoned_items_are_given_up(seed):
    backlog, items = filled(500)
    poisoned = {item.key for item in random.Random(seed).sample(items, 1 + seed % 5)}
    done, lost, failures = [], [], 0
    while backlog:
        chunk = backlog.take(1, 1)
        if poisoned & {item.key for item in chunk.items}:
            failures += 1
            lost += backlog.fail(chunk, certain=False)
            assert not backlog.hopeless
        else:
            done += chunk.items
            backlog.note_progress("capture", 1.0)
    assert {item.key for item in lost} == poisoned
    assert sorted(item.key for item in done + lost) == sorted(item.key for item in items)
    assert failures <= len(poisoned) * (9 + TRIES)


def test_a_model_that_fails_on_everything_is_found_out_in_six_tries():
    backlog, _ = filled(5000)
    for _ in range(6):
        assert not backlog.hopeless
        backlog.fail(backlog.take(1, 1), certain=False)
    assert backlog.hopeless
    assert len(backlog.drain()) == 5000 and not backlog
