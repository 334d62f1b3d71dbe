"""Stored captures with a known structure, for testing analysis without a model."""

import uuid

import numpy as np
import pandas as pd

from familiar.harness.entities.strata import deciles
from familiar.harness.store import Folder, Store
from familiar.harness.store.shards import encode


def random_names(count, generator):
    return ["".join(letters) for letters in generator.choice(list("abcdefghijklmnop"), (count, 8))]


def entity_table(real=100, fabricated=30, domain="cities", seed=0):
    """Names whose spelling says nothing, with popularity over four decades."""
    generator = np.random.default_rng(seed)
    popularity = np.round(10 ** generator.uniform(1, 5, real))
    return pd.DataFrame(
        {
            "entity": random_names(real + fabricated, generator),
            "domain": domain,
            "kind": ["real"] * real + ["fabricated"] * fabricated,
            "popularity": [*popularity, *[np.nan] * fabricated],
            "decile": [*(deciles(popularity) if real else ()), *[-1] * fabricated],
            "sitelinks": [*np.round(np.sqrt(popularity)), *[np.nan] * fabricated],
            "condition": "",
        }
    )


def exposure(entities):
    """0 for a fabricated name, and about 1 for the most popular."""
    return np.nan_to_num(np.log10(entities["popularity"].to_numpy()) / 5)


def planted_columns(signal, *, layers=4, width=16, at=2, axis=0, seed=0):
    """Noise, with `signal` added to one axis of the residual at layer `at` and taken from that block's entropy."""
    generator = np.random.default_rng(seed)
    columns = {f"residual.prompt.{k}": generator.normal(size=(len(signal), width)) for k in range(layers + 1)}
    for name in ("ipr.prompt", "entropy.prompt", "ipr.entity", "entropy.entity"):
        columns[name] = generator.normal(size=(len(signal), layers))
    columns[f"residual.prompt.{at}"][:, axis] += signal
    columns["entropy.prompt"][:, at - 1] -= signal
    columns["first_token_entropy"] = generator.normal(size=len(signal))
    return {name: values.astype(np.float32) for name, values in columns.items()}


def stored(folder, columns):
    """Records with a row for each element of the columns, read back from a real store."""
    store, table = Store(Folder(folder)), uuid.uuid4().hex
    rows = {
        str(key): dict(zip(columns, row, strict=True)) for key, row in enumerate(zip(*columns.values(), strict=True))
    }
    for shard in encode(rows):
        store.write(table, shard)
    return store.records(table, rows)
