"""The study file: every setting with its type, default and meaning."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from familiar.analysis.method import Method
from familiar.harness.entities import TableSource
from familiar.harness.models import ModelSource
from familiar.harness.refusals import DEFAULT_MARKERS, Markers
from familiar.harness.rows import Prompt, Readouts
from familiar.harness.settings import Settings, Several, nearest
from familiar.jobs.comparison import Publication
from familiar.jobs.experiments import ExperimentName
from familiar.jobs.experiments.base import Domain, Scope
from familiar.jobs.experiments.behaviour import BehaviourSettings
from familiar.jobs.experiments.gating import GatingSettings
from familiar.jobs.experiments.gradation import GradationSettings
from familiar.jobs.experiments.latents.settings import LatentsSettings
from familiar.jobs.experiments.magnitude.settings import MagnitudeSettings
from familiar.jobs.experiments.steering import SteeringSettings
from familiar.jobs.experiments.transfer import TransferSettings
from familiar.judges import Judge, Judges, Rubrics

if TYPE_CHECKING:
    import pandas as pd

PUBLISHED: dict[str, Any] = {
    "capture": {"mlp_site": "activation"},
    "statistics": {"selection": "in_sample", "splits": "file_order", "dispersion_points": "both"},
    "rubrics": {"answers": "strict"},
    "behaviour": {"labels": "majority"},
    "steering": {"cross_fit": False, "unit": "alpha"},
}
"""All that `protocol: published` means: defaults for these ordinary settings, which a study can still override."""

# Some editors store an accent as a character of its own, which a tokenizer would read as other text.
_Text = Annotated[str, AfterValidator(lambda text: unicodedata.normalize("NFC", text))]


class PromptSettings(Settings):
    """Written as one template, or as `default` and a template per domain, beside the other keys below."""

    templates: dict[Domain, _Text]
    system: _Text | None = None
    chat: bool = True
    """Use the model's chat template, where it has one."""
    prefill: _Text = ""
    """Text that the reply is made to start with."""
    thinking: bool = False
    language: str | None = None
    """The language that answers should be in, for the degeneration check."""

    @model_validator(mode="before")
    @classmethod
    def _gather_templates(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = {"default": data}
        if not isinstance(data, Mapping) or "templates" in data:
            return data
        options = {key: value for key, value in data.items() if key in cls.model_fields}
        templates = {key: value for key, value in data.items() if key not in options}
        if not templates:
            raise ValueError("there is no template. Give one under `default`.")
        for domain, template in templates.items():
            if domain == "entity" and template is None:
                raise ValueError("put quotes around a template that starts with {entity}.")
            if "{entity}" not in str(template):
                hint = (
                    "" if domain == "default" else f" If {domain!r} is a setting: {nearest(domain, cls.model_fields)}"
                )
                raise ValueError(f"the template {template!r} has no {{entity}}.{hint}")
        return {"templates": templates, **options}

    def template(self, domain: str) -> str:
        return self.templates.get(domain) or self.templates["default"]

    def about(self, entity: str, domain: str) -> Prompt:
        return Prompt.about(
            entity,
            self.template(domain),
            system=self.system,
            chat=self.chat,
            prefill=self.prefill,
            thinking=self.thinking,
        )

    def about_each(self, entities: "pd.DataFrame") -> list[Prompt]:
        """One prompt for each row of an entity table."""
        return list(map(self.about, entities["entity"].tolist(), entities["domain"].tolist()))


class CaptureSettings(Settings):
    """One pass serves every experiment, so its readouts are chosen for the whole study."""

    mlp_site: Literal["down_input", "activation"] = "down_input"
    """Where IPR and entropy are read: the down projection's input, or the activation function's output."""
    logit_lens: bool = False
    effective_rank: bool = False
    attention_heads: bool = False

    @property
    def readouts(self) -> Readouts:
        return Readouts(mlp=self.mlp_site, lens=self.logit_lens, rank=self.effective_rank, heads=self.attention_heads)


class Study(Settings):
    entities: Several[TableSource] = ()
    models: Several[ModelSource] = Field(min_length=1)
    prompts: dict[str, PromptSettings] = Field(default_factory=dict)
    """By name. The first is the main one."""
    experiments: Several[ExperimentName] = Field(min_length=1)
    title: str | None = None
    dtype: Literal["auto", "bfloat16", "float32"] = "auto"
    protocol: Literal["corrected", "published"] = "corrected"
    seed: int = Field(0, ge=0, lt=2**32)
    judges: Judges = (Judge(id="gold"),)
    """The first gives the labels."""
    rubrics: Rubrics = Rubrics()
    refusal_markers: Markers = DEFAULT_MARKERS
    """Phrases, and names of built-in sets."""
    capture: CaptureSettings = CaptureSettings()
    statistics: Method = Method()
    compare_with: Publication | None = None
    """Published figures for the report to set beside the measured ones."""

    gradation: GradationSettings = GradationSettings()
    transfer: TransferSettings = TransferSettings()
    steering: SteeringSettings = SteeringSettings()
    behaviour: BehaviourSettings = BehaviourSettings()
    gating: GatingSettings = GatingSettings()
    latents: LatentsSettings = LatentsSettings()
    magnitude: MagnitudeSettings = MagnitudeSettings()

    @model_validator(mode="before")
    @classmethod
    def _apply_presets(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        data = _overlay({"statistics": {"seed": data.get("seed", 0)}}, data)
        return _overlay(PUBLISHED, data) if data.get("protocol") == "published" else data

    @field_validator("prompts", mode="before")
    @classmethod
    def _name_a_lone_prompt(cls, prompts: Any) -> Any:
        return {"main": prompts} if isinstance(prompts, str) else prompts

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        names = [model.name for model in self.models]
        for what, listed in {"models": names, "experiments": self.experiments}.items():
            if twice := [name for name in listed if listed.count(name) > 1]:
                raise ValueError(f"{what}: {twice[0]!r} is listed twice. Each needs a name of its own.")
        for name in self.experiments:
            scope = self.scope(name)
            if scope.needs_entities and not (self.entities and self.prompts):
                raise ValueError(f"{'prompts' if self.entities else 'entities'}: this is required.")
            _require_known(scope.models or (), names, f"{name}.models")
            _require_known(scope.prompts or (), self.prompts, f"{name}.prompts")
        return self

    def scope(self, experiment: str) -> Scope:
        settings: Scope = getattr(self, experiment)
        return settings


def _require_known(names: Iterable[str], choices: Iterable[str], place: str) -> None:
    choices = list(choices)
    for name in names:
        if name not in choices:
            raise ValueError(f"{place}: the study has no {name!r}. {nearest(name, choices)}")


def _overlay(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(given)
    for key, default in defaults.items():
        if given.get(key) is None:
            merged[key] = default
        elif isinstance(default, Mapping) and isinstance(given[key], Mapping):
            merged[key] = _overlay(default, given[key])
    return merged
