"""Point estimates and their 95% intervals. What cannot be estimated is NaN, never a zero."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Z_95 = 1.959964
CELLS_PER_BLOCK = 1 << 18
"""Resamples are drawn in blocks of about this many rows in all, which bounds the memory they take."""


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    n: int
    """The rows that it rests on."""

    def columns(self, name: str) -> dict[str, float]:
        """`name`, `name_low` and `name_high`, for a row of a result table."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def ranks(values: ArrayLike) -> np.ndarray:
    """Ranks from 1 along the last axis. Ties share their mean rank."""
    values = np.asarray(values, dtype=float)
    order = np.argsort(values, axis=-1)
    ordered = np.take_along_axis(values, order, axis=-1)
    count = values.shape[-1]
    position = np.arange(count)
    starts = np.ones(values.shape, dtype=bool)
    starts[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    first = np.maximum.accumulate(np.where(starts, position, 0), axis=-1)
    last = np.minimum.accumulate(np.where(np.roll(starts, -1, axis=-1), position, count)[..., ::-1], axis=-1)
    ranked = np.empty(values.shape)
    np.put_along_axis(ranked, order, (first + last[..., ::-1]) / 2 + 1, axis=-1)
    return np.where(np.isnan(values).any(axis=-1, keepdims=True), np.nan, ranked)


def auroc_of_ranks(rank_sum: Any, positives: Any, count: Any) -> Any:
    """The Mann–Whitney form, from the sum of the positives' ranks among `count` rows."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.divide(rank_sum - positives * (positives + 1) / 2, positives * (count - positives))


def aurocs(labels: ArrayLike, scores: ArrayLike) -> np.ndarray:
    """`auroc` of each score in [..., rows]. Labels broadcast against the scores."""
    positive = np.asarray(labels, dtype=bool)
    return np.asarray(auroc_of_ranks((ranks(scores) * positive).sum(-1), positive.sum(-1), positive.shape[-1]))


def auroc(labels: ArrayLike, scores: ArrayLike) -> float:
    """The chance that a positive outscores a negative, ties counting half. NaN with one class or a NaN score."""
    return float(aurocs(labels, scores))


def separation(area: Any) -> Any:
    """An AUROC folded about 0.5, as the main paper reports it. It hides the sign and is never below chance."""
    return np.maximum(area, 1 - area)


def spearman(first: ArrayLike, second: ArrayLike) -> float:
    """Rank correlation. NaN if either side is constant or holds a NaN."""
    first, second = ranks(first), ranks(second)
    return float(_correlation(first, second, np.ones(len(first))))


def wilson(successes: float, n: int) -> Estimate:
    """A proportion with its Wilson score interval."""
    if n == 0:
        return Estimate(np.nan, np.nan, np.nan, 0)
    share = successes / n
    centre = share + Z_95**2 / (2 * n)
    margin = Z_95 * np.sqrt(share * (1 - share) / n + Z_95**2 / (4 * n**2))
    low, high = (np.array([centre - margin, centre + margin]) / (1 + Z_95**2 / n)).tolist()
    return Estimate(float(share), max(0.0, min(low, share)), min(1.0, max(high, share)), int(n))


def bootstrap(
    statistic: Callable[..., float],
    *columns: ArrayLike,
    groups: ArrayLike | None = None,
    resamples: int = 1000,
    seed: int = 0,
) -> Estimate:
    """The percentile interval of `statistic(*columns)`. Resamples on which it is NaN are dropped.

    The columns are resampled together, so a difference between two of them is paired. With `groups`, whole groups
    are drawn: give it wherever rows are not independent, such as several answers about one entity.
    """
    arrays = [np.asarray(column) for column in columns]
    rows = np.arange(len(arrays[0]))

    def weighted(weights: np.ndarray) -> np.ndarray:
        drawn = (np.repeat(rows, times) for times in weights)
        return np.array([statistic(*(array[chosen] for array in arrays)) for chosen in drawn], dtype=float)

    return _interval(weighted, len(rows), groups, resamples, seed)


def mean_interval(
    values: ArrayLike, *, groups: ArrayLike | None = None, resamples: int = 1000, seed: int = 0
) -> Estimate:
    """`bootstrap(np.mean, values)`, many times faster."""
    values = np.asarray(values, dtype=float)
    return _interval(lambda weights: weights @ values / weights.sum(-1), len(values), groups, resamples, seed)


def auroc_interval(
    labels: ArrayLike, scores: ArrayLike, *, groups: ArrayLike | None = None, resamples: int = 1000, seed: int = 0
) -> Estimate:
    """AUROC over the rows whose score is finite; `n` counts them."""
    return compare_aurocs(lambda area: area, labels, scores, groups=groups, resamples=resamples, seed=seed)


def auroc_difference(
    labels: ArrayLike,
    first: ArrayLike,
    second: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    resamples: int = 1000,
    seed: int = 0,
) -> Estimate:
    """AUROC of `first` less that of `second`, on shared resamples of the rows where both are finite."""
    return compare_aurocs(np.subtract, labels, first, second, groups=groups, resamples=resamples, seed=seed)


def compare_aurocs(
    combine: Callable[..., np.ndarray],
    labels: ArrayLike,
    *scores: ArrayLike,
    groups: ArrayLike | None = None,
    blocks: ArrayLike | None = None,
    resamples: int = 1000,
    seed: int = 0,
) -> Estimate:
    """A paired interval for any elementwise function of the AUROCs of several scores.

    With `blocks`, a positive is compared only with negatives of its own block, such as those scored by the same probe.
    """
    kept, values = _finite(*scores)
    positive = np.asarray(labels, dtype=bool)[kept]
    block = np.zeros(len(positive)) if blocks is None else np.asarray(blocks)[kept]
    members = [np.flatnonzero(block == name) for name in np.unique(block)]
    rankers = [[_ranker(column[rows]) for column in values] for rows in members]

    def weighted(weights: np.ndarray) -> np.ndarray:
        wins, pairs = np.zeros((len(values), len(weights))), np.zeros(len(weights))
        for rows, own_rankers in zip(members, rankers, strict=True):
            drawn = weights[:, rows]
            hits = drawn * positive[rows]
            positives = hits.sum(-1)
            wins += [(rank(drawn) * hits).sum(-1) - positives * (positives + 1) / 2 for rank in own_rankers]
            pairs += positives * (drawn.sum(-1) - positives)
        with np.errstate(invalid="ignore", divide="ignore"):
            return combine(*(wins / pairs))

    return _interval(weighted, len(positive), None if groups is None else np.asarray(groups)[kept], resamples, seed)


def spearman_interval(
    first: ArrayLike, second: ArrayLike, *, groups: ArrayLike | None = None, resamples: int = 2000, seed: int = 0
) -> Estimate:
    """Rank correlation over the rows where both sides are finite. A constant resample counts as no correlation."""
    return compare_spearmans(lambda rho: rho, second, first, groups=groups, resamples=resamples, seed=seed)


def compare_spearmans(
    combine: Callable[..., np.ndarray],
    target: ArrayLike,
    *scores: ArrayLike,
    groups: ArrayLike | None = None,
    blocks: ArrayLike | None = None,
    resamples: int = 2000,
    seed: int = 0,
) -> Estimate:
    """A paired interval for any elementwise function of several scores' rank correlations with `target`.

    With `blocks`, such as domains, a correlation is the plain mean over the blocks that have one.
    """
    kept, values = _finite(target, *scores)
    block = np.zeros(len(kept)) if blocks is None else np.asarray(blocks)
    members = [np.flatnonzero(block[kept] == name) for name in np.unique(block[kept])]
    members = [rows for rows in members if np.ptp(values[:, rows], axis=1).all()]
    if not members:
        return Estimate(np.nan, np.nan, np.nan, int(kept.sum()))
    used = np.sort(np.concatenate(members))
    parts = [(np.searchsorted(used, rows), [_ranker(column[rows]) for column in values]) for rows in members]

    def weighted(weights: np.ndarray) -> np.ndarray:
        total = np.zeros((len(scores), len(weights)))
        for rows, (rank_target, *rankers) in parts:
            drawn = weights.take(rows, axis=1)  # indexing would give columns first, which is slow to sum along
            wanted = rank_target(drawn)
            total += np.nan_to_num([_correlation(rank(drawn), wanted, drawn) for rank in rankers])
        return combine(*(total / len(parts)))

    return _interval(weighted, len(used), None if groups is None else np.asarray(groups)[kept][used], resamples, seed)


def _finite(*columns: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    values = np.array([np.asarray(column, dtype=float) for column in columns])
    kept = np.isfinite(values).all(axis=0)
    return kept, values[:, kept]


def _ranker(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Each row's rank in resamples that repeat it `weights` [resamples, rows] times, without sorting again."""
    order = np.argsort(values)
    _, tie, sizes = np.unique(values, return_inverse=True, return_counts=True)
    starts = np.cumsum(sizes) - sizes

    def rank(weights: np.ndarray) -> np.ndarray:
        tied = np.add.reduceat(weights.take(order, axis=1), starts, axis=1)
        return (np.cumsum(tied, axis=1) - (tied - 1) / 2).take(tie, axis=1)

    return rank


def _correlation(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    middle = (weights.sum(-1, keepdims=True) + 1) / 2
    first, second = first - middle, second - middle
    with np.errstate(invalid="ignore"):
        spread = np.sqrt((weights * first**2).sum(-1) * (weights * second**2).sum(-1))
        return np.asarray((weights * first * second).sum(-1) / spread)


def _interval(
    weighted: Callable[[np.ndarray], np.ndarray], n: int, groups: ArrayLike | None, resamples: int, seed: int
) -> Estimate:
    value = float(weighted(np.ones((1, n), dtype=int))[0]) if n else np.nan
    unit = np.arange(n) if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
    if np.isnan(value) or unit.max() == 0:
        return Estimate(value, np.nan, np.nan, n)
    drawn = np.concatenate([weighted(weights) for weights in _resamples(unit, resamples, seed)])
    drawn = drawn[np.isfinite(drawn)]
    low, high = np.percentile(drawn, [2.5, 97.5]).tolist() if len(drawn) else (np.nan, np.nan)
    return Estimate(value, low, high, n)


def _resamples(unit: np.ndarray, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Blocks [resamples, rows] of how often each row is drawn, when units are drawn with replacement."""
    generator = np.random.default_rng(seed)
    units = int(unit.max()) + 1
    block = max(1, CELLS_PER_BLOCK // len(unit))
    for start in range(0, resamples, block):
        size = min(block, resamples - start)
        drawn = generator.integers(0, units, (size, units)) + units * np.arange(size)[:, None]
        yield np.bincount(drawn.ravel(), minlength=size * units).reshape(size, units).take(unit, axis=1)
