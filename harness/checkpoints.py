"""Which files a hub id or a folder stands for."""

import contextlib
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from familiar.harness.cache import cache_folder
from familiar.harness.errors import UserError
from familiar.harness.keys import digest
from familiar.harness.pins import Checkpoint

_SETTINGS = ("*.json", "*.jinja", "*.model", "*.tiktoken", "*.txt", "*.py")
_WEIGHTS = ("*.safetensors", "*model*.bin")  # in order of preference
_LARGE_BYTES = 64 << 20


def pin_checkpoint(source: str, revision: str | None = None, marker: str = "config.json") -> Checkpoint:
    """Fix a folder (an absolute path) by its content, or a hub id by its commit. It must hold the file `marker`."""
    if not os.path.isabs(source):
        return Checkpoint(source, _hub_commit(source, revision, marker))
    if not Path(source, marker).is_file():
        raise UserError(f"{source} has no {marker}." if os.path.isdir(source) else f"There is no folder {source}.")
    if not any(any(Path(source).glob(pattern)) for pattern in _WEIGHTS):
        raise UserError(f"{source} holds no weights.")
    return Checkpoint(source, _folder_digest(Path(source)), local=True)


def require_unchanged(checkpoint: Checkpoint) -> None:
    """Check that this machine sees the folder that was pinned, and not another one at the same path."""
    if checkpoint.local and _folder_digest(Path(checkpoint.source)) != checkpoint.revision:
        raise UserError(
            f"{checkpoint.source} is missing on {os.uname().nodename}, or is not what it was when the run began. "
            "Every node needs the same folder at that path."
        )


def download(checkpoint: Checkpoint, *, weights: bool = True) -> str:
    """The folder to load from, fetched into the hub's cache if need be. Without `weights`, only the small files.

    Given a hub id instead, transformers would ask the hub for each optional file, for minutes if it is unreachable.
    """
    if checkpoint.local:
        return checkpoint.source
    if not weights:
        return _snapshot(checkpoint)
    for pattern in _WEIGHTS:
        folder = _snapshot(checkpoint, pattern)
        if any(Path(folder).glob(pattern)):
            return folder
    raise UserError(f"{checkpoint.source} has no PyTorch weights on the hub, or none in the local cache.")


def _snapshot(checkpoint: Checkpoint, *weights: str) -> str:
    from huggingface_hub import is_offline_mode, snapshot_download, utils

    class _NoBar(utils.tqdm):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"disable": True})

    try:
        return snapshot_download(
            checkpoint.source,
            revision=checkpoint.revision,
            allow_patterns=[*_SETTINGS, *weights],
            ignore_patterns=["*/*", "consolidated*"],  # other runtimes' copies of the same weights
            tqdm_class=None if weights else _NoBar,
        )
    except OSError as error:
        # A cache that transformers filled lacks the files that it did not need.
        if is_offline_mode() and hasattr(error, "snapshot_path"):
            return str(error.snapshot_path)
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"Cannot download {checkpoint.source}: {cause}") from error


def _hub_commit(source: str, revision: str | None, marker: str) -> str:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(source, marker, revision=revision)).parents[marker.count("/")].name
    except errors.GatedRepoError as error:
        raise UserError(
            f"{source} is gated. Accept its terms at https://huggingface.co/{source}, then set HF_TOKEN."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise UserError(f"{source} has no revision {revision!r}.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UserError(
            f"{source} is neither a folder nor a model on the hub. Check its spelling; a private one needs HF_TOKEN."
        ) from error
    except errors.LocalEntryNotFoundError as error:
        raise UserError(
            f"{source} is not in the local cache, and the hub is unreachable or refuses it. Check its spelling and "
            "HF_TOKEN. For an offline machine, run `familiar fetch` first."
        ) from error
    except errors.EntryNotFoundError as error:
        raise UserError(f"{source} has no {marker} on the hub.") from error
    except OSError as error:
        raise UserError(f"The hub did not give {source}: {str(error).strip().splitlines()[0]}") from error


def _folder_digest(folder: Path) -> str:
    files = sorted({file for pattern in _SETTINGS + _WEIGHTS for file in folder.glob(pattern) if file.is_file()})
    with ThreadPoolExecutor(8) as threads:
        return digest([file.name for file in files], list(threads.map(_file_digest, files)))


def _file_digest(file: Path) -> str:
    """Hashing tens of gigabytes takes minutes, so a large file's hash is remembered until the file is touched."""
    stat = file.stat()
    identity = digest(str(file.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    memo = cache_folder() / "hashes" / identity
    if memo.is_file() and len(known := memo.read_text()) == 64:
        return known
    with file.open("rb") as stream:
        value = hashlib.file_digest(stream, "sha256").hexdigest()
    if stat.st_size > _LARGE_BYTES:
        with contextlib.suppress(OSError):  # a read-only home only costs time
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(value)
    return value
