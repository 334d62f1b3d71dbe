"""Settings that users write in YAML, and one way to load them and explain mistakes."""

import difflib
import os
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from familiar.harness.errors import UserError

T = TypeVar("T")
S = TypeVar("S", bound=BaseModel)


class Settings(BaseModel):
    """Base of every block of settings: immutable, and unknown keys are refused."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {nearest(str(key), cls.model_fields)}")
        return {} if data is None else data  # a heading with nothing under it


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest valid spelling, or lists the choices if none is close."""
    spellings = {choice.casefold(): choice for choice in choices}
    if close := difflib.get_close_matches(word.casefold(), spellings, n=1):
        return f"Did you mean {spellings[close[0]]!r}?"
    return f"Choose from: {', '.join(spellings.values())}."


def beside_file(path: str, info: ValidationInfo) -> str:
    """Resolve a path against the folder of the file being loaded."""
    folder = (info.context or {}).get("folder", "")
    return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))


def shorthand(field: str) -> Any:
    """A model validator that reads a bare value as `{field: value}`. Assign it to a private class attribute."""

    def expand(cls: type, data: Any) -> Any:
        return {field: data} if isinstance(data, str | os.PathLike) else data

    method: Any = classmethod(expand)
    return model_validator(mode="before")(method)


def _path_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


FilePath = Annotated[str, BeforeValidator(_path_text), AfterValidator(beside_file)]

Several = Annotated[tuple[T, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])]
"""A list, or a single value in its place."""


class _Loader(yaml.SafeLoader):
    """Leaves every scalar but null as text for the schema to convert, so that a prompt named `no` or a revision
    `0123` is not read as a boolean or an octal number. Refuses a key given twice instead of keeping the last."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_settings(path: str | os.PathLike[str], schema: type[S]) -> S:
    """Read a YAML file into `schema`. Any mistake raises a UserError that gives its place."""
    path = Path(path)
    try:
        data = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(
            f"{path}, line {line}: {error.problem}. "
            "Use ordinary spaces, not tabs, and quote text that contains braces or colons."
        ) from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from error
    return validate(data, schema, origin=str(path), folder=path.parent)


def validate(data: Any, schema: type[S], *, origin: str, folder: Path = Path()) -> S:
    try:
        return schema.model_validate(data, context={"folder": folder})
    except ValidationError as error:
        faults = dict.fromkeys(_describe(fault) for fault in error.errors())
        raise UserError("\n".join(f"{origin}: {fault}" for fault in faults)) from None


def _describe(fault: Mapping[str, Any]) -> str:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
    if fault["type"] == "value_error":
        message = str(fault["ctx"]["error"])
    elif fault["type"] == "missing":
        message = "this is required."
    elif fault["type"] == "literal_error":
        choices = fault["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        message = f"{fault['input']!r} is not valid. {nearest(str(fault['input']), choices)}"
    elif fault["type"] == "model_type":
        message = f"expected `key: value` lines, not {fault['input']!r}."
    else:
        message = f"{fault['msg']}, not {fault['input']!r}."
    return f"{place}: {message}" if place else message
