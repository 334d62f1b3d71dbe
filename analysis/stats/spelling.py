"""The baseline beside every probe: what the names' spelling alone achieves on the same rows."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from familiar.analysis.method import Method
from familiar.analysis.stats.splitting import fit_weights, folds, splits
from familiar.harness.entities.spelling import count_ngrams, ngram_margins


def ngram_scores(
    names: Iterable[str],
    labels: ArrayLike,
    method: Method,
    *,
    scored: Iterable[str] | None = None,
    strata: ArrayLike | None = None,
    averaged: bool = False,
) -> np.ndarray:
    """Decision values of the character n-gram model for `scored`, by default the training names themselves.

    As with a probe, a training name is scored out of fold, and any other as `fit_weights` says. All values are NaN
    where a class has under 2 names.
    """
    training, positive = np.array(list(names), dtype=object), np.asarray(labels, dtype=bool)
    wanted = training if scored is None else np.array(list(scored), dtype=object)
    fold = folds(training, positive, method, strata=strata)
    if fold is None:
        return np.full(len(wanted), np.nan)
    fits = [*(rows for rows, _ in splits(fold)), np.arange(len(fold))]
    weights = fit_weights(wanted, dict(zip(training, fold.tolist(), strict=True)), len(fits) - 1, averaged=averaged)
    counts = count_ngrams(training if scored is None else [*training, *wanted])
    wanted_counts, scores = counts[counts.shape[0] - len(wanted) :], np.zeros(len(wanted))
    for rows, weight in zip(fits, weights, strict=True):
        if (mine := weight > 0).any():
            scores[mine] += weight[mine] * ngram_margins(counts[rows], positive[rows], wanted_counts[mine])
    return scores
