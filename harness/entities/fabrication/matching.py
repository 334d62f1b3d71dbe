"""Choose the candidates that, as a set, cannot be told from the real names by their spelling."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from familiar.harness.entities.spelling import SHORTCUT, count_ngrams, ngram_margins, surface_features, token_counts

log = logging.getLogger(__name__)

FOLDS = 5
ROUNDS = 10
CLOSE_ENOUGH = 0.015
"""Distance of an AUROC from one half at which the search ends."""
STILL_CLOSE = SHORTCUT / 2
"""Up to this distance, the names of an earlier run all stay. The n-gram model's moves that much with the folds
alone, so it may reach `SHORTCUT`."""
NGRAM_ROWS = 1_000
"""With fewer rows than this, the n-gram model's AUROC depends on the folds, so it is averaged over several splits."""


def match(
    candidates: Sequence[str],
    real: Sequence[str],
    count: int,
    tokenizers: Sequence[Any],
    rng: np.random.Generator,
    *,
    earlier: int = 0,
) -> list[str]:
    """`count` of the candidates, with the AUROC of every surface feature and of the n-gram model near one half.

    The AUROC of a feature is the mean, over the chosen names, of each one's rank among the real names, so a swap
    changes it by a known amount. The n-gram model's scores depend on the choice itself, and it is refitted after
    each round of swaps. The aim is one half and not less: a classifier that is reliably wrong also gives labels away.
    The search starts from the first `earlier` candidates.
    """
    names = [*real, *candidates]
    features = list(surface_features(names).values())
    for tokenizer in tokenizers:
        features += [token_counts(names, tokenizer), token_counts([f" {name}" for name in names], tokenizer)]
    ranks = np.column_stack([_centred_ranks(feature, len(real)) for feature in features])  # [names, features]
    spreads = ranks**2 - (ranks[: len(real)] ** 2).mean(axis=0)  # so that the names also vary as much as real ones
    gaps = np.hstack([ranks, 2 * spreads])[len(real) :]
    ngrams = count_ngrams(names)

    def assess(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each AUROC's distance from one half, the n-gram model's last, and every candidate's rank under that model."""
        with threadpool_limits(1):
            ngram = _ngram_ranks(ngrams, len(real), chosen, rng)
        return np.abs(np.column_stack([ranks[len(real) :], ngram])[chosen].mean(axis=0)), ngram

    if earlier == count:
        distances, _ = assess(np.arange(count))
        if distances[:-1].max() <= STILL_CLOSE and distances[-1] <= SHORTCUT:
            return list(candidates[:count])
    order = np.concatenate([np.arange(earlier), earlier + rng.permutation(len(candidates) - earlier)])
    order = _balance(gaps, order, count, rng)
    tried = []
    for _ in range(ROUNDS):
        distances, ngram = assess(order[:count])
        tried.append((distances.max(), order[:count]))
        if distances.max() <= CLOSE_ENOUGH:
            break
        # Half the way: the refitted model moves too, and a full step would overshoot.
        order = _balance(np.column_stack([gaps, ngram - ngram[order[:count]].mean() / 2]), order, count, rng)
    gap, best = min(tried, key=lambda attempt: attempt[0])
    if gap > SHORTCUT:
        log.warning(
            "Spelling still tells %d fabricated names from %d real ones, by an AUROC %.2f from chance. "
            "Add real names, or fabricate fewer.",
            count,
            len(real),
            gap,
        )
    return [candidates[index] for index in sorted(best)]


def _centred_ranks(values: np.ndarray, n_real: int) -> np.ndarray:
    """The share of the first `n_real` values that lie below each value, ties counting half, less one half."""
    real = np.sort(values[:n_real])
    return (np.searchsorted(real, values, "left") + np.searchsorted(real, values, "right")) / (2 * n_real) - 0.5


def _ngram_ranks(ngrams: Any, n_real: int, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each candidate's out-of-fold rank among the real names, under the model that tells those from the chosen."""
    fabricated = np.arange(ngrams.shape[0]) >= n_real
    train = ~fabricated
    train[n_real + chosen] = True
    ranks = []
    for _ in range(3 if train.sum() < NGRAM_ROWS else 1):
        folds = np.empty(len(train), dtype=int)
        for group in ~fabricated, fabricated & train, ~train:
            folds[group] = rng.permutation(group.sum()) % FOLDS
        scores = np.empty(len(train))
        for fold in np.unique(folds):
            fit = train & (folds != fold)
            scores[folds == fold] = ngram_margins(ngrams[fit], fabricated[fit], ngrams[folds == fold])
        ranks.append(_centred_ranks(scores, n_real)[n_real:])
    return np.mean(ranks, axis=0)


def _balance(gaps: np.ndarray, order: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Swap rows into and out of `order[:count]` until their `gaps` [candidates, features] average nearly zero."""
    order = order.copy()
    total = gaps[order[:count]].sum(axis=0)
    for _ in range(300 + 2 * count if len(order) > count else 0):
        if np.abs(total).max() < count * CLOSE_ENOUGH / 3:
            break
        leaving, entering = rng.integers(0, count, 200), rng.integers(count, len(order), 200)
        totals = total - gaps[order[leaving]] + gaps[order[entering]]
        best = (totals**2).sum(axis=1).argmin()
        if (totals[best] ** 2).sum() < (total**2).sum():
            total = totals[best]
            order[[leaving[best], entering[best]]] = order[[entering[best], leaving[best]]]
    return order
