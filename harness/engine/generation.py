"""Continuous batching: finished answers leave the batch after every step, and waiting ones join it."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from familiar.harness.engine.answers import read_answer
from familiar.harness.engine.batching import Limits, new_tokens, queue_of
from familiar.harness.engine.devices import Download, Staged
from familiar.harness.engine.diagnosis import locate_fault
from familiar.harness.engine.forward.paths import Cache, Path
from familiar.harness.engine.forward.reader import Reader
from familiar.harness.engine.forward.sequence import Sequence
from familiar.harness.engine.prompts import Renderer
from familiar.harness.engine.sampling import Choice, choose
from familiar.harness.errors import UserError
from familiar.harness.keys import seed_from
from familiar.harness.rows import Decoding, Generate, Record


@dataclass
class _Progress:
    decoding: Decoding
    key: int
    steps: int = 0
    logprob: float = 0.0
    entropy: float = 0.0


def check_decoding(decoding: Decoding) -> None:
    if not (
        decoding.temperature >= 0 and decoding.max_new_tokens >= 1 and decoding.top_k >= 0 and 0 < decoding.top_p <= 1
    ):
        raise UserError(f"{decoding} needs temperature ≥ 0, max_new_tokens ≥ 1, top_k ≥ 0 and 0 < top_p ≤ 1.")


class Generation:
    """The answers to some rows, as an iterable of (index, record)."""

    def __init__(
        self, path: Path, rows: dict[Sequence, Generate], renderer: Renderer, stops: tuple[int, ...], limits: Limits
    ) -> None:
        self._path, self._renderer, self._stops, self._limits = path, renderer, stops, limits
        self._progress = {
            sequence: _Progress(
                row.decoding, seed_from(row.seed, row.prompt, row.sample) if row.decoding.temperature else 0
            )
            for sequence, row in rows.items()
        }
        self._waiting = queue_of(list(rows))
        self._active: list[Sequence] = []
        self._cache = self._new_cache()

    def __iter__(self) -> Iterator[tuple[int, Record]]:
        while self._waiting or self._active:
            started = time.perf_counter()
            self._admit()
            choice = self._limits.attempt(self._step, self._active)
            if choice is None:
                self._start_over()
            else:
                yield from self._advance(choice, time.perf_counter() - started)

    def _new_cache(self) -> Cache:
        return Cache(list(self._waiting), self._path.anatomy.layers, lasting=True)

    def _admit(self) -> None:
        rows = self._limits.rows if self._path.packs else 1
        reserved = sum(sequence.final_length for sequence in self._active)
        tokens, previous = len(self._active), None
        while self._waiting:
            # Rows of one prompt join together, since they share work only while they are in step.
            group = [self._waiting.popleft()]
            while self._waiting and len(group) < max(1, rows // 4) and self._waiting[0].tokens == group[0].tokens:
                group.append(self._waiting.popleft())
            reserved += sum(sequence.final_length for sequence in group)
            fits = len(self._active) + len(group) <= rows and reserved <= self._limits.cached_tokens
            if self._active and not (fits and (previous is None or tokens < self._limits.tokens)):
                self._waiting.extendleft(reversed(group))
                return
            for sequence in group:
                tokens += new_tokens(sequence, previous)
                self._active.append(previous := sequence)

    @torch.inference_mode()
    def _step(self) -> list[tuple[int, float, float]]:
        """Each active sequence's next token, its log-probability, and the entropy that it was drawn from."""
        places, choices = [], []
        for some, logits in self._path.forward(self._active, Reader(), self._cache):
            progress = [self._progress[self._active[place]] for place in some.tolist()]
            alike = defaultdict(list)
            for row, each in enumerate(progress):
                alike[each.decoding.temperature, each.decoding.top_k, each.decoding.top_p].append(row)
            for rows in alike.values():
                keys, steps = np.array([(progress[row].key, progress[row].steps) for row in rows]).T
                own = logits if len(alike) == 1 else Staged(np.array(rows)).select(logits)
                choices.append(choose(own, progress[rows[0]].decoding, keys, steps))
                places.append(some[rows])
        joined = Download(dict(zip(Choice._fields, map(torch.cat, zip(*choices, strict=True)), strict=True))).wait()
        order = np.argsort(np.concatenate(places))
        if (faulty := np.flatnonzero(~np.isfinite(joined["entropies"][order]))).size:
            raise locate_fault(self._path, [self._active[place] for place in faulty])
        return list(zip(*(joined[name][order].tolist() for name in Choice._fields), strict=True))

    def _start_over(self) -> None:
        """After running out of memory: drop the cache. The answers keep their tokens and go on from them."""
        for sequence in self._active:
            sequence.forget()
        self._waiting.extendleft(reversed(self._active))
        self._active = []
        self._cache = self._new_cache()

    def _advance(self, choices: list[tuple[int, float, float]], seconds: float) -> list[tuple[int, Record]]:
        work = [1 if self._progress[sequence].steps else len(sequence.tokens) for sequence in self._active]
        per_token = seconds / sum(work)
        going, finished = [], []
        for sequence, tokens, (token, logprob, entropy) in zip(self._active, work, choices, strict=True):
            progress = self._progress[sequence]
            progress.steps += 1
            progress.logprob += logprob
            progress.entropy += entropy
            sequence.seconds += per_token * tokens
            if not (stopped := token in self._stops):
                sequence.tokens.append(token)
            if stopped or len(sequence.tokens) == sequence.final_length:
                self._path.release(sequence, self._cache)
                finished.append((sequence.index, self._record(sequence, stopped)))
            else:
                going.append(sequence)
        self._active = going
        return finished

    def _record(self, sequence: Sequence, stopped: bool) -> Record:
        progress = self._progress.pop(sequence)
        tokens = sequence.tokens[len(sequence.rendered.ids) :]
        answer, still_reasoning = read_answer(self._renderer, sequence.rendered, tokens)
        return {
            "answer": answer,
            "tokens": tokens,
            "cut_off": still_reasoning or not stopped,
            "n_tokens": len(sequence.rendered.ids),
            "mean_logprob": progress.logprob / progress.steps,
            "mean_entropy": progress.entropy / progress.steps,
            "seconds": sequence.seconds,
        }
