"""Fabricated controls: names learned from the real ones, that belong to nobody and do not look it."""

import random
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from familiar.harness.entities.fabrication.coining import Coiner
from familiar.harness.entities.fabrication.matching import match
from familiar.harness.entities.limits import MAX_NAME_CHARACTERS
from familiar.harness.entities.names import near_matches
from familiar.harness.entities.strata import shuffled
from familiar.harness.errors import UserError
from familiar.harness.keys import seed_from

MIN_CANDIDATES = 600
CANDIDATES_PER_NAME = 5
MIN_REFERENCE = 3_000
"""A larger domain is matched on a sample of its real names: this many, or five for each fabricated one."""


def fabricate(
    real: Sequence[str],
    count: int,
    *,
    seed: int,
    tokenizers: Sequence[Any] = (),
    examples: Collection[str] = (),
    avoid: Collection[str] = (),
    screen: Callable[[list[str]], list[str]] | None = None,
) -> list[str]:
    """`count` new names that match `real` in length, token count, qualifiers and character n-grams.

    `examples` are further real names to learn from. No new name is within two edits of one in `real`, `examples`
    or `avoid`. `screen` returns those of the names it is given that it knows to be free. The result depends on the
    seed and not on the order of any argument.
    """
    coined = Coiner([*real, *examples]).names(random.Random(seed))
    taken = {*real, *examples, *avoid}
    wanted = max(MIN_CANDIDATES, CANDIDATES_PER_NAME * count)
    candidates: list[str] = []
    for _ in range(10):  # a bound, for names so short that nearly every new one is close to a real one
        batch = list(islice(coined, max(wanted - len(candidates), wanted // 4)))
        near = near_matches(batch, taken)
        batch = [name for name in batch if name not in near and len(name) <= MAX_NAME_CHARACTERS]
        candidates += screen(batch) if screen else batch
        if len(candidates) >= wanted:
            break
    if len(candidates) < 2 * count:
        raise UserError(
            f"{len(real):,} real names support at most {len(candidates) // 2:,} matched fabricated ones, not "
            f"{count:,}. Ask for fewer, add real names, or supply fabricated rows yourself."
        )
    reference = shuffled(set(real), seed)[: max(MIN_REFERENCE, 5 * count)]
    with threadpool_limits(1):
        return match(candidates, reference, count, tokenizers, np.random.default_rng(seed))


def fabricate_domains(
    entities: pd.DataFrame, counts: Mapping[str, int], *, seed: int, tokenizers: Sequence[Any]
) -> pd.DataFrame:
    """Fabricated rows for each domain in `counts`, far from every name of the table and of the other domains."""
    rows: list[tuple[str, str]] = []
    for domain in sorted(counts):
        real = entities["entity"][(entities["domain"] == domain) & (entities["kind"] == "real")].tolist()
        taken = [*entities["entity"].tolist(), *(name for name, _ in rows)]
        try:
            names = fabricate(real, counts[domain], seed=seed_from(seed, domain), tokenizers=tokenizers, avoid=taken)
        except UserError as error:
            raise UserError(f"Domain {domain!r}: {error}") from None
        rows += [(name, domain) for name in names]
    return pd.DataFrame(rows, columns=["entity", "domain"]).assign(kind="fabricated")
