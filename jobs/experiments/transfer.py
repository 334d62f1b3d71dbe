"""Transfer: whether a probe carries over to other languages, paraphrases and domains."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from familiar.harness.errors import UserError
from familiar.harness.pins import ModelPin
from familiar.harness.settings import nearest
from familiar.jobs.experiments.base import Experiment, Result, Scope, Tables, together

if TYPE_CHECKING:
    import pandas as pd

    from familiar.analysis.transfer import Source
    from familiar.jobs.context import Context


class TransferSettings(Scope):
    """Runs between every two of its prompts, and between every two domains under the main prompt."""

    neutral: str | None = None
    """A prompt with one wording for all domains. Transfer between domains is repeated under it, as a control for
    the main prompt's wordings. It takes no part in transfer between prompts unless `prompts` lists it."""
    per_condition: int = Field(42, ge=3)
    """Where the table has no conditions: how many known, obscure and fabricated entities each domain gives."""


def check(context: "Context") -> None:
    neutral, prompts = context.study.transfer.neutral, context.study.prompts
    if neutral is not None and neutral not in prompts:
        raise UserError(f"transfer.neutral: the study has no prompt {neutral!r}. {nearest(neutral, prompts)}")
    entities, _ = _entities(context)
    if neutral is not None:
        wordings = {
            prompts[neutral].templates.get(domain) or prompts[neutral].templates.get("default")
            for domain in entities["domain"].unique()
        }
        if None in wordings or len(wordings) > 1:
            raise UserError(f"transfer.neutral: the prompt {neutral!r} must have one template for all domains.")
    if not _sources(context, entities):
        raise UserError(
            "transfer: there is nothing to transfer between. Add a second prompt (another language or a paraphrase) or "
            "a second domain, with known entities and fabricated or obscure ones."
        )


async def measure(context: "Context", model: ModelPin) -> Result:
    from familiar.analysis.transfer import compare_sources, fit_source

    entities, derived = _entities(context)
    sources = _sources(context, entities)
    asked = list(dict.fromkeys(source.prompt for source in sources))
    captures = await together(*(context.capture(model, entities, prompt) for prompt in asked))
    records = dict(zip(asked, captures, strict=True))
    fits = await together(
        *(context.analyse(fit_source, source, records, entities, model.layers, context.method) for source in sources)
    )
    fitted = list(zip(sources, fits, strict=True))
    main = context.study.prompts[context.prompt_names[0]]
    worded = entities.assign(template=entities["domain"].map(main.template))
    tables: Tables = await context.analyse(compare_sources, fitted, worded, *_prompts(context), context.method)
    return {**tables, "transfer": tables["transfer"].assign(derived_conditions=derived)}


def _entities(context: "Context") -> tuple["pd.DataFrame", bool]:
    from familiar.harness.entities import with_conditions

    entities, derived = with_conditions(context.entities, context.study.transfer.per_condition)
    return entities[["entity", "domain", "condition"]].reset_index(drop=True), derived


def _prompts(context: "Context") -> tuple[list[str], list[str]]:
    """The prompts to transfer between, and those under which to transfer between domains."""
    settings, (main, *others) = context.study.transfer, context.prompt_names
    between = [main, *(name for name in others if settings.prompts or name != settings.neutral)]
    return between, [main] if settings.neutral in (None, main) else [main, str(settings.neutral)]


def _sources(context: "Context", entities: "pd.DataFrame") -> list["Source"]:
    """Everything that some design trains on."""
    from familiar.analysis.transfer import CONTRASTS, Source

    between, across_domains = _prompts(context)
    conditions = entities.groupby("domain", sort=False)["condition"].agg(set)
    sources = []
    for contrast, negative in CONTRASTS.items():
        domains = [domain for domain, present in conditions.items() if {"known", negative} <= present]
        if len(between) > 1 and domains:
            sources += [Source(contrast, prompt, domain) for prompt in between for domain in (None, *domains)]
        if len(domains) > 1:
            sources += [Source(contrast, prompt, domain) for prompt in across_domains for domain in domains]
    return list(dict.fromkeys(sources))


def section(tables: Tables) -> Any:
    from familiar.analysis import transfer

    return transfer.section(tables)


EXPERIMENT = Experiment(measure=measure, section=section, check=check)
