"""What a run would compute and cost. Nothing is computed or written, and no weights are loaded."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from familiar.harness.cluster import Resources
from familiar.harness.items import MODEL_STAGES, Item
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Capture, Generate, Prompt, Row
from familiar.harness.store import Folder
from familiar.jobs.changes import describe_changes
from familiar.jobs.execute import dry_sweep
from familiar.jobs.layout import Location
from familiar.jobs.manifest import Manifest
from familiar.jobs.resolve import StudyLike, load_study, previous_manifest, resolve
from familiar.jobs.studies import DatasetUnavailable
from familiar.jobs.sweep import Sweep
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
    missing = sweep.planner.uncached()
    further_calls = sweep.still_to_name().get("judge", 0)
    costs = estimate_cost(missing, manifest.judges, further_calls, settings.behaviour.max_new_tokens, settings.rubrics)
    warnings += _out_of_reach(manifest)
    calling = {cost.judge for cost in costs}
    warnings += [why for judge in manifest.judges if judge.name in calling and (why := missing_key(judge))]
    unfinished: list[str] = list(dict.fromkeys(name for name, _ in sweep.unfinished if name in settings.experiments))
    changes = describe_changes(previous, manifest) if previous else []
    return Plan(_work(sweep, missing, further_calls), costs, changes, unfinished, warnings)


def _work(sweep: Sweep, uncached: Sequence[Item], further_calls: int) -> list[Work]:
    manifest = sweep.manifest
    named = Counter((item.stage, item.owner_name) for item in sweep.planner.items.values())
    missing: defaultdict[tuple[str, str], list[Any]] = defaultdict(list)
    for item in uncached:
        missing[item.stage, item.owner_name].append(item.work)

    def count(stage: str, owner: str, more: int = 0, tokens_each: float = 0, bytes_each: float = 0) -> Work:
        new = len(missing[stage, owner])
        tokens, size = round((new + more) * tokens_each), round((new + more) * bytes_each)
        return Work(stage, owner, named[stage, owner] - new, new, more, tokens, size)

    work = []
    for name, pin in manifest.models.items():
        further = sweep.still_to_name(name)
        prompts = [row.prompt for stage in MODEL_STAGES for row in missing[stage, name]]
        if not prompts and further.keys() & MODEL_STAGES:
            prompts = _some_prompts(manifest)
        prompt_tokens = _mean_tokens(pin, prompts, name not in manifest.unreachable)
        for stage in MODEL_STAGES:
            if named[stage, name] or stage in further:
                typical = _typical_item(manifest, pin, stage, missing[stage, name], prompt_tokens)
                work.append(count(stage, name, further.get(stage, 0), *typical))
    work += [count("judge", judge.name) for judge in manifest.judges if named["judge", judge.name]]
    if further_calls:
        work.append(count("judge", "all judges", further_calls))
    return work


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
    main = next(iter(manifest.study.prompts.values()), None)
    return main.about_each(manifest.entities.head(_SAMPLE)) if main else []


def _mean_tokens(pin: ModelPin, prompts: Sequence[Prompt], reachable: bool) -> float:
    sample = prompts[:: max(1, len(prompts) // _SAMPLE)]
    if not sample:
        return 0.0
    if not reachable:
        return fmean(len(prompt.text) for prompt in sample) / _CHARACTERS_PER_TOKEN
    from familiar.harness.engine import Renderer, load_tokenizer

    return fmean(len(rendered.ids) for rendered in Renderer(load_tokenizer(pin), pin.date).render(sample))


def _typical_item(
    manifest: Manifest, pin: ModelPin, stage: str, rows: Sequence[Row], prompt_tokens: float
) -> tuple[float, float]:
    """The tokens and stored bytes of a typical item."""
    vector = pin.width * pin.bytes_per_value
    answer = float(manifest.study.behaviour.max_new_tokens)
    if stage == "generate":
        answer = fmean([row.decoding.max_new_tokens for row in rows if isinstance(row, Generate)] or [answer])
        return prompt_tokens + answer, 100 + 4 * answer
    if stage == "trace":
        return prompt_tokens + answer, vector + 64 * answer
    kinds = Counter([row.readouts for row in rows if isinstance(row, Capture)] or [manifest.study.capture.readouts])
    sizes = []
    for readouts in kinds:
        layers = (
            len(readouts.residual) if isinstance(readouts.residual, tuple) else readouts.residual * (pin.layers + 1)
        )
        # Residuals, three MLP statistics and attention entropies are kept at both points; the last two in float32.
        per_block = 6 + 2 * pin.heads * readouts.heads + pin.heads * readouts.entity_attention
        sizes.append(vector * (2 * layers + len(readouts.tokens) * prompt_tokens) + 4 * pin.layers * per_block)
    return prompt_tokens, fmean(sizes, list(kinds.values()))
