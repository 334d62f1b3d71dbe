"""What lengths alone give away about which names are fabricated."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from familiar.analysis.gating.rows import ALL
from familiar.analysis.method import Method
from familiar.analysis.stats import auroc_interval, folds, separation, splits
from familiar.harness.store import Records

MATCHED = (0.35, 0.65)
"""Token counts pass the check if their AUROC lies in this range."""


def shortcut_tables(
    entities: pd.DataFrame, captures: Records, evaluated: np.ndarray, method: Method
) -> dict[str, pd.DataFrame]:
    """`evaluated` gives the positions of the evaluation rows among `entities`."""
    counts = captures.frame("entity_tokens", "n_tokens")
    return {
        "gating_lexical": lexical_baselines(
            entities.iloc[evaluated], counts["entity_tokens"].to_numpy()[evaluated], method
        ),
        "gating_tokenizer": tokenizer_check(entities, counts, method.seed),
    }


def lexical_baselines(rows: pd.DataFrame, tokens: np.ndarray, method: Method) -> pd.DataFrame:
    """AUROC of each length of the names, and of a logistic regression on all of them, out of fold."""
    names, fabricated = rows["entity"].to_numpy(), (rows["kind"] == "fabricated").to_numpy()
    features = {
        "characters": np.array([len(name) for name in names]),
        "words": np.array([len(name.split()) for name in names]),
        "word_length": np.array([np.mean([len(word) for word in name.split()]) for name in names]),
        "tokens": tokens,
    }
    if (fold := folds(names, fabricated, method)) is not None:
        model, lengths = LogisticRegression(max_iter=2000), np.column_stack(list(features.values()))
        features["all_lengths"] = cross_val_predict(
            model, lengths, fabricated, cv=splits(fold), method="decision_function"
        )
    found = {
        name: auroc_interval(fabricated, values, groups=names, seed=method.seed) for name, values in features.items()
    }
    return pd.DataFrame(
        {"feature": name, "n": area.n, **area.columns("auroc"), "separation": separation(area.value)}
        for name, area in found.items()
    )


def tokenizer_check(entities: pd.DataFrame, counts: pd.DataFrame, seed: int) -> pd.DataFrame:
    """AUROC of the token counts of the name and of the whole question, in all domains and in each.

    `counts` has a capture's `entity_tokens` and `n_tokens`. `matched` is null where a domain has one kind only.
    """
    fabricated, domains = (entities["kind"] == "fabricated").to_numpy(), entities["domain"].to_numpy()
    scopes = [(ALL, np.ones(len(entities), dtype=bool))]
    scopes += [(domain, domains == domain) for domain in np.unique(domains) if (domains != domain).any()]
    table = []
    for domain, rows in scopes:
        for text, column in {"name": "entity_tokens", "question": "n_tokens"}.items():
            area = auroc_interval(fabricated[rows], counts[column].to_numpy()[rows], seed=seed)
            matched = None if np.isnan(area.value) else MATCHED[0] <= area.value <= MATCHED[1]
            table.append({"domain": domain, "text": text, "n": area.n, **area.columns("auroc"), "matched": matched})
    return pd.DataFrame(table).astype({"matched": "boolean"})
