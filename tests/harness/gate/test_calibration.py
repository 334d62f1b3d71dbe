import numpy as np
import pytest
from scipy import stats

from familiar.harness.gate.calibration import Platt, log_odds, rounded_up, strongest, thresholds, widest_within

LEVELS = (np.arange(2000) + 0.5) / 2000
POPULATIONS = {
    # (scores, chance of an error), each value equally likely
    "rising": (LEVELS, 0.6 * LEVELS**2),
    "just above the limit everywhere": (LEVELS, np.full(2000, 0.201)),
    "worst where the score is lowest": (LEVELS, np.where(LEVELS < 0.1, 0.9, 0.05)),
    "seven tied values": (np.floor(7 * LEVELS), 0.1 + 0.5 * LEVELS),
}


def simulate(choose, population, rows, trials=1000):
    """The true error rate of the threshold chosen in each trial, or NaN where none was."""
    scores, chance = population
    generator = np.random.default_rng(0)
    true_errors = []
    for _ in range(trials):
        drawn = generator.integers(len(scores), size=rows)
        below = choose(scores[drawn], generator.random(rows) < chance[drawn])
        true_errors.append(np.nan if below is None else chance[scores < below].mean())
    return np.array(true_errors)


def guaranteed(scores, errors):
    chosen = widest_within(thresholds(scores, errors, 0.9), 0.2)
    return chosen and chosen.below


def by_observed_error(scores, errors):
    within = [each for each in thresholds(scores, errors, 0.9) if each.errors <= 0.2 * each.answered]
    return within[-1].below if within else None


@pytest.mark.parametrize("rows", [80, 320, 2000])
@pytest.mark.parametrize("population", POPULATIONS)
def test_the_guarantee_holds_at_its_confidence(population, rows):
    assert (simulate(guaranteed, POPULATIONS[population], rows) > 0.2).mean() <= 0.1


def test_the_simulation_catches_a_threshold_without_a_margin():
    assert (simulate(by_observed_error, POPULATIONS["just above the limit everywhere"], 320) > 0.2).mean() > 0.5


def test_the_guarantee_is_not_met_by_abstaining():
    true_errors = simulate(guaranteed, POPULATIONS["rising"], 2000, trials=100)
    assert true_errors.min() > 0.12


def test_all_bounds_hold_at_once_so_the_accepted_error_can_be_chosen_afterwards():
    generator = np.random.default_rng(1)
    trials = (thresholds(generator.random(320), generator.random(320) < 0.3, 0.9) for _ in range(1000))
    assert np.mean([strongest(candidates).guaranteed_error < 0.3 for candidates in trials]) <= 0.1


def test_candidates_count_the_rows_strictly_below_and_use_the_exact_binomial_bound():
    generator = np.random.default_rng(2)
    scores, errors = generator.integers(30, size=100).astype(float), generator.random(100) < 0.2
    candidates = thresholds(scores, errors, 0.95)
    assert len(candidates) == 5
    assert candidates[-1].answered == 100
    for each in candidates:
        assert (each.answered, each.errors) == ((scores < each.below).sum(), errors[scores < each.below].sum())
        assert stats.binom.cdf(each.errors, each.answered, each.guaranteed_error) == pytest.approx(0.05 / 5)


def test_no_threshold_where_every_row_is_wrong_or_rows_are_few():
    assert widest_within(thresholds(np.arange(200.0), np.ones(200, bool), 0.95), 0.99) is None
    assert widest_within(thresholds(np.zeros(1), np.zeros(1, bool), 0.95), 0.5) is None


def test_platt_scaling_recovers_a_known_curve_and_survives_one_class():
    generator = np.random.default_rng(3)
    scores = generator.normal(size=20_000)
    fitted = Platt.fit(scores, generator.random(20_000) < Platt(2, -1)(scores))
    assert (fitted.slope, fitted.intercept) == pytest.approx((2, -1), abs=0.06)
    assert Platt.fit(scores[:8], np.zeros(8, bool))(scores[:2]) == pytest.approx([0.1, 0.1])


def test_certain_scores_have_finite_odds_and_printed_bounds_round_up():
    assert log_odds(np.array([0.0, 1.0])) == pytest.approx([-13.8155, 13.8155], abs=1e-4)
    assert rounded_up(0.07001) == 0.071
