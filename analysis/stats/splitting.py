"""Folds and subsets. They go by name, so a name is never on both sides of a split."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from familiar.analysis.method import Method
from familiar.harness.keys import digest

FOLDS = 5
SEARCH_NAMES_PER_CLASS = 500


def folds(
    names: Iterable[Any], labels: ArrayLike, method: Method, *, count: int = FOLDS, strata: ArrayLike | None = None
) -> np.ndarray | None:
    """Each row's fold, from 0, balanced by label, or by `strata` where given. Rows of one name share a fold.

    A class with fewer than `count` names gets as many folds as it has names. The result is None where no split leaves
    both classes in every training set. Any identifier of rows that belong together serves as a name.
    """
    names, positive = list(names), np.asarray(labels, dtype=bool)
    kinds = positive if strata is None else np.asarray(strata)
    count = min(count, *(len({names[row] for row in np.flatnonzero(side)}) for side in (positive, ~positive)))
    if count < 2:
        return None
    assign = _hashed_folds if method.splits == "hashed" else _folds_in_file_order
    fold_of = assign(names, kinds, count, method.seed)
    fold = np.unique([fold_of[name] for name in names], return_inverse=True)[1]
    if all(len(set(fold[side].tolist())) > 1 for side in (positive, ~positive)):
        return fold
    return None if strata is None else folds(names, positive, method, count=count)


def splits(fold: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The training and held-out positions of each fold, as scikit-learn's `cv` arguments take them."""
    for held_out in range(fold.max() + 1):
        yield np.flatnonzero(fold != held_out), np.flatnonzero(fold == held_out)


def subset(
    names: Iterable[Any], quotas: Iterable[tuple[ArrayLike, int]], method: Method, *, purpose: str = "subset"
) -> np.ndarray:
    """A mask with `count` rows of each (mask, count) in `quotas`, or all rows of a mask that has fewer.

    Hashed subsets are nested: a larger count keeps the smaller one's rows. Subsets for different `purpose`s are
    independent. In file order, one generator runs through the quotas as they come.
    """
    names = list(names)
    chosen = np.zeros(len(names), dtype=bool)
    generator = np.random.default_rng(method.seed)
    for mask, count in quotas:
        rows = np.flatnonzero(np.asarray(mask, dtype=bool))
        if method.splits == "hashed":
            chosen[sorted(rows.tolist(), key=lambda row: digest(purpose, method.seed, names[row]))[:count]] = True
        elif len(rows):
            chosen[generator.choice(rows, min(count, len(rows)), replace=False)] = True
    return chosen


def search_rows(names: list[Any], positive: np.ndarray, method: Method) -> np.ndarray:
    """The positions on which to search the layers: all, or those of a seeded subset of a large class's names.

    A search makes hundreds of fits, and one fit costs more than its rows' share. The limit keeps large tables linear.
    """
    units = sorted(set(zip(names, positive.tolist(), strict=True)))
    side = np.array([label for _, label in units], dtype=bool)
    quotas = [(side, SEARCH_NAMES_PER_CLASS), (~side, SEARCH_NAMES_PER_CLASS)]
    drawn = subset((name for name, _ in units), quotas, method, purpose="search")
    kept = {units[position][0] for position in np.flatnonzero(drawn)}
    return np.flatnonzero([name in kept for name in names])


def fit_weights(names: Iterable[Any], fold_of: Mapping[Any, int], count: int, *, averaged: bool) -> np.ndarray:
    """[count + 1, names]: how much each fold's fit, and last the refit on all training rows, counts in a name's score.

    A training name gets the fit made without it, and any other the refit. But a refit has wider margins than a fold's
    fit, so where other names are ranked against training names, they must get the folds' fits, `averaged`.
    """
    fold = np.array([fold_of.get(name, count) for name in names], dtype=int)
    weights = np.eye(count + 1)[:, fold]
    if averaged and count:
        weights[:, fold == count] = np.append(np.full(count, 1 / count), 0)[:, None]
    return weights


def _hashed_folds(names: list[Any], kinds: np.ndarray, count: int, seed: int) -> dict[Any, int]:
    kinds_of = defaultdict(set)
    for name, kind in zip(names, kinds.tolist(), strict=True):
        kinds_of[name].add(kind)
    strata = defaultdict(list)
    for name in sorted(kinds_of, key=lambda name: digest("fold", seed, name)):
        strata[frozenset(kinds_of[name])].append(name)
    # Each stratum is cut into runs, not dealt out in turn, so that a new name moves only names at the cuts.
    return {name: rank * count // len(members) for members in strata.values() for rank, name in enumerate(members)}


def _folds_in_file_order(names: list[Any], kinds: np.ndarray, count: int, seed: int) -> dict[Any, int]:
    from sklearn.model_selection import StratifiedKFold

    fold = np.zeros(len(names), dtype=int)
    if np.unique(kinds, return_counts=True)[1].max() >= count:
        for number, (_, held_out) in enumerate(
            StratifiedKFold(count, shuffle=True, random_state=seed).split(fold, kinds)
        ):
            fold[held_out] = number
    return dict(zip(names[::-1], fold[::-1].tolist(), strict=True))  # a repeated name follows its first row
