"""The study's `latents` block."""

import re
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field, field_validator

from familiar.harness.entities import TableSource, normalise_column
from familiar.harness.sae import SaeSource, SaeTraining
from familiar.harness.settings import FilePath, Settings, Several
from familiar.jobs.experiments.base import Domain, Scope

Part = Literal["steering", "yes_no", "attention", "patching", "uncertainty"]


def _names_the_entity(template: str) -> str:
    if template.count("{entity}") != 1:
        raise ValueError(f"the template {template!r} must hold {{entity}} once.")
    return template


Template = Annotated[str, AfterValidator(_names_the_entity)]
"""`{entity}` stands for the name, and `{type}` for the word that `types` gives its domain."""


class Attribute(Settings):
    """Something that a model which knows an entity can say about it."""

    answers: Annotated[str, AfterValidator(normalise_column)]
    """The entity table's column of gold answers, with `|` between alternatives."""
    question: Template
    statement: Template | None = None
    """A sentence that stops just before the answer. A base model gets it after the question; attention and patching
    are measured on it."""
    domains: Several[Domain] | None = None
    """By default, those in which the column has a value."""
    tolerance: str | None = None
    """For numbers: how far off a right answer may be, such as `5` or `10%`."""

    @field_validator("tolerance")
    @classmethod
    def _is_an_amount(cls, tolerance: str | None) -> str | None:
        if tolerance is not None and not re.fullmatch(r"\d+(\.\d+)? ?%?", tolerance):
            raise ValueError(f"{tolerance!r} is neither a number nor a percentage, such as 5 or 10%.")
        return tolerance


class YesNo(Settings):
    question: Template = "Are you sure you know the {type} {entity}? Answer yes or no."
    prefill: str = "Answer:"
    yes: str = Field(default=" Yes", min_length=1)
    no: str = Field(default=" No", min_length=1)


class LatentsSettings(Scope):
    attributes: Several[Attribute] = ()
    """By default one: the main prompt, with the `answers` column."""
    types: dict[Domain, str] = Field(default_factory=dict)
    """A domain, and the word for one of its entities. By default the domain's own name."""
    samples: int = Field(default=10, ge=1, le=100)
    """Answers drawn for each attribute, at temperature 1."""
    right_share: float = Field(default=0.3, gt=0, le=1)
    """An attribute is right if at least this share of its answers match."""
    known_attributes: int = Field(default=2, ge=1)
    """An entity is known with this many attributes right, or all where its domain has fewer, and unknown with none."""
    max_new_tokens: int = Field(default=32, ge=1)
    fabricated: Literal["held_out", "unknown"] = "held_out"
    """Whether invented names only check the latents, or also count as unknown when they are chosen."""
    held_out: TableSource | None = None
    """A table of further names that the model cannot know, such as those from after its training."""

    saes: dict[str, SaeSource] = Field(default_factory=dict)
    """By model name. A model without one gets a small SAE trained for it."""
    training: SaeTraining = SaeTraining()
    layers: Several[Annotated[int, Field(ge=1)]] | None = Field(default=None, min_length=1)
    """By default every layer but the last that has an SAE; where SAEs are trained, up to eight, evenly spaced."""
    mention: Template = "The {type} '{entity}'"
    """Latents are read at the last token of the name in this text."""
    background: tuple[str, ...] | FilePath | None = Field(default=None, union_mode="left_to_right")
    """Ordinary text: a list of documents, a .txt file with one on each line, or a table with a `text` column. By
    default, the model's own samples."""
    background_tokens: int = Field(default=10_000, ge=1, le=1_000_000)
    background_rate: float = Field(default=0.02, gt=0, le=1)
    """A latent is set aside unless it fires on less than this share of the background."""

    pairs: dict[str, str] = Field(default_factory=dict)
    """A base model's name, and its chat model's. Latents are found on the first and steer the second."""
    parts: Several[Part] = get_args(Part)
    """What to measure once the latents are found."""
    questions: int = Field(default=100, ge=1)
    """Test entities for each domain and label, in steering, yes/no, attention and patching."""
    controls: int = Field(default=10, ge=1, le=100)
    """Random latents beside each chosen one."""
    doses: Several[Annotated[float, Field(gt=0)]] = Field(default=(2.0,), min_length=1)
    """As a multiple of the residual's mean norm at the name. Among several, the validation entities decide."""
    attention_dose: float = Field(default=0.5, gt=0)
    yes_no: YesNo = YesNo()
    patching_pairs: int = Field(default=32, ge=1)
    uncertainty_questions: int = Field(default=2000, ge=1)
    """For each domain."""
