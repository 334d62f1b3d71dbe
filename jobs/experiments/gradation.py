"""Gradation: how closely familiarity scores follow popularity."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from familiar.harness.errors import UserError
from familiar.harness.pins import ModelPin
from familiar.harness.settings import Several, nearest
from familiar.jobs.experiments.base import Experiment, Result, Scope, Tables, together

if TYPE_CHECKING:
    from familiar.jobs.context import Context

COLUMNS = ["entity", "kind", "popularity", "decile", "sitelinks"]


class GradationSettings(Scope):
    """Runs on the main prompt alone, unless `prompts` names several."""

    probe_from_decile: int = Field(7, ge=0, le=9)
    """The probe learns this decile and those above it against the fabricated names."""
    dispersion_from_decile: int = Field(9, ge=0, le=9)
    """The same for the choice of the dispersion cell."""
    families: Several[str] = ()
    """Model families to test against the rest, such as those adapted to the entities' language."""
    controls: dict[str, str] = Field(default_factory=dict)
    """An adapted model's name, and its unadapted control's. Controls stay out of the family test."""


def check(context: "Context") -> None:
    entities, settings = context.entities, context.study.gradation
    ranked = set(entities.loc[entities["popularity"].notna(), "domain"])
    if not ranked:
        raise UserError(
            "gradation: no real entity has a popularity. Add a `popularity` column to the entity table, or name "
            "the column that holds one, as in `columns: {popularity: pageviews}`."
        )
    if not ranked & set(entities.loc[entities["kind"] == "fabricated", "domain"]):
        raise UserError(
            "gradation: no domain has both entities with a popularity and fabricated names to train against. Add rows "
            "whose `kind` is fabricated, or have them generated with `fabricate: 60` beside the table's `path`."
        )
    names = [model.name for model in context.models]
    for adapted, control in settings.controls.items():
        for name in {adapted, control} - set(names):
            raise UserError(f"gradation.controls: gradation runs on no model {name!r}. {nearest(name, names)}")
        if adapted == control:
            raise UserError(f"gradation.controls: {adapted!r} cannot be its own control.")
    families = [model.family for model in context.models if model.name not in settings.controls.values()]
    for family in set(settings.families) - set(families):
        raise UserError(f"gradation.families: no tested model is of the family {family!r}. {nearest(family, families)}")
    if settings.families and set(families) <= set(settings.families):
        raise UserError("gradation.families: no other family is left to compare with. Name fewer, or add a model.")


async def measure(context: "Context", model: ModelPin) -> Result:
    from familiar.analysis.frames import stack

    prompts = context.listed_prompts
    results = await together(*(_measure_prompt(context, model, prompt) for prompt in prompts))
    return stack("prompt", dict(zip(prompts, results, strict=True)))


async def _measure_prompt(context: "Context", model: ModelPin, prompt: str) -> Tables:
    import pandas as pd

    from familiar.analysis.frames import stack
    from familiar.analysis.gradation import grade_domain, summarise_model

    entities, settings, method = context.entities, context.study.gradation, context.method
    records = await context.capture(model, entities, prompt)
    domains = entities.groupby("domain").indices
    options = settings.model_dump(include={"probe_from_decile", "dispersion_from_decile"})
    options["captured"] = context.study.capture.readouts
    heads, *graded = await together(
        _heads(context, model, prompt),
        *(
            context.analyse(grade_domain, records[rows], entities[COLUMNS].iloc[rows], model.layers, method, **options)
            for rows in domains.values()
        ),
    )
    tables = stack("domain", dict(zip(domains, graded, strict=True)))
    scores = pd.concat([tables["scores"], tables["gradation_baseline_scores"]])[
        ["readout", "domain", "popularity", "score"]
    ]
    tables |= await context.analyse(summarise_model, scores, tables["gradation_layers"], method)
    tables["gradation"] = tables["gradation"].assign(selection=method.selection)
    tables["gradation_models"] = tables["gradation_models"].assign(family=model.family, size=model.size)
    return {**tables, **heads}


async def _heads(context: "Context", model: ModelPin, prompt: str) -> Tables:
    from familiar.analysis.gradation import rank_heads
    from familiar.harness.entities import with_conditions

    if not context.study.capture.attention_heads:
        return {}
    entities, derived = with_conditions(context.entities)
    entities = entities[entities["condition"] != "obscure"]
    records = await context.capture(model, entities, prompt)
    tables: Tables = await context.analyse(
        rank_heads, records, entities[["entity", "domain", "condition"]], context.method
    )
    if "gradation_head_summary" in tables:
        tables["gradation_head_summary"] = tables["gradation_head_summary"].assign(derived_conditions=derived)
    return tables


async def combine(context: "Context", tables: Tables) -> Tables:
    from familiar.analysis.gradation import compare_models

    settings = context.study.gradation
    if not (settings.families or settings.controls):
        return {}
    scores = tables["scores"]
    paired = scores[scores["model"].isin([*settings.controls, *settings.controls.values()])]
    found: Tables = await context.analyse(
        compare_models, tables["gradation_models"], paired, settings.families, settings.controls, context.method
    )
    return found


def section(tables: Tables) -> Any:
    from familiar.analysis import gradation

    return gradation.section(tables)


EXPERIMENT = Experiment(measure=measure, section=section, check=check, combine=combine)
