"""From a study file to a manifest. Every mistake that can be found without weights is found here."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from familiar.harness.cluster import Resources, best_dtype
from familiar.harness.entities import COLUMNS, EarlierRun, load_entities
from familiar.harness.errors import UserError
from familiar.harness.models import Pinboard, stand_in
from familiar.harness.pins import ModelPin
from familiar.harness.settings import load_settings, nearest, validate
from familiar.harness.store import Folder, Store
from familiar.jobs.context import Context
from familiar.jobs.experiments import experiment
from familiar.jobs.layout import MANIFEST, REPORT, RUN, Location
from familiar.jobs.manifest import Manifest
from familiar.jobs.planner import Planner
from familiar.jobs.studies import built_in
from familiar.jobs.study import Study
from familiar.judges import Judge
from familiar.judges.batches import intents_folder

StudyLike = Study | Location | Mapping[str, Any]


def load_study(study: StudyLike) -> Study:
    """A YAML file, the name of a built-in study, or a mapping with a study file's keys."""
    if isinstance(study, Study):
        return study
    if isinstance(study, Mapping):
        return validate(study, Study, origin="the study")
    path = Path(study).expanduser()
    return load_settings(path if path.is_file() else built_in(os.fspath(study)), Study)


def previous_manifest(folder: Folder) -> Manifest | None:
    if folder.local and "/runtime_resources/working_dir_files/" in folder.root:
        raise UserError(
            f"{folder} is in a Ray job's copy of its working folder, which Ray deletes. Give an absolute path or a URI."
        )
    if folder.exists(MANIFEST):
        return Manifest.load(folder, lenient=True)
    if folder.local and os.path.isfile(folder.root):
        raise UserError(f"{folder} is a file. The run needs a folder.")
    if not folder.exists("store") and (taken := [name for name in (RUN, REPORT, "results") if folder.exists(name)]):
        raise UserError(f"{folder} is not a run folder, and its {taken[0]} would be overwritten. Choose another.")
    return None


def resolve(
    study: Study, folder: Folder, previous: Manifest | None, resources: Resources, *, stand_ins: bool = False
) -> Manifest:
    """Read the study's files and pin its models. With `stand_ins`, an unreachable model gets a pin to count by."""
    pinboard = Pinboard()
    if previous:
        pinboard = Pinboard(dict(previous.pinboard.commits), list(previous.pinboard.models))

    @cache
    def pins() -> tuple[dict[str, ModelPin], dict[str, str]]:  # only once the tables have been read, if they can wait
        return _pin_models(study, pinboard, resources, stand_ins)

    def tokenizers() -> list[Any]:
        from familiar.harness.engine import load_tokenizer

        models, unreachable = pins()
        if unreachable and not stand_ins:  # the names would change once the model could be reached
            raise UserError(f"Fabricating names needs every model's tokenizer. {' '.join(unreachable.values())}")
        return [load_tokenizer(pin) for name, pin in models.items() if name not in unreachable]

    entities = pd.DataFrame(columns=list(COLUMNS))
    if study.entities:
        earlier = _earlier_run(study, previous)
        entities = load_entities(study.entities, seed=study.seed, tokenizers=tokenizers, earlier=earlier)
    _check_domains(study, entities)
    inputs = dict(previous.inputs) if previous else {}
    for name in study.experiments:
        if read := experiment(name).inputs:
            inputs.update(read(study))
    models, unreachable = pins()
    added = _added_judges(study, folder, previous.without_idle_judges(folder).added_judges) if previous else ()
    manifest = Manifest(study, models, entities, inputs, unreachable, pinboard, added)
    for name in study.experiments:
        if check := experiment(name).check:
            check(Context(manifest, Planner(Store(folder)), name))
    return manifest


def _earlier_run(study: Study, previous: Manifest | None) -> EarlierRun | None:
    if previous is None or previous.entities.empty or previous.study.seed != study.seed:
        return None
    before, now = ({(model.id, model.revision) for model in each.models} for each in (previous.study, study))
    return EarlierRun(previous.entities, previous.study.entities, had_every_tokenizer=now <= before)


def _added_judges(study: Study, folder: Folder, earlier: Sequence[Judge]) -> tuple[Judge, ...]:
    """The study's own settings win, but a batch that `familiar judge` bought is collected, not bought again."""
    listed = {key for judge in study.judges for key in (judge.name, judge.content_key)}
    waiting = {judge.content_key for judge in earlier if judge.batch and folder.sizes(intents_folder(judge))}
    collecting = [judge.model_copy(update={"batch": True}) for judge in study.judges if judge.content_key in waiting]
    return (*(judge for judge in earlier if not {judge.name, judge.content_key} & listed), *collecting)


def _pin_models(
    study: Study, pinboard: Pinboard, resources: Resources, stand_ins: bool
) -> tuple[dict[str, ModelPin], dict[str, str]]:
    dtype = cache(lambda: best_dtype(resources))
    models, unreachable = {}, {}
    for source in study.models:
        try:
            models[source.name] = pinboard.pin(source, study.dtype, dtype)
        except UserError as error:
            unreachable[source.name] = str(error)
            if stand_ins:
                models[source.name] = stand_in(source, "bfloat16" if study.dtype == "auto" else study.dtype)
    if not models:
        raise UserError("\n".join(dict.fromkeys(unreachable.values())))
    return models, unreachable


def _check_domains(study: Study, entities: pd.DataFrame) -> None:
    if entities.empty:
        return
    domains = list(entities["domain"].unique())
    named = {f"{name}.domains": set(study.scope(name).domains or ()) for name in study.experiments}
    named |= {f"prompts.{name}": set(prompt.templates) - {"default"} for name, prompt in study.prompts.items()}
    for place, listed in named.items():
        for domain in sorted(listed - set(domains)):
            hint = nearest(domain, domains)
            # A template for a domain that this table lacks is harmless, unless it is a misspelling of one it has.
            if place.endswith(".domains") or hint.startswith("Did you mean"):
                raise UserError(f"{place}: the entities have no domain {domain!r}. {hint}")
    for name, prompt in study.prompts.items():
        if "default" not in prompt.templates and (bare := [d for d in domains if d not in prompt.templates]):
            raise UserError(f"prompts.{name}: there is no template for the domain {bare[0]!r}, and no `default`.")
