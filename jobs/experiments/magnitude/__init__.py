"""Magnitude: K and E against first-token entropy, on matched triplets and on question sets."""

from familiar.jobs.experiments.base import Experiment


def __getattr__(name: str) -> Experiment:
    """The study imports this package for its settings, and must not load the statistics with them."""
    if name != "EXPERIMENT":
        raise AttributeError(name)
    from familiar.jobs.experiments.magnitude.steps import EXPERIMENT

    return EXPERIMENT
