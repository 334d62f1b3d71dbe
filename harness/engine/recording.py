"""Rows that need one pass: batch them, and fetch each batch's results while the next one runs."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch

from familiar.harness.engine.batching import Limits, next_batch, queue_of, shares_long_prefixes
from familiar.harness.engine.devices import Download
from familiar.harness.engine.diagnosis import locate_fault
from familiar.harness.engine.forward.paths import Cache, Logits, Path
from familiar.harness.engine.forward.reader import Reader
from familiar.harness.engine.forward.sequence import Sequence
from familiar.harness.engine.readouts.recorder import Recorder
from familiar.harness.rows import Record

MakeRecorder = Callable[[list[Sequence]], Recorder]


class _Launched(NamedTuple):
    recorder: Recorder
    download: Download
    seconds: float


class _Passes:
    """Runs batch after batch. Where prefixes are long, each batch finds the last sequence of the one before cached."""

    def __init__(self, path: Path, sequences: list[Sequence], limits: Limits) -> None:
        self._path, self._sequences = path, sequences
        self._carries = path.packs and shares_long_prefixes(sequences, limits.tokens)
        self._carried: tuple[Cache, Sequence] | None = None

    def forward(self, batch: list[Sequence], reader: Reader) -> Logits:
        if not self._carries:
            return self._path.forward(batch, reader)
        cache, *held = self._carried or (Cache(self._sequences, self._path.anatomy.layers, lasting=True),)
        self._carried = None  # a pass that fails leaves the cache half written
        batch = [replace(sequence) for sequence in batch]  # so that the caller's can run again from their start
        logits = self._path.forward(batch, reader, cache)
        for sequence in (*held, *batch[:-1]):
            self._path.release(sequence, cache)
        self._carried = cache, batch[-1]
        return logits


def record_all(
    path: Path, sequences: list[Sequence], make_recorder: MakeRecorder, limits: Limits, *, padded: bool
) -> Iterator[tuple[int, Record]]:
    queue = queue_of(sequences)
    passes, pending = _Passes(path, list(queue), limits), None
    while queue:
        batch = next_batch(queue, limits.rows if path.packs else 1, limits.tokens, padded=padded)
        launched = limits.attempt(lambda: _launch(passes, make_recorder(batch)), batch)  # noqa: B023
        if launched is None:
            queue.extendleft(reversed(batch))
        if pending:
            yield from _collect(path, pending)
        pending = launched
        if pending and path.anatomy.device.type == "cpu":  # there is no copy to overlap
            yield from _collect(path, pending)
            pending = None
    if pending:
        yield from _collect(path, pending)


@torch.inference_mode()
def _launch(passes: _Passes, recorder: Recorder) -> _Launched:
    started = time.perf_counter()
    download = Download(recorder.finish(passes.forward(recorder.sequences, recorder)))
    return _Launched(recorder, download, time.perf_counter() - started)


def _collect(path: Path, launched: _Launched) -> Iterator[tuple[int, Record]]:
    started = time.perf_counter()
    columns, sequences = launched.download.wait(), launched.recorder.sequences
    if suspects := [sequence for sequence, fine in zip(sequences, columns.pop("finite"), strict=True) if not fine]:
        raise locate_fault(path, suspects)
    per_token = (launched.seconds + time.perf_counter() - started) / sum(len(s.tokens) for s in sequences)
    for place, sequence in enumerate(sequences):
        record = launched.recorder.record(sequence, {name: column[place] for name, column in columns.items()})
        yield sequence.index, record | {"seconds": per_token * len(sequence.tokens)}
