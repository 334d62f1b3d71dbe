import hashlib

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from familiar.analysis.behaviour.subsets import evaluation_subset
from familiar.analysis.gating.before import calibrated_probe, dispersion, spelling
from familiar.analysis.gating.comparison import compare_gates
from familiar.analysis.gating.rows import anchors, targets, training_rows
from familiar.analysis.gating.shortcuts import lexical_baselines, tokenizer_check
from familiar.analysis.method import Method
from familiar.analysis.stats import auroc, auroc_interval
from familiar.harness.entities import TableSource, load_entities
from familiar.harness.entities.spelling import ngram_model
from support.captures import entity_table, exposure, planted_columns, stored

PUBLISHED = Method(selection="in_sample", splits="file_order", dispersion_points="both")
PLAIN_FOLDS = {"cv": StratifiedKFold(5, shuffle=True, random_state=0), "method": "decision_function"}


def split(entities, method, per_decile=6, fabricated=20):
    evaluation = evaluation_subset(entities, method, per_decile=per_decile, fabricated=fabricated)
    return training_rows(entities, evaluation), evaluation.assign(fabricated=evaluation["kind"] == "fabricated")


@pytest.fixture(scope="module")
def polish(shared):
    files = (
        shared / f"data/polish-entities/entities_{name}.csv" for name in ("athletes", "cities", "writers", "musicians")
    )
    return load_entities([TableSource(path=file) for file in files], seed=0)


def test_the_papers_subset_and_spelling_baselines(polish):
    train, evaluation = split(polish, PUBLISHED)
    names, fabricated = evaluation["entity"], evaluation["fabricated"]
    assert hashlib.sha256("\n".join(names).encode()).hexdigest().startswith("3d1ddca11e1d590e")
    assert auroc(fabricated, spelling(evaluation, names, PUBLISHED)["risk"]) == pytest.approx(0.7862, abs=0.002)
    assert auroc(fabricated, spelling(train, names, PUBLISHED)["risk"]) == pytest.approx(0.8509, abs=0.002)
    lengths = lexical_baselines(evaluation, np.ones(320), PUBLISHED).set_index("feature")["separation"]
    assert lengths[["characters", "words", "word_length"]].tolist() == pytest.approx([0.6085, 0.5864, 0.5636], abs=1e-4)


def test_the_papers_training_rows_share_names_with_its_subset(polish):
    train, evaluation = split(polish, PUBLISHED)
    by_row = anchors(polish).drop(evaluation.index, errors="ignore")
    assert (len(by_row), by_row["fabricated"].sum(), train["fabricated"].sum()) == (448, 160, 155)
    leaky = ngram_model().fit(by_row["entity"], by_row["fabricated"]).decision_function(evaluation["entity"])
    assert auroc_interval(evaluation["fabricated"], leaky)[:3] == pytest.approx((0.8585, 0.814, 0.904), abs=0.002)


def test_folds_by_row_flatter_spelling_where_a_name_is_in_two_domains(polish):
    whole = polish.assign(fabricated=polish["kind"] == "fabricated")
    names, fabricated = whole["entity"], whole["fabricated"]
    by_row = cross_val_predict(ngram_model(), names, fabricated, **PLAIN_FOLDS)
    assert auroc(fabricated, by_row) == pytest.approx(0.9162, abs=0.002)
    assert auroc(fabricated, spelling(whole, names, PUBLISHED)["risk"]) < auroc(fabricated, by_row)


def test_the_probe_equals_the_plain_recipe(tmp_path):
    entities = entity_table(real=200, fabricated=60)
    columns = planted_columns(2 * exposure(entities))
    train, evaluation = split(entities, PUBLISHED)
    records = stored(tmp_path, columns)
    found = calibrated_probe(train, records[train.index], records[evaluation.index], 4, PUBLISHED)

    model, labels = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8, max_iter=1000)), train["fabricated"]
    layers = [columns[f"residual.prompt.{layer}"].astype(float) for layer in range(5)]
    held_out = [cross_val_predict(model, layer[train.index], labels, **PLAIN_FOLDS) for layer in layers]
    best = np.argmax([auroc(labels, values) for values in held_out])
    decisions = model.fit(layers[best][train.index], labels).decision_function(layers[best][evaluation.index])
    slow = LogisticRegression().fit(held_out[best][:, None], labels).predict_proba(decisions[:, None])[:, 1]
    assert found["layer"] == best == 2
    assert found["risk"] == pytest.approx(slow, abs=1e-3)


def test_choosing_among_32_layers_finds_nothing_in_random_labels(tmp_path):
    """Each name is asked in three prompts, whose activations share most of their noise."""
    covered = []
    for seed in range(8):
        table, generator = entity_table(real=60, fabricated=40, seed=seed), np.random.default_rng(seed)
        entities = pd.concat([table.assign(domain=domain) for domain in "abc"], ignore_index=True)
        of_name = np.tile(generator.normal(size=(33, 100, 24)), (1, 3, 1))
        states = (of_name + 0.1 * generator.normal(size=of_name.shape)).astype("f")
        records = stored(tmp_path, {f"residual.prompt.{layer}": values for layer, values in enumerate(states)})
        method = Method(splits="file_order", seed=seed)  # draws other names in each domain
        train, evaluation = split(entities, method, per_decile=1, fabricated=7)
        assert not set(train["entity"]) & set(evaluation["entity"])
        risk = calibrated_probe(train, records[train.index], records[evaluation.index], 32, method)["risk"]
        row = compare_gates(evaluation["entity"], evaluation["fabricated"], {"probe": risk}, seed)["gating"].iloc[0]
        covered.append(row["auroc_low"] <= 0.5 <= row["auroc_high"])
    assert sum(covered) >= 7


def test_dispersion_takes_its_sign_from_the_training_rows(tmp_path):
    entities = entity_table(real=200, fabricated=60)
    train, evaluation = split(entities, Method())
    signal = 6 * exposure(entities)
    signal[evaluation.index] *= -1
    records = stored(tmp_path, planted_columns(signal))
    risk = dispersion(train, records[train.index], evaluation["domain"], records[evaluation.index], Method())["risk"]
    assert auroc(evaluation["fabricated"], risk) < 0.1


def test_too_few_training_rows_give_no_scores(tmp_path):
    entities = entity_table(real=30, fabricated=20)
    train, evaluation = split(entities, Method())
    records = stored(tmp_path, planted_columns(exposure(entities)))
    trained, evaluated = records[train.index], records[evaluation.index]
    assert np.isnan(calibrated_probe(train, trained, evaluated, 4, Method())["risk"]).all()
    assert np.isnan(dispersion(train, trained, evaluation["domain"], evaluated, Method())["risk"]).all()
    assert np.isnan(spelling(train, evaluation["entity"], Method())["risk"]).all()


def test_anchors_fall_back_from_deciles_to_conditions_to_all_real_rows():
    entities = pd.DataFrame(
        [
            ("ranked", "real", 9, "obscure", True),
            ("ranked", "real", 6, "known", False),
            ("labelled", "real", -1, "known", True),
            ("labelled", "real", -1, "obscure", False),
            ("plain", "real", -1, "", True),
            ("plain", "fabricated", -1, "", True),
        ],
        columns=["domain", "kind", "decile", "condition", "anchor"],
    )
    assert anchors(entities).index.tolist() == entities.index[entities["anchor"]].tolist()


def test_targets_keep_refused_and_ungraded_entities_apart():
    evaluation = pd.DataFrame({"kind": ["real", "real", "fabricated", "fabricated"], "domain": "a"}, index=[7, 3, 9, 1])
    labels = pd.DataFrame({"incorrect": [False, None, True, None]}, dtype="boolean")
    assert targets(evaluation, labels, refusals_count=False).to_dict("list") == {
        "fabricated": [False, False, True, True],
        "incorrect": [False, None, None, None],
        "incorrect_all": [False, None, True, None],
    }
    ungraded = pd.DataFrame({"incorrect": [None, None, True, True]}, dtype="boolean")
    assert targets(evaluation, ungraded, refusals_count=False)["incorrect_all"].isna().all()
    half_graded = pd.DataFrame({"incorrect": [False, None, True, True]}, dtype="boolean")
    found = targets(evaluation.assign(domain=list("abab")), half_graded, refusals_count=False)
    assert found["incorrect_all"].notna().tolist() == [True, False, True, False]


def test_the_tokenizer_check_finds_the_domain_whose_lengths_differ():
    entities = pd.concat([entity_table(20, 20, "even"), entity_table(20, 20, "long"), entity_table(20, 0, "real")])
    tokens = np.where((entities["domain"] == "long") & (entities["kind"] == "fabricated"), 5, 3)
    table = tokenizer_check(entities, pd.DataFrame({"entity_tokens": tokens, "n_tokens": tokens + 9}), seed=0)
    assert table[table["text"] == "name"].set_index("domain")["matched"].to_dict() == {
        "all": False,
        "even": True,
        "long": False,
        "real": None,
    }
