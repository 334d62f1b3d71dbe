"""Rubrics: what a judge is told. They are data, and a study can replace each one."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from familiar.harness.settings import Settings, Several, beside_file, load_settings, nearest

Task = Literal["answers", "clustering", "audit"]

_BUILT_IN: dict[str, tuple[str, ...]] = {
    "answers": ("three_way", "strict"),
    "clustering": ("clustering",),
    "audit": ("audit",),
}
"""By task, the default first."""
_NEEDED_VERDICTS = {"answers": {"correct", "incorrect"}, "clustering": set(), "audit": {"answer", "refusal"}}


class Rubric(Settings):
    instructions: str = Field(min_length=1)
    """How to decide. The layout of the case and of the reply is appended, so it needs no mention."""
    verdicts: Several[str] = ()
    """What the judge may reply; by default, the same as under the task's built-in rubric."""


def built_in(name: str) -> Rubric:
    return load_settings(Path(__file__).with_name("rubrics") / f"{name}.yaml", Rubric)


class Rubrics(Settings):
    """Each is the name of a built-in rubric, the path of a YAML file, or the rubric itself."""

    answers: Rubric = built_in("three_way")
    clustering: Rubric = built_in("clustering")
    audit: Rubric = built_in("audit")

    @field_validator("*", mode="before")
    @classmethod
    def _read(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str):
            return value
        names = _BUILT_IN[str(info.field_name)]
        if value in names:
            return built_in(value)
        if value.lower().endswith((".yaml", ".yml")):
            return load_settings(beside_file(value, info), Rubric)
        raise ValueError(
            f"{value[:40]!r} is neither a built-in rubric nor a .yaml file. {nearest(value, names)} "
            "Text of your own goes under `instructions`."
        )

    @field_validator("*")
    @classmethod
    def _check_verdicts(cls, rubric: Rubric, info: ValidationInfo) -> Rubric:
        task = str(info.field_name)
        possible = cls.model_fields[task].default.verdicts
        verdicts = set(rubric.verdicts or possible)
        if unknown := sorted(verdicts - set(possible)):
            hint = nearest(unknown[0], possible) if possible else "Clustering has none."
            raise ValueError(f"no analysis reads the verdict {unknown[0]!r}. {hint}")
        if absent := sorted(_NEEDED_VERDICTS[task] - verdicts):
            raise ValueError(f"the verdicts must include {absent[0]!r}.")
        return Rubric(instructions=rubric.instructions, verdicts=tuple(name for name in possible if name in verdicts))
