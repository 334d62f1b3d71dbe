import subprocess
import sys

import pytest

from familiar.harness.errors import UserError
from familiar.harness.settings import validate
from familiar.jobs.study import Study
from familiar.judges import Judge, judge_for, missing_key
from familiar.judges.judge import read_key
from support.judge_server import KEY

MINIMAL = {"entities": "e.csv", "models": "a/b", "prompts": "Who is {entity}?", "experiments": "behaviour"}


def study(folder=".", **keys):
    return validate(MINIMAL | keys, Study, origin="study.yaml", folder=folder)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"judges": "gpt-5.2"}, "openai/MODEL"),
        ({"judges": []}, "at least one judge"),
        ({"judges": ["gold", "gold"]}, "twice"),
        ({"judges": ["openai/a", {"id": "openai/a", "effort": "low"}]}, "`name` of its own"),
        ({"judges": {"id": "openai/a", "share": 0.2}}, "cannot give the labels"),
        ({"judges": {"id": "openai/a", "request_per_minute": 5}}, "Did you mean 'requests_per_minute'"),
        ({"judges": {"id": "openai/a", "max_spend": 5}}, "needs `price"),
        ({"judges": {"id": "anthropic/a", "temperature": 0}}, "no `temperature`"),
        ({"judges": {"id": "gold", "base_url": "http://localhost"}}, "calls no server"),
        ({"judges": {"id": "openai/a", "base_url": "localhost:8000"}}, "not an address"),
        ({"judges": {"id": "openai/a", "base_url": f"http://me:{KEY}@localhost/v1"}}, "no password"),
        ({"judges": {"id": "openai/a", "base_url": f"http://localhost/v1?key={KEY}"}}, "no query"),
        ({"judges": {"id": "openai/a", "api_key": KEY}}, "holds no key"),
        ({"judges": {"id": "openai/a", "api_key_env": KEY}}, "not the key itself"),
        ({"rubrics": {"answers": "threeway"}}, "Did you mean 'three_way'"),
        ({"rubrics": {"answers": "absent.yaml"}}, "Cannot read"),
        ({"rubrics": {"answers": {"instructions": "x", "verdicts": ["correct", "wrong"]}}}, "verdict 'wrong'"),
        ({"rubrics": {"answers": {"instructions": "x", "verdicts": ["correct"]}}}, "must include 'incorrect'"),
        ({"refusal_markers": "englsh"}, "Did you mean 'english'"),
        ({"refusal_markers": ["no idea", " "]}, "empty"),
    ],
)
def test_a_mistake_is_named_and_a_key_is_not_echoed(keys, words):
    with pytest.raises(UserError) as raised:
        study(**keys)
    assert words in str(raised.value) and KEY not in str(raised.value)


def test_the_endpoint_and_the_rubric_are_pinned(tmp_path, monkeypatch):
    (tmp_path / "mine.yaml").write_text("instructions: Grade kindly.")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:1/v1/")
    written = study(tmp_path, judges="openai/org/model", rubrics={"answers": "mine.yaml"})
    (tmp_path / "mine.yaml").unlink()
    monkeypatch.delenv("OPENAI_BASE_URL")
    read = validate(written.model_dump(mode="json"), Study, origin="the manifest")
    assert (read.judges[0].base_url, read.judges[0].model) == ("http://localhost:1/v1", "org/model")
    assert read.rubrics.answers.instructions == "Grade kindly."
    assert read.rubrics.answers.verdicts == ("correct", "incorrect", "refuse")
    assert read.judges[0].content_key != Judge(id="openai/org/model").content_key


def test_the_providers_key_is_not_for_other_peoples_servers(monkeypatch):
    elsewhere = {"id": "openai/a", "base_url": "https://judge.example/v1"}
    assert read_key(Judge(**elsewhere)) == ""
    assert read_key(Judge(**elsewhere, api_key_env="OPENAI_API_KEY")) == KEY
    assert read_key(Judge(id="openai/a")) == read_key(Judge(id="openai/a", base_url="http://[::1]:80/v1")) == KEY
    monkeypatch.setenv("OPENAI_BASE_URL", elsewhere["base_url"])
    assert read_key(Judge(id="openai/a")) == KEY


def test_only_hosted_judges_and_named_variables_need_a_key(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert "ANTHROPIC_API_KEY is not set" in missing_key(Judge(id="anthropic/a"))
    assert "MY_KEY" in missing_key(Judge(id="openai/a", base_url="http://localhost:1", api_key_env="MY_KEY"))
    for judge in (Judge(id="gold"), Judge(id="openai/a"), Judge(id="anthropic/a", base_url="http://localhost:1")):
        assert missing_key(judge) is None


def test_the_first_judge_clusters_unless_another_is_given_the_task():
    judges = study(judges=["openai/a", "openai/b", {"id": "openai/c", "tasks": "audit"}]).judges
    assert [judge_for(task, judges).id for task in ("clustering", "audit")] == ["openai/a", "openai/c"]


def test_importing_loads_no_sdk():
    code = "import sys, familiar.judges; print({'anthropic', 'openai', 'ray', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
