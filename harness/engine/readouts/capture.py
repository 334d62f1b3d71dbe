"""The readouts of a Capture, all from one pass."""

import numpy as np
import torch
from torch import Tensor

from familiar.harness.engine.anatomy import Anatomy
from familiar.harness.engine.devices import Staged
from familiar.harness.engine.forward.paths import Logits, logit_rows
from familiar.harness.engine.forward.reader import Take
from familiar.harness.engine.forward.sequence import Selection, Sequence, check_layer
from familiar.harness.engine.prompts import Renderer
from familiar.harness.engine.readouts import statistics
from familiar.harness.engine.readouts.recorder import Recorder
from familiar.harness.rows import Readouts, Record

_POINTS = ("prompt", "entity")


def check_readouts(readouts: Readouts, anatomy: Anatomy) -> None:
    for layer in (*_residual_layers(readouts, anatomy), *readouts.tokens):
        check_layer(layer, anatomy)
    for site in ("down_input", readouts.mlp) if readouts.mlp else ():
        anatomy.require(site, "dispersion and magnitude cannot be read")
    if readouts.heads or readouts.entity_attention:
        anatomy.require("attention", "attention weights cannot be read")
    if readouts.head_outputs:
        anatomy.require("heads", "its heads cannot be read")


def _residual_layers(readouts: Readouts, anatomy: Anatomy) -> tuple[int, ...]:
    return tuple(range(anatomy.layers + 1)) if readouts.residual is True else readouts.residual or ()


class CaptureRecorder(Recorder):
    def __init__(self, anatomy: Anatomy, sequences: list[Sequence], readouts: Readouts, renderer: Renderer) -> None:
        super().__init__(anatomy, sequences)
        self._readouts, self._renderer = readouts, renderer
        self._residual_layers = _residual_layers(readouts, anatomy)
        lengths = np.array([len(sequence.tokens) for sequence in sequences])
        self._entities = Staged(np.array([sequence.entity for sequence in sequences]))
        self._points = Selection(np.arange(len(sequences))[:, None], np.stack([lengths - 1, self._entities.array], 1))
        self.selections = (self._points,)
        if readouts.rank or readouts.tokens:
            self._tokens = Selection.spans(np.zeros_like(lengths), lengths)
            self._real = Staged(np.arange(lengths.max()) < lengths[:, None])
            self.selections += (self._tokens,)
        self.sites = {"residual", *(("down_input", readouts.mlp) if readouts.mlp else ())}
        if readouts.head_outputs:
            self.sites.add("heads")
        if readouts.heads or readouts.entity_attention:
            self.queries = self._points

    def read(self, site: str, layer: int, take: Take) -> None:
        values = take(self._points)
        if site == "residual":
            self._read_residual(layer, values, take)
        if site == self._readouts.mlp:
            ipr, entropy = statistics.dispersion(values)
            self._append("ipr", ipr)
            self._append("entropy", entropy)
        if site == "down_input":
            self._append("magnitude", statistics.magnitude(values))
        if site == "heads":
            self.columns[f"head_outputs.{layer}"] = values[:, 0].unflatten(1, (self.anatomy.heads, -1)).contiguous()

    def attention(self, layer: int, weights: Tensor) -> None:
        weights = weights.unflatten(0, (-1, len(_POINTS)))
        if self._readouts.heads:
            self._append("attention_entropy", statistics.entropy(weights / weights.sum(dim=-1, keepdim=True)))
        if self._readouts.entity_attention:
            entities = self._entities.on(weights.device)[:, None, None]
            self.by_layer["entity_attention"].append(weights[:, 0].take_along_dim(entities, dim=2)[..., 0])

    def finish(self, logits: Logits) -> dict[str, Tensor]:
        texts = self._readouts.logits
        wanted = np.array([[self._renderer.continuation(s.rendered, text) for text in texts] for s in self.sequences])
        places, pieces = [], []
        for some, piece in logits:
            places.append(some)
            pieces.append(
                {"first_token": piece.argmax(dim=1), "first_token_entropy": statistics.softmax_entropy(piece)}
            )
            if texts:
                pieces[-1]["logits"] = piece.gather(1, Staged(wanted[some]).on(piece.device))
        order = Staged(np.argsort(np.concatenate(places)))
        for name in pieces[0]:
            self.columns[name] = order.select(torch.cat([piece[name] for piece in pieces]))
        self.check(self.columns["first_token_entropy"])
        return super().finish(logits)

    def record(self, sequence: Sequence, values: dict[str, np.ndarray]) -> Record:
        length = len(sequence.tokens)
        record: Record = {
            "n_tokens": length,
            "entity_tokens": sequence.rendered.entity_tokens,
            "entity_position": sequence.entity,
            "prompt_token": sequence.tokens[-1],
            "entity_token": sequence.tokens[sequence.entity],
            **super().record(sequence, values),
        }
        for layer in self._readouts.tokens:
            record[f"tokens.{layer}"] = record[f"tokens.{layer}"][:length]
        if self._readouts.checksum:
            record |= {"checksum": self.anatomy.checksum, "prompt_ids": sequence.tokens}
        if self._readouts.heads:
            record |= {"attention_keys.prompt": length, "attention_keys.entity": sequence.entity + 1}
        return record

    def _read_residual(self, layer: int, states: Tensor, take: Take) -> None:
        if layer in self._residual_layers:
            for point, values in zip(_POINTS, states.transpose(0, 1).contiguous(), strict=True):
                self.columns[f"residual.{point}.{layer}"] = values
        if layer == self.anatomy.layers:
            self.check(states)
        if self._readouts.lens:
            pieces = states.flatten(0, 1).split(logit_rows(self.anatomy))
            entropies = [statistics.softmax_entropy(self.anatomy.unembed(piece)) for piece in pieces]
            self._append("lens_entropy", torch.cat(entropies).view(states.shape[:2]))
        if layer in self._readouts.tokens:
            self.columns[f"tokens.{layer}"] = take(self._tokens)
            self.check(self.columns[f"tokens.{layer}"])
        if self._readouts.rank:
            tokens = take(self._tokens) * self._real.on(states.device)[..., None]
            self.by_layer["effective_rank"].append(statistics.effective_rank(tokens))

    def _append(self, name: str, values: Tensor) -> None:
        for point, at_point in zip(_POINTS, values.unbind(1), strict=True):
            self.by_layer[f"{name}.{point}"].append(at_point)


class ResidualRecorder(Recorder):
    """One layer at each sequence's last token, with nothing computed above it."""

    sites = ("residual",)

    def __init__(self, anatomy: Anatomy, sequences: list[Sequence], layer: int) -> None:
        super().__init__(anatomy, sequences)
        self.last_layer = layer
        self.selections = (Selection.last(sequences),)

    def read(self, site: str, layer: int, take: Take) -> None:
        if layer == self.last_layer:
            self.columns["residual"] = take(self.selections[0]).float()
            self.check(self.columns["residual"])
