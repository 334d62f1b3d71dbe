"""The Gemma Scope, SAELens and sparsify files: which layer each one reads, and its weights as an `Sae`."""

import json
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from familiar.harness.errors import UserError
from familiar.harness.sae.autoencoder import Sae

Tensors = Mapping[str, np.ndarray]
Config = Mapping[str, Any]


def _gemma_scope(tensors: Tensors, config: Config) -> Sae:
    return Sae(tensors["w_enc"], tensors["b_enc"], tensors["w_dec"], tensors["b_dec"], tensors["threshold"])


def _saelens(tensors: Tensors, config: Config) -> Sae:
    architecture = config.get("architecture", "standard")
    activation = config.get("activation_fn_str") or config.get("activation_fn") or "relu"
    if activation == "topk":  # before version 6
        architecture, config = "topk", {**config, **config["activation_fn_kwargs"]}
    normalise: Any = config.get("normalize_activations") or "none"
    _require("architecture", architecture, "standard", "gated", "jumprelu", "topk")
    _require("activation_fn", activation, "relu", "topk")
    _require("signed", config.get("signed", False), False)
    # The other modes need a factor that the file does not hold. SAELens folds it into the weights when it saves.
    _require("normalize_activations", normalise, "none", "constant_norm_rescale", "layer_norm")

    encoder, decoder, threshold = tensors["w_enc"], tensors["w_dec"], 0.0
    if architecture == "gated":
        # The gate and the magnitude share one direction, so the gate is a threshold on the magnitude.
        gain = np.exp(tensors["r_mag"])
        encoder, bias, threshold = encoder * gain, tensors["b_mag"], tensors["b_mag"] - gain * tensors["b_gate"]
    else:
        bias = tensors["b_enc"]
    if config.get("rescale_acts_by_decoder_norm"):
        norms = np.linalg.norm(decoder, axis=1)
        encoder, bias, decoder = encoder * norms, bias * norms, decoder / norms[:, None]
    if config.get("apply_b_dec_to_input", True):
        bias = bias - tensors["b_dec"] @ encoder
    return Sae(
        encoder,
        bias,
        decoder,
        tensors["b_dec"],
        threshold=tensors["threshold"] if architecture == "jumprelu" else threshold,
        k=int(config["k"]) if architecture == "topk" else None,
        centre=bool((config.get("model_from_pretrained_kwargs") or {}).get("center_writing_weights")),
        normalise=normalise,
    )


def _sparsify(tensors: Tensors, config: Config) -> Sae:
    _require("activation", config.get("activation", "topk"), "topk")
    for option in ("transcode", "skip_connection", "signed"):
        _require(option, config.get(option, False), False)
    encoder = tensors["encoder.weight"].T
    bias = tensors["encoder.bias"] - tensors["b_dec"] @ encoder
    return Sae(encoder, bias, tensors["w_dec"], tensors["b_dec"], k=int(config["k"]))


def _require(setting: str, value: Any, *supported: Any) -> None:
    if value not in supported:
        raise ValueError(f"{setting} is {value!r}, and only {', '.join(map(repr, supported))} can be read")


class Format(NamedTuple):
    config: str | None
    """The file beside the weights that describes them."""
    build: Callable[[Tensors, Config], Sae]


FORMATS = {
    "params.npz": Format(None, _gemma_scope),
    "params.safetensors": Format("config.json", _gemma_scope),
    "sae_weights.safetensors": Format("cfg.json", _saelens),
    "sae.safetensors": Format("cfg.json", _sparsify),
}
"""By the name of the weights file."""


def read_config(path: Path | None) -> dict[str, Any]:
    """Flat, although SAELens 6 keeps some keys under `metadata`."""
    try:
        config = json.loads(path.read_bytes()) if path else {}
        return {**config, **(config.get("metadata") or {})}
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"Cannot read the SAE's description {path}: {error}") from None


def read_sae(weights: Path, config: Path | None) -> Sae:
    try:
        sae = FORMATS[weights.name].build(_read_tensors(weights), read_config(config))
    except KeyError as error:
        raise UserError(f"Cannot use the SAE {weights}: it has no {error}.") from None
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot use the SAE {weights}: {error}.") from None
    if sae.encoder.ndim != 2 or sae.decoder.shape != sae.encoder.T.shape or sae.bias.shape != (sae.latents,):
        raise UserError(f"Cannot use the SAE {weights}: the shapes of its encoder, bias and decoder do not agree.")
    if not all(np.isfinite(array).all() for array in (sae.encoder, sae.bias, sae.decoder)):
        raise UserError(f"Cannot use the SAE {weights}: it holds NaN or infinity.")
    return sae


def _read_tensors(path: Path) -> Tensors:
    """By lower-case name, since Gemma Scope has both `W_enc` and `w_enc`."""
    if path.suffix == ".npz":
        with np.load(path, allow_pickle=False) as archive:
            return {name.lower(): archive[name].astype(np.float32) for name in archive.files}
    from safetensors import SafetensorError
    from safetensors.torch import load_file  # NumPy has no bfloat16

    try:
        return {name.lower(): tensor.float().numpy() for name, tensor in load_file(path).items()}
    except SafetensorError as error:
        raise ValueError(str(error)) from error


_BLOCK_INPUT = re.compile(r"blocks\.(\d+)\.hook_resid_pre")
_BLOCK_OUTPUT = re.compile(
    r"(?:[\w.]+\.)?(?:blocks|layers|h)\.(\d+)(?:\.hook_resid_post|\.output)?|layer_(\d+)(?:_\w+)?"
)
_ELSEWHERE = re.compile(r"(?<![a-z])(?:mlp|att|attn|attention|transcoders?|crosscoders?|clt|embedding|embed)(?![a-z])")


def layer_read(folder: str, config: Config) -> int | None:
    """The layer that an SAE was trained on, by its hook's name or else its folder's; None if neither says.

    All three formats count blocks from 0, so the output of their block b is our layer b + 1.
    Raises ValueError for an SAE of anything but the residual stream between two blocks.
    """
    hook = config.get("hook_name") or config.get("hook_point") or config.get("hf_hook_point_in")
    site = str(hook or folder)
    if not _ELSEWHERE.search(site):
        for part in reversed(site.split("/")):
            if found := _BLOCK_INPUT.fullmatch(part):
                return int(found[1])
            if found := _BLOCK_OUTPUT.fullmatch(part):
                return int(found[1] or found[2]) + 1
        if not hook:
            return None
    raise ValueError(f"{site} is not the residual stream between two blocks")
