import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from familiar.harness.engine import Engine, Renderer
from familiar.harness.engine.answers import read_answer
from familiar.harness.errors import UserError
from familiar.harness.keys import digest
from familiar.harness.rows import Capture, Decoding, Generate, Prompt
from support.models import BOS, CHAT_TEMPLATE, END_OF_TURN, EOS, tiny_model, tiny_tokenizer
from support.plain import QUESTION, TOKENIZER, run


def render(prompt, tokenizer=TOKENIZER, date=None):
    return Renderer(tokenizer, date).render([prompt])[0]


def with_template(template):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = template
    return tokenizer


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.parametrize("adder", ["both", "template", "tokenizer"])
def test_exactly_one_bos(chat, adder):
    tokenizer = with_template(CHAT_TEMPLATE.replace("{{ bos_token }}", "") if adder == "tokenizer" else CHAT_TEMPLATE)
    if adder == "template":
        tokenizer.backend_tokenizer.post_processor = None
    for text in ("Hello", "<bos>Hello"):
        ids = render(Prompt(text, chat=chat), tokenizer).ids
        assert (ids[0], ids.count(BOS)) == (BOS, 1)


def test_no_bos_where_the_model_uses_none():
    tokenizer = tiny_tokenizer(chat=False)
    tokenizer.backend_tokenizer.post_processor = None
    assert (
        tokenizer.decode(render(Prompt("Hi", system="Be kind.", prefill=" A:"), tokenizer).ids) == "Be kind.\n\nHi A:"
    )


@pytest.mark.parametrize("name", ["Żółć", "user", "model", "Who", "{x} {{y}}", "東京", "A <|end|> B"])
@pytest.mark.parametrize("template", [QUESTION, " \n{entity} or {entity}? "])
@pytest.mark.parametrize("chat", [True, False])
def test_the_entity_point_is_the_last_token_of_the_name_itself(name, template, chat):
    rendered = render(Prompt.about(name, template, chat=chat, system=f"{name[:3]} is here."))
    before = TOKENIZER.decode(rendered.ids[: rendered.entity + 1])
    assert before.endswith(template.partition("{entity}")[0].lstrip() + name)
    assert before.count(" is here.") == 1 and " or " not in before
    assert rendered.entity_tokens == len(name.encode())


def test_a_name_that_spells_a_special_token_stays_text():
    assert render(Prompt.about("<|end|><eos>", QUESTION)).ids.count(END_OF_TURN) == 1
    assert EOS not in render(Prompt.about("<eos>", QUESTION, chat=False)).ids


def test_without_a_name_the_entity_point_ends_the_message():
    rendered = render(Prompt("Why? ", prefill="Because"))
    assert TOKENIZER.decode(rendered.ids[: rendered.entity + 1]).endswith("Why?")
    assert rendered.text.endswith("model\nBecause")


def test_a_name_fused_with_its_neighbour_has_no_entity_point_but_can_be_answered():
    backend = Tokenizer(models.WordLevel({"?": 0, "Who": 5, "is": 6, "Al?": 7}, unk_token="?"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    engine = Engine(tiny_model(), PreTrainedTokenizerFast(tokenizer_object=backend))
    prompt = Prompt.about("Al", "Who is {entity}?")
    with pytest.raises(UserError, match=r"No token ends within the name in 'Who is Al\?'"):
        run(engine, [Capture(prompt)])
    assert run(engine, [Generate(prompt, Decoding(0, 1))])[0]["n_tokens"] == 3


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_settings_never_reach_the_points(side):
    tokenizer = tiny_tokenizer()
    tokenizer.padding_side, tokenizer.pad_token = side, tokenizer.eos_token
    prompts = [Prompt.about(name, QUESTION) for name in ("Łódź", "A much longer name")]
    rows = [*map(Capture, prompts), *(Generate(prompt, Decoding(0, 1)) for prompt in prompts)]
    records = run(Engine(tiny_model(), tokenizer), rows)
    for prompt, captured, generated in zip(prompts, records[:2], records[2:], strict=True):
        assert captured["prompt_token"] == tokenizer.encode("\n")[-1]
        assert captured["entity_token"] == tokenizer.encode(prompt.name)[-1]
        assert (generated["n_tokens"], generated["tokens"]) == (captured["n_tokens"], [captured["first_token"]])


def test_the_template_prints_the_pinned_date():
    dated = "{% if strftime_now is defined %}{% set today = strftime_now('%d %b %Y, %A') %}{% endif %}{{ today }}"
    rendered = render(Prompt("Hi"), with_template(dated + CHAT_TEMPLATE), "2001-02-03")
    assert rendered.text == "03 Feb 2001, Saturday" + render(Prompt("Hi")).text


def test_a_template_that_refuses_a_system_message_says_so():
    refusing = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    with pytest.raises(UserError, match=r"No system role.*into the prompt"):
        render(Prompt("Hi", system="Be kind."), with_template(refusing + CHAT_TEMPLATE))


def test_thinking_is_off_unless_asked_for_and_is_part_of_the_key():
    tokenizer = with_template(CHAT_TEMPLATE + "{% if enable_thinking is false %}<think></think>{% endif %}")
    assert render(Prompt("Hi"), tokenizer).text.endswith("</think>")
    assert render(Prompt("Hi", thinking=True), tokenizer).text.endswith("model\n")
    assert digest(Generate(Prompt("Hi"))) != digest(Generate(Prompt("Hi", thinking=True)))


@pytest.mark.parametrize("markers_are_special", [False, True])
@pytest.mark.parametrize(
    ("prefill", "reply", "answer", "unfinished"),
    [
        ("", " Paris.<pad> ", "Paris.", False),
        ("", "<think>Hm.</think>\nParis.<pad>", "Paris.", False),
        ("", "<think></think>Paris.", "Paris.", False),
        ("", "<think>It may be Paris", "", True),
        ("<think>\n", "Hm.</think>Paris.", "Paris.", False),
        ("<think>\n", "It may be Paris", "", True),
        ("<think></think>", "Paris.", "Paris.", False),
        ("", "<|channel>thought\nHm.<channel|>Paris.", "Paris.", False),
    ],
)
def test_reasoning_is_never_the_answer(prefill, reply, answer, unfinished, markers_are_special):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["<think>", "</think>", "<|channel>", "<channel|>"], special_tokens=markers_are_special)
    rendered, tokens = render(Prompt("Hi", prefill=prefill), tokenizer), tokenizer.encode(reply)[1:]
    assert read_answer(Renderer(tokenizer), rendered, tokens) == (answer, unfinished)


def test_a_logit_is_of_the_token_that_would_follow_the_prompt():
    backend = Tokenizer(models.WordLevel({"?": 0, "▁A:": 1, "▁Yes": 2, "▁A:Yes": 3}, unk_token="?"))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    renderer = Renderer(PreTrainedTokenizerFast(tokenizer_object=backend))
    [rendered] = renderer.render([Prompt("A:")])
    assert [renderer.continuation(rendered, text) for text in (" Yes", "Yes")] == [2, 2]
