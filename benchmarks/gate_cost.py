"""An exported gate's cost as a share of a full forward pass. The target is its share of the layers plus 15%.

    python benchmarks/gate_cost.py GATE jobs/studies/cities.csv

The full pass is the model's own, on the same prompts in one padded batch, tokenised beforehand and with logits at the
last position only. The gate's time includes rendering and tokenising. Besides the gate's own layer, its probe is moved
to others: the scores mean nothing there, but the cost is what a probe at that layer would have.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import transformers

from familiar.harness import Gate
from familiar.harness.engine import Renderer
from familiar.harness.gate.bundle import Bundle
from familiar.harness.gate.tables import read_names

ALLOWANCE = 0.15


def timed(work: Callable[[], object], clock: Callable[[], float]) -> float:
    start = clock()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return clock() - start


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gate")
    parser.add_argument("table", help="Names to score.")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="On one thread, for a machine that is busy.")
    options = parser.parse_args()
    if options.cpu_time:
        torch.set_num_threads(1)
    clock = time.process_time if options.cpu_time else time.perf_counter

    exported = Bundle.load(options.gate)
    card, pin = exported.card, exported.card.model
    source = {
        "pretrained_model_name_or_path": pin.weights.source,
        "revision": None if pin.weights.local else pin.weights.revision,
    }
    model = transformers.AutoModelForCausalLM.from_pretrained(**source, dtype=pin.dtype)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    tokenizer = transformers.AutoTokenizer.from_pretrained(**source, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    gate, rows = Gate.load(options.gate, model, tokenizer), read_names(options.table, None, "utf-8")

    print(f"{pin.name}, {pin.dtype}, {model.device}; the gate reads layer {card.layer} of {pin.layers}")
    print("names  layer  gate ms  full ms  share  target")
    for size in options.batches:
        batch = rows.sample(size, random_state=0)
        rendered = Renderer(tokenizer, pin.date).render(card.prompts(batch["entity"], batch["domain"]))
        inputs = tokenizer.pad({"input_ids": [list(each.ids) for each in rendered]}, return_tensors="pt")
        full = partial(model, **inputs.to(model.device), logits_to_keep=1, use_cache=False)
        gated = partial(gate.score, batch["entity"].tolist(), batch["domain"].tolist())
        for layer in sorted({card.layer, 1, pin.layers // 2, pin.layers}):
            gate.bundle = Bundle(card.model_copy(update={"layer": layer}), exported.tensors)
            rounds = [(timed(gated, clock), timed(full, clock)) for _ in range(1 + options.repeats)]
            ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))
            share, target = ours / theirs, layer / pin.layers + ALLOWANCE
            verdict = "met" if share <= target else "missed"
            print(f"{size:5} {layer:6} {1e3 * ours:8.1f} {1e3 * theirs:8.1f} {share:6.0%} {target:7.0%} {verdict}")


if __name__ == "__main__":
    main()
