"""EigenTrack's spectral features (Ettori et al. 2025, arXiv:2509.15735), from the Gram matrix of an answer's tokens."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from familiar.harness.engine.devices import Staged
from familiar.harness.engine.readouts.statistics import eigenvalues, entropy

FEATURES = 16
_WINDOW, _BINS = 8, 16
_LEVELS = (np.arange(64) + 0.5) / 64


def tracked_layers(layers: int) -> list[int]:
    return np.unique(np.linspace(1, layers, 8).round().astype(int)).tolist()


def spectra(gram: Tensor, width: int) -> Tensor:
    """float64 [answers, T, T], of vectors of `width`, gives [answers, T - 1, 16]: one row for each step from 2 on."""
    answers, tokens, _ = gram.shape
    windows = [gram[:, None, :size, :size] for size in range(2, min(tokens + 1, _WINDOW))]
    if tokens >= _WINDOW:
        windows.append(gram.unfold(1, _WINDOW, 1).unfold(2, _WINDOW, 1).diagonal(dim1=1, dim2=2).movedim(-1, 1))
    steps = [_features(eigenvalues(window), width) for window in windows]
    return torch.cat([gram.new_zeros(answers, 0, FEATURES), *steps], dim=1).float()


def _features(energies: Tensor, width: int) -> Tensor:
    """`energies` [..., n] are a window's squared singular values, ascending."""
    size = energies.shape[-1]
    # A repeated state leaves an eigenvalue that is zero but for rounding, and a ratio to it would be noise.
    energies = energies.masked_fill(energies < 1e-12 * energies[..., -1:], 0)
    values = energies.flip(-1) / size
    top = torch.nn.functional.pad(values, (0, 5))[..., :5]
    total = values.sum(dim=-1)
    shares = _ratio(values, total[..., None])
    spread = entropy(shares)
    rest = [
        _ratio(top[..., 0], top[..., 1]),
        _ratio(top[..., 1], top[..., 2]),
        spread,
        values.var(dim=-1, correction=0),
        total,
        (values[..., size // 2] + values[..., (size - 1) // 2]) / 2,
        spread.exp(),
        *_distances_from_noise(size * shares.flip(-1), width),
        shares[..., 0],
        shares[..., :3].sum(dim=-1),
    ]
    return torch.cat([top, torch.stack(rest, dim=-1)], dim=-1)


def _ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    return torch.where(denominator == 0, 0.0, numerator / denominator)


def _distances_from_noise(values: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """KL divergence and Wasserstein distance from the Marchenko–Pastur law, of ascending values whose mean is 1.

    The published code scales the values by the window's length and the law by the width, and compares them in
    opposite orders, so that pure noise lies far from the law. Here noise lies on it.
    """
    quantiles, interpolation = (each.on(values.device) for each in _reference(values.shape[-1], width))
    limit = 1.01 * torch.maximum(values[..., -1:], quantiles[-1])

    def histogram(points: Tensor) -> Tensor:
        bins = (points / limit * _BINS).floor()
        counts = (bins[..., None] == torch.arange(_BINS, device=values.device)).sum(dim=-2).double() + 1e-9
        return counts / counts.sum(dim=-1, keepdim=True)

    observed, expected = histogram(values), histogram(quantiles)
    return (observed * (observed / expected).log()).sum(dim=-1), (values @ interpolation - quantiles).abs().mean(dim=-1)


@cache
def _reference(size: int, width: int) -> tuple[Staged, Staged]:
    """The law's quantiles at unit variance, and the matrix that interpolates `size` sorted values to their levels."""
    low, high = (1 - np.sqrt(size / width)) ** 2, (1 + np.sqrt(size / width)) ** 2
    points = np.linspace(low, high, 512)
    density = np.sqrt(np.maximum((high - points) * (points - low), 0)) / np.maximum(points, 1e-300)
    quantiles = np.interp(_LEVELS, np.cumsum(density) / density.sum(), points)
    places = (np.arange(size) + 0.5) / size
    return Staged(quantiles), Staged(np.array([np.interp(_LEVELS, places, unit) for unit in np.eye(size)]))
