"""One workload through the engine and every peer, with a check that their outputs agree."""

import importlib.util
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from benchmarks.engine.floor import floor_seconds, measure_machine
from benchmarks.engine.peers import ContinuousBatching, Nnsight, Transformers
from benchmarks.engine.subject import Subject, records_of, timed
from benchmarks.engine.workloads import spread
from familiar.harness.arrays import widen
from familiar.harness.rows import Capture, Decoding, Generate, Record, Row, Trace

ENGINE, FLOOR, LOOP = "familiar", "floor", "one-prompt loop"
_SIZES = {  # by device, then by what is batched: tokens for captures, and otherwise rows
    "cpu": {Capture: (1024, 2048, 4096, 8192), Generate: (128, 256, 512), ContinuousBatching: (10, 20, 40)},
    "cuda": {Capture: (2048, 8192, 32768), Generate: (128, 320, 800, 1600), ContinuousBatching: (400, 1600)},
}


@dataclass
class Cell:
    workload: str
    contender: str
    total: int
    """Rows in the whole workload."""
    rows: int = 0
    """Rows that were timed."""
    seconds: float | None = None
    batch: int | None = None
    tried: dict[int, float] | None = None
    """Seconds per row at each batch size tried."""
    answer_tokens: float | None = None
    agrees: bool | None = None
    note: str = ""


class Race:
    def __init__(self, subject: Subject, peer_seconds: float, scale: float) -> None:
        self._subject, self._peer_seconds = subject, peer_seconds
        self.machine = measure_machine(subject)
        self._sizes = {
            kind: sorted({max(2, round(size * scale**0.5)) for size in sizes})
            for kind, sizes in _SIZES[subject.model.device.type].items()
        }
        self._timed: dict[Row, Record] = {}
        self._ours: dict[Row, Record] = {}
        """The engine's records: those that were timed, and any computed since to check a peer."""
        self._transformers = Transformers(subject)

    def run(self, workload: str, rows: list[Any], share: float) -> Iterator[Cell]:
        """The engine runs all the rows of `share` of the prompts."""
        for cell in self._cells(Cell(workload, ENGINE, len(rows)), rows, share):
            took = f"{cell.rows} rows in {cell.seconds:.1f} s" if cell.seconds else "not run"
            print(f"{workload}, {cell.contender}: {took}. {cell.note}", file=sys.stderr)
            yield cell

    def _cells(self, blank: Cell, rows: list[Any], share: float) -> Iterator[Cell]:
        engine, kind = self._subject.engine, type(rows[0])
        own = _whole_prompts(rows, share * len(rows))
        records_of(engine, _warm_up(rows))
        self._timed, seconds = timed(lambda: records_of(engine, own))
        self._ours = dict(self._timed)
        yield replace(blank, rows=len(own), seconds=seconds, answer_tokens=_answer_tokens(self._ours))
        floor = floor_seconds(self._subject, self.machine, self._ours)
        yield replace(blank, contender=FLOOR, rows=len(own), seconds=floor)

        yield self._best(replace(blank, contender=LOOP), self._transformers, rows, [1])
        if kind is Trace:
            return
        sizes = self._sizes[kind]
        if kind is Capture:
            length = np.mean([record["n_tokens"] for record in self._timed.values()])
            sizes = [max(2, round(tokens / length)) for tokens in sizes]
        batched = self._best(replace(blank, contender="batched transformers"), self._transformers, rows, sizes)
        yield batched
        if kind is Generate:
            self._sizes[kind] = [batched.batch]  # the search is costly, and the same batches follow
        if importlib.util.find_spec("nnsight"):
            yield self._best(replace(blank, contender="nnsight"), Nnsight(self._subject), rows, [batched.batch])
        else:
            yield replace(blank, contender="nnsight", note="not installed")
        if kind is Generate:
            peer, sizes = ContinuousBatching(self._subject), self._sizes[ContinuousBatching]
            paged = self._best(replace(blank, contender="continuous batching"), peer, rows, sizes)
            self._sizes[ContinuousBatching] = [paged.batch]
            yield paged

    def _best(self, cell: Cell, peer: Transformers, rows: list[Any], sizes: list[int]) -> Cell:
        """Time the peer at each batch size, and keep its best."""
        probe = _warm_up(rows)
        probed = {row: peer([row])[0][0] for row in probe}
        trials = {}
        for size in sorted({min(size, len(rows)) for size in sizes}):
            records: dict[Row, Record] = {}
            count, seconds = 0, 0.0
            try:
                for batch in self._batches(peer, rows, size):
                    results, took = peer(batch)
                    records |= zip(batch, results, strict=True)
                    count, seconds = count + len(batch), seconds + took
                    if seconds >= self._peer_seconds:
                        break
            except torch.OutOfMemoryError:
                if not trials:
                    raise
                break
            trials[size] = (count, seconds, records)
        tried = {size: seconds / count for size, (count, seconds, _) in trials.items()}
        size = min(tried, key=tried.__getitem__)
        count, seconds, records = trials[size]
        # Samples come from different generators, so there the greedy warm-up rows are what can be compared.
        sampled = isinstance(rows[0], Generate) and rows[0].decoding.temperature > 0
        agrees, note = self._compare(probed if sampled else records)
        measured = {"rows": count, "seconds": seconds, "answer_tokens": _answer_tokens(records)}
        return replace(cell, batch=size, tried=tried, agrees=agrees, note=note, **measured)

    def _batches(self, peer: Transformers, rows: list[Any], size: int) -> list[list[Any]]:
        """The workload in batches, ordered so that the first few are typical of it."""
        if isinstance(rows[0], Generate) and (size == 1 or isinstance(peer, ContinuousBatching)):
            # Without padding the cost follows the answers' lengths, so start where the engine's were nearest its mean.
            lengths = {row: len(self._timed[row]["tokens"]) for row in rows if row in self._timed}
            groups = defaultdict(list)
            for row in lengths:
                groups[row.interventions].append(row)
            batches = [batch for group in groups.values() for batch in _cut(group, size)]
            mean = np.mean(list(lengths.values()))
            return sorted(batches, key=lambda batch: abs(np.mean([lengths[row] for row in batch]) - mean))
        lengths = dict(zip(rows, map(len, peer.prompt_ids(rows)), strict=True))
        batches = _cut(sorted(rows, key=lambda row: lengths[row] + len(getattr(row, "answer", ()))), size)
        golden = (0.5 + np.arange(4 * len(batches)) * (5**0.5 - 1) / 2) % 1
        order = dict.fromkeys([*(golden * len(batches)).astype(int).tolist(), *range(len(batches))])
        return [batches[index] for index in order]

    def _compare(self, theirs: dict[Row, Record]) -> tuple[bool, str]:
        rows = spread(list(theirs), 256 if self._subject.on_gpu else 32)
        self._ours |= records_of(self._subject.engine, [row for row in rows if row not in self._ours])
        pairs = [(self._ours[row], record) for row, record in theirs.items() if row in self._ours]
        exact = self._subject.model.dtype == torch.float32
        if isinstance(rows[0], Generate):
            # In bfloat16 a near tie can go either way, and all that follows it then differs.
            same = sum(
                ours["tokens"][: None if exact else 1] == other["tokens"][: None if exact else 1]
                for ours, other in pairs
            )
            what = "greedy answers" if exact else "greedy first tokens"
            return same >= (0.95 if exact else 0.5) * len(pairs), f"{same} of {len(pairs)} {what} equal"
        error = max(relative_error(ours[name], value) for ours, other in pairs for name, value in other.items())
        return bool(error <= (1e-3 if exact else 0.25)), f"readouts within {error:.0e}"


def relative_error(got: Any, expected: Any) -> float:
    got, expected = (
        each.float().numpy() if torch.is_tensor(each) else widen(np.asarray(each)) for each in (got, expected)
    )
    return float(np.nan_to_num(np.linalg.norm(got - expected) / max(np.linalg.norm(expected), 1e-30), nan=np.inf))


def _cut(rows: list[Any], size: int) -> list[list[Any]]:
    """Into batches of nearly equal size, none above `size`."""
    return [[rows[index] for index in part] for part in np.array_split(range(len(rows)), -(-len(rows) // size))]


def _whole_prompts(rows: list[Any], count: float) -> list[Any]:
    prompts = list(dict.fromkeys(row.prompt for row in rows))
    chosen = set(spread(prompts, len(prompts) * count / len(rows)))
    return [row for row in rows if row.prompt in chosen]


def _warm_up(rows: list[Any]) -> list[Any]:
    few = spread(rows, 3)
    return [replace(row, decoding=Decoding(0, 6)) for row in few] if isinstance(rows[0], Generate) else few


def _answer_tokens(records: dict[Row, Record]) -> float | None:
    lengths = [len(record["tokens"]) for record in records.values() if "tokens" in record]
    return float(np.mean(lengths)) if lengths else None
