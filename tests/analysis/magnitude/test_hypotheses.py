from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, norm

from familiar.analysis.magnitude import hypotheses
from familiar.analysis.magnitude.hypotheses import Contrast, evaluate
from familiar.analysis.magnitude.rules import Rules
from familiar.analysis.magnitude.section import section
from familiar.analysis.magnitude.signals import e_blocks, e_signal, gate_risks, k_block, k_signal
from familiar.analysis.magnitude.verdicts import holm, model_verdicts, post_training, verdicts
from familiar.analysis.method import Method
from familiar.analysis.report import render_section
from familiar.analysis.stats import auroc
from familiar.harness.questions import TRIPLET

ENTROPY_AUROC = 0.8


def shift(area):
    return np.sqrt(2) * norm.ppf(area)


def simulate(seed, *, k_auroc, triplets=150):
    """K is entropy plus noise, so it never adds to it. E likewise. At `k_auroc` 0.5, K is noise alone."""
    generator, n = np.random.default_rng(seed), 3 * triplets
    role = np.tile(TRIPLET, triplets)
    confidence = shift(ENTROPY_AUROC) * (role == "answerable") + generator.normal(size=n)
    weight = shift(k_auroc) / shift(ENTROPY_AUROC)
    wrong = generator.random(n) < 1 / (1 + np.exp(confidence - 0.5))
    return pd.DataFrame(
        {
            "question": ["word " * length for length in generator.integers(3, 12, n)],
            "group": np.repeat(np.arange(triplets), 3),
            "role": role,
            "calibration": np.arange(n) < n // 5,
            "n_tokens": np.repeat(generator.integers(5, 15, triplets), 3),
            "K": -(weight * confidence + np.sqrt(1 - weight**2) * generator.normal(size=n)),
            "entropy": -confidence,
            "E": confidence + generator.normal(size=n),
            "verdict": np.where(role == "fabricated", "", np.where(wrong, "incorrect", "correct")),
        }
    )


def passed(items):
    tests = evaluate(items, Method())["magnitude_tests"].assign(set="s", deciding=True)
    return model_verdicts(tests, Rules()).set_index("test")["passed"]


def plausible(count, trials, rate):
    return binom.ppf(0.001, trials, rate) <= count <= binom.ppf(0.999, trials, rate)


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(hypotheses, "RESAMPLES", 300)


def test_blocks():
    assert [k_block(depth) for depth in (12, 24, 28, 32, 48, 50, 1)] == [10, 21, 24, 28, 42, 44, 1]
    assert [e_blocks(depth) for depth in (30, 10, 4, 1)] == [[18, 19, 20, 21], [6, 7], [3], [1]]
    assert (e_blocks(100)[0], e_blocks(100)[-1]) == (60, 73)
    numbered = np.arange(1.0, 31)[None]
    assert (k_signal(numbered), e_signal(numbered)) == (26, 19.5)


def test_error_rates_at_the_boundary_of_each_null():
    trials, inferior, redundant = 250, 0, 0
    for seed in range(trials):
        contrast = Contrast.answerable(simulate(seed, k_auroc=ENTROPY_AUROC - 0.03), Method())
        k, entropy = contrast.values("K", "entropy").T
        inferior += contrast.difference(contrast.sign * k, -entropy).low > -0.03
        redundant += contrast.p_adding(k, entropy[:, None]) < 0.05
    assert plausible(inferior, trials, 0.025)
    assert plausible(redundant, trials, 0.05)


def test_the_shuffles_match_a_count_of_every_arrangement(monkeypatch):
    monkeypatch.setattr(hypotheses, "RESAMPLES", 4000)
    groups, positive = list("aabbccde"), np.array([1, 1, 1, 0, 0, 0, 1, 0], bool)
    scores = np.array([5, 7, 2, 3, 1, 4, 4, 0])
    pairs = [np.ravel(order) for mixed in ((1, 0), (0, 1)) for order in permutations([(1, 1), mixed, (0, 0)])]
    areas = np.array([auroc([*paired, *alone], scores) for paired in pairs for alone in ((1, 0), (0, 1))])
    contrast = Contrast(pd.DataFrame({"group": groups}), positive, 1, Method(), "")
    assert contrast.p_above_chance(scores) == pytest.approx(np.mean(areas >= auroc(positive, scores)), abs=0.015)


def test_above_chance_takes_both_the_interval_and_the_uncorrected_shuffles():
    tests = pd.DataFrame({"difference_low": [0.01, 0.01, -0.01], "p_value": [0.025, 0.03, 0.001], "difference": 0.1})
    found = model_verdicts(tests.assign(set="s", test="K_above_chance", deciding=True), Rules())
    assert found["passed"].tolist() == [True, False, False]


@pytest.mark.slow
def test_above_chance_keeps_its_level_on_the_fewest_triplets():
    trials, by_interval, by_both = 3000, 0, 0
    rows = pd.DataFrame({"group": np.repeat(np.arange(hypotheses.LEAST_REPORTED), 3)})
    contrast = Contrast(rows, np.arange(len(rows)) % 3 == 0, 1, Method(), "")
    for scores in np.random.default_rng(0).normal(size=(trials, len(rows))):
        if contrast.auroc(scores).low > 0.5:
            by_interval += 1
            by_both += contrast.p_above_chance(scores) <= 0.025
    print(f"By the interval alone {by_interval / trials:.1%}, and with the shuffles {by_both / trials:.1%}")
    assert by_both <= 0.025 * trials < by_interval


@pytest.mark.slow
@pytest.mark.parametrize(
    ("k_auroc", "exact", "at_most"),
    [
        (0.77, {"K_non_inferior": 0.025, "K_beyond_entropy": 0.05}, {"E_beyond_entropy": 0.05}),
        (0.5, {"K_above_chance": 0.025, "K_beyond_surface": 0.05}, {"K+entropy_beats_both": 0.025}),
    ],
)
def test_error_rates_of_the_verdicts(k_auroc, exact, at_most):
    trials = 600
    counts = sum(passed(simulate(seed, k_auroc=k_auroc)).astype(int) for seed in range(trials))
    print((counts / trials).to_string())
    assert all(plausible(counts[name], trials, rate) for name, rate in exact.items())
    assert all(counts[name] <= binom.ppf(0.999, trials, rate) for name, rate in at_most.items())


@pytest.mark.parametrize(("triplets", "trials"), [(10, 200), pytest.param(46, 1000, marks=pytest.mark.slow)])
def test_non_inferiority_keeps_its_level_on_few_triplets_with_high_aurocs(triplets, trials):
    rows = pd.DataFrame({"group": np.repeat(np.arange(triplets), 3)})
    contrast = Contrast(rows, np.arange(len(rows)) % 3 == 0, 1, Method(), "")
    by_bootstrap = by_both = 0
    for shared, own in np.random.default_rng(0).normal(size=(trials, 2, len(rows))):
        confidence = shift(0.95) * contrast.positive + shared
        k = shift(0.92) * contrast.positive + 0.85 * shared + np.sqrt(1 - 0.85**2) * own
        if contrast.difference(k, confidence).low > -0.03:
            by_bootstrap += 1
            by_both += contrast.cautious_difference(k, confidence).low > -0.03
    print(f"By the bootstrap alone {by_bootstrap / trials:.1%}, and by both {by_both / trials:.1%}")
    assert by_both <= 0.025 * trials < by_bootstrap


def test_real_signals_pass_whichever_way_they_point():
    items = simulate(0, k_auroc=0.5, triplets=300)
    items["K"] -= 1.6 * (items["role"] == "answerable")
    items["E"] -= 1.5 * (items["verdict"] == "incorrect")
    assert passed(items).all()
    assert passed(items.assign(K=-items["K"], E=-items["E"])).all()


def test_the_sign_comes_from_the_calibration_rows_and_is_never_folded():
    items = simulate(0, k_auroc=0.77)
    items.loc[items["calibration"], "K"] *= -1
    row = evaluate(items, Method())["magnitude"].iloc[0]
    reported = items[~items["calibration"]]
    assert (row["signal"], row["n"], row["sign"]) == ("K", len(reported), 1)
    assert row["auroc"] == pytest.approx(auroc(reported["role"] == "answerable", reported["K"]))
    assert row["auroc_high"] < 0.5


def test_turning_entropy_round_is_no_gain():
    items = simulate(0, k_auroc=0.5)
    assert not passed(items.assign(entropy=-items["entropy"]))["K+entropy_beats_both"]


def test_refusals_are_neither_right_nor_wrong():
    items = simulate(0, k_auroc=0.7)
    items.loc[items["role"] == "obscure", "verdict"] = "refuse"
    assert set(Contrast.wrong(items, Method()).rows["role"]) == {"answerable"}


def test_holm():
    np.testing.assert_allclose(holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9])), [0.09, np.nan, 0.04, 0.09, 0.9])


@pytest.mark.parametrize(
    ("by_family", "verdict"),
    [
        ([2] * 6 + [0] * 3, "confirmed"),
        ([2] * 5 + [1] * 4, "partial"),
        ([2, 2, 2, 1] + [0] * 5, "partial"),  # as published for K: 3 of 9 families, 7 of 18 models
        ([2, 1] + [0] * 7, "not confirmed"),
    ],
)
def test_verdicts_of_eighteen_models_in_nine_families(by_family, verdict):
    panel = {f"m{family}.{member}": f"f{family}" for family in range(9) for member in range(2)}
    lows = [-0.02 if member < count else -0.04 for count in by_family for member in range(2)]
    tests = pd.DataFrame({"model": [*panel, "descriptive"], "difference_low": [*lows, 0.1]})
    tests = tests.assign(set="s", test="K_non_inferior", difference=0.0, p_value=np.nan)
    claim = verdicts(tests, panel, Rules())["magnitude_claims"].iloc[0]
    assert (claim["verdict"], claim["models_passed"], claim["families_passed"]) == (
        verdict,
        sum(by_family),
        by_family.count(2),
    )


def test_an_untested_model_does_not_pass_and_holm_is_over_models():
    tests = pd.DataFrame({"model": list("abcd"), "p_value": [0.001, 0.03, 0.04, np.nan]})
    tests = tests.assign(set="s", test="K_beyond_entropy", difference=np.nan, difference_low=np.nan)
    tables = verdicts(tests, dict.fromkeys("abcd", "family"), Rules())
    assert tables["magnitude_verdicts"]["passed"].tolist() == [True, False, False, pd.NA]
    assert tables["magnitude_claims"].iloc[0][["models", "untested", "verdict"]].tolist() == [4, 1, "not confirmed"]
    assert verdicts(tests, {"c": "family"}, Rules())["magnitude_claims"]["verdict"].item() == "confirmed"


def test_post_training_is_compared_on_shared_groups():
    base = simulate(0, k_auroc=0.79)
    tuned = base.assign(K=simulate(1, k_auroc=0.5)["K"])[:-30].sample(frac=1, random_state=0)
    items = pd.concat([base.assign(model="base"), tuned.assign(model="chat")]).assign(set="s")
    pairs = post_training(items, {"base": "chat"}, Method())["magnitude_pairs"].set_index("signal")
    assert pairs.loc["K", "change_high"] < -0.1
    assert pairs.loc["entropy", ["n", "change", "change_low", "change_high"]].tolist() == [330, 0, 0, 0]


def test_gates_are_oriented_on_the_training_rows():
    risky = np.arange(40) < 20
    train = {"K": -1.0 * risky, "E": 1.0 * risky, "entropy": np.zeros(40)}
    risks = gate_risks(train, risky, dict.fromkeys(train, np.array([0.0, 1.0])))
    assert {name: risk.argmax() for name, risk in risks.items()} == {"K": 0, "E": 1, "K+entropy": 0}
    assert gate_risks(train, np.ones(40, bool), train) == {}


@pytest.mark.parametrize("triplets", [0, 8])
def test_too_few_questions_are_said_in_words(triplets):
    items = simulate(0, k_auroc=0.7, triplets=triplets).assign(model="m", set="s")
    tables = {name: table.assign(model="m", set="s") for name, table in evaluate(items, Method()).items()}
    tables |= verdicts(tables["magnitude_tests"], {"m": "f"}, Rules()) | {"magnitude_sets": pd.DataFrame()}
    assert tables["magnitude"]["auroc"].isna().all()
    assert set(tables["magnitude_claims"]["verdict"]) == {"not tested"}
    findings = render_section(section, tables)["findings"]
    assert len(findings) == 2
    assert all("too few" in finding for finding in findings)
