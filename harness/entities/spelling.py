"""What a name gives away by its spelling alone."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from familiar.harness.entities.names import bare

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline

SHORTCUT = 0.1
"""A feature whose AUROC is further than this from one half gives the labels away."""


def ngram_model() -> "Pipeline":
    """The character n-gram classifier of Brzezinka (2026), unfitted. It takes a sequence of names."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    return make_pipeline(
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=2), LogisticRegression(C=1.0, max_iter=2000)
    )


def ngram_decisions(names: np.ndarray, positive: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Decision values for `scored` of the n-gram model fitted on `names`. Zeros where it can learn nothing."""
    try:
        model = ngram_model().fit(names, positive)
    except ValueError:  # one class, or no n-gram that two names share
        return np.zeros(len(scored))
    return np.asarray(model.decision_function(scored))


def token_counts(names: Sequence[str], tokenizer: Any) -> np.ndarray:
    """The length of each name on its own, without special tokens."""
    return np.array([len(ids) for ids in tokenizer(list(names), add_special_tokens=False)["input_ids"]])


def surface_features(names: Sequence[str]) -> dict[str, np.ndarray]:
    """What can be told about each name without reading it."""
    return {
        "characters": np.array([len(name) for name in names]),
        "words": np.array([len(name.split()) for name in names]),
        "qualifier": np.array([bare(name) != name for name in names], dtype=int),
    }
