"""The check of the entity table that every report ends with."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from familiar.analysis.entities import check_entities, section
from familiar.harness.entities.spelling import token_counts
from familiar.harness.pins import ModelPin
from familiar.jobs.context import Context
from familiar.jobs.experiments.base import Tables, together

__all__ = ["measure", "section"]


async def measure(context: Context) -> Tables:
    table = context.manifest.entities
    if context.method.splits == "hashed":
        table = table.sort_values(["domain", "entity"], ignore_index=True)
    names, models = table["entity"].tolist(), context.manifest.models
    counted = await together(*(context.derive(count_tokens, pin, names, version=1) for pin in models.values()))
    counts = {name: found["counts"] for name, found in zip(models, counted, strict=True)}
    tables: Tables = await context.analyse(check_entities, table, token_counts=counts, seed=context.study.seed)
    return tables


def count_tokens(model: ModelPin, names: Sequence[str]) -> dict[str, Any]:
    from familiar.harness.engine import load_tokenizer

    return {"counts": np.asarray(token_counts(names, load_tokenizer(model)), dtype=np.int32)}
