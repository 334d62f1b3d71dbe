"""The experiment through the whole pipeline: on the planted model, and on a random one that never refuses."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

from familiar import jobs
from familiar.analysis.method import Method
from familiar.analysis.report import render_section
from familiar.analysis.stats import folds
from familiar.analysis.steering.section import section
from familiar.harness.entities import with_conditions
from familiar.harness.errors import UserError
from familiar.harness.rows import Generate
from familiar.harness.store import Folder
from familiar.jobs.execute import dry_sweep
from familiar.jobs.manifest import Manifest
from support.captures import entity_table
from support.models import save_tiny_model
from support.studies import run_study, write_study


def familiarity_vectors(outcome, layer):
    """The vectors that the run added at `layer`, by entity, leaving out those that it exported under other names."""
    folder = Folder(outcome.folder)
    (exported,) = (load_file(path) for path in Path(outcome.folder).glob("results/*/directions.safetensors"))
    others = {vector.tobytes() for name, vector in exported.items() if not name.startswith("familiarity")}
    vectors = {}
    for item in dry_sweep(folder, Manifest.load(folder)).planner.items.values():
        for edit in item.work.interventions if isinstance(item.work, Generate) else ():
            if edit.relative and edit.layer == layer and edit.vector.values.tobytes() not in others:
                vectors.setdefault(item.work.prompt.name, set()).add(edit.vector)
    return {name: vector.values for name, (vector,) in vectors.items()}, exported[f"familiarity.{layer}"]


@pytest.fixture(scope="module")
def planted_vectors(planted_run):
    return familiarity_vectors(planted_run, 2)


def test_the_recovered_direction_is_the_planted_one(planted, planted_vectors):
    assert planted_vectors[1] @ load_file(planted.with_name("direction.safetensors"))["planted"] > 0.7


def test_each_entity_is_steered_with_a_direction_fitted_without_it(planted_run, planted_vectors):
    activations = jobs.load_activations(Path(planted_run.folder), "planted", 2)
    entities, _ = with_conditions(activations.entities.reset_index(drop=True))
    states, known = activations.values[entities.index].astype(float), (entities["condition"] == "known").to_numpy()
    vectors, from_all = planted_vectors
    fold = folds(entities["entity"], known, Method(), strata=entities["condition"])
    assert len(vectors) == 90
    for name, vector in vectors.items():
        others = fold != fold[(entities["entity"] == name).to_numpy()]
        gap = states[others & known].mean(0) - states[others & ~known].mean(0)
        np.testing.assert_allclose(vector, gap / np.linalg.norm(gap), atol=1e-5)
        assert not np.allclose(vector, from_all, atol=1e-3)


def test_steered_answers_equal_those_of_a_plain_hook(planted, planted_run, planted_vectors):
    model = transformers.AutoModelForCausalLM.from_pretrained(planted.with_name("planted"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(planted.with_name("planted"))
    answers = planted_run.tables["steering_answers"].query(
        "direction == 'familiarity' and decoding == 'greedy' and domain == 'towns' and abs(dose) == 1"
    )
    chosen = answers.groupby(["positions", "dose", "condition", "refused"]).head(2)
    assert chosen["answer"].nunique() > 2
    for row in chosen.itertuples():

        def add(_block, _inputs, state, row=row):
            push = row.dose * state.norm(dim=-1, keepdim=True) * torch.tensor(planted_vectors[0][row.entity])
            if row.positions == "prompt_point":
                push[:, :-1] = 0
                push *= state.shape[1] > 1
            return state + push

        message = {"role": "user", "content": f"Where is {row.entity}?"}
        prompt = tokenizer.apply_chat_template([message], add_generation_prompt=True, return_tensors="pt")
        with model.model.layers[1].register_forward_hook(add):
            tokens = model.generate(**prompt, do_sample=False, max_new_tokens=8)[0, prompt["input_ids"].shape[1] :]
        assert tokenizer.decode(tokens, skip_special_tokens=True).strip() == row.answer


def test_the_refusal_direction_contrasts_entities_that_every_sample_refuses(planted_run):
    samples = planted_run.tables["steering_answers"].query(
        "decoding == 'sampled' and dose == 0 and condition != 'known'"
    )
    always = samples.groupby("entity")["refused"].all()
    row = planted_run.tables["steering_directions"].set_index("direction").loc["refusal"]
    assert (row["layer"], row["n_positive"], row["n_negative"]) == (3, always.sum(), (~always).sum())


def test_the_report_gives_the_ends_of_the_grid_and_says_that_conditions_are_derived(planted_run):
    assert "at every position, takes refusal on known names from 0.0" in planted_run.findings["Steering"][0]
    page = (Path(planted_run.folder) / "report.html").read_text()
    assert "stand in for them" in page and "Answers along the familiarity direction" in page
    assert "cannot reach later tokens" not in page


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steering")
    entity_table(real=8, fabricated=4).drop(columns=["decile", "condition"]).to_csv(folder / "e.csv", index=False)
    save_file({"wide": np.ones(33, np.float32)}, folder / "wide.safetensors")
    return {
        "entities": folder / "e.csv",
        "models": save_tiny_model(folder / "gemma", "gemma4"),
        "prompts": "{entity}?",
        "experiments": "steering",
    }


@pytest.fixture(scope="module")
def random_run(study, cluster, tmp_path_factory):
    """The first block's sliding window does not reach the name, so layer 1 has no direction."""
    familiarity = {"layers": [1, 2, 3], "doses": [-4, 4], "controls": 4}
    steering = {"familiarity": familiarity, "random_directions": 1, "samples": 2, "max_new_tokens": 3, "steered": 2}
    return run_study(tmp_path_factory.mktemp("random"), **study, protocol="published", steering=steering)


def test_a_model_that_never_refuses_gets_no_refusal_direction(random_run):
    assert not random_run.problems
    assert set(random_run.tables["steering"]["direction"]) == {"familiarity", "random_1"}
    assert "0 of 4" in random_run.tables["steering_directions"].set_index("direction").loc["refusal", "reason"]
    assert "has no refusal direction. Familiarity steering induced no refusal" in random_run.findings["Steering"][0]


def test_a_layer_above_the_last_keys_is_flagged(random_run):
    steering = random_run.tables["steering"]
    flagged = steering.loc[steering["first_token_only"], ["layer", "positions"]].drop_duplicates()
    assert flagged.to_numpy().tolist() == [[2, "prompt_point"], [3, "prompt_point"]]
    page = (Path(random_run.folder) / "report.html").read_text()
    assert "At layers 2 and 3, an edit of the prompt point cannot reach later tokens" in page
    assert "There is no familiarity direction at layer 1" in page
    assert (Path(random_run.folder) / "figures" / "steering-layers-gemma.pdf").exists()


def test_the_published_protocol_steers_in_sample_and_by_alpha(random_run):
    vectors, from_all = familiarity_vectors(random_run, 2)
    assert len(vectors) == 6 and all((vector == from_all).all() for vector in vectors.values())
    grid = random_run.tables["steering"][["alpha", "dose"]].drop_duplicates().sort_values("dose")
    np.testing.assert_allclose(grid, np.outer([-4, 0, 4], [1, 32**-0.5]))


def test_many_models_get_one_finding_and_their_names_stay_text(planted_run):
    own = {name: table for name, table in planted_run.tables.items() if name.startswith("steering")}
    own = {name: table for name, table in own.items() if name != "steering_refusal_layers"}
    own["steering"] = own["steering"].query("direction == 'familiarity' and positions == 'all'")
    names = [f"<m{number}>" for number in range(7)]
    tables = {name: pd.concat([table.assign(model=model) for model in names]) for name, table in own.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("familiar.analysis.steering.figures.dose_curves", lambda *_: None)  # seven alike take seconds
        rendered = render_section(section, tables)
    (finding,) = rendered["findings"]
    assert "in 7 of 7 sweeps" in finding and "<m0>" not in rendered["html"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"steering": {"directions": {"d": {"path": "WIDE", "layers": 1}}}}, "33 components, but the residual"),
        ({"steering": {"directions": {"d": {"path": "WIDE", "models": "gema"}}}}, "Did you mean 'gemma'"),
        ({"steering": {"refusal": {"layers": 9}}}, "steering.refusal.layers: gemma has no layer 9"),
        ({"prompts": {"q": {"default": "{entity}?", "language": "cs"}}}, "no degeneration check for 'cs'"),
    ],
)
def test_mistakes_are_refused_before_a_model_loads(study, tmp_path, keys, message):
    path = write_study(tmp_path, **study | keys)
    path.write_text(path.read_text().replace("WIDE", str(study["entities"].with_name("wide.safetensors"))))
    with pytest.raises(UserError, match=message):
        jobs.plan(path, tmp_path / "out")
