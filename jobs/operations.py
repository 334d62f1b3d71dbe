"""Running a study, and writing its report again from what it has stored."""

import logging

from familiar.harness.cluster import Resources
from familiar.harness.errors import UserError
from familiar.harness.store import Folder
from familiar.jobs.execute import costs_nothing, dry_sweep, execute
from familiar.jobs.layout import Location
from familiar.jobs.manifest import Manifest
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
