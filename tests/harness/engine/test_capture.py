import numpy as np
import pandas as pd
import pytest
import torch
import transformers

from familiar.harness.arrays import BFLOAT16, widen
from familiar.harness.engine import Engine, Limits
from familiar.harness.engine.readouts.statistics import dispersion
from familiar.harness.rows import Capture, Intervention, Prompt, Readouts, Vector
from support import plain
from support.models import FAMILIES, HEADS, LAYERS, WIDTH, tiny_model
from support.plain import PROMPTS, TOKENIZER, assert_close, direction, model_and_engine, run

EVERYTHING = Readouts(
    lens=True, rank=True, heads=True, entity_attention=True, head_outputs=True, tokens=(0, LAYERS), logits=("Y", " n")
)


def lens(model, state):
    decoder = model.get_decoder()
    norm = next(getattr(decoder, name) for name in ("norm", "ln_f", "final_layer_norm") if hasattr(decoder, name))
    logits = model.get_output_embeddings()(norm(torch.tensor(state).float())).detach().double().numpy()
    cap = getattr(model.config.get_text_config(), "final_logit_softcapping", None)
    return cap * np.tanh(logits / cap) if cap else logits


def expected_record(model, row):
    rendered = plain.render(row.prompt)
    with plain.steered(model, row.prompt, row.interventions):
        seen = plain.forward(model, rendered.ids)
    logits, readouts = seen["logits"][-1], row.readouts
    record = {
        "n_tokens": len(rendered.ids),
        "entity_tokens": len((row.prompt.name or row.prompt.text).encode()),
        "entity_position": rendered.entity,
        "first_token": logits.argmax(),
        "first_token_entropy": plain.entropy(plain.softmax(logits)),
    }
    for point, at in (("prompt", len(rendered.ids) - 1), ("entity", rendered.entity)):
        record[f"{point}_token"] = rendered.ids[at]
        record |= {f"residual.{point}.{layer}": states[at] for layer, states in enumerate(seen["residual"])}
        cells = np.array([plain.dispersion(values[at]) for values in seen[readouts.mlp]])
        record[f"ipr.{point}"], record[f"entropy.{point}"] = cells.T
        record[f"magnitude.{point}"] = np.array([np.abs(values[at]).mean() for values in seen["down_input"]])
        if readouts == EVERYTHING:
            lenses = [plain.entropy(plain.softmax(lens(model, states[at]))) for states in seen["residual"]]
            record[f"lens_entropy.{point}"] = np.array(lenses)
            heads = [[plain.entropy(head[at]) for head in weights] for weights in seen["attention"]]
            record[f"attention_entropy.{point}"], record[f"attention_keys.{point}"] = np.array(heads), at + 1
    if readouts == EVERYTHING:
        energies = [np.linalg.svd(states, compute_uv=False) ** 2 for states in seen["residual"]]
        record["effective_rank"] = np.exp([plain.entropy(each) for each in energies])
        record["entity_attention"] = np.array([weights[:, -1, rendered.entity] for weights in seen["attention"]])
        record |= {f"head_outputs.{k}": heads[-1].reshape(HEADS, -1) for k, heads in enumerate(seen["heads"], 1)}
        record |= {f"tokens.{layer}": seen["residual"][layer] for layer in readouts.tokens}
        record["logits"] = logits[TOKENIZER.encode("Y ", add_special_tokens=False)]
    return record


def assert_matches_plain_forward(model, engine, rows):
    for row, record in zip(rows, run(engine, rows), strict=True):
        assert_close(record, expected_record(model, row))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_readout_equals_a_plain_forward(family):
    model, engine = model_and_engine(family)
    assert engine.fast, engine.note
    prompts = [*PROMPTS, Prompt("Hi", chat=False), Prompt.about("Al", "{entity}", chat=False)]
    rows = [Capture(prompt, readouts) for readouts in (EVERYTHING, Readouts(mlp="activation")) for prompt in prompts]
    assert_matches_plain_forward(model, engine, rows)


def edits_of_every_kind(model):
    head_width = plain.forward(model, [5])["heads"][1].shape[1] // HEADS
    return [
        (),
        (Intervention("add", direction(0), 0, "entity", 2.0),),
        (Intervention("add", direction(0), 1, "all", 0.5, relative=True),),
        (Intervention("add", direction(0), 1, "all", -0.5, relative=True),),
        (Intervention("add", direction(1), 3, "entity_to_end", 3.0),),
        (Intervention("add", direction(1), LAYERS, "prompt_point", 3.0),),
        (Intervention("project_out", Vector(3 * direction(2).values), None),),
        (Intervention("project_out", direction(2), 2, -2),),
        (Intervention("replace", direction(3), 2, 4),),
        (Intervention("replace", direction(4, head_width), 2, "prompt_point", head=1),),
        (Intervention("add", direction(0), 2, "all"), Intervention("project_out", direction(2), 2, "entity")),
        (Intervention("project_out", direction(2), 2, "entity"), Intervention("add", direction(0), 2, "all")),
        (Intervention("add", direction(0), 1, "entity"), Intervention("add", direction(1), 3, "all")),
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_of_mixed_edits_equals_plain_hooks(family):
    model, engine = model_and_engine(family)
    kinds = zip(PROMPTS[1:3], (EVERYTHING, Readouts()), strict=True)
    rows = [Capture(prompt, readouts, edits) for prompt, readouts in kinds for edits in edits_of_every_kind(model)]
    assert_matches_plain_forward(model, engine, rows)


@pytest.mark.parametrize("family", ["gemma4", "gpt2"])
def test_the_plain_path_gives_the_same_readouts(family):
    model, _ = model_and_engine(family)
    rows = [Capture(PROMPTS[1], EVERYTHING, edits) for edits in edits_of_every_kind(model)[::3]]
    assert_matches_plain_forward(model, Engine(model, TOKENIZER, fast=False), rows)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_long_prompts_beside_short_ones(family):
    model, engine = model_and_engine(family)
    long = [Prompt.about(name, "Read this. " * 30 + "Who is {entity}?") for name in ("Al", "Bo")]
    assert_matches_plain_forward(model, engine, [Capture(prompt) for prompt in (*long, PROMPTS[0])])


@pytest.mark.parametrize("rows_per_pass", [1, 5, 32])
def test_results_do_not_depend_on_batch_size_or_order(rows_per_pass):
    model, engine = model_and_engine("gpt2")
    rows = [Capture(Prompt.about("Name" * (i % 5) + str(i), plain.QUESTION)) for i in range(33)]
    order = np.random.default_rng(0).permutation(len(rows))
    together = run(engine, rows)
    limited = Engine(model, TOKENIZER, limits=Limits(rows_per_pass, 4096, 4096))
    for index, record in zip(order, run(limited, [rows[index] for index in order]), strict=True):
        assert_close(record, together[index])


def test_layers_count_from_the_embedding_and_the_last_is_raw():
    model, engine = model_and_engine("llama")
    dose = Intervention("add", direction(0), 2, "prompt_point", 0.25, relative=True)
    base, moved = run(engine, [Capture(PROMPTS[0]), Capture(PROMPTS[0], interventions=(dose,))])
    shift = 0.25 * np.linalg.norm(base["residual.prompt.2"]) * direction(0).values
    np.testing.assert_allclose(moved["residual.prompt.2"] - base["residual.prompt.2"], shift, atol=1e-5)
    np.testing.assert_array_equal(moved["residual.prompt.1"], base["residual.prompt.1"])
    logits = plain.forward(model, plain.render(PROMPTS[0]).ids)["logits"][-1]
    np.testing.assert_allclose(lens(model, base[f"residual.prompt.{LAYERS}"]), logits, atol=1e-4)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gemma4"])
def test_a_direction_projected_out_everywhere_is_in_no_layer(family):
    removal = (Intervention("project_out", direction(0), None),)
    [record] = run(model_and_engine(family)[1], [Capture(PROMPTS[1], Readouts(tokens=(0, 1, 2, 3, 4)), removal)])
    assert max(np.abs(record[f"tokens.{layer}"] @ direction(0).values).max() for layer in range(5)) < 1e-5


@pytest.mark.parametrize("family", ["llama", "gemma4", "gpt2"])
@pytest.mark.parametrize("point", ["prompt", "entity"])
def test_residuals_equal_the_capture_and_stop_at_their_layer(family, point):
    model, entered = tiny_model(family), []
    for number, (block, *_) in enumerate(plain.modules(model), start=1):
        block.register_forward_hook(lambda *_, number=number: entered.append(number))
    engine = Engine(model, TOKENIZER)
    records = run(engine, [Capture(prompt) for prompt in PROMPTS])
    for layer in range(LAYERS + 1):
        entered.clear()
        expected = [record[f"residual.{point}.{layer}"] for record in records]
        np.testing.assert_allclose(engine.residuals(PROMPTS, layer, point), expected, atol=1e-4)
        assert entered == list(range(1, layer + 1))
    assert engine.residuals([], 1, point).shape == (0, WIDTH)


def test_bfloat16_keeps_its_type_and_its_range():
    engine = Engine(tiny_model().bfloat16(), TOKENIZER)
    assert engine.fast, engine.note
    huge = (Intervention("replace", Vector(np.full(WIDTH, 1e5)), 2, "prompt_point"),)
    [record] = run(engine, [Capture(PROMPTS[0], EVERYTHING, huge)])
    assert record["residual.prompt.2"].dtype == BFLOAT16
    np.testing.assert_allclose(widen(record["residual.prompt.2"]), 1e5, rtol=2**-8)
    assert all(np.isfinite(widen(np.asarray(value))).all() for value in record.values())


@pytest.mark.parametrize("scale", [1, 1e30, 1e-30])
def test_dispersion_known_answer_at_any_scale(scale):
    ipr, entropy = dispersion(torch.tensor([*range(1, 200), 1000]) * float(scale))
    assert (ipr.item(), entropy.item()) == pytest.approx((0.0089724, 4.869162), rel=1e-5)


def test_dispersion_of_zeros_is_uniform():
    assert [value.item() for value in dispersion(torch.zeros(50))] == pytest.approx([1 / 50, np.log(50)])


@pytest.mark.slow
def test_the_papers_own_readouts_are_reproduced(shared):
    expected = pd.read_csv(shared / "data/expected/smollm2-135m-readouts.csv")
    entities = pd.concat(map(pd.read_csv, (shared / "data/polish-entities").glob("*.csv")))
    cities = set(entities.entity[entities.domain == "cities"])
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    engine = Engine(model, transformers.AutoTokenizer.from_pretrained(name))
    names = list(expected.entity.unique())
    templates = [("Czym" if each in cities else "Kim") + " jest {entity}? Odpowiedz jednym zdaniem." for each in names]
    rows = [Capture(prompt, Readouts(mlp="activation")) for prompt in map(Prompt.about, names, templates)]
    records = dict(zip(names, run(engine, rows), strict=True))
    for row in expected.itertuples():
        record = records[row.entity]
        got = [record[f"{metric}.{row.point}"][row.layer - 1] for metric in ("ipr", "entropy")]
        assert got == pytest.approx([row.ipr, row.entropy], rel=1e-3)
        assert record["first_token_entropy"] == pytest.approx(row.first_token_entropy, rel=1e-3)
