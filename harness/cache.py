"""Where this user's downloads, prepared studies and remembered hashes are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "familiar"
