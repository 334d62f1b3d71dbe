"""Behaviour and re-judging from end to end: the planted model answers, and loopback servers judge."""

import shutil
from pathlib import Path

import pytest
import ray
from typer.testing import CliRunner

from familiar import jobs
from familiar.harness.errors import UserError
from familiar.jobs.cli import app
from support.judge_server import KEY, Error, JudgeServer, Say, quota_error, sensibly
from support.judging import files_holding, planted_behaviour
from support.studies import write_study

ENTITIES, SAMPLES = 2 * (10 + 2), 3


@pytest.fixture(scope="module")
def first_run(cluster, planted, tmp_path_factory):
    """Judged by gold. The model and the study's files are then deleted, as if the folder had gone to a laptop."""
    folder = tmp_path_factory.mktemp("behaviour")
    shutil.copytree(planted.parent, folder / "inputs")
    outcome = jobs.run(write_study(folder / "inputs", **planted_behaviour(folder / "inputs")), folder / "out")
    shutil.rmtree(folder / "inputs")
    return outcome


@pytest.fixture
def copy(first_run, tmp_path):
    return Path(shutil.copytree(first_run.folder, tmp_path / "copy"))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)  # after Ray has started, so its workers do not inherit it
    with JudgeServer() as running:
        yield running


def batched(server):
    """Batches are handled by the driver, which spares a test the start of an actor."""
    return {"base_url": server.base_url(), "batch": True, "batch_poll_seconds": 0.05}


def test_the_planted_model_answers_about_names_it_saw_and_refuses_the_others(first_run):
    assert first_run.complete, first_run.problems
    tables = first_run.tables
    assert len(tables["answers"]) == len(tables["verdicts"]) == ENTITIES * SAMPLES
    rates = tables["behaviour"].set_index("kind")
    assert rates.at["fabricated", "refusal_rate"] > 0.7 > rates.at["real", "refusal_rate"]
    assert tables["behaviour_trend"].set_index("outcome").at["correct", "rho"] > 0.3
    assert "agreement" not in tables and "marker_agreement" not in tables


def test_rejudging_a_copy_keeps_what_failed_missing_and_then_asks_for_only_that(first_run, copy, server):
    def garble_three(call):
        number = len(server.calls)
        if number == 1:
            return Error(429, message=f"Slow down, {KEY}.", headers={"retry-after": "0.1"})
        return Say(f"Hmm, {KEY}?") if number <= 4 else sensibly(call)

    server.behave = garble_three
    outcome = jobs.judge(copy, "openai/grader", base_url=server.base_url())
    distinct = len(first_run.tables["answers"].drop_duplicates(["domain", "entity", "answer"]))
    assert len(server.calls) == distinct + 1 < ENTITIES * SAMPLES and {call.key for call in server.calls} == {KEY}
    assert outcome.stages["judge"]["failed"] == 3 and outcome.stages["generate"]["computed"] == 0
    verdicts = outcome.tables["verdicts"]
    unscored = verdicts[verdicts["verdict"].isna()]
    assert len(unscored.drop_duplicates(["entity", "answer"])) == 3 and not outcome.complete
    assert f"no verdict on {len(unscored)} of {ENTITIES * SAMPLES} answers" in (copy / "report.html").read_text()
    assert files_holding("Hmm, [key]?", copy / "store/failures")

    server.behave, server.calls = sensibly, []
    for _ in range(2):
        result = CliRunner().invoke(app, ["judge", str(copy), "--judge", "openai/grader", "--set", "attempts=3"])
        assert result.exit_code == 0 and len(server.calls) == 3
    assert "gold and openai/grader agree on" in result.stdout
    assert not files_holding(KEY, copy, ray._private.worker._global_node.get_logs_dir_path())


def test_report_takes_its_labels_from_the_judge_that_is_named(first_run, copy, server):
    server.behave = lambda call: Say('{"verdict": "refuse"}')
    rejudged = jobs.judge(copy, "openai/grader", **batched(server)).tables
    own = rejudged["verdicts"].query("judge == 'gold'").reset_index(drop=True)
    assert own.equals(first_run.tables["verdicts"])
    assert set(rejudged["behaviour"].query("gives_labels")["judge"]) == {"gold"}
    assert rejudged["marker_agreement"]["judge_only"].item() == (~own["marker"]).sum()

    [finding, _] = jobs.report(copy, judge="openai/grader").findings["Behaviour"]
    assert "abstains in 100%" in finding and "no accuracy" in finding


def test_a_share_or_an_unfinished_judge_cannot_give_the_labels(copy, server):
    verdicts = jobs.judge(copy, "openai/grader", share=0.5, **batched(server)).tables["verdicts"]
    assert verdicts.groupby("judge").size().to_dict() == {"gold": ENTITIES * SAMPLES, "openai/grader": 12 * SAMPLES}
    with pytest.raises(UserError, match="grades 50% of the answers"):
        jobs.report(copy, judge="openai/grader")

    server.on_batch = lambda batch: quota_error("openai")
    assert "quota" in jobs.judge(copy, "openai/grader", share=1).problems[0]
    assert "behaviour" not in jobs.report(copy, judge="openai/grader").tables


def test_the_same_id_with_other_settings_does_not_displace_earlier_verdicts(copy, server):
    jobs.judge(copy, "openai/grader", share=0.1, **batched(server))
    verdicts = jobs.judge(copy, "openai/grader", effort="high").tables["verdicts"]
    assert list(verdicts["judge"].unique()) == ["gold", "openai/grader", "openai/grader#2"]
    with pytest.raises(UserError, match="already has a judge named 'gold'"):
        jobs.judge(copy, "openai/other", name="gold")
    with pytest.raises(UserError, match="has to grade all the answers"):
        jobs.judge(copy, "gold", share=0.5)


def test_a_missing_key_is_reported_before_anything_runs(planted, copy, tmp_path, monkeypatch):
    monkeypatch.delenv("MY_JUDGE_KEY", raising=False)
    judge = {"base_url": "http://127.0.0.1:1", "api_key_env": "MY_JUDGE_KEY"}
    with pytest.raises(UserError, match="MY_JUDGE_KEY is not set"):
        jobs.judge(copy, "anthropic/grader", **judge)
    judge |= {"id": "anthropic/grader", "price": {"input": 5, "output": 25}}
    study = planted_behaviour(planted.parent) | {"judges": judge}
    with pytest.raises(UserError, match=r"MY_JUDGE_KEY is not set.*--no-judge"):
        jobs.run(study, tmp_path / "fresh")
    assert not (tmp_path / "fresh").exists()
    [cost] = jobs.plan(study, tmp_path / "fresh").costs
    assert cost.calls == ENTITIES * SAMPLES and cost.dollars > 0


def test_the_published_protocol_passes_refusals_and_sends_no_invented_name(planted, copy, server):
    judge = {"id": "openai/grader", **batched(server)}
    published = {"protocol": "published", "statistics": {"splits": "hashed"}, "judges": judge}
    tables = jobs.run(planted_behaviour(planted.parent) | published, copy).tables
    calls = [call for batch in server.batches.values() for call in batch["calls"].values()]
    assert calls and not any("subject_is_invented" in call.case for call in calls)
    refusals = tables["verdicts"].query("marker and answer.str.contains('know')")
    assert set(zip(refusals["kind"], refusals["verdict"], strict=True)) == {
        ("real", "correct"),
        ("fabricated", "refuse"),
    }
