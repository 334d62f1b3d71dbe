import dataclasses
import platform

import accelerate
import numpy as np
import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

from familiar.harness.arrays import BFLOAT16, widen
from familiar.harness.checksum import weights_checksum
from familiar.harness.engine import Engine, cpu, load_engine
from familiar.harness.errors import UserError
from familiar.harness.pins import Checkpoint, ModelPin
from familiar.harness.rows import Capture, Decoding, Generate, Intervention, Readouts, Trace
from support import plain
from support.models import HEADS, LAYERS, WIDTH, save_tiny_model, tiny_model
from support.plain import PROMPTS, TOKENIZER, assert_close, direction, run


def pin_of(folder, **changes):
    pin = ModelPin("tiny", Checkpoint(str(folder), "", local=True), "float32", LAYERS, WIDTH, HEADS, 0, "tiny", 0)
    return dataclasses.replace(pin, **changes)


def assert_same_results(engine, model, width=WIDTH):
    assert engine.fast, engine.note
    steering = (Intervention("add", direction(0, width), 1, "all", 0.5, relative=True),)
    rows = [Capture(PROMPTS[0]), Capture(PROMPTS[1], interventions=steering), Trace(PROMPTS[0], (9, 8, 7))]
    rows += [Generate(PROMPTS[0], Decoding(0.7, 4), edits) for edits in ((), steering)]
    for got, expected in zip(run(engine, rows), run(Engine(model, TOKENIZER, fast=False), rows), strict=True):
        assert_close(got, expected, tolerance=2e-4)


@pytest.mark.parametrize("family", ["gemma3_multimodal", "gemma4", "gemma4_unified", "gpt_neox"])
def test_a_saved_model_gives_the_results_of_the_one_in_memory(tmp_path, family):
    assert_same_results(load_engine(pin_of(save_tiny_model(tmp_path, family))), tiny_model(family))


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_prepacked_weights_give_the_same_results(tmp_path, family, monkeypatch):
    packed = []
    monkeypatch.setattr(cpu, "_gains_from_prepacking", lambda module: packed.append(module) or [True, False] * 2)
    wide = {"hidden_size": 256, "num_hidden_layers": 2, "initializer_range": 0.02}
    engine = load_engine(pin_of(save_tiny_model(tmp_path, family, **wide)))
    assert_same_results(engine, tiny_model(family, **wide), width=256)
    assert packed or platform.machine() != "x86_64"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_adapter_is_applied(tmp_path, dtype):
    base = pin_of(save_tiny_model(tmp_path / "base"), dtype=dtype)
    torch.manual_seed(0)
    adapted = peft.get_peft_model(tiny_model(), peft.LoraConfig(target_modules="all-linear", init_lora_weights=False))
    adapted.save_pretrained(tmp_path / "adapter")
    engine = load_engine(dataclasses.replace(base, adapter=Checkpoint(str(tmp_path / "adapter"), "", local=True)))
    [record] = run(engine, [Capture(PROMPTS[0])])
    assert engine.fast and record["residual.prompt.1"].dtype == (BFLOAT16 if dtype == "bfloat16" else np.float32)

    with torch.no_grad():
        ids = torch.tensor([plain.render(PROMPTS[0]).ids])
        expected = adapted(ids, output_hidden_states=True).hidden_states[1][0, -1].numpy()
    np.testing.assert_allclose(Engine(adapted, TOKENIZER).residuals(PROMPTS[:1], 1)[0], expected, atol=1e-4)
    error = np.linalg.norm(widen(record["residual.prompt.1"]) - expected)
    assert error < 0.1 * np.linalg.norm(load_engine(base).residuals(PROMPTS[:1], 1) - expected)


def test_an_adapter_of_another_model_is_refused(tmp_path):
    other = peft.get_peft_model(tiny_model(num_hidden_layers=2), peft.LoraConfig(target_modules=["q_proj"]))
    other.save_pretrained(tmp_path / "adapter")
    adapter = Checkpoint(str(tmp_path / "adapter"), "", local=True)
    with pytest.raises(UserError, match="lacks weights for this model's layers"):
        load_engine(pin_of(save_tiny_model(tmp_path / "base"), adapter=adapter))


def test_a_checkpoint_that_lacks_weights_is_refused(tmp_path):
    file = save_tiny_model(tmp_path) / "model.safetensors"
    save_file({name: weight.clone() for name, weight in load_file(file).items() if "lm_head" not in name}, file)
    with pytest.raises(UserError, match=r"lacks 1 weights, such as lm_head\.weight"):
        load_engine(pin_of(tmp_path))


def test_a_model_that_accelerate_has_dispatched(tmp_path):
    """Offloading installs the same wrappers as spreading a model over GPUs does."""
    places = dict.fromkeys(("model.embed_tokens", "model.rotary_emb", "model.norm", "lm_head"), "cpu")
    places |= {f"model.layers.{block}": "disk" if block % 2 else "cpu" for block in range(LAYERS)}
    dispatched = accelerate.dispatch_model(tiny_model(), places, main_device="cpu", offload_dir=tmp_path)
    assert_same_results(Engine(dispatched, TOKENIZER), tiny_model())


def test_the_checksum_is_of_the_users_model():
    model, engine = plain.model_and_engine("llama")
    [record] = run(engine, [Capture(PROMPTS[0], Readouts(residual=False, mlp=None, checksum=True))])
    assert (record["checksum"], tuple(record["prompt_ids"])) == (weights_checksum(model), plain.render(PROMPTS[0]).ids)
