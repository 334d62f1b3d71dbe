import numpy as np
import pytest

from familiar.analysis.stats import auroc_difference, auroc_difference_by_score


def test_on_many_rows_it_agrees_with_the_bootstrap():
    positive, (shared, own) = np.arange(3000) % 3 == 0, np.random.default_rng(0).normal(size=(2, 3000))
    first, second = (positive + shared).round(1), 0.7 * positive + 0.6 * shared + 0.8 * own
    expected = auroc_difference(positive, first, second)
    assert auroc_difference_by_score(positive, first, second) == pytest.approx(expected, abs=0.003)


def test_two_perfect_scores_on_few_rows_may_still_differ():
    positive = np.arange(30) % 3 == 0
    value, low, high, _ = auroc_difference_by_score(positive, positive + 0.0, positive + np.arange(30) / 100)
    assert value == 0 and low == pytest.approx(-high) and 0.05 < high < 0.25
