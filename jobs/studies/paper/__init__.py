"""The `paper` study: Brzezinka (2026), arXiv:2607.13568, on its own dataset.

The dataset is Grzegorz Brzezinka's, built from Wikidata and Wikimedia's page views, and released for research use.
"""

import hashlib
import os
from pathlib import Path

import requests

from familiar.harness.cache import cache_folder
from familiar.harness.errors import UserError
from familiar.harness.store import Folder
from familiar.jobs.studies import DatasetUnavailable

COMMIT = "ed8689827acb301e91f831fe05c37306d17cb187"
UPSTREAM = f"https://raw.githubusercontent.com/agentGreg/bielik-entity-familiarity/{COMMIT}/data"
VARIABLE = "FAMILIAR_PAPER_DATA"
"""Names a folder, or the address of a mirror, to take the files from in place of UPSTREAM."""
SHA256 = {
    "entities_athletes.csv": "d1190939aa9c08e2eb91c4808ca92756f17c49fd6a83ef040ada74ccb913b2c0",
    "entities_cities.csv": "0a94c3e0e7b48178fae0c0c50387a7153b880041f3f4bf9f197fdefd16002b49",
    "entities_writers.csv": "6d9580ba6e8820427a868e8c63ce461f03f4128ebac247de52d6cf12926bd741",
    "entities_musicians.csv": "46badb8dad92a831ac65696f9eb4d8a8ddc78b539e88961bef7ea97dfe73ff0a",
}


def prepare() -> Path:
    """The path of the study file, beside the dataset, which is fetched on first use."""
    folder = Folder(cache_folder() / "paper")
    source = os.environ.get(VARIABLE) or UPSTREAM
    try:
        study = _write_study(folder)
        for name, checksum in SHA256.items():
            if not folder.exists(name) or hashlib.sha256(folder.read(name)).hexdigest() != checksum:
                folder.write(name, _fetch(source, name, checksum))
    except OSError as error:
        raise UserError(f"Cannot keep the paper's dataset in {folder}: {error.strerror}.") from error
    return study


def _write_study(folder: Folder) -> Path:
    for name in ("study.yaml", "published.yaml"):
        folder.write(name, Path(__file__).with_name(name).read_bytes())
    return Path(folder.path("study.yaml"))


def _fetch(source: str, name: str, checksum: str) -> bytes:
    place = f"{source.rstrip('/')}/{name}"
    try:
        if "://" in source:
            reply = requests.get(place, timeout=30)
            reply.raise_for_status()
            data = reply.content
        else:
            data = Path(place).expanduser().read_bytes()
    except OSError as error:  # as are the errors of `requests`
        cause = f"status {reply.status_code}" if isinstance(error, requests.HTTPError) else error.strerror
        raise DatasetUnavailable(
            f"Cannot get the paper's dataset from {place}: {cause or 'no answer'}. Set {VARIABLE} to a folder that "
            f"holds {', '.join(SHA256)}.",
            stand_in=_sketch(),
        ) from error
    if hashlib.sha256(data).hexdigest() != checksum:
        raise UserError(
            f"{place} is not the paper's file: its SHA-256 is not {checksum}. To use other data, save a copy of "
            f"{cache_folder() / 'paper' / 'study.yaml'} and edit it."
        )
    return data


def _sketch() -> Path:
    """The study on numbered names, as many of each kind and decile as the dataset has."""
    folder = Folder(cache_folder() / "paper" / "sketch")
    for name in SHA256:
        domain = name.removeprefix("entities_").removesuffix(".csv")
        real = [f"Real {domain} {number},{domain},real,{number}" for number in range(300)]
        fabricated = [f"Made-up {domain} {number},{domain},fabricated," for number in range(60)]
        folder.write(name, "\n".join(["entity,domain,kind,popularity", *real, *fabricated]).encode())
    return _write_study(folder)
