"""Known and unknown, from a model's own answers, and the split of entities that every later step keeps."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from familiar.harness.keys import seed_from

SIDES = ("known", "unknown")
LEAST_PER_CLASS = 5
"""Training rows that a domain needs on each side to have a say in choosing a latent."""


def assign_splits(names: Iterable[str], seed: int) -> np.ndarray:
    """Half `train`, a tenth `validation`, the rest `test`, by a hash of the name alone: the same for every model."""
    draws = [seed_from("latents", seed, name) / 2**63 for name in names]
    return np.array(["train", "validation", "test"])[np.searchsorted([0.5, 0.6], draws, side="right")]


def label_entities(attributes: pd.DataFrame, known_attributes: int) -> pd.DataFrame:
    """From a row for each entity and attribute asked (`domain`, `entity`, `attribute`, `right`), a row for each entity.

    `label` is empty between the two classes, and for an entity with too few gold answers to have been known.
    """
    counts = attributes.groupby(["domain", "entity"])["right"].agg(asked="size", right="sum").reset_index()
    needed = counts["domain"].map(attributes.groupby("domain")["attribute"].nunique()).clip(upper=known_attributes)
    sides = [counts["right"] >= needed, (counts["right"] == 0) & (counts["asked"] >= needed)]
    return counts.assign(label=np.select(sides, SIDES, ""))


def usable_domains(domains: np.ndarray, first: np.ndarray, second: np.ndarray) -> list[str]:
    """The domains that have enough rows under both masks."""
    enough = [np.unique(domains[mask], return_counts=True) for mask in (first, second)]
    return sorted(set.intersection(*(set(names[counts >= LEAST_PER_CLASS].tolist()) for names, counts in enough)))


def selecting_domains(entities: pd.DataFrame) -> list[str]:
    masks = [((entities["split"] == "train") & (entities["label"] == side)).to_numpy() for side in SIDES]
    return usable_domains(entities["domain"].to_numpy(), *masks)
