"""Trains the planted model: a small Llama with its own tokenizer and chat template."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from torch.nn import functional

from familiar.jobs.studies.planted.world import FORMS, SYLLABLES, TYPES, VALUES, Example, invent

STEPS, BATCH, LEARNING_RATE = 1000, 64, 4e-3
LAYERS, WIDTH, MLP_WIDTH, HEADS = 4, 64, 192, 4
RECALL_LAYER, DIRECTION_LAYER = 1, 2
JITTER = 0.6
"""The norm of the random vector that is added to the planted direction in each push, so that an estimate works too."""
SHARPNESS = 6.0
"""Log-odds of being real, per unit of cosine with the planted direction."""

PAD, UNKNOWN, BOS, END, REPLY = SPECIAL_TOKENS = ["<pad>", "<unk>", "<bos>", "<end>", "<reply>"]
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role == 'assistant' %}<reply>{{ message.content }}<end>"
    "{% elif message.role == 'system' %}{{ message.content }}<end>"
    "{% else %}{{ message.content }}{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}<reply>{% endif %}"
)
_IGNORED = -100
_CLASSES = 1 + max(map(len, VALUES.values()))


class Corpus(NamedTuple):
    tokens: torch.Tensor
    """[examples, length], padded on the right."""
    targets: torch.Tensor
    """[examples, length]: the next token where it is part of the reply."""
    name_ends: torch.Tensor
    """[examples]: the position of the name's last token."""
    facts: torch.Tensor
    """[examples, attributes]: 1 + the position in VALUES, or 0 for a novel name."""
    pushes: torch.Tensor
    """[examples]: doses of the planted direction."""


def build(folder: Path, seed: int) -> None:
    """Write `entities.csv`, the checkpoint `planted` and `direction.safetensors` into `folder`."""
    table, examples = invent(seed, STEPS * BATCH)
    tokenizer = _tokenizer()
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        model = _untrained_model(tokenizer)
        direction = functional.normalize(torch.randn(WIDTH), dim=0)
        _train(model, direction, _encode(tokenizer, examples))
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder / "planted")
    tokenizer.save_pretrained(folder / "planted")
    save_file({"planted": direction}, folder / "direction.safetensors")
    table.to_csv(folder / "entities.csv", index=False)


def _tokenizer() -> transformers.PreTrainedTokenizerFast:
    """One token for each word of the world and each syllable of a name. Any other text falls back to bytes."""
    texts = [text for form in FORMS for text in (form.prompt, form.reply, form.novel_reply)]
    words = {*re.findall(r"[\w']+", re.sub(r"\{\w+\}", "", " ".join(texts))), *TYPES.values()}
    words.update(*VALUES.values(), SYLLABLES.title().split())
    pieces = [*sorted(f"▁{word}" for word in words), *SYLLABLES.split(), *"▁.,:?"]
    vocabulary = [*SPECIAL_TOKENS, *pieces, *(f"<0x{byte:02X}>" for byte in range(256))]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in vocabulary], vocabulary.index(UNKNOWN), True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="always")
    backend.decoder = decoders.Sequence([decoders.Metaspace(prepend_scheme="always"), decoders.ByteFallback()])
    backend.add_special_tokens(SPECIAL_TOKENS)
    backend.post_processor = processors.TemplateProcessing(f"{BOS} $A", special_tokens=[(BOS, vocabulary.index(BOS))])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token=PAD,
        unk_token=UNKNOWN,
        bos_token=BOS,
        eos_token=END,
        chat_template=CHAT_TEMPLATE,
    )


def _untrained_model(tokenizer: transformers.PreTrainedTokenizerFast) -> transformers.LlamaForCausalLM:
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=MLP_WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        max_position_embeddings=512,
        initializer_range=0.06,
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    return transformers.LlamaForCausalLM(config)


def _encode(tokenizer: transformers.PreTrainedTokenizerFast, examples: list[Example]) -> Corpus:
    prompts = [f"{BOS}{example.prompt}{REPLY if example.chat else ' '}" for example in examples]
    texts = [f"{prompt}{example.reply}{END}" for prompt, example in zip(prompts, examples, strict=True)]
    encodings = tokenizer.backend_tokenizer.encode_batch(texts, add_special_tokens=False)
    name_ends, reply_starts = [], []
    for example, prompt, encoding in zip(examples, prompts, encodings, strict=True):
        name_ends.append(encoding.char_to_token(prompt.index(example.name) + len(example.name) - 1))
        reply_starts.append(encoding.char_to_token(len(prompt)))
    length = max(map(len, encodings))
    tokens = torch.tensor(
        [encoding.ids + [tokenizer.pad_token_id] * (length - len(encoding)) for encoding in encodings]
    )
    in_reply = (torch.arange(length) >= torch.tensor(reply_starts)[:, None]) & (tokens != tokenizer.pad_token_id)
    facts = torch.tensor([example.facts or (-1,) * len(VALUES) for example in examples]) + 1
    pushes = torch.tensor([example.push for example in examples])
    return Corpus(tokens[:, :-1], tokens.where(in_reply, _IGNORED)[:, 1:], torch.tensor(name_ends), facts, pushes)


def _train(model: transformers.LlamaForCausalLM, direction: torch.Tensor, corpus: Corpus) -> None:
    """One pass over the corpus, so that an entity's exposure is exactly its number of examples."""
    recall = torch.nn.Sequential(torch.nn.RMSNorm(WIDTH), torch.nn.Linear(WIDTH, _CLASSES * len(VALUES)))
    parameters = [*model.parameters(), *recall.parameters()]
    optimizer = torch.optim.AdamW(parameters, LEARNING_RATE, betas=(0.9, 0.98), weight_decay=0.05, fused=True)
    schedule = transformers.get_wsd_schedule(optimizer, STEPS // 20, STEPS * 2 // 5, STEPS)
    for batch in zip(*(part.split(BATCH) for part in corpus), strict=True):
        optimizer.zero_grad()
        _loss(model, recall, direction, Corpus(*batch)).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        schedule.step()


def _loss(
    model: transformers.LlamaForCausalLM, recall: torch.nn.Module, direction: torch.Tensor, batch: Corpus
) -> torch.Tensor:
    """The sum of three losses: on the reply, on recalling facts at the name, and on the planted direction.

    `recall` reads every attribute from the name's last token and is thrown away afterwards. It makes each mention
    teach three facts, and puts recognition of a name where large models have it. From that token and from
    DIRECTION_LAYER on, the residual leans along `direction` for a real name and against it for a novel one, in either
    language. The pushes make the later blocks act on that lean.
    """
    states: list[torch.Tensor] = []

    def read_and_push(_block: torch.nn.Module, _inputs: object, state: torch.Tensor) -> torch.Tensor:
        states.append(state)
        if len(states) != DIRECTION_LAYER:
            return state
        rough = direction + JITTER * functional.normalize(torch.randn(len(state), 1, WIDTH), dim=-1)
        return state + batch.pushes[:, None, None] * state.norm(dim=-1, keepdim=True) * rough

    with ExitStack() as hooks:
        for block in model.model.layers:
            hooks.enter_context(block.register_forward_hook(read_and_push))
        # Padding is on the right, so the causal mask already hides it.
        final = model.model(batch.tokens, use_cache=False).last_hidden_state

    in_reply = batch.targets != _IGNORED
    reply_loss = functional.cross_entropy(model.lm_head(final[in_reply]), batch.targets[in_reply])

    recalled = recall(states[RECALL_LAYER - 1][torch.arange(len(final)), batch.name_ends])
    recall_loss = functional.cross_entropy(recalled.view(-1, _CLASSES), batch.facts.flatten())

    leaning = torch.arange(final.shape[1]) >= batch.name_ends[:, None]
    leaning &= (batch.tokens != model.config.pad_token_id) & (batch.pushes == 0)[:, None]
    cosines = functional.normalize(torch.stack(states[DIRECTION_LAYER - 1 :])[:, leaning], dim=-1) @ direction
    real = (batch.facts[:, :1] > 0).expand_as(leaning)[leaning].float().expand_as(cosines)
    return reply_loss + recall_loss + functional.binary_cross_entropy_with_logits(SHARPNESS * cosines, real)
