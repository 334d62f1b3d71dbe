import numpy as np
import pytest
from scipy import stats as scipy_stats
from sklearn.metrics import roc_auc_score

from familiar.analysis import stats
from familiar.analysis.stats import resampling


@pytest.fixture
def sample():
    """Labels and two scores with many ties."""
    generator = np.random.default_rng(1)
    labels = generator.random(37) < 0.4
    return labels, np.round(generator.normal(labels, 1), 1), np.round(generator.normal(labels, 2))


def plain_interval(statistic, n, resamples):
    generator = np.random.default_rng(0)
    drawn = [statistic(generator.integers(0, n, n)) for _ in range(resamples)]
    return pytest.approx([statistic(np.arange(n)), *np.nanpercentile(drawn, [2.5, 97.5]), n])


def plain_auroc(labels, scores):
    above = np.subtract.outer(scores[labels], scores[~labels])
    return np.mean((above > 0) + (above == 0) / 2) if above.size else np.nan


def test_point_estimates_equal_the_libraries(sample):
    labels, first, second = sample
    assert stats.ranks([first, second]) == pytest.approx(scipy_stats.rankdata([first, second], axis=1))
    untied = first + np.arange(37) / 1000
    assert stats.ranks([untied, -untied]) == pytest.approx(scipy_stats.rankdata([untied, -untied], axis=1))
    assert stats.aurocs(labels, [first, second]) == pytest.approx([roc_auc_score(labels, s) for s in (first, second)])
    assert stats.spearman(first, second) == pytest.approx(scipy_stats.spearmanr(first, second).statistic)


def test_intervals_equal_a_plain_loop_whatever_the_batch_size(sample, monkeypatch):
    labels, first, second = sample
    monkeypatch.setattr(resampling, "WEIGHTS_PER_BATCH", 7 * len(labels))

    def area(scores, rows):
        return plain_auroc(labels[rows], scores[rows])

    def rho(rows):
        return scipy_stats.spearmanr(first[rows], second[rows]).statistic

    assert stats.auroc_interval(labels, first, resamples=60) == plain_interval(lambda r: area(first, r), 37, 60)
    paired = plain_interval(lambda rows: area(first, rows) - area(second, rows), 37, 60)
    assert stats.auroc_difference(labels, first, second, resamples=60) == paired
    assert stats.spearman_interval(first, second, resamples=60) == plain_interval(rho, 37, 60)
    assert stats.mean_interval(first, resamples=60) == plain_interval(lambda rows: first[rows].mean(), 37, 60)
    ratio = plain_interval(lambda rows: first[rows].sum() / labels[rows].sum(), 37, 60)
    assert stats.ratio_interval(first, labels, resamples=60) == ratio
    assert stats.bootstrap(np.median, first, resamples=60) == plain_interval(lambda r: np.median(first[r]), 37, 60)


def test_scores_that_are_resampled_together_each_keep_their_own_rows(sample):
    _, first, target = sample
    baseline = np.roll(first, 1)
    scores = {"whole": first, "gapped": np.where(np.arange(37) < 9, np.nan, first), "flat": np.ones(37)}
    found = stats.compare_spearmans(target, scores | {"baseline": baseline}, baseline="baseline", resamples=30)

    def rho(score, rows):
        return scipy_stats.spearmanr(score[rows], target[rows]).statistic

    assert found["whole"].rho == plain_interval(lambda rows: rho(first, rows), 37, 30)
    assert found["whole"].gain == plain_interval(lambda rows: rho(first, rows) - rho(baseline, rows), 37, 30)
    assert found["gapped"].rho == plain_interval(lambda rows: rho(first, 9 + rows), 28, 30)
    assert found["gapped"].gain == plain_interval(lambda rows: rho(first, 9 + rows) - rho(baseline, 9 + rows), 28, 30)
    assert np.isnan([found["flat"].rho.value, found["flat"].gain.value, found["baseline"].gain.value]).all()


def test_one_class_resamples_are_dropped():
    labels, scores = np.array([True, False, False, False, False]), np.array([2.0, 1, 3, 0, 4])
    assert stats.auroc_interval(labels, scores) == plain_interval(lambda r: plain_auroc(labels[r], scores[r]), 5, 1000)


def test_repeating_each_row_narrows_no_grouped_interval(sample):
    labels, scores, _ = sample
    once = stats.auroc_interval(labels, scores)
    repeated = np.repeat(labels, 5), np.repeat(scores, 5)
    assert stats.auroc_interval(*repeated, groups=np.repeat(np.arange(37), 5))[:3] == pytest.approx(once[:3])
    ungrouped = stats.auroc_interval(*repeated)
    assert ungrouped.high - ungrouped.low < 0.6 * (once.high - once.low)


def test_blocks_are_not_compared_with_each_other(sample):
    labels, first, second = sample
    block = np.arange(37) % 3
    areas = [plain_auroc(labels[block == b], first[block == b]) for b in range(3)]
    pairs = [labels[block == b].sum() * (~labels[block == b]).sum() for b in range(3)]
    shifted = first + 100 * block
    assert stats.compare_aurocs(np.asarray, labels, shifted, blocks=block).value == pytest.approx(
        np.average(areas, weights=pairs)
    )
    shifted[block == 2] = 0  # a constant block has no correlation, and stays out of the mean
    rhos = [stats.spearman(first[block == b], second[block == b]) for b in range(2)]
    mean = stats.compare_spearmans(second, {"score": shifted}, blocks=block)["score"].rho
    assert (mean.value, mean.n) == pytest.approx((np.mean(rhos), 25))


def test_a_missing_score_is_counted_out_of_n_and_never_ranked(sample):
    labels, scores, _ = sample
    scores[3] = np.nan
    assert np.isnan(stats.auroc(labels, scores))
    assert stats.auroc_interval(labels, scores) == stats.auroc_interval(np.delete(labels, 3), np.delete(scores, 3))


@pytest.mark.filterwarnings("error")
def test_what_cannot_be_estimated_is_nan():
    assert np.isnan([stats.auroc([], []), stats.auroc([1, 1], [1, 2]), stats.spearman([1, 1], [1, 2])]).all()
    for estimate in (
        stats.auroc_interval([], []),
        stats.auroc_interval([1, 1], [1, 2]),
        stats.spearman_interval([1, 1, 1], [1, 2, 3]),
        stats.spearman_interval([np.nan], [1]),
        stats.mean_interval([]),
        stats.ratio_interval([1, 2], [1, -1]),
        stats.wilson(0, 0),
    ):
        assert np.isnan(estimate[:3]).all()
    assert np.isnan(stats.mean_interval([3.0])[1:3]).all()


@pytest.mark.parametrize(
    ("successes", "low", "high"),
    [
        (0, 0, 0.0838),
        (10, 0.1348, 0.3853),
        (13, 0.1907, 0.4603),
        (17, 0.2704, 0.5551),
        (27, 0.4917, 0.7701),
        (34, 0.6670, 0.9002),
        (42, 0.9162, 1),
    ],
)
def test_wilson_gives_the_papers_intervals(successes, low, high):
    assert stats.wilson(successes, 42) == pytest.approx((successes / 42, low, high, 42), abs=1e-4)
