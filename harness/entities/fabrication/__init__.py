"""Fabricated controls: names learned from the real ones, that belong to nobody and do not look it."""

import random
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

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
    earlier: Sequence[str] = (),
) -> list[str]:
    """`count` new names that match `real` in length, token count, qualifiers and character n-grams.

    `examples` are further real names to learn from. No new name is within two edits of one in `real`, `examples`
    or `avoid`. `screen` returns those of the names it is given that it knows to be free. Names chosen in an
    `earlier` run stay, as far as they still match. The result depends on the seed, and not on the order of real names.
    """
    coined = Coiner([*real, *examples]).names(random.Random(seed))
    taken = {*real, *examples, *avoid}
    near = near_matches(earlier, taken)
    kept = [name for name in earlier if name not in near]
    taken.update(kept)
    wanted = max(MIN_CANDIDATES, CANDIDATES_PER_NAME * count)
    candidates: list[str] = []
    for _ in range(10):  # a bound, for names so short that nearly every new one is close to a real one
        batch = list(islice(coined, max(wanted - len(candidates), wanted // 4)))
        near = near_matches(batch, taken)
        batch = [name for name in batch if name not in near and len(name) <= MAX_NAME_CHARACTERS]
        candidates += screen(batch) if screen else batch
        if len(candidates) >= wanted:
            break
    candidates = [*kept, *candidates]
    if len(candidates) < 2 * count:
        raise UserError(
            f"{len(real):,} real names support at most {len(candidates) // 2:,} matched fabricated ones, not "
            f"{count:,}. Ask for fewer, add real names, or supply fabricated rows yourself."
        )
    reference = shuffled(set(real), seed)[: max(MIN_REFERENCE, 5 * count)]
    return match(candidates, reference, count, tokenizers, np.random.default_rng(seed), earlier=len(kept))


def fabricate_domains(
    entities: pd.DataFrame,
    counts: Mapping[str, int],
    *,
    seed: int,
    tokenizers: Sequence[Any],
    earlier: Mapping[str, Sequence[str]] | None = None,
) -> pd.DataFrame:
    """Fabricated rows for each domain in `counts`, far from every name of the table and of the other domains."""
    controls: dict[str, list[str]] = {}
    taken = entities["entity"].tolist()
    for domain in sorted(counts):
        real = entities["entity"][(entities["domain"] == domain) & (entities["kind"] == "real")].tolist()
        try:
            controls[domain] = fabricate(
                real,
                counts[domain],
                seed=seed_from(seed, domain),
                tokenizers=tokenizers,
                avoid=taken,
                earlier=(earlier or {}).get(domain, ()),
            )
        except UserError as error:
            raise UserError(f"Domain {domain!r}: {error}") from None
        taken += controls[domain]
    return fabricated_rows(controls)


def fabricated_rows(controls: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """From the names of each domain."""
    rows = [(name, domain, "fabricated") for domain, names in controls.items() for name in names]
    return pd.DataFrame(rows, columns=["entity", "domain", "kind"], dtype=str)
