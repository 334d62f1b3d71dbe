"""Gating: compare detectors of unfamiliar names and wrong answers, and leave a gate that can be deployed."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from familiar.harness.errors import UserError
from familiar.harness.pins import ModelPin
from familiar.harness.settings import Several, nearest
from familiar.jobs.experiments.base import Experiment, Result, Scope, Tables

if TYPE_CHECKING:
    from familiar.jobs.context import Context

GateTarget = Literal["incorrect_all", "incorrect", "fabricated"]


class GatingSettings(Scope):
    """The evaluated entities, their answers and their labels follow `behaviour`. Only the first prompt is asked."""

    without: Several[str] = ()
    """Built-in gates to leave out, such as `semantic_entropy`, which takes a judge call for each entity."""
    target: GateTarget | None = None
    """What the threshold counts as an error. By default `incorrect_all`, or `fabricated` if no answer is graded."""
    max_error: float = Field(default=0.1, gt=0, lt=1)
    """The error rate that you accept among the names that the gate lets through."""
    confidence: float = Field(default=0.95, gt=0, lt=1)
    """Of the threshold's guarantee."""


def check(context: "Context") -> None:
    from familiar.jobs.experiments import behaviour
    from familiar.jobs.experiments.gating.detectors import GATES

    optional = [name for name in GATES if name != "probe"]
    for name in context.study.gating.without:
        if name not in optional:
            raise UserError(f"gating.without: {name!r} is not a gate that can be left out. {nearest(name, optional)}")
    if context.entities["kind"].nunique() < 2:
        raise UserError(
            "gating: the probe is trained on real against fabricated names, and the table has one kind only. "
            "`fabricate: 60` beside the table's `path` generates fabricated ones."
        )
    behaviour.check(context)


async def measure(context: "Context", model: ModelPin) -> Result:
    from familiar.jobs.experiments.gating.steps import measure

    return await measure(context, model)


def section(tables: Tables) -> Any:
    from familiar.analysis.gating.section import section

    return section(tables)


EXPERIMENT = Experiment(measure=measure, section=section, check=check)
