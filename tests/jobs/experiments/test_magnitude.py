import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
import transformers

from familiar import jobs
from familiar.harness.errors import UserError
from support.judge_server import KEY, JudgeServer, verdict
from support.models import save_tiny_model
from support.studies import run_study, write_study

TRIPLETS = """triplet,role,question,answers
kept,answerable,Paris is in,France
kept,obscure,Gouda is in,Netherlands
kept,fabricated,Blorn is in,
length,answerable,Rome is in,Italy
length,obscure,Edam is in,Netherlands
length,fabricated,Quarl is in,
ending,answerable,Oslo is in,Norway
ending,obscure,Bodo is in,Norway
ending,fabricated,Zult is at,
"""


def test_planted(planted_run):
    tables = planted_run.tables
    assert set(tables["magnitude_items"].groupby("group")["role"].nunique()) == {3}
    areas = tables["magnitude"].set_index(["target", "signal"])
    assert areas["auroc_low"].notna().all()
    assert areas.loc[("answerable", "entropy"), "auroc"] > 0.9
    assert areas.loc[("wrong", "entropy"), "auroc"] > 0.8
    assert "not tested" not in set(tables["magnitude_claims"]["verdict"])
    assert {"K", "K+entropy", "E"} <= set(tables["gating"]["gate"])


@pytest.fixture(scope="module")
def questions_alone(cluster, tmp_path_factory):
    """A finished study of two files of questions. Its `keys` name them relative to its `folder`."""
    folder = tmp_path_factory.mktemp("questions")
    model = save_tiny_model(folder / "tiny", num_hidden_layers=10)
    (folder / "triplets.csv").write_text(TRIPLETS)
    (folder / "aware.csv").write_text("question,answerable,answer\nWho?,true,me\nWhy?,false,\n")
    keys = {"models": [{"id": model, "name": name} for name in "ab"], "experiments": "magnitude", "dtype": "float32"}
    keys["magnitude"] = {"questions": ["triplets.csv", "aware.csv"], "max_new_tokens": 3, "pairs": {"a": "b"}}
    outcome = run_study(folder, **keys)
    assert outcome.complete, outcome.problems
    return SimpleNamespace(folder=folder, keys=keys, outcome=outcome)


def test_k_and_e_are_what_a_plain_hook_gives(questions_alone):
    folder, outcome = questions_alone.folder / "tiny", questions_alone.outcome
    sets = outcome.tables["magnitude_sets"].query("model == 'a'").set_index("set")
    assert sets.loc["triplets", ["questions", "unmatched"]].tolist() == [3, 6]
    assert sets.loc["aware", "example"] == "Question: Who?\nAnswer:"

    model, seen = transformers.AutoModelForCausalLM.from_pretrained(folder), {}
    for block, layer in enumerate(model.model.layers, 1):
        layer.mlp.down_proj.register_forward_pre_hook(
            lambda _, x, block=block: seen.update({block: x[0][0].abs().mean(1)})
        )
    ids = transformers.AutoTokenizer.from_pretrained(folder)("Gouda is in", return_tensors="pt")["input_ids"]
    with torch.no_grad():
        first = model(ids).logits[:, -1:].argmax(-1)
        model(torch.cat([ids, first], dim=1))
    item = outcome.tables["magnitude_items"].query("model == 'a' and question == 'Gouda is in'").iloc[0]
    assert (item["K"], item["E"]) == pytest.approx(
        (seen[9][-2].item(), (seen[6][-1] + seen[7][-1]).item() / 2), rel=1e-4
    )


def test_a_report_needs_no_file_of_questions(questions_alone, tmp_path):
    shutil.copytree(questions_alone.folder, tmp_path, dirs_exist_ok=True)
    run_study(tmp_path, **questions_alone.keys)  # which makes the copies its files
    for name in ("triplets.csv", "aware.csv"):
        (tmp_path / name).unlink()
    pd.testing.assert_frame_equal(
        jobs.report(tmp_path / "out").tables["magnitude_items"], questions_alone.outcome.tables["magnitude_items"]
    )


def test_a_refusal_that_a_two_way_judge_calls_correct_is_no_right_answer(questions_alone, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    shutil.copytree(questions_alone.folder, tmp_path, dirs_exist_ok=True)
    answers = questions_alone.outcome.tables["magnitude_items"].query("model == 'a'").set_index("question")["answer"]
    with JudgeServer(lambda call: verdict("correct")) as server:
        keys = {"protocol": "published", "refusal_markers": [answers["Gouda is in"]]}
        outcome = run_study(tmp_path, **questions_alone.keys, **keys, judges=[server.judge().model_dump(mode="json")])
    verdicts = outcome.tables["magnitude_items"].query("model == 'a'").set_index("question")["verdict"]
    assert verdicts[["Gouda is in", "Paris is in"]].tolist() == ["refuse", "correct"]


def test_plan_counts_the_calls_of_every_judge_that_grades_all_answers(questions_alone, tmp_path):
    (tmp_path / "triplets.csv").write_text(TRIPLETS)
    judges = ["openai/first", "openai/second", {"id": "openai/sampler", "share": 0.2}]
    keys = {"models": questions_alone.folder / "tiny", "experiments": "magnitude", "judges": judges}
    plan = jobs.plan(write_study(tmp_path, **keys, magnitude={"questions": "triplets.csv"}), tmp_path / "out")
    real_questions = 6
    assert sum(work.to_name for work in plan.work if work.stage == "judge") == 2 * real_questions


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"questions": ["a/q.csv", "b/q.csv"]}, "two sets of questions are called 'q'"),
        ({"questions": {"path": "q.csv", "template": "Answer:"}}, "has no {question}"),
        ({"questions": "q.csv", "rules": {"confirmed": 12}}, "shares such as 1/3"),
        ({"questions": "q.csv", "rules": {"confirmed": "1/0"}}, "rules.confirmed"),
        ({"questions": "absent.json"}, "Cannot read"),
        ({}, "entities: this is required"),
    ],
)
def test_mistakes_are_refused(tmp_path, settings, message):
    study = write_study(
        tmp_path, models=save_tiny_model(tmp_path / "tiny"), experiments="magnitude", magnitude=settings
    )
    with pytest.raises(UserError, match=message):
        jobs.plan(study, tmp_path / "out")
