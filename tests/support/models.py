"""Tiny random models of every supported family, with a real byte-level tokenizer. Nothing is downloaded."""

from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

LAYERS, WIDTH, HEADS, WINDOW, CONTEXT = 4, 32, 4, 8, 512
SPECIAL_TOKENS = ["<pad>", "<eos>", "<bos>", "<|turn|>", "<|end|>"]
PAD, EOS, BOS, TURN, END_OF_TURN = range(5)
VOCABULARY = len(SPECIAL_TOKENS) + 256
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|turn|>{{ message.role }}\n{{ message.content | trim }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>model\n{% endif %}"
)

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "max_position_embeddings": CONTEXT,
    "pad_token_id": PAD,
    "eos_token_id": EOS,
    "bos_token_id": BOS,
    "initializer_range": 0.15,  # large enough for answers to depend on the prompt
    "tie_word_embeddings": False,
}
_GATED = _COMMON | {"intermediate_size": 112, "num_key_value_heads": 2}
_GEMMA = _GATED | {"head_dim": 16, "sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"] * 2}
_GEMMA4 = _GEMMA | {"global_head_dim": 32, "final_logit_softcapping": 5.0}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
_UNTIED = {"tie_word_embeddings": False}

_CONFIGS = {
    "llama": ("llama", _GATED),
    "mistral": ("mistral", _GATED | {"sliding_window": WINDOW}),
    "qwen3": ("qwen3", _GATED | {"head_dim": 16}),
    "gemma2": (
        "gemma2",
        _GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0, "query_pre_attn_scalar": 9},
    ),
    "gemma3": ("gemma3_text", _GEMMA | {"query_pre_attn_scalar": 9}),
    "gemma3_multimodal": (
        "gemma3",
        _UNTIED
        | {"text_config": _GEMMA, "vision_config": _VISION | {"image_size": 8, "patch_size": 4}}
        | {"mm_tokens_per_image": 4},
    ),
    # As E2B and E4B: per-layer embeddings, and the last two blocks reuse the keys and values of the first two.
    "gemma4": (
        "gemma4",
        _UNTIED
        | {
            "text_config": _GEMMA4
            | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
            | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": VOCABULARY}
        },
    ),
    "gemma4_unified": (
        "gemma4_unified",
        _UNTIED | {"text_config": _GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}},
    ),
    "phi3": ("phi3", _GATED | {"sliding_window": WINDOW, "original_max_position_embeddings": CONTEXT}),
    "gpt2": ("gpt2", _COMMON | {"scale_attn_by_inverse_layer_idx": True}),
    "gpt_neox": ("gpt_neox", _COMMON | {"intermediate_size": 112}),
}
FAMILIES = tuple(_CONFIGS)


def tiny_tokenizer(chat=True):
    """One token per byte. Like Llama's and Gemma's, it adds a BOS that the chat template also writes."""
    symbols = SPECIAL_TOKENS + sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL_TOKENS)
    backend.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", BOS)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        eos_token="<eos>",
        bos_token="<bos>",
        chat_template=CHAT_TEMPLATE if chat else None,
    )


def tiny_model(family="llama", seed=0, **overrides):
    """A float32 model in evaluation mode, with LAYERS blocks of WIDTH. `overrides` go to its configuration."""
    model_type, settings = _CONFIGS[family]
    settings = {key: dict(value) if isinstance(value, dict) else value for key, value in settings.items()}
    settings.get("text_config", settings).update(overrides)
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(model_type, **settings))
        # Norm weights, biases and layer scalars start neutral, which would hide their being skipped.
        for name, tensor in model.state_dict().items():
            if tensor.ndim == 1 and tensor.is_floating_point():
                tensor.add_(0.1 * torch.randn_like(tensor))
            elif "lm_head" in name:
                tensor.normal_(std=0.3)
    model.generation_config.eos_token_id = [EOS, END_OF_TURN]
    return model.eval()


def save_tiny_model(folder, family="llama", chat=True, seed=0, **overrides) -> Path:
    """Write a checkpoint that loads like any other, and return its folder."""
    tiny_model(family, seed, **overrides).save_pretrained(folder)
    tiny_tokenizer(chat).save_pretrained(folder)
    return Path(folder)
