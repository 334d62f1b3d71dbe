"""The experiments. Each is a module named after it, which defines `EXPERIMENT` and has a field in the study."""

import importlib
from typing import Literal, get_args

from familiar.jobs.experiments.base import Experiment

ExperimentName = Literal["gradation", "transfer", "steering", "behaviour", "gating", "latents", "magnitude"]
NAMES: tuple[str, ...] = get_args(ExperimentName)
"""In the order of the report."""


def experiment(name: str) -> Experiment:
    found: Experiment = importlib.import_module(f"{__name__}.{name}").EXPERIMENT
    return found
