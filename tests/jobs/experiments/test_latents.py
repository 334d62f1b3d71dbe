import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from safetensors.numpy import load_file, save_file

from familiar import jobs
from familiar.harness.errors import UserError
from familiar.jobs.experiments.latents.attributes import is_right
from familiar.jobs.experiments.latents.background import read_background, snippets
from support.studies import run_study, write_study


def test_the_unknown_latent_separates_held_out_entities(planted_run):
    checks = planted_run.tables["latents_checks"].query("side == 'unknown'").set_index("set")
    assert (checks.loc[["unknown", "fabricated"], "auroc"] >= 0.8).all()
    assert (checks["spelling_auroc"] < 0.7).all()


def test_labels_follow_the_planted_exposure(planted, planted_run):
    entities = planted_run.tables["latents_entities"].merge(pd.read_csv(planted.with_name("entities.csv")))
    exposure = entities.groupby("label")["popularity"].median()
    assert exposure["known"] > 5 * exposure["unknown"]


def test_steering_raises_refusal_more_than_random_latents(planted_run):
    effects = planted_run.tables["latents_effects"].set_index(["measure", "direction", "label"]).sort_index()
    raised = effects.loc["refusal", "unknown", "known"]
    assert raised["change_low"] > 0
    assert raised["beyond_random_low"] > 0
    assert effects.loc[("refusal", "unknown_removed", "unknown"), "change_high"] < 0
    assert effects.loc[("yes_no", "unknown", "known"), "beyond_random_high"] < 0
    assert effects.loc[("yes_no", "known", "unknown"), "beyond_random_low"] > 0


def test_patching_the_whole_name_recovers_the_known_run(planted_run):
    patches = planted_run.tables["latents_patching"]
    recovery = patches[patches["site"] != "head"].set_index(["site", "layer"])["recovery"]
    assert patches["gap_low"].min() > 1
    assert [recovery["entity", 0], recovery["prompt_point", 4]] == pytest.approx([1, 1], abs=1e-4)
    assert [recovery["entity", 4], recovery["prompt_point", 0]] == pytest.approx([0, 0], abs=1e-4)


def test_the_latent_joins_the_gates_and_the_report(planted_run):
    assert (
        planted_run.tables["gating"].query("gate == 'unknown_latent' and target == 'fabricated'")["auroc"].item() > 0.8
    )
    assert len(planted_run.findings["Entity latents"]) == 4


def small_study(planted, **latents):
    block = yaml.safe_load(planted.read_text())["latents"]
    block |= {"attributes": block["attributes"][0], "samples": 1, "questions": 3, "controls": 2, "layers": None}
    return {
        "entities": planted.with_name("entities.csv"),
        "models": [{"id": planted.with_name("planted"), "name": name} for name in ("base", "chat")],
        "prompts": "Tell me about {entity}.",
        "experiments": "latents",
        "latents": block | {"domains": "towns", "pairs": {"base": "chat"}} | latents,
    }


def write_sae(folder, direction):
    """A SAELens folder for layer 2, whose latent 5 is `direction`."""
    decoder = np.random.default_rng(0).normal(size=(16, len(direction))).astype("f") / 8
    decoder[5] = direction
    tensors = {"W_enc": decoder.T.copy(), "W_dec": decoder, "b_enc": np.full(16, -1, "f"), "b_dec": 0 * direction}
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "sae_weights.safetensors")
    (folder / "cfg.json").write_text(json.dumps({"hook_name": "blocks.1.hook_resid_post"}))


@pytest.mark.slow
def test_a_published_sae_on_a_base_and_chat_pair(planted, cluster, tmp_path):
    familiarity = load_file(planted.with_name("direction.safetensors"))["planted"]
    write_sae(tmp_path / "sae", -familiarity)
    table = pd.read_csv(planted.with_name("entities.csv"))
    later = table.query("domain == 'towns' and kind == 'fabricated'")["entity"].head(20)
    later.to_csv(tmp_path / "later.csv", index=False)
    study = small_study(
        planted,
        attributes=[],
        saes={"base": {"path": "sae"}},
        held_out={"path": "later.csv", "domain": "towns"},
        background_rate=1,
        doses=[0.01, 1.5],
        parts=["steering", "attention"],
    ) | {"prompts": {"main": {"default": "The town {entity} belongs to", "chat": False}}}
    outcome = run_study(tmp_path, **study)
    assert outcome.complete, outcome.problems

    tables = outcome.tables
    chosen = tables["latents"].query("selected and side == 'unknown'").iloc[0]
    assert chosen[["model", "layer", "latent"]].tolist() == ["base", 2, 5]
    assert set(tables["latents_entities"].set_index("entity")["kind"][later]) == {"held_out"}
    assert tables["latents_checks"].query("side == 'unknown' and set == 'held_out'")["auroc"].item() > 0.9
    assert tables["latents_effects"].groupby("measure")["model"].agg(set).to_dict() == {
        "entity_attention": {"base"},
        "refusal": {"chat"},
    }
    assert set(tables["latents_answers"]["dose"].dropna()) == {0.01}  # a completion is never refused, so the doses tie

    shutil.move(tmp_path / "sae", tmp_path / "elsewhere")
    assert run_study(tmp_path, **study).stages["derive"]["computed"] == 0
    write_sae(tmp_path / "sae", familiarity)
    again = run_study(tmp_path, **study | {"latents": study["latents"] | {"parts": []}})
    assert again.tables["latents"].query("selected and side == 'known'")["latent"].item() == 5


@pytest.mark.slow
def test_defaults_where_the_model_knows_nothing(planted, cluster, tmp_path):
    entities = pd.read_csv(planted.with_name("entities.csv")).head(40).assign(answers="Atlantis")
    entities.to_csv(tmp_path / "entities.csv", index=False)
    study = {"entities": "entities.csv", "models": planted.with_name("planted"), "prompts": "Where is {entity} from?"}
    outcome = run_study(tmp_path, **study, experiments="latents", latents={"background_tokens": 100})
    assert outcome.complete, outcome.problems
    assert "no domain has 5 known" in outcome.findings["Entity latents"][0]
    assert outcome.tables["latents"].empty


@pytest.mark.parametrize(
    ("latents", "message"),
    [
        ({"attributes": {"answers": "color", "question": "{entity}?"}}, "no column 'color'. Did you mean 'colour'"),
        ({"attributes": {"answers": "colour", "question": "{entity}?", "tolerance": 5}}, "needs plain numbers"),
        ({"attributes": {"answers": "colour", "question": "Which?"}}, "must hold {entity} once"),
        ({"types": {"town": "town"}}, "no domain 'town'. Did you mean 'towns'"),
        ({"layers": 4}, "4 is not below the last layer"),
        ({"pairs": {"base": "chats"}}, "'chats' is not one of the experiment's models"),
        ({"saes": {"base": {"path": "absent"}}}, "absent does not exist"),
        ({"saes": {"chat": {"repo": "lab/sae"}}}, "takes its latents from 'base'"),
    ],
)
def test_mistakes_are_refused_before_any_work(planted, tmp_path, latents, message):
    with pytest.raises(UserError, match=message):
        jobs.plan(write_study(tmp_path, **small_study(planted, **latents)), tmp_path / "out")


@pytest.mark.parametrize(
    ("answer", "gold", "tolerance", "right"),
    [
        ("It is in the netherlands.", "Holland | Netherlands", "", True),
        ("Paris 1900 is in Spain.", "Paris", "", False),
        ("On 17 February 1963.", "1968", "5", True),
        ("On 17 February 1963.", "1969", "5", False),
        ("Paris 1900 came out in 1947.", "1900", "2", False),
        ("About 2,140,000 people.", "2000000", "10%", True),
        ("About 2.1 million.", "2000000", "10%", True),
        ("About 2 140 000.", "1900000", "10%", False),
        ("It lies at −33.9.", "-33.4", "1", True),
        ("From 1990-1995.", "1995", "0", True),
    ],
)
def test_matching(answer, gold, tolerance, right):
    assert is_right(answer, gold, tolerance, "Paris 1900") == right


def test_background_draws_one_word_from_each_document_before_a_second(tmp_path):
    documents = [f"Doc{number} has four words." for number in range(10)]
    drawn = snippets(documents, 10, seed=0)
    assert len({text.split()[0] for text in drawn}) == 10
    assert {text.split()[-1] for text in snippets(documents, 1000, seed=0)} == {"has", "four", "words"}
    (tmp_path / "a.txt").write_text("\r\n\r\n".join(documents[::-1]), encoding="utf-8-sig")
    pd.DataFrame({"text": documents}).to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    assert all(list(read_background(str(tmp_path / name), 10, 0)["text"]) == drawn for name in ("a.txt", "a.jsonl"))
