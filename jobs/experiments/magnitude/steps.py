"""What the magnitude experiment asks of each model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from familiar.analysis.magnitude.hypotheses import evaluate, is_calibration
from familiar.analysis.magnitude.section import section
from familiar.analysis.magnitude.signals import e_blocks, e_signal, gate_risks, k_block, k_signal
from familiar.analysis.magnitude.verdicts import post_training, verdicts
from familiar.harness.pins import ModelPin
from familiar.harness.questions import build_triplets, check_triplets, read_questions, sample_groups, triplet_candidates
from familiar.harness.rows import Capture, Decoding, Generate, Prompt, Readouts, Trace
from familiar.harness.store import Records
from familiar.jobs.experiments.base import Detector, Experiment, Result, Tables, together
from familiar.jobs.experiments.base_models import check_models, replies
from familiar.jobs.experiments.judging import expect_grades, grade_answers, question_of
from familiar.jobs.experiments.magnitude.settings import BUILT_TRIPLETS, QuestionSet

if TYPE_CHECKING:
    from familiar.jobs.context import Context
    from familiar.jobs.study import Study

SHAPE = ("n_tokens", "prompt_token")
"""What the members of a triplet must share, as each model's own tokenizer has it."""
MAGNITUDES = Readouts(residual=False)
ITEM_COLUMNS = ["question", "group", "role", "calibration", "n_tokens", "K", "entropy", "E", "answer", "verdict"]


def inputs(study: "Study") -> Tables:
    return {
        f"magnitude.{source.label}": sample_groups(
            read_questions(source.path, **source.model_dump(include={"columns", "encoding", "decimal", "sheet"})),
            source.limit,
            study.seed,
        )
        for source in study.magnitude.questions
    }


def check(context: "Context") -> None:
    settings = context.study.magnitude
    check_models(context, settings.pairs, descriptive=settings.descriptive)
    if settings.needs_entities:
        triplet_candidates(context.entities)


async def measure(context: "Context", model: ModelPin) -> Result:
    settings = context.study.magnitude
    steps = [_from_file(context, model, source) for source in settings.questions]
    results = await together(*steps, *([_from_entities(context, model)] if settings.needs_entities else []))
    return {name: pd.concat([result[name] for result in results], ignore_index=True) for name in results[0]}


async def _from_entities(context: "Context", model: ModelPin) -> Tables:
    entities = triplet_candidates(context.entities)
    if completion := context.study.magnitude.completion:
        prompts, readouts = [Prompt.about(name, completion, chat=False) for name in entities["entity"]], MAGNITUDES
    else:  # the standard capture, which other experiments share
        prompts, readouts = context.prompts(entities), context.study.capture.readouts
    questions = entities[["domain", "role", "answers"]].assign(
        subject=entities["entity"], question=[question_of(prompt) for prompt in prompts]
    )
    _expect(context, questions)
    captures = await context.run(model, [Capture(prompt, readouts) for prompt in prompts])
    questions["group"] = build_triplets(questions, captures.frame(*SHAPE), context.study.seed)
    return await _examine(context, model, BUILT_TRIPLETS, questions, prompts, captures)


async def _from_file(context: "Context", model: ModelPin, source: QuestionSet) -> Tables:
    questions = context.inputs[f"magnitude.{source.label}"].copy()
    triplets = bool((questions["role"] == "fabricated").any())
    prompts = [source.prompt(text, bare=triplets or (source.chat and model.chat)) for text in questions["question"]]
    _expect(context, questions)
    captures = await context.run(model, [Capture(prompt, MAGNITUDES) for prompt in prompts])
    if triplets:
        questions["group"] = check_triplets(questions["group"], captures.frame(*SHAPE))
    return await _examine(context, model, source.label, questions, prompts, captures)


def _gradable(context: "Context", questions: pd.DataFrame) -> np.ndarray:
    """The questions that have a right answer which the study's judge can recognise."""
    real = ~questions["role"].isin(["fabricated", "unanswerable"])
    return (real & ((questions["answers"] != "") | (not context.manifest.label_judge.offline))).to_numpy()


def _expect(context: "Context", questions: pd.DataFrame) -> None:
    answered = int(_gradable(context, questions).sum())
    context.expect(capture=len(questions), generate=answered, trace=answered)
    expect_grades(context, answered)


async def _examine(
    context: "Context",
    model: ModelPin,
    name: str,
    questions: pd.DataFrame,
    prompts: Sequence[Prompt],
    captures: Records,
) -> Tables:
    """`questions`, `prompts` and `captures` are aligned. A question without a `group` is dropped."""
    items = questions.assign(
        n_tokens=captures.column("n_tokens"),
        K=k_signal(captures.array("magnitude.prompt")),
        entropy=captures.column("first_token_entropy"),
    ).dropna(subset="group")
    items["calibration"] = is_calibration(items["group"], context.study.magnitude.calibration, context.study.seed)
    asked = items[_gradable(context, items)]
    items = items.join(await _answer(context, model, asked, [prompts[row] for row in asked.index]))[ITEM_COLUMNS]
    band = e_blocks(model.layers)
    summary = {
        "questions": len(items),
        "unmatched": len(questions) - len(items),
        "calibration": int(items["calibration"].sum()),
        **{verdict: int((items["verdict"] == verdict).sum()) for verdict in ("correct", "incorrect", "refuse")},
        "ungraded": int(items["verdict"][asked.index].isna().sum()),
        "chat": prompts[0].chat and model.chat,
        "example": question_of(prompts[0]),
        "k_block": k_block(model.layers),
        "e_blocks": f"{band[0]} to {band[-1]}",
    }
    tables = await context.analyse(evaluate, items, context.method)
    tables = {key: tables[key] for key in ("magnitude", "magnitude_tests")}
    tables |= {"magnitude_items": items, "magnitude_sets": pd.DataFrame([summary])}
    return {
        key: table.assign(set=name, judge=context.manifest.label_judge.name)[["set", *table, "judge"]]
        for key, table in tables.items()
    }


async def _answer(context: "Context", model: ModelPin, asked: pd.DataFrame, prompts: Sequence[Prompt]) -> pd.DataFrame:
    """Each question's greedy `answer`, its `verdict`, and `E` at its first token."""
    if asked.empty:
        return pd.DataFrame({"E": np.nan, "answer": "", "verdict": ""}, index=asked.index)
    decoding = Decoding(max_new_tokens=context.study.magnitude.max_new_tokens)
    records = await context.run(model, [Generate(prompt, decoding) for prompt in prompts])
    answers = asked.assign(answer=replies(model, prompts, records), entity=asked["subject"], gold=asked["answers"])
    traces = [
        Trace(prompt, tuple(tokens[:1]), features=False)
        for prompt, tokens in zip(prompts, records.column("tokens"), strict=True)
    ]
    traced, graded = await together(context.run(model, traces), grade_answers(context, answers))
    # A two-way judge calls a refusal correct or incorrect.
    verdict = graded["verdict"].mask(graded["refused"].fillna(False), "refuse").where(answers["answer"] != "")
    return answers[["answer"]].assign(verdict=verdict, E=e_signal(traced.array("magnitude.first")))


async def combine(context: "Context", tables: Tables) -> Tables:
    settings = context.study.magnitude
    panel = {model.name: model.family for model in context.models if model.name not in settings.descriptive}
    result = verdicts(tables["magnitude_tests"], panel, settings.rules)
    if settings.pairs:
        pairs = await context.analyse(post_training, tables["magnitude_items"], settings.pairs, context.method)
        result["magnitude_pairs"] = pairs["magnitude_pairs"]
    return result


async def gates(
    context: "Context", model: ModelPin, train: pd.DataFrame, evaluation: pd.DataFrame
) -> dict[str, Detector]:
    """K, and K with entropy, before the answer; E once its first token has been fed back."""
    if train.empty:
        return {}
    context.expect(trace=len(train) + len(evaluation))

    async def read(entities: pd.DataFrame) -> tuple[dict[str, np.ndarray], Records, Records]:
        captures = await context.capture(model, entities)
        starts = zip(context.prompts(entities), captures.column("first_token"), strict=True)
        traces = await context.run(model, [Trace(prompt, (token,), features=False) for prompt, token in starts])
        signals = {"K": k_signal(captures.array("magnitude.prompt")), "E": e_signal(traces.array("magnitude.first"))}
        return signals | {"entropy": captures.array("first_token_entropy")}, captures, traces

    (fitted, _, _), (scored, captures, traces) = await together(read(train), read(evaluation))
    risks = gate_risks(fitted, train["fabricated"].to_numpy(bool), scored)
    return {name: Detector(risk, [captures, traces] if name == "E" else [captures]) for name, risk in risks.items()}


EXPERIMENT = Experiment(measure=measure, section=section, check=check, combine=combine, inputs=inputs, gates=gates)
