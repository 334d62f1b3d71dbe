"""What a gate costs.

    python benchmarks/gate_cost.py commands [RUN] [--names 1 5000 50000]
    python benchmarks/gate_cost.py share GATE jobs/studies/cities.csv

`commands` times the commands from the outside, and `Gate` on a loaded model, for tables of invented names. RUN is a run
folder with gating results. Without one, a tiny random model is run first, so that everything around the engine shows.

`share` gives a query's cost as a share of the model's own forward pass on the same prompts, in one padded batch,
tokenised beforehand and with logits at the last position only. The target is the probe's share of the layers plus 15%.
The probe is also moved to other layers: its scores mean nothing there, but the cost is what a probe there would have.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import transformers
from commands import QUESTION, print_header, print_row, timed, write_names  # also puts `support` on the path

from familiar.harness import Gate
from familiar.harness.checkpoints import download
from familiar.harness.engine import Renderer, load_tokenizer
from familiar.harness.gate.bundle import Bundle
from familiar.harness.gate.tables import read_names
from familiar.harness.pins import ModelPin
from support.models import save_tiny_model
from support.studies import write_study

ALLOWANCE = 0.15
LONG_NAMES, LONG_TAIL = 100, " by the old mill" * 25
LEAST_TO_CALIBRATE, MAX_ERROR = 20, 0.99


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return clock() - start


def load(pin: ModelPin) -> tuple[Any, Any]:
    """The model and its tokenizer, as a user would have them."""
    model = transformers.AutoModelForCausalLM.from_pretrained(download(pin.weights), dtype=pin.dtype)
    return model.to("cuda" if torch.cuda.is_available() else "cpu"), load_tokenizer(pin)


def tiny_run(folder: Path) -> Path:
    keys = {"entities": write_names(folder / "entities.csv", 240), "models": save_tiny_model(folder / "tiny")}
    keys |= {"behaviour": {"per_decile": 1, "fabricated": 3, "samples": 1, "max_new_tokens": 2}}
    study = write_study(
        folder, **keys, prompts=QUESTION, experiments="gating", gating={"without": ["mind", "eigentrack"]}
    )
    timed("run", study, "--out", folder / "run")
    return folder / "run"


def commands(run: Path, counts: list[int], folder: Path) -> None:
    place, table = folder / "gate", folder / "names.csv"
    export = ("gate", "export", run, "--max-error", MAX_ERROR, "--out")
    exporting, _ = timed(*export, place)
    card = Bundle.load(place).card
    model, tokenizer = load(card.model)
    gate, domain = Gate.load(place, model, tokenizer), min(card.templates)
    loading = seconds(partial(Gate.load, place, model, tokenizer))
    print(f"{card.model.name}, layer {card.layer} of {card.model.layers}.", end=" ")
    print(f"`gate export`: {exporting:.1f} s. `Gate.load`: {loading:.2f} s.")

    cases = {f"{count:,}": (count, "") for count in counts}
    cases[f"{LONG_NAMES}, of {len(LONG_TAIL)} characters"] = LONG_NAMES, LONG_TAIL
    print_header("Names", "`gate score`", "`gate export --calibration`", "`Gate.score`", "`Gate.calibrate`")
    for title, (count, tail) in cases.items():
        names = pd.read_csv(write_names(table, count))["entity"] + tail
        incorrect = names.index % 4 == 0
        pd.DataFrame({"entity": names, "domain": domain, "incorrect": incorrect}).to_csv(table, index=False)
        cells = [f"{timed('gate', 'score', place, table)[0]:.1f} s", ""]
        cells += [f"{seconds(partial(gate.score, names, domain)):.3f} s", ""]
        if count >= LEAST_TO_CALIBRATE:
            cells[1] = f"{timed(*export, folder / 'own', '--calibration', table)[0]:.1f} s"
            cells[3] = f"{seconds(partial(gate.calibrate, names, incorrect, domain, max_error=MAX_ERROR)):.3f} s"
        print_row(title, *cells)


@torch.inference_mode()
def share(place: str, table: str, batches: list[int], repeats: int, clock: Callable[[], float]) -> None:
    exported = Bundle.load(place)
    card, pin = exported.card, exported.card.model
    model, tokenizer = load(pin)
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "left"
    gate, rows = Gate.load(place, model, tokenizer), read_names(table, None, "utf-8")

    print(f"{pin.name}, {pin.dtype}, {model.device}; the gate reads layer {card.layer} of {pin.layers}")
    print_header("Names", "Layer", "Gate", "Full pass", "Share", "Target")
    for size in batches:
        batch = rows.sample(size, random_state=0)
        rendered = Renderer(tokenizer, pin.date).render(card.prompts(batch["entity"], batch["domain"]))
        inputs = tokenizer.pad({"input_ids": [list(each.ids) for each in rendered]}, return_tensors="pt")
        full = partial(model, **inputs.to(model.device), logits_to_keep=1, use_cache=False)
        gated = partial(gate.score, batch["entity"].tolist(), batch["domain"].tolist())
        for layer in sorted({card.layer, 1, pin.layers // 2, pin.layers}):
            gate.bundle = Bundle(card.model_copy(update={"layer": layer}), exported.tensors)
            rounds = [(seconds(gated, clock), seconds(full, clock)) for _ in range(1 + repeats)]
            ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))
            target = layer / pin.layers + ALLOWANCE
            verdict = f"{target:.0%}: {'met' if ours / theirs <= target else 'missed'}"
            print_row(size, layer, f"{1e3 * ours:.1f} ms", f"{1e3 * theirs:.1f} ms", f"{ours / theirs:.0%}", verdict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    modes = parser.add_subparsers(dest="what", required=True)
    outside, inside = modes.add_parser("commands"), modes.add_parser("share")
    outside.add_argument("run", nargs="?", type=Path)
    outside.add_argument("--names", type=int, nargs="+", default=[1, 5000, 50_000])
    inside.add_argument("gate")
    inside.add_argument("table", help="Names to score.")
    inside.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    inside.add_argument("--repeats", type=int, default=5)
    inside.add_argument("--cpu-time", action="store_true", help="On one thread, for a machine that is busy.")
    options = parser.parse_args()
    if options.what == "commands":
        with tempfile.TemporaryDirectory() as folder:
            commands(options.run or tiny_run(Path(folder)), options.names, Path(folder))
        return
    if options.cpu_time:
        torch.set_num_threads(1)
    clock = time.process_time if options.cpu_time else time.perf_counter
    share(options.gate, options.table, options.batches, options.repeats, clock)


if __name__ == "__main__":
    main()
