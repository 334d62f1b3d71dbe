"""The built-in gates. To add one, write a function from `Evidence` to a `Detector` and list it in `GATES`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from familiar.analysis.gating import after, before
from familiar.analysis.gating.rows import anchors, training_rows
from familiar.harness.pins import ModelPin
from familiar.harness.store import Records
from familiar.jobs.experiments.base import Detector, together
from familiar.jobs.experiments.judging import Answers, cluster_answers

if TYPE_CHECKING:
    from familiar.jobs.context import Context

DISPERSION_FROM_DECILE = 9


@dataclass(frozen=True)
class Evidence:
    """What the gates may read. Both frames keep the index of `context.entities`, and have a `fabricated` column."""

    context: "Context"
    model: ModelPin
    train: pd.DataFrame
    evaluation: pd.DataFrame
    captures: Records
    """Of all of `context.entities`."""
    answers: Answers
    traces: Records
    """Of each evaluation row's first answer."""
    targets: pd.DataFrame
    answered_targets: pd.DataFrame
    """The same with refusals set aside, whatever the study's label rule. A threshold rests on these."""

    def captured(self, rows: pd.DataFrame) -> Records:
        return self.captures[rows.index]

    @property
    def prompt_pass(self) -> list[Records]:
        return [self.captured(self.evaluation)]

    @property
    def answer_and_pass(self) -> list[Records]:
        return [self.answers.records[:: self.answers.samples], self.traces]

    async def risk(self, function: Callable[..., dict[str, Any]], *args: Any) -> np.ndarray:
        """The `risk` that an analysis function gives for `args` and the study's statistical method."""
        return np.asarray((await self.context.analyse(function, *args, self.context.method))["risk"])


async def fitted_probe(evidence: Evidence) -> Any:
    trained, evaluated = evidence.captured(evidence.train), evidence.captured(evidence.evaluation)
    arguments = (_named(evidence.train), trained, evaluated, evidence.model.layers, evidence.context.method)
    return await evidence.context.analyse(before.calibrated_probe, *arguments)


async def probe(evidence: Evidence) -> Detector:
    return Detector((await fitted_probe(evidence))["risk"], evidence.prompt_pass)


async def dispersion(evidence: Evidence) -> Detector:
    entities, evaluation = evidence.context.entities, evidence.evaluation
    if evidence.context.method.selection == "in_sample":
        rows = anchors(entities, DISPERSION_FROM_DECILE)
    else:
        rows = training_rows(entities, evaluation, DISPERSION_FROM_DECILE)
    arguments = (_named(rows), evidence.captured(rows), evaluation["domain"], evidence.captured(evaluation))
    return Detector(await evidence.risk(before.dispersion, *arguments), evidence.prompt_pass)


async def first_token_entropy(evidence: Evidence) -> Detector:
    return Detector(evidence.captured(evidence.evaluation).array("first_token_entropy"), evidence.prompt_pass)


async def semantic_entropy(evidence: Evidence) -> Detector:
    found = await cluster_answers(evidence.context, evidence.answers)
    calls, seconds = found["calls"].mean(), found["seconds"].mean()
    return Detector(found["semantic_entropy"].to_numpy(), [evidence.answers.records], calls, seconds if calls else 0)


async def d2hscore(evidence: Evidence) -> Detector:
    risk = await evidence.risk(after.d2hscore, evidence.traces, evidence.evaluation["entity"])
    return Detector(risk, evidence.answer_and_pass)


async def trained_for_each_target(classifier: Callable[..., dict[str, Any]], evidence: Evidence) -> Detector:
    """Setting refusals aside changes the rows that are reported, and trains nothing again."""
    targets = evidence.targets.drop(columns="incorrect_answered", errors="ignore")
    names = evidence.evaluation["entity"]
    found = await together(*(evidence.risk(classifier, evidence.traces, names, targets[name]) for name in targets))
    risks = dict(zip(targets, found, strict=True))
    return Detector(risks | {"incorrect_answered": risks["incorrect"]}, evidence.answer_and_pass)


async def popularity(evidence: Evidence) -> Detector:
    """For real names only: that a name has no popularity is what being fabricated means."""
    risk = -np.log10(evidence.evaluation["popularity"].to_numpy() + 1)
    return Detector({"incorrect": risk, "incorrect_answered": risk})


async def ngram(evidence: Evidence) -> Detector:
    return Detector(await evidence.risk(before.spelling, _named(evidence.train), evidence.evaluation["entity"]))


async def ngram_cv(evidence: Evidence) -> Detector:
    """The recipe of Brzezinka (2026): cross-validated among the evaluation rows, so on fewer rows than the probe."""
    return Detector(await evidence.risk(before.spelling, _named(evidence.evaluation), evidence.evaluation["entity"]))


GATES: dict[str, Callable[[Evidence], Awaitable[Detector]]] = {
    "probe": probe,
    "dispersion": dispersion,
    "first_token_entropy": first_token_entropy,
    "semantic_entropy": semantic_entropy,
    "d2hscore": d2hscore,
    "eigentrack": partial(trained_for_each_target, after.eigentrack),
    "mind": partial(trained_for_each_target, after.mind),
    "popularity": popularity,
    "ngram": ngram,
    "ngram_cv": ngram_cv,
}


def _named(rows: pd.DataFrame) -> pd.DataFrame:
    """Only what an analysis reads, so that an edit of another column does not repeat it."""
    return rows[["domain", "entity", "fabricated"]]
