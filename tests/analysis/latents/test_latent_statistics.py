import numpy as np
import pandas as pd
import pytest
from scipy import stats

from familiar.analysis.latents.effects import attention_by_head, beyond_random, effects, recoveries
from familiar.analysis.latents.labels import assign_splits, label_entities, selecting_domains
from familiar.analysis.latents.selection import check_latents, choose, random_latents, scan_layer
from familiar.analysis.latents.uncertainty import evaluate_uncertainty, scan_uncertainty, welch_t
from familiar.analysis.method import Method
from familiar.harness.sae import Sae

WIDTH = 40
IDENTITY = Sae(np.eye(WIDTH, dtype="f"), np.zeros(WIDTH, "f"), 3 * np.eye(WIDTH, dtype="f"), np.zeros(WIDTH, "f"))
"""Latent i fires where coordinate i is positive."""


def table(count=400):
    names = [f"name {number}" for number in range(count)]
    labels = {
        "domain": np.tile(["a", "b"], count // 2),
        "label": np.tile(np.repeat(["known", "unknown"], 2), count // 4),
    }
    return pd.DataFrame({"entity": names, "kind": "real", "split": assign_splits(names, 0), **labels})


def scan(states, entities, background=None):
    background = np.zeros((100, WIDTH), "f") if background is None else background
    return scan_layer(IDENTITY, states.astype("f"), background, entities, limit=0.02, controls=4, seed=0)


def test_labels():
    rights = {"two": [1, 1, 0], "one": [1, 0, 0], "none": [0, 0, 0], "thin": [0]}
    rows = [("a", name, number, bool(right)) for name, own in rights.items() for number, right in enumerate(own)]
    rows += [("b", "only", 0, True), ("b", "not", 0, False)]
    labels = label_entities(pd.DataFrame(rows, columns=["domain", "entity", "attribute", "right"]), 2)
    expected = {"two": "known", "one": "", "none": "unknown", "thin": "", "only": "known", "not": "unknown"}
    assert labels.set_index("entity")["label"].to_dict() == expected


def test_splits_and_thin_domains():
    entities = table(4000)
    shares = entities["split"].value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({"train": 0.5, "validation": 0.1, "test": 0.4}, abs=0.025)
    entities.loc[(entities["domain"] == "b") & (entities.index > 12), "label"] = "known"
    assert selecting_domains(entities) == ["a"]


def test_the_choice_is_general_rare_in_the_background_and_blind_to_the_test_rows():
    entities, states, background = table(), np.zeros((400, WIDTH)), np.zeros((100, WIDTH), "f")
    unknown, training = entities["label"] == "unknown", entities["split"] == "train"
    states[:, 0] = unknown & (entities["domain"] == "a")
    states[:, 1], background[:2, 1] = unknown, 1
    states[:, 2] = unknown & (~training | (entities.index % 5 == 0))
    states[:, 3], background[:1, 3] = unknown & (entities.index % 5 > 1), 1
    states[:, 4] = ~unknown
    weaker = states * (entities.index.to_numpy() % 3 == 0)[:, None]
    top, latents = choose({1: scan(weaker, entities, background), 2: scan(states, entities, background)})

    assert {side: (latent.layer, latent.number) for side, latent in latents.items()} == {
        "known": (2, 4),
        "unknown": (2, 3),
    }
    assert set(top["latent"]) == {2, 3, 4}
    expected = pd.Series(states[:, 3])[unknown & training].groupby(entities["domain"]).mean().min()
    assert top.query("selected and side == 'unknown'")["separation"].item() == pytest.approx(expected)
    np.testing.assert_array_equal(latents["unknown"].direction, np.eye(WIDTH)[3])
    assert not latents["unknown"].controls[:, 1:5].any()
    strongest = top.query("selected and side == 'known'")["strongest"].item().split(" | ")
    assert set(entities.set_index("entity")["label"][strongest]) == {"known"}


def test_no_latent_is_chosen_where_none_separates():
    top, latents = choose({1: scan(np.ones((400, WIDTH)), table())})
    assert top.empty
    assert not latents


def test_the_best_of_many_noise_latents_is_at_chance_on_the_test_rows():
    entities, areas = table(120), []
    for seed in range(25):
        states = np.random.default_rng(seed).normal(size=(120, WIDTH))
        latents = choose({1: scan(states, entities)})[1]
        areas += list(check_latents(list(latents.values()), entities, Method())["latents_checks"]["auroc"])
    assert np.mean(areas) == pytest.approx(0.5, abs=0.035)


def test_controls_have_no_separation_where_enough_exist():
    separation = np.array([0.9, 0, 0.3, 0, -0.1, 0])
    assert set(random_latents(separation, np.array([0]), 3, seed=0)) == {1, 3, 5}
    assert set(random_latents(separation, np.array([0]), 4, seed=0)) == {1, 3, 4, 5}


def test_the_interval_beyond_random_covers_0_for_a_latent_like_the_controls():
    generator, misses = np.random.default_rng(0), 0
    for _ in range(400):
        random = generator.normal(size=(10, 1)) + generator.normal(size=(10, 50))
        _, low, high, _ = beyond_random(generator.normal(size=50), random)
        misses += not low <= 0 <= high
    assert 7 <= misses <= 35


def test_effects_are_paired_by_entity_and_use_each_side_s_own_controls():
    base = np.arange(20.0)
    noise = np.tile([0.1, -0.1], 10)
    moves = {
        "none": 0,
        "unknown": noise - 2,
        "random_unknown_1": noise,
        "random_unknown_2": noise - 3,
        "random_known_1": 50,
    }
    rows = [pd.DataFrame({"direction": name, "entity": base, "value": base + move}) for name, move in moves.items()]
    values = (
        pd.concat(rows).sample(frac=1, random_state=0).assign(label="known", domain="a", layer=1, dose=1, coefficient=1)
    )
    (row,) = effects(values, "yes_no", 0)["latents_effects"].to_dict("records")
    assert (row["change"], row["random_change"], row["beyond_random"]) == pytest.approx((-2, -1.5, -0.5))
    assert (row["expected"], row["controls"], row["controls_beaten"]) == ("fall", 2, 1)
    assert row["change_high"] - row["change_low"] < 0.2


def test_attention_by_head_is_welch_s_interval():
    weights, known = np.random.default_rng(0).random((30, 2, 3)), np.arange(30) < 11
    row = attention_by_head(weights, known).query("layer == 2 and head == 1").iloc[0]
    expected = stats.ttest_ind(weights[known, 1, 1], weights[~known, 1, 1], equal_var=False).confidence_interval()
    assert (row["gap_low"], row["gap_high"]) == pytest.approx(tuple(expected))


def test_recovery_is_a_ratio_of_means():
    known, unknown = np.array([4.0, 1.001]), np.array([0.0, 1.0])
    patched = np.array([known, unknown, [2.0, 1.1]])
    found = recoveries(pd.DataFrame({"site": list("abc")}), known, unknown, patched, 0)["latents_patching"]
    assert list(found["recovery"]) == pytest.approx([1, 0, 2.1 / 4.001])


def test_welch_t_equals_scipy_s():
    states = np.random.default_rng(0).normal(size=(50, WIDTH)).astype("f")
    states[:, 0] = -1
    active = np.maximum(states[:, 1:], 0)
    expected = stats.ttest_ind(active[:20], active[20:], equal_var=False).statistic
    np.testing.assert_allclose(welch_t(IDENTITY, states[:20], states[20:]), [0, *expected], rtol=1e-3, atol=1e-5)


def test_the_uncertainty_latent_holds_in_every_domain_and_is_tested_on_equal_classes():
    answers = table().assign(question=lambda rows: rows["entity"], wrong=lambda rows: rows.index % 5 == 0)
    states = np.random.default_rng(0).normal(size=(400, WIDTH))
    states[:, 1] += 30 * (answers["wrong"] & (answers["domain"] == "a"))
    states[:, 2] += 3 * answers["wrong"]
    best = scan_uncertainty(IDENTITY, states.astype("f"), answers)
    row = evaluate_uncertainty(answers, best["activations"], 0)["test"].iloc[0]
    assert best["latent"] == 2
    assert row["n"] == 2 * answers.query("split == 'test'")["wrong"].sum()
    assert min(row["auroc"], row["f1"]) > 0.8

    unvalidated = answers.replace({"split": {"validation": "train"}})
    row = evaluate_uncertainty(unvalidated, best["activations"], 0)["test"].iloc[0]
    assert row[["threshold", "f1"]].isna().all()
