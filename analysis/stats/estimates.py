"""Estimates that need no resampling. What cannot be estimated is NaN, never a zero."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Z_95 = 1.959964


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float
    n: int
    """The rows that it rests on."""

    def columns(self, name: str) -> dict[str, float]:
        """`name`, `name_low` and `name_high`, for a row of a result table."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


UNKNOWN = Estimate(np.nan, np.nan, np.nan, 0)
"""What no row supports."""


def ranks(values: ArrayLike) -> np.ndarray:
    """Ranks from 1 along the last axis. Ties share their mean rank."""
    values = np.asarray(values, dtype=float)
    order = np.argsort(values, axis=-1)
    ranked = np.empty(values.shape)
    np.put_along_axis(ranked, order, _mean_places(np.take_along_axis(values, order, axis=-1)) + 1, axis=-1)
    ranked[np.isnan(values).any(axis=-1)] = np.nan
    return ranked


def _mean_places(ordered: np.ndarray) -> np.ndarray:
    """For sorted values, the middle of the run of equal ones that each belongs to, from 0."""
    count = ordered.shape[-1]
    place = np.arange(count)
    starts = np.ones(ordered.shape, dtype=bool)
    starts[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    if starts.all():
        return place
    ends = np.roll(starts, -1, axis=-1)
    first = np.maximum.accumulate(np.where(starts, place, 0), axis=-1)
    last = np.minimum.accumulate(np.where(ends, place, count)[..., ::-1], axis=-1)[..., ::-1]
    return np.asarray((first + last) / 2)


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


def spearmans(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """`spearman` along the last axis. The other axes broadcast."""
    first, second = (ranked - (ranked.shape[-1] + 1) / 2 for ranked in (ranks(first), ranks(second)))
    with np.errstate(invalid="ignore"):
        return np.asarray(np.vecdot(first, second) / np.sqrt(np.vecdot(first, first) * np.vecdot(second, second)))


def spearman(first: ArrayLike, second: ArrayLike) -> float:
    """Rank correlation. NaN if either side is constant or holds a NaN."""
    return float(spearmans(first, second))


def wilson(successes: float, n: int) -> Estimate:
    """A proportion with its Wilson score interval."""
    if n == 0:
        return UNKNOWN
    share = successes / n
    centre = share + Z_95**2 / (2 * n)
    margin = Z_95 * np.sqrt(share * (1 - share) / n + Z_95**2 / (4 * n**2))
    low, high = (np.array([centre - margin, centre + margin]) / (1 + Z_95**2 / n)).tolist()
    return Estimate(float(share), max(0.0, min(low, share)), min(1.0, max(high, share)), int(n))
