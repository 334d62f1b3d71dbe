"""One encoder that every supported architecture reduces to."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

FIRING = 1e-6
"""A latent fires where its activation exceeds this."""
CELLS_AT_ONCE = 2**24
"""Activations held at a time: 10,000 states of a 131k-latent SAE would take 5 GiB."""


@dataclass(frozen=True, eq=False)
class Sae:
    """Arrays are float32, and so are the `states` [n, width] that the methods take."""

    encoder: np.ndarray
    """[width, latents]"""
    bias: np.ndarray
    """[latents]. Where the decoder's bias is subtracted from the input, that is folded in here."""
    decoder: np.ndarray
    """[latents, width]"""
    decoder_bias: np.ndarray
    threshold: np.ndarray | float = 0.0
    """A positive pre-activation is kept where it exceeds this (JumpReLU)."""
    k: int | None = None
    """Only the k largest pre-activations of a state are kept (TopK)."""
    centre: bool = False
    """It was trained on states less their own mean, as TransformerLens gives them for LayerNorm models."""
    normalise: Literal["none", "constant_norm_rescale", "layer_norm"] = "none"

    @property
    def width(self) -> int:
        return int(self.encoder.shape[0])

    @property
    def latents(self) -> int:
        return int(self.encoder.shape[1])

    def direction(self, latent: int) -> np.ndarray:
        """The latent's decoder row, at unit length."""
        return self.decoder[latent] / (np.linalg.norm(self.decoder[latent]) or 1)

    def preactivation(self, states: np.ndarray, latent: int) -> np.ndarray:
        """[n]. Unlike the activation, it also ranks the states on which the latent does not fire."""
        return self._prepare(states) @ self.encoder[:, latent] + self.bias[latent]

    def encode(self, states: np.ndarray) -> np.ndarray:
        """Activations [n, latents]."""
        values = self._prepare(states) @ self.encoder + self.bias
        if self.k is not None and self.k < self.latents:
            np.put_along_axis(values, np.argpartition(values, -self.k, axis=1)[:, : -self.k], 0, axis=1)
        return _above(values, self.threshold)

    def encode_in_parts(self, states: np.ndarray) -> Iterator[np.ndarray]:
        step = max(1, CELLS_AT_ONCE // self.latents)
        return (self.encode(states[start : start + step]) for start in range(0, len(states), step))

    def activations(self, states: np.ndarray, latents: list[int]) -> np.ndarray:
        """[n, len(latents)]. The other latents are computed only under TopK, where they compete with these."""
        if self.k is not None:
            return np.concatenate([part[:, latents] for part in self.encode_in_parts(states)])
        threshold = np.broadcast_to(self.threshold, self.latents)[latents]
        return _above(self._prepare(states) @ self.encoder[:, latents] + self.bias[latents], threshold)

    def firing_rate(self, states: np.ndarray) -> np.ndarray:
        """The share of states on which each latent fires: [latents], NaN if there are no states."""
        counts = sum(((part > FIRING).sum(axis=0) for part in self.encode_in_parts(states)), np.zeros(self.latents))
        return counts / (len(states) or np.nan)

    def explained_variance(self, states: np.ndarray) -> float:
        """The share of the states' variance that is reconstructed. It is low for an SAE of another model or site."""
        from scipy.sparse import csr_array

        inputs = self._prepare(states)
        rebuilt = np.concatenate([csr_array(part) @ self.decoder for part in self.encode_in_parts(states)])
        unexplained = np.square(inputs - self.decoder_bias - rebuilt).sum(dtype=float)
        total = len(inputs) * inputs.var(axis=0, dtype=float).sum()
        return float(1 - unexplained / (total or np.nan))

    def _prepare(self, states: np.ndarray) -> np.ndarray:
        if self.centre or self.normalise == "layer_norm":
            states = states - states.mean(axis=1, keepdims=True)
        if self.normalise == "layer_norm":
            return states / (states.std(axis=1, ddof=1, keepdims=True) + 1e-5)
        if self.normalise == "constant_norm_rescale":
            return states * self.width**0.5 / np.maximum(np.linalg.norm(states, axis=1, keepdims=True), 1e-30)
        return states


def _above(values: np.ndarray, threshold: np.ndarray | float) -> np.ndarray:
    return np.where(values <= np.maximum(threshold, 0), 0, values)
