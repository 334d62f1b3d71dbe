import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from familiar.harness.errors import UserError
from familiar.harness.sae import SaeSource, autoencoder, locate
from familiar.harness.sae.formats import layer_read

SAVED = Path(__file__).parent / "saved"
EXPECTED = load_file(SAVED / "expected.safetensors")
STATES = EXPECTED["states"]
WIDTH = STATES.shape[1]


def found(path, layers=None, **settings):
    return locate(SaeSource(path=path, **settings), layers)


def gemma_scope(folder):
    """The weights that sae-lens saved as JumpReLU without `b_dec` on the input, which is Gemma Scope's encoder."""
    folder.mkdir(parents=True)
    np.savez(folder / "params.npz", **load_file(SAVED / "jumprelu/sae_weights.safetensors"))


def edited(folder, name="standard", **changes):
    shutil.copytree(SAVED / name, folder)
    (config,) = folder.rglob("cfg.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    return folder


@pytest.mark.parametrize("name", ["standard", "jumprelu", "gated", "topk", "topk_rescaled", "sparsify"])
def test_encoder_agrees_with_sae_lens(name):
    (file,) = found(SAVED / name)
    activations = file.load(WIDTH).encode(STATES)
    assert file.layer == 2
    assert 0.1 < (EXPECTED[name] > 0).mean() < 0.9
    np.testing.assert_array_equal(activations > 0, EXPECTED[name] > 0)
    np.testing.assert_allclose(activations, EXPECTED[name], atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize("name", ["standard", "topk_rescaled", "sparsify"])
def test_explained_variance_follows_the_library_s_reconstruction(name):
    residual = np.square(STATES - EXPECTED[f"{name}.decoded"]).sum() / np.square(STATES - STATES.mean(axis=0)).sum()
    assert found(SAVED / name)[0].load(WIDTH).explained_variance(STATES) == pytest.approx(1 - residual, rel=1e-4)


def test_topk_as_saelens_described_it_before_version_6(tmp_path):
    old = {"architecture": "standard", "k": None, "activation_fn_str": "topk", "activation_fn_kwargs": {"k": 3}}
    sae = found(edited(tmp_path / "sae", "topk", **old))[0].load(WIDTH)
    np.testing.assert_allclose(sae.encode(STATES), EXPECTED["topk"], atol=2e-5)


def test_both_gemma_scope_layouts(tmp_path):
    gemma_scope(tmp_path / "layer_0/width_16k/average_l0_50")
    second = tmp_path / "resid_post/layer_4_width_16k_l0_medium"
    second.mkdir(parents=True)
    tensors = load_file(SAVED / "jumprelu/sae_weights.safetensors")
    save_file({name.lower(): tensor for name, tensor in tensors.items()}, second / "params.safetensors")
    (second / "config.json").write_text(json.dumps({"hf_hook_point_in": "model.layers.4.output"}))
    files = found(tmp_path)
    assert [file.layer for file in files] == [1, 5]
    for file in files:
        np.testing.assert_allclose(file.load(WIDTH).encode(STATES), EXPECTED["jumprelu"], atol=2e-5)


def test_encoding_in_parts_changes_nothing(monkeypatch):
    sae = found(SAVED / "topk")[0].load(WIDTH)
    monkeypatch.setattr(autoencoder, "CELLS_AT_ONCE", 3 * sae.latents)
    np.testing.assert_allclose(sae.firing_rate(STATES), (EXPECTED["topk"] > 0).mean(axis=0))
    fired = EXPECTED["topk"][:, 5] > 0
    np.testing.assert_allclose(sae.preactivation(STATES, 5)[fired], EXPECTED["topk"][fired, 5], atol=2e-5)


@pytest.mark.parametrize("name", ["topk", "jumprelu", "gated"])
def test_a_few_latents_have_the_activations_that_they_have_among_all(name):
    sae = found(SAVED / name)[0].load(WIDTH)
    np.testing.assert_allclose(sae.activations(STATES, [5, 2]), EXPECTED[name][:, [5, 2]], atol=2e-5)
    assert sae.activations(STATES, []).shape == (len(STATES), 0)


def test_an_sae_trained_on_centred_states_ignores_their_mean(tmp_path):
    folder = edited(tmp_path / "sae", model_from_pretrained_kwargs={"center_writing_weights": True})
    plain = found(SAVED / "standard")[0].load(WIDTH).encode(STATES - STATES.mean(axis=1, keepdims=True))
    np.testing.assert_allclose(found(folder)[0].load(WIDTH).encode(STATES + 3), plain, atol=1e-4)


@pytest.mark.parametrize(
    ("folder", "config", "layer"),
    [
        ("x", {"hook_name": "blocks.8.hook_resid_pre"}, 8),
        ("x", {"hook_point": "blocks.8.hook_resid_post"}, 9),
        ("x", {"hf_hook_point_in": "model.language_model.layers.3.output"}, 4),
        ("gemma-scope-2b-pt-res/layer_12/width_16k/average_l0_82", {}, 13),
        ("sae-llama/layers.10", {}, 11),
        ("sae-gpt2/h.0", {}, 1),
        ("mine", {}, None),
    ],
)
def test_layers_count_from_one(folder, config, layer):
    assert layer_read(folder, config) == layer


@pytest.mark.parametrize(
    ("folder", "config"),
    [
        ("gemma-scope-2b-pt-mlp/layer_12/width_16k/average_l0_82", {}),
        ("gemma-scope-2b-pt-att/layer_12/width_16k/average_l0_82", {}),
        ("sae/layers.9.mlp", {}),
        ("layer_3", {"hook_name": "blocks.3.hook_resid_mid"}),
        ("layer_3", {"hf_hook_point_in": "model.layers.3.post_feedforward_layernorm.output"}),
    ],
)
def test_other_sites_are_refused(folder, config):
    with pytest.raises(ValueError, match="not the residual stream"):
        layer_read(folder, config)


def test_the_canonical_sparsity_is_taken_but_a_width_must_be_chosen(tmp_path):
    for name in (
        "width_16k/average_l0_22",
        "width_16k/average_l0_82",
        "width_16k/average_l0_176",
        "width_65k/average_l0_99",
    ):
        gemma_scope(tmp_path / "layer_2" / name)
    with pytest.raises(UserError, match=r"several SAEs for layer 3.*`folders`"):
        found(tmp_path)
    assert found(tmp_path, folders="*/width_16k/*")[0].weights == "layer_2/width_16k/average_l0_82/params.npz"
    with pytest.raises(UserError, match="no SAE for layer 2, only for 3"):
        found(tmp_path, [2])


def test_a_folder_is_pinned_by_content_not_by_place(tmp_path):
    (original,), (moved,) = found(SAVED / "standard"), found(shutil.copytree(SAVED / "standard", tmp_path / "copy"))
    assert moved.content_key == original.content_key
    assert found(edited(tmp_path / "other", apply_b_dec_to_input=False))[0].content_key != original.content_key
    shutil.copy(SAVED / "topk/sae_weights.safetensors", tmp_path / "copy")
    with pytest.raises(UserError, match="has changed"):
        moved.load(WIDTH)


def test_the_hub_is_read_at_one_commit_and_only_the_weights_needed(tmp_path, monkeypatch):
    for layer in range(3):
        gemma_scope(tmp_path / f"layer_{layer}/width_16k/average_l0_70")
    listing = [SimpleNamespace(rfilename=str(path.relative_to(tmp_path))) for path in tmp_path.rglob("*.npz")]
    downloads = []

    def download(repo, name, revision):
        downloads.append((repo, name, revision))
        return tmp_path / name

    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: SimpleNamespace(sha="c0ffee", siblings=listing))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    files = locate(SaeSource(repo="lab/scope-res"))
    assert not downloads
    assert len({file.content_key for file in files}) == 3
    files[1].load(WIDTH)
    assert downloads == [("lab/scope-res", "layer_1/width_16k/average_l0_70/params.npz", "c0ffee")]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("standard", {"normalize_activations": "expected_average_only_in"}, "normalize_activations"),
        ("standard", {"architecture": "temporal"}, "architecture is 'temporal'"),
        ("standard", {"architecture": "jumprelu"}, "has no 'threshold'"),
        ("sparsify", {"transcode": True}, "transcode"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, name, changes, message):
    with pytest.raises(UserError, match=message):
        found(edited(tmp_path / "sae", name, **changes))[0].load(WIDTH)


def test_mistakes_are_named(tmp_path):
    with pytest.raises(UserError, match="reads 6 values, but the model's width is 32"):
        found(SAVED / "standard")[0].load(32)
    with pytest.raises(UserError, match=r"reads layer 2 .* not 1"):
        found(SAVED / "standard", layer=1)
    gemma_scope(tmp_path / "mine")
    with pytest.raises(UserError, match="Nothing says which layer"):
        found(tmp_path / "mine")
    (tmp_path / "mine/params.npz").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UserError, match="Cannot use the SAE"):
        found(tmp_path / "mine", layer=3)[0].load(WIDTH)
