import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from familiar.harness.entities import COLUMNS, TableSource, load_entities, loading, with_conditions
from familiar.harness.entities.strata import deciles
from familiar.harness.errors import UserError
from support.names import CITIES, load, paper_table


@pytest.fixture
def table(tmp_path):
    def write_and_load(text, **settings):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return load(tmp_path / "t.csv", **settings)

    return write_and_load


def test_labels_are_normalised_and_names_are_not(table):
    rows = table(
        "Entity;Domain;Kind;Popularity;Answers;Note\nNA; Cities ;REAL;1,5;a | b|;007\nNan;cities;Fabricated;0;;\n"
    )
    assert list(rows) == [*COLUMNS, "note"]
    assert rows.drop(columns="sitelinks").fillna(-9).to_numpy().tolist() == [
        ["NA", "cities", "real", 1.5, 0, "", "a|b", "007"],
        ["Nan", "cities", "fabricated", -9, -1, "", "", ""],
    ]


@pytest.mark.parametrize("write", ["|".join, json.dumps, str, lambda golds: str(np.array(golds))])
def test_gold_answers_are_read_however_their_list_was_written(table, write):
    golds = ["Côte d'Ivoire", "Ivory Coast", 'the "CI"', "🇨🇮"]
    text = pd.DataFrame({"entity": ["a", "b", "c"], "answers": [write(golds), write([]), "[sic]"]}).to_csv(index=False)
    assert table(text)["answers"].tolist() == ["|".join(golds), "", "[sic]"]


def test_a_list_of_names_is_enough_and_survives_parquet(table, tmp_path):
    rows = table("entity\n1984\n{x}\n")
    assert rows[["domain", "kind", "decile"]].drop_duplicates().to_numpy().tolist() == [["entities", "real", -1]]
    rows.to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "t.parquet"), rows)
    pd.testing.assert_frame_equal(load(tmp_path / "t.parquet"), rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("entity\nŁódź\nx\nŁo\u0301dz\u0301\n", r"row 4: 'Łódź' already occurs.*row 2"),
        ("entity,kind\na,real\nb,fake\n", "row 3: kind 'fake' is not one of real, fabricated"),
        ("entity,kind,condition\na,real,fabricated\n", "row 2: kind 'real' contradicts"),
        ("entity,domain\na,cities\nb,cities.\n", "row 3: domain 'cities.' differs"),
        ("entity,popularity\na,-3\n", "row 2: popularity '-3' is negative"),
        ("entity,popularity\na,5\nb,many\n", "row 3: popularity 'many' is not a number"),
        ("entity,popularity\n,5\n", "row 2: entity is empty"),
        ("entity,popularity,decile\na,5,10\n", "row 2: decile '10'"),
        ("entity,popularity,decile\na,5,1\nb,6,\n", "row 3 has no decile"),
        ("entity,popularity\na,1\nb,2\nc,3\nd,4\ne,5\nTotal,15\n", "row 7: the popularity of 'Total' is the sum"),
        (f"entity\n{'a' * 501}\n", "row 2: entity .* is longer than 500 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_faults_are_named_with_their_place(table, text, message):
    with pytest.raises(UserError, match=rf"t\.csv, {message}"):
        table(text)


def test_an_oversized_study_is_refused_before_anything_is_generated(monkeypatch):
    monkeypatch.setattr(loading, "MAX_ROWS", 400)
    with pytest.raises(UserError, match="has 420 entities, and the limit is 400"):
        load_entities([TableSource(path=CITIES, fabricate=60)], seed=0, tokenizers=pytest.fail)


def test_tokenizers_are_not_loaded_unless_names_are_generated():
    assert len(load_entities([TableSource.model_validate(str(CITIES))], seed=0, tokenizers=pytest.fail)) == 360


@pytest.mark.parametrize("size", [1, 2, 7, 11, 101, 300])
def test_deciles_are_cut_at_the_quantiles_of_log_popularity(size):
    popularity = np.random.default_rng(size).integers(0, 40, size)
    logs = np.log10(popularity + 1)
    edges = np.quantile(logs, np.arange(1, 10) / 10)
    assert deciles(popularity).tolist() == [(value >= edges - 1e-12).sum() * (value > logs.min()) for value in logs]


def test_a_mass_of_zeros_is_the_rarest_decile():
    assert np.bincount(deciles(np.r_[np.zeros(220), 1:81])).tolist() == [220, 0, 0, 0, 0, 0, 0, 20, 30, 30]


def test_conditions_are_derived_from_the_extremes_whatever_the_order():
    cities = load(CITIES)
    rows, derived = with_conditions(cities)
    assert derived
    assert rows["condition"].value_counts().to_dict() == {"known": 42, "obscure": 42, "fabricated": 42}
    assert set(rows.index[rows["condition"] == "known"]) == set(cities["popularity"].nlargest(42).index)
    assert set(rows.index[rows["condition"] == "obscure"]) == set(cities["popularity"].nsmallest(42).index)
    pd.testing.assert_frame_equal(with_conditions(cities[::-1])[0].sort_index(), rows)


def test_given_conditions_are_kept_and_missing_ones_explained(table):
    rows, derived = with_conditions(table("entity,condition\na,KNOWN\nb,unknown_real\nc,fabricated\n"))
    assert (rows["condition"].tolist(), derived) == (["known", "obscure", "fabricated"], False)
    with pytest.raises(UserError, match="`popularity` column"):
        with_conditions(table("entity\na\nb\n"))


def test_the_papers_files_load_as_they_are(shared):
    rows = paper_table(shared)
    assert rows.groupby(["domain", "decile"]).size().tolist() == [60, *[30] * 10] * 4
    assert rows.loc[0, ["entity", "popularity", "sitelinks"]].tolist() == ["Kazimierz Graczyk", 15, 1]


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, familiar.harness.entities.spelling; sys.exit(bool({'sklearn', 'torch'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
