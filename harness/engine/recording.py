"""Rows that need one pass: batch them, and fetch each batch's results while the next one runs."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from familiar.harness.engine.batching import Limits, next_batch, queue_of
from familiar.harness.engine.devices import Download
from familiar.harness.engine.diagnosis import locate_fault
from familiar.harness.engine.forward.paths import Path
from familiar.harness.engine.forward.sequence import Sequence
from familiar.harness.engine.readouts.recorder import Recorder
from familiar.harness.rows import Record

MakeRecorder = Callable[[list[Sequence]], Recorder]


class _Launched(NamedTuple):
    recorder: Recorder
    download: Download
    seconds: float


def record_all(
    path: Path, sequences: list[Sequence], make_recorder: MakeRecorder, limits: Limits, *, padded: bool
) -> Iterator[tuple[int, Record]]:
    queue = queue_of(sequences)
    pending = None
    while queue:
        batch = next_batch(queue, limits.rows if path.packs else 1, limits.tokens, padded=padded)
        launched = limits.attempt(lambda: _launch(path, make_recorder(batch)), batch)  # noqa: B023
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
def _launch(path: Path, recorder: Recorder) -> _Launched:
    started = time.perf_counter()
    download = Download(recorder.finish(path.forward(recorder.sequences, recorder)))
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
