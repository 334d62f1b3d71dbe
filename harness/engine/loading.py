"""Loading a pinned model onto the devices that this process can see."""

import warnings
from typing import Any

import torch
import transformers

from familiar.harness.checkpoints import download
from familiar.harness.engine.cpu import keep_freed_memory
from familiar.harness.engine.engine import Engine
from familiar.harness.errors import UserError
from familiar.harness.pins import Checkpoint, ModelPin


def load_tokenizer(pin: ModelPin) -> Any:
    folder = download(pin.weights, weights=False)
    return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=pin.trust_remote_code)


def load_engine(pin: ModelPin, *, prepack: bool = True) -> Engine:
    """On the one visible GPU, spread over several, or on the CPU where there is none.

    Prepacking takes a second or so on a CPU, which a few rows would not repay.
    """
    keep_freed_memory()
    transformers.logging.disable_progress_bar()  # a worker's would garble the run's own
    return Engine(_load_model(pin), load_tokenizer(pin), pin.date, prepack=prepack)


def _load_model(pin: ModelPin) -> Any:
    gpus = torch.cuda.device_count()
    load: Any = transformers.AutoModelForCausalLM.from_pretrained
    model, report = load(
        download(pin.weights),
        dtype=getattr(torch, pin.dtype),
        device_map="balanced" if gpus > 1 else "cuda:0" if gpus else None,
        trust_remote_code=pin.trust_remote_code,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{pin.name} lacks {len(missing)} weights, such as {missing[0]}, which would be left random.")
    return _adapt(model, pin.adapter) if pin.adapter else model


def _adapt(model: Any, adapter: Checkpoint) -> Any:
    from peft import PeftModel

    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")  # peft would go on, with those layers unadapted
        try:
            adapted = PeftModel.from_pretrained(model, download(adapter))
        except UserWarning as warning:
            raise UserError(f"The adapter {adapter.source} lacks weights for this model's layers.") from warning
    if adapted.active_peft_config.is_prompt_learning:
        raise UserError(f"The adapter {adapter.source} adds virtual tokens. Only adapters of the weights can be used.")
    # Merging into bfloat16 weights would round much of a small update away.
    return adapted.merge_and_unload() if model.dtype == torch.float32 else adapted
