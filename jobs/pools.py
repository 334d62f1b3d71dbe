"""Starts Ray and each pool when its first item appears, so that a finished study starts nothing."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from familiar.harness.cluster import Resources, connect
from familiar.harness.items import MODEL_STAGES, Item, Pool
from familiar.jobs.planner import Planner
from familiar.judges import JudgePool

if TYPE_CHECKING:
    from familiar.harness.cluster.nodes import Survey
    from familiar.harness.pool import ModelPool, TaskPool


class Pools:
    def __init__(self, planner: Planner, resources: Resources, session: ExitStack) -> None:
        """Ray, if it is needed, stays up until `session` closes."""
        self._planner = planner
        self._resources = resources
        self._session = session
        self._queue: asyncio.Queue[Sequence[Item]] = asyncio.Queue()
        self._group = asyncio.TaskGroup()
        planner.submit = self._queue.put_nowait

    async def serve(self) -> None:
        async with self._group:
            while True:
                by_stage: dict[str, list[Item]] = {}
                for item in await self._queue.get():
                    by_stage.setdefault(item.stage, []).append(item)
                for stage, items in by_stage.items():
                    if stage != "judge" or any(item.calls_judge for item in items):
                        _ = self._survey  # starts Ray
                    self._pool(stage).submit(items)

    def _pool(self, stage: str) -> Pool:
        if stage == "judge":
            return self._judges
        return self._model_pool if stage in MODEL_STAGES else self._tasks

    @cached_property
    def _survey(self) -> "Survey":
        self._session.enter_context(connect(self._resources))
        from familiar.harness.cluster.nodes import Survey

        survey = Survey(self._resources)
        self._group.create_task(survey.serve())
        return survey

    @cached_property
    def _judges(self) -> JudgePool:
        pool = JudgePool(self._planner, self._planner.store)
        self._group.create_task(pool.serve())
        return pool

    @cached_property
    def _tasks(self) -> "TaskPool":
        from familiar.harness.pool import TaskPool

        pool = TaskPool(self._planner, self._survey, self._planner.store)
        self._group.create_task(pool.serve())
        return pool

    @cached_property
    def _model_pool(self) -> "ModelPool":
        from familiar.harness.pool import ModelPool

        pool = ModelPool(self._planner, self._survey, self._resources, self._tasks.is_deriving)
        self._group.create_task(pool.serve())
        return pool
