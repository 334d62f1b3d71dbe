"""The engine against itself: what mixing settings costs, and how far bfloat16 moves with the batch."""

import copy
import itertools
import sys
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.engine.race import relative_error
from benchmarks.engine.subject import Subject, records_of, timed
from benchmarks.engine.workloads import Workloads, spread
from familiar.harness.engine import Engine
from familiar.harness.rows import Capture, Decoding, Generate, Prompt


def mixing(subject: Subject, workloads: Workloads) -> dict[str, Any]:
    """Decoding speed with the sweep's 40 settings in one batch, as a share of the speed with none.

    Both do the same arithmetic: each row is a bare name of its own, so that little is shared, and none stops early.
    """
    engine = copy.copy(subject.engine)
    engine.stop_tokens = ()
    names = [Prompt(prompt.name, chat=False) for prompt in workloads.prompts(1280 if subject.on_gpu else 80)]
    decoding, settings = Decoding(0, 24), itertools.cycle(workloads.settings())
    batches = {
        "unsteered": [Generate(name, decoding) for name in names],
        "mixed": [Generate(name, decoding, next(settings)) for name in names],
    }
    seconds: dict[str, list[float]] = {name: [] for name in batches}
    for name, rows in 3 * list(batches.items()):
        seconds[name].append(timed(lambda: records_of(engine, rows))[1])  # noqa: B023
        print(f"mixing, {name}: {seconds[name][-1]:.2f} s", file=sys.stderr)
    share = min(seconds["unsteered"]) / min(seconds["mixed"])
    return {"rows": len(names), "steps": decoding.max_new_tokens, "seconds": seconds, "share": share}


def drift(subject: Subject, workloads: Workloads) -> dict[str, Any]:
    """The same rows in bfloat16, each alone and all in one batch."""
    engine = subject.engine
    if subject.model.dtype != torch.bfloat16:
        engine = Engine(_in_bfloat16(subject.model), subject.tokenizer)
    prompts = spread(workloads.prompts(320), 64 if subject.on_gpu else 32)
    tokens = 64 if subject.on_gpu else 24
    kinds = {
        "capture": [Capture(prompt) for prompt in prompts],
        "greedy": [Generate(prompt, Decoding(0, tokens)) for prompt in prompts],
        "sampled": [Generate(prompt, Decoding(0.7, tokens)) for prompt in prompts],
    }
    pairs = {}
    for kind, rows in kinds.items():
        together = records_of(engine, rows)
        pairs[kind] = [(records_of(engine, [row])[row], together[row]) for row in rows]
        print(f"drift, {kind}: done", file=sys.stderr)

    def shift(name: str) -> dict[str, float]:
        errors = [relative_error(batched[name], alone[name]) for alone, batched in pairs["capture"]]
        return {"median": float(np.median(errors)), "largest": max(errors)}

    readouts = (f"residual.prompt.{engine.anatomy.layers}", "ipr.prompt", "first_token_entropy")
    changed = {kind: sum(a["tokens"] != b["tokens"] for a, b in pairs[kind]) for kind in ("greedy", "sampled")}
    return {
        "rows": len(prompts),
        "tokens": tokens,
        "shifts": {name: shift(name) for name in readouts},
        "changed": changed,
    }


def _in_bfloat16(model: Any) -> Any:
    """As `from_pretrained` would load it: rotary frequencies, which are buffers, stay in float32.

    A GPU adds a product up in float32, in an order that depends on the number of rows, and rounds the sum. A CPU's
    own bfloat16 kernels may keep one order and so hide all drift. There the products go through float32 ones.
    """
    model = copy.deepcopy(model)
    for weight in model.parameters():
        weight.data = weight.data.bfloat16()
    for module in model.modules():
        if isinstance(module, torch.nn.Linear) and module.weight.is_cpu:
            weights = [each.detach().float() for each in module.parameters()]
            module.forward = partial(_rounded_product, weights)
    return model


def _rounded_product(weights: list[torch.Tensor], inputs: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.linear(inputs.float(), *weights).bfloat16()
