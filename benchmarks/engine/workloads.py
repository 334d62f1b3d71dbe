"""The rows of each workload: four at the sizes of the paper, and four of shapes that it does not have."""

import itertools
import math
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engine.subject import Subject
from familiar.harness.entities.tables import read_table
from familiar.harness.errors import UserError
from familiar.harness.rows import Capture, Decoding, Generate, Intervention, Prompt, Trace, Vector

_POLISH = "{word} jest {{entity}}? Odpowiedz jednym zdaniem."
_LONGEST_ANSWER = 64


def read_prompts(source: Path, template: str | None) -> list[Prompt]:
    if template is not None and "{entity}" not in template:
        raise UserError("The template needs {entity}.")
    prompts = []
    for file in sorted(source.glob("*.csv")) if source.is_dir() else [source]:
        for row in read_table(file).to_dict("records"):
            if "entity" not in row:
                raise UserError(f"{file} has no `entity` column.")
            polish = _POLISH.format(word="Czym" if row.get("domain") == "cities" else "Kim")
            prompts.append(Prompt.about(row["entity"], template or polish))
    if not prompts:
        raise UserError(f"{source} holds no entities.")
    return prompts


def spread(items: list[Any], count: float) -> list[Any]:
    """About `count` of the items, evenly spaced."""
    count = min(len(items), max(1, round(count)))
    return [items[int((index + 0.5) * len(items) / count)] for index in range(count)]


class Workloads:
    def __init__(self, prompts: list[Prompt], subject: Subject, scale: float) -> None:
        self._prompts, self._subject, self._scale = prompts, subject, scale

    def prompts(self, count: int) -> list[Prompt]:
        return spread(list(dict.fromkeys(self._prompts)), max(2, count * self._scale))

    def capture(self) -> list[Capture]:
        return [Capture(prompt) for prompt in spread(self._prompts, 1440 * self._scale)]

    def sampling(self) -> list[Generate]:
        cases = itertools.product(self.prompts(320), range(5))
        return [Generate(prompt, Decoding(0.7, self._cap(prompt, sample)), sample=sample) for prompt, sample in cases]

    def sweep(self) -> list[Generate]:
        cases = itertools.product(self.prompts(126), enumerate(self.settings()))
        return [Generate(prompt, Decoding(0, self._cap(prompt, n)), setting) for prompt, (n, setting) in cases]

    def features(self) -> list[Trace]:
        """The cost of a pass does not depend on what an answer says, so these are random tokens."""
        rng, tokenizer = np.random.default_rng(0), self._subject.tokenizer
        ordinary = np.setdiff1d(np.arange(len(tokenizer)), list(self._subject.engine.renderer.special))
        return [Trace(each, tuple(rng.choice(ordinary, _length(each, 0)).tolist())) for each in self.prompts(320)]

    def preamble(self) -> list[Capture]:
        """Questions under one long system message."""
        return [Capture(replace(prompt, system=self._filler(0))) for prompt in self.prompts(320)]

    def long(self) -> list[Capture]:
        """Questions that each have a long system message of their own."""
        prompts = self.prompts(128 if self._subject.on_gpu else 8)
        return [Capture(replace(prompt, system=self._filler(seed))) for seed, prompt in enumerate(prompts, start=1)]

    def unshared(self) -> list[Capture]:
        """Bare sentences that begin with the name."""
        template = "{entity} is the subject of the following short article, which"
        return [Capture(Prompt.about(prompt.name, template, chat=False)) for prompt in self.prompts(640)]

    def single(self) -> list[Generate]:
        [prompt] = spread(self._prompts, 1)
        return [Generate(prompt, Decoding(0, _LONGEST_ANSWER))]

    def settings(self) -> list[tuple[Intervention, ...]]:
        """The paper's 40 settings: its layers and doses at every position, along seeded random directions."""
        anatomy, rng = self._subject.engine.anatomy, np.random.default_rng(0)
        early, late = (min(round(depth * anatomy.layers), anatomy.layers - 1) for depth in (0.625, 0.917))
        grids = [(early, (-24, -16, -12, -8, -4, -2, 2, 4, 8, 12, 16, 24)), (late, (-12, -6, -3, 3, 6, 12))]
        grids += 3 * [(early, (2, 4, 8, 24)), (late, (3, 6, 12))]
        settings: list[tuple[Intervention, ...]] = [()]
        for layer, alphas in grids:
            values = rng.normal(size=anatomy.width)
            unit = Vector(values / np.linalg.norm(values))
            settings += [(Intervention("add", unit, layer, "all", alpha / math.sqrt(3840), True),) for alpha in alphas]
        return settings

    def _filler(self, seed: int) -> str:
        """About 1,000 tokens of the prompts' words, shuffled."""
        words = [word for prompt in self._prompts for word in prompt.text.split()]
        tokenizer, length = self._subject.tokenizer, max(8, round(1000 * self._scale**0.5))
        text = " ".join(np.random.default_rng(seed).choice(words, length))
        return tokenizer.decode(tokenizer(text, add_special_tokens=False)["input_ids"][:length])

    def _cap(self, prompt: Prompt, number: int) -> int:
        return _length(prompt, number) if self._subject.random else _LONGEST_ANSWER


def _length(prompt: Prompt, number: int) -> int:
    return 8 + zlib.crc32(f"{prompt.text}|{number}".encode()) % (_LONGEST_ANSWER - 7)
