import copy
import dataclasses
import json
import subprocess
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from scipy.special import expit

from familiar.harness import Gate
from familiar.harness.arrays import widen
from familiar.harness.engine import Engine
from familiar.harness.errors import UserError
from familiar.harness.gate.binding import witness_rows
from familiar.harness.gate.bundle import Bundle, Card, name_hashes
from familiar.harness.gate.tables import read_calibration, read_names
from familiar.harness.pins import Checkpoint, ModelPin
from support.captures import random_names
from support.models import CHAT_TEMPLATE, HEADS, LAYERS, WIDTH, save_tiny_model, tiny_model, tiny_tokenizer
from support.plain import run

LAYER = 2
TEMPLATES = {"people": "Who is {entity}?", "towns": "Where is {entity}?"}
NAMES = ["Al", "Alfred Żółć", "{entity} =1+1", "Zoë of Stockholm"]
TOKENIZER = tiny_tokenizer()
ADAPTER = Checkpoint("org/adapter", "def")


def bundle_for(model, adapter=None):
    """A random probe, with a threshold of about 0.5."""
    dtype = str(model.dtype).removeprefix("torch.")
    pin = ModelPin("tiny", Checkpoint("org/tiny", "abc123"), dtype, LAYERS, WIDTH, HEADS, 1, "llama", 1.0, adapter)
    options = {"system": "Be brief."}
    witnesses = run(Engine(model, TOKENIZER), witness_rows(pin, TEMPLATES, options))
    card = Card(
        model=pin,
        checksum=witnesses[0]["checksum"],
        layer=LAYER,
        templates=TEMPLATES,
        prompt_options=options,
        witness_ids=[record["prompt_ids"] for record in witnesses],
        populations={},
        judge="gold",
    )
    tensors = {
        "weight": np.random.default_rng(0).normal(0, 0.1, WIDTH),
        "bias": np.array([0.2]),
        "witness_states": np.array([widen(record[f"residual.prompt.{LAYERS}"]) for record in witnesses]),
        "trained_on": name_hashes(["Seen"]),
    }
    scores = np.linspace(0, 1, 400)
    return Bundle(card, tensors).calibrated(scores, scores > 0.5, 0.1, 0.95, "wrong", "these names")


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    bundle_for(model).save(folder)
    return folder


@pytest.fixture
def gate(exported, model):
    return Gate.load(exported, model, TOKENIZER)


def test_scores_equal_a_plain_forward_and_decide_by_the_threshold(gate, model):
    def plain(name):
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"Where is {name}?"}]
        inputs = TOKENIZER.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        state = model(**inputs, output_hidden_states=True).hidden_states[LAYER][0, -1].detach().numpy()
        return expit(state @ gate.bundle.tensors["weight"] + 0.2)

    decisions = gate.score(NAMES, " Towns")
    assert [each.score for each in decisions] == pytest.approx([plain(name) for name in NAMES], abs=1e-5)
    assert (
        np.argsort([each.risk for each in decisions]).tolist()
        == np.argsort([each.score for each in decisions]).tolist()
    )
    assert [each.decision == "answer" for each in decisions] == [plain(n) < gate.guarantee.answer_below for n in NAMES]
    assert gate.score([]) == []
    assert gate.score(f" {unicodedata.normalize('NFD', NAMES[1])}", "towns") == gate.score([NAMES[1]], ["towns"])


def test_threads_get_their_own_scores(gate):
    alone = [gate.score(name, "towns") for name in NAMES]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda name: gate.score(name, "towns"), NAMES * 5)) == alone * 5


def test_the_pass_stops_at_the_probes_layer(exported, model):
    own = copy.deepcopy(model)
    gate = Gate.load(exported, own, TOKENIZER)
    blocks = set()
    handle = torch.nn.modules.module.register_module_forward_hook(
        lambda module, *_: blocks.add(module.layer_idx + 1) if hasattr(module, "layer_idx") else None
    )
    with handle:
        gate.score(NAMES, "people")
    assert blocks == set(range(1, LAYER + 1))


def test_a_model_left_in_training_mode_is_scored_without_dropout_and_stays_so(tmp_path):
    model = tiny_model("gpt2")
    bundle_for(model).save(tmp_path)
    expected = Gate.load(tmp_path, model, TOKENIZER).score(NAMES, "towns")
    assert Gate.load(tmp_path, model.train(), TOKENIZER).score(NAMES, "towns") == expected
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_same_weights_are_accepted_from_any_folder_and_others_refused(exported, gate, tmp_path, dtype):
    same, other = (
        transformers.AutoModelForCausalLM.from_pretrained(save_tiny_model(tmp_path / str(seed), seed=seed), dtype=dtype)
        for seed in (0, 1)
    )
    scores = [each.score for each in Gate.load(exported, same, TOKENIZER).score(NAMES, "towns")]
    assert scores == pytest.approx([each.score for each in gate.score(NAMES, "towns")], abs=0.03)
    with pytest.raises(UserError, match=r"org/tiny at revision abc123.*other weights"):
        Gate.load(exported, other, TOKENIZER)


@pytest.mark.parametrize("parameter", ["lm_head.weight", "model.layers.3.mlp.up_proj.weight", "model.norm.weight"])
def test_one_changed_weight_above_the_probe_is_refused(exported, model, parameter):
    tuned = copy.deepcopy(model)
    tuned.get_parameter(parameter).data.view(-1)[7] *= 1.05
    with pytest.raises(UserError, match="other weights"):
        Gate.load(exported, tuned, TOKENIZER)


def test_another_shape_setting_or_chat_template_is_refused(exported, model):
    with pytest.raises(UserError, match="2 layers of width 32, not 4 of 32"):
        Gate.load(exported, tiny_model(num_hidden_layers=2), TOKENIZER)
    with pytest.raises(UserError, match="activations differ"):
        Gate.load(exported, tiny_model(rope_parameters={"rope_type": "default", "rope_theta": 50.0}), TOKENIZER)
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = CHAT_TEMPLATE.replace("model", "robot")
    with pytest.raises(UserError, match="chat template"):
        Gate.load(exported, model, tokenizer)


def with_adapter(dtype, strength=1.0):
    from peft import LoraConfig, get_peft_model

    with torch.random.fork_rng():
        torch.manual_seed(0)
        base = tiny_model()
        for parameter in base.parameters():  # as a checkpoint loads: rotary frequencies stay in float32
            parameter.data = parameter.data.to(dtype)
        adapted = get_peft_model(base, LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
    adapted.get_parameter("base_model.model.model.layers.0.self_attn.v_proj.lora_B.default.weight").data *= strength
    return adapted


def test_in_float32_an_adapters_gate_takes_it_merged_or_not_and_refuses_the_base(exported, model, tmp_path):
    adapted = with_adapter(torch.float32)
    bundle_for(with_adapter(torch.float32).merge_and_unload(), ADAPTER).save(tmp_path)
    assert len(Gate.load(tmp_path, adapted, TOKENIZER).score(NAMES, "towns")) == len(NAMES)
    for folder, wrong in ((tmp_path, model), (exported, adapted)):
        with pytest.raises(UserError, match="made for"):
            Gate.load(folder, wrong, TOKENIZER)


@pytest.mark.parametrize(
    ("study_dtype", "dtype", "remedy"),
    [
        (torch.bfloat16, torch.bfloat16, "without merging"),
        (torch.bfloat16, torch.float32, "without merging"),
        (torch.float32, torch.bfloat16, "Load it in float32"),
    ],
)
def test_rounding_does_not_hide_a_similar_adapter(tmp_path, study_dtype, dtype, remedy):
    merged = study_dtype == torch.float32  # as a study loads it
    studied = with_adapter(study_dtype).merge_and_unload() if merged else with_adapter(study_dtype)
    bundle_for(studied, ADAPTER).save(tmp_path)
    same = studied.to(dtype) if merged else with_adapter(dtype)
    assert len(Gate.load(tmp_path, same, TOKENIZER).score(NAMES, "towns")) == len(NAMES)
    with pytest.raises(UserError, match=f"adapter org/adapter.*{remedy}"):
        Gate.load(tmp_path, with_adapter(dtype, strength=1.02), TOKENIZER)


def test_a_gate_of_format_1_still_takes_its_adapter_merged_in_bfloat16(tmp_path, caplog):
    dataclasses.replace(bundle_for(with_adapter(torch.bfloat16), ADAPTER), format=1).save(tmp_path)
    merged = with_adapter(torch.bfloat16).merge_and_unload()
    Gate.load(tmp_path, merged, TOKENIZER).save(tmp_path)
    assert len(Gate.load(tmp_path, merged, TOKENIZER).score(NAMES, "towns")) == len(NAMES)
    assert "cannot tell the model's adapter from a similar one" in caplog.text
    with pytest.raises(UserError, match="activations differ"):
        Gate.load(tmp_path, tiny_model().bfloat16(), TOKENIZER)


@pytest.mark.parametrize(
    ("names", "domain", "message"),
    [
        (["Al"], None, "depends on the domain"),
        (["Al"], "town", "Did you mean 'towns'"),
        (["Al", "Bo"], ["towns"], "2 names and 1 domains"),
        (["Al", float("nan")], "towns", "number 2 is empty"),
    ],
)
def test_bad_queries_are_explained(gate, names, domain, message):
    with pytest.raises(UserError, match=message):
        gate.score(names, domain)


def test_own_rows_set_the_threshold_without_the_probes_training_names(gate, model, tmp_path):
    names = random_names(300, np.random.default_rng(0))
    scores = np.array([each.score for each in gate.score(names, "towns")])
    wrong = scores > np.quantile(scores, 0.6)
    guarantee = gate.calibrate([*names, "Seen"], [*wrong, False], "towns", max_error=0.1)
    assert (guarantee.rows, guarantee.answered) == (300, (scores < guarantee.answer_below).sum())
    assert 100 < guarantee.answered < 200
    assert "leaves out 1 that the probe was trained on" in str(guarantee)
    gate.save(tmp_path)
    assert Gate.load(tmp_path, model, TOKENIZER).guarantee == guarantee

    with pytest.raises(UserError, match=r"No threshold .* lowest error that these 300 rows can guarantee is 0\.\d+"):
        gate.calibrate(names, ~wrong, "towns", max_error=0.1)
    assert gate.guarantee == guarantee


@pytest.mark.parametrize(
    ("names", "incorrect", "max_error", "message"),
    [
        (["Al", "Al"], [0, 0], 0.1, "occurs twice"),
        (["Al", "Bo"], ["no", "no"], 0.1, "True or False"),
        (["Al", "Bo"], [0, float("nan")], 0.1, "True or False"),
        (["Seen"], [0], 0.1, "no name"),
        (["Al"], [0], 10, "between 0 and 1"),
    ],
)
def test_rows_that_would_void_the_guarantee_are_refused(gate, names, incorrect, max_error, message):
    with pytest.raises(UserError, match=message):
        gate.calibrate(names, incorrect, "towns", max_error=max_error)


@pytest.mark.parametrize(
    ("edit", "message"),
    [({"format": 3}, "format 3"), ({"templates": {"towns": "Tell me about {entity}"}}, "edited"), ({}, "damaged")],
)
def test_a_newer_edited_or_damaged_bundle_is_refused(exported, tmp_path, edit, message):
    with pytest.raises(UserError, match="not a gate"):
        Bundle.load(tmp_path)
    (tmp_path / "gate.json").write_text(json.dumps(json.loads((exported / "gate.json").read_bytes()) | edit))
    (tmp_path / "gate.safetensors").write_bytes((exported / "gate.safetensors").read_bytes()[: None if edit else -8])
    with pytest.raises(UserError, match=message):
        Bundle.load(tmp_path)


def test_tables_of_names_and_of_calibration_rows(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("Entity;Domain;Incorrect\nNA;Towns;TRUE\n007;;no\n")
    rows = read_calibration(path, "people", "utf-8")
    assert rows[["entity", "domain", "incorrect"]].to_numpy().tolist() == [
        ["NA", "towns", True],
        ["007", "people", False],
    ]
    path.write_text("entity,incorrect\nAl,\n")
    assert read_names(path, None, "utf-8")["domain"].tolist() == [""]
    with pytest.raises(UserError, match="row 2: incorrect is ''"):
        read_calibration(path, None, "utf-8")


@pytest.mark.slow
def test_the_gate_works_where_ray_cannot_be_imported(exported):
    script = (
        "import sys; sys.modules['ray'] = None\n"
        "from familiar.harness import Gate\n"
        "from support.models import tiny_model, tiny_tokenizer\n"
        "print(Gate.load(sys.argv[1], tiny_model(), tiny_tokenizer()).score('Al', 'towns')[0].decision)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, exported], text=True).strip() in ("answer", "abstain")
