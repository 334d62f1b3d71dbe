"""The features of a Trace, reduced layer by layer: no attention map or per-token state outlives its block.

Every feature reads the blocks' raw outputs, so none spans the final norm.
"""

import numpy as np
import torch
from torch import Tensor

from familiar.harness.engine.anatomy import Anatomy
from familiar.harness.engine.devices import Staged
from familiar.harness.engine.forward.paths import Logits
from familiar.harness.engine.forward.reader import Take
from familiar.harness.engine.forward.sequence import Selection, Sequence
from familiar.harness.engine.readouts.recorder import Recorder
from familiar.harness.engine.readouts.spectra import FEATURES, spectra, tracked_layers
from familiar.harness.engine.readouts.statistics import magnitude
from familiar.harness.rows import Record


def check_trace(features: bool, anatomy: Anatomy) -> None:
    anatomy.require("down_input", "magnitude cannot be read")
    if features:
        anatomy.require("attention", "attention weights cannot be read")


class TraceRecorder(Recorder):
    sites = ("residual", "down_input")

    def __init__(self, anatomy: Anatomy, sequences: list[Sequence], features: bool) -> None:
        super().__init__(anatomy, sequences)
        self._features = features
        self.last_layer = anatomy.layers
        starts = np.array([len(sequence.rendered.ids) for sequence in sequences])
        lengths = np.array([len(sequence.tokens) for sequence in sequences]) - starts
        self._first = Selection(np.arange(len(sequences)), starts)
        self._answer = Selection.spans(starts, lengths) if features else self._first
        self.selections = (self._first, self._answer)
        if not features:
            return
        self.queries = Selection.last(sequences)
        steps = np.arange(lengths.max())
        core_sizes = -(-2 * lengths[:, None] // 5)  # ⌈0.4 T⌉, in integers because 0.4 × 15 is above 6 in floats
        self._positions = Staged(self._answer.positions)
        self._mean = Staged(((steps < lengths[:, None]) / lengths[:, None]).astype(np.float32))
        self._core_mean = Staged(((steps < core_sizes) / core_sizes).astype(np.float32))
        self._tracked = tracked_layers(anatomy.layers)
        self._core_weights = self._gram = torch.empty(0)

    def attention(self, layer: int, weights: Tensor) -> None:
        """The core is the answer tokens that the last one attends to most."""
        device = weights.device
        attended = weights.mean(dim=1).gather(1, self._positions.on(device)).masked_fill(self._mean.on(device) == 0, -1)
        order = attended.argsort(dim=1, descending=True, stable=True)
        self._core_weights = torch.zeros_like(attended).scatter_(1, order, self._core_mean.on(device))

    def read(self, site: str, layer: int, take: Take) -> None:
        if site == "down_input":
            self.by_layer["magnitude.first"].append(magnitude(take(self._first)))
            return
        if layer == self.anatomy.layers:
            self.check(take(self._answer))
        if not self._features or layer == 0:
            return
        answer = take(self._answer)
        states, mean = answer.float(), self._mean.on(answer.device)
        centroid = mean[:, None] @ states
        self.by_layer["breadth"].append(((states - centroid).norm(dim=2) * mean).sum(dim=1))
        self.by_layer["core"].append((self._core_weights.to(states.device)[:, None] @ states)[:, 0])
        if layer in self._tracked:  # the Gram matrix of layers side by side is the sum of theirs
            exact = states.double()
            gram = exact @ exact.mT
            self._gram = gram if layer == self._tracked[0] else gram + self._gram.to(gram.device)
        if layer == self.anatomy.layers:
            self.columns["last_state"] = answer[:, -1].contiguous()

    def finish(self, logits: Logits) -> dict[str, Tensor]:
        columns = super().finish(logits)
        if self._features:
            steps = columns.pop("core").diff(dim=1).norm(dim=2)
            columns["drift"] = steps.sum(dim=1) / max(1, steps.shape[1])
            columns["breadth"] = columns["breadth"].mean(dim=1)
            columns["spectra"] = spectra(self._gram, len(self._tracked) * self.anatomy.width)
        return columns

    def record(self, sequence: Sequence, values: dict[str, np.ndarray]) -> Record:
        prompt = len(sequence.rendered.ids)
        answer = len(sequence.tokens) - prompt
        record = {"n_tokens": prompt, "answer_tokens": answer, **super().record(sequence, values)}
        if self._features:
            record["spectra"] = values["spectra"][: answer - 1] if answer > 1 else np.zeros((1, FEATURES), np.float32)
        return record
