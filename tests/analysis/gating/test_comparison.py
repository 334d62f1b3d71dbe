import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from familiar.analysis.gating.comparison import compare_gates
from familiar.analysis.gating.reliability import calibration_tables, expected_calibration_error
from familiar.analysis.gating.selective import aurc, error_at, error_curve
from familiar.analysis.gating.validity import incremental_validity, likelihood_ratio
from familiar.analysis.method import Method
from support.captures import entity_table


def names(count):
    return pd.Series([f"name {number}" for number in range(count)])


def target(labels):
    return pd.Series(labels, dtype="boolean")


def test_the_curve_and_its_area_by_hand():
    errors, risk = np.array([True, False, False, True]), np.array([0.9, 0.1, 0.5, 0.3])
    curve = error_curve(errors, risk)
    assert curve == pytest.approx([0, 1 / 2, 1 / 3, 2 / 4])
    assert aurc(errors, risk).value == pytest.approx((1 / 2 + 1 / 3 + 1 / 2) / 4)
    assert [error_at(curve, share).value for share in (0.01, 0.5, 0.8)] == pytest.approx([0, 1 / 2, 1 / 3])


def test_ties_score_the_mean_over_all_orders_of_the_rows():
    generator = np.random.default_rng(0)
    errors, risk = np.arange(30) < 12, generator.integers(3, size=30)
    orders = (np.lexsort((generator.random(30), risk)) for _ in range(4000))
    slow = np.mean([errors[order].cumsum() / np.arange(1, 31) for order in orders], axis=0)
    assert error_curve(errors, risk) == pytest.approx(slow, abs=0.02)
    assert aurc(errors, np.zeros(30)).value == pytest.approx(0.4)


def test_a_gate_that_fails_on_its_hardest_half_gains_nothing():
    generator = np.random.default_rng(0)
    labels = generator.random(200) < 0.5
    honest = labels + generator.normal(size=200)
    hardness = np.where(labels, -honest, honest - 1)
    evasive = np.where(hardness > np.median(hardness), np.nan, honest)
    found = compare_gates(names(200), target(labels), {"probe": honest, "evasive": evasive}, seed=0)
    table = found["gating"].set_index("gate")
    assert table["n"].tolist() == [100, 100]
    assert table["missing"].tolist() == [0, 100]
    assert table["auroc"].nunique() == table["aurc"].nunique() == 1
    assert table.at["probe", "auroc_all_rows"] == pytest.approx(roc_auc_score(labels, honest))
    assert table.at["probe", "auroc_all_rows"] < table.at["probe", "auroc"] - 0.1
    assert np.isnan(table.at["evasive", "auroc_all_rows"])
    assert not found["gating_pairs"]["significant"].any()


def test_a_gate_without_scores_is_left_out_and_takes_no_rows_with_it():
    labels = np.arange(40) % 2 == 0
    risks = {"probe": labels * 1.0, "broken": np.where(np.arange(40) < 5, 1.0, np.nan)}
    table = compare_gates(names(40), target(labels), risks, seed=0)["gating"].set_index("gate")
    assert (table.at["probe", "n"], table.at["probe", "auroc"]) == (40, 1)
    assert np.isnan(table.at["broken", "auroc"])
    assert "5 of 40" in table.at["broken", "note"]


def test_auroc_is_never_folded_and_real_differences_are_significant():
    generator = np.random.default_rng(1)
    labels = generator.random(300) < 0.4
    good = 2 * labels + generator.normal(size=300)
    risks = {"probe": good, "inverted": -good, "noise": generator.normal(size=300)}
    found = compare_gates(names(300), target(labels), risks, seed=0)
    assert found["gating"]["auroc"].tolist() == pytest.approx([roc_auc_score(labels, r) for r in risks.values()])
    pairs = found["gating_pairs"]
    assert pairs[["comparison", "other"]].to_numpy().tolist() == [
        ["probe", "inverted"],
        ["probe", "noise"],
        ["best", "noise"],
    ]
    assert pairs["significant"].all()
    assert found["gating_curves"].groupby("gate")["error"].last().tolist() == pytest.approx([labels.mean()] * 3)


@pytest.mark.parametrize(
    ("labels", "note"),
    [([None] * 6, "no row has a label"), ([True] * 6, "all 6 rows"), ([True, False, *[None] * 4], "only 2 rows")],
)
def test_what_cannot_be_estimated_is_said_in_words(labels, note):
    found = compare_gates(names(6), target(labels), {"probe": np.arange(6.0)}, seed=0)
    assert note in found["gating"].at[0, "note"]
    assert found["gating"][["auroc", "aurc"]].isna().all(axis=None)
    assert found["gating_curves"].empty and found["gating_pairs"].empty


def test_calibration_error_by_hand():
    # 0.1 opens the second bin, and 1 closes the last.
    labels, probabilities = np.array([False, True, False, True, False]), np.array([0.05, 0.1, 0.15, 0.9, 1.0])
    assert expected_calibration_error(labels, probabilities) == pytest.approx((0.05 + 0.75 + 0.9) / 5)


def test_recalibration_mends_a_probability_made_for_another_target():
    generator = np.random.default_rng(0)
    true = generator.uniform(0.5, 1, 1000)
    found = calibration_tables(names(1000), target(generator.random(1000) < true), true**6, Method())
    errors = found["gating_calibration"].set_index("form")["ece"]
    assert errors["raw"] > 0.4 and errors["recalibrated"] < 0.06 and errors["constant"] == 0
    assert found["gating_reliability"].groupby("form")["n"].sum().tolist() == [1000, 1000]


def test_the_likelihood_ratio_equals_the_g_test_for_a_binary_feature():
    extra, labels = np.repeat([0, 0, 1, 1], [30, 10, 15, 25]), np.repeat([False, True, False, True], [30, 10, 15, 25])
    observed, expected = np.array([30, 10, 15, 25]), np.array([22.5, 17.5, 22.5, 17.5])
    statistic, _ = likelihood_ratio(np.zeros((80, 1)), extra, labels)
    assert statistic == pytest.approx(2 * (observed * np.log(observed / expected)).sum(), abs=1e-3)


def test_a_probe_that_only_repeats_popularity_adds_nothing():
    rows, generator = entity_table(real=400, fabricated=0), np.random.default_rng(0)
    rarity, private = 3 - np.log10(rows["popularity"].to_numpy()), generator.normal(size=400)
    errors = target(rarity + private + generator.logistic(size=400) > 0)
    echo, informed = (
        incremental_validity(rows, errors, risk, Method()).iloc[0]
        for risk in (rarity + 0.1 * generator.normal(size=400), rarity + private)
    )
    assert echo["p_value"] > 0.05 and informed["p_value"] < 1e-6
    assert informed["gain_low"] > 0 and informed["probe_aurc"] < informed["popularity_aurc"]
    too_few = incremental_validity(rows, target(np.arange(400) < 4), rarity, Method()).iloc[0]
    assert too_few["note"] and np.isnan(too_few["p_value"])
