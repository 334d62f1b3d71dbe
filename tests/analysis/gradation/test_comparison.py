import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind

from familiar.analysis.gradation import compare_models, comparison, family_test
from familiar.analysis.method import Method
from familiar.analysis.stats import spearman
from support.captures import entity_table, exposure

# The twelve models of Brzezinka (2026), arXiv:2607.13568, with their published ρ.
FAMILY = np.repeat(["Bielik", "PLLuM", "Gemma-4", "Qwen3"], [4, 3, 2, 3])
SIZE = [1.5, 4.5, 7, 11, 4.3, 8, 12.25, 4, 12, 1.7, 4, 14]
PROBE = np.array([351, 431, 441, 567, 294, 359, 277, 93, 92, 76, -5, 111]) / 1000
DISPERSION = np.array([367, 434, 405, 381, -2, 280, 273, 111, 189, 39, 164, 130]) / 1000
POLISH = np.arange(12) < 7


def test_the_family_test_gives_the_papers_figures():
    probe, dispersion = (family_test(rho, POLISH, SIZE, FAMILY, Method()) for rho in (PROBE, DISPERSION))
    assert (probe["gap"], dispersion["gap"]) == pytest.approx((0.31517, 0.17883), abs=1e-5)
    assert (probe["p_value"], dispersion["p_value"]) == pytest.approx((1 / 792, 15 / 792))
    assert probe["effect_size"] == pytest.approx(4.055, abs=1e-3)
    assert probe["partial_r"] == pytest.approx(0.9039, abs=1e-4)
    assert probe["family_p_value"] == pytest.approx(1 / 6)
    welch = ttest_ind(PROBE[POLISH], PROBE[~POLISH], equal_var=False).confidence_interval()
    assert (probe["gap_low"], probe["gap_high"]) == pytest.approx(tuple(welch))


def test_sampled_assignments_come_close_to_all_of_them(monkeypatch):
    monkeypatch.setattr(comparison, "MAX_ASSIGNMENTS", 700)
    assert family_test(DISPERSION, POLISH, SIZE, FAMILY, Method())["p_value"] == pytest.approx(15 / 792, abs=0.012)


@pytest.mark.filterwarnings("error")
def test_two_models_have_a_gap_but_no_effect_size():
    found = family_test([0.5, 0.1], [True, False], [1, 1], ["a", "b"], Method())
    assert (found["gap"], found["p_value"]) == pytest.approx((0.4, 0.5))
    assert np.isnan([found["effect_size"], found["partial_r"], found["gap_low"]]).all()
    assert np.isnan(family_test([0.5], [True], [1], ["a"], Method())["gap"])


def test_a_control_is_compared_on_the_same_entities_and_left_out_of_the_family_test():
    entities = pd.concat([entity_table(domain=domain, seed=seed) for seed, domain in enumerate("ab")])
    noise = np.random.default_rng(0).normal(size=len(entities))
    adapted = entities.assign(model="adapted", score=noise + 4 * exposure(entities))
    control = entities.assign(model="control", score=noise).sample(frac=1, random_state=0)
    place = {"prompt": "main", "readout": "probe"}
    models = pd.DataFrame({"model": ["adapted", "control", "other"], "family": list("xyz"), "rho": [0.6, 0, 0.2]})
    scores = pd.concat([adapted, control]).assign(**place)
    tables = compare_models(models.assign(size=1.0, **place), scores, ["x"], {"adapted": "control"}, Method())

    def mean_rho(rows):
        return np.mean([spearman(own["score"], own["popularity"]) for _, own in rows.dropna().groupby("domain")])

    (pair,), (test,) = tables["gradation_pairs"].itertuples(), tables["gradation_families"].itertuples()
    assert (pair.lift, pair.n) == pytest.approx((mean_rho(adapted) - mean_rho(control), 200))
    assert 0 < pair.lift_low < pair.lift < pair.lift_high
    assert (test.gap, test.n) == pytest.approx((0.4, 2))
