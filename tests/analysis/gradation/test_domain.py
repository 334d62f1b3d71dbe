import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from familiar.analysis.gradation import grade_domain, rank_heads
from familiar.analysis.gradation.curves import band_overlaps, depth_bands, layer_profile, trend
from familiar.analysis.gradation.readouts import Scorer
from familiar.analysis.method import Method
from familiar.analysis.stats import Cell
from familiar.harness.rows import Readouts
from support.captures import entity_table, exposure, planted_columns, stored

METHOD = Method(permutations=99)
IN_SAMPLE = Method(permutations=99, selection="in_sample", splits="file_order", dispersion_points="both")


class OneLayer:
    def __init__(self, states):
        self.states = states

    def __getitem__(self, rows):
        return OneLayer(self.states[rows])

    def residual(self, layer):
        return self.states


def grade(folder, entities, signal, method=METHOD):
    return grade_domain(stored(folder, planted_columns(signal)), entities, 4, method)


def test_a_clear_real_or_fabricated_signal_with_no_gradation_gives_no_rho():
    entities = pd.DataFrame({"entity": [f"name {row}" for row in range(360)], "decile": np.arange(360) // 30})
    real = np.arange(360) < 300
    entities["kind"], rhos = np.where(real, "real", "fabricated"), []
    for seed in range(6):
        random = np.random.default_rng(seed)
        states = (random.normal(size=(360, 512)) + real[:, None] * random.normal(size=512)).astype(np.float32)
        scorer = Scorer(OneLayer(states), entities, Method(permutations=19))
        rhos.append(spearmanr(scorer.probe(scorer.anchors(7), 0).scores[real], np.arange(300)).statistic)
    assert abs(np.mean(rhos)) < 0.06  # scoring deciles 0-6 by the refit gives about -0.15


def test_a_graded_signal_is_found_where_it_was_planted(tmp_path):
    entities = entity_table()
    tables = grade(tmp_path, entities, 10 * exposure(entities))
    rows = tables["gradation"].set_index("readout")
    assert rows[["layer", "metric", "n", "anchor_n", "trend"]].to_numpy().tolist() == [
        [2, "", 100, 60, "rising"],
        [2, "entropy", 100, 40, "rising"],
    ]
    assert rows["above_chance"].all()
    assert (rows[["rho_low", "rho_sitelinks_low"]] > 0.7).all(axis=None)
    assert (rows["rho_over_ngram_low"] > 0).all()
    assert (tables["gradation_baselines"]["rho"].abs() < 0.25).all()

    scores = tables["scores"].query("readout == 'probe'")
    real = scores[scores["kind"] == "real"]
    assert rows.at["probe", "rho"] == pytest.approx(spearmanr(real["score"], real["popularity"]).statistic)
    curve = tables["gradation_deciles"].query("readout == 'probe'")
    assert curve["mean"].tolist() == pytest.approx(scores.groupby("decile")["score"].mean().tolist())


def test_telling_real_from_fabricated_is_not_gradation(tmp_path):
    entities = entity_table()
    rows = grade(tmp_path, entities, 6.0 * (entities["kind"] == "real").to_numpy())["gradation"]
    assert (rows["anchor_auroc"] > 0.99).all()
    assert ((rows["rho_low"] < 0) & (rows["rho_high"] > 0)).all()


@pytest.mark.parametrize("method", [METHOD, IN_SAMPLE])
def test_a_probe_that_can_memorise_its_anchors_shows_no_gap_on_noise(tmp_path, method):
    entities = entity_table()
    tables = grade_domain(stored(tmp_path, planted_columns(np.zeros(130), width=200)), entities, 4, method)
    means = tables["gradation_deciles"].query("readout == 'probe'").set_index("decile")["mean"]
    assert abs(means.loc[7:].mean() - means.loc[-1]) < 0.25  # scored by the refit, they would be near 1 and 0
    assert not tables["gradation"]["above_chance"].any()


def test_only_in_sample_selection_takes_the_sign_from_the_reported_rows(tmp_path):
    entities = entity_table()
    signal = np.select([entities["decile"] == 9, entities["kind"] == "real"], [8.0, -8.0])
    for method, sign in ((METHOD, 1), (IN_SAMPLE, -1)):
        curve = grade(tmp_path, entities, signal, method)["gradation_deciles"].query("readout == 'dispersion'")
        means = curve.set_index("decile")["mean"]
        assert np.sign(means[9] - means[-1]) == sign


@pytest.mark.parametrize(
    ("entities", "note"),
    [
        (entity_table(30, 0), "no fabricated names"),
        (entity_table(30, 1), "1 fabricated names are too few"),
        (entity_table(0, 10), "no real entity has a popularity"),
        (entity_table(30, 10).assign(popularity=np.nan, decile=-1), "no real entity has a popularity"),
        (entity_table(30, 10).assign(popularity=[5.0] * 30 + [np.nan] * 10), "the same popularity"),
    ],
)
def test_what_cannot_be_estimated_is_said_in_words(tmp_path, entities, note):
    rows = grade(tmp_path, entities, exposure(entities))["gradation"]
    assert rows["rho"].isna().all()
    assert rows["note"].str.contains(note).all()


def test_lens_entropy_and_effective_rank_are_graded_on_request(tmp_path):
    entities = entity_table()
    columns = planted_columns(exposure(entities))
    for seed, name in enumerate(("lens_entropy.entity", "lens_entropy.prompt", "effective_rank")):
        columns[name] = np.random.default_rng(seed).normal(size=(130, 5))
    columns["lens_entropy.entity"][:, 4] -= 10 * exposure(entities)
    columns["effective_rank"][:, 0] += 10 * exposure(entities)
    tables = grade_domain(stored(tmp_path, columns), entities, 4, METHOD, captured=Readouts(lens=True, rank=True))
    rows = tables["gradation_baselines"].query("rho > 0.7")[["readout", "point", "layer"]]
    assert rows.to_numpy().tolist() == [["lens_entropy", "entity", 4], ["effective_rank", "prompt", 0]]


def test_folding_turns_a_rising_trend_below_the_anchor_into_a_falling_one():
    curve = pd.DataFrame({"decile": range(10), "auroc": np.linspace(0.1, 0.5, 10)})
    assert [trend(curve, folded=folded)["trend"] for folded in (False, True)] == ["rising", "falling"]
    assert trend(curve.assign(auroc=[0.6, 0.7] * 5), folded=False)["trend"] == "flat"
    for undefined in (curve.head(2), curve.assign(auroc=1.0)):
        assert trend(undefined, folded=False)["trend"] == "undefined"


def test_depth_bands_and_their_overlap():
    def profile(domain, **metrics):
        cells = {Cell("prompt", name, k + 1): area for name, areas in metrics.items() for k, area in enumerate(areas)}
        return layer_profile(cells).assign(domain=domain, readout="dispersion")

    first = profile("a", ipr=[0.5, 0.95, 0.5, 0.5, 0.5], entropy=[0.5, 0.5, 0.5, 0.0, 0.5])
    bands = depth_bands(pd.concat([first, profile("b", ipr=[0.5, 0.7, 0.8, 0.5, 0.75])]), METHOD)
    assert bands[["from_depth", "to_depth"]].to_numpy().tolist() == [[0.25, 0.75], [0.5, 1]]
    assert band_overlaps(bands)["overlap"].tolist() == pytest.approx([1 / 3])


def test_a_head_that_carries_the_signal_in_every_domain_ranks_first(tmp_path):
    entities = pd.concat([entity_table(20, 20, domain, seed) for seed, domain in enumerate("abc")], ignore_index=True)
    entities["condition"] = entities["kind"].replace("real", "known")
    entropy = np.random.default_rng(0).random((120, 12, 10))
    entropy[entities["condition"] == "known", 6, 3] -= 2
    records = stored(tmp_path, {"attention_entropy.prompt": entropy, "attention_keys.prompt": np.full(120, 9)})
    tables = rank_heads(records, entities, METHOD)
    best = tables["gradation_heads"].query("rank == 1")
    assert best[["layer", "head", "auroc", "in_every_top"]].to_numpy().tolist() == [[7, 3, 0, True]] * 3
    summary = tables["gradation_head_summary"]
    assert summary["share_from_90"].tolist() == [1 / 120] * 3
    assert (summary["p_value"] == 0.01).all()
    assert (summary["rank_consistency"].abs() < 0.2).all()
    assert (tables["gradation_head_pairs"]["top_jaccard"].between(1 / 39, 0.3)).all()
