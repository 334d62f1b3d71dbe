"""Uncertainty latents, read at the prompt point of the questions that a model does answer."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from familiar.analysis.latents.labels import LEAST_PER_CLASS
from familiar.analysis.latents.uncertainty import evaluate_uncertainty, scan_uncertainty, training_domains
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Capture, Decoding, Generate, Readouts
from familiar.harness.store import Records
from familiar.jobs.experiments.base import Tables, together
from familiar.jobs.experiments.base_models import replies
from familiar.jobs.experiments.latents.attributes import (
    attribute_questions,
    gradable,
    grade,
    prompts_for,
    shuffled_rows,
)
from familiar.jobs.experiments.latents.dictionaries import Dictionary, opened, trained
from familiar.jobs.experiments.latents.discovery import Discovery, note

if TYPE_CHECKING:
    from familiar.jobs.context import Context


async def uncertainty(context: "Context", model: ModelPin, found: Discovery) -> Tables:
    settings, seed = context.study.latents, context.study.seed
    questions = shuffled_rows(gradable(attribute_questions(context, found.entities)), seed)
    questions = questions.groupby("domain").head(settings.uncertainty_questions)
    prompts = prompts_for(context, model, questions)
    generated, captures = await together(
        context.run(model, [Generate(prompt, Decoding(max_new_tokens=settings.max_new_tokens)) for prompt in prompts]),
        context.run(model, [Capture(prompt, Readouts(residual=tuple(found.files), mlp=None)) for prompt in prompts]),
    )
    graded = grade(questions.assign(answer=replies(model, prompts, generated)), context.study.refusal_markers)
    answered = (~graded["refused"] & (graded["answer"] != "")).to_numpy()
    answers = graded[["entity", "domain", "split"]].assign(
        question=[text.text for text in prompts], wrong=~graded["correct"]
    )
    answers, captures = answers[answered], captures[answered]
    if not (domains := training_domains(answers)):
        return note("uncertainty", f"no domain has {LEAST_PER_CLASS} right and as many wrong answers to train on")

    async def scan(layer: int) -> dict[str, Any]:
        # An SAE that was trained on names has never seen a prompt point.
        training = captures[(answers["split"] == "train").to_numpy()]
        sae = found.files[layer] or await trained(context, layer, [(training, "prompt")])
        return {"layer": layer, **await context.derive(_scan, sae, layer, captures, answers, version=1)}

    best = max(await together(*map(scan, found.files)), key=lambda result: result["t"])
    row = {name: best[name] for name in ("layer", "latent", "t")} | {"domains": len(domains)}
    tested = await context.analyse(evaluate_uncertainty, answers, best["activations"], seed)
    return {"latents_uncertainty": tested["test"].assign(**row)[[*row, *tested["test"]]]}


def _scan(sae: Dictionary, layer: int, captures: Records, answers: pd.DataFrame) -> dict[str, Any]:
    states = captures.residual(layer)
    return scan_uncertainty(opened(sae, states.shape[1]), states, answers)
