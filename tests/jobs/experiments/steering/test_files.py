import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from familiar.analysis.steering.directions import random_direction
from familiar.harness.errors import UserError
from familiar.jobs.experiments.steering.files import export, read_direction
from familiar.jobs.experiments.steering.settings import OwnDirection


@pytest.fixture
def path(tmp_path):
    return tmp_path / "direction.safetensors"


def read(path, tensor=None):
    return read_direction("mine", OwnDirection(path=path, tensor=tensor))


def test_an_exported_direction_comes_back_bit_for_bit_with_its_layer(path):
    vector = random_direction(3840, 0)
    path.write_bytes(export({"familiarity.30": (30, vector), "refusal.44": (44, -vector)}, "m"))
    found = read(path, "refusal.44")
    assert found["value"].to_numpy().tobytes() == (-vector).tobytes()
    assert set(found["layer"]) == {44}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.int64])
def test_any_vector_is_scaled_to_unit_norm(path, dtype):
    save_file({"v": torch.tensor([[3, 0, -4]], dtype=dtype)}, path, metadata={"format": "pt"})
    np.testing.assert_allclose(read(path)["value"], [0.6, 0, -0.8], rtol=1e-6)
    assert read(path)["layer"].isna().all()


@pytest.mark.parametrize(
    ("tensors", "tensor", "message"),
    [
        ({"a": torch.ones(3), "b": torch.ones(3)}, None, "Name one under `tensor`: a, b"),
        ({"truth": torch.ones(3)}, "truht", "Did you mean 'truth'"),
        ({"a": torch.ones(4, 3)}, None, r"shape \[4, 3\]"),
        ({"a": torch.zeros(3)}, None, "all zeros"),
        ({"a": torch.tensor([1, torch.inf])}, None, "NaN or infinity"),
        ({}, None, "holds no tensor"),
    ],
)
def test_a_file_without_one_usable_vector_is_refused(path, tensors, tensor, message):
    save_file(tensors, path)
    with pytest.raises(UserError, match=message):
        read(path, tensor)


def test_a_missing_file_a_folder_and_a_pickle_are_refused(path):
    torch.save(torch.ones(3), path)
    for other in (path, path.parent, path.with_name("absent")):
        with pytest.raises(UserError, match="cannot be read as a safetensors file"):
            read(other)
