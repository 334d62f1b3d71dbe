import numpy as np
import pandas as pd
import pytest

from familiar.analysis.method import Method
from familiar.analysis.steering.directions import describe_directions, fit_direction, random_direction
from familiar.analysis.steering.prelude import prelude
from support.captures import planted_columns, random_names, stored

METHOD = Method(permutations=199)
NAMES = random_names(90, np.random.default_rng(0))
SIDE = np.repeat([1, -1, -1], 30)
CONDITION = np.repeat(["known", "obscure", "fabricated"], 30)


def described(records, side=SIDE):
    fit = {"direction": "familiarity", "layer": 2, "side": side, **fit_direction(records, 2, NAMES, side, METHOD)}
    return describe_directions(records, pd.DataFrame({"entity": NAMES}), [fit], METHOD)["steering_directions"].iloc[0]


def test_each_row_gets_the_difference_of_means_without_its_name(tmp_path):
    columns = planted_columns(2.0 * SIDE)
    states, names, side = columns["residual.prompt.2"], [*NAMES[:-1], NAMES[0]], SIDE * (np.arange(90) % 9 != 8)
    fit = fit_direction(stored(tmp_path, columns), 2, names, side, METHOD)

    assert fit["fold"][-1] == fit["fold"][0] >= 0  # the last row is outside the contrast, but its name is not
    assert (fit["fold"][side == 0][:-1] == -1).all()
    for fold in range(-1, 5):
        others = (fit["fold"] != fold) | (fold == -1)
        gap = states[others & (side == 1)].mean(0) - states[others & (side == -1)].mean(0)
        np.testing.assert_allclose(fit["vectors"][fold], gap / np.linalg.norm(gap), atol=1e-5)


def test_the_held_out_check_is_at_chance_on_noise_that_looks_perfect_in_sample(tmp_path):
    draws = (np.random.default_rng(seed).normal(size=(90, 600)) for seed in range(30))
    rows = pd.DataFrame([described(stored(tmp_path, {"residual.prompt.2": states})) for states in draws])
    assert rows["in_sample_auroc"].min() > 0.99
    assert rows["auroc"].mean() == pytest.approx(0.5, abs=0.04)
    assert (rows["p_value"] <= 0.05).sum() <= 4


def test_a_large_common_mean_does_not_blur_the_held_out_check(tmp_path):
    columns = planted_columns(2.0 * SIDE)
    plain = described(stored(tmp_path, columns))
    columns["residual.prompt.2"][:, 5] += 2000
    assert described(stored(tmp_path, columns))["auroc"] == pytest.approx(plain["auroc"], abs=0.002)
    assert plain["auroc"] > 0.97 and plain["fold_cosine"] > 0.98 and plain["p_value"] < 0.01


def test_no_direction_is_made_up(tmp_path):
    same = stored(tmp_path, {"residual.prompt.2": np.ones((90, 8), np.float32)})
    assert "is the same" in described(same)["reason"]
    lone = described(stored(tmp_path, planted_columns(SIDE)), side=np.r_[1, -np.ones(89, int)])
    assert "at least 2 names" in lone["reason"] and np.isnan(lone["auroc"])


def test_random_directions_are_repeatable_unit_vectors_with_the_expected_cosines():
    vectors = np.array([random_direction(3840, 0, f"random_{number}", 30) for number in range(60)])
    cosines = vectors @ vectors.T
    np.testing.assert_allclose(cosines.diagonal(), 1, atol=1e-5)
    assert cosines[np.triu_indices(60, 1)].std() == pytest.approx(0.01614, rel=0.06)
    assert (random_direction(3840, 0, "random_0", 30) == vectors[0]).all()


def test_the_prelude_finds_refusal_where_it_was_put(tmp_path):
    familiarity = np.r_[np.linspace(6, 18, 30), np.zeros(60)]
    refused = np.r_[familiarity[:30] < 10, np.arange(30) % 2, np.ones(30)].astype(float)
    columns = planted_columns(familiarity)
    columns["residual.prompt.4"][30:, 3] += 5 * refused[30:]
    entities = pd.DataFrame({"entity": NAMES, "condition": CONDITION, "refused_share": refused})
    records = stored(tmp_path, columns)
    tables = prelude(records, entities, 4, METHOD)

    ranks = tables["steering_prelude"].set_index(["condition", "readout"])
    assert (ranks.loc["known", "auroc"] > 0.9).all() and (ranks.loc["known", "rho"] < -0.6).all()
    assert (ranks.loc["obscure", "auroc_low"] < 0.6).all()
    assert ranks.loc["fabricated", "auroc"].isna().all()
    probes = tables["steering_refusal_layers"].query("readout == 'probe'").set_index("layer")["auroc"]
    assert probes[4] > 0.95 and probes.drop(4).max() < 0.75
    assert prelude(records, entities.assign(refused_share=0.0), 4, METHOD) == {}
