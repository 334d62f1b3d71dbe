"""Choose the candidates that, as a set, cannot be told from the real names by their spelling."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from familiar.harness.entities.spelling import SHORTCUT, ngram_decisions, surface_features, token_counts

log = logging.getLogger(__name__)

FOLDS = 5
ROUNDS = 10
CLOSE_ENOUGH = 0.015
"""Distance of an AUROC from one half at which the search ends."""
NGRAM_ROWS = 1_000
"""With fewer rows than this, the n-gram model's AUROC depends on the folds, so it is averaged over several splits."""


def match(
    candidates: Sequence[str], real: Sequence[str], count: int, tokenizers: Sequence[Any], rng: np.random.Generator
) -> list[str]:
    """`count` of the candidates, with the AUROC of every surface feature and of the n-gram model near one half.

    The AUROC of a feature is the mean, over the chosen names, of each one's rank among the real names, so a swap
    changes it by a known amount. The n-gram model's scores depend on the choice itself, and it is refitted after
    each round of swaps. The aim is one half and not less: a classifier that is reliably wrong also gives labels away.
    """
    names = [*real, *candidates]
    features = list(surface_features(names).values())
    for tokenizer in tokenizers:
        features += [token_counts(names, tokenizer), token_counts([f" {name}" for name in names], tokenizer)]
    ranks = np.column_stack([_centred_ranks(feature, len(real)) for feature in features])
    spreads = ranks**2 - (ranks[: len(real)] ** 2).mean(axis=0)
    gaps = np.hstack([ranks, 2 * spreads])[len(real) :]

    order = _balance(gaps, rng.permutation(len(candidates)), count, rng)
    tried = []
    for _ in range(ROUNDS):
        ngram = _ngram_ranks(names, len(real), order[:count], rng)
        chosen = np.column_stack([ranks[len(real) :], ngram])[order[:count]]
        tried.append((np.abs(chosen.mean(axis=0)).max(), order[:count]))
        if tried[-1][0] <= CLOSE_ENOUGH:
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


def _ngram_ranks(names: list[str], n_real: int, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each candidate's out-of-fold rank among the real names, under the model that tells those from the chosen."""
    texts = np.array(names, dtype=object)
    fabricated = np.arange(len(names)) >= n_real
    train = ~fabricated
    train[n_real + chosen] = True
    ranks = []
    for _ in range(3 if train.sum() < NGRAM_ROWS else 1):
        folds = np.empty(len(names), dtype=int)
        for group in ~fabricated, fabricated & train, ~train:
            folds[group] = rng.permutation(group.sum()) % FOLDS
        scores = np.empty(len(names))
        for fold in np.unique(folds):
            fit = train & (folds != fold)
            scores[folds == fold] = ngram_decisions(texts[fit], fabricated[fit], texts[folds == fold])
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
