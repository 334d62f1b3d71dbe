"""The actor: one model on its GPUs or cores. It computes in one thread and hands out shards from another."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from familiar.harness.checkpoints import require_unchanged
from familiar.harness.cluster.gpus import visible_gpus
from familiar.harness.errors import NonFiniteError, UserError
from familiar.harness.garbage import collecting_rarely
from familiar.harness.pins import ModelPin
from familiar.harness.rows import Record, Row
from familiar.harness.store import Shard, encode

SHARD_SECONDS = 2.0
"""The most work that a kill can lose."""
SHARD_BYTES = 64 << 20
_BACKLOG_BYTES = 8 * SHARD_BYTES  # past this, the model waits for the store

Loader = Callable[[ModelPin, int, float], Any]
"""From a pin, a thread count and a share of GPU memory to an engine."""


class Fault(NamedTuple):
    """An exception as plain data, so that the driver needs neither torch nor the error's class to read it."""

    message: str
    non_finite: bool = False
    certain: bool = False
    """The input is at fault, so another try would end the same way."""

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        ours = isinstance(error, UserError | NonFiniteError)
        message = str(error) if ours else f"{type(error).__name__}: {error}"
        return cls(message.strip(), isinstance(error, NonFiniteError), ours)


class Harvest(NamedTuple):
    shards: list[Shard]
    done: bool
    fault: Fault | None


@collecting_rarely()
def load_on_worker(pin: ModelPin, threads: int, gpu_memory: float) -> Any:
    for checkpoint in filter(None, (pin.weights, pin.adapter)):
        require_unchanged(checkpoint)
    os.environ["OMP_NUM_THREADS"] = str(threads)  # Ray's launcher exports 1
    # By default OpenMP threads spin for milliseconds, which is ruinous once anything else wants one of their cores.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    import torch

    from familiar.harness.engine import load_engine

    if not torch.cuda.device_count() and visible_gpus():
        raise UserError(
            f"it was given a GPU, and torch {torch.__version__} cannot use one. Install a CUDA build, or pass --gpus 0."
        )
    torch.set_num_threads(threads)
    for device in range(torch.cuda.device_count() if gpu_memory < 1 else 0):
        torch.cuda.set_per_process_memory_fraction(gpu_memory, device)
    return load_engine(pin)


class _Thread:
    """Always the same thread, which keeps its OpenMP team and CUDA state. Unlike an executor's it is a daemon, so a
    worker that is told to exit does not go on computing, or hanging, with the GPU's memory held."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, partial(function, *args)))
        return future

    def _serve(self) -> None:
        while True:
            future, job = self._jobs.get()
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)


class Worker:
    def __init__(self, gpus: int) -> None:
        if not gpus:  # Ray shows every GPU to an actor that asked for none
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self._thread = _Thread()
        self._engine: Any = None
        self._job: Future[None] = Future()
        self._finished: list[tuple[str, Record, int]] = []
        self._bytes = 0
        self._changed = threading.Condition()

    def load(self, loader: Loader, pin: ModelPin, threads: int, gpu_memory: float) -> Fault | str | None:
        """Returns what went wrong, or the engine's note where it cannot take the fast path."""
        try:
            self._engine = self._thread.submit(loader, pin, threads, gpu_memory).result()
        except Exception as error:
            return Fault.of(error)
        return None if self._engine.fast else str(self._engine.note)

    def start(self, keys: Sequence[str], rows: Sequence[Row]) -> None:
        self._job = self._thread.submit(self._compute, keys, rows)
        self._job.add_done_callback(lambda _: self._notify())

    def collect(self, seconds: float = SHARD_SECONDS) -> Harvest:
        """Wait up to `seconds` for a shard's worth of records, or for the end of the rows, and hand them over."""
        with self._changed:
            self._changed.wait_for(lambda: self._job.done() or self._bytes >= SHARD_BYTES, seconds)
            done = self._job.done()
            records, size = {}, 0
            for key, record, record_bytes in self._finished:
                if size >= SHARD_BYTES:
                    break
                records[key] = record
                size += record_bytes
            del self._finished[: len(records)]
            self._bytes -= size
            done = done and not self._finished
            self._changed.notify_all()
        error = self._job.exception() if done else None
        return Harvest(encode(records), done, Fault.of(error) if error else None)

    def _compute(self, keys: Sequence[str], rows: Sequence[Row]) -> None:
        for index, record in self._engine.run(rows):
            record = {"prompt": rows[index].prompt.text, **record}
            size = 256 + sum(value.nbytes for value in record.values() if isinstance(value, np.ndarray))
            with self._changed:
                self._finished.append((keys[index], record, size))
                self._bytes += size
                if self._bytes >= SHARD_BYTES:
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._bytes < _BACKLOG_BYTES)

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()
