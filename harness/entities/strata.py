"""Ways to divide entities by how well known they are: ten deciles, or three conditions."""

import logging
from collections.abc import Iterable

import numpy as np
import pandas as pd

from familiar.harness.errors import UserError
from familiar.harness.keys import digest

log = logging.getLogger(__name__)


def deciles(popularity: np.ndarray) -> np.ndarray:
    """0 (rarest) to 9, with edges at the linear 10%...90% quantiles; a value on an edge goes up.

    The lowest value stays at 0 however many share it, or a table that is mostly zeros would call them popular.
    """
    # A value reaches an interpolated edge exactly when it reaches the next value above it. Whole ranks cannot round.
    ranks = -(-(len(popularity) - 1) * np.arange(1, 10) // 10)
    ordered = np.sort(popularity)
    return np.where(popularity == ordered[0], 0, np.searchsorted(ordered[ranks], popularity, side="right"))


def shuffled(names: Iterable[str], *seed: object) -> list[str]:
    """The names in a random order that depends on the seed and not on the order they came in."""
    return sorted(names, key=lambda name: digest(*seed, name))


def with_conditions(entities: pd.DataFrame, per_condition: int = 42) -> tuple[pd.DataFrame, bool]:
    """The rows that are known, obscure or fabricated, and whether any of those labels had to be derived.

    A domain that labels its real rows keeps its labels. In any other, the `per_condition` most popular rows are
    known, as many least popular ones obscure, and as many fabricated ones are drawn by a hash of the name; a small
    domain is halved. Rows keep their order and their index.
    """
    condition = entities["condition"].copy()
    derived = False
    for domain, rows in entities.groupby("domain", sort=False):
        fabricated = rows.index[rows["kind"] == "fabricated"]
        if rows["condition"].isin(["known", "obscure"]).any():
            if not (rows["condition"] == "fabricated").any():
                condition[fabricated] = "fabricated"
            continue
        condition[rows.index] = ""
        rows = rows.iloc[np.argsort([digest("condition", name) for name in rows["entity"]])]
        ranked = rows["popularity"].dropna().sort_values(kind="stable")
        count = min(per_condition, len(ranked) // 2)
        obscure, known = ranked.head(count), ranked.tail(count)
        # Equal popularity on both sides would make the labels a coin toss.
        obscure, known = obscure[obscure < known.min()], known[known > obscure.max()]
        if obscure.empty or known.empty:
            log.warning("Domain %r is left out: it has no conditions, and no popularity to derive them from.", domain)
            continue
        condition[obscure.index] = "obscure"
        condition[known.index] = "known"
        condition[rows.index[rows["kind"] == "fabricated"][:per_condition]] = "fabricated"
        derived = True
    if (condition == "").all():
        raise UserError(
            "This experiment compares known, obscure and fabricated entities. Give the entity table a `condition` "
            "column with those labels, or a `popularity` column to derive them from."
        )
    return entities.assign(condition=condition)[condition != ""], derived
