"""The analysis of one model of the main paper's size (41 layers × 5,120 wide, 1,440 entities), in every experiment.

    python benchmarks/analysis_time.py DIR --cpus 2

The first call fills DIR (3 GB) with synthetic model records, analyses them in this process and prints each function's
CPU time. Every call then discards the analysis, times `familiar report` doing it on Ray, and times a repeat.
"""

import argparse
import asyncio
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import transformers
from analysis_speed import WIDTH, entity_table
from threadpoolctl import threadpool_limits

from familiar import jobs
from familiar.harness.arrays import BFLOAT16
from familiar.harness.engine import Renderer
from familiar.harness.items import MODEL_STAGES, Item
from familiar.harness.rows import Capture, Generate, Record, Trace
from familiar.harness.store import Folder, Store, encode
from familiar.jobs.planner import Planner
from familiar.jobs.resolve import resolve
from familiar.jobs.sweep import Sweep
from familiar.judges import JudgePool

BLOCKS = HEADS = 40
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXPERIMENTS = ["gradation", "transfer", "steering", "behaviour", "gating", "latents", "magnitude"]
COUNTRIES = ["Peru", "Chile", "Japan", "Italy"]
SHARD_ROWS = 256


class SyntheticModel:
    """Knows popular names better. Its states vary in 256 directions of falling variance, as real ones do."""

    def __init__(self, folder: Path) -> None:
        self.entities = entity_table(4, 1)[["entity", "domain", "kind", "popularity", "sitelinks"]]
        self.entities["answers"] = np.resize(COUNTRIES, len(self.entities))
        self._familiarity = dict(
            zip(self.entities["entity"], np.log2(self.entities["popularity"].fillna(0.5)) / 10, strict=True)
        )
        self._gold = dict(zip(self.entities["entity"], self.entities["answers"], strict=True))
        self._random = np.random.default_rng(0)
        self._basis = (self._random.normal(size=(256, WIDTH)) / np.arange(1, 257)[:, None] ** 0.5).astype(np.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
        self._renderer = Renderer(tokenizer, None)
        tokenizer.save_pretrained(folder)
        transformers.LlamaConfig(
            hidden_size=WIDTH, num_hidden_layers=BLOCKS, num_attention_heads=HEADS
        ).save_pretrained(folder)
        (folder / "model.safetensors").touch()

    def record(self, row: Capture | Generate | Trace) -> Record:
        (rendered,) = self._renderer.render([row.prompt])
        familiarity = self._familiarity.get(row.prompt.name, -1.0)
        record: Record = {"n_tokens": len(rendered.ids), "seconds": 0.01}
        if isinstance(row, Generate):
            return record | self._answer(row, familiarity)
        if isinstance(row, Trace):
            return record | self._trace(row, familiarity)
        record |= {"entity_tokens": rendered.entity_tokens, "entity_position": rendered.entity}
        record |= {"prompt_token": rendered.ids[-1], "entity_token": rendered.ids[rendered.entity]}
        record |= {"first_token": 100, "first_token_entropy": self._random.random() - familiarity}
        if row.readouts.checksum:
            record |= {"checksum": "synthetic", "prompt_ids": list(rendered.ids)}
        return record | self._readouts(row, familiarity, len(rendered.ids))

    def _answer(self, row: Generate, familiarity: float) -> Record:
        chance = familiarity + 0.2 * self._random.normal()
        country = self._gold.get(row.prompt.name, "") if chance > 0.5 else self._random.choice(["Mali", "Oman"])
        tokens = self._random.integers(100, 999, self._random.integers(1, row.decoding.max_new_tokens + 1)).tolist()
        answer = (
            "I don't know." if -0.5 < chance < 0 else f"It is in {country}, says {' '.join(map(str, tokens[:20]))}."
        )
        return {"answer": answer, "tokens": tokens, "cut_off": False, "mean_logprob": -1.0, "mean_entropy": 1.0}

    def _trace(self, row: Trace, familiarity: float) -> Record:
        record = {"answer_tokens": len(row.answer), "magnitude.first": self._noise(BLOCKS)}
        if row.features:
            record |= {"breadth": self._random.random(), "drift": self._random.random()}
            record |= {"spectra": self._noise(max(1, len(row.answer) - 1), 16) + 0.2 * np.float32(familiarity)}
            record["last_state"] = self._states([BLOCKS], familiarity)[0]
        return record

    def _readouts(self, row: Capture, familiarity: float, tokens: int) -> Record:
        wanted, record = row.readouts, {}
        layers = range(BLOCKS + 1) if wanted.residual is True else wanted.residual or ()
        for point in ("prompt", "entity"):
            states = zip(layers, self._states(layers, familiarity), strict=True)
            record |= {f"residual.{point}.{layer}": state for layer, state in states}
            if wanted.mlp:
                record |= {f"{name}.{point}": self._noise(BLOCKS) for name in ("ipr", "entropy", "magnitude")}
        record |= {f"tokens.{layer}": self._states([layer] * tokens, familiarity) for layer in wanted.tokens}
        if wanted.head_outputs:
            record |= {f"head_outputs.{layer}": self._noise(HEADS, WIDTH // HEADS) for layer in range(1, BLOCKS + 1)}
        if wanted.entity_attention:
            record["entity_attention"] = self._noise(BLOCKS, HEADS)
        return record | ({"logits": self._noise(len(wanted.logits))} if wanted.logits else {})

    def _states(self, layers: Sequence[int], familiarity: float) -> np.ndarray:
        latent = self._random.standard_normal((len(layers), 256), np.float32)
        latent[:, 5] += 8 * familiarity * np.array(layers) / BLOCKS
        states = latent @ self._basis + 3 * self._noise(len(layers), WIDTH)
        return (states.view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)

    def _noise(self, *shape: int) -> np.ndarray:
        return self._random.random(shape, np.float32)


async def fill(folder: Path, experiments: list[str]) -> None:
    """Run the study with the synthetic model in place of the actors, and every task in this process."""
    model, out = SyntheticModel(folder / "synthetic"), Folder(folder / "out")
    model.entities.to_csv(folder / "entities.csv", index=False)
    prompts = {"main": "Where is {entity}?", "other": "In what land is {entity}?", "neutral": "Describe {entity}."}
    study = {"entities": folder / "entities.csv", "models": folder / "synthetic", "dtype": "bfloat16"}
    study |= {"prompts": prompts, "experiments": experiments, "transfer": {"neutral": "neutral"}}
    manifest = resolve(jobs.load_study(study), out, None, jobs.Resources(gpus=0))
    planner, seconds = Planner(Store(out), lambda item: True), Counter[str]()
    judges, sweep = JudgePool(planner, planner.store), Sweep(manifest, planner)

    def result(item: Item) -> Record:
        if item.stage in MODEL_STAGES:
            return model.record(item.work)
        start, (function, args, kwargs) = time.process_time(), item.work
        found = function(*args, **kwargs)
        seconds[f"{item.stage} {function.__module__.removeprefix('familiar.')}.{function.__name__}"] += (
            time.process_time() - start
        )
        return found

    async def compute(items: Sequence[Item]) -> None:
        for start in range(0, len(items), SHARD_ROWS):
            await planner.finished(
                items[0].table, encode({item.key: result(item) for item in items[start : start + SHARD_ROWS]})
            )

    def submit(items: Sequence[Item]) -> None:
        for table in {item.table for item in items}:
            alike = [item for item in items if item.table == table]
            judges.submit(alike) if alike[0].stage == "judge" else group.create_task(compute(alike))

    async with asyncio.TaskGroup() as group:
        planner.submit, serving = submit, group.create_task(judges.serve())
        await sweep.run()
        serving.cancel()
    for name, spent in seconds.most_common():
        print(f"{spent:7.1f} CPU-s  {name}")
    print(f"{seconds.total():7.1f} CPU-s  in all")
    if sweep.unfinished:
        raise SystemExit(f"Unfinished: {sweep.unfinished}")
    manifest.save(out)


def time_report(out: Path, cpus: int, label: str) -> None:
    start = time.perf_counter()
    outcome = jobs.report(out, resources=jobs.Resources(gpus=0, cpus=cpus))
    tasks = sum(outcome.stages[stage]["computed"] for stage in ("derive", "analyse"))
    print(f"{label}: {time.perf_counter() - start:.1f} s, {tasks} tasks computed", *outcome.problems)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cpus", type=int, default=2, help="0 stops after the CPU times.")
    parser.add_argument("--experiments", nargs="+", default=EXPERIMENTS)
    parser.add_argument("--keep-derived", action="store_true", help="Do not fit directions and train SAEs again.")
    options = parser.parse_args()
    folder = options.folder.absolute()
    if not (folder / "out" / "manifest.json").exists():
        import torch

        torch.set_num_threads(1)
        with threadpool_limits(1):
            asyncio.run(fill(folder, options.experiments))
    elif not (folder / "synthetic").is_dir():
        raise SystemExit(f"{folder} was not made by this benchmark.")
    if options.cpus:
        for stage in ("analyse",) if options.keep_derived else ("analyse", "derive"):
            shutil.rmtree(folder / "out" / "store" / stage, ignore_errors=True)
        time_report(folder / "out", options.cpus, f"Analysis on {options.cpus} cores")
        time_report(folder / "out", options.cpus, "Again, unchanged")


if __name__ == "__main__":
    main()
