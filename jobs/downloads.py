"""Downloading what a study needs, for a compute node that is offline."""

from familiar.harness.checkpoints import download
from familiar.harness.errors import UserError
from familiar.harness.models import Pinboard
from familiar.harness.store import Folder
from familiar.jobs.experiments import experiment
from familiar.jobs.layout import Location
from familiar.jobs.resolve import StudyLike, load_study, previous_manifest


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
