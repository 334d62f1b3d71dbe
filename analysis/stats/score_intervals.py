"""Intervals of AUROCs that keep their width near 1, where a few rows' resamples all look alike.

The interval of one AUROC is Newcombe's score interval, with Hanley and McNeil's variance. Two are joined by Zou and
Donner's method of recovering variances from interval limits. Rows count as independent.
"""

import numpy as np

from familiar.analysis.stats.estimates import Z_95, Estimate, ranks

_GRID = np.linspace(0, 1, 10_001)


def auroc_difference_by_score(positive: np.ndarray, first: np.ndarray, second: np.ndarray) -> Estimate:
    """AUROC of `first` less that of `second`. Both are finite, and each class has two rows or more."""
    scores, sizes = np.array([first, second]), (int(positive.sum()), int((~positive).sum()))
    ranked = ranks(scores)
    # DeLong's placements, [2, rows of the class]: the share of the other class that each row outscores.
    placements = [(ranked[:, own] - ranks(scores[:, own])) / (~own).sum() for own in (positive, ~positive)]
    covariance = np.sum([np.cov(own) / own.shape[1] for own in placements], axis=0)
    spread = np.sqrt(np.prod(np.diag(covariance)))
    correlation = covariance[0, 1] / spread if spread > 1e-12 else 0.0  # a perfect score shows none

    def joined(one: float, other: float) -> float:
        return float(np.sqrt(max(0, one**2 + other**2 - 2 * correlation * one * other)))

    areas = placements[0].mean(axis=1)
    (first_below, first_above), (second_below, second_above) = (_reach(area, *sizes) for area in areas)
    value = float(areas[0] - areas[1])
    low, high = value - joined(first_below, second_above), value + joined(first_above, second_below)
    return Estimate(value, low, high, len(positive))


def _reach(area: float, positives: int, negatives: int) -> tuple[float, float]:
    """How far below and above `area` lie the true AUROCs under whose own variance it is plausible."""
    shape = (1 - _GRID) / (2 - _GRID) + _GRID / (1 + _GRID)
    variance = _GRID * (1 - _GRID) * (1 + ((positives + negatives) / 2 - 1) * shape) / (positives * negatives)
    plausible = _GRID[(_GRID - area) ** 2 <= Z_95**2 * variance]
    return area - plausible.min(initial=area), plausible.max(initial=area) - area
