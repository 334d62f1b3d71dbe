import dataclasses
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from familiar.harness.items import model_item
from familiar.harness.keys import digest
from familiar.harness.pins import Checkpoint
from familiar.harness.rows import Capture, Decoding, Generate, Intervention, Prompt, Readouts, Trace, Vector
from support.engines import fake_pin

seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)
leaves = st.none() | st.text("ab:[\0", max_size=3) | st.binary(max_size=2) | st.integers(-2, 12) | st.just(0.5)
values = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", max_size=2), inner)
)

PIN, PROMPT = fake_pin(), Prompt.about("Łódź", "Where is {entity}?")
PUSH = Intervention("add", Vector(np.ones(4)), 2)
ANSWER = Generate(PROMPT, Decoding(0.7), (PUSH,))


@seeded
@given(values, values)
def test_keys_are_equal_exactly_when_values_are(one, other):
    assert (digest(one) == digest(other)) == (one == other)


@seeded
@given(st.text("ab\0", min_size=2), st.data())
def test_moving_a_boundary_between_texts_changes_the_key(text, data):
    one, other = data.draw(st.lists(st.integers(0, len(text)), min_size=2, max_size=2, unique=True))
    for wrap in (list, lambda texts: pd.DataFrame({"entity": texts})):
        assert digest(wrap([text[:one], text[one:]])) != digest(wrap([text[:other], text[other:]]))


@seeded
@given(st.dictionaries(st.text(max_size=3), leaves))
def test_the_order_of_a_mapping_is_no_part_of_its_key(mapping):
    assert digest(mapping) == digest(dict(reversed(mapping.items())))


@seeded
@given(st.lists(leaves | st.booleans(), max_size=6) | st.lists(st.none() | st.text("ał\0", max_size=2)))
def test_a_column_of_objects_is_keyed_as_the_list_of_its_cells(cells):
    assert digest(np.array(cells, dtype=object)) == digest(cells)


def test_a_frame_is_keyed_by_its_cells_and_not_its_index():
    frame = pd.DataFrame({"entity": ["a", None], "popularity": [1.0, np.nan], "wrong": pd.array([True, None])})
    assert digest(frame) == digest(frame.set_axis([7, 3])) == digest(frame.copy())
    edits = [frame.fillna({"entity": ""}), frame.fillna({"popularity": 0}), frame.fillna({"wrong": False}), frame[::-1]]
    assert len({digest(frame), *map(digest, edits), digest(frame.rename(columns={"entity": "name"}))}) == 6


def variations(value):
    """The value with each field, at any depth, changed in turn."""
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            for changed in variations(getattr(value, field.name)):
                yield dataclasses.replace(value, **{field.name: changed})
    elif isinstance(value, tuple):
        yield (*value, 1)
        yield from ((changed, *value[1:]) for changed in (variations(value[0]) if value else ()))
    elif isinstance(value, Vector):
        yield Vector(np.nextafter(value.values, np.float32(2)))
    else:
        yield "x" if value is None else not value if isinstance(value, bool) else value + type(value)(1)


@pytest.mark.parametrize("row", [ANSWER, Capture(PROMPT, Readouts(), (PUSH,)), Trace(PROMPT, (5, 6))])
def test_every_field_of_a_row_is_part_of_its_key(row):
    rows = [row, *variations(row)]
    assert len(rows) > 9
    assert len({model_item(PIN, each).key for each in rows}) == len(rows)


def test_a_model_is_keyed_by_what_changes_its_numbers_alone():
    def key(**changes):
        return model_item(dataclasses.replace(PIN, **changes), ANSWER).key

    assert key() == key(name="other", gpus=2, size=9.0, family="x", weights=Checkpoint("/moved", "fake", True))
    others = (
        key(dtype="float32"),
        key(date="2027-01-01"),
        key(weights=Checkpoint("fake", "2")),
        key(adapter=PIN.weights),
    )
    assert len({key(), *others}) == 5


def test_keys_are_the_same_in_another_process():
    code = "from familiar.harness.keys import digest; print(digest({'b': 1.0, 'a': ['x', None]}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == digest(
        {"a": ("x", None), "b": 1}
    )
