"""One pass over a study: every experiment on every model, side by side, and then the report's sections."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from familiar.analysis import published
from familiar.analysis.report import render_section
from familiar.harness.errors import Incomplete, UserError
from familiar.harness.pins import ModelPin
from familiar.harness.store import DamagedShardError
from familiar.jobs import entity_audit
from familiar.jobs.bounds import Bound, still_to_name
from familiar.jobs.comparison import Publication
from familiar.jobs.context import Context
from familiar.jobs.experiments import NAMES, experiment
from familiar.jobs.experiments.base import Result, Tables
from familiar.jobs.manifest import Manifest
from familiar.jobs.planner import Planner

log = logging.getLogger(__name__)


@dataclass
class Part:
    """What one experiment has come to."""

    tables: Tables = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    section: dict[str, Any] | None = None


class Sweep:
    def __init__(self, manifest: Manifest, planner: Planner) -> None:
        self.manifest = manifest
        self.planner = planner
        self.parts: dict[str, Part] = {name: Part() for name in NAMES if name in manifest.study.experiments}
        self.unfinished: dict[tuple[str, str], str] = {}
        """Why an experiment has no result for a model. The model is "" for what joins the models."""
        self.errors = 0
        """How many of those are not just for want of items."""
        self._bounds: dict[str, dict[str, Bound]] = {name: {} for name in manifest.models}
        """By model and experiment, until the experiment has its result for that model."""

    async def run(self) -> None:
        steps = [self._run_experiment(name) for name in self.parts]
        if not self.manifest.entities.empty:
            self.parts["entities"] = Part()
            steps.append(self._attempt("entities", "", self._audit_entities()))
        await asyncio.gather(*steps)
        if publication := self.manifest.study.compare_with:
            await self._attempt("published", "", self._compare(publication))

    def still_to_name(self, model: str | None = None) -> dict[str, int]:
        """By stage, at most how many further items depend on results that are not there yet."""
        further: Counter[str] = Counter()
        for name in [model] if model else self._bounds:
            further += still_to_name(list(self._bounds[name].values()))
        return dict(further)

    async def _run_experiment(self, name: str) -> None:
        context = Context(self.manifest, self.planner, name)
        models, part = context.models, self.parts[name]
        results = await asyncio.gather(*(self._attempt(name, m.name, self._measure(name, m)) for m in models))
        frames: dict[str, list[pd.DataFrame]] = {}
        for model, result in zip(models, results, strict=True):
            for title, value in (result or {}).items():
                if isinstance(value, bytes):
                    part.files[f"results/{model.name}/{title}"] = value
                elif isinstance(value, pd.DataFrame):
                    labelled = value.drop(columns="model", errors="ignore")
                    labelled.insert(0, "model", model.name)
                    frames.setdefault(title, []).append(labelled)
        part.tables = {title: _join(alike) for title, alike in frames.items()}
        wanted = self.manifest.study.scope(name).models or [model.name for model in self.manifest.study.models]
        whole = all(result is not None for result in results) and not self.manifest.unreachable.keys() & set(wanted)
        if part.tables:
            await self._attempt(name, "", self._conclude(name, context, whole))

    async def _measure(self, name: str, model: ModelPin) -> Result:
        context = Context(self.manifest, self.planner, name, model)
        self._bounds[model.name][name] = context.bound
        result = await experiment(name).measure(context, model)
        del self._bounds[model.name][name]
        return result

    async def _conclude(self, name: str, context: Context, whole: bool) -> None:
        part, combine = self.parts[name], experiment(name).combine
        if combine and whole:
            part.tables |= await combine(context, part.tables)
        elif combine:  # a test over the models that happened to finish would pass for a test over all of them
            self.unfinished[name, ""] = "its comparison across models waits for all of them"
        await self._draw(part, context, experiment(name).section)

    async def _audit_entities(self) -> None:
        context = Context(self.manifest, self.planner, self.manifest.study.experiments[0])
        part = self.parts["entities"]
        part.tables = await entity_audit.measure(context)
        await self._draw(part, context, entity_audit.section)

    async def _compare(self, publication: Publication) -> None:
        study = self.manifest.study
        measured = {name: table for part in self.parts.values() for name, table in part.tables.items()}
        part = Part({"published": published.compare(publication.model_dump(), measured, study.protocol)})
        part.tables["published_notes"] = pd.DataFrame({"note": publication.notes}, dtype=str)
        self.parts = {"published": part, **self.parts}
        await self._draw(part, Context(self.manifest, self.planner, study.experiments[0]), published.section)

    async def _draw(self, part: Part, context: Context, build: Callable[[Tables], Any]) -> None:
        part.section = await context.analyse(render_section, build, part.tables)
        part.files |= {name: value for name, value in part.section.items() if isinstance(value, bytes)}

    async def _attempt(self, name: str, model: str, step: Awaitable[Any]) -> Any:
        """One model's trouble does not stop the others."""
        try:
            return await step
        except Incomplete as error:
            self.unfinished[name, model] = str(error)
            return None
        except UserError as error:
            self.unfinished[name, model] = str(error)
        except DamagedShardError as error:
            self.planner.store.damaged.add(str(error))
            self.unfinished[name, model] = f"{error} is damaged"
        except OSError:
            raise
        except Exception as error:
            log.exception("%s failed. This is a bug in familiar; the other work goes on.", name)
            self.unfinished[name, model] = f"{type(error).__name__}: {error}"
        self.errors += 1
        return None


def _join(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)
