"""The engine against its peers, on the same model, dtype and inputs. See docs/benchmarks.md.

The exit status is 1 if a peer's output disagrees with the engine's.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from benchmarks.engine import effects, report
from benchmarks.engine.race import Race
from benchmarks.engine.subject import SHAPES, load_subject
from benchmarks.engine.workloads import Workloads, read_prompts
from familiar.harness.errors import UserError

PARTS = ("capture", "sampling", "sweep", "features", "preamble", "long", "unshared", "single", "mixing", "drift")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("entities", type=Path, help="an entity table, or a folder of CSV tables")
    add("--template", help="the question, with {entity}; by default the paper's Polish ones")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub id or a folder")
    source.add_argument("--random-weights", choices=SHAPES, help="a model of this shape, with nothing downloaded")
    add("--dtype", choices=("float32", "bfloat16"), help="by default bfloat16 on a GPU and float32 on a CPU")
    add("--only", nargs="+", choices=PARTS, default=PARTS)
    add("--scale", type=float, default=1.0, help="shrink every workload and batch, to try the benchmark out")
    add("--sweep-entities", type=int, help="how many of the sweep's 126 the engine runs; by default 20 on a CPU")
    add("--peer-seconds", type=float, default=4.0, help="a peer runs batches for at least this long; inf for all")
    add("--out", type=Path, default=Path("runs/benchmark.json"))
    return parser.parse_args()


def main() -> int:
    options = parse()
    prompts = read_prompts(options.entities, options.template)
    subject = load_subject(options.model, options.random_weights, options.dtype, prompts)
    workloads = Workloads(prompts, subject, options.scale)
    race = Race(subject, options.peer_seconds, options.scale)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    results = {"setting": report.setting(subject, race.machine, options.scale), "cells": []}

    for part in (part for part in PARTS if part in options.only):
        if part == "mixing":
            results[part] = effects.mixing(subject, workloads)
        elif part == "drift":
            results[part] = effects.drift(subject, workloads)
        else:
            share = (options.sweep_entities or (126 if subject.on_gpu else 20)) / 126 if part == "sweep" else 1
            cells = race.run(part, getattr(workloads, part)(), share)
            results["cells"] += map(dataclasses.asdict, cells)
        options.out.write_text(json.dumps(results, indent=1))
    print(report.markdown(results))
    return int(any(cell["agrees"] is False for cell in results["cells"]))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
