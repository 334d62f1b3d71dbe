"""Is the signal carried by a few attention heads, the same ones in every domain, or spread over many?"""

from itertools import combinations

import numpy as np
import pandas as pd

from familiar.analysis.method import Method
from familiar.analysis.stats import aurocs, cells_chance, separation, spearman
from familiar.harness.store import Records

TOP = 20


def rank_heads(records: Records, entities: pd.DataFrame, method: Method) -> dict[str, pd.DataFrame]:
    """Score each head by how well its attention entropy at the prompt point tells known from fabricated names."""
    heads, domains = {}, []
    for domain, rows in entities.groupby("domain").indices.items():
        known = (entities["condition"].to_numpy() == "known")[rows]
        if known.all() or not known.any():
            continue
        entropy = records[rows].array("attention_entropy.prompt").astype(float)
        keys = records[rows].array("attention_keys.prompt")
        heads[domain] = _score_heads(entropy, keys, known)
        strength = heads[domain]["separation"]
        chance = cells_chance(entropy.reshape(len(rows), -1), entities["entity"].iloc[rows], known, method)
        domains.append(
            {
                "domain": domain,
                "n": len(rows),
                "heads": len(strength),
                "best_separation": strength.max(),
                "chance_floor": chance.floor,
                "p_value": chance.p_value,
                "share_from_80": (strength >= 0.8).mean(),
                "share_from_90": (strength >= 0.9).mean(),
            }
        )
    if not heads:
        return {}
    top = {domain: set(table.index[table["rank"] <= TOP]) for domain, table in heads.items()}
    pairs = pd.DataFrame(
        [
            (
                a,
                b,
                spearman(heads[a]["separation"], heads[b]["separation"]),
                len(top[a] & top[b]) / len(top[a] | top[b]),
            )
            for a, b in combinations(heads, 2)
        ],
        columns=["domain_a", "domain_b", "rank_correlation", "top_jaccard"],
    )
    shared = set.intersection(*top.values())
    everywhere = {"rank_consistency": pairs["rank_correlation"].astype(float).mean(), "heads_in_every_top": len(shared)}
    tables = [table.assign(domain=domain, in_every_top=table.index.isin(shared)) for domain, table in heads.items()]
    return {
        "gradation_heads": pd.concat(tables, ignore_index=True),
        "gradation_head_pairs": pairs,
        "gradation_head_summary": pd.DataFrame(domains).assign(**everywhere),
    }


def _score_heads(entropy: np.ndarray, keys: np.ndarray, known: np.ndarray) -> pd.DataFrame:
    """`entropy` is [rows, blocks, heads]. Equal scores are ranked by layer, then head."""
    flat = entropy.reshape(len(entropy), -1).T
    # Raw entropy grows with the prompt's length. As a share of its maximum, it does much less.
    normalised = np.divide(flat, np.log(keys), out=np.zeros_like(flat), where=keys > 1)
    block, head = np.unravel_index(np.arange(len(flat)), entropy.shape[1:])
    area = aurocs(known, flat)
    table = pd.DataFrame({"layer": block + 1, "head": head, "auroc": area, "separation": separation(area).round(12)})
    return table.assign(
        normalised_auroc=aurocs(known, normalised),
        rank=table["separation"].rank(method="first", ascending=False).astype(int),
    )
