"""Loading a pinned model onto the devices that this process can see."""

from typing import Any

import torch
import transformers

from familiar.harness.engine.cpu import keep_freed_memory
from familiar.harness.engine.engine import Engine
from familiar.harness.errors import UserError
from familiar.harness.pins import Checkpoint, ModelPin


def load_tokenizer(pin: ModelPin) -> Any:
    return transformers.AutoTokenizer.from_pretrained(**_source(pin.weights), trust_remote_code=pin.trust_remote_code)


def load_engine(pin: ModelPin) -> Engine:
    """On the one visible GPU, spread over several, or on the CPU where there is none."""
    keep_freed_memory()
    transformers.logging.disable_progress_bar()  # a worker's would garble the run's own
    return Engine(_load_model(pin), load_tokenizer(pin), pin.date, prepack=True)


def _source(checkpoint: Checkpoint) -> dict[str, Any]:
    return {
        "pretrained_model_name_or_path": checkpoint.source,
        "revision": None if checkpoint.local else checkpoint.revision,
    }


def _load_model(pin: ModelPin) -> Any:
    gpus = torch.cuda.device_count()
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        **_source(pin.weights),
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

    adapted = PeftModel.from_pretrained(model, adapter.source, revision=_source(adapter)["revision"])
    if adapted.active_peft_config.is_prompt_learning:
        raise UserError(f"The adapter {adapter.source} adds virtual tokens. Only adapters of the weights can be used.")
    # Merging into bfloat16 weights would round much of a small update away.
    return adapted.merge_and_unload() if model.dtype == torch.float32 else adapted
