"""Finding the latents: label the entities, read their names and the background, and scan every layer's SAE."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from familiar.analysis.latents.labels import assign_splits, label_entities, selecting_domains
from familiar.analysis.latents.selection import COLUMNS, Latent, choose, scan_layer
from familiar.harness.errors import UserError
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Capture, Decoding, Generate, Prompt, Readouts
from familiar.harness.sae import SaeFile
from familiar.harness.store import Records
from familiar.jobs.experiments.base import Tables, together
from familiar.jobs.experiments.base_models import replies
from familiar.jobs.experiments.latents.attributes import about, attribute_questions, gradable, grade, prompts_for
from familiar.jobs.experiments.latents.background import background_prompts, samples_needed
from familiar.jobs.experiments.latents.dictionaries import Dictionary, opened, published, trained

if TYPE_CHECKING:
    from familiar.jobs.context import Context

HELD_OUT = "latents.held_out"
IDENTITY = ["entity", "domain", "kind", "split", "label"]
"""All that choosing and checking a latent may know of an entity."""


@dataclass(frozen=True)
class Discovery:
    entities: pd.DataFrame
    """The table's and the held-out names: IDENTITY, and how many attributes were `asked` and `right`."""
    files: dict[int, SaeFile | None]
    dictionaries: dict[int, Dictionary]
    latents: dict[str, Latent]
    """By side. One that has no eligible latent is absent."""
    tables: Tables


def note(part: str, reason: str) -> Tables:
    """Why a part of the experiment has no result, as a table."""
    return {"latents_notes": pd.DataFrame([{"part": part, "note": reason}])}


def finder_of(context: "Context", model: ModelPin) -> ModelPin:
    """The model on which `model`'s latents are found: its base model, or itself."""
    bases = [base for base, chat in context.study.latents.pairs.items() if chat == model.name]
    if bases and bases[0] not in context.manifest.models:
        raise UserError(f"its latents come from {bases[0]}, which was left out")
    return context.manifest.models[bases[0]] if bases else model


def expect_discovery(context: "Context") -> None:
    settings = context.study.latents
    labelling = len(gradable(attribute_questions(context, context.entities))) * settings.samples
    names = len(context.entities) + (len(context.inputs[HELD_OUT]) if settings.held_out else 0)
    context.expect(generate=labelling + samples_needed(context), capture=names + settings.background_tokens)


async def discover(context: "Context", model: ModelPin, table: pd.DataFrame) -> Discovery:
    """From the rows `table` of the entity table alone."""
    settings = context.study.latents
    entities, files, texts = await together(
        _label(context, model, table), published(context, model), background_prompts(context, model)
    )
    if not selecting_domains(entities):
        return Discovery(entities, files, {}, {}, {"latents": pd.DataFrame(columns=COLUMNS)})
    readouts = Readouts(residual=tuple(files), mlp=None)
    mentions = [_mention(context, *name) for name in zip(entities["entity"], entities["domain"], strict=True)]
    names, background = await together(
        *(context.run(model, [Capture(prompt, readouts) for prompt in prompts]) for prompts in (mentions, texts))
    )
    sources = [(names[(entities["split"] == "train").to_numpy()], "entity"), (background, "prompt")]
    options = {"limit": settings.background_rate, "controls": settings.controls, "seed": context.study.seed}

    dictionaries: dict[int, Dictionary] = {}

    async def scan(layer: int) -> dict[str, Any]:
        sae = dictionaries[layer] = files[layer] or await trained(context, layer, sources)
        return await context.derive(_scan, sae, layer, names, background, entities[IDENTITY], **options, version=1)

    scans = dict(zip(files, await together(*map(scan, files)), strict=True))
    top, latents = choose(scans)
    origins = {
        layer: f"{file.source}/{file.weights}@{file.revision}" if file else "trained" for layer, file in files.items()
    }
    profile = pd.concat([scans[layer]["profile"].assign(layer=layer, sae=origins[layer]) for layer in files])
    return Discovery(entities, files, dictionaries, latents, {"latents": top, "latents_layers": profile})


async def _label(context: "Context", model: ModelPin, table: pd.DataFrame) -> pd.DataFrame:
    settings, seed = context.study.latents, context.study.seed
    later = context.inputs[HELD_OUT] if settings.held_out else table.iloc[:0]
    table = table.loc[~table["entity"].isin(later["entity"]), ["entity", "domain", "kind"]]
    later = later[later["domain"].isin(context.entities["domain"])]
    questions = gradable(attribute_questions(context, table))
    repeated = questions.loc[questions.index.repeat(settings.samples)]
    prompts, decoding = prompts_for(context, model, repeated), Decoding(1.0, settings.max_new_tokens)
    rows = [Generate(prompt, decoding, seed=seed, sample=row % settings.samples) for row, prompt in enumerate(prompts)]
    answers = repeated[["entity", "gold", "tolerance"]].assign(
        answer=replies(model, prompts, await context.run(model, rows))
    )
    matches = await context.derive(_matches, answers, context.study.refusal_markers, version=1)
    right = matches["correct"].reshape(-1, settings.samples).mean(axis=1) >= settings.right_share - 1e-9
    labels = label_entities(questions.assign(right=right), settings.known_attributes)

    entities = table.merge(labels, "left", ["domain", "entity"])
    entities["split"] = assign_splits(entities["entity"], seed)
    if settings.fabricated == "unknown":
        entities.loc[entities["kind"] == "fabricated", "label"] = "unknown"
    entities = pd.concat(
        [entities, later[["entity", "domain"]].assign(kind="held_out", split="test")], ignore_index=True
    )
    return entities.fillna({"label": "", "asked": 0, "right": 0}).astype({"asked": int, "right": int})


def _mention(context: "Context", entity: str, domain: str) -> Prompt:
    """Cut after the name, so that no token can join its end to a closing quotation mark."""
    prompt = about(context, context.study.latents.mention, entity, domain, chat=False)
    return replace(prompt, text=prompt.text[: prompt.entity[1]]) if prompt.entity else prompt


def _matches(answers: pd.DataFrame, markers: tuple[str, ...]) -> dict[str, np.ndarray]:
    return {"correct": grade(answers, markers)["correct"].to_numpy(bool)}


def _scan(
    sae: Dictionary, layer: int, names: Records, background: Records, entities: pd.DataFrame, **options: Any
) -> dict[str, Any]:
    states = names.residual(layer, "entity")
    return scan_layer(opened(sae, states.shape[1]), states, background.residual(layer), entities, **options)
