"""Finding a published SAE for each layer, on the hub or in a folder, and fixing it by its content."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Self

from pydantic import Field, model_validator

from familiar.harness.errors import UserError
from familiar.harness.keys import digest
from familiar.harness.sae.autoencoder import Sae
from familiar.harness.sae.formats import FORMATS, layer_read, read_config, read_sae
from familiar.harness.settings import FilePath, Settings

CANONICAL_L0 = 100
"""Of Gemma Scope's SAEs for one layer and width, the one nearest this sparsity is taken."""


class SaeSource(Settings):
    """Where a model's SAEs are: `repo` or `path`."""

    repo: str | None = None
    """A hub id."""
    revision: str | None = None
    path: FilePath | None = None
    """A folder."""
    folders: str = "*"
    """A pattern for the subfolders to use, such as `layer_*/width_16k/*`."""
    layer: int | None = Field(default=None, ge=1)
    """The layer that the SAE reads, needed only where neither its description nor its folder's name says."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.repo is None) == (self.path is None):
            raise ValueError("give either `repo`, a hub id, or `path`, a folder.")
        if self.path and self.revision:
            raise ValueError("`revision` belongs to a `repo`. A folder is pinned by its content.")
        return self


@dataclass(frozen=True)
class SaeFile:
    """One layer's SAE, fixed so that it always gives the same numbers."""

    layer: int
    source: str
    """A hub id, or an absolute path."""
    weights: str
    """The file, within `source`."""
    config: str
    """Likewise, or empty."""
    revision: str
    """The hub commit, or the hash of the two files."""
    local: bool

    @property
    def content_key(self) -> str:
        return self.revision if self.local else digest(self.revision, self.weights)

    def fetch(self) -> tuple[Path, Path | None]:
        """The weights and the description on this machine, downloaded if need be."""
        commit = None if self.local else self.revision
        weights = _file(self.source, commit, self.weights)
        return weights, _file(self.source, commit, self.config) if self.config else None

    def load(self, width: int) -> Sae:
        """`width` is that of the model which it is to read."""
        weights, config = self.fetch()
        if self.local and _hash_files(weights, config) != self.revision:
            raise UserError(f"The SAE {weights} has changed since the run began. Run the study again.")
        sae = read_sae(weights, config)
        if sae.width != width:
            raise UserError(f"The SAE {weights} reads {sae.width} values, but the model's width is {width}.")
        return sae


def locate(source: SaeSource, layers: Collection[int] | None = None) -> list[SaeFile]:
    """One SAE for each of `layers`, or for every layer that has one, in order. No weights are downloaded."""
    place = source.path or source.repo or ""
    commit, names = _listing(source)
    candidates: dict[int, list[tuple[str, str]]] = {}
    reason = f"no subfolder that matches {source.folders!r} holds any of {', '.join(FORMATS)}"
    for weights in map(PurePosixPath, sorted(names)):
        if weights.name not in FORMATS or not fnmatchcase(str(weights.parent), source.folders.strip("/")):
            continue
        config = str(weights.parent / name) if (name := FORMATS[weights.name].config) else ""
        if config and config not in names:
            raise UserError(f"The SAE {place}/{weights} has no {name} beside it.")
        description = read_config(_file(place, commit, config) if config else None)
        # The source's own name counts: Gemma Scope's MLP and residual SAEs differ in nothing else.
        try:
            layer = layer_read(str(Path(place).name / weights.parent), description)
        except ValueError as error:
            reason = str(error)
            continue
        candidates.setdefault(_agreed(layer, source.layer, f"{place}/{weights}"), []).append((str(weights), config))
    if not candidates:
        raise UserError(f"{place} has no SAE to use: {reason}.")
    if absent := sorted(set(layers or ()) - set(candidates)):
        raise UserError(
            f"{place} has no SAE for layer {absent[0]}, only for {', '.join(map(str, sorted(candidates)))}. "
            "Layers count from 1 here, so a folder `layer_12` or `layers.12` is layer 13."
        )
    files = []
    for layer in sorted(set(layers or candidates)):
        chosen, config = _canonical(candidates[layer], f"{place} has several SAEs for layer {layer}")
        revision = commit or _hash_files(Path(place, chosen), Path(place, config) if config else None)
        files.append(SaeFile(layer, place, chosen, config, revision, local=commit is None))
    return files


def _agreed(found: int | None, stated: int | None, name: str) -> int:
    if found is None:
        if stated is None:
            raise UserError(f"Nothing says which layer the SAE {name} reads. Give it as the SAE's `layer` setting.")
        return stated
    if stated not in (None, found):
        raise UserError(f"The SAE {name} reads layer {found} (blocks count from 1 here), not {stated}. Remove `layer`.")
    return found


def _canonical(candidates: list[tuple[str, str]], complaint: str) -> tuple[str, str]:
    sparsity = re.compile(r"average_l0_(\d+)")
    if len({sparsity.sub("", weights) for weights, _ in candidates}) > 1:
        examples = " and ".join(os.path.dirname(candidates[index][0]) for index in (0, -1))
        raise UserError(f"{complaint}, such as {examples}. Narrow the choice with the `folders` pattern.")
    return min(candidates, key=lambda pair: [abs(int(l0) - CANONICAL_L0) for l0 in sparsity.findall(pair[0])])


def _listing(source: SaeSource) -> tuple[str | None, set[str]]:
    """The commit, if it is on the hub, and the names of its files."""
    if source.path:
        if not os.path.isdir(source.path):
            raise UserError(f"The SAE folder {source.path} does not exist.")
        walk = os.walk(source.path, followlinks=True)
        return None, {
            Path(folder, name).relative_to(source.path).as_posix() for folder, _, names in walk for name in names
        }
    import huggingface_hub

    with _hub_errors(str(source.repo)):
        info = huggingface_hub.model_info(str(source.repo), revision=source.revision)
    return info.sha, {sibling.rfilename for sibling in info.siblings or ()}


def _file(source: str, commit: str | None, name: str) -> Path:
    if commit is None:
        return Path(source, name)
    import huggingface_hub

    with _hub_errors(source):
        return Path(huggingface_hub.hf_hub_download(source, name, revision=commit))


@contextmanager
def _hub_errors(repo: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's errors and its HTTP client's share no other base
        raise UserError(
            f"Cannot get the SAEs {repo} from the hub: {str(error).strip().splitlines()[0]} "
            "On a machine without access, download them elsewhere and give the folder as `path`."
        ) from error


def _hash_files(*paths: Path | None) -> str:
    hashes = []
    for path in filter(None, paths):
        try:
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}. Every node needs the SAE's folder.") from None
    return digest(hashes)
