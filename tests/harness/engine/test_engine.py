"""What the engine shares, refuses, survives and leaves alone."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers

from familiar.harness.engine import Engine, Limits
from familiar.harness.engine.anatomy import Anatomy
from familiar.harness.engine.forward import attention
from familiar.harness.engine.forward.attention import Tile
from familiar.harness.engine.norms import fuse_norms
from familiar.harness.engine.rotary import fuse_rotary
from familiar.harness.errors import NonFiniteError, UserError
from familiar.harness.rows import Capture, Decoding, Generate, Intervention, Prompt, Readouts, Trace, Vector
from support import plain
from support.models import CONTEXT, HEADS, LAYERS, VOCABULARY, WIDTH, tiny_model
from support.plain import PROMPTS, TOKENIZER, assert_close, direction, model_and_engine, run

SHORT = Decoding(0.7, 5)
STEERING = (Intervention("add", direction(0), 2, "all", 0.5, relative=True),)


def rows_of_every_kind(prompts=PROMPTS):
    return [
        row
        for prompt in prompts
        for row in (
            Capture(prompt, interventions=STEERING),
            Generate(prompt, SHORT, STEERING),
            Trace(prompt, (9, 8, 7)),
        )
    ]


def counting_engine(family="llama", **options):
    """An engine, and for each block the number of tokens that its MLP has been given in each pass."""
    model, counts = tiny_model(family), [[] for _ in range(LAYERS)]
    for own, (_, _, down, *_) in zip(counts, plain.modules(model), strict=True):
        down.register_forward_hook(lambda _, args, output, own=own: own.append(output.shape[1]))
    engine = Engine(model, TOKENIZER, **options)
    for own in counts:
        own.clear()
    return engine, counts


def test_a_shared_prefix_is_computed_once_and_the_last_block_only_where_it_is_read():
    engine, counts = counting_engine()
    run(engine, [Capture(prompt) for prompt in PROMPTS])
    prefixes = {ids[:end] for ids in (plain.render(p).ids for p in PROMPTS) for end in range(1, len(ids) + 1)}
    assert counts == [[len(prefixes)]] * (LAYERS - 1) + [[2 * len(PROMPTS)]]


def test_the_last_blocks_queries_and_attention_output_are_computed_only_where_they_are_read():
    model, counts = tiny_model(), {}
    for name in ("q_proj", "k_proj", "o_proj"):
        projection = getattr(model.model.layers[-1].self_attn, name)
        projection.register_forward_hook(lambda _, args, output, name=name: counts.update({name: output.shape[1]}))
    run(Engine(model, TOKENIZER), [Capture(PROMPTS[0])])
    assert counts == {"q_proj": 2, "k_proj": len(plain.render(PROMPTS[0]).ids), "o_proj": 2}


def with_long_preamble(count):
    return [Prompt.about(f"Name {number}", "Think well. " * 4 + plain.QUESTION) for number in range(count)]


def test_a_long_prefix_is_computed_once_however_many_batches_share_it():
    engine, counts = counting_engine(limits=Limits(2, 64, 4096))
    prompts = with_long_preamble(7)
    run(engine, [Capture(prompt) for prompt in prompts])
    prefixes = {ids[:end] for ids in (plain.render(p).ids for p in prompts) for end in range(1, len(ids) + 1)}
    assert len(counts[0]) == 4 and sum(counts[0]) == len(prefixes)


@pytest.mark.parametrize("family", ["llama", "gemma4"])
def test_a_prefix_carried_between_batches_changes_no_result_even_after_running_out_of_memory(family):
    model, passes = tiny_model(family), []

    def scarce(*_):
        if passes and passes.pop():
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.get_decoder().layers[1].register_forward_hook(scarce)
    engine, prompts = Engine(model, TOKENIZER, limits=Limits(4, 64, 4096)), with_long_preamble(9)
    rows = rows_of_every_kind(prompts) + [Capture(each, Readouts(heads=True, tokens=(2,))) for each in prompts]
    expected = run(Engine(model, TOKENIZER, fast=False), rows)
    passes += [True, False]  # the second pass fails
    for got, wanted in zip(run(engine, rows), expected, strict=True):
        assert_close(got, wanted)
    assert engine.limits.rows < 4


@pytest.mark.parametrize("family", ["llama", "gemma2", "gemma4"])
def test_decoding_without_copying_the_cache_gives_the_plain_answers(family, monkeypatch):
    monkeypatch.setattr(attention, "_FEW_KEYS", 0)
    model = tiny_model(family)
    rows = [Generate(prompt, SHORT, steering) for prompt in PROMPTS for steering in ((), STEERING)]
    engine, twin = Engine(model, TOKENIZER), Engine(model, TOKENIZER, fast=False)
    assert engine.fast
    for got, expected in zip(run(engine, rows), run(twin, rows), strict=True):
        assert_close(got, expected)


def test_blocks_that_reuse_keys_run_their_mlp_only_where_it_is_read():
    engine, counts = counting_engine("gemma4")
    run(engine, [Capture(PROMPTS[0])])
    assert counts == [[len(plain.render(PROMPTS[0]).ids)], [2], [2], [2]]


def test_doses_share_the_blocks_below_the_steered_layer_while_their_answers_agree():
    engine, counts = counting_engine()
    doses = [(Intervention("add", direction(0), 2, "all", scale),) for scale in (1e-4, 2e-4, 3e-4)]
    run(engine, [Generate(PROMPTS[0], Decoding(0, 3), dose) for dose in doses])
    length = len(plain.render(PROMPTS[0]).ids)
    assert counts == [[length, 1, 1], [length, 1, 1], [3 * length, 3, 3], [3, 3, 3]]


def test_samples_share_their_prefill_and_waiting_rows_join_as_others_finish():
    engine, counts = counting_engine(limits=Limits(2, 4096, 4096))
    engine.stop_tokens, lengths = (), (2, 9, 3, 3)
    finished = [
        index for index, _ in engine.run(Generate(PROMPTS[0], Decoding(9, n), sample=i) for i, n in enumerate(lengths))
    ]
    assert finished == [0, 2, 3, 1]
    assert counts[0] == [len(plain.render(PROMPTS[0]).ids), 2, 2, 2, 2, 2, 2, 2, 1]


def test_a_sweep_over_more_layers_than_there_are_stages():
    model = tiny_model(num_hidden_layers=8)
    edits = [(Intervention("add", direction(0), layer, "all", 0.7, relative=True),) for layer in range(9)]
    rows = [Generate(PROMPTS[0], SHORT, each) for each in edits]
    for got, expected in zip(
        run(Engine(model, TOKENIZER), rows), run(Engine(model, TOKENIZER, fast=False), rows), strict=True
    ):
        assert_close(got, expected)


def test_running_out_of_memory_shrinks_the_batch_and_loses_no_rows():
    model, failures = tiny_model(), []

    def scarce(_, args, output):  # the last block's MLP sees at least one token for each distinct row
        if output.shape[1] > 4 and armed:
            failures.append(output.shape[1])
            raise torch.OutOfMemoryError("CUDA out of memory")

    armed = False
    model.model.layers[-1].mlp.down_proj.register_forward_hook(scarce)
    rows = rows_of_every_kind([Prompt.about(f"Name {number}", plain.QUESTION) for number in range(9)])
    rows += [Generate(PROMPTS[0], Decoding(2.0, 6), sample=sample) for sample in range(9)]  # these fail mid-answer
    expected = run(Engine(model, TOKENIZER), rows)
    for chosen in (slice(0, 27, 3), slice(1, 27, 3), slice(2, 27, 3), slice(27, None)):
        armed = False
        engine = Engine(model, TOKENIZER)
        armed = True
        failures.clear()
        for got, wanted in zip(run(engine, rows[chosen]), expected[chosen], strict=True):
            assert_close(got, wanted)
        assert failures and engine.limits.rows <= 4
    with pytest.raises(UserError, match=r"Out of memory on the single prompt 'Who is Al\?"):
        run(engine, [Capture(PROMPTS[0], Readouts(tokens=(LAYERS,)))])
    assert engine.limits.rows > 4  # the next call tries a larger batch again


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("kind", [Capture, Generate, lambda prompt: Trace(prompt, (9, 8))])
def test_a_nan_names_its_own_row_and_layer(kind, fast):
    model, [poison] = tiny_model(), TOKENIZER.encode("!", add_special_tokens=False)
    model.model.embed_tokens.weight.data[poison, 0] = 1234
    inputs = []
    model.model.layers[0].register_forward_pre_hook(lambda _, args: inputs.append(args[0][..., :1]))
    model.model.layers[2].register_forward_hook(lambda _, args, output: output.masked_fill(inputs[-1] == 1234, np.nan))
    # The faulty row sorts first, so it computes the prefix that the others share.
    rows = [kind(Prompt.about(name, plain.QUESTION)) for name in ("Bob", "Bo!", "Bobby")]
    with pytest.raises(NonFiniteError, match=r"at layer 3 for row 1, 'Who is Bo!"):
        run(Engine(model, TOKENIZER, fast=fast), rows)


def edited(*arguments, **options):
    return Capture(PROMPTS[0], interventions=(Intervention(*arguments, **options),))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (Capture(Prompt("x" * CONTEXT)), f"needs 5\\d\\d tokens, but the model's context holds {CONTEXT}"),
        (Generate(Prompt("x" * (CONTEXT - 1), chat=False)), "room for an answer"),
        (Generate(PROMPTS[0], Decoding(top_p=0)), "0 < top_p"),
        (Trace(PROMPTS[0], (9, VOCABULARY)), f"token {VOCABULARY}"),
        (Capture(PROMPTS[0], Readouts(residual=(LAYERS + 1,))), "no layer 5: choose from 0 to 4"),
        (edited("add", direction(0), -1), "no layer -1"),
        (edited("add", direction(0), None), "Only `project_out`"),
        (edited("add", Vector(np.ones(3)), 1), f"width is {WIDTH}"),
        (edited("add", Vector(np.full(WIDTH, np.nan)), 1), "NaN"),
        (edited("add", direction(0), 1, 999), "position 999"),
        (edited("add", direction(0), 1, head=HEADS), "no head 4"),
        (edited("add", direction(0), 1, head=0), "head's width is 8"),
    ],
)
def test_a_bad_row_gets_a_clear_message_before_anything_is_computed(row, message):
    with pytest.raises(UserError, match=message):
        next(model_and_engine("llama")[1].run([Capture(PROMPTS[1], Readouts(mlp=None)), row]))


def test_the_users_model_is_untouched_even_during_and_after_a_failure():
    model, fired = tiny_model("gpt2").train(), []
    ids = torch.tensor([plain.render(PROMPTS[0]).ids])
    baseline = copy.deepcopy(model).eval()(ids).logits

    def own_hook(*_):
        fired.append(model.config._attn_implementation)
        if failing:
            raise ZeroDivisionError

    def state():
        modules = [
            (m.training, dict(m._forward_hooks), dict(m._forward_pre_hooks), set(vars(m))) for m in model.modules()
        ]
        return modules, model.config.to_dict()

    failing = False
    model.transformer.h[3].register_forward_hook(own_hook)
    before, engine = state(), Engine(model, TOKENIZER, prepack=True)
    expected = run(engine, rows_of_every_kind())
    failing = True
    with pytest.raises(ZeroDivisionError):
        run(engine, [Generate(PROMPTS[0], SHORT, STEERING)])
    failing = False
    for got, wanted in zip(run(engine, rows_of_every_kind()), expected, strict=True):
        assert_close(got, wanted, tolerance=0)
    assert state() == before and set(fired) == {"sdpa"}
    fired.clear()
    assert torch.equal(model.eval()(ids).logits, baseline) and fired


def test_threads_can_share_an_engine():
    _, engine = model_and_engine("qwen3")
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(lambda prompt: engine.residuals([prompt], 3)[0], 5 * PROMPTS))
    np.testing.assert_allclose(together, engine.residuals(5 * PROMPTS, 3), atol=1e-4)


def unfamiliar_model(kind, **settings):
    sizes = {"vocab_size": VOCABULARY, "hidden_size": WIDTH, "num_hidden_layers": 3, "num_attention_heads": HEADS}
    tokens = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2, "initializer_range": 0.15}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes, **tokens, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


_SMALL = {"intermediate_size": 48, "num_key_value_heads": 2}
_LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [7.0] * 4}


@pytest.mark.parametrize(
    ("kind", "settings", "fast"),
    [
        ("bloom", {}, False),  # its blocks return tuples, and its attention is its own
        ("gpt_oss", _SMALL | {"head_dim": 8, "num_local_experts": 2, "num_experts_per_tok": 1}, False),  # has sinks
        ("qwen2", _SMALL | {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}, True),
        ("olmo2", _SMALL, True),
        ("cohere", _SMALL, True),
        ("granite", _SMALL | {"logits_scaling": 3.0, "residual_multiplier": 0.5}, True),
        ("mixtral", _SMALL | {"num_local_experts": 3}, True),
        ("phi3", _SMALL | {"original_max_position_embeddings": 48, "rope_parameters": _LONGROPE}, True),
    ],
)
def test_other_architectures_are_right_on_whichever_path_serves_them(kind, settings, fast):
    model = unfamiliar_model(kind, **settings)
    engine = Engine(model, TOKENIZER)
    assert (engine.fast, "plain forward" in engine.note) == (fast, not fast), engine.note
    captures = run(engine, [Capture(prompt, Readouts(mlp=None), STEERING) for prompt in PROMPTS[:3]])
    answers = run(engine, [Generate(prompt, Decoding(0, 4), STEERING) for prompt in PROMPTS[:3]])

    def steer(_, args, output):
        states = output[0] if isinstance(output, tuple) else output
        states += 0.5 * states.norm(dim=-1, keepdim=True) * torch.from_numpy(direction(0).values)

    getattr(model.base_model, "h", getattr(model.base_model, "layers", None))[1].register_forward_hook(steer)
    for prompt, captured, answer in zip(PROMPTS, captures, answers, strict=False):
        ids = plain.render(prompt).ids
        with torch.no_grad():
            alone = model(torch.tensor([ids]), output_hidden_states=True)
            continued = model(torch.tensor([[*ids, *answer["tokens"]]])).logits[0, len(ids) - 1 : -1]
        np.testing.assert_allclose(captured["residual.prompt.2"], alone.hidden_states[2][0, -1], atol=1e-4)
        assert captured["first_token_entropy"] == pytest.approx(
            plain.entropy(plain.softmax(alone.logits[0, -1].numpy())), abs=1e-4
        )
        assert answer["tokens"] == continued.argmax(dim=1).tolist()


def test_a_readout_that_the_architecture_lacks_is_refused():
    engine = Engine(unfamiliar_model("mixtral", **_SMALL), TOKENIZER)
    with pytest.raises(UserError, match="no `down_input` site"):
        run(engine, [Capture(PROMPTS[0])])


def test_every_record_has_its_share_of_the_time():
    assert all(record["seconds"] > 0 for _, record in model_and_engine("llama")[1].run(rows_of_every_kind()))


@pytest.mark.parametrize(("family", "fused"), [("qwen3", True), ("gemma4", True), ("gpt2", False), ("cohere", False)])
def test_only_rotations_of_halves_are_fused(family, fused):
    anatomy = Anatomy(unfamiliar_model(family, **_SMALL) if family == "cohere" else tiny_model(family))
    fuse_rotary(anatomy)
    assert ("forward" in vars(anatomy.blocks[0].attention)) == fused


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("family", "fused"), [("qwen3", True), ("gemma4", True), ("gemma3", False)])
def test_only_norms_that_are_plain_rms_norms_are_fused(family, fused, dtype):
    model = tiny_model(family).to(dtype)
    fuse_norms(model)
    assert ("forward" in vars(model.get_decoder().norm)) == fused


@pytest.mark.parametrize("family", ["gemma4", "gemma4_unified"])
def test_a_model_that_amplifies_rounding_keeps_the_fast_path_in_bfloat16(family):
    assert Engine(tiny_model(family).bfloat16(), TOKENIZER).fast


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_fault_in_the_packed_attention_is_caught_on_load(monkeypatch, dtype):
    monkeypatch.setattr(Tile, "_mask", lambda self, folded, scoring: folded.new_zeros(1, 1, 1, 1))
    engine = Engine(tiny_model("gemma4").to(dtype), TOKENIZER)
    assert not engine.fast and "packed tokens move layer 1" in engine.note
