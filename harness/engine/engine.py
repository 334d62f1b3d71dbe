"""The engine: checks rows, turns them into sequences, and sends each kind down the path that can serve it."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from familiar.harness.engine.answers import stop_tokens
from familiar.harness.engine.batching import Limits
from familiar.harness.engine.cpu import activate_in_place, prepack_linears
from familiar.harness.engine.forward.paths import FastPath, Path, PlainPath
from familiar.harness.engine.forward.sequence import Sequence, check_layer, entity_position, resolve
from familiar.harness.engine.generation import Generation, check_decoding
from familiar.harness.engine.norms import fuse_norms
from familiar.harness.engine.prompts import Rendered, Renderer, describe
from familiar.harness.engine.readouts.capture import CaptureRecorder, ResidualRecorder, check_readouts
from familiar.harness.engine.readouts.trace import TraceRecorder, check_trace
from familiar.harness.engine.recording import record_all
from familiar.harness.engine.rotary import fuse_rotary
from familiar.harness.engine.selfcheck import disagreement
from familiar.harness.errors import UserError
from familiar.harness.rows import Capture, Generate, Point, Prompt, Record, Row, Trace

log = logging.getLogger(__name__)


class Engine:
    """Runs rows on a transformers causal language model, whose weights it shares and which it never changes.

    `date`, in ISO form, is what the chat template prints as today. `fast=False` asks for the plain forward, one
    prompt at a time. `prepack` lets float32 on a CPU run on a second, faster copy of the weights, which must then
    not change, and lets activations overwrite tensors that your own hooks have seen. Building an engine costs a few
    short passes, so keep it.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        date: str | None = None,
        *,
        fast: bool = True,
        prepack: bool = False,
        limits: Limits | None = None,
    ) -> None:
        self.renderer = Renderer(tokenizer, date)
        self._plain = PlainPath(model)
        self.anatomy = self._plain.anatomy
        self.stop_tokens = stop_tokens(self.anatomy.model, self.renderer)
        self.limits = limits or Limits.automatic(self.anatomy)
        self._fast: FastPath | None = None
        self._packing_limit = 0
        obstacle = self._try_fast_path(model, prepack) if fast else "that was asked for"
        self.fast = obstacle is None
        self.note = f"{type(self.anatomy.model).__name__} runs on " + (
            "the fast path." if self.fast else f"its plain forward, one prompt at a time: {obstacle}."
        )
        """A sentence for the log that says which path serves this model, and why."""
        log.log(logging.WARNING if fast and not self.fast else logging.INFO, self.note)

    def run(self, rows: Iterable[Row]) -> Iterator[tuple[int, Record]]:
        """Yield (index, record) as rows finish, in no fixed order. Every row is checked before any is computed.

        Rows share work only within one call, so keep a prompt's samples and doses together.
        """
        rows = list(rows)
        self.limits.recover()
        groups: dict[tuple[type, Any, Path], dict[Sequence, Any]] = defaultdict(dict)
        for index, (row, rendered) in enumerate(zip(rows, self.renderer.render(r.prompt for r in rows), strict=True)):
            sequence = self._sequence(index, row, rendered)
            kind = row.readouts if isinstance(row, Capture) else row.features if isinstance(row, Trace) else None
            groups[type(row), kind, self._path(sequence)][sequence] = row
        for stream in [self._stream(*key, group) for key, group in groups.items()]:
            for index, record in stream:
                if isinstance(row := rows[index], Trace):  # without features, only its first token was run
                    record["answer_tokens"] = len(self._trimmed(row.answer))
                yield index, record

    def residuals(self, prompts: Iterable[Prompt], layer: int, point: Point = "prompt") -> np.ndarray:
        """One layer's residual at one point, as float32 [prompts, width]. Nothing above or after it is computed."""
        check_layer(layer, self.anatomy)
        if point not in ("prompt", "entity"):
            raise UserError(f"There is no point {point!r}: choose `prompt` or `entity`.")
        prompts = list(prompts)
        self.limits.recover()
        groups = defaultdict(list)
        for index, (prompt, rendered) in enumerate(zip(prompts, self.renderer.render(prompts), strict=True)):
            self._check_length(prompt, len(rendered.ids))
            length = len(rendered.ids) if point == "prompt" else entity_position(prompt, rendered) + 1
            sequence = Sequence(index, prompt, rendered, list(rendered.ids[:length]), (), length)
            groups[self._path(sequence)].append(sequence)
        residuals = np.empty((len(prompts), self.anatomy.width), dtype=np.float32)
        recorder = partial(ResidualRecorder, self.anatomy, layer=layer)
        for path, sequences in groups.items():
            for index, record in record_all(path, sequences, recorder, self.limits, padded=False):
                residuals[index] = record["residual"]
        return residuals

    def _try_fast_path(self, model: Any, prepack: bool) -> str | None:
        try:
            path = FastPath(model)
            fuse_norms(path.anatomy.model)
            fuse_rotary(path.anatomy)
            if prepack:
                prepack_linears(path.anatomy.model)
                activate_in_place(path.anatomy.model)
            obstacle = disagreement(path, self._plain, self.renderer)
        except UserError:
            raise
        except Exception as error:  # an architecture that we have never seen can fail in any way
            return f"packed tokens raised {type(error).__name__} ({error})"
        if obstacle is None:
            self._fast, self._packing_limit = path, path.anatomy.packing_limit(path.windows_announced)
        return obstacle

    def _path(self, sequence: Sequence) -> Path:
        return self._fast if self._fast and sequence.final_length <= self._packing_limit else self._plain

    def _sequence(self, index: int, row: Row, rendered: Rendered) -> Sequence:
        tokens = list(rendered.ids)
        if isinstance(row, Trace):
            if foreign := [token for token in row.answer if not 0 <= token < self.anatomy.config.vocab_size]:
                raise UserError(f"The answer to {describe(row.prompt)} has token {foreign[0]}, which this model lacks.")
            tokens += self._trimmed(row.answer)[: None if row.features else 1]
        self._check_length(row.prompt, len(tokens), room=isinstance(row, Generate))
        length = len(tokens)
        if isinstance(row, Generate):
            check_decoding(row.decoding)
            length = min(length + row.decoding.max_new_tokens, self.anatomy.context)
        elif isinstance(row, Capture):
            entity_position(row.prompt, rendered)
        interventions = () if isinstance(row, Trace) else row.interventions
        edits = [resolve(intervention, row.prompt, rendered, self.anatomy) for intervention in interventions]
        acting = tuple(edit for edit in edits if edit.intervention.operation != "add" or edit.intervention.scale != 0)
        return Sequence(index, row.prompt, rendered, tokens, acting, length)

    def _check_length(self, prompt: Prompt, length: int, *, room: bool = False) -> None:
        if length + room > self.anatomy.context:
            need = f"{length} tokens and room for an answer" if room else f"{length} tokens"
            raise UserError(
                f"The prompt {describe(prompt)} needs {need}, "
                f"but the model's context holds {self.anatomy.context}. Shorten it."
            )

    def _trimmed(self, answer: tuple[int, ...]) -> list[int]:
        """Without special tokens at either end. If nothing remains, the first token generated, be it the stop."""
        ordinary = [place for place, token in enumerate(answer) if token not in self.renderer.special]
        return list(answer[ordinary[0] : ordinary[-1] + 1] if ordinary else (*answer, *self.stop_tokens)[:1])

    def _stream(self, kind: type, setting: Any, path: Path, rows: dict[Sequence, Any]) -> Iterable[tuple[int, Record]]:
        if kind is Generate:
            return Generation(path, rows, self.renderer, self.stop_tokens, self.limits)
        if kind is Trace:
            check_trace(setting, self.anatomy)
            tracer = partial(TraceRecorder, path.anatomy, features=setting)
            return record_all(path, list(rows), tracer, self.limits, padded=setting)
        check_readouts(setting, self.anatomy)
        recorder = partial(CaptureRecorder, path.anatomy, readouts=setting, renderer=self.renderer)
        return record_all(path, list(rows), recorder, self.limits, padded=bool(setting.rank or setting.tokens))
