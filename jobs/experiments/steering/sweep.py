"""The steering experiment, step by step: unsteered answers, directions, the sweep, its statistics."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from familiar.analysis.frames import stack
from familiar.analysis.stats import subset
from familiar.analysis.steering.degeneration import Language, built_in_languages
from familiar.analysis.steering.directions import describe_directions, fit_direction, random_direction
from familiar.analysis.steering.prelude import prelude
from familiar.analysis.steering.rates import CONDITIONS, dose_response
from familiar.harness.entities import with_conditions
from familiar.harness.errors import UserError
from familiar.harness.pins import ModelPin
from familiar.harness.refusals import refusals
from familiar.harness.rows import Decoding, Generate, Intervention, Prompt, Vector
from familiar.harness.settings import nearest
from familiar.harness.store import Records
from familiar.jobs.context import Context
from familiar.jobs.experiments.base import Result, Tables, together
from familiar.jobs.experiments.judging import audit_answers, question_of
from familiar.jobs.experiments.steering.design import Arm, Site, arms, grids_by_site, stays_put
from familiar.jobs.experiments.steering.files import export
from familiar.jobs.experiments.steering.settings import Grid

FEWEST_REFUSED = 5
"""A refusal direction needs this many refused entities, and as many others."""

Fit = dict[str, Any]
"""A direction as `fit_direction` returns it, with its `side` of each entity."""


def check(context: Context) -> None:
    settings, entities = context.study.steering, _entities(context)
    known = entities["condition"] == "known"
    if min(entities.loc[side, "entity"].nunique() for side in (known, ~known)) < 2:
        raise UserError(
            f"steering: the familiarity direction needs at least 2 known names and 2 obscure or fabricated ones, and "
            f"the table has {known.sum()} and {(~known).sum()}."
        )
    for prompt in context.listed_prompts:
        _language(context, prompt)
    models = {model.name: model for model in context.models}
    for name, own in settings.directions.items():
        width, place = len(context.inputs[f"steering/{name}"]), f"steering.directions.{name}"
        for model in models if own.models is None else own.models:
            if model not in models:
                raise UserError(f"{place}.models: steering runs on no model {model!r}. {nearest(model, models)}")
            if width != models[model].width:
                raise UserError(
                    f"{place}: it has {width} components, but the residual of {model} has {models[model].width}. "
                    "Name the models that it belongs to under `models`."
                )
    for pin in models.values():
        _grids(context, pin)


async def measure(context: Context, model: ModelPin) -> Result:
    settings, entities, prompts = context.study.steering, _entities(context), context.listed_prompts
    # Arms at dose 0 are the same answers, whichever curve they belong to.
    distinct = {arm if arm.dose else arm.decoding: arm.decoding for arm in arms(settings, _grids(context, model))}
    each = sum(settings.samples if decoding == "sampled" else 1 for decoding in distinct.values())
    context.expect(generate=len(prompts) * int(entities["steered"].sum()) * each, judge=len(prompts) * settings.audit)

    results = await together(*(_Sweep(context, model, prompt, entities).run() for prompt in prompts))
    prefixes = ["", *(f"{prompt}/" for prompt in prompts[1:])]
    exported = {
        f"{prefix}{site.direction}.{site.layer}": (site.layer, vector)
        for prefix, (_, vectors) in zip(prefixes, results, strict=True)
        for site, vector in vectors.items()
    }
    tables = stack("prompt", {prompt: tables for prompt, (tables, _) in zip(prompts, results, strict=True)})
    return {**tables, "directions.safetensors": export(exported, model.name)}


@dataclass
class _Sweep:
    """One model under one prompt. Directions are fitted on `entities`; those marked `steered` are asked."""

    context: Context
    model: ModelPin
    prompt: str
    entities: pd.DataFrame

    def __post_init__(self) -> None:
        self.settings = self.context.study.steering
        self.asked = np.flatnonzero(self.entities["steered"])
        self.questions = self.context.prompts(self.entities, self.prompt)

    async def run(self) -> tuple[Tables, dict[Site, np.ndarray]]:
        """The tables, and each direction as fitted on all entities."""
        context, model = self.context, self.model
        grids = _grids(context, model)
        unsteered = [arm for arm in arms(self.settings, grids) if not arm.dose]
        records, plain = await together(context.capture(model, self.entities, self.prompt), self._ask(unsteered, {}))

        samples = plain[plain["decoding"] == "sampled"].groupby("row")["refused"].mean()
        entities = self.entities.assign(refused_share=samples)
        fitted = await together(*(self._fit(site, records, entities) for site in grids))
        fits = dict(zip(grids, fitted, strict=True))

        usable = {site: Grid((), (), ()) if fits[site]["reason"] else grid for site, grid in grids.items()}
        planned = arms(self.settings, usable)
        fits |= {Site(*arm[:2]): self._random(Site(*arm[:2])) for arm in planned if arm.direction.startswith("random")}
        answers = await self._ask(planned, fits)

        described = [{**site._asdict(), **fits[site]} for site in grids]
        rows = entities[["entity", "condition", "refused_share"]]
        parts = await together(
            context.analyse(describe_directions, records, rows, described, context.method),
            context.analyse(prelude, records, rows, model.layers, context.method),
            self._rates(answers),
            self._audit(answers),
        )
        tables = {name: table for part in parts for name, table in part.items()}
        tables["steering_directions"] = tables["steering_directions"].assign(
            cross_fit=self.settings.cross_fit,
            derived_conditions=bool(entities["derived"].any()),
            language=_language(context, self.prompt)[0],
        )
        return tables, {site: fit["vectors"][-1] for site, fit in fits.items() if not fit["reason"]}

    async def _fit(self, site: Site, records: Records, entities: pd.DataFrame) -> Fit:
        """`side` is 1 for the entities that the direction points to, -1 for their contrast and 0 for the rest."""
        known = (entities["condition"] == "known").to_numpy()
        side = np.where(known, 1, -1)
        if site.direction in self.settings.directions:
            vector = self.context.inputs[f"steering/{site.direction}"]["value"].to_numpy()
            return {**self._fixed(vector), "side": side}
        if site.direction == "refusal":
            share = entities["refused_share"].to_numpy()
            side = np.where(known | np.isnan(share), 0, np.where(share == 1, 1, -1))
            if min((side == 1).sum(), (side == -1).sum()) < FEWEST_REFUSED:
                reason = (
                    f"{(side == 1).sum()} of {(side != 0).sum()} obscure or fabricated entities were refused in every "
                    f"sample, and a direction needs {FEWEST_REFUSED} of each kind"
                )
                return {"reason": reason, "side": side}
        arguments = (records, site.layer, entities["entity"].tolist(), side, self.context.method)
        strata = entities["condition"].tolist() if site.direction == "familiarity" else None
        fit = await self.context.derive(fit_direction, *arguments, strata=strata, version=1)
        return {**fit, "side": side}

    def _random(self, site: Site) -> Fit:
        return self._fixed(random_direction(self.model.width, self.context.study.seed, *site))

    def _fixed(self, vector: np.ndarray) -> Fit:
        return {"reason": "", "vectors": vector[None], "fold": np.full(len(self.entities), -1)}

    async def _ask(self, planned: list[Arm], fits: dict[Site, Fit]) -> pd.DataFrame:
        """One row for each answer. An entity's rows are adjacent, so that the engine can share work among them."""
        vectors = {site: [Vector(vector) for vector in fit.get("vectors", ())] for site, fit in fits.items()}
        rows, labels = [], []
        for row in self.asked.tolist():
            for arm in planned:
                edits: tuple[Intervention, ...] = ()
                if arm.dose:
                    site = Site(arm.direction, arm.layer)
                    vector = vectors[site][fits[site]["fold"][row] if self.settings.cross_fit else -1]
                    edits = (Intervention("add", vector, arm.layer, arm.positions, arm.dose, relative=True),)
                for generate in self._generations(self.questions[row], arm, edits):
                    rows.append(generate)
                    labels.append((*arm, row, generate.sample))
        frame = pd.DataFrame(labels, columns=[*Arm._fields, "row", "sample"])
        frame = frame.join(self.entities[["domain", "entity", "condition"]], on="row")
        frame[["answer", "cut_off"]] = (await self.context.run(self.model, rows)).frame("answer", "cut_off")
        return frame.assign(refused=refusals(frame["answer"], self.context.study.refusal_markers))

    def _generations(self, question: Prompt, arm: Arm, edits: tuple[Intervention, ...]) -> list[Generate]:
        if arm.decoding == "greedy":
            return [Generate(question, Decoding(max_new_tokens=self.settings.max_new_tokens), edits)]
        decoding, seed = Decoding(self.settings.temperature, self.settings.max_new_tokens), self.context.study.seed
        return [Generate(question, decoding, edits, seed, sample) for sample in range(self.settings.samples)]

    async def _rates(self, answers: pd.DataFrame) -> Tables:
        unsteered = answers.loc[answers["dose"] == 0, "answer"]
        language = _language(self.context, self.prompt)[1] or Language.of_scripts_in(
            [*(question.text for question in self.questions), *unsteered]
        )
        tables: Tables = await self.context.analyse(dose_response, answers, language, self.context.method.seed)
        for table in tables.values():
            if "dose" in table:
                alphas = (table["dose"] * math.sqrt(self.model.width)).round(9)
                table.insert(table.columns.get_loc("dose") + 1, "alpha", alphas)
        for table in (tables["steering"], tables["steering_curves"]):
            local = np.array([stays_put(self.model, layer) for layer in table["layer"]], dtype=bool)
            table["first_token_only"] = (table["positions"] == "prompt_point") & local
        return tables

    async def _audit(self, answers: pd.DataFrame) -> Tables:
        steered = answers[(answers["dose"] != 0) & (answers["decoding"] == "greedy")]
        if steered.empty or not self.settings.audit:
            return {}
        questions = [question_of(self.questions[row]) for row in steered["row"]]
        columns = ["direction", "layer", "positions", "dose", "domain", "entity", "condition", "answer"]
        cases = steered[columns].assign(question=questions)
        return {"steering_audit": await audit_answers(self.context, cases, self.settings.audit)}


def _entities(context: Context) -> pd.DataFrame:
    settings = context.study.steering
    entities, derived = with_conditions(context.entities, settings.per_condition)
    quotas = [(entities["condition"] == condition, settings.steered or len(entities)) for condition in CONDITIONS]
    steered = subset(entities["entity"], quotas, context.method, purpose="steering")
    return entities.assign(steered=steered, derived=derived).reset_index(drop=True)


def _grids(context: Context, model: ModelPin) -> dict[Site, Grid]:
    stated = {
        name: tuple(int(layer) for layer in context.inputs[f"steering/{name}"]["layer"].dropna().unique())
        for name in context.study.steering.directions
    }
    return grids_by_site(context.study.steering, model, stated)


def _language(context: Context, prompt: str) -> tuple[str, Language | None]:
    """The language that a prompt states, or else the one that it is named after, if any."""
    languages = built_in_languages() | context.study.steering.languages
    stated = context.study.prompts[prompt].language
    if stated and stated not in languages:
        raise UserError(
            f"prompts.{prompt}.language: there is no degeneration check for {stated!r}. {nearest(stated, languages)} "
            "You can describe another under `steering.languages`."
        )
    name = stated or (prompt if prompt in languages else "")
    return name, languages.get(name)
