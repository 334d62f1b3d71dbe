"""Studies, and the operations on them. Each command of `familiar` is a function here, imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from familiar.harness.cluster import Resources
    from familiar.jobs.activations import load_activations
    from familiar.jobs.downloads import fetch
    from familiar.jobs.forecast import plan
    from familiar.jobs.inventory import status
    from familiar.jobs.operations import report, run
    from familiar.jobs.rejudge import judge
    from familiar.jobs.resolve import load_study
    from familiar.jobs.studies import init

__all__ = ["Resources", "fetch", "init", "judge", "load_activations", "load_study", "plan", "report", "run", "status"]

_HOMES = {
    "Resources": "harness.cluster",
    "fetch": "jobs.downloads",
    "init": "jobs.studies",
    "judge": "jobs.rejudge",
    "load_activations": "jobs.activations",
    "load_study": "jobs.resolve",
    "plan": "jobs.forecast",
    "report": "jobs.operations",
    "run": "jobs.operations",
    "status": "jobs.inventory",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"familiar.{_HOMES[name]}"), name)
