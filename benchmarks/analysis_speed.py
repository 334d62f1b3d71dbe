"""CPU time of the probe analyses on a synthetic model of the main paper's size, read from real shards.

    python benchmarks/analysis_speed.py                 # 41 layers × 5,120 wide, 1,440 entities, three prompts
    python benchmarks/analysis_speed.py --scaling       # gradation of one domain, at 1, 10 and 100 times the entities

At 100 times, the shards take 0.4 GB of temporary disk for each layer; `--blocks` sets fewer.
Each step is a task of its own in a run, so on two cores the wall time is about half the sum.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from familiar.analysis.gradation import grade_domain
from familiar.analysis.method import Method
from familiar.analysis.stats import sweep_probe
from familiar.analysis.transfer import CONTRASTS, Source, compare_sources, fit_source
from familiar.harness.arrays import BFLOAT16
from familiar.harness.entities import with_conditions
from familiar.harness.store import Folder, Records, Store
from familiar.harness.store.shards import encode

WIDTH = 5120
SHARD_ROWS = 256
METHOD = Method()


def entity_table(domains: int, scale: int) -> pd.DataFrame:
    decile = np.tile(np.repeat([*range(10), -1, -1], 30 * scale), domains)
    generator = np.random.default_rng(0)
    popularity = np.where(decile < 0, np.nan, 2 ** (decile + generator.random(len(decile))))
    return pd.DataFrame(
        {
            "entity": ["".join(name) for name in generator.choice(list("abcdefghijklmnop"), (len(decile), 12))],
            "domain": np.repeat([f"domain {number}" for number in range(domains)], 360 * scale),
            "kind": np.where(decile < 0, "fabricated", "real"),
            "popularity": popularity,
            "sitelinks": popularity,
            "decile": decile,
            "condition": "",
        }
    )


def captures(store: Store, table: str, entities: pd.DataFrame, layers: int) -> Records:
    """Activations whose variance falls off over 256 directions, as real ones do, with a graded signal in one."""
    generator = np.random.default_rng(0)
    basis = (generator.normal(size=(256, WIDTH)) / np.arange(1, 257)[:, None] ** 0.5).astype(np.float32)
    for start in range(0, len(entities), SHARD_ROWS):
        decile = entities["decile"].to_numpy()[start : start + SHARD_ROWS]
        columns = {name: generator.random((len(decile), layers)) for name in ("ipr.prompt", "entropy.prompt")}
        columns["first_token_entropy"] = generator.random(len(decile))
        for layer in range(layers + 1):
            latent = generator.standard_normal((len(decile), 256), np.float32)
            latent[:, 5] += 0.4 * decile * layer / layers
            state = latent @ basis + 3 * generator.random((len(decile), WIDTH), np.float32)
            columns[f"residual.prompt.{layer}"] = (state.view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)
        rows = {str(start + row): {name: values[row] for name, values in columns.items()} for row in range(len(decile))}
        for shard in encode(rows):
            store.write(table, shard)
    return store.records(table, map(str, range(len(entities))))


@contextmanager
def timed(step: str) -> Iterator[None]:
    start = time.process_time()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{step:44} {time.process_time() - start:7.1f} CPU-s   peak {peak:.1f} GiB", flush=True)


def paper_sized(store: Store, layers: int) -> None:
    entities = entity_table(4, 1)
    records = captures(store, "pl", entities, layers)
    with timed("gradation, 4 domains"):
        for rows in entities.groupby("domain").indices.values():
            grade_domain(records[rows], entities.iloc[rows], layers, METHOD)
    with timed("the gate's probe, 448 pooled rows"):
        anchors = entities[~entities["decile"].between(0, 6)].sample(448, random_state=0)
        read = records[anchors.index].residual
        sweep_probe(read, range(layers + 1), anchors["entity"], anchors["kind"] == "real", METHOD)
    chosen = with_conditions(entities)[0].assign(template="")
    prompts = {
        "pl": records[chosen.index],
        **{name: captures(store, name, chosen, layers) for name in ("en", "neutral")},
    }
    sources = [
        Source(contrast, prompt, domain)
        for contrast in CONTRASTS
        for prompt in prompts
        for domain in (*chosen["domain"].unique(), *[None] * (prompt != "neutral"))
    ]
    with timed(f"transfer, {len(sources)} sources"):
        fitted = [(source, fit_source(source, prompts, chosen, layers, METHOD)) for source in sources]
        compare_sources(fitted, chosen, ["pl", "en"], ["pl", "neutral"], METHOD)


def scaling(store: Store, layers: int) -> None:
    for scale in (1, 10, 100):
        entities = entity_table(1, scale)
        records = captures(store, f"times-{scale}", entities, layers)
        with timed(f"gradation, one domain of {len(entities):,}"):
            grade_domain(records, entities, layers, METHOD)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--blocks", type=int, default=40)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        store = Store(Folder(folder))
        (scaling if options.scaling else paper_sized)(store, options.blocks)


if __name__ == "__main__":
    main()
