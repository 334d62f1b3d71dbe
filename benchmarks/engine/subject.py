"""The model that everyone runs: a real checkpoint, or random weights in a real model's shapes."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import tokenizers
import torch
import transformers

from familiar.harness.engine import Engine
from familiar.harness.engine.cpu import keep_freed_memory
from familiar.harness.rows import Prompt, Record, Row

T = TypeVar("T")

_SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "head_dim", "vocab_size")
_GEMMA4 = {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "final_logit_softcapping": 30.0}
SHAPES = {
    "qwen3-1.7b": ("qwen3", (28, 2048, 6144, 16, 128, 151_936), {}),
    "qwen3-14b": ("qwen3", (40, 5120, 17_408, 40, 128, 151_936), {}),
    "gemma-4-12b": ("gemma4_unified_text", (48, 3840, 15_360, 16, 256, 262_144), _GEMMA4),
    "toy": ("qwen3", (4, 64, 192, 8, 8, 2048), {}),
}
_TEMPLATE = "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}<|turn|>assistant\n"


@dataclass
class Subject:
    label: str
    model: Any
    tokenizer: Any
    engine: Engine
    random: bool
    """Random weights never stop, so their answers are given a fixed spread of lengths."""

    @property
    def on_gpu(self) -> bool:
        return self.model.device.type == "cuda"


def load_subject(source: str, shape: str | None, dtype: str | None, prompts: list[Prompt]) -> Subject:
    keep_freed_memory()  # as `load_engine` does; it holds for the whole process, so the peers gain from it too
    transformers.logging.disable_progress_bar()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = dtype or ("bfloat16" if device == "cuda" else "float32")
    if shape:
        tokenizer = _train_tokenizer(prompts)
        torch.manual_seed(0)
        with torch.device(device):
            model = transformers.AutoModelForCausalLM.from_config(shape_config(shape), dtype=dtype).eval()
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype, device_map=device)
    label = f"random weights in the shapes of {shape}" if shape else source
    return Subject(label, model, tokenizer, Engine(model, tokenizer, prepack=True), random=bool(shape))


def shape_config(shape: str) -> Any:
    kind, sizes, extra = SHAPES[shape]
    settings = dict(zip(_SIZES, sizes, strict=True)) | {"num_key_value_heads": 8, "eos_token_id": 0, **extra}
    # With a tied head, random weights repeat their last token at every dose, and the sweep would share too much.
    return transformers.AutoConfig.for_model(kind, tie_word_embeddings=False, **settings)


def _train_tokenizer(prompts: list[Prompt]) -> Any:
    backend = tokenizers.ByteLevelBPETokenizer()
    texts = [f"user\n{prompt.text}\nassistant\n" for prompt in prompts]
    backend.train_from_iterator(texts, 1000, show_progress=False, special_tokens=["<|end|>", "<|turn|>"])
    trained = tokenizers.Tokenizer.from_str(backend.to_str())
    return transformers.PreTrainedTokenizerFast(tokenizer_object=trained, eos_token="<|end|>", chat_template=_TEMPLATE)


def timed(work: Callable[[], T]) -> tuple[T, float]:
    def now() -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    started = now()
    return work(), now() - started


def records_of(engine: Engine, rows: list[Any]) -> dict[Row, Record]:
    return {rows[index]: record for index, record in engine.run(rows)}
