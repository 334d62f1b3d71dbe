"""The `familiar` command on a cluster's head node, where it joins that cluster.

    ray submit cluster.yaml jobs/submit.py -- run STUDY --out DIR
    ray job submit --working-dir . -- python -m familiar.jobs.submit run STUDY --out DIR

`ray submit` copies this file alone. The package comes from the cluster file's setup commands.
"""

import os
from pathlib import Path

from dotenv import load_dotenv

from familiar.jobs.cli import main

KEYS = Path("~/familiar-keys.env")
"""`NAME=value` lines. Only this process reads them, so they reach no worker, no job record and no log."""

if __name__ == "__main__":
    load_dotenv(KEYS.expanduser(), encoding="utf-8-sig", interpolate=False)
    os.environ.setdefault("RAY_ADDRESS", "auto")
    main()
