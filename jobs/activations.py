"""A run's captured activations as arrays, for a notebook."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from familiar.harness.errors import UserError
from familiar.harness.items import model_item
from familiar.harness.rows import Capture, Point
from familiar.harness.settings import nearest
from familiar.harness.store import DamagedShardError, Folder, Store
from familiar.jobs.layout import Location
from familiar.jobs.manifest import Manifest
from familiar.jobs.planner import Planner

log = logging.getLogger(__name__)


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
