"""Which entities are asked, and which of those a second judge sees."""

import math

import numpy as np
import pandas as pd

from familiar.analysis.method import Method
from familiar.analysis.stats import subset
from familiar.harness.keys import digest

DECILES = 10


def evaluation_subset(entities: pd.DataFrame, method: Method, *, per_decile: int, fabricated: int) -> pd.DataFrame:
    """From each domain, `per_decile` rows of each decile and `fabricated` fabricated names, with their index.

    Real rows without a decile form one stratum, ten times as large. A smaller stratum is taken whole. Strata are
    drawn in the order of Brzezinka (2026), which matters under `file_order`.
    """
    deciles, real = entities["decile"].to_numpy(), (entities["kind"] == "real").to_numpy()
    strata = [(real & (deciles == decile), per_decile) for decile in range(DECILES)]
    strata += [(real & (deciles < 0), DECILES * per_decile), (~real, fabricated)]
    domains = ((entities["domain"] == domain).to_numpy() for domain in entities["domain"].unique())
    quotas = ((domain & members, size) for domain in domains for members, size in strata)
    return entities[subset(entities["entity"], quotas, method, purpose="evaluation")]


def stratified_share(entities: pd.DataFrame, share: float, seed: int) -> np.ndarray:
    """A mask of `share` of the rows: one from every (domain, kind, decile) first, then in proportion to their sizes.

    A larger share holds every smaller one, so raising it buys only the difference.
    """
    rows = entities.reset_index(drop=True)
    rows = rows.assign(draw=[digest("share", seed, *row) for row in zip(rows["domain"], rows["entity"], strict=True)])
    strata = rows.sort_values("draw").groupby(["domain", "kind", "decile"])["draw"]
    order = rows.assign(depth=strata.cumcount() / strata.transform("size")).sort_values(["depth", "draw"]).index
    return np.isin(np.arange(len(rows)), order[: math.ceil(round(share * len(rows), 9))])
