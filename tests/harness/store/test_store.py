import numpy as np
import pandas as pd
import pytest

from familiar.harness.arrays import BFLOAT16
from familiar.harness.store import DamagedShardError, Folder, Store, encode


def put(store, records):
    for shard in encode(records):
        store.write("things", shard)


def shards(tmp_path):
    return sorted((tmp_path / "store" / "things").glob("*.parquet"))


def test_every_kind_of_value_comes_back_and_scalars_open_in_pandas(tmp_path):
    frame = pd.DataFrame({"name": ["NA", "=1"], "value": [1.5, np.nan]})
    state = np.array([[1e5, -3e38], [0, 1]], np.float32)
    put(
        Store(Folder(tmp_path)), {"a": {"text": "Łódź", "tokens": [1, 2], "state": state, "frame": frame, "none": None}}
    )
    record = Store(Folder(tmp_path)).records("things", ["a"]).record(0)
    assert (record["text"], record["tokens"], record["none"]) == ("Łódź", [1, 2], None)
    np.testing.assert_array_equal(record["state"], state, strict=True)
    pd.testing.assert_frame_equal(record["frame"], frame)
    assert pd.read_parquet(tmp_path / "store" / "things")["text"].tolist() == ["Łódź"]


def test_bfloat16_is_stored_in_two_bytes_and_keeps_its_range(tmp_path):
    values = np.array([99840.0, -1.5] * 5000, np.float32)
    store = Store(Folder(tmp_path))
    put(store, {"a": {"state": (values.view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)}})
    np.testing.assert_array_equal(store.records("things", ["a"]).array("state")[0], values, strict=True)
    assert shards(tmp_path)[0].stat().st_size < 22_000


def test_records_come_in_the_order_asked_for_across_shards(tmp_path):
    store = Store(Folder(tmp_path))
    put(store, {"a": {"n": 1}, "b": {"n": 2}})
    put(store, {"c": {"n": 3}})
    records = store.records("things", ["c", "a", "absent", "b", "a"])
    assert records.column("n") == [3, 1, None, 2, 1]
    assert records[records.present][1:].column("n") == [1, 2, 1]


def test_the_first_copy_of_a_key_wins_even_if_the_second_writers_clock_is_behind(tmp_path, monkeypatch):
    put(Store(Folder(tmp_path)), {"a": {"n": 1}})
    monkeypatch.setattr("time.time_ns", lambda: 5)
    put(Store(Folder(tmp_path)), {"a": {"n": 2}, "b": {"n": 3}})
    assert Store(Folder(tmp_path)).records("things", ["a", "b"]).column("n") == [1, 3]


def test_two_writers_at_once_lose_nothing(tmp_path):
    one, other = Store(Folder(tmp_path)), Store(Folder(tmp_path))
    for number in range(5):
        put(one, {f"one {number}": {"n": number}, f"both {number}": {"n": number}})
        put(other, {f"other {number}": {"n": number}, f"both {number}": {"n": number}})
    assert len(Store(Folder(tmp_path)).index("things")) == 15


def test_a_view_hashes_by_value_and_not_by_timing_or_shard(tmp_path):
    def key(name, *shards):
        store = Store(Folder(tmp_path / name))
        for records in shards:
            put(store, records)
        return store.records("things", ["a", "b"]).content_key

    plain = key("plain", {"a": {"x": 1.0, "seconds": 1}, "b": {"x": 2.0, "seconds": 1}})
    assert plain == key("split", {"b": {"x": 2.0, "seconds": 7}}, {"a": {"x": 1.0, "seconds": 9}})
    assert plain != key("noisy", {"a": {"x": 1.0000001, "seconds": 1}, "b": {"x": 2.0, "seconds": 1}})


def test_half_written_and_truncated_shards_count_as_missing(tmp_path):
    put(Store(Folder(tmp_path)), {"a": {"n": 1}})
    put(Store(Folder(tmp_path)), {"b": {"n": 2}})
    first, second = shards(tmp_path)
    first.with_name(".1234.partial").write_bytes(first.read_bytes()[:50])
    second.write_bytes(second.read_bytes()[:-9])
    store = Store(Folder(tmp_path))
    assert list(store.index("things")) == ["a"]
    assert store.discard_damaged() and not store.discard_damaged()
    assert shards(tmp_path) == [first] and (tmp_path / "damaged" / "things" / second.name).exists()


@pytest.mark.parametrize("seed", range(3))
def test_a_flipped_bit_anywhere_never_gives_another_value(tmp_path, seed):
    random = np.random.default_rng(seed)
    records = {key: {"state": random.normal(size=16).astype(np.float32), "text": key * 3} for key in "abc"}
    put(Store(Folder(tmp_path)), records)
    (path,) = shards(tmp_path)
    intact, caught = path.read_bytes(), 0
    for place in range(seed, len(intact), 3):
        data = bytearray(intact)
        data[place] ^= 1 << random.integers(8)
        path.write_bytes(data)
        view = Store(Folder(tmp_path)).records("things", records)
        try:
            if view.present.any():
                assert view.column("text") == ["aaa", "bbb", "ccc"]
                np.testing.assert_array_equal(view.array("state"), [record["state"] for record in records.values()])
                continue
        except DamagedShardError:
            pass
        caught += 1
    assert caught > 100


def test_a_sound_shard_that_another_node_could_not_read_is_kept(tmp_path):
    store = Store(Folder(tmp_path))
    put(store, {"a": {"n": 1}})
    store.damaged.add(store.index("things")["a"].shard)
    assert store.discard_damaged()
    assert store.records("things", ["a"]).column("n") == [1] and not (tmp_path / "damaged").exists()
