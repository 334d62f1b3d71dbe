import itertools

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from transformers import TopKLogitsWarper, TopPLogitsWarper

from familiar.harness.engine import Engine, Limits
from familiar.harness.engine.sampling import choose
from familiar.harness.rows import Decoding, Generate, Intervention, Prompt
from support import plain
from support.models import CONTEXT, END_OF_TURN, EOS, FAMILIES, LAYERS, VOCABULARY, tiny_model
from support.plain import PROMPTS, TOKENIZER, assert_close, direction, model_and_engine, run

GREEDY, SAMPLED = Decoding(max_new_tokens=6), Decoding(temperature=0.7, max_new_tokens=12)


def dose(scale, layer=1, positions="all"):
    return (Intervention("add", direction(0), layer, positions, scale, relative=True),)


def generate(model, row):
    """transformers' `generate`, recomputing everything at each step so that a plain hook knows its positions."""
    ids = torch.tensor([plain.render(row.prompt).ids])
    with plain.steered(model, row.prompt, row.interventions):
        output = model.generate(
            ids, do_sample=False, max_new_tokens=row.decoding.max_new_tokens, use_cache=False, logits_to_keep=0
        )
    return list(itertools.takewhile(lambda token: token not in (EOS, END_OF_TURN), output[0, ids.shape[1] :].tolist()))


@pytest.mark.parametrize("family", FAMILIES)
def test_mixed_greedy_rows_equal_generate_with_a_plain_hook(family):
    model, engine = model_and_engine(family)
    settings = [(), dose(0), dose(0.02), dose(0.8), dose(-0.8, 3), dose(1.5, LAYERS), dose(2, 3, "prompt_point")]
    settings += [dose(2, 1, positions) for positions in ("prompt_point", "entity", "entity_to_end")]
    prompts = [Prompt.about(name, plain.QUESTION, system="Be brief, be right.") for name in ("Al", "Alfred Żółć")]
    rows = [Generate(prompts[0], GREEDY, edits) for edits in settings]
    rows += [Generate(prompts[1], GREEDY, edits) for edits in settings[3:5]]
    answers = [record["tokens"] for record in run(engine, rows)]
    assert answers == [generate(model, row) for row in rows]
    assert answers[0] == answers[1]
    assert len({tuple(answer) for answer in answers}) > 3


def mixed_rows():
    settings = [(), dose(0.05), dose(0.5), dose(0.5, 3), dose(1, 2, "prompt_point")]
    cases = itertools.product(PROMPTS[:3], settings, [(GREEDY, 0), (SAMPLED, 0), (SAMPLED, 1)])
    return [Generate(prompt, decoding, edits, sample=sample) for prompt, edits, (decoding, sample) in cases]


@pytest.mark.parametrize("family", ["gpt2", "gemma4"])
def test_answers_do_not_depend_on_batch_size_order_path_or_interruption(family):
    model, engine = model_and_engine(family)
    rows = mixed_rows()
    together = run(engine, rows)
    for options, step in [
        ({"limits": Limits(1, 4096, 4096)}, 7),
        ({"limits": Limits(5, 50, 4096)}, -2),
        ({"limits": Limits(32, 4096, 700)}, -1),
        ({"fast": False}, 8),
    ]:
        other = Engine(model, TOKENIZER, **options)
        interrupted = other.run(rows)
        next(interrupted)
        interrupted.close()
        for record, expected in zip(run(other, rows[::step]), together[::step], strict=True):
            assert_close(record, expected)


def test_samples_and_seeds_differ():
    rows = [Generate(PROMPTS[0], Decoding(5.0, 8), seed=seed, sample=i) for seed in (0, 1) for i in range(5)]
    assert len({tuple(record["tokens"]) for record in run(model_and_engine("llama")[1], rows)}) == 10


def assert_follows(tokens, probabilities):
    counts, expected = np.bincount(tokens, minlength=len(probabilities)), probabilities * len(tokens)
    assert not counts[probabilities == 0].any()
    common = expected >= 5
    rare = [(counts[~common].sum(), expected[~common].sum())] if expected[~common].any() else []
    assert chisquare(*zip(*zip(counts[common], expected[common], strict=True), *rare, strict=True)).pvalue > 1e-3


def test_first_tokens_follow_the_softmax_whatever_the_checkpoint_ships():
    model = tiny_model()
    model.set_attn_implementation("eager")
    model.generation_config.update(do_sample=True, top_k=1, temperature=0.1, repetition_penalty=5.0)
    records = run(Engine(model, TOKENIZER), [Generate(PROMPTS[0], Decoding(1.0, 1), sample=i) for i in range(2000)])
    probabilities = plain.softmax(plain.forward(model, plain.render(PROMPTS[0]).ids)["logits"][-1])
    probabilities[[EOS, END_OF_TURN]] = probabilities[[EOS, END_OF_TURN]].sum(), 0
    assert_follows([(record["tokens"] or [EOS])[0] for record in records], probabilities)


@pytest.mark.parametrize("decoding", [Decoding(0.7), Decoding(1.3, top_k=40), Decoding(1.0, top_k=300, top_p=0.8)])
@pytest.mark.parametrize("varying", ["keys", "steps"])
def test_draws_follow_the_distribution_that_transformers_would_sample(decoding, varying):
    logits = 1.5 * torch.randn(1, 700, generator=torch.Generator().manual_seed(0))
    logits[0, 3] = -torch.inf
    scores = TopKLogitsWarper(decoding.top_k or 700)(None, logits / decoding.temperature)
    probabilities = plain.softmax(TopPLogitsWarper(decoding.top_p)(None, scores)[0].double().numpy())
    counters = {"keys": np.zeros(5000, int), "steps": np.zeros(5000, int), varying: np.arange(5000)}
    choice = choose(logits.repeat(5000, 1), decoding, **counters)
    assert_follows(choice.tokens.numpy(), probabilities)
    assert choice.entropies[0].item() == pytest.approx(plain.entropy(plain.softmax(logits[0].numpy())), abs=1e-4)


def test_uncertainty_of_a_short_and_a_long_answer_in_one_batch_matches_a_hand_calculation():
    model = tiny_model()
    model.set_attn_implementation("eager")
    rows = [Generate(prompt, Decoding(0.7, 20)) for prompt in PROMPTS[:2]]
    stop = run(Engine(model, TOKENIZER), rows)[0]["tokens"][2]
    model.generation_config.eos_token_id = [EOS, END_OF_TURN, stop]
    records = run(Engine(model, TOKENIZER), rows)
    assert [(len(record["tokens"]), record["cut_off"]) for record in records] == [(2, False), (20, True)]
    for row, record in zip(rows, records, strict=True):
        ids, drawn = plain.render(row.prompt).ids, record["tokens"] + [stop] * (not record["cut_off"])
        steps = [plain.softmax(step) for step in plain.forward(model, [*ids, *drawn])["logits"][len(ids) - 1 : -1]]
        logprobs = [np.log(step[token]) for step, token in zip(steps, drawn, strict=True)]
        assert record["mean_logprob"] == pytest.approx(np.mean(logprobs), abs=1e-4)
        assert record["mean_entropy"] == pytest.approx(np.mean([plain.entropy(step) for step in steps]), abs=1e-4)


def scripted(successors):
    """A model whose next token depends on the last alone."""
    model = tiny_model(hidden_size=VOCABULARY + 3, num_hidden_layers=1)
    with torch.no_grad():
        for weight in model.parameters():
            weight.zero_()
        model.model.norm.weight.fill_(1)
        model.model.embed_tokens.weight.fill_diagonal_(1)
        for token, successor in successors.items():
            model.lm_head.weight[successor, token] = 1
    return model


def test_every_stop_token_ends_its_own_row():
    a, b, c, x, y, z, dot = TOKENIZER.encode("abcxyz.", add_special_tokens=False)
    model = scripted({a: x, x: EOS, b: y, y: END_OF_TURN, c: z, z: dot, dot: dot})
    model.generation_config.eos_token_id = [dot]  # the tokenizer names EOS, and the chat template END_OF_TURN
    records = run(Engine(model, TOKENIZER), [Generate(Prompt(text, chat=False)) for text in "abcx"])
    assert [record["answer"] for record in records] == ["x", "y", "z", ""]
    assert [record["tokens"] for record in records] == [[x], [y], [z], []]
    assert not any(record["cut_off"] for record in records)


def test_an_answer_is_cut_off_where_the_context_ends():
    [a] = TOKENIZER.encode("a", add_special_tokens=False)
    [record] = run(Engine(scripted({a: a}), TOKENIZER), [Generate(Prompt("a" * (CONTEXT - 4), chat=False))])
    assert (record["answer"], record["cut_off"]) == ("aaa", True)
