"""What a name gives away by its spelling alone."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from familiar.harness.entities.names import bare

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix
    from sklearn.pipeline import Pipeline

SHORTCUT = 0.1
"""A feature whose AUROC is further than this from one half gives the labels away."""
_NGRAMS: dict[str, Any] = {"analyzer": "char_wb", "ngram_range": (2, 5), "min_df": 2}


def ngram_model() -> "Pipeline":
    """The character n-gram classifier of Brzezinka (2026), unfitted. It takes a sequence of names."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    return make_pipeline(TfidfVectorizer(**_NGRAMS), LogisticRegression(C=1.0, max_iter=2000))


def count_ngrams(names: Iterable[str]) -> "csr_matrix":
    """[names, n-grams]: how often each name holds each n-gram that another holds too.

    Counting takes most of the time of a fit, so it is done once for all the fits of `ngram_margins`.
    """
    from scipy.sparse import csr_matrix
    from sklearn.feature_extraction.text import CountVectorizer

    names = list(names)
    try:
        return CountVectorizer(**_NGRAMS).fit_transform(names)
    except ValueError:  # no n-gram that two names share
        return csr_matrix((len(names), 0))


def ngram_margins(training: "csr_matrix", positive: np.ndarray, scored: "csr_matrix") -> np.ndarray:
    """Decision values for `scored` of `ngram_model` fitted on `training`; zeros where it can learn nothing.

    Both are rows of one `count_ngrams`. The n-grams and their weights are chosen by the training rows alone.
    """
    from sklearn.feature_extraction.text import TfidfTransformer

    shared = np.flatnonzero(training.getnnz(axis=0) >= _NGRAMS["min_df"])
    if not len(shared) or len(np.unique(positive)) < 2:
        return np.zeros(scored.shape[0])
    model = ngram_model().set_params(tfidfvectorizer=TfidfTransformer())
    return np.asarray(model.fit(training[:, shared], positive).decision_function(scored[:, shared]))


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
