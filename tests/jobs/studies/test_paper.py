import hashlib
import os
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pandas as pd
import pytest
import yaml

from familiar import jobs
from familiar.analysis.gradation.comparison import family_test
from familiar.harness.errors import UserError
from familiar.harness.settings import load_settings
from familiar.jobs.studies import DatasetUnavailable, paper
from familiar.jobs.study import Study
from support.hub import model_hub, serving
from support.judge_server import JudgeServer
from support.studies import run_study, write_towns

TEMPLATE = Path(paper.__file__).with_name("study.yaml")


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """A server in upstream's place, with four small files and the checksums to match."""
    folder = tmp_path / "upstream"
    folder.mkdir()
    for name in paper.SHA256:
        (folder / name).write_text(f"entity\n{name}\n")
    monkeypatch.setattr(paper, "SHA256", {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in folder.iterdir()})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv(paper.VARIABLE, raising=False)
    with serving(partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        monkeypatch.setattr(paper, "UPSTREAM", server.url)
        yield folder


def test_the_dataset_is_downloaded_once_and_again_if_it_is_damaged(upstream):
    study = paper.prepare()
    paths = [Path(source.path) for source in jobs.load_study("paper").entities]
    assert [path.read_text() for path in paths] == [f"entity\n{path.name}\n" for path in paths]
    (upstream / paths[0].name).unlink()
    paths[1].write_text("cut sh")
    assert paper.prepare() == study and paths[1].read_bytes() == (upstream / paths[1].name).read_bytes()


@pytest.mark.parametrize("from_folder", [False, True])
def test_another_file_is_refused_and_not_kept(upstream, tmp_path, monkeypatch, from_folder):
    if from_folder:
        monkeypatch.setenv(paper.VARIABLE, str(upstream))
    (upstream / "entities_cities.csv").write_text("<html>Please sign in</html>")
    with pytest.raises(UserError, match=r"entities_cities\.csv is not the paper's file"):
        paper.prepare()
    assert not list((tmp_path / "cache").rglob("entities_cities.csv"))


def test_without_the_dataset_nothing_runs(upstream, tmp_path):
    (upstream / "entities_cities.csv").unlink()
    with pytest.raises(DatasetUnavailable, match=r"status 404\. Set FAMILIAR_PAPER_DATA"):
        jobs.run("paper", tmp_path / "out")


def test_the_checksums_are_those_of_the_released_files(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv(paper.VARIABLE, str(shared / "data/polish-entities"))
    assert sum(len(pd.read_csv(source.path)) for source in jobs.load_study("paper").entities) == 1440


def test_the_families_sizes_and_pairs_give_the_papers_own_statistics():
    study = load_settings(TEMPLATE, Study)
    rho, gaps, lifts = ({row[:-1]: float(row[-1]) for row in group.rows} for group in study.compare_with.figures[:3])
    tested = [model for model in study.models if model.name not in study.gradation.controls.values()]
    families, sizes = [model.family for model in tested], [model.size for model in tested]
    adapted = [family in study.gradation.families for family in families]
    for readout, assignments in {"dispersion": 15, "probe": 1}.items():
        found = family_test([rho[readout, model.name] for model in tested], adapted, sizes, families, study.statistics)
        assert found["gap"] == pytest.approx(gaps[readout,], abs=5e-4)
        assert found["p_value"] == pytest.approx(assignments / 792)
    assert found["partial_r"] == pytest.approx(0.905, abs=0.002)
    for model, control in study.gradation.controls.items():
        assert rho["probe", model] - rho["probe", control] == pytest.approx(lifts["probe", model])


def test_plan_counts_without_the_checkpoints_or_the_dataset(tmp_path):
    models = load_settings(TEMPLATE, Study).models
    with model_hub({}, gated=[model.id for model in models]) as hub:
        places = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path, "XDG_CACHE_HOME": tmp_path, paper.VARIABLE: tmp_path}
        command = [sys.executable, "-m", "familiar.jobs", "plan", "paper", "--out", tmp_path / "out"]
        lines = subprocess.check_output(command, env=os.environ | places, text=True).splitlines()
    counts = {tuple(words[:2]): words[3] for words in map(str.split, lines) if len(words) > 3}
    assert (counts["capture", "Qwen3-4B"], counts["generate", "Qwen3-14B"]) == ("1,440", "1,600")
    (unreachable,) = (line for line in lines if "cannot be reached" in line)
    assert "is gated" in unreachable and all(model.name in unreachable for model in models)
    assert any(line.startswith("The figures assume a table of the right shape.") for line in lines)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_every_published_figure_finds_its_measurement(cluster, tmp_path):
    """The whole study, with one tiny model under all fourteen names."""
    from support.models import save_tiny_model

    keys, tiny = yaml.safe_load(TEMPLATE.read_text(encoding="utf-8")), save_tiny_model(tmp_path / "tiny")
    names = pd.read_csv(write_towns(tmp_path / "names.csv", real=100, fabricated=40))
    names.assign(domain=["athletes", "cities"] * 70).to_csv(tmp_path / "names.csv", index=False)
    keys |= {"entities": "names.csv", "dtype": "float32", "compare_with": TEMPLATE.with_name("published.yaml")}
    keys |= {"statistics": {"permutations": 19}, "refusal_markers": list("abcdefghijklm")}  # half of its babble
    keys["models"] = [model | {"id": tiny} for model in keys["models"]]
    keys["behaviour"] |= {"per_decile": 1, "fabricated": 5, "samples": 3, "max_new_tokens": 4}
    keys["steering"] |= {"samples": 1, "max_new_tokens": 12, "per_condition": 12, "random_directions": 1}
    with JudgeServer() as server:
        judges = [judge if isinstance(judge, dict) else {"id": judge} for judge in keys["judges"]]
        keys["judges"] = [judge | {"base_url": server.base_url(judge["id"].split("/")[0])} for judge in judges]
        outcome = run_study(tmp_path, **keys)
    assert outcome.problems == []
    table = outcome.tables["published"]
    assert set(table["missing"]) <= {"", "it could not be estimated"}
    rho = outcome.tables["gradation_models"].query("model == 'PLLuM-8B' and readout == 'probe'")["rho"].item()
    assert table.query("published == 0.359")["measured"].item() == rho
    assert (tmp_path / "out/report.html").read_text(encoding="utf-8").count("This is no replication.") == 2
