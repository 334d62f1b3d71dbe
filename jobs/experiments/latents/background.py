"""Ordinary text, on which an entity latent should seldom fire."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from familiar.harness.entities import read_table
from familiar.harness.errors import UserError
from familiar.harness.keys import seed_from
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Decoding, Generate, Prompt

if TYPE_CHECKING:
    from familiar.jobs.context import Context

INPUT = "latents.background"
CONTEXT_CHARACTERS = 300
OPENING = "The"
"""Where the study gives no text, the model continues this."""
WORDS_PER_SAMPLE = 16
SAMPLING = Decoding(temperature=1.0, max_new_tokens=48)


def snippets(documents: Iterable[str], count: int, seed: int) -> list[str]:
    """Up to `count` texts, each ending at a random word. No document gives a second before every one has given a first.

    A document's first word is never drawn: the first token's state is unlike any other.
    """
    drawn = []
    for text in {document[:CONTEXT_CHARACTERS].strip() for document in documents}:
        generator = np.random.default_rng(seed_from("background", seed, text))
        ends = generator.permutation([word.end() for word in re.finditer(r"\w{1,20}", text)][1:])
        drawn += [(turn + generator.random(), text[:end]) for turn, end in enumerate(ends)]
    return list(dict.fromkeys(text for _, text in sorted(drawn)))[:count]


def read_background(source: str | tuple[str, ...], count: int, seed: int) -> pd.DataFrame:
    """From a file, or from the documents themselves."""
    if isinstance(source, tuple):
        documents = list(source)
    elif Path(source).suffix.lower() != ".txt":
        documents = list(read_table(source, required=["text"])["text"])
    else:
        try:
            documents = Path(source).read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            raise UserError(f"Cannot read {source} as UTF-8 text: {error}") from None
    distinct = set(filter(None, map(str.strip, documents)))
    documents = sorted(distinct, key=lambda document: seed_from("documents", seed, document))[:count]
    if not (texts := snippets(documents, count, seed)):
        raise UserError("latents.background holds no document of two words or more.")
    return pd.DataFrame({"text": texts})


def samples_needed(context: "Context") -> int:
    settings = context.study.latents
    return 0 if settings.background else -(-settings.background_tokens // WORDS_PER_SAMPLE)


async def background_prompts(context: "Context", model: ModelPin) -> list[Prompt]:
    if context.study.latents.background:
        texts = list(context.inputs[INPUT]["text"])
    else:
        opening, seed = Prompt(OPENING, chat=False), context.study.seed
        rows = [Generate(opening, SAMPLING, seed=seed, sample=sample) for sample in range(samples_needed(context))]
        documents = [f"{OPENING} {answer}" for answer in (await context.run(model, rows)).column("answer")]
        texts = snippets(documents, context.study.latents.background_tokens, seed)
        if not texts:
            raise UserError(f"{model.name} writes no text of its own. Give `latents.background` a file of text.")
    return [Prompt(text, chat=False) for text in texts]
