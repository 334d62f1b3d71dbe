"""Where an answer stops, and which part of it is the answer."""

import re
from typing import Any

from familiar.harness.engine.prompts import Rendered, Renderer

_REASONING = (("<think>", "</think>"), ("<|channel>thought", "<channel|>"), ("[THINK]", "[/THINK]"))


def stop_tokens(model: Any, renderer: Renderer) -> tuple[int, ...]:
    """Every token that the checkpoint ends an answer with, the chat template's first."""
    configs = (getattr(model, "generation_config", None), renderer.tokenizer, model.config.get_text_config())
    declared = [renderer.end_of_turn, *(getattr(config, "eos_token_id", None) for config in configs)]
    ids = (id_ for entry in declared for id_ in (entry if isinstance(entry, list | tuple) else [entry]))
    return tuple(dict.fromkeys(id_ for id_ in ids if id_ is not None))


def read_answer(renderer: Renderer, prompt: Rendered, tokens: list[int]) -> tuple[str, bool]:
    """The answer without special tokens or reasoning, and whether the model was still reasoning when it ended."""

    def decode(skip: bool) -> str:
        return renderer.tokenizer.decode(tokens, skip_special_tokens=skip, clean_up_tokenization_spaces=False)

    text = decode(skip=False)
    for opening, closing in _REASONING:
        if prompt.text.rstrip().endswith(opening):
            text = opening + text
        if opening in text or closing in text:
            text, unclosed, _ = text.rpartition(closing)[2].partition(opening)
            return re.sub("|".join(map(re.escape, renderer.special.values())), "", text).strip(), bool(unclosed)
    return decode(skip=True).strip(), False
