"""Judging a run's stored answers, with another judge or with one that has not finished. No model is loaded."""

import logging
import shlex
from typing import Any

from familiar.harness.cluster import Resources
from familiar.harness.errors import UserError
from familiar.harness.items import Item
from familiar.harness.settings import validate
from familiar.harness.store import Folder, Store
from familiar.jobs.execute import costs_nothing, execute
from familiar.jobs.layout import Location
from familiar.jobs.manifest import Manifest
from familiar.jobs.results import Outcome
from familiar.judges import Judge, missing_key, why_no_labels

log = logging.getLogger(__name__)


def judge(out: Location, judge: str, *, resources: Resources | None = None, **settings: Any) -> Outcome:
    """Have `judge` grade the answers stored in `out`, and write the results again. Earlier verdicts stay.

    `judge` is an id such as `openai/gpt-5.2`, or the name of a judge that the run has, whose settings then hold
    except where `settings` (any field of `Judge`) change them. The labels still come from the study's first judge.
    """
    folder = Folder(out)
    manifest = Manifest.load(folder)
    chosen = _choose(manifest, Store(folder), judge, settings)
    _check(manifest, chosen)
    manifest = manifest.with_judge(chosen).without_idle_judges(folder, keep=chosen)
    manifest.save(folder)

    def allowed(item: Item) -> bool:
        return costs_nothing(item) or item.owner == chosen

    if chosen != manifest.label_judge and not why_no_labels(chosen):
        hint = f"familiar report {shlex.quote(str(folder))} --judge {shlex.quote(chosen.name)}"
        log.info("The labels still come from %s. Afterwards, `%s` takes this judge's.", manifest.label_judge.name, hint)
    return execute(folder, manifest, allowed, resources)


def _choose(manifest: Manifest, store: Store, wanted: str, settings: dict[str, Any]) -> Judge:
    """A judge that has given verdicts is never replaced by a different one: the newcomer gets a name of its own."""
    by_name = {judge.name: judge for judge in manifest.judges}
    with_id = [judge for judge in manifest.judges if judge.id == wanted]
    known = by_name.get(settings.get("name", "")) or by_name.get(wanted) or next(iter(with_id), None)
    if known and wanted not in (known.id, known.name):
        raise UserError(f"This run already has a judge named {known.name!r}, which is {known.id}. Choose another name.")

    if known and settings.get("tasks"):  # a further task takes none away
        added = validate({"id": known.id, "tasks": settings["tasks"]}, Judge, origin="the judge").tasks or ()
        settings = settings | {"tasks": list(dict.fromkeys([*(known.tasks or ["answers"]), *added]))}

    def build(base: Judge | None, **changes: Any) -> Judge:
        return validate((base.model_dump() if base else {"id": wanted}) | settings | changes, Judge, origin="the judge")

    judge = build(known)
    if same := next((other for other in manifest.judges if other.content_key == judge.content_key), None):
        return build(same, name=same.name)
    if known and judge.name == known.name and store.index(known.table):
        if "name" in settings:
            raise UserError(f"{known.name} has given verdicts under other settings. Choose another name for this one.")
        numbered = (f"{known.name}#{number}" for number in range(2, len(by_name) + 2))
        name = next(name for name in numbered if name not in by_name)
        log.warning("%s has given verdicts under other settings, and they stay. This judge is %s.", known.name, name)
        return build(known, name=name)
    return judge


def _check(manifest: Manifest, judge: Judge) -> None:
    if not {"behaviour", "gating", "steering", "magnitude"} & set(manifest.study.experiments):
        raise UserError("This run has no answers to judge. Add `behaviour` to the study's experiments, and run it.")
    if problem := missing_key(judge):
        raise UserError(problem)
    first = manifest.judges[0]
    if judge.name == first.name and why_no_labels(judge):
        raise UserError(f"{first.name} gives this run's labels, so it has to grade all the answers.")
