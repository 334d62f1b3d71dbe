"""The manual's examples, run as they are printed. Only the model is exchanged for a small one."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import transformers
from typer.testing import CliRunner

from familiar import jobs
from familiar.jobs.cli import app
from familiar.jobs.experiments.gating import detectors
from support.docs import PAGES, blocks, commands
from support.models import WIDTH, save_tiny_model

HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def execute(page, swap=("", ""), **names):
    [example] = blocks(f"docs/{page}.md", "python")
    exec(example.replace(*swap), names)
    return names


def call(words):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_every_page_with_python_has_a_test_here():
    pages = [Path(page).stem.replace("-", "_") for page in PAGES if blocks(page, "python")]
    assert pages and [page for page in pages if f"test_{page}" not in globals()] == []


def test_own_study(cluster):
    init, *others = commands("docs/own-study.md")
    call(init)
    study = Path("my-study/study.yaml")
    study.write_text(study.read_text().replace(HUB_MODEL, str(save_tiny_model(Path("tiny").absolute()))))
    for words in others:
        call(words)
    assert Path("runs/first/report.html").exists()

    shutil.copytree("my-study", ".", dirs_exist_ok=True)
    for words in commands("docs/resuming.md")[:3]:  # the others call a hosted judge
        call(words)
    names = execute("own-study")
    assert names["activations"].shape == (len(pd.read_csv("cities.csv")), WIDTH) and names["plan"].unfinished == []


def test_engine(capsys):
    names = execute("engine", (HUB_MODEL, str(save_tiny_model("tiny", num_hidden_layers=12))))
    assert len(names["records"]) == 6 and capsys.readouterr().out.startswith(f"({WIDTH},)")
    assert names["states"][0] == pytest.approx(names["records"][0]["residual.entity.12"], abs=1e-4)


def test_methods():
    names = execute("methods")
    assert names["sweep"].layer == 2 and names["chance"].p_value < 0.01


def test_gate(planted, planted_run):
    shutil.copytree(planted_run.folder, "runs/quickstart")
    export, score, _ = commands("docs/gate.md")
    call(export)
    printed = call([*score, "--domain", "towns"])  # unlike the quickstart's, this study's question needs one
    model = transformers.AutoModelForCausalLM.from_pretrained(planted.parent / "planted")
    tokenizer = transformers.AutoTokenizer.from_pretrained(planted.parent / "planted")
    decisions = execute("gate", ('"])', '"], "towns")'), model=model, tokenizer=tokenizer)["decisions"]
    assert len(decisions) == 2 and all(each.decision in printed for each in decisions)


def test_gating(planted_run, monkeypatch):
    monkeypatch.setitem(detectors.GATES, "answer_entropy", execute("gating", **vars(detectors))["answer_entropy"])
    table = jobs.report(shutil.copytree(planted_run.folder, "run")).tables["gating"]
    assert table.query("gate == 'answer_entropy' and target == 'incorrect'")["auroc"].between(0, 1).any()


@pytest.mark.slow
def test_planted(cluster):
    assert execute("planted")["outcome"].complete
