"""Pure functions of stored values as work items: directions, statistics and figures."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from familiar.harness.items import Item
from familiar.harness.keys import digest
from familiar.harness.pins import ModelPin


class Call(NamedTuple):
    function: Callable[..., dict[str, Any]]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


def task_item(
    function: Callable[..., dict[str, Any]],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    version: int | None,
    model: ModelPin | None = None,
) -> Item:
    """With a `version`, the result outlives releases. Without, any change to the code computes it again."""
    stage = "analyse" if version is None else "derive"
    recipe = (_package_digest(), _file_digest(inspect.getfile(function))) if version is None else version
    key = digest(stage, recipe, function, args, kwargs)
    return Item(stage, f"{stage}/{function.__name__.strip('_')}", key, model, Call(function, args, kwargs))


@cache
def _package_digest() -> str:
    root = Path(__file__).parents[1]
    files = [file for package in ("harness", "judges", "analysis", "jobs") for file in (root / package).rglob("*")]
    kinds = {".py", ".html", ".css", ".mplstyle", ".yaml"}
    libraries = [metadata.version(name) for name in ("numpy", "pandas", "scikit-learn", "scipy")]
    return digest([_file_digest(str(file)) for file in sorted(files) if file.suffix in kinds], libraries)


@cache
def _file_digest(path: str) -> str:
    return digest(Path(path).read_bytes())
