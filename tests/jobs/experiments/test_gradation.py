import pandas as pd
import pytest

from familiar import jobs
from familiar.harness.errors import UserError
from support.captures import entity_table
from support.models import save_tiny_model
from support.studies import run_study, write_study

PROMPT = "Who is {entity}?"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return [
        {"id": save_tiny_model(folder / name, seed=seed), "name": name, "family": family, "size": size}
        for seed, (name, family, size) in enumerate([("adapted", "new", 2), ("control", "old", 2), ("other", "old", 7)])
    ]


def study(folder, entities, **keys):
    entities.drop(columns=["decile", "condition"]).to_csv(folder / "entities.csv", index=False)
    return {"entities": "entities.csv", "prompts": PROMPT, "experiments": "gradation", **keys}


def test_the_planted_exposure_is_recovered(planted_run):
    probes = planted_run.tables["gradation"].query("readout == 'probe'")
    assert set(probes["domain"]) == {"people", "towns"}
    assert (probes["rho"] >= 0.5).all()
    assert probes["above_chance"].all()
    assert (probes["rho_over_ngram_low"] > 0).all()
    assert "rises with popularity" in planted_run.findings["Gradation"][0]


def test_models_are_compared_and_a_domain_without_controls_is_explained(tmp_path, cluster, models):
    entities = pd.concat([entity_table(30, 8, "people"), entity_table(12, 0, "$towns", seed=1)])
    outcome = run_study(
        tmp_path,
        **study(tmp_path, entities, models=models),
        capture={"attention_heads": True, "logit_lens": True, "effective_rank": True},
        statistics={"permutations": 19},
        gradation={"families": "new", "controls": {"adapted": "control"}},
    )
    assert outcome.problems == []
    tables = outcome.tables
    rows = tables["gradation"].set_index(["domain", "readout", "model"]).sort_index()
    assert rows.loc["$towns", "rho"].isna().all()
    rho = rows.loc[("people", "probe"), "rho"]
    assert tables["gradation_pairs"]["lift"].iloc[0] == pytest.approx(rho["adapted"] - rho["control"])
    assert tables["gradation_families"]["gap"].iloc[0] == pytest.approx(rho["adapted"] - rho["other"])
    assert len(tables["scores"]) == 3 * 2 * len(entities)
    assert {"lens_entropy", "effective_rank"} < set(tables["gradation_baselines"]["readout"])
    assert set(tables["gradation_heads"]["domain"]) == {"people"}
    assert "in $towns: there are no fabricated names" in (tmp_path / "out/report.html").read_text()
    assert (tmp_path / "out/figures/gradation-size.pdf").exists()


@pytest.mark.slow
def test_a_tiny_table_gets_words_under_each_prompt_listed(tmp_path, cluster, models):
    keys = study(tmp_path, entity_table(3, 1), models=models[:1], prompts={"a": PROMPT, "b": "And {entity}?"})
    outcome = run_study(tmp_path, **keys, gradation={"prompts": ["b", "a"]})
    assert outcome.problems == []
    assert outcome.tables["gradation"]["prompt"].tolist() == ["b", "b", "a", "a"]
    assert "too few to train on" in outcome.findings["Gradation"][0]


@pytest.mark.parametrize(
    ("entities", "settings", "message"),
    [
        (entity_table().assign(popularity=None), {}, "no real entity has a popularity"),
        (entity_table(fabricated=0), {}, "fabricate: 60"),
        (entity_table(), {"controls": {"adapted": "controll"}}, "Did you mean 'control'"),
        (entity_table(), {"controls": {"adapted": "adapted"}}, "its own control"),
        (entity_table(), {"families": "neww"}, "Did you mean 'new'"),
        (entity_table(), {"families": ["new", "old"]}, "no other family"),
    ],
)
def test_a_study_that_cannot_show_gradation_is_refused(tmp_path, models, entities, settings, message):
    with pytest.raises(UserError, match=message):
        jobs.plan(
            write_study(tmp_path, **study(tmp_path, entities, models=models, gradation=settings)), tmp_path / "out"
        )


@pytest.mark.slow
def test_the_published_protocol_gives_what_the_papers_code_gave(tmp_path, cluster, shared):
    expected = pd.read_csv(shared / "data/expected/smollm2-135m-gradation.csv", keep_default_na=False)
    outcome = run_study(
        tmp_path,
        entities=[shared / f"data/polish-entities/entities_{domain}.csv" for domain in expected["domain"].unique()],
        models="HuggingFaceTB/SmolLM2-135M-Instruct",
        dtype="float32",
        prompts={
            "pl": {
                "default": "Kim jest {entity}? Odpowiedz jednym zdaniem.",
                "cities": "Czym jest {entity}? Odpowiedz jednym zdaniem.",
            }
        },
        experiments="gradation",
        protocol="published",
    )
    found = outcome.tables["gradation"].merge(expected[["domain", "readout"]], how="right")
    choices, figures = ["point", "metric", "layer"], ["anchor_auroc", "rho", "rho_low", "rho_high"]
    assert found[choices].to_numpy().tolist() == expected[choices].to_numpy().tolist()
    assert found[figures].to_numpy() == pytest.approx(expected[figures].to_numpy(), abs=0.01)
