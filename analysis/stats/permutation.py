"""Tests of "above chance" that repeat the fitting and the search on shuffled labels.

A bootstrap of pooled out-of-fold scores treats them as independent, which they are not, so its interval excludes 0.5
too often. These tests are exact: the best result of a search is compared with the best results of the same search.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from familiar.analysis.method import Method
from familiar.analysis.stats.estimates import auroc_of_ranks, aurocs, ranks, separation
from familiar.analysis.stats.probe import Read
from familiar.analysis.stats.splitting import folds, search_rows, splits
from familiar.harness.entities.spelling import count_ngrams

LEVEL = 0.05
RIDGE = 0.1
"""The penalty, as a share of a standardised row's squared norm."""
NGRAM_PENALTY = 4.0
"""Ridge's counterpart of the spelling model's C = 1: the logistic loss has a curvature of ¼ at even odds."""


class Chance(NamedTuple):
    p_value: float
    floor: float
    """The AUROC that the search exceeds on shuffled labels one time in twenty."""

    @property
    def above(self) -> bool:
        return self.p_value <= LEVEL


UNTESTED = Chance(np.nan, np.nan)


def probe_chance(
    read: Read,
    layers: Iterable[int],
    names: Iterable[Any],
    labels: ArrayLike,
    method: Method,
    *,
    blocks: ArrayLike | None = None,
) -> Chance:
    """Can the labels be read linearly from any of the layers? Labels are shuffled within `blocks`, such as domains.

    The statistic is the best layer's out-of-fold AUROC under ridge regression. Its predictions are linear in the
    labels, so one matrix product refits it for every shuffle.
    """
    test = ProbeTest(read, names, labels, method, blocks=blocks)
    for layer in layers:
        test.read(layer)
    return test.chance()


class ProbeTest:
    """`probe_chance` over the layers that pass through `read`. Given to `sweep_probe`, it saves reading them again."""

    def __init__(
        self, read: Read, names: Iterable[Any], labels: ArrayLike, method: Method, *, blocks: ArrayLike | None = None
    ) -> None:
        self._read, self._design = read, _shuffle(names, labels, method, blocks)
        self._areas: dict[int, np.ndarray] = {}

    def read(self, layer: int) -> np.ndarray:
        activations = self._read(layer)
        if self._design is not None and layer not in self._areas:
            rows, fold, shuffled = self._design
            gram = _standardised_gram(activations[rows])
            penalty = RIDGE * max(gram.diagonal().mean(), 1)
            self._areas[layer] = aurocs(shuffled, _ridge_predictions(gram, penalty, fold, shuffled))
        return activations

    def chance(self) -> Chance:
        return _compare(np.max(list(self._areas.values()), axis=0)) if self._areas else UNTESTED


def ngram_chance(names: Iterable[str], labels: ArrayLike, method: Method) -> Chance:
    """Can the labels be read from the names' spelling? As `probe_chance`, on the TF-IDF of their n-grams."""
    from sklearn.feature_extraction.text import TfidfTransformer

    names = list(names)
    design = _shuffle(names, labels, method, None)
    if design is None:
        return UNTESTED
    rows, fold, shuffled = design
    counts = count_ngrams(names[row] for row in rows)
    if not counts.shape[1]:
        return UNTESTED
    features = TfidfTransformer().fit_transform(counts)
    gram = (features @ features.T).toarray()
    gram -= gram.mean(axis=0)  # with the next line, this centres the features and keeps them sparse
    gram -= gram.mean(axis=1, keepdims=True)
    return _compare(aurocs(shuffled, _ridge_predictions(gram, NGRAM_PENALTY, fold, shuffled)))


def cells_chance(
    values: np.ndarray, names: Iterable[Any], labels: ArrayLike, method: Method, *, blocks: ArrayLike | None = None
) -> Chance:
    """Does any column of [rows, cells] separate the classes, in either direction?"""
    design = _shuffle(names, labels, method, blocks)
    if design is None:
        return UNTESTED
    rows, _, shuffled = design
    areas = auroc_of_ranks(shuffled @ ranks(values[rows].T).T, shuffled[0].sum(), len(rows))
    return _compare(np.nan_to_num(separation(areas), nan=0.5).max(axis=1))


def _compare(statistics: np.ndarray) -> Chance:
    return Chance(float(np.mean(statistics >= statistics[0] - 1e-12)), float(np.quantile(statistics[1:], 1 - LEVEL)))


def _shuffle(
    names: Iterable[Any], labels: ArrayLike, method: Method, blocks: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The rows tested, their folds, and [1 + permutations, rows] labels of which the first are the true ones."""
    names, positive = list(names), np.asarray(labels, dtype=bool)
    rows = search_rows(names, positive, method)
    names, positive = [names[row] for row in rows], positive[rows]
    fold = folds(names, positive, method)
    if fold is None:
        return None
    block = np.zeros(len(rows)) if blocks is None else np.asarray(blocks)[rows]
    members = defaultdict(list)
    for row, key in enumerate(zip(block.tolist(), names, strict=True)):
        members[key].append(row)
    # Names trade labels inside their fold, which keeps each fold's balance, and with names of as many rows.
    peers = defaultdict(list)
    for (place, _), own in sorted(members.items()):
        peers[place, fold[own[0]], len(own)].append(own)
    generator = np.random.default_rng(method.seed)
    shuffled = np.tile(positive, (1 + method.permutations, 1))
    for group in map(np.array, peers.values()):
        order = generator.permuted(np.tile(np.arange(len(group)), (method.permutations, 1)), axis=1)
        shuffled[1:, group] = generator.permuted(positive[group][order], axis=2)
    return rows, fold, shuffled


def _standardised_gram(activations: np.ndarray) -> np.ndarray:
    # Scaling on all rows reads no label, so it favours the true labels no more than the shuffled ones.
    standard = (activations - activations.mean(axis=0, dtype=float).astype(np.float32)).astype(np.float32, copy=False)
    standard -= standard.mean(axis=0, dtype=float).astype(np.float32)  # what rounding the first mean left over
    deviation = np.sqrt(np.einsum("ij,ij->j", standard, standard) / len(standard))
    standard /= np.where(deviation > 0, deviation, 1)
    return np.asarray(standard @ standard.T, dtype=float)


def _ridge_predictions(gram: np.ndarray, penalty: float, fold: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Out-of-fold predictions for each row of `labels` [shuffles, rows], from the Gram matrix of centred features."""
    predictions = np.empty(labels.shape)
    for training, held_out in splits(fold):
        system = gram[np.ix_(training, training)] + penalty * np.eye(len(training))
        targets = labels[:, training] - labels[0, training].mean()
        predictions[:, held_out] = targets @ np.linalg.solve(system, gram[np.ix_(training, held_out)])
    return predictions
