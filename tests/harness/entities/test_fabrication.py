import logging
import random

import numpy as np
import pandas as pd
import pytest
from rapidfuzz.distance import Levenshtein
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from familiar.harness.cluster import Resources
from familiar.harness.entities import EarlierRun, TableSource, load_entities
from familiar.harness.entities.fabrication import fabricate, fabricate_domains
from familiar.harness.entities.fabrication.coining import Coiner
from familiar.harness.entities.names import Agreement, bare, fold, near_matches, split_qualifier
from familiar.harness.entities.spelling import count_ngrams, ngram_margins, ngram_model, token_counts
from familiar.harness.errors import UserError
from familiar.harness.store import Folder
from familiar.jobs.resolve import load_study, previous_manifest, resolve
from support.models import save_tiny_model
from support.names import CITIES, MEN, WOMEN, fabricate_briefly, load, paper_table, people, vowel_tokenizer


def assert_matched(real, fabricated):
    names, labels = [*real, *fabricated], [0] * len(real) + [1] * len(fabricated)
    forest = make_pipeline(
        CountVectorizer(analyzer="char", ngram_range=(1, 3)), RandomForestClassifier(60, random_state=0)
    )
    for model in ngram_model(), forest:
        with threadpool_limits(1):
            folds = StratifiedKFold(5, shuffle=True, random_state=0)
            scores = cross_val_predict(model, names, labels, cv=folds, method="predict_proba")[:, 1]
        assert 0.4 <= roc_auc_score(labels, scores) <= 0.6


@pytest.fixture(scope="module")
def invented():
    return fabricate(people(150), 40, seed=0, tokenizers=[vowel_tokenizer])


def test_given_names_surnames_and_qualifiers_agree(invented):
    assert len(set(invented)) == 40
    for name in invented:
        given, surname = bare(name).split()
        assert given in WOMEN + MEN
        assert not surname.endswith("ski" if given in WOMEN else "ska")
        assert split_qualifier(name)[1] in ("", " (poetka)" if given in WOMEN else " (poeta)")


def test_qualifiers_and_token_counts_are_balanced(invented):
    assert sum("(" in name for name in invented) in (7, 8, 9)
    counts = token_counts([*people(150), *invented], vowel_tokenizer)
    assert roc_auc_score([0] * 150 + [1] * 40, counts) == pytest.approx(0.5, abs=0.02)


def test_names_depend_on_the_seed_and_not_on_the_order(invented, monkeypatch):
    assert fabricate(people(150)[::-1], 40, seed=0, tokenizers=[vowel_tokenizer]) == invented
    fabricate_briefly(monkeypatch)
    assert len(set(fabricate(people(150), 40, seed=1)) & set(invented)) < 5


def test_a_family_name_that_comes_first_is_the_one_replaced():
    coined = Coiner([" ".join(bare(name).split()[::-1]) for name in people(100)]).names(random.Random(0))
    assert all(next(coined).split()[1] in WOMEN + MEN for _ in range(50))


def test_a_table_has_its_controls_generated_and_screened_against_every_domain(tmp_path, invented, monkeypatch):
    fabricate_briefly(monkeypatch)
    pd.DataFrame({"entity": people(150)}).to_csv(tmp_path / "a.csv", index=False)
    pd.DataFrame({"entity": invented}).to_csv(tmp_path / "b.csv", index=False)
    sources = [
        TableSource(path=tmp_path / "a.csv", domain="poets", fabricate=30),
        TableSource(path=tmp_path / "b.csv", domain="others"),
    ]
    rows = load_entities(sources, seed=0, tokenizers=lambda: [vowel_tokenizer])
    assert rows[["domain", "kind", "decile"]][190:].to_numpy().tolist() == [["poets", "fabricated", -1]] * 30
    names = rows["entity"].map(bare).tolist()
    assert min(Levenshtein.distance(new, real) for new in names[190:] for real in names[:190]) > 2


@pytest.fixture(scope="module")
def resume(tmp_path_factory):
    """Loads an edited table of poets after a first run on 150, and returns the controls of both."""
    source = TableSource(path=tmp_path_factory.mktemp("poets") / "poets.csv", fabricate=40)

    def load_poets(names, tokenizers, earlier=None):
        pd.DataFrame({"entity": names}).to_csv(source.path, index=False)
        return load_entities([source], seed=0, tokenizers=tokenizers, earlier=earlier)

    def controls(names, tokenizers=list, had_every_tokenizer=True, entities=None):
        earlier = EarlierRun(first if entities is None else entities, [source], had_every_tokenizer)
        return first["entity"][150:].tolist(), load_poets(names, tokenizers, earlier)["entity"][len(names) :].tolist()

    first = load_poets(people(150), list)
    return controls


def test_a_resume_keeps_its_controls_as_they_are_and_loads_no_tokenizer(resume):
    unmatched = [f"Control {number}" for number in range(40, 0, -1)]
    entities = pd.DataFrame({"entity": people(150) + unmatched, "kind": ["real"] * 150 + ["fabricated"] * 40})
    assert resume(people(150)[::-1], pytest.fail, entities=entities.assign(domain="entities"))[1] == unmatched


def test_controls_outlast_further_entities_unless_one_comes_too_near(resume):
    before, after = resume([*people(150), "Ewa Szymborska", "Adam Mickiewicz"])
    assert after == before
    _, after = resume([*people(150), before[0]])
    assert len(after) == 40 and before[0] not in after
    assert len(set(before) & set(after)) >= 25


def test_a_further_tokenizer_is_matched_by_replacing_some_controls(resume):
    before, _ = resume(people(150))

    def biased(texts, add_special_tokens):
        return {"input_ids": [[0] * (1 + (text.strip() in before[:10])) for text in texts]}

    _, after = resume(people(150), lambda: [biased], had_every_tokenizer=False)
    assert len(set(after) & set(before[:10])) <= 1
    assert len(set(after) & set(before[10:])) >= 20


def test_fabricated_rows_that_a_file_supplied_are_not_taken_for_generated_ones():
    entities = pd.DataFrame({"entity": ["a", "b", "c"], "kind": ["real", "fabricated", "fabricated"], "domain": "d"})
    asking = TableSource(path="/new/t.csv", fabricate=1)
    assert EarlierRun(entities, [TableSource(path="/old/t.csv", fabricate=1)], True).controls("d", asking) == ["c"]
    assert EarlierRun(entities, [TableSource(path="/old/t.csv")], True).controls("d", asking) == []


def test_a_run_folder_keeps_its_controls_until_the_seed_changes(tmp_path, monkeypatch):
    fabricate_briefly(monkeypatch)
    pd.DataFrame({"entity": people(60)}).to_csv(tmp_path / "t.csv", index=False)
    folder, model = Folder(tmp_path / "out"), save_tiny_model(tmp_path / "tiny")
    study = {"entities": {"path": tmp_path / "t.csv", "fabricate": 6}, "models": model, "prompts": "{entity}?"}

    def resolved(seed):
        loaded = load_study(study | {"experiments": "behaviour", "dtype": "float32", "seed": seed})
        return resolve(loaded, folder, previous_manifest(folder), Resources(gpus=0))

    first = resolved(0)
    first.entities.loc[65, "entity"] = "Coined Otherwise"  # as by another release
    first.save(folder)
    pd.testing.assert_frame_equal(resolved(0).entities, first.entities)
    assert "Coined Otherwise" not in set(resolved(1).entities["entity"])


def test_ngrams_counted_once_give_the_decisions_of_the_plain_model():
    names, labels = people(90), np.arange(60) % 3 == 0
    counts = count_ngrams(names)
    plain = ngram_model().fit(names[:60], labels).decision_function(names[60:])
    np.testing.assert_allclose(ngram_margins(counts[:60], labels, counts[60:]), plain, atol=1e-9)
    unrelated = count_ngrams(["a", "b", "c"])
    assert ngram_margins(unrelated[:2], np.array([True, False]), unrelated[2:]).tolist() == [0]


@pytest.mark.parametrize("real", [[], ["Paris", "London"], ["東京", "大阪", "京都"]])
def test_too_little_to_learn_from_is_explained(real):
    with pytest.raises(UserError, match="Ask for fewer, add real names"):
        fabricate(real, 10, seed=0)


def test_a_match_that_fails_says_so(caplog, monkeypatch):
    def only_long_names(names):
        return [name for name in names if "(" in name]

    fabricate_briefly(monkeypatch)
    monkeypatch.setattr(logging.getLogger("familiar"), "propagate", True)
    fabricate(people(150), 10, seed=0, screen=only_long_names)
    assert "Spelling still tells 10 fabricated names from 150 real ones" in caplog.text


def test_near_matches_equal_a_comparison_of_every_pair():
    rng = random.Random(0)
    names, others = (["".join(rng.choices("aAóbcd", k=rng.randint(1, 9))) for _ in range(n)] for n in (400, 30))
    closest = {name: min(Levenshtein.distance(fold(name), fold(other)) for other in others) for name in names}
    found = near_matches([f"{name} (x)" for name in names], others)
    distances = {bare(name): Levenshtein.distance(fold(bare(name)), fold(other)) for name, other in found.items()}
    assert distances == {name: distance for name, distance in closest.items() if distance <= 2}


def test_agreement_is_learned_only_where_names_show_it():
    polish = Agreement(people(150))
    judged = [polish.broken_by(name) for name in ("Ewa Nowski", "Jan Nowska", "Ewa Nowska", "Ewa Nowczyk", "Ewa")]
    assert judged == [True, True, False, False, False]
    rng = random.Random(0)
    mixed = [f"{rng.choice(WOMEN + MEN)} {name.split()[1]}" for name in people(600)]
    assert not any(map(Agreement(mixed).broken_by, ("Ewa Nowski", "Jan Nowska")))


def test_the_quickstarts_invented_cities_are_matched():
    names = load(CITIES).groupby("kind")["entity"].agg(list)
    assert_matched(names["real"], names["fabricated"])
    assert not near_matches(names["fabricated"], names["real"])


@pytest.mark.parametrize(
    "domain", ["athletes", *(pytest.param(name, marks=pytest.mark.slow) for name in ("cities", "musicians", "writers"))]
)
def test_controls_for_the_papers_names_cannot_be_told_by_spelling(shared, domain):
    real = paper_table(shared).query("kind == 'real'")
    fabricated = fabricate_domains(real, {domain: 60}, seed=0, tokenizers=[vowel_tokenizer])["entity"].tolist()
    assert_matched(real["entity"][real["domain"] == domain].tolist(), fabricated)
    assert min(Levenshtein.distance(new, name) for new in fabricated for name in real["entity"].tolist()) > 2
