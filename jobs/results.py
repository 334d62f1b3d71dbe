"""What a run leaves beside its store: tables, figures, the report and run.json."""

import datetime
import platform
from collections import Counter
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from familiar.analysis.report import render_page
from familiar.harness.entities.writing import csv_bytes
from familiar.harness.items import MODEL_STAGES
from familiar.harness.store import Folder
from familiar.jobs.experiments.base import Tables
from familiar.jobs.layout import FORMAT, REPORT, RUN
from familiar.jobs.manifest import Manifest
from familiar.jobs.sweep import Sweep

_LIBRARIES = ("familiar", "torch", "transformers", "ray", "numpy", "pandas", "scikit-learn", "scipy")
_NAMED_FAILURES = 3


@dataclass(frozen=True)
class Outcome:
    folder: str
    tables: Tables
    """As in `results/`, by name."""
    findings: dict[str, list[str]]
    """The report's findings, by section."""
    stages: dict[str, dict[str, float]]
    """This invocation's `computed`, `cached`, `failed`, `missing` and `seconds`, by stage."""
    problems: list[str]
    """What is unfinished, and why."""
    awaits_judges: bool = False
    """Nothing went wrong: all that is unfinished waits for judge calls that this invocation was not to make."""

    @property
    def complete(self) -> bool:
        return not self.problems


def write_results(folder: Folder, sweep: Sweep, stages: dict[str, dict[str, float]]) -> Outcome:
    manifest, problems = sweep.manifest, describe_problems(sweep)
    tables = {name: table for part in sweep.parts.values() for name, table in part.tables.items()}
    files = {name: data for part in sweep.parts.values() for name, data in part.files.items()}
    for name, table in tables.items():
        files[f"results/{name}.parquet"] = table.to_parquet(index=False)
        files[f"results/{name}.csv"] = csv_bytes(table)
    sections = [part.section for part in sweep.parts.values() if part.section]
    facts = _facts(manifest, _engines(folder, stages))
    files[REPORT] = render_page(manifest.study.title or "Entity familiarity", sections, facts, problems).encode()

    # A file from before must not pass for a current result, and it may be the only copy.
    earlier = _recorded_files(folder)
    write_run(folder, manifest, stages, "writing", files=sorted({*earlier, *files}))
    for name in set(earlier) - files.keys():
        if folder.exists(name):
            folder.move(name, f"outdated/{name}")
    for name, data in files.items():
        folder.write(name, data)
    write_run(folder, manifest, stages, "incomplete" if problems else "complete", problems, sorted(files))

    planner = sweep.planner
    withheld = {stage for stage, tally in planner.tallies.items() if tally.counts["withheld"]}
    faultless = not (manifest.unreachable or planner.halts or planner.failures or sweep.errors)
    findings = {section["title"]: list(section["findings"] or ()) for section in sections}
    return Outcome(str(folder), tables, findings, stages, problems, faultless and withheld == {"judge"})


def write_run(
    folder: Folder,
    manifest: Manifest,
    stages: dict[str, dict[str, float]],
    status: str,
    problems: list[str] | None = None,
    files: list[str] | None = None,
) -> None:
    models = {
        name: {
            "id": pin.weights.source,
            "revision": pin.weights.revision,
            "adapter_revision": pin.adapter and pin.adapter.revision,
            "dtype": pin.dtype,
        }
        for name, pin in manifest.models.items()
    }
    record: dict[str, Any] = {
        "format": FORMAT,
        "status": status,
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "problems": problems or [],
        "stages": stages,
        "label_judge": manifest.label_judge.name,
        "models": models,
        "versions": _versions(),
        "models_ran_on": _engines(folder, stages),
        "study": manifest.study.model_dump(mode="json"),
        "files": _recorded_files(folder) if files is None else files,
    }
    folder.write_json(RUN, record)


def describe_problems(sweep: Sweep) -> list[str]:
    planner = sweep.planner
    problems = [f"{name} was left out. {reason}" for name, reason in sweep.manifest.unreachable.items()]
    problems += [f"{reason} ({count:,} items not done)" for reason, count in planner.halts.items()]
    named: Counter[str] = Counter()
    for failure in planner.failures:
        stage, owner = failure.item.stage, failure.item.owner_name
        named[stage] += 1
        if named[stage] <= _NAMED_FAILURES:
            problems.append(
                f"{stage} of {failure.label[:200]!r}{f' on {owner}' if owner else ''} failed: {failure.reason}"
            )
    for stage, tally in planner.tallies.items():
        if tally.counts["failed"] > min(named[stage], _NAMED_FAILURES):
            problems.append(f"In all, {tally.counts['failed']:,} {stage} items failed. `familiar status` lists them.")
    for (name, model), reason in sweep.unfinished.items():
        problems.append(f"{name} has no result for {model}: {reason}" if model else f"{name} is unfinished: {reason}")
    return [problem if problem.endswith((".", "?")) else f"{problem}." for problem in problems]


def _recorded(folder: Folder, key: str) -> list[str]:
    return list(folder.read_json(RUN).get(key, [])) if folder.exists(RUN) else []


def _recorded_files(folder: Folder) -> list[str]:
    files = _recorded(folder, "files")
    return [name for name in files if name.startswith(("results/", "figures/")) and ".." not in name.split("/")]


def _engines(folder: Folder, stages: dict[str, dict[str, float]]) -> list[str]:
    """The libraries of every invocation that ran a model. A laptop that only writes the report adds none."""
    ran = any(stages[stage]["computed"] for stage in MODEL_STAGES if stage in stages)
    ours = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "transformers"))
    return list(dict.fromkeys(_recorded(folder, "models_ran_on") + [ours] * ran))


def _facts(manifest: Manifest, engines: list[str]) -> dict[str, str]:
    study = manifest.study
    facts = {"Protocol": f"{study.protocol}, seed {study.seed}"}
    for name, pin in manifest.models.items():
        origin = "a folder" if pin.weights.local else pin.weights.source
        facts[f"Model {name}"] = f"{origin} at {pin.weights.revision[:12]}, {pin.dtype}, {pin.layers} layers"
    for name, prompt in study.prompts.items():
        facts[f"Prompt {name}"] = " · ".join(dict.fromkeys(prompt.templates.values()))
    if {"behaviour", "gating", "magnitude"} & set(study.experiments):
        facts["Labels from"] = manifest.label_judge.name
    if engines:
        facts["Models ran on"] = "; ".join(engines)
    return facts | {"Software": ", ".join(f"{name} {version}" for name, version in _versions().items())}


def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in _LIBRARIES}
