"""The `planted` study: a tiny model, trained on the spot, whose exposure to each entity is known exactly."""

import logging
import shutil
from pathlib import Path

from filelock import FileLock

from familiar.harness.cache import cache_folder
from familiar.harness.errors import UserError

RECIPE = 1
"""Goes up whenever the same seed would give another world or another model."""

_TEMPLATE = Path(__file__).with_name("study.yaml")

logger = logging.getLogger(__name__)


def prepare(seed: int = 0) -> Path:
    """The path of a study file that runs every experiment on the planted model. Trains the model on first use."""
    folder = cache_folder() / "planted" / f"recipe-{RECIPE}-seed-{seed}"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not (folder / "entities.csv").exists():
                _train_into(folder, seed)
            draft = folder / "study.partial"
            draft.write_bytes(_TEMPLATE.read_bytes() + b"\nseed: %d\n" % seed)
            return draft.replace(folder / "study.yaml")
    except OSError as error:
        raise UserError(f"Cannot keep the planted model in {folder}: {error.strerror}.") from error


def _train_into(folder: Path, seed: int) -> None:
    """The folder appears whole or not at all, so an interrupted training is simply done again."""
    from familiar.jobs.studies.planted.training import build

    logger.warning("Training the planted model, once, into %s. This takes up to a minute.", folder)
    draft = folder.with_suffix(".partial")
    for leftover in (draft, folder):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.mkdir()
    build(draft, seed)
    draft.replace(folder)
