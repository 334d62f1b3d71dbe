"""The study's `magnitude` block."""

import os
from typing import Literal, Self

from pydantic import Field, model_validator

from familiar.analysis.magnitude.rules import Rules
from familiar.harness.rows import Prompt
from familiar.harness.settings import FilePath, Settings, Several, shorthand
from familiar.jobs.experiments.base import Scope

BUILT_TRIPLETS = "Entity triplets"
"""The name of the set that is built from the entity table."""


class QuestionSet(Settings):
    """A bare path stands for `{path: ...}`."""

    path: FilePath
    """SelfAware, PopQA, or a table of triplets."""
    name: str | None = None
    """The file's name without its extension by default."""
    limit: int | None = Field(default=None, ge=1)
    """A seeded sample of this many questions; for triplets and PopQA, of this many triplets or subjects."""
    template: str | None = None
    """Text around `{question}`. By default a triplet's text and a chat message go as they are, and any other question
    stands between `Question:` and `Answer:`."""
    chat: bool = False
    """Use the model's chat template, where it has one."""
    columns: dict[str, str] = Field(default_factory=dict)
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None

    _bare_path = shorthand("path")

    @model_validator(mode="after")
    def _has_a_place_for_the_question(self) -> Self:
        if self.template is not None and "{question}" not in self.template:
            raise ValueError(f"the template {self.template!r} has no {{question}}.")
        return self

    @property
    def label(self) -> str:
        return self.name or os.path.splitext(os.path.basename(self.path))[0]

    def prompt(self, question: str, *, bare: bool) -> Prompt:
        template = self.template or ("{question}" if bare else "Question: {question}\nAnswer:")
        return Prompt(template.replace("{question}", question), chat=self.chat)


class MagnitudeSettings(Scope):
    questions: Several[QuestionSet] = ()
    triplets: bool | None = None
    """Build triplets from the entity table. By default, only where there are no `questions`."""
    completion: str | None = Field(default=None, pattern=r"\{entity\}")
    """For those triplets, a sentence to complete without a chat template. By default, the main prompt is asked."""
    max_new_tokens: int = Field(default=32, ge=1)
    """Of the greedy answer. Without a chat template, only its first line is graded."""
    calibration: float = Field(default=0.2, gt=0, lt=1)
    """The share of questions that fixes the signs of K and E, and is not reported on."""
    rules: Rules = Rules()
    descriptive: Several[str] = ()
    """Models that are reported but have no say in a claim's verdict."""
    pairs: dict[str, str] = Field(default_factory=dict)
    """A base model's name, and its post-trained version's."""

    @property
    def needs_entities(self) -> bool:
        return not self.questions if self.triplets is None else self.triplets

    @model_validator(mode="after")
    def _sets_are_distinct(self) -> Self:
        names = [source.label for source in self.questions] + [BUILT_TRIPLETS] * self.needs_entities
        if not names:
            raise ValueError("there is nothing to ask. Give `questions`, or remove `triplets: false`.")
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two sets of questions are called {twice[0]!r}. Give one a `name`.")
        return self
