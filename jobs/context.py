"""What an experiment sees of a run: its share of the study, and ways to ask for work.

Every `await` here returns once the items are in the store. Where they cannot be had (in `plan`, or after a failure)
it raises Incomplete, which ends the experiment for that model. Experiments therefore need no case for resuming.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from familiar.harness.errors import Incomplete
from familiar.harness.items import Item, model_item
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Capture, Prompt, Row
from familiar.harness.store import Records
from familiar.harness.tasks import task_item
from familiar.jobs.bounds import Bound
from familiar.jobs.manifest import Manifest
from familiar.jobs.planner import Planner


class Context:
    def __init__(self, manifest: Manifest, planner: Planner, experiment: str, model: ModelPin | None = None) -> None:
        self.manifest = manifest
        self.study = manifest.study
        self.method = manifest.study.statistics
        self.inputs = manifest.inputs
        self.experiment = experiment
        self.bound = Bound()
        self._planner = planner
        self._model = model
        self._scope = self.study.scope(experiment)

    def of(self, experiment: str) -> "Context":
        """This context with another experiment's share of the study."""
        other = Context(self.manifest, self._planner, experiment, self._model)
        other.bound = self.bound
        return other

    @property
    def models(self) -> list[ModelPin]:
        chosen = self._scope.models
        return [model for name, model in self.manifest.models.items() if chosen is None or name in chosen]

    @property
    def prompt_names(self) -> list[str]:
        """The main prompt first."""
        return list(self._scope.prompts or self.study.prompts)

    @property
    def listed_prompts(self) -> list[str]:
        """The main prompt alone, unless the experiment's own `prompts` lists others."""
        return list(self._scope.prompts or self.prompt_names[:1])

    @cached_property
    def entities(self) -> pd.DataFrame:
        """This experiment's rows of the entity table. They are sorted, unless splits follow the files' order."""
        table = self.manifest.entities
        if self._scope.domains:
            table = table[table["domain"].isin(self._scope.domains)]
        if self.method.splits == "hashed":
            table = table.sort_values(["domain", "entity"])
        return table.reset_index(drop=True)

    def prompts(self, entities: pd.DataFrame, name: str | None = None) -> list[Prompt]:
        """One prompt for each row, from the named template or the main one."""
        return self.study.prompts[name or self.prompt_names[0]].about_each(entities)

    def expect(self, shared: str | None = None, /, **most: int) -> None:
        """Add to the upper bound, by stage, on all the items that this experiment asks for on this model.

        Call it before the first `await`: `plan` shows what exceeds the items named so far as depending on results.
        Experiments that give the same `shared` key mean the same items, which `plan` then counts once.
        """
        self.bound.expect(most, shared)

    async def capture(self, model: ModelPin, entities: pd.DataFrame, prompt: str | None = None) -> Records:
        """The study's standard capture of each row, which all experiments share."""
        readouts = self.study.capture.readouts
        return await self.run(model, [Capture(text, readouts) for text in self.prompts(entities, prompt)])

    async def run(self, model: ModelPin, rows: Iterable[Row]) -> Records:
        return await self.need([model_item(model, row) for row in rows])

    async def stream(self, model: ModelPin, rows: Iterable[Row]) -> AsyncIterator[tuple[list[int], Records]]:
        """Like `run`, but yields positions in `rows` and their records as each shard arrives."""
        items = [model_item(model, row) for row in rows]
        self.bound.note(items)
        async for positions in self._planner.arrivals(items):
            yield positions, self._planner.records([items[position] for position in positions])

    def start(self, items: Sequence[Item]) -> None:
        """Set items going without waiting for them."""
        self.bound.note(items)
        self._planner.request(items)

    async def need(self, items: Sequence[Item], *, optional: bool = False) -> Records:
        """The records of `items`. A judge call that failed is absent from them, and counted as failed.

        With `optional`, items that this invocation may not compute are absent too, and do not make it incomplete.
        """
        self.bound.note(items)
        try:
            async for _ in self._planner.arrivals(items):
                pass
        except Incomplete:
            if not optional:
                raise
        return self._planner.records(items)

    async def derive(self, function: Callable[..., dict[str, Any]], *args: Any, version: int, **kwargs: Any) -> Any:
        """Compute something that model rows will depend on, such as a direction. The model stays loaded meanwhile.

        The result is stored under the arguments' values and `version`, so no later release recomputes it and
        orphans its children. Raise `version` when the function's result changes. See `analyse` for the rest.
        """
        return (await self.need([task_item(function, args, kwargs, version=version, model=self._model)])).record(0)

    async def analyse(self, function: Callable[..., dict[str, Any]], *args: Any, **kwargs: Any) -> Any:
        """Run a module-level function as a single-threaded Ray task, unless its result is stored already.

        Arguments are anything that `digest` takes, Records included. The result is a dict of frames, arrays, bytes,
        lists and scalars. It is stored under the arguments' values and this package's source.
        """
        return (await self.need([task_item(function, args, kwargs, version=None, model=self._model)])).record(0)
