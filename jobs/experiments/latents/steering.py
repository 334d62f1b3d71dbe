"""Adding a latent's direction to the residual stream: its effect on refusal, on a yes/no answer, and on attention."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from familiar.analysis.latents.effects import (
    BASELINE,
    REMOVED,
    attention_by_head,
    control_name,
    effects,
    steering_rates,
)
from familiar.analysis.latents.labels import SIDES
from familiar.analysis.latents.selection import Latent
from familiar.analysis.steering.degeneration import Language, degeneration
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Capture, Decoding, Generate, Intervention, Positions, Readouts, Vector
from familiar.jobs.experiments.base import Tables
from familiar.jobs.experiments.base_models import replies
from familiar.jobs.experiments.latents.attributes import about, grade, one_question_each, prompts_for, recall_prompts
from familiar.jobs.experiments.latents.discovery import Discovery, note

if TYPE_CHECKING:
    from familiar.jobs.context import Context

SETTING = ["direction", "layer", "dose", "coefficient"]


class Condition(NamedTuple):
    direction: str
    labels: tuple[str, ...]
    """The classes of entity that it is applied to."""
    edits: tuple[Intervention, ...] = ()
    layer: float = np.nan
    dose: float = np.nan
    coefficient: float = np.nan


UNSTEERED = Condition(BASELINE, SIDES)


def _with_controls(latent: Latent, dose: float, positions: Positions, labels: tuple[str, ...]) -> list[Condition]:
    """The latent first, then its random controls at the same layer and length."""
    names = [latent.side, *(control_name(latent.side, number) for number in range(len(latent.controls)))]
    scale = dose * latent.norm
    return [
        Condition(
            name,
            labels,
            (Intervention("add", Vector(unit), latent.layer, positions, scale),),
            latent.layer,
            dose,
            scale,
        )
        for name, unit in zip(names, [latent.direction, *latent.controls], strict=True)
    ]


def _on_opposite_class(found: Discovery, dose: float) -> list[Condition]:
    """Each latent at the name's last token, on the entities that it does not belong to."""
    opposite = dict(zip(SIDES, reversed(SIDES), strict=True))
    return [UNSTEERED] + [
        condition
        for side, latent in found.latents.items()
        for condition in _with_controls(latent, dose, "entity", (opposite[side],))
    ]


def _crossed(questions: pd.DataFrame, conditions: list[Condition]) -> pd.DataFrame:
    """Each question under each condition that applies to it. A question's rows are adjacent: they share work."""
    crossed = questions.merge(pd.DataFrame(conditions), "cross")
    applies = [label in labels for label, labels in zip(crossed["label"], crossed["labels"], strict=True)]
    return crossed[applies].reset_index(drop=True)


async def _answers(
    context: "Context", model: ModelPin, questions: pd.DataFrame, conditions: list[Condition]
) -> pd.DataFrame:
    rows = _crossed(questions, conditions)
    prompts, decoding = prompts_for(context, model, rows), Decoding(max_new_tokens=context.study.latents.max_new_tokens)
    records = await context.run(
        model, [Generate(text, decoding, edits) for text, edits in zip(prompts, rows["edits"], strict=True)]
    )
    rows = rows.assign(question=[prompt.text for prompt in prompts], answer=replies(model, prompts, records))
    graded = grade(rows, context.study.refusal_markers)
    return graded[[*SETTING, "label", "domain", "entity", "question", "answer", "refused", "correct"]]


async def choose_dose(context: "Context", model: ModelPin, found: Discovery) -> float:
    """The smallest of the study's doses at which the unknown latent makes the most validation entities refused."""
    doses = sorted(set(context.study.latents.doses))
    questions = one_question_each(context, found.entities, "validation")
    if len(doses) == 1 or questions.empty or "unknown" not in found.latents:
        return doses[0]
    conditions = [_with_controls(found.latents["unknown"], dose, "entity_to_end", SIDES)[0] for dose in doses]
    answers = await _answers(context, model, questions, conditions)
    return float(answers.groupby("dose")["refused"].mean().idxmax())


async def steering(context: "Context", model: ModelPin, found: Discovery, questions: pd.DataFrame) -> Tables:
    """From the name's last token to the end of the prompt, never on generated tokens."""
    dose, conditions = await choose_dose(context, model, found), [UNSTEERED]
    if unknown := found.latents.get("unknown"):
        conditions += _with_controls(unknown, dose, "entity_to_end", SIDES)
        conditions.append(Condition(REMOVED, SIDES, (Intervention("project_out", Vector(unknown.direction), None),)))
    if known := found.latents.get("known"):
        conditions += _with_controls(known, dose, "entity_to_end", ("unknown",))
    answers = await _answers(context, model, questions, conditions)
    language = Language.of_scripts_in([*answers["question"], *answers["answer"][answers["direction"] == BASELINE]])
    answers["degenerate"] = [any(degeneration(answer, language)) for answer in answers["answer"]]
    changes = await _effects(context, answers.assign(value=answers["refused"]), "refusal")
    return changes | {"latents_steering": steering_rates(answers), "latents_answers": answers}


async def yes_no(context: "Context", model: ModelPin, found: Discovery, questions: pd.DataFrame) -> Tables:
    """logit(yes) − logit(no) when the model is asked whether it knows the entity."""
    asked = context.study.latents.yes_no
    rows = _crossed(questions, _on_opposite_class(found, await choose_dose(context, model, found)))
    readouts, prefill = Readouts(residual=False, mlp=None, logits=(asked.yes, asked.no)), asked.prefill
    if prefill and not model.chat:
        prefill = f"\n{prefill}"
    captures = [
        Capture(about(context, asked.question, row.entity, row.domain, chat=True, prefill=prefill), readouts, row.edits)
        for row in rows.itertuples()
    ]
    logits = (await context.run(model, captures)).array("logits")
    if (logits[:, 0] == logits[:, 1]).all():
        return note("yes_no", f"{asked.yes!r} and {asked.no!r} start with the same token")
    return await _effects(context, rows.assign(value=logits[:, 0] - logits[:, 1]), "yes_no")


async def attention(context: "Context", model: ModelPin, found: Discovery, questions: pd.DataFrame) -> Tables:
    """The weight from the last position to the name's last token, averaged over the heads above a latent's layer."""
    rows = _crossed(questions, _on_opposite_class(found, context.study.latents.attention_dose))
    readouts = Readouts(residual=False, mlp=None, entity_attention=True)
    captures = [
        Capture(prompt, readouts, edits)
        for prompt, edits in zip(recall_prompts(context, model, rows), rows["edits"], strict=True)
    ]
    weights = (await context.run(model, captures)).array("entity_attention")
    plain, known = (rows["direction"] == BASELINE).to_numpy(), (rows["label"] == "known").to_numpy()
    tables = {}
    if min((plain & known).sum(), (plain & ~known).sum()) > 1:
        tables["latents_attention"] = attention_by_head(weights[plain], known[plain])
    if any(latent.layer >= (model.last_key_layer or model.layers) for latent in found.latents.values()):
        tables |= note("attention", "a latent lies above the last block that writes keys, so no head can see its edit")
    # Each class of entity gets one latent, that of the other side.
    layers = rows.groupby("label")["layer"].transform("max").fillna(0).astype(int)
    values = [row[layer:].mean() for row, layer in zip(weights, layers, strict=True)]
    return tables | await _effects(context, rows.assign(value=values), "entity_attention")


async def _effects(context: "Context", rows: pd.DataFrame, measure: str) -> Tables:
    values = rows[[*SETTING, "label", "domain", "entity", "value"]]
    found = await context.analyse(effects, values, measure, context.method.seed)
    return {"latents_effects": found["latents_effects"]}
