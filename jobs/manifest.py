"""A study as resolved: everything that a resume or an analysis needs, without the user's files or the hub."""

import dataclasses
import io
import logging
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from familiar.harness.errors import UserError
from familiar.harness.keys import digest
from familiar.harness.models import Pinboard
from familiar.harness.pins import ModelPin
from familiar.harness.settings import nearest, validate
from familiar.harness.store import Folder
from familiar.jobs.layout import FORMAT, MANIFEST, read_manifest
from familiar.jobs.study import Study
from familiar.judges import Judge, why_no_labels
from familiar.judges.batches import intents_folder

log = logging.getLogger(__name__)

_PINS = TypeAdapter(dict[str, ModelPin])
_PINBOARD = TypeAdapter(Pinboard)


@dataclass(frozen=True)
class Manifest:
    study: Study
    models: dict[str, ModelPin]
    """By name, in the study's order."""
    entities: pd.DataFrame
    inputs: dict[str, pd.DataFrame] = field(default_factory=dict)
    """What experiments have read from the user's other files."""
    unreachable: dict[str, str] = field(default_factory=dict)
    """The study's models that could not be pinned, and why."""
    pinboard: Pinboard = field(default_factory=Pinboard)
    added_judges: tuple[Judge, ...] = ()
    """Those of `familiar judge`. Later runs keep them."""
    labels_from: str | None = None
    """The judge chosen for one report, in place of the study's first. It is not saved."""

    @property
    def judges(self) -> tuple[Judge, ...]:
        return tuple({judge.name: judge for judge in (*self.study.judges, *self.added_judges)}.values())

    @property
    def label_judge(self) -> Judge:
        return next((judge for judge in self.judges if judge.name == self.labels_from), self.judges[0])

    def with_judge(self, judge: Judge) -> "Manifest":
        """Add a judge, or replace the one of the same name."""
        added = {other.name: other for other in (*self.added_judges, judge)}
        return dataclasses.replace(self, added_judges=tuple(added.values()))

    def without_idle_judges(self, folder: Folder, keep: Judge | None = None) -> "Manifest":
        """Leave out added judges that have no verdict and no batch, or one mistyped id would fail every later run."""
        kept = []
        for judge in self.added_judges:
            if judge == keep or folder.sizes(f"store/{judge.table}") or folder.sizes(intents_folder(judge)):
                kept.append(judge)
            else:
                log.warning("%s, as `familiar judge` set it up, gave no verdict, and is left out.", judge.name)
        return dataclasses.replace(self, added_judges=tuple(kept))

    def labelled_by(self, name: str) -> "Manifest":
        found = [judge for judge in self.judges if judge.name == name] or [j for j in self.judges if j.id == name]
        if len(found) != 1:
            hint = nearest(name, [judge.name for judge in self.judges])
            raise UserError(f"This run has no judge named {name!r}. {hint} `familiar judge` adds one.")
        if reason := why_no_labels(found[0]):
            raise UserError(reason)
        return dataclasses.replace(self, labels_from=found[0].name)

    def model(self, name: str) -> ModelPin:
        """By its name, or by its id where only one model has it."""
        by_id = [pin for pin in self.models.values() if pin.weights.source == name]
        if name not in self.models and len(by_id) != 1:
            raise UserError(f"This run has no model {name!r}. {nearest(name, self.models)}")
        return self.models.get(name) or by_id[0]

    def save(self, folder: Folder) -> None:
        stored = {
            "format": FORMAT,
            "study": self.study.model_dump(mode="json"),
            "models": _PINS.dump_python(self.models, mode="json"),
            "entities": _save_frame(folder, self.entities),
            "inputs": {name: _save_frame(folder, frame) for name, frame in self.inputs.items()},
            "unreachable": self.unreachable,
            "pinboard": _PINBOARD.dump_python(self.pinboard, mode="json"),
            "added_judges": [judge.model_dump(mode="json") for judge in self.added_judges],
        }
        folder.write_json(MANIFEST, stored)

    @classmethod
    def load(cls, folder: Folder, *, lenient: bool = False) -> "Manifest":
        """With `lenient`, a table that cannot be read is left out: the caller is about to read its source again."""
        stored = read_manifest(folder)
        origin = f"{folder}/{MANIFEST}"
        inputs = {name: _load_frame(folder, path, lenient) for name, path in stored["inputs"].items()}
        entities = _load_frame(folder, stored["entities"], lenient)
        return cls(
            study=validate(stored["study"], Study, origin=origin),
            models=_PINS.validate_python(stored["models"]),
            entities=pd.DataFrame() if entities is None else entities,
            inputs={name: frame for name, frame in inputs.items() if frame is not None},
            unreachable=stored["unreachable"],
            pinboard=_PINBOARD.validate_python(stored["pinboard"]),
            added_judges=tuple(validate(judge, Judge, origin=origin) for judge in stored["added_judges"]),
        )


def _save_frame(folder: Folder, frame: pd.DataFrame) -> str:
    """Named by content, so that a manifest which is still in use never sees its table change."""
    data = frame.to_parquet(index=False, write_page_checksum=True)
    name = f"inputs/{digest(data)}.parquet"
    if not folder.exists(name) or folder.read(name) != data:
        folder.write(name, data)
    return name


def _load_frame(folder: Folder, name: str, lenient: bool) -> Any:
    try:
        return pq.read_table(io.BytesIO(folder.read(name)), page_checksum_verification=True).to_pandas()
    except (OSError, pa.ArrowInvalid) as error:
        if lenient:
            return None
        raise UserError(f"{folder}/{name} is missing or damaged. `familiar run` writes it again.") from error
