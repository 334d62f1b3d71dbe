"""Steering: add a direction to the residual stream, and count refusals at each dose."""

from typing import TYPE_CHECKING, Any

from familiar.harness.pins import ModelPin
from familiar.jobs.experiments.base import Experiment, Result, Tables
from familiar.jobs.experiments.steering.settings import SteeringSettings

if TYPE_CHECKING:
    from familiar.jobs.context import Context
    from familiar.jobs.study import Study

__all__ = ["EXPERIMENT", "SteeringSettings"]


def inputs(study: "Study") -> Tables:
    from familiar.jobs.experiments.steering.files import read_direction

    return {f"steering/{name}": read_direction(name, source) for name, source in study.steering.directions.items()}


def check(context: "Context") -> None:
    from familiar.jobs.experiments.steering import sweep

    sweep.check(context)


async def measure(context: "Context", model: ModelPin) -> Result:
    from familiar.jobs.experiments.steering import sweep

    return await sweep.measure(context, model)


def section(tables: Tables) -> Any:
    from familiar.analysis.steering.section import section

    return section(tables)


EXPERIMENT = Experiment(measure=measure, section=section, check=check, inputs=inputs)
