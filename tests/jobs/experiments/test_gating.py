import io

import numpy as np
import pandas as pd
import pytest
import transformers
from typer.testing import CliRunner

from familiar.analysis.gating.section import section
from familiar.analysis.stats import auroc
from familiar.harness import Gate
from familiar.harness.errors import UserError
from familiar.jobs.cli import app
from familiar.jobs.commands.gate import export, score
from familiar.jobs.experiments.gating.detectors import GATES
from support.judge_server import KEY, JudgeServer
from support.models import save_tiny_model
from support.studies import run_study

QUESTIONS = {"people": "Where is {entity} from?", "towns": "Where is {entity}?"}


def rows_of(table, **values):
    return table[(table[list(values)] == pd.Series(values)).all(axis=1)]


@pytest.fixture(scope="module")
def exported(planted_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    export(planted_run.folder, folder, max_error=0.15)
    return folder


def test_the_probe_finds_fabricated_names_and_beats_spelling(planted_run):
    gates = rows_of(planted_run.tables["gating"], target="fabricated").set_index("gate")
    assert gates.at["probe", "auroc"] >= 0.85
    against_spelling = rows_of(
        planted_run.tables["gating_pairs"], target="fabricated", comparison="probe", other="ngram"
    )
    assert against_spelling["difference_low"].item() > 0


def test_every_gate_is_measured_on_the_same_rows(planted_run):
    table, scores = planted_run.tables["gating"], planted_run.tables["gating_scores"]
    assert set(table["gate"]) >= set(GATES)
    assert (table.groupby("target")["n"].nunique() == 1).all()
    for row in table.dropna(subset="auroc").itertuples():
        own = rows_of(scores, target=row.target, gate=row.gate)
        assert auroc(own["label"], own["score"]) == pytest.approx(row.auroc)


def test_an_entity_that_is_always_refused_counts_as_no_error(planted_run):
    verdicts = rows_of(planted_run.tables["verdicts"], prompt="en", judge="gold")
    refused = (verdicts["verdict"] == "refuse").groupby(verdicts["entity"]).all()
    labelled = rows_of(planted_run.tables["gating_scores"], target="incorrect_all", gate="probe")
    assert refused.any()
    assert set(labelled["entity"]) == set(refused.index[~refused])


def test_costs_are_counted_and_times_stand_apart(planted_run):
    cost = planted_run.tables["gating_cost"].set_index("gate")
    assert cost.at["probe", "tokens_generated"] == cost.at["ngram", "tokens_read"] == 0
    assert cost.at["semantic_entropy", "tokens_generated"] == pytest.approx(
        5 * cost.at["mind", "tokens_generated"], rel=0.1
    )
    assert cost.at["mind", "tokens_read"] == pytest.approx(
        2 * cost.at["probe", "tokens_read"] + cost.at["mind", "tokens_generated"], abs=0.1
    )
    timed = [
        name for name, table in planted_run.tables.items() if name.startswith("gating") and "model_seconds" in table
    ]
    assert timed == ["gating_seconds"]


def test_the_threshold_shuts_out_rare_and_fabricated_names(planted_run):
    coverage = rows_of(planted_run.tables["gating_coverage"], domain="all")
    by_decile = coverage.dropna(subset="decile").set_index("decile")["coverage"]
    assert by_decile[9] >= 0.9
    assert max(by_decile[0], rows_of(coverage, kind="fabricated")["coverage"].item()) <= 0.1


def test_the_report_prints_how_many_scores_are_missing(planted_run):
    gating = planted_run.tables["gating"]
    failing = gating.assign(missing=np.where(gating["gate"] == "mind", 80, 0))
    notes = [
        block["text"] for block in section(planted_run.tables | {"gating": failing}).blocks if block["kind"] == "note"
    ]
    assert any("mind has no score for 80 of 160 labelled rows" in note for note in notes)


def test_an_exported_gate_gives_the_studys_scores_and_decisions(planted_run, planted, exported):
    folder = planted.parent / "planted"
    model, tokenizer = (
        kind.from_pretrained(folder) for kind in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer)
    )
    gate = Gate.load(exported, model, tokenizer)
    study = rows_of(planted_run.tables["gating_scores"], target="incorrect_all", gate="probe")
    decisions = pd.DataFrame(gate.score(study["entity"], study["domain"]))
    assert decisions["score"].tolist() == pytest.approx(study["score"].tolist(), abs=1e-4)
    # The name whose score is the threshold may fall on either side of it.
    assert (decisions["decision"] == "answer").sum() - gate.guarantee.answered in (0, 1)
    assert decisions["risk"].mean() == pytest.approx(study["label"].mean(), abs=0.005)
    within = planted_run.tables["gating_threshold"].query("guaranteed_error <= 0.15")
    assert gate.guarantee.answer_below == min(within["below"].max(), 2)
    assert sum(file.stat().st_size for file in exported.iterdir()) < 20_000


def test_the_commands_export_with_own_rows_and_score_a_table(planted_run, tmp_path):
    def familiar(*arguments):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == 0
        return result.stdout_bytes

    own = rows_of(planted_run.tables["gating_scores"], target="fabricated", gate="probe")
    own.rename(columns={"label": "incorrect"}).to_csv(tmp_path / "own.csv", index=False)
    said = familiar("gate", "export", planted_run.folder, "--out", tmp_path, "--calibration", tmp_path / "own.csv")
    assert b"names drawn like the 160 in own.csv" in said
    table = pd.read_csv(io.BytesIO(familiar("gate", "score", tmp_path, tmp_path / "own.csv")))
    assert table["entity"].tolist() == own["entity"].tolist()
    assert (table["decision"] == "abstain")[own["label"].to_numpy()].mean() > 0.8


def test_an_error_that_no_threshold_achieves_writes_no_gate(planted_run, tmp_path):
    with pytest.raises(UserError, match=r"No threshold keeps .* within 0\.1%"):
        export(planted_run.folder, tmp_path, max_error=0.001)
    assert not list(tmp_path.iterdir())


def test_scoring_with_another_model_is_refused(exported, tmp_path):
    with pytest.raises(UserError, match="This gate was made for"):
        score(exported, entities=["Al"], domain="towns", weights=str(save_tiny_model(tmp_path)))


@pytest.fixture
def study(planted, cluster, tmp_path):
    """Run gating on the planted model, with its entity table as `edit` leaves it."""

    def run(edit=lambda table: table, behaviour=(), **keys):
        edit(pd.read_csv(planted.parent / "entities.csv")).to_csv(tmp_path / "entities.csv", index=False)
        keys |= {"entities": "entities.csv", "models": planted.parent / "planted", "prompts": {"en": QUESTIONS}}
        outcome = run_study(tmp_path, experiments="gating", behaviour={"max_new_tokens": 8, **dict(behaviour)}, **keys)
        assert outcome.problems == []
        return outcome

    return run


def test_a_study_that_cannot_be_gated_is_refused_before_it_runs(study):
    with pytest.raises(UserError, match="one kind only"):
        study(lambda table: table[table["kind"] == "real"])
    with pytest.raises(UserError, match="Did you mean 'mind'"):
        study(gating={"without": "mnd"})


@pytest.mark.slow
def test_a_tiny_table_is_reported_in_words(study, tmp_path):
    outcome = study(lambda table: table.groupby("kind").head(1))
    assert outcome.findings["Gating"] == ["The gates cannot be compared: no target has enough rows of both classes."]
    with pytest.raises(UserError, match="has no gate"):
        export(outcome.folder, tmp_path / "gate")


@pytest.mark.slow
def test_names_alone_give_a_gate_against_fabricated_ones(study, tmp_path):
    outcome = study(lambda table: table[["entity", "domain", "kind"]], gating={"without": ["mind", "eigentrack"]})
    estimated = outcome.tables["gating"].dropna(subset="auroc")
    assert set(estimated["target"]) == {"fabricated"}
    assert "mind" not in set(estimated["gate"])
    assert export(outcome.folder, tmp_path / "gate", max_error=0.2).outcome == "fabricated"


@pytest.mark.slow
def test_the_published_protocol_sets_refusals_aside_in_a_target_of_its_own(study, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with JudgeServer() as server:
        outcome = study(
            protocol="published", judges=[server.judge().model_dump(mode="json")], behaviour={"per_decile": 2}
        )
    rows = outcome.tables["gating"].groupby("target")["n"].first()
    assert rows["incorrect_answered"] < rows["incorrect"] == 40
    assert outcome.tables["gating_threshold"]["n"].max() < rows["incorrect_all"]
    assert rows["incorrect_all"] == rows["fabricated"] == 80
    assert outcome.tables["gating_cost"].set_index("gate").at["semantic_entropy", "judge_calls"] == 1


@pytest.mark.slow
def test_a_second_run_computes_nothing_and_gives_the_same_tables(study):
    first, second = study(), study()
    assert not any(stage["computed"] for stage in second.stages.values())
    for name, table in first.tables.items():
        pd.testing.assert_frame_equal(table, second.tables[name])
