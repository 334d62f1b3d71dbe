"""A study of any size whose model records are made up, so that its analysis can be timed without a model."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import transformers
from threadpoolctl import threadpool_limits

from familiar import jobs
from familiar.harness.arrays import BFLOAT16
from familiar.harness.engine import Renderer
from familiar.harness.garbage import collecting_rarely
from familiar.harness.items import MODEL_STAGES, Item
from familiar.harness.rows import Capture, Generate, Record, Trace
from familiar.harness.store import Folder, Store, encode
from familiar.jobs.planner import Planner
from familiar.jobs.resolve import resolve
from familiar.jobs.sweep import Sweep
from familiar.judges import JudgePool

HEAD_WIDTH = 128
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = {"main": "Where is {entity}?", "other": "In what land is {entity}?", "neutral": "Describe {entity}."}
COUNTRIES = ["Peru", "Chile", "Japan", "Italy"]
SHARD_ROWS = 256


class Size(NamedTuple):
    entities: int
    domains: int
    blocks: int
    width: int


def entity_table(size: Size) -> pd.DataFrame:
    """Random names, of which a sixth are fabricated in each domain."""
    generator, row = np.random.default_rng(0), np.arange(size.entities)
    fabricated = row // size.domains % 6 == 5
    popularity = np.where(fabricated, np.nan, 2 ** generator.uniform(0, 10, size.entities))
    return pd.DataFrame(
        {
            "entity": ["".join(name) for name in generator.choice(list("abcdefghijklmnop"), (size.entities, 12))],
            "domain": [f"domain {number}" for number in row % size.domains],
            "kind": np.where(fabricated, "fabricated", "real"),
            "popularity": popularity,
            "sitelinks": popularity,
            "answers": generator.choice(COUNTRIES, size.entities),
        }
    ).sort_values("domain", kind="stable")


class SyntheticModel:
    """Knows popular names better. Its states vary in 256 directions of falling variance, as real ones do."""

    def __init__(self, folder: Path, size: Size) -> None:
        self.entities, self._blocks, self._width = entity_table(size), size.blocks, size.width
        self._heads = size.width // HEAD_WIDTH
        self._familiarity = dict(
            zip(self.entities["entity"], np.log2(self.entities["popularity"].fillna(0.5)) / 10, strict=True)
        )
        self._gold = dict(zip(self.entities["entity"], self.entities["answers"], strict=True))
        self._random = np.random.default_rng(0)
        self._basis = (self._random.normal(size=(256, self._width)) / np.arange(1, 257)[:, None] ** 0.5).astype(
            np.float32
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
        self._renderer = Renderer(tokenizer, None)
        tokenizer.save_pretrained(folder)
        transformers.LlamaConfig(
            hidden_size=self._width, num_hidden_layers=self._blocks, num_attention_heads=self._heads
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
        record = {"answer_tokens": len(row.answer), "magnitude.first": self._noise(self._blocks)}
        if row.features:
            record |= {"breadth": self._random.random(), "drift": self._random.random()}
            record |= {"spectra": self._noise(max(1, len(row.answer) - 1), 16) + 0.2 * np.float32(familiarity)}
            record["last_state"] = self._states([self._blocks], familiarity)[0]
        return record

    def _readouts(self, row: Capture, familiarity: float, tokens: int) -> Record:
        wanted, record = row.readouts, {}
        layers = range(self._blocks + 1) if wanted.residual is True else wanted.residual or ()
        for point in ("prompt", "entity"):
            states = zip(layers, self._states(layers, familiarity), strict=True)
            record |= {f"residual.{point}.{layer}": state for layer, state in states}
            if wanted.mlp:
                record |= {f"{name}.{point}": self._noise(self._blocks) for name in ("ipr", "entropy", "magnitude")}
        record |= {f"tokens.{layer}": self._states([layer] * tokens, familiarity) for layer in wanted.tokens}
        if wanted.head_outputs:
            record |= {
                f"head_outputs.{layer}": self._noise(self._heads, HEAD_WIDTH) for layer in range(1, self._blocks + 1)
            }
        if wanted.entity_attention:
            record["entity_attention"] = self._noise(self._blocks, self._heads)
        return record | ({"logits": self._noise(len(wanted.logits))} if wanted.logits else {})

    def _states(self, layers: Sequence[int], familiarity: float) -> np.ndarray:
        latent = self._random.standard_normal((len(layers), 256), np.float32)
        latent[:, 5] += 8 * familiarity * np.array(layers) / self._blocks
        states = latent @ self._basis + 3 * self._noise(len(layers), self._width)
        return (states.view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)

    def _noise(self, *shape: int) -> np.ndarray:
        return self._random.random(shape, np.float32)


def analyse(folder: Path, size: Size, experiments: Sequence[str], **settings: object) -> tuple[Sweep, Counter[str]]:
    """Run a study into `folder`/out with every task in this process, on one thread.

    Gives the finished sweep, and the CPU-seconds of each analysis function by its full name.
    """
    model, out = SyntheticModel(folder / "synthetic", size), Folder(folder / "out")
    model.entities.to_csv(folder / "entities.csv", index=False)
    study = {"entities": folder / "entities.csv", "models": folder / "synthetic", "dtype": "bfloat16"}
    study |= {"prompts": PROMPTS, "experiments": experiments, "transfer": {"neutral": "neutral"}, **settings}
    manifest = resolve(jobs.load_study(study), out, None, jobs.Resources(gpus=0))
    sweep, seconds = Sweep(manifest, Planner(Store(out), lambda item: True)), Counter[str]()

    def result(item: Item) -> Record:
        if item.stage in MODEL_STAGES:
            return model.record(item.work)
        start, (function, args, kwargs) = time.process_time(), item.work
        found = function(*args, **kwargs)
        seconds[f"{function.__module__}.{function.__name__}"] += time.process_time() - start
        return found

    with threadpool_limits(1), collecting_rarely():
        asyncio.run(_serve(sweep, result))
    if sweep.unfinished:
        raise SystemExit(f"Unfinished: {sweep.unfinished}")
    manifest.save(out)
    return sweep, seconds


async def _serve(sweep: Sweep, result: Callable[[Item], Record]) -> None:
    """Run the sweep with `result` in place of the model and task pools."""
    planner = sweep.planner
    judges = JudgePool(planner, planner.store)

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
