"""How a study differs from the one that its folder last ran, and what each difference costs."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from familiar.jobs.manifest import Manifest

_CONSEQUENCES = {
    "prompts": "the prompt is part of every item that uses it, so those are captured, answered and judged anew",
    "capture": "one pass yields every readout, so all captures are made anew",
    "seed": "samples are drawn and judged anew, and folds, subsets and directions move; captures stay",
    "statistics": "the analysis is redone, and a direction or subset that moves brings new answers",
    "judges": "verdicts of an unchanged judge stay; a new model or endpoint judges the stored answers anew",
    "rubrics": "the stored answers are judged anew",
    "refusal_markers": "refusals are counted anew, and a refusal direction that moves brings new steered answers",
    "experiments": "items that experiments share are not computed again",
    "protocol": "it sets the other settings listed here",
    "title": "only the report changes",
    "compare_with": "only the report changes",
}
_OTHERWISE = "only the items that use it, and what depends on them, are computed"
_SHOWN_CHARACTERS = 80


def describe_changes(before: Manifest, after: Manifest) -> list[str]:
    changes = [*_entity_changes(before.entities, after.entities), *_model_changes(before, after)]
    old, new = (manifest.study.model_dump(mode="json") for manifest in (before, after))
    for key in new:
        if key not in ("entities", "models", "dtype"):  # they count only through what they resolve to
            differences = "; ".join(_differences(key, old[key], new[key]))
            changes += [f"{differences}: {_CONSEQUENCES.get(key, _OTHERWISE)}."] if differences else []
    for name, frame in after.inputs.items():
        if name in before.inputs and not frame.equals(before.inputs[name]):
            changes.append(f"The input {name} has changed: {_OTHERWISE}.")
    return changes


def _entity_changes(before: pd.DataFrame, after: pd.DataFrame) -> Iterator[str]:
    if before.empty or after.empty:
        return
    old, new = (table.set_index(["domain", "entity"]) for table in (before, after))
    refit = "Probes and directions are fitted anew, and a direction or subset that moves brings new answers."
    if added := len(new.index.difference(old.index)):
        yield f"{_entities(added)} added: each is captured once for each model and prompt. {refit}"
    if removed := len(old.index.difference(new.index)):
        yield f"{_entities(removed)} removed: their items stay in the store, unread. {refit}"
    kept = old.index.intersection(new.index)
    for column in new.columns.intersection(old.columns):
        was, now = old.loc[kept, column], new.loc[kept, column]
        if edited := int((~(was.eq(now) | (was.isna() & now.isna()))).sum()):
            effect = "Their answers are judged anew." if column == "answers" else refit
            yield f"`{column}` differs for {_entities(edited)}: their captures stay. {effect}"


def _entities(count: int) -> str:
    return "1 entity" if count == 1 else f"{count:,} entities"


def _model_changes(before: Manifest, after: Manifest) -> Iterator[str]:
    known = {pin.content_key for pin in before.models.values()}
    for name, pin in after.models.items():
        if pin.content_key in known or name in after.unreachable:
            continue
        if name not in before.models:
            yield f"{name} is added: the other models' items stay."
        else:
            what = f"dtype is now {pin.dtype}" if pin.dtype != before.models[name].dtype else "files have changed"
            yield f"{name}'s {what}: that is part of every one of its items, so all are computed anew."
    if gone := [name for name in before.models if name not in after.models]:
        yield f"No longer listed: {', '.join(gone)}. Nothing is deleted."


def _differences(place: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, list) and isinstance(new, list) and all(isinstance(part, Mapping) for part in old + new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from _differences(f"{place}.{key}", old.get(key), new.get(key))
    elif old != new:
        brief = len(repr(old)) + len(repr(new)) <= 2 * _SHOWN_CHARACTERS
        yield f"`{place}` was {old!r} and is {new!r}" if brief else f"`{place}` has changed"
