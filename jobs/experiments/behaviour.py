"""Behaviour: sample answers about a subset of the entities, have them judged, and compare the judges."""

import logging
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from familiar.harness.errors import UserError
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Decoding
from familiar.jobs.experiments.base import Experiment, Result, Scope, Tables, together

if TYPE_CHECKING:
    from familiar.jobs.context import Context

log = logging.getLogger(__name__)


class BehaviourSettings(Scope):
    """Gating reads the same answers and labels. Only the main prompt is asked, unless `prompts` lists others."""

    per_decile: int = Field(6, ge=0)
    """Real entities asked about, from each decile of each domain."""
    fabricated: int = Field(20, ge=0)
    """Fabricated names asked about, from each domain."""
    samples: int = Field(5, ge=1, le=100)
    temperature: float = Field(0.7, ge=0)
    max_new_tokens: int = Field(64, ge=1)
    top_k: int = Field(0, ge=0)
    """0 is off."""
    top_p: float = Field(1.0, gt=0, le=1)
    labels: Literal["answered", "majority"] = "answered"
    """Whether an entity's label rests on its answered samples, or on a majority of all of them."""

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.temperature, self.max_new_tokens, self.top_k, self.top_p)


def check(context: "Context") -> None:
    from familiar.jobs.experiments.judging import eval_subset

    entities = eval_subset(context)
    if entities.empty:
        raise UserError("behaviour: no entity would be asked about. Raise `per_decile` or `fabricated`.")
    ungradable = (entities["kind"] == "real") & (entities["answers"] == "")
    if context.manifest.label_judge.offline and ungradable.any():
        log.warning(
            "%d of the entities asked about have no `answers`, so the gold judge can only tell whether they are "
            "refused. Add gold answers to the table, or name a language model under `judges`.",
            ungradable.sum(),
        )


async def measure(context: "Context", model: ModelPin) -> Result:
    import pandas as pd

    from familiar.analysis.behaviour.results import model_tables
    from familiar.jobs.experiments.judging import eval_subset, expect_answers, grade_by_all, sample_answers

    async def ask(prompt: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        answers = await sample_answers(context, model, entities, prompt)
        return answers.frame, await grade_by_all(context, answers)

    settings = context.study.behaviour
    entities = eval_subset(context)
    prompts = context.listed_prompts
    for prompt in prompts:
        expect_answers(context, entities, prompt)
    asked = await together(*map(ask, prompts))
    answers, verdicts = (pd.concat(parts, ignore_index=True) for parts in zip(*asked, strict=True))
    label_judge = context.manifest.label_judge.name
    return {
        "answers": answers,
        **await context.analyse(model_tables, verdicts, label_judge, settings.labels, context.method.seed),
    }


async def combine(context: "Context", tables: Tables) -> Tables:
    from familiar.analysis.behaviour.agreement import agreement_tables
    from familiar.jobs.experiments.judging import marker_readers

    rule, seed = context.study.behaviour.labels, context.method.seed
    found: Tables = await context.analyse(agreement_tables, tables["verdicts"], rule, marker_readers(context), seed)
    return found


def section(tables: Tables) -> Any:
    from familiar.analysis.behaviour.section import section

    return section(tables)


EXPERIMENT = Experiment(measure=measure, section=section, check=check, combine=combine)
