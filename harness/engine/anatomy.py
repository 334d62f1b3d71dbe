"""Where things are in a transformers model. Every difference between families is in this file."""

import copy
import functools
import sys
import types
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from familiar.harness.checksum import weights_checksum
from familiar.harness.errors import UserError


class Block(NamedTuple):
    """The modules of one block. A part is None where the architecture has no such thing, or names it otherwise."""

    module: nn.Module
    attention: nn.Module | None
    queries: nn.Module | None
    """The attention's query projection, where that is not joined with those of keys and values."""
    heads: nn.Module | None
    """The attention's output projection, whose input is the heads side by side."""
    attention_write: nn.Module | None
    """The module whose output the attention adds to the residual stream."""
    mlp: nn.Module | None
    activation: nn.Module | None
    down_input: nn.Module | None
    """The MLP's down projection."""


class Anatomy:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.config = model.config.get_text_config()
        self.decoder = model.get_decoder()
        self.layers: int = self.config.num_hidden_layers
        self.width: int = self.config.hidden_size
        self.heads: int = getattr(self.config, "num_attention_heads", 0)
        self.context: int = getattr(self.config, "max_position_embeddings", None) or sys.maxsize
        stacks = (m for m in self.decoder.modules() if isinstance(m, nn.ModuleList) and len(m) == self.layers)
        if (stack := next(stacks, None)) is None or model.get_output_embeddings() is None:
            raise UserError(f"{type(model).__name__} is not a decoder-only language model with a stack of blocks.")
        self.blocks = [_dissect(block) for block in stack]
        self.norm = _part(self.decoder, "norm", "ln_f", "final_layer_norm", "final_layernorm", "norm_f")
        self.key_blocks = [self._key_block(block) for block in range(1, self.layers + 1)]
        """For each block, the block whose keys and values it attends to: itself, unless it reuses earlier ones."""

    @property
    def device(self) -> torch.device:
        """Where token ids go. Weights that accelerate has offloaded are on `meta`, and it moves the ids itself."""
        device = self.model.get_input_embeddings().weight.device
        return torch.device("cpu") if device.type == "meta" else device

    @functools.cached_property
    def checksum(self) -> str:
        return weights_checksum(self.model)

    def head_width(self, block: int) -> int:
        projection: Any = self.blocks[block - 1].heads
        return getattr(projection, "in_features", self.width) // self.heads  # GPT-2's Conv1D does not say

    def require(self, part: str, purpose: str) -> None:
        if any(getattr(block, part) is None for block in self.blocks):
            raise UserError(f"{type(self.model).__name__} has no `{part}` site in every block, so {purpose}.")

    def unembed(self, states: Tensor) -> Tensor:
        """Raw residuals [n, width] to float32 logits [n, vocabulary]."""
        logits = self.model.get_output_embeddings()(self.norm(states) if self.norm else states)
        if scale := getattr(self.config, "logit_scale", None):
            logits = logits * scale
        if divisor := getattr(self.config, "logits_scaling", None):
            logits = logits / divisor
        if cap := getattr(self.config, "final_logit_softcapping", None):
            logits = logits.div_(cap).tanh_().mul_(cap)
        return logits.float()

    def packing_limit(self, windows_announced: bool) -> int:
        """The longest sequence that can share a pass with others.

        Beyond it the model relies on a mask that it does not tell the attention function about, or picks its rotary
        frequencies by the longest sequence in the batch.
        """
        limits = [self.context, getattr(self.config, "attention_chunk_size", None)]
        kinds = getattr(self.config, "layer_types", None) or ["sliding_attention"]
        if not windows_announced and "sliding_attention" in kinds:
            limits.append(getattr(self.config, "sliding_window", None))
        rope = getattr(self.config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            limits.append(rope["original_max_position_embeddings"])
        return min(limit for limit in limits if limit)

    def _key_block(self, block: int) -> int:
        def reuses(block: int) -> bool:
            return getattr(self.blocks[block - 1].attention, "is_kv_shared_layer", False)

        if not reuses(block):
            return block
        kinds = self.config.layer_types
        return max(other for other in range(1, block) if not reuses(other) and kinds[other - 1] == kinds[block - 1])


def _part(module: nn.Module | None, *names: str) -> nn.Module | None:
    return next((part for name in names if isinstance(part := getattr(module, name, None), nn.Module)), None)


def _dissect(block: nn.Module) -> Block:
    attention = _part(block, "self_attn", "attn", "attention", "self_attention")
    mlp = _part(block, "mlp", "feed_forward", "ffn")
    # Gemma normalises what each sublayer writes. Elsewhere `post_attention_layernorm` is the MLP's input norm.
    normalises_writes = _part(block, "post_feedforward_layernorm") is not None
    return Block(
        block,
        attention,
        _part(attention, "q_proj"),
        _part(attention, "o_proj", "c_proj", "dense", "out_proj"),
        _part(block, "post_attention_layernorm") if normalises_writes else attention,
        mlp,
        _part(mlp or block, "act_fn", "act", "activation_fn", "gelu_impl"),
        _part(mlp or block, "down_proj", "c_proj", "dense_4h_to_h", "fc2", "fc_out", "w2"),
    )


def view_of(model: Any, attention: str) -> Any:
    """A second model on the same weights, in evaluation mode, with its own hooks, modules and attention function.

    The engine works only on views, so nothing that it does, or fails to undo, can reach the original. Hooks that the
    original has now fire in the view too.
    """
    copies: dict[int, Any] = {}

    def visit(module: Any) -> Any:
        if module is None or id(module) in copies:
            return copies.get(id(module))
        view = copies[id(module)] = object.__new__(type(module))
        state = view.__dict__
        for name, value in module.__dict__.items():
            state[name] = copy.copy(value) if name.startswith("_forward_") else _rebound(value, module, view)
        state["training"] = False
        state["_modules"] = {name: visit(child) for name, child in module._modules.items()}
        if hasattr(config := state.get("config"), "_attn_implementation"):
            if id(config) not in copies:
                copies[id(config)] = copy.deepcopy(config)
                copies[id(config)]._attn_implementation = attention
            state["config"] = copies[id(config)]
        return view

    model = getattr(model, "_orig_mod", model)  # torch.compile
    return visit(model.get_base_model() if hasattr(model, "get_base_model") else model)  # peft keeps its layers inside


def _rebound(value: Any, module: nn.Module, view: nn.Module) -> Any:
    """accelerate, among others, replaces a module's `forward` with a function that is bound to that very module."""
    if isinstance(value, types.MethodType) and value.__self__ is module:
        return types.MethodType(value.__func__, view)
    if isinstance(value, functools.partial) and value.args and value.args[0] is module:
        return functools.partial(value.func, view, *value.args[1:], **value.keywords)
    return value
