"""Latents: find the SAE latents that fire on known and on unknown entities, and test what they do."""

from familiar.jobs.experiments.base import Experiment


def __getattr__(name: str) -> Experiment:
    """The study imports this package for its settings, and must not load the statistics with them."""
    if name != "EXPERIMENT":
        raise AttributeError(name)
    from familiar.jobs.experiments.latents.steps import EXPERIMENT

    return EXPERIMENT
