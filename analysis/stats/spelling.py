"""The baseline beside every probe: what the names' spelling alone achieves on the same rows."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from familiar.analysis.method import Method
from familiar.analysis.stats.splitting import folds, splits
from familiar.harness.entities.spelling import ngram_decisions


def ngram_scores(
    names: Iterable[str],
    labels: ArrayLike,
    method: Method,
    *,
    scored: Iterable[str] | None = None,
    strata: ArrayLike | None = None,
) -> np.ndarray:
    """Decision values of the character n-gram model for `scored`, by default the training names themselves.

    As with a probe, a training name is scored out of fold, and any other by a fit on all of them. All values are NaN
    where a class has under 2 names.
    """
    training, positive = np.array(list(names), dtype=object), np.asarray(labels, dtype=bool)
    wanted = training if scored is None else np.array(list(scored), dtype=object)
    scores = np.full(len(wanted), np.nan)
    fold = folds(training, positive, method, strata=strata)
    if fold is None:
        return scores
    fold_of = dict(zip(training, fold.tolist(), strict=True))
    scorer = np.array([fold_of.get(name, -1) for name in wanted], dtype=int)
    for number, rows in enumerate([np.arange(len(fold)), *(rows for rows, _ in splits(fold))], -1):
        if (mine := scorer == number).any():
            scores[mine] = ngram_decisions(training[rows], positive[rows], wanted[mine])
    return scores
