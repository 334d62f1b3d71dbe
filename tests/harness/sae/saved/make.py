"""Writes the SAEs in this folder, and what the sae-lens library computes with them.

Run it where sae-lens is installed, which the project does not need: `python tests/harness/sae/saved/make.py`.
"""

import json
from pathlib import Path

import sae_lens
import torch
from sae_lens.loading.pretrained_sae_loaders import sparsify_disk_loader
from sae_lens.saes.sae import SAEMetadata
from safetensors.torch import save_file

HERE = Path(__file__).parent
WIDTH, LATENTS = 6, 14
VARIANTS = {
    "standard": (sae_lens.StandardSAE, sae_lens.StandardSAEConfig, {}),
    "jumprelu": (sae_lens.JumpReLUSAE, sae_lens.JumpReLUSAEConfig, {"apply_b_dec_to_input": False}),
    "gated": (sae_lens.GatedSAE, sae_lens.GatedSAEConfig, {"normalize_activations": "constant_norm_rescale"}),
    "topk": (sae_lens.TopKSAE, sae_lens.TopKSAEConfig, {"k": 3, "normalize_activations": "layer_norm"}),
    "topk_rescaled": (sae_lens.TopKSAE, sae_lens.TopKSAEConfig, {"k": 3, "rescale_acts_by_decoder_norm": True}),
}

torch.manual_seed(0)
torch.set_grad_enabled(False)
expected = {"states": 2 * torch.randn(20, WIDTH) + 0.5}


def record(name, sae):
    expected[name] = sae.encode(expected["states"])
    expected[f"{name}.decoded"] = sae.decode(expected[name])


for name, (kind, config, options) in VARIANTS.items():
    metadata = SAEMetadata(hook_name="blocks.1.hook_resid_post")
    sae = kind(config(d_in=WIDTH, d_sae=LATENTS, metadata=metadata, **options))
    for parameter in sae.parameters():
        parameter.normal_()
    sae.save_model(HERE / name)
    record(name, sae_lens.SAE.load_from_disk(HERE / name))

# sae-lens reads sparsify's format but does not write it.
folder = HERE / "sparsify" / "layers.1"
folder.mkdir(parents=True, exist_ok=True)
shapes = {"encoder.weight": (LATENTS, WIDTH), "encoder.bias": (LATENTS,), "W_dec": (LATENTS, WIDTH), "b_dec": (WIDTH,)}
save_file({name: torch.randn(shape).bfloat16() for name, shape in shapes.items()}, folder / "sae.safetensors")
(folder / "cfg.json").write_text(json.dumps({"d_in": WIDTH, "num_latents": LATENTS, "k": 3}))
record("sparsify", sae_lens.SAE.load_from_disk(folder, dtype="float32", converter=sparsify_disk_loader))

save_file(expected, HERE / "expected.safetensors", metadata={"sae-lens": sae_lens.__version__})
