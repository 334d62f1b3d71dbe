import numpy as np
import pandas as pd
import pytest
from scipy import stats

from familiar.analysis.steering.degeneration import Language
from familiar.analysis.steering.findings import findings
from familiar.analysis.steering.rates import dose_response, excess_over_random, monotonicity, paired_change

N = 42


def arm(dose, refusals, degenerate=0, direction="familiarity", condition="known", decoding="greedy", sample=0):
    """The first `refusals` entities refuse, and the last `degenerate` give an empty answer."""
    row = np.arange(N)
    setting = {"direction": direction, "layer": 30, "positions": "all", "decoding": decoding, "dose": float(dose)}
    return pd.DataFrame(
        setting
        | {"row": row + N * ["known", "obscure", "fabricated"].index(condition), "condition": condition}
        | {"sample": sample, "answer": np.where(row < N - degenerate, "words", ""), "cut_off": False}
        | {"refused": row < refusals}
    )


def tables_of(*arms):
    return dose_response(pd.concat(arms, ignore_index=True), Language(), seed=0)


def test_rates_have_the_published_wilson_intervals():
    rates = tables_of(arm(-2, 42), arm(-1, 34), arm(0, 10), arm(1, 0))["steering"]
    expected = [[1, 0.9162, 1], [34 / N, 0.6670, 0.9002], [10 / N, 0.1348, 0.3853], [0, 0, 0.0838]]
    np.testing.assert_allclose(rates[["refusal_rate", "refusal_rate_low", "refusal_rate_high"]], expected, atol=1e-4)
    np.testing.assert_allclose(rates["change"] * N, [32, 24, 0, -10])


def test_controls_match_the_size_of_the_dose_or_are_pooled():
    controls = [
        arm(2, 4, direction="random_1"),
        arm(2, 8, degenerate=21, direction="random_2"),
        arm(5, 0, degenerate=33, direction="random_1"),
        arm(5, 0, degenerate=32, direction="random_2"),
    ]
    rates = tables_of(arm(-2, 40), arm(-1, 20), arm(0, 10), *controls)["steering"].set_index(["direction", "dose"])
    matched, pooled = rates.loc["familiarity", -2], rates.loc["familiarity", -1]
    assert (matched["random_doses"], pooled["random_doses"]) == ("matched", "pooled")
    assert [matched["random_change"] * N, matched["excess"] * N] == pytest.approx([6 - 10, 40 - 6])
    assert matched["random_degenerate_rate"] == pytest.approx(0.25)
    assert pooled["random_change"] * N == pytest.approx(3 - 10)
    assert rates.loc[("random_2", 2), "coherent_refusal_rate"] == pytest.approx(8 / 21)
    assert np.isnan(rates.loc[("random_1", 5), "coherent_refusal_rate"])
    assert rates.loc[("random_2", 5), "coherent_refusal_rate"] == 0


def test_confabulation_pools_the_unfamiliar_answers_that_are_neither_refused_nor_degenerate():
    tables = tables_of(arm(0, 0), arm(0, 30, 2, condition="obscure"), arm(0, 22, 9, condition="fabricated"))
    assert tables["steering_confabulation"][["n", "confabulation_rate"]].to_numpy().tolist() == [[84, 21 / 84]]


def test_samples_of_one_entity_are_not_counted_as_independent():
    sampled = [arm(dose, count, decoding="sampled", sample=count) for dose in (0, 1) for count in (7, 14, 21)]
    row = tables_of(arm(0, 14), *sampled)["steering"].set_index(["decoding", "dose"])
    once, thrice = row.loc["greedy", 0], row.loc["sampled", 1]
    assert (thrice["n"], thrice["answers"]) == (N, 3 * N)
    assert [thrice["any_refused"], thrice["all_refused"]] == pytest.approx([21 / N, 7 / N])
    assert thrice["refusal_rate_high"] == pytest.approx(once["refusal_rate_high"])


@pytest.mark.parametrize(
    ("counts", "monotone"), [((42, 30, 10, 0, 0), True), ((40, 42, 10, 3, 0), False), ((0, 0, 0, 0, 0), False)]
)
def test_monotonicity_is_spearman_over_the_doses(counts, monotone):
    doses = (-4, -1, 0, 1, 4)
    curve = tables_of(*map(arm, doses, counts))["steering_curves"].iloc[0]
    expected = stats.spearmanr(doses, counts).statistic if any(counts) else np.nan
    assert curve["monotonicity"] == pytest.approx(expected, nan_ok=True)
    assert curve["monotone"] == monotone


def test_the_interval_of_monotonicity_equals_a_plain_bootstrap():
    doses, refused = np.arange(5.0), np.random.default_rng(1).random((20, 5)) < [0.2, 0.3, 0.4, 0.5, 0.6]
    weights = np.random.default_rng(0).multinomial(20, np.full(20, 0.05), 100)
    plain = [stats.spearmanr(doses, np.repeat(refused, times, axis=0).mean(0)).statistic for times in weights]
    assert monotonicity(doses, refused, 0, resamples=100)[1:3] == pytest.approx(np.percentile(plain, [2.5, 97.5]))


@pytest.mark.parametrize("chances", [(0.0, 0.95, 0.05), (0.1, 0.6, 0.3), (0.0, 0.05, 0.95)])
def test_the_paired_interval_covers_the_true_change(chances):
    draws = np.random.default_rng(0).choice([-1, 0, 1], (600, N), p=chances)
    covered = [found.low <= chances[2] - chances[0] <= found.high for found in map(paired_change, draws)]
    assert np.mean(covered) >= 0.93


def test_a_further_random_direction_is_seldom_found_to_be_beyond_random():
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 1.2, (600, 1, 4)) + generator.normal(0, 1, (600, N, 1))
    trials = (generator.logistic(size=logits.shape) < logits).astype(float)
    found = [excess_over_random(trial[:, 0], trial[:, 1:]) for trial in trials]
    assert np.mean([not excess.low <= 0 <= excess.high for excess in found]) <= 0.07
    assert excess_over_random(np.ones(N), np.eye(N, 3)).low > 0.8
    assert np.isnan(excess_over_random(np.ones(N), np.zeros((N, 1))).low)


def test_a_model_that_never_refuses_is_told_apart_from_one_that_can_be_made_to():
    def finding(*arms):
        (sentence,) = findings("m", tables_of(arm(0, 0), *arms)["steering"])
        assert "refused in none of 42 unsteered answers, so it has no refusal direction" in sentence
        return sentence

    assert "no refusal either, in 84 answers" in finding(arm(-1, 0), arm(1, 0))
    induced = finding(arm(-1, 13), arm(1, 0), arm(1, 2, direction="random_1"))
    assert "induced 13 refusals in 84 answers" in induced and "0.31 [0.19, 0.46]" in induced
    assert "Random directions induced 2 in 42" in induced
