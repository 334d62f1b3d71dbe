"""Percentile bootstrap intervals.

A resample is a row of weights: how often it draws each row. A statistic that takes weights is computed for many
resamples at once, and one that rests on ranks sorts its rows only once.

With `groups`, whole groups are drawn: give it wherever rows are not independent, such as several answers about one
entity. Resamples on which a statistic is NaN are dropped.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from familiar.analysis.stats.estimates import UNKNOWN, Estimate

WEIGHTS_PER_BATCH = 1 << 16
"""Resamples are drawn in batches of about this many weights, which fit the processor's cache."""

Weighted = Callable[[np.ndarray], np.ndarray]
"""From int64 weights [resamples, rows] to a statistic of each resample, [..., resamples]."""


class Correlation(NamedTuple):
    rho: Estimate
    gain: Estimate
    """ρ less the baseline's, on the rows and resamples that both share."""


def bootstrap(
    statistic: Callable[..., float],
    *columns: ArrayLike,
    groups: ArrayLike | None = None,
    resamples: int = 1000,
    seed: int = 0,
) -> Estimate:
    """The interval of `statistic(*columns)`. The columns are resampled together, so a difference is paired."""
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
    return ratio_interval(values, np.ones(np.shape(values)), groups=groups, resamples=resamples, seed=seed)


def ratio_interval(
    top: ArrayLike, bottom: ArrayLike, *, groups: ArrayLike | None = None, resamples: int = 1000, seed: int = 0
) -> Estimate:
    """The sum of `top` over the sum of `bottom`. NaN where that is 0."""
    terms = np.array([top, bottom], dtype=float)
    return _interval(lambda weights: _divide(*terms @ weights.T), terms.shape[1], groups, resamples, seed)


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
    values = np.array(scores, dtype=float)
    kept = np.isfinite(values).all(axis=0)
    positive = np.asarray(labels, dtype=bool)[kept]
    sides = [(rows[positive[rows]], rows[~positive[rows]]) for rows in _members(blocks, kept)]
    leads = [[_lead(column, *rows) for column in values[:, kept]] for rows in sides]

    def weighted(weights: np.ndarray) -> np.ndarray:
        net_wins, pairs = np.zeros((len(values), len(weights))), np.zeros(len(weights))
        for (positives, negatives), own_leads in zip(sides, leads, strict=True):
            drawn = weights.take(positives, axis=1)
            net_wins += [np.vecdot(drawn, lead(weights)) for lead in own_leads]
            pairs += drawn.sum(axis=1) * weights.take(negatives, axis=1).sum(axis=1)
        return combine(*_divide((net_wins + pairs) / 2, pairs))

    return _interval(weighted, len(positive), _select(groups, kept), resamples, seed)


def spearman_interval(
    first: ArrayLike, second: ArrayLike, *, groups: ArrayLike | None = None, resamples: int = 2000, seed: int = 0
) -> Estimate:
    """Rank correlation over the rows where both sides are finite. A constant resample counts as no correlation."""
    return compare_spearmans(second, {"first": first}, groups=groups, resamples=resamples, seed=seed)["first"].rho


def compare_spearmans(
    target: ArrayLike,
    scores: Mapping[str, ArrayLike],
    *,
    baseline: str | None = None,
    groups: ArrayLike | None = None,
    blocks: ArrayLike | None = None,
    resamples: int = 2000,
    seed: int = 0,
) -> dict[str, Correlation]:
    """Each score's `spearman_interval` with `target`, and its gain over the score named `baseline`.

    With `blocks`, such as domains, a correlation is the plain mean over the blocks that have one.
    """
    target = np.asarray(target, dtype=float)
    columns = {name: np.asarray(column, dtype=float) for name, column in scores.items()}

    @cache  # scores mostly cover the same rows, and then one pass over the resamples serves them all
    def resampled(mask: bytes) -> dict[str, np.ndarray]:
        used = np.frombuffer(mask, dtype=bool)
        finite = {name: column[used] for name, column in columns.items() if np.isfinite(column[used]).all()}
        weighted = _spearmans(target[used], list(finite.values()), _members(blocks, used))
        return dict(zip(finite, _resample(weighted, used.sum(), _select(groups, used), resamples, seed), strict=True))

    def estimate(name: str, less: str | None = None) -> Estimate:
        values = np.array([target, columns[name], columns[name if less is None else less]])
        finite = np.isfinite(values).all(axis=0)
        used, positions = np.zeros_like(finite), np.flatnonzero(finite)
        for rows in _members(blocks, finite):
            used[positions[rows]] = np.ptp(values[:, positions[rows]], axis=1).all()
        if not used.any():
            return UNKNOWN._replace(n=len(positions))
        rhos = resampled(used.tobytes())
        return _percentiles(rhos[name] if less is None else rhos[name] - rhos[less], int(used.sum()))

    return {
        name: Correlation(estimate(name), UNKNOWN if baseline in (None, name) else estimate(name, less=baseline))
        for name in columns
    }


def _spearmans(target: np.ndarray, scores: list[np.ndarray], members: list[np.ndarray]) -> Weighted:
    """Gives [scores, resamples]: the mean rank correlation with `target` over the sets of rows in `members`."""
    # A row's lead over its own set is twice its rank, centred.
    leads = [[_lead(column, rows, rows) for column in (target, *scores)] for rows in members]

    def weighted(weights: np.ndarray) -> np.ndarray:
        total = np.zeros((len(scores), len(weights)))
        for rows, (target_lead, *score_leads) in zip(members, leads, strict=True):
            drawn, target_ranks = weights.take(rows, axis=1).astype(float), target_lead(weights)
            target_spread = np.vecdot(drawn * target_ranks, target_ranks)
            for rho, lead in zip(total, score_leads, strict=True):
                ranks = lead(weights)
                repeated = drawn * ranks
                spread = np.sqrt(np.vecdot(repeated, ranks) * target_spread)
                rho += np.vecdot(repeated, target_ranks) / np.where(spread > 0, spread, np.inf)
        return total / len(members)

    return weighted


def _lead(values: np.ndarray, rows: np.ndarray, rivals: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """From weights to [resamples, rows]: the weight of the `rivals` below each row's value, less that above it."""
    order = rivals[np.argsort(values[rivals])]
    below, not_above = (np.searchsorted(values[order], values[rows], side) for side in ("left", "right"))

    def lead(weights: np.ndarray) -> np.ndarray:
        # `take` keeps the rows adjacent in memory. Indexing would not, and sums along them would be slow.
        running = np.zeros((len(weights), len(order) + 1), dtype=int)
        np.cumsum(weights.take(order, axis=1), axis=1, out=running[:, 1:])
        net = running.take(below, axis=1)
        net += running.take(not_above, axis=1)
        net -= running[:, -1:]
        return net.astype(float)

    return lead


def _members(blocks: ArrayLike | None, kept: np.ndarray) -> list[np.ndarray]:
    """Each block's rows, as positions among those `kept`."""
    block = np.zeros(kept.sum()) if blocks is None else np.asarray(blocks)[kept]
    names, number = np.unique(block, return_inverse=True)
    return [np.flatnonzero(number == own) for own in range(len(names))]


def _select(groups: ArrayLike | None, kept: np.ndarray) -> np.ndarray | None:
    return None if groups is None else np.asarray(groups)[kept]


def _divide(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.asarray(top / np.where(bottom == 0, np.nan, bottom))


def _interval(weighted: Weighted, n: int, groups: ArrayLike | None, resamples: int, seed: int) -> Estimate:
    return _percentiles(_resample(weighted, n, groups, resamples, seed), n) if n else UNKNOWN


def _resample(weighted: Weighted, n: int, groups: ArrayLike | None, resamples: int, seed: int) -> np.ndarray:
    """The statistic on the rows as they are and then, unless it is NaN or there is one group, on each resample."""
    observed = weighted(np.ones((1, n), dtype=int))
    group = np.arange(n) if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
    if np.isnan(observed).all() or group.max() == 0:
        return observed
    batches = _draws(int(group.max()) + 1, resamples, max(1, WEIGHTS_PER_BATCH // n), seed)
    drawn = (weighted(times if groups is None else times.take(group, axis=1)) for times in batches)
    return np.concatenate([observed, *drawn], axis=-1)


def _draws(groups: int, resamples: int, batch: int, seed: int) -> Iterator[np.ndarray]:
    """Batches [resamples, groups] of how often each group is drawn, with replacement."""
    generator = np.random.default_rng(seed)
    for start in range(0, resamples, batch):
        size = min(batch, resamples - start)
        drawn = generator.integers(0, groups, (size, groups))
        drawn += groups * np.arange(size)[:, None]
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(size, groups)


def _percentiles(values: np.ndarray, n: int) -> Estimate:
    """`values` is as `_resample` gives it."""
    drawn = values[1:][np.isfinite(values[1:])]
    low, high = np.percentile(drawn, [2.5, 97.5]).tolist() if len(drawn) else (np.nan, np.nan)
    return Estimate(float(values[0]), low, high, n)
