"""Running a study, and working with what it has stored."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from familiar.harness.checkpoints import download
from familiar.harness.cluster import Resources
from familiar.harness.errors import UserError
from familiar.harness.items import model_item
from familiar.harness.models import Pinboard
from familiar.harness.rows import Capture, Point
from familiar.harness.settings import nearest
from familiar.harness.store import DamagedShardError, Folder, Store
from familiar.jobs.execute import costs_nothing, dry_sweep, execute
from familiar.jobs.experiments import experiment
from familiar.jobs.layout import Location
from familiar.jobs.manifest import Manifest
from familiar.jobs.planner import Planner
from familiar.jobs.resolve import StudyLike, load_study, previous_manifest, resolve
from familiar.jobs.results import Outcome
from familiar.judges import missing_key

log = logging.getLogger(__name__)


def run(study: StudyLike, out: Location, *, judging: bool = True, resources: Resources | None = None) -> Outcome:
    """Compute what the folder `out` lacks of `study`, then write its tables and report.

    Without `judging`, no judge is called, and a later run does the rest. A mistake in the study raises UserError
    before any model loads; trouble during the run is listed in the outcome's `problems`.
    """
    resources = resources or Resources()
    folder, settings = Folder(out), load_study(study)
    manifest = resolve(settings, folder, previous_manifest(folder), resources)
    if judging:
        _require_keys(folder, manifest)
    for name, reason in manifest.unreachable.items():
        log.warning("%s is left out. %s", name, reason)
    try:
        manifest.save(folder)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror or error}.") from error
    return execute(folder, manifest, lambda item: judging or not item.calls_judge, resources)


def _require_keys(folder: Folder, manifest: Manifest) -> None:
    """A key is needed only by a judge that has, or will have, something to do."""
    keyless = {judge: reason for judge in manifest.judges if (reason := missing_key(judge))}
    if not keyless:
        return
    sweep = dry_sweep(folder, manifest)
    asked = {item.owner_name for item in sweep.planner.uncached() if item.stage == "judge"}
    more_to_come = "judge" in sweep.still_to_name()
    if reasons := [reason for judge, reason in keyless.items() if more_to_come or judge.name in asked]:
        raise UserError(
            f"{' '.join(reasons)} Set it, or run the models now with --no-judge, and later run the same command "
            "without that flag."
        )


def report(out: Location, *, judge: str | None = None, resources: Resources | None = None) -> Outcome:
    """Write the tables and the report from the store alone, with the labels of `judge` if one is named."""
    folder = Folder(out)
    manifest = Manifest.load(folder).without_idle_judges(folder)
    return execute(folder, manifest.labelled_by(judge) if judge else manifest, costs_nothing, resources)


def fetch(study: StudyLike, out: Location | None = None) -> dict[str, str]:
    """Download what `study` needs into the hub's cache, and return each model's folder there.

    With `out`, the revisions are those that this run folder has pinned.
    """
    settings = load_study(study)
    previous = previous_manifest(Folder(out)) if out else None
    pinboard = previous.pinboard if previous else Pinboard()
    folders, faults = {}, []
    for source in settings.models:
        try:
            pin = pinboard.pin(source, "auto", lambda: "float32")  # the files are the same in any dtype
            folders[source.name] = download(pin.weights)
            if pin.adapter:
                download(pin.adapter)
        except (UserError, OSError) as error:
            faults.append(f"{source.name}: {error}")
    for name in settings.experiments:
        if fetch_more := experiment(name).fetch:
            fetch_more(settings)
    if faults:
        raise UserError("\n".join([f"Fetched {len(folders)} of {len(settings.models)} models.", *faults]))
    return folders


class Activations(NamedTuple):
    entities: pd.DataFrame
    """The rows of the entity table that were captured, in its order."""
    values: np.ndarray
    """float32 [entities, width]."""


def load_activations(
    out: Location, model: str, layer: int, point: Point = "prompt", *, prompt: str | None = None
) -> Activations:
    """The residual stream after `layer` (0 is the embedding), under the main prompt or the one named."""
    folder = Folder(out)
    manifest = Manifest.load(folder)
    pin, study, table = manifest.model(model), manifest.study, manifest.entities
    prompt = prompt or next(iter(study.prompts), "")
    if not 0 <= layer <= pin.layers:
        raise UserError(f"{pin.name} has layers 0 to {pin.layers}, not {layer}.")
    for what, given, choices in (("point", point, ("prompt", "entity")), ("prompt", prompt, study.prompts)):
        if given not in choices:
            raise UserError(f"There is no {what} {given!r}. {nearest(given, choices)}")
    readouts = study.capture.readouts
    items = [model_item(pin, Capture(text, readouts)) for text in study.prompts[prompt].about_each(table)]
    records = Planner(Store(folder)).records(items)
    present = records.present
    if not present.any():
        raise UserError(f"{folder} holds no activations of {pin.name} under the prompt {prompt!r}.")
    if not present.all():
        log.warning("Only %d of the %d entities have been captured under %r.", present.sum(), len(table), prompt)
    try:
        return Activations(table[present].reset_index(drop=True), records[present].residual(layer, point))
    except DamagedShardError as error:
        raise UserError(f"{folder}/{error} is damaged. Delete it, and `familiar run` computes it again.") from error
