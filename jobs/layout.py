"""The files of a run folder, and the version of their format."""

import os
from typing import Any

from familiar.harness.errors import UserError
from familiar.harness.store import Folder

FORMAT = 1

MANIFEST = "manifest.json"
RUN = "run.json"
REPORT = "report.html"
WANTED = "wanted.parquet"
"""The items that the latest invocation has asked for. Only `status` reads it."""
FAILURES = "failures"
"""The store's table of failed tries."""

Location = str | os.PathLike[str]


def read_manifest(folder: Folder) -> dict[str, Any]:
    if not folder.exists(MANIFEST):
        raise UserError(
            f"{folder} is not a run folder: it has no {MANIFEST}. `familiar run STUDY --out DIR` makes one."
        )
    stored = folder.read_json(MANIFEST)
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int) or "study" not in stored:
        raise UserError(f"{folder}/{MANIFEST} belongs to another program. Choose another folder.")
    if stored["format"] > FORMAT:
        raise UserError(f"{folder} has format {stored['format']}, and this version reads {FORMAT}. Upgrade familiar.")
    return stored
