"""The baseline beside every probe: what the names' spelling alone achieves on the same rows."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from familiar.analysis.method import Method
from familiar.analysis.stats.splitting import folds, scoring_folds, splits
from familiar.harness.entities.spelling import ngram_decisions


def ngram_scores(
    names: Iterable[str],
    labels: ArrayLike,
    method: Method,
    *,
    scored: Iterable[str] | None = None,
    strata: ArrayLike | None = None,
    alike: Method | None = None,
) -> np.ndarray:
    """Decision values of the character n-gram model for `scored`, by default the training names themselves.

    As with a probe, a training name is scored out of fold, and any other as `scoring_folds` says. All values are NaN
    where a class has under 2 names.
    """
    training, positive = np.array(list(names), dtype=object), np.asarray(labels, dtype=bool)
    wanted = training if scored is None else np.array(list(scored), dtype=object)
    scores = np.full(len(wanted), np.nan)
    fold = folds(training, positive, method, strata=strata)
    if fold is None:
        return scores
    scorer = scoring_folds(wanted, dict(zip(training, fold.tolist(), strict=True)), alike)
    for number, rows in enumerate([np.arange(len(fold)), *(rows for rows, _ in splits(fold))], -1):
        if (mine := scorer == number).any():
            scores[mine] = ngram_decisions(training[rows], positive[rows], wanted[mine])
    return scores
