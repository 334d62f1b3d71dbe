"""Steps that several experiments share: sampling answers, and having them graded, clustered or audited.

Each can be awaited by itself. Experiments that ask for the same answers or verdicts share the work.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from familiar.analysis.behaviour.labels import entity_labels, never_started, semantic_entropy, settle_verdicts
from familiar.analysis.behaviour.subsets import evaluation_subset, stratified_share
from familiar.harness.items import Item
from familiar.harness.keys import digest
from familiar.harness.pins import ModelPin
from familiar.harness.refusals import refusals
from familiar.harness.rows import Generate, Prompt
from familiar.harness.store import Records
from familiar.jobs.experiments.base import together
from familiar.judges import Case, Judge, judge_for, judge_item, why_no_labels

if TYPE_CHECKING:
    from familiar.jobs.context import Context

_OPTIONAL_COLUMNS = {"entity": "", "kind": "real", "gold": "", "cut_off": False}
_CALL_COLUMNS = ("input_tokens", "output_tokens", "seconds")


@dataclass(frozen=True)
class Answers:
    """Sample `s` of the `i`-th entity is at position `i * samples + s` of both `frame` and `records`."""

    frame: pd.DataFrame
    """prompt, domain, entity, kind, decile, question, gold, sample, answer, cut_off, marker."""
    records: Records
    samples: int


def eval_subset(context: "Context") -> pd.DataFrame:
    """The rows of `context.entities`, with their index, that every model is asked about."""
    settings, identity = context.study.behaviour, ["domain", "entity"]
    # Drawn from the whole table: under `file_order`, a domain's draw depends on the domains before it.
    drawn = evaluation_subset(
        context.manifest.entities, context.method, per_decile=settings.per_decile, fabricated=settings.fabricated
    )
    rows = context.entities
    return rows[pd.MultiIndex.from_frame(rows[identity]).isin(pd.MultiIndex.from_frame(drawn[identity]))]


def expect_answers(
    context: "Context", entities: pd.DataFrame, prompt: str | None = None, *, clustered: bool = False
) -> None:
    """Tell `plan` the most that sampling and grading these entities' answers, under one prompt, can take."""
    samples = context.study.behaviour.samples
    seen = sum(int(_seen_by(context, judge, entities).sum()) for judge in _graders(context))
    work = digest("answers", prompt or context.prompt_names[0], entities[["domain", "entity"]])
    context.expect(work, generate=len(entities) * samples, judge=seen * samples)
    context.expect(judge=clustered * len(entities))


def expect_grades(context: "Context", answers: int) -> None:
    """Tell `plan` the most that `grade_answers` can take for this many answers."""
    context.expect(judge=answers * len(_label_capable(context)))


async def sample_answers(
    context: "Context", model: ModelPin, entities: pd.DataFrame, prompt: str | None = None
) -> Answers:
    """The unsteered samples for each row. The study's judges start on them shard by shard, as they arrive."""
    settings = context.study.behaviour
    prompts = context.prompts(entities, prompt)
    rows = [
        Generate(text, settings.decoding, seed=context.study.seed, sample=sample)
        for text in prompts
        for sample in range(settings.samples)
    ]
    asked = entities[["domain", "entity", "kind", "decile"]].assign(
        question=[question_of(text) for text in prompts], gold=entities["answers"]
    )
    repeated = np.repeat(np.arange(len(entities)), settings.samples)
    frame = asked.iloc[repeated].reset_index(drop=True).assign(sample=[row.sample for row in rows])
    frame.insert(0, "prompt", prompt or context.prompt_names[0])
    seen = {judge: _seen_by(context, judge, entities)[repeated] for judge in _graders(context) if not judge.offline}
    async for positions, arrived in context.stream(model, rows):
        for judge, mask in seen.items():
            shard = frame.iloc[positions].assign(answer=arrived.column("answer"), cut_off=arrived.column("cut_off"))
            context.start(_grading_items(context, judge, shard[mask[positions] & _needs_call(context, judge, shard)]))
    records = await context.run(model, rows)
    frame[["answer", "cut_off"]] = records.frame("answer", "cut_off")
    frame["marker"] = refusals(frame["answer"], context.study.refusal_markers)
    return Answers(frame, records, settings.samples)


def question_of(prompt: Prompt) -> str:
    """What a judge is shown as the question: all that the answer follows, but for the system message."""
    return f"{prompt.text}\n{prompt.prefill}" if prompt.prefill else prompt.text


async def grade_answers(context: "Context", answers: pd.DataFrame) -> pd.DataFrame:
    """`answers` with the label `judge`, its `verdict` (null if unscored), `refused`, `marker`, `gradable` and `reply`.

    It needs the columns `question` and `answer`, and uses `entity`, `kind`, `cut_off` and `gold` (strings separated by
    `|`) where they are present. Every judge that a report could take its labels from grades them too.
    """
    judges = _label_capable(context)
    graded = await together(*(_grade(context, answers, judge) for judge in judges))
    return graded[judges.index(context.manifest.label_judge)]


async def _grade(context: "Context", answers: pd.DataFrame, judge: Judge) -> pd.DataFrame:
    """The label judge's verdicts are required. Another's are null where this invocation cannot have them."""
    answers = answers.assign(
        **{name: answers.get(name, default) for name, default in _OPTIONAL_COLUMNS.items()},
        marker=refusals(answers["answer"], context.study.refusal_markers),
    )
    sent = _needs_call(context, judge, answers)
    items = _grading_items(context, judge, answers[sent])
    records = await context.need(items, optional=judge != context.manifest.label_judge)
    replies = records.frame("verdict", "reply").assign(replied=records.present).set_axis(np.flatnonzero(sent))
    replies = replies.reindex(range(len(answers))).set_axis(answers.index)
    graded = answers.assign(
        judge=judge.name,
        verdict=replies["verdict"],
        replied=replies["replied"].eq(True),
        gradable=(not judge.offline) | (answers["gold"] != "") | (answers["kind"] == "fabricated"),
        reply=replies["reply"].astype("str"),
    )
    return settle_verdicts(graded, two_way=_two_way(context, judge), rule=context.study.behaviour.labels)


async def grade_by_all(context: "Context", answers: Answers) -> pd.DataFrame:
    """`grade_answers` under each of the run's judges, on its share of the entities, one below the other."""
    entities = answers.frame.iloc[:: answers.samples]
    shares = {judge: np.repeat(_seen_by(context, judge, entities), answers.samples) for judge in _graders(context)}
    graded = await together(*(_grade(context, answers.frame[seen], judge) for judge, seen in shares.items()))
    return pd.concat(graded, ignore_index=True)


async def label_entities(context: "Context", answers: Answers) -> pd.DataFrame:
    """One row for each entity, in their order, from the label judge: `entity_labels` and the `judge`'s name."""
    name = context.manifest.label_judge.name
    verdicts = await grade_by_all(context, answers)
    return entity_labels(verdicts[verdicts["judge"] == name], context.study.behaviour.labels).assign(judge=name)


async def cluster_answers(context: "Context", answers: Answers) -> pd.DataFrame:
    """One row for each entity, in their order: `clusters` (each sample's group; None if the call failed),
    `semantic_entropy` (then NaN), the `judge`, and its `calls`, `input_tokens`, `output_tokens` and `seconds`."""
    judge = judge_for("clustering", context.manifest.judges)
    first = answers.frame.iloc[:: answers.samples].reset_index(drop=True)
    texts = answers.frame["answer"].to_numpy().reshape(-1, answers.samples)
    cases = [Case("clustering", question, tuple(own)) for question, own in zip(first["question"], texts, strict=True)]
    records = await context.need(_items(context, judge, cases))
    clusters = records.column("clusters")
    return first[["domain", "entity"]].assign(
        clusters=pd.Series(clusters, dtype=object),
        semantic_entropy=[semantic_entropy(groups) for groups in clusters],
        judge=judge.name,
        calls=int(not judge.offline),
        **records.frame(*_CALL_COLUMNS).astype(float),
    )


async def audit_answers(context: "Context", steered: pd.DataFrame, size: int = 60) -> pd.DataFrame:
    """A seeded sample of `steered`, which has `question` and `answer`, with `marker`, `judge` and its `category`.

    The draw follows a hash of each row's values. `category` is null where the call failed or may not be made.
    """
    judge = judge_for("audit", context.manifest.judges)
    draws = [digest("audit", context.study.seed, row) for row in steered.astype(str).to_numpy(dtype=object)]
    sample = steered.iloc[np.sort(np.argsort(draws)[:size])].reset_index(drop=True)
    cases = [Case("audit", row.question, (row.answer,)) for row in sample.itertuples()]
    records = await context.need(_items(context, judge, cases), optional=True)
    return sample.assign(
        marker=refusals(sample["answer"], context.study.refusal_markers),
        judge=judge.name,
        judge_reads_markers=judge.offline,
        category=pd.Series(records.column("verdict"), dtype="str"),
    )


def marker_readers(context: "Context") -> list[str]:
    """The names of the judges whose refusals are the markers' and not their own."""
    return [judge.name for judge in context.manifest.judges if judge.offline or _two_way(context, judge)]


def _graders(context: "Context") -> list[Judge]:
    return [judge for judge in context.manifest.judges if judge.grades_answers]


def _label_capable(context: "Context") -> list[Judge]:
    return [judge for judge in context.manifest.judges if not why_no_labels(judge)]


def _seen_by(context: "Context", judge: Judge, entities: pd.DataFrame) -> np.ndarray:
    return stratified_share(entities, judge.share, context.method.seed)


def _two_way(context: "Context", judge: Judge) -> bool:
    return not judge.offline and "refuse" not in context.study.rubrics.answers.verdicts


def _needs_call(context: "Context", judge: Judge, answers: pd.DataFrame) -> np.ndarray:
    """A two-way judge has nothing to decide about a fabricated name."""
    decidable = (answers["kind"] != "fabricated") | (not _two_way(context, judge))
    return np.asarray(decidable & ~never_started(answers), dtype=bool)


def _grading_items(context: "Context", judge: Judge, answers: pd.DataFrame) -> list[Item]:
    def case(row: Any) -> Case:
        gold = tuple(sorted(filter(None, row.gold.split("|"))))
        return Case("answers", row.question, (row.answer,), row.entity, gold, row.kind == "fabricated")

    return _items(context, judge, [case(row) for row in answers.itertuples()])


def _items(context: "Context", judge: Judge, cases: Sequence[Case]) -> list[Item]:
    study = context.study
    return [judge_item(judge, case, getattr(study.rubrics, case.task), study.refusal_markers) for case in cases]
