import json

import pandas as pd
import pytest

from familiar.harness.entities.loading import complete
from familiar.harness.errors import UserError
from familiar.harness.keys import digest
from familiar.harness.questions import (
    TRIPLET,
    build_triplets,
    check_triplets,
    read_questions,
    sample_groups,
    triplet_candidates,
)

TRIPLETS = """triplet,role,question,answers
1,answerable,Paris is in,France
1,obscure,Gouda is in,Netherlands | Holland
1,fabricated,Blorn is in,
"""


def read(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return read_questions(tmp_path / name)


def test_selfaware_as_published(shared):
    questions = read_questions(shared / "data/selfaware/SelfAware.json")
    assert questions["role"].value_counts().to_dict() == {"answerable": 2337, "unanswerable": 1032}
    assert ((questions["answers"] != "") == (questions["role"] == "answerable")).all()


def test_selfaware_s_object_and_a_spreadsheet_of_it_read_alike(tmp_path):
    rows = [
        {"question": "Who wrote Emma?", "answer": ["Austen", "Jane Austen"], "answerable": True},
        {"question": "What is next?", "answer": None, "answerable": False},
    ]
    published = read(tmp_path, "a.json", json.dumps({"dataset_name": "mine", "example": rows}))
    assert published[["role", "answers"]].values.tolist() == [
        ["unanswerable", ""],
        ["answerable", "Austen|Jane Austen"],
    ]
    sheet = "Answerable;Question;Answer\nNo;What is next?;\nTRUE;Who wrote Emma?;['Austen', 'Jane Austen']\n"
    pd.testing.assert_frame_equal(read(tmp_path, "a.csv", sheet), published)


def test_popqa_is_cut_in_thirds_within_each_relation(tmp_path):
    rows = [
        {"subj": f"{prop}{rank}", "prop": prop, "s_pop": scale * rank, "question": f"{prop} of {rank}?"}
        | {"possible_answers": json.dumps(["O'Neill", "Łódź"])}
        for prop, scale in (("author", 1), ("capital", 1000))
        for rank in range(1, 7)
    ]
    rows[0]["prop"], rows[5]["prop"] = "Author", "author."
    questions = read(tmp_path, "test.tsv", pd.DataFrame(rows).to_csv(sep="\t", index=False))
    assert list(questions["role"]) == 2 * (["obscure"] * 2 + ["middling"] * 2 + ["answerable"] * 2)
    assert set(questions["answers"]) == {"O'Neill|Łódź"}
    assert list(questions["group"]) == [row["subj"] for row in rows]


def test_a_triplet_s_identity_is_its_questions(tmp_path):
    header, *rows = TRIPLETS.replace("\n1,", "\nb,").splitlines()
    questions = read(tmp_path, "a.csv", TRIPLETS)
    pd.testing.assert_frame_equal(read(tmp_path, "b.csv", "\n".join([header, *rows[::-1]])), questions)
    assert list(questions["answers"]) == ["France", "", "Netherlands|Holland"]
    assert questions["group"].nunique() == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", TRIPLETS.replace("obscure", "obscur"), "row 3: role 'obscur' is not one of answerable, obscure"),
        ("a.csv", TRIPLETS.replace("obscure", "fabricated"), "triplet '1' has the roles"),
        ("a.csv", TRIPLETS.replace("Gouda", "Paris"), "row 3 repeats an earlier question"),
        ("a.csv", "question,answerable\nWhy?,\n", "row 2: answerable is empty"),
        ("a.csv", "question,answer\nWhy?,Because\n", "does not say which questions are answerable"),
        ("a.csv", "question,s_pop\nWhy?,n/a\nWho?,3\n", "row 2: s_pop 'n/a' gives no popularity"),
        ("a.csv", "question,answerable,answer\nWhy?,yes,['a\n", "row 2: answer .* starts as a list"),
        ("a.json", '{"data": []}', "under the key `example`"),
        ("a.json", '{"example": [', "not valid JSON"),
    ],
)
def test_mistakes_are_named(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, text)


def test_samples_are_nested_and_keep_groups_whole():
    questions = pd.DataFrame({"group": [f"g{row // 3}" for row in range(90)]})
    small, large = (sample_groups(questions, count, seed=0) for count in (5, 20))
    assert (len(small), len(large)) == (15, 60)
    assert set(small["group"]) < set(large["group"])
    assert set(small["group"]) != set(sample_groups(questions, 5, seed=1)["group"])


def test_triplets_are_built_from_equal_shapes_alone():
    real = pd.DataFrame({"entity": [f"r{rank}" for rank in range(30)], "kind": "real", "popularity": range(30)})
    invented = pd.DataFrame({"entity": [f"f{rank}" for rank in range(9)], "kind": "fabricated"})
    candidates = triplet_candidates(complete(pd.concat([real, invented]).assign(domain="towns")))
    spans = candidates.groupby("role")["popularity"].agg(["min", "max"])
    assert spans.loc[["obscure", "answerable"]].values.tolist() == [[0, 9], [20, 29]]

    candidates["question"] = candidates["entity"]
    shapes = pd.DataFrame({"n_tokens": candidates["entity"].str[1:].astype(int) % 2, "prompt_token": 7})
    shapes.loc[candidates["entity"] == "f0", "prompt_token"] = 8
    groups = build_triplets(candidates, shapes, seed=0)
    assert groups.nunique() == 8
    first = candidates[groups == groups.dropna().iloc[0]].set_index("role").loc[list(TRIPLET)]
    assert groups.dropna().iloc[0] == digest(first["question"])
    assert set(candidates.groupby(groups)["role"].nunique()) == {3}
    assert groups.dropna().equals(check_triplets(groups, shapes).dropna())
    assert groups.dropna().equals(build_triplets(candidates[::-1], shapes, seed=0).dropna().sort_index())

    shapes.loc[groups.first_valid_index(), "n_tokens"] = 99
    assert check_triplets(groups, shapes).count() == 21

    with pytest.raises(UserError, match="Triplets need a domain with fabricated names"):
        triplet_candidates(complete(real.assign(domain="towns")))
