"""The latents experiment, from its inputs to its detector."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from safetensors.numpy import save

from familiar.analysis.latents.labels import LEAST_PER_CLASS, SIDES, selecting_domains
from familiar.analysis.latents.section import section
from familiar.analysis.latents.selection import check_latents
from familiar.harness.entities import read_entities
from familiar.harness.errors import UserError
from familiar.harness.pins import ModelPin
from familiar.harness.sae import locate
from familiar.harness.store import Records
from familiar.jobs.experiments.base import Detector, Experiment, Result, Tables, together
from familiar.jobs.experiments.base_models import check_models
from familiar.jobs.experiments.latents import background
from familiar.jobs.experiments.latents.attributes import attribute_questions, check_attributes, one_question_each
from familiar.jobs.experiments.latents.dictionaries import Dictionary, check_folders, opened, pin_folders
from familiar.jobs.experiments.latents.discovery import (
    HELD_OUT,
    IDENTITY,
    Discovery,
    discover,
    expect_discovery,
    finder_of,
    note,
)
from familiar.jobs.experiments.latents.patching import SPARE, patching
from familiar.jobs.experiments.latents.settings import Part
from familiar.jobs.experiments.latents.steering import attention, steering, yes_no
from familiar.jobs.experiments.latents.uncertainty import uncertainty

if TYPE_CHECKING:
    from familiar.jobs.context import Context
    from familiar.jobs.study import Study

ON_TEST_QUESTIONS = {"steering": steering, "yes_no": yes_no, "attention": attention, "patching": patching}
ON_THE_BASE_MODEL: set[Part] = {"attention", "patching"}
"""Of a pair. The other parts are measured on its chat model."""


def inputs(study: "Study") -> Tables:
    settings, frames = study.latents, pin_folders(study)
    if settings.background:
        frames[background.INPUT] = background.read_background(
            settings.background, settings.background_tokens, study.seed
        )
    if settings.held_out:
        names = read_entities([settings.held_out])[["domain", "entity"]]
        frames[HELD_OUT] = names.drop_duplicates().sort_values(["domain", "entity"], ignore_index=True)
    return frames


def fetch(study: "Study") -> None:
    for source in study.latents.saes.values():
        for file in locate(source, study.latents.layers):
            file.fetch()


def check(context: "Context") -> None:
    settings = context.study.latents
    check_models(context, settings.pairs, saes=settings.saes)
    check_attributes(context)
    check_folders(context)
    for base, chat in settings.pairs.items():
        if chat in settings.pairs or list(settings.pairs.values()).count(chat) > 1:
            raise UserError(f"latents.pairs: {chat!r} is in two pairs. Give each base model a chat model of its own.")
        if chat in settings.saes:
            raise UserError(f"latents.saes: {chat!r} takes its latents from {base!r}. Put the SAEs under that name.")
        shapes = {(model.layers, model.width) for model in context.models if model.name in (base, chat)}
        if len(shapes) > 1:
            raise UserError(f"latents.pairs: {base!r} and {chat!r} differ in depth or width, so they share no latents.")
    for model in context.models:
        if (deepest := max(settings.layers or [1])) >= model.layers:
            raise UserError(f"latents.layers: {deepest} is not below the last layer of {model.name}, {model.layers}.")
    later = context.inputs[HELD_OUT]["domain"] if settings.held_out else ()
    if strange := set(later) - set(context.manifest.entities["domain"]):
        raise UserError(
            f"latents.held_out: the entity table has no domain {min(strange)!r}. Give these names one of its domains, "
            "in a `domain` column or as in `held_out: {path: new.csv, domain: songs}`."
        )


async def measure(context: "Context", model: ModelPin) -> Result:
    finder, parts = finder_of(context, model), _parts(context, model)
    if finder == model:
        expect_discovery(context)
    _expect_parts(context, model, parts)
    found = await discover(context, finder, context.entities)
    steps = [_describe(context, found)] if finder == model else []
    if "uncertainty" in parts:
        steps.append(uncertainty(context, model, found))
    questions = one_question_each(context, found.entities, "test")
    if len(questions):  # patching alone needs no latent
        wanted = [part for part in ON_TEST_QUESTIONS if part in parts and (found.latents or part == "patching")]
        steps += [ON_TEST_QUESTIONS[part](context, model, found, questions) for part in wanted]
    results: list[Tables] = await together(*steps)
    names = dict.fromkeys(name for result in results for name in result)
    tables: Result = {
        name: pd.concat([own[name] for own in results if name in own], ignore_index=True) for name in names
    }
    if found.latents and finder == model:
        directions = {
            f"{side}.layer_{own.layer}.latent_{own.number}": own.direction for side, own in found.latents.items()
        }
        tables["latents.safetensors"] = save(directions)
    return tables


async def _describe(context: "Context", found: Discovery) -> Tables:
    """The entities with their labels, the latents, and how those do on names that did not choose them."""
    entities = found.entities[[*IDENTITY, "asked", "right"]]
    entities = entities.assign(selects=entities["domain"].isin(selecting_domains(entities)))
    tables = found.tables | {
        "latents_entities": entities.assign(**{side: own.activations for side, own in found.latents.items()})
    }
    if not found.dictionaries:
        return tables | note(
            "latents", f"no domain has {LEAST_PER_CLASS} known and as many unknown entities to train on"
        )
    if missing := [side for side in SIDES if side not in found.latents]:
        reason = (
            f"no latent that is rare in the background fires more on {' or on '.join(missing)} entities in every domain"
        )
        tables |= note("latents", reason)
    if found.latents:
        checked = await context.analyse(check_latents, list(found.latents.values()), entities[IDENTITY], context.method)
        tables["latents_checks"] = checked["latents_checks"]
    return tables


def _parts(context: "Context", model: ModelPin) -> set[Part]:
    settings = context.study.latents
    if model.name in settings.pairs:
        return set(settings.parts) & ON_THE_BASE_MODEL
    return set(settings.parts) - (ON_THE_BASE_MODEL if model.name in settings.pairs.values() else set())


def _expect_parts(context: "Context", model: ModelPin, parts: set[Part]) -> None:
    settings, entities = context.study.latents, context.entities
    tested = int(entities["domain"].value_counts().clip(upper=2 * settings.questions).sum())
    questions = attribute_questions(context, entities)["domain"].value_counts()
    answered = int(questions.clip(upper=settings.uncertainty_questions).sum())
    directions, sites = 1 + settings.controls, 3 * (model.layers + 1) + model.layers * model.heads
    most = {
        "steering": {"generate": tested * (2 + 2 * directions)},
        "yes_no": {"capture": tested * (1 + directions)},
        "attention": {"capture": tested * (1 + directions)},
        "patching": {
            "capture": tested * max(1, len(settings.attributes)) + settings.patching_pairs * (2 * SPARE + sites)
        },
        "uncertainty": {"generate": answered, "capture": answered},
    }
    for part in parts:
        context.expect(**most[part])
    if len(settings.doses) > 1 and parts & {"steering", "yes_no"}:
        context.expect(generate=tested * len(settings.doses))


async def gates(
    context: "Context", model: ModelPin, train: pd.DataFrame, evaluation: pd.DataFrame
) -> dict[str, Detector]:
    """The unknown latent at the name's last token in the question, found again without the evaluation's names."""
    own = context.of("latents")
    expect_discovery(own)
    others = own.entities[~own.entities["entity"].isin(evaluation["entity"])]
    found, captures = await together(discover(own, finder_of(own, model), others), context.capture(model, evaluation))
    if (latent := found.latents.get("unknown")) is None:
        return {}
    sae = found.dictionaries[latent.layer]
    scored = await context.derive(_preactivations, sae, latent.layer, latent.number, captures, version=1)
    return {"unknown_latent": Detector(scored["risk"], [captures])}


def _preactivations(sae: Dictionary, layer: int, latent: int, captures: Records) -> dict[str, np.ndarray]:
    states = captures.residual(layer, "entity")
    return {"risk": opened(sae, states.shape[1]).preactivation(states, latent)}


EXPERIMENT = Experiment(measure=measure, section=section, check=check, inputs=inputs, fetch=fetch, gates=gates)
