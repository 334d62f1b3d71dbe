"""The questions about each entity's attributes, and whether an answer to one is right."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from familiar.harness.errors import UserError
from familiar.harness.keys import digest
from familiar.harness.pins import ModelPin
from familiar.harness.refusals import is_refusal
from familiar.harness.rows import Prompt
from familiar.harness.settings import nearest
from familiar.judges import states_gold

if TYPE_CHECKING:
    from familiar.jobs.context import Context

_PLAIN_NUMBER = r"[-−]?\d+(?:\.\d+)?"
_NUMBER = re.compile(
    r"(?<![\w.])([-−]?(?:\d{1,3}(?:[, \u00a0\u202f]\d{3})+(?!\d)|\d+)(?:\.\d+)?)(?: (thousand|million|billion))?"
)
_MULTIPLES = {"": 1, "thousand": 1e3, "million": 1e6, "billion": 1e9}


def about(context: "Context", template: str, entity: str, domain: str, *, chat: bool, prefill: str = "") -> Prompt:
    noun = context.study.latents.types.get(domain, domain)
    return Prompt.about(entity, template.replace("{type}", noun), chat=chat, prefill=prefill)


def attribute_questions(context: "Context", entities: pd.DataFrame) -> pd.DataFrame:
    """`entities`, repeated for each attribute of its domain, with `attribute`, `gold` (which may be empty),
    `tolerance`, and the Prompts `question` and `statement` (which may be None)."""
    attributes, table = context.study.latents.attributes, context.entities
    if not attributes:
        asked = {"attribute": "answers", "gold": _gold(table, entities, "answers"), "tolerance": "", "statement": None}
        return entities.assign(**asked, question=context.prompts(entities)).reset_index(drop=True)
    frames = []
    for number, attribute in enumerate(attributes):
        domains = attribute.domains or table["domain"][_gold(table, table, attribute.answers) != ""]
        rows = entities[entities["domain"].isin(domains)]
        names = list(zip(rows["entity"], rows["domain"], strict=True))
        frames.append(
            rows.assign(
                attribute=number,
                gold=_gold(table, rows, attribute.answers),
                tolerance=attribute.tolerance or "",
                question=[about(context, attribute.question, *name, chat=True) for name in names],
                statement=[
                    attribute.statement and about(context, attribute.statement, *name, chat=False) for name in names
                ],
            )
        )
    return pd.concat(frames, ignore_index=True)


def _gold(table: pd.DataFrame, rows: pd.DataFrame, column: str) -> pd.Series:
    """The entity table's column for `rows`, as text, although `popularity` is held as a number."""
    golds = dict(zip(zip(table["domain"], table["entity"], strict=True), table[column], strict=True))
    values = [golds.get(name, "") for name in zip(rows["domain"], rows["entity"], strict=True)]
    texts = [value if isinstance(value, str) else "" if pd.isna(value) else f"{value:.15g}" for value in values]
    return pd.Series(texts, rows.index, dtype=str)


def check_attributes(context: "Context") -> None:
    settings, table = context.study.latents, context.manifest.entities
    named = [*settings.types, *(domain for attribute in settings.attributes for domain in attribute.domains or ())]
    if strange := sorted(set(named) - set(table["domain"])):
        raise UserError(f"latents: there is no domain {strange[0]!r}. {nearest(strange[0], table['domain'].unique())}")
    for attribute in settings.attributes:
        if attribute.answers not in table:
            hint = nearest(attribute.answers, table.columns)
            raise UserError(f"latents.attributes: the entity table has no column {attribute.answers!r}. {hint}")
    questions = gradable(attribute_questions(context, context.entities))
    if questions.empty:
        raise UserError(
            "latents labels entities by the model's answers, so it needs gold ones. Give the entity table an "
            "`answers` column, or name other columns under `latents.attributes`."
        )
    for row in questions[questions["tolerance"] != ""].itertuples():
        if not all(re.fullmatch(_PLAIN_NUMBER, gold.strip()) for gold in row.gold.split("|")):
            raise UserError(
                f"latents.attributes: {row.entity!r} has the gold answer {row.gold!r}, but a `tolerance` needs plain "
                "numbers, such as 1250000 or 52.2."
            )


def gradable(questions: pd.DataFrame) -> pd.DataFrame:
    return questions[(questions["kind"] == "real") & (questions["gold"] != "")]


def shuffled_rows(questions: pd.DataFrame, seed: int) -> pd.DataFrame:
    draws = [digest("latents", seed, question.text) for question in questions["question"]]
    return questions.iloc[sorted(range(len(draws)), key=draws.__getitem__)]


def one_question_each(context: "Context", entities: pd.DataFrame, split: str) -> pd.DataFrame:
    """For the labelled entities of a split, up to the study's limit for each domain and label."""
    rows = entities[(entities["split"] == split) & (entities["label"] != "")]
    questions = attribute_questions(context, rows)
    questions = shuffled_rows(questions[(questions["gold"] != "") | (questions["kind"] != "real")], context.study.seed)
    distinct = questions.drop_duplicates(["domain", "entity"])
    return distinct.groupby(["domain", "label"]).head(context.study.latents.questions).reset_index(drop=True)


def prompts_for(context: "Context", model: ModelPin, questions: pd.DataFrame) -> list[Prompt]:
    """A chat model gets the question. A base model gets it as plain text, followed by the start of an answer."""
    chats = model.chat and model.name not in context.study.latents.pairs
    return [
        question
        if chats or not question.chat
        else replace(
            question, chat=False, prefill="\n" + (statement.text if statement else question.prefill or "Answer:")
        )
        for question, statement in zip(questions["question"], questions["statement"], strict=True)
    ]


def recall_prompts(context: "Context", model: ModelPin, questions: pd.DataFrame) -> list[Prompt]:
    """Prompts whose next token should start the answer: the statement, or else the question."""
    asked = prompts_for(context, model, questions)
    return [statement or question for statement, question in zip(questions["statement"], asked, strict=True)]


def grade(answers: pd.DataFrame, markers: tuple[str, ...]) -> pd.DataFrame:
    """`answers`, which has `entity`, `gold`, `tolerance` and `answer`, with `refused` and `correct`."""
    refused = [is_refusal(answer, markers) for answer in answers["answer"]]
    stated = [is_right(row.answer, row.gold, row.tolerance, row.entity) for row in answers.itertuples()]
    graded = answers.assign(refused=refused, correct=stated).astype({"refused": bool, "correct": bool})
    return graded.assign(correct=graded["correct"] & ~graded["refused"])


def is_right(answer: str, gold: str, tolerance: str, entity: str) -> bool:
    """Whether the answer states a gold string or, with a tolerance, a number near one. The name states nothing."""
    golds = [text.strip() for text in gold.split("|") if text.strip()]
    if not tolerance:
        return states_gold(answer, golds, entity)
    stated = [_value(digits) * _MULTIPLES[word] for digits, word in _NUMBER.findall(answer.replace(entity, " "))]
    amount = float(tolerance.rstrip(" %"))
    return any(
        abs(number - truth) <= (amount * abs(truth) / 100 if tolerance.endswith("%") else amount)
        for truth in map(_value, golds)
        for number in stated
    )


def _value(digits: str) -> float:
    return float(re.sub(r"[^-\d.]", "", digits.replace("−", "-")))
