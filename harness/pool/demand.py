"""Telling the autoscaler how many more GPUs the run could use.

The demand is made of tasks that wait for GPUs and then do nothing. Unlike `request_resources`, they end with the
driver, so a killed run cannot keep paid nodes up.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import ray

from familiar.harness.cluster.resources import Resources
from familiar.harness.pool.placement import Seat

_MOST_GPUS = 512


@ray.remote(num_cpus=0)
def _wait_for_gpus() -> None:
    pass


class Demand:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._waiting: dict[Any, int] = {}

    def set(self, asks: Sequence[int], taken: Sequence[Seat]) -> None:
        """`asks` gives the GPUs of each further copy of a model. The run's own limits are applied here."""
        room = (self._resources.gpus or _MOST_GPUS) - sum(seat.gpus for seat in taken)
        copies = len(asks) if self._resources.workers is None else self._resources.workers - len(taken)
        wanted: Counter[int] = Counter()
        for gpus in asks[:copies]:
            if (room := room - gpus) >= 0:
                wanted[gpus] += 1
        if self._waiting:
            _, pending = ray.wait(list(self._waiting), num_returns=len(self._waiting), timeout=0)
            self._waiting = {task: self._waiting[task] for task in pending}
        for task, gpus in list(self._waiting.items()):
            wanted[gpus] -= 1
            if wanted[gpus] < 0:
                ray.cancel(task)
                del self._waiting[task]
        for gpus in wanted.elements():
            self._waiting[_wait_for_gpus.options(num_gpus=gpus).remote()] = gpus
