"""What a run would compute and cost. Nothing is computed or written, and no weights are loaded."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from familiar.harness.cluster import Resources
from familiar.harness.items import MODEL_STAGES
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Capture, Generate, Prompt, Row
from familiar.harness.store import Folder
from familiar.jobs.changes import describe_changes
from familiar.jobs.execute import dry_sweep
from familiar.jobs.layout import Location
from familiar.jobs.manifest import Manifest
from familiar.jobs.resolve import StudyLike, load_study, previous_manifest, resolve
from familiar.jobs.studies import DatasetUnavailable
from familiar.judges import Cost, estimate_cost, missing_key

_SAMPLE = 200
_CHARACTERS_PER_TOKEN = 3


class Work(NamedTuple):
    stage: str
    owner: str
    """The model or judge."""
    cached: int
    to_compute: int
    to_name: int
    """At most this many more, which depend on results that are not there yet."""
    tokens: int
    """About how many the model reads and writes for both kinds, if every answer runs to its limit."""
    bytes: int
    """About how much they add to the store."""


@dataclass(frozen=True)
class Plan:
    work: list[Work]
    costs: list[Cost]
    changes: list[str]
    """How the study differs from the one that the folder last ran, and what that invalidates."""
    unfinished: list[str]
    """The experiments whose analysis is still to do."""
    warnings: list[str]
    """Models that cannot be reached, and keys that are missing."""


def plan(study: StudyLike, out: Location, *, resources: Resources | None = None) -> Plan:
    folder = Folder(out)
    previous = previous_manifest(folder)
    try:
        settings, warnings = load_study(study), []
    except DatasetUnavailable as error:
        if previous:  # the stand-in's names would all count as new
            raise
        settings, warnings = load_study(error.stand_in), [f"The figures assume a table of the right shape. {error}"]
    manifest = resolve(settings, folder, previous, resources or Resources(), stand_ins=True)
    sweep = dry_sweep(folder, manifest)
    items = sweep.planner.items
    missing = [items[key] for key, state in sweep.planner.states.items() if state != "cached"]
    named = Counter((item.stage, getattr(item.owner, "name", "")) for item in items.values())

    work = []
    for name, pin in manifest.models.items():
        rows = {stage: [i.work for i in missing if i.stage == stage and i.owner.name == name] for stage in MODEL_STAGES}
        further = sweep.still_to_name(name)
        prompts = [row.prompt for stage in MODEL_STAGES for row in rows[stage]] or _some_prompts(manifest)
        busy = any(rows[stage] or stage in further for stage in MODEL_STAGES)
        prompt_tokens = _mean_tokens(pin, prompts, name not in manifest.unreachable) if busy else 0
        for stage in MODEL_STAGES:
            new, more = len(rows[stage]), further.get(stage, 0)
            if named[stage, name] or more:
                tokens, size = _each(manifest, pin, stage, rows[stage], prompt_tokens)
                total = new + more
                work.append(
                    Work(stage, name, named[stage, name] - new, new, more, round(total * tokens), round(total * size))
                )
    to_judge = Counter(item.owner.name for item in missing if item.stage == "judge")
    for judge in manifest.judges:
        if count := named["judge", judge.name]:
            work.append(Work("judge", judge.name, count - to_judge[judge.name], to_judge[judge.name], 0, 0, 0))
    further_calls = sweep.still_to_name().get("judge", 0)
    if further_calls:
        work.append(Work("judge", "all judges", 0, 0, further_calls, 0, 0))

    costs = estimate_cost(missing, manifest.judges, further_calls, settings.behaviour.max_new_tokens, settings.rubrics)
    warnings += _out_of_reach(manifest)
    calling = {cost.judge for cost in costs}
    warnings += [why for judge in manifest.judges if judge.name in calling and (why := missing_key(judge))]
    unfinished: list[str] = list(dict.fromkeys(name for name, _ in sweep.unfinished if name in settings.experiments))
    return Plan(work, costs, describe_changes(previous, manifest) if previous else [], unfinished, warnings)


def _out_of_reach(manifest: Manifest) -> list[str]:
    """One line for each reason."""
    alike: dict[str, list[str]] = {}
    for name, why in manifest.unreachable.items():
        alike.setdefault(why.replace(manifest.models[name].weights.source, "ID"), []).append(name)
    return [
        f"{names[0]} cannot be reached, so its figures assume a typical shape. {manifest.unreachable[names[0]]}"
        + (f" The same goes for {', '.join(names[1:])}." if names[1:] else "")
        for names in alike.values()
    ]


def _some_prompts(manifest: Manifest) -> list[Prompt]:
    table = manifest.entities.head(_SAMPLE)
    templates = list(manifest.study.prompts.values())[:1]
    return [
        template.about(*row) for template in templates for row in zip(table["entity"], table["domain"], strict=True)
    ]


def _mean_tokens(pin: ModelPin, prompts: Sequence[Prompt], reachable: bool) -> float:
    sample = prompts[:: max(1, len(prompts) // _SAMPLE)]
    if not sample:
        return 0.0
    if not reachable:
        return fmean(len(prompt.text) for prompt in sample) / _CHARACTERS_PER_TOKEN
    from familiar.harness.engine import Renderer, load_tokenizer

    return fmean(len(rendered.ids) for rendered in Renderer(load_tokenizer(pin), pin.date).render(sample))


def _each(
    manifest: Manifest, pin: ModelPin, stage: str, rows: Sequence[Row], prompt_tokens: float
) -> tuple[float, float]:
    """The tokens and stored bytes of a typical item."""
    vector = pin.width * (2 if pin.dtype == "bfloat16" else 4)
    answer = float(manifest.study.behaviour.max_new_tokens)
    if stage == "generate":
        answer = fmean([row.decoding.max_new_tokens for row in rows if isinstance(row, Generate)] or [answer])
        return prompt_tokens + answer, 100 + 4 * answer
    if stage == "trace":
        return prompt_tokens + answer, vector + 64 * answer
    sizes = []
    for readouts in [row.readouts for row in rows if isinstance(row, Capture)] or [manifest.study.capture.readouts]:
        layers = (
            len(readouts.residual) if isinstance(readouts.residual, tuple) else readouts.residual * (pin.layers + 1)
        )
        per_block = 6 + 2 * pin.heads * readouts.heads + pin.heads * readouts.entity_attention
        sizes.append(vector * (2 * layers + len(readouts.tokens) * prompt_tokens) + 4 * pin.layers * per_block)
    return prompt_tokens, fmean(sizes)
