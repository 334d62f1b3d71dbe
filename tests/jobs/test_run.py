"""A study from its file to its tables, and what happens when it is edited, damaged or disturbed."""

import contextlib
import errno
import json
import random
import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
import transformers

from familiar import jobs
from familiar.harness.errors import Incomplete, UserError
from familiar.harness.store import Folder
from familiar.jobs.manifest import Manifest
from familiar.jobs.resolve import resolve
from familiar.judges import Judge
from familiar.judges.batches import intents_folder
from support.models import save_tiny_model
from support.studies import assert_same_results, run_study, write_study, write_towns


def counts(outcome, kind):
    return tuple(outcome.stages[stage][kind] for stage in ("capture", "generate", "judge"))


def shards(out, stage):
    return sorted((out / "store" / stage).rglob("*.parquet"))


def test_a_run_leaves_its_tables_report_and_record(clean_run):
    record = json.loads((clean_run.out / "run.json").read_text())
    assert (record["status"], record["models"]["tiny"]["dtype"]) == ("complete", "float32")
    assert [record["stages"][stage]["computed"] for stage in ("capture", "generate")] == [60, 24]
    assert "Gradation" in (clean_run.out / "report.html").read_text(encoding="utf-8")
    as_csv, as_parquet = pd.read_csv(clean_run.out / "results/gradation.csv"), clean_run.outcome.tables["gradation"]
    assert as_csv["rho"].tolist() == pytest.approx(as_parquet["rho"].tolist()) and set(as_csv["model"]) == {"tiny"}
    found = jobs.status(clean_run.out)
    assert found.complete and ("capture", "tiny", 60, 0, 0) in found.stages


def test_loaded_activations_are_the_models_own(clean_run):
    entities, values = jobs.load_activations(clean_run.out, "tiny", 2)
    folder = clean_run.keys["models"][0]
    messages = [{"role": "user", "content": f"Where is {entities['entity'][33]}?"}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    with torch.no_grad():
        states = transformers.AutoModelForCausalLM.from_pretrained(folder)(**inputs, output_hidden_states=True)
    assert values.shape == (60, 32)
    np.testing.assert_allclose(values[33], states.hidden_states[2][0, -1], atol=1e-4)
    with pytest.raises(UserError, match="layers 0 to 4"):
        jobs.load_activations(clean_run.out, "tiny", 5)


def test_a_finished_study_starts_nothing_whatever_its_resources_files_or_row_order(clean_run, run_copy, monkeypatch):
    monkeypatch.setattr("familiar.jobs.pools.connect", lambda resources: pytest.fail("Ray was asked for"))
    header, *rows = clean_run.keys["entities"].read_text().splitlines()
    (run_copy.parent / "renamed.csv").write_text("\n".join([header, *reversed(rows)]))
    model = shutil.copytree(clean_run.keys["models"][0], run_copy.parent / "moved" / "tiny")
    study = write_study(run_copy.parent, **clean_run.keys | {"entities": "renamed.csv", "models": model})
    outcome = jobs.run(study, run_copy, resources=jobs.Resources(None, workers=3))
    assert outcome.complete and not any(stage["computed"] for stage in outcome.stages.values())
    assert_same_results(run_copy, clean_run.out)


def test_ten_added_entities_cost_ten_captures(clean_run, run_copy):
    study = write_study(run_copy.parent, **clean_run.keys | {"entities": write_towns(run_copy.parent / "more.csv", 50)})
    planned = jobs.plan(study, run_copy)
    assert planned.changes[0].startswith("10 entities added: each is captured once")
    before = sum(path.stat().st_size for path in shards(run_copy, "capture"))
    outcome = jobs.run(study, run_copy)
    assert (outcome.stages["capture"]["computed"], outcome.stages["capture"]["cached"]) == (10, 60)
    work = {row.stage: row for row in planned.work}
    assert (work["capture"].to_compute, work["generate"].to_compute) == counts(outcome, "computed")[:2]
    assert 0.3 < work["capture"].bytes / (sum(path.stat().st_size for path in shards(run_copy, "capture")) - before) < 2


@pytest.mark.parametrize(
    ("edit", "stale", "cause"),
    [
        ({"title": "New"}, set(), "`title`"),
        ({"statistics": {"permutations": 29}}, set(), "`statistics.permutations` was 19 and is 29"),
        ({"prompts": {"en": "Where lies {entity}?"}}, {"capture", "generate", "judge"}, "`prompts.en"),
        ({"capture": {"logit_lens": True}}, {"capture"}, "`capture.logit_lens`"),
        ({"dtype": "bfloat16"}, {"capture", "generate", "judge"}, "dtype is now bfloat16"),
        ({"seed": 1}, {"generate", "judge"}, "`seed` was 0 and is 1"),
        ({"behaviour": {"temperature": 0.9}}, {"generate", "judge"}, "`behaviour.temperature`"),
        ({"refusal_markers": ["no idea"]}, {"judge"}, "`refusal_markers`"),
        ("weights", {"capture", "generate", "judge"}, "files have changed"),
        ("answers", {"judge"}, "`answers` differs for 40 entities"),
    ],
)
def test_an_edit_invalidates_just_what_depends_on_it_and_plan_says_why(clean_run, tmp_path, edit, stale, cause):
    keys = dict(clean_run.keys)
    if edit == "weights":
        keys["models"] = save_tiny_model(tmp_path / "tiny", seed=1)
    elif edit == "answers":
        (tmp_path / "towns.csv").write_text(keys["entities"].read_text().replace(",a", ",b"))
        keys["entities"] = tmp_path / "towns.csv"
    else:
        keys |= {key: keys.get(key, {}) | value if isinstance(value, dict) else value for key, value in edit.items()}
    before = {path: path.stat().st_mtime_ns for path in clean_run.out.rglob("*")}
    planned = jobs.plan(write_study(tmp_path, **keys), clean_run.out)
    assert {row.stage for row in planned.work if row.to_compute or row.to_name} == stale
    assert cause in " ".join(planned.changes)
    assert before == {path: path.stat().st_mtime_ns for path in clean_run.out.rglob("*")}


@pytest.mark.parametrize(
    ("scopes", "prompts_asked"),
    [({}, 1), ({"gating": {"prompts": "de"}}, 2), ({"behaviour": {"prompts": ["en", "de"]}}, 2)],
)
def test_plan_counts_verdicts_once_only_where_experiments_share_them(clean_run, tmp_path, scopes, prompts_asked):
    keys = clean_run.keys | {"experiments": ["behaviour", "gating"], "gating": {"without": "semantic_entropy"}}
    keys["prompts"] = {"en": "Where lies {entity}?", "de": "Wo liegt {entity}?"}
    keys |= {name: keys[name] | scope for name, scope in scopes.items()}
    work = {row.stage: row for row in jobs.plan(write_study(tmp_path, **keys), clean_run.out).work}
    assert work["generate"][3:5] == (24 * prompts_asked, 0) and work["judge"].to_name == 24 * prompts_asked


def test_a_report_needs_only_the_folder_and_refuses_incomplete_data(clean_run, run_copy):
    shutil.rmtree(run_copy / "results")
    assert jobs.report(run_copy).complete
    assert_same_results(run_copy, clean_run.out)
    shards(run_copy, "capture")[0].unlink()
    assert not jobs.status(run_copy).complete
    outcome = jobs.report(run_copy)
    assert outcome.problems[0].startswith("gradation has no result for tiny")
    assert "gradation" not in outcome.tables and "answers" in outcome.tables
    assert not (run_copy / "results/gradation.csv").exists() and (run_copy / "outdated/results/gradation.csv").exists()


def test_a_report_elsewhere_still_names_the_libraries_that_ran_the_models(run_copy, monkeypatch):
    monkeypatch.setattr("familiar.jobs.results.metadata", SimpleNamespace(version=lambda name: "0.1"))
    jobs.report(run_copy)
    (engine,) = json.loads((run_copy / "run.json").read_text())["models_ran_on"]
    assert f"transformers {transformers.__version__}" in engine
    assert engine in (run_copy / "report.html").read_text(encoding="utf-8")


def test_a_judge_that_never_gave_a_verdict_does_not_haunt_later_runs(clean_run, run_copy):
    folder = Folder(run_copy)
    Manifest.load(folder).with_judge(Judge(id="openai/mistyped", api_key_env="NO_SUCH_KEY")).save(folder)
    outcome = jobs.run(clean_run.study, run_copy)
    assert outcome.complete and set(outcome.tables["verdicts"]["judge"]) == {"gold"}


@pytest.mark.parametrize("pending", [True, False])
def test_a_run_collects_the_batch_that_the_judge_command_bought(clean_run, run_copy, pending):
    folder, judge = Folder(run_copy), Judge(id="openai/grader", batch=True)
    if pending:
        folder.write_json(f"{intents_folder(judge)}/tag.json", {})
    study = jobs.load_study(clean_run.keys | {"judges": "openai/grader"})
    manifest = resolve(study, folder, Manifest.load(folder).with_judge(judge), jobs.Resources())
    assert [judge.batch for judge in manifest.judges] == [pending]


def test_a_read_only_folder_gets_one_message(run_copy, monkeypatch):
    def refuse(path, data):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("pathlib.Path.write_bytes", refuse)
    with pytest.raises(UserError, match=r"Cannot write to .*Read-only"):
        jobs.report(run_copy)


def test_a_resume_redoes_exactly_what_was_truncated_or_deleted(clean_run, run_copy):
    truncated, deleted = shards(run_copy, "capture")[0], shards(run_copy, "generate")[0]
    lost = tuple(len(pd.read_parquet(path, columns=["key"])) for path in (truncated, deleted))
    truncated.write_bytes(truncated.read_bytes()[:1000])
    deleted.unlink()
    outcome = jobs.run(clean_run.study, run_copy)
    assert outcome.complete and counts(outcome, "computed") == (*lost, 0)
    assert_same_results(run_copy, clean_run.out)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)])
def test_killed_actors_and_rotten_shards_change_no_table(clean_run, run_copy, seed):
    """The rot is in the activations, where only the analysis that reads them can find it."""
    chance, killed, over = random.Random(seed), [], threading.Event()
    rotten = chance.choice(shards(run_copy, "capture"))
    data = bytearray(rotten.read_bytes())
    for place in range(len(data) // 10 + chance.randrange(2000), len(data) // 2, 2000):
        data[place] ^= 0x40
    rotten.write_bytes(data)
    shutil.rmtree(run_copy / "store" / "analyse")

    def kill_one():
        while not killed and not over.wait(0.1):
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if " ".join(process.cmdline()).startswith("ray::Worker.load") and not over.wait(chance.random()):
                        process.kill()
                        killed.append(process)

    threading.Thread(target=kill_one).start()
    try:
        outcome = jobs.run(clean_run.study, run_copy)
    finally:
        over.set()
    assert killed and outcome.complete
    assert (run_copy / "damaged" / rotten.relative_to(run_copy / "store")).exists()
    assert_same_results(run_copy, clean_run.out)


def test_a_full_disk_ends_the_run_with_a_message_and_loses_nothing(clean_run, run_copy, monkeypatch):
    shutil.rmtree(run_copy / "store" / "judge")
    write = Folder.write

    def full(folder, name, data):
        if name.startswith("store/"):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(folder, name, data)

    with monkeypatch.context() as patch, pytest.raises(Incomplete, match="is full"):
        patch.setattr(Folder, "write", full)
        jobs.run(clean_run.study, run_copy)
    assert jobs.status(run_copy).state == "interrupted"
    assert counts(jobs.run(clean_run.study, run_copy), "computed")[:2] == (0, 0)
    assert_same_results(run_copy, clean_run.out)


def test_a_missing_model_and_one_with_nan_do_not_stop_the_other(clean_run, run_copy):
    folder = save_tiny_model(run_copy.parent / "nan")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.model.layers[2].mlp.down_proj.weight.data[0, 0] = float("nan")
    model.save_pretrained(folder)
    models = ["./absent", folder, *clean_run.keys["models"]]
    outcome = run_study(run_copy.parent, **clean_run.keys | {"models": models})
    problems = "\n".join(outcome.problems)
    assert "absent was left out. There is no folder" in problems
    assert "nan: capture stopped" in problems and "layer 3" in problems and "Where is " in problems
    pd.testing.assert_frame_equal(outcome.tables["gradation"], clean_run.outcome.tables["gradation"])


def test_a_folder_that_is_not_ours_or_is_newer_is_refused(clean_run, run_copy, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(UserError, match="would be overwritten"):
        jobs.run(clean_run.study, tmp_path)
    with pytest.raises(UserError, match="not a run folder"):
        jobs.status(tmp_path)
    manifest = json.loads((run_copy / "manifest.json").read_text())
    (run_copy / "manifest.json").write_text(json.dumps(manifest | {"format": 99}))
    with pytest.raises(UserError, match="Upgrade familiar"):
        jobs.report(run_copy)
