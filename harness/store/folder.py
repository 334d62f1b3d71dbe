"""A run folder, on a local disk or behind any `pyarrow.fs` URI."""

import contextlib
import errno
import json
import os
import posixpath
import re
import uuid
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from familiar.harness.errors import UserError


class Folder:
    """Files by relative name. A file that is written appears whole or not at all."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        location = os.fspath(location)
        if "://" not in location:
            self.filesystem, self.root = fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(location))
        else:
            self.filesystem, self.root = _open_uri(location)
        self.local = isinstance(self.filesystem, fs.LocalFileSystem)

    def __str__(self) -> str:
        """The location without any credentials that its URI held."""
        return self.root if self.local else f"{self.filesystem.type_name}://{self.root}"

    def path(self, name: str) -> str:
        return posixpath.join(self.root, name)

    def exists(self, name: str) -> bool:
        return bool(self.filesystem.get_file_info(self.path(name)).type != fs.FileType.NotFound)

    def sizes(self, name: str, *, recursive: bool = False) -> dict[str, int]:
        """The size of each file in a subfolder, by its name there, sorted. Hidden files are left out."""
        base = self.path(name)
        found = self.filesystem.get_file_info(fs.FileSelector(base, allow_not_found=True, recursive=recursive))
        files = (info for info in found if info.is_file and not info.base_name.startswith("."))
        return dict(sorted((posixpath.relpath(info.path, base), info.size) for info in files))

    def open(self, name: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path(name))

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return bytes(file.read())

    def write(self, name: str, data: bytes) -> None:
        target = self.path(name)
        if not self.local:  # an object store publishes an object only once its upload is complete
            with self.filesystem.open_output_stream(target, compression=None) as stream:
                stream.write(data)
            return
        partial = Path(target).with_name(f".{uuid.uuid4().hex}.partial")
        try:
            partial.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(data)
            partial.replace(target)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise UserError(f"Cannot write to {self}: {error.strerror}.") from error
            raise
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except ValueError as error:
            raise UserError(f"{self}/{name} is damaged: {error}") from error

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n")

    def move(self, name: str, new_name: str) -> None:
        self.write(new_name, self.read(name))
        self.delete(name)

    def delete(self, name: str) -> None:
        if self.exists(name):
            self.filesystem.delete_file(self.path(name))


def _open_uri(uri: str) -> tuple[fs.FileSystem, str]:
    """Arrow's errors quote the URI, so they are not passed on as they are."""
    if re.match(r"\w+://[^/@]*:[^/@]*/.*@", uri):  # the secret's tail would be taken for the folder's name
        raise UserError("Cannot open the run folder: write each / in the URI's secret as %2F.")
    try:
        filesystem, root = fs.FileSystem.from_uri(uri)
        filesystem.get_file_info(root)
    except (pa.ArrowException, OSError) as error:
        bare = re.sub(r"(?<=://).*@", "", uri).partition("?")[0]
        raise UserError(f"Cannot open the run folder {bare}: {str(error).replace(uri, bare)}") from None
    return filesystem, root
