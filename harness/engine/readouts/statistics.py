"""Reductions of states to numbers, over the last axis, in float32 or better."""

import math

import torch
from torch import Tensor

_TINY = torch.finfo(torch.float32).tiny
_MATRICES_AT_ONCE = 4096  # a GPU solver's workspace grows with the batch


def entropy(shares: Tensor) -> Tensor:
    return -(shares * shares.clamp_min(_TINY).log()).sum(dim=-1)


def softmax_entropy(logits: Tensor) -> Tensor:
    logprobs = logits.log_softmax(dim=-1)
    return -logprobs.exp().mul_(logprobs.clamp_min_(-1e30)).sum(dim=-1)  # a banned token's -inf adds nothing


def dispersion(activations: Tensor) -> tuple[Tensor, Tensor]:
    """Inverse participation ratio and entropy of the squared activations, clipped at their 0.99 quantile."""
    sizes = activations.abs().float()
    width = sizes.shape[-1]
    rank = round(0.99 * (width - 1))  # NumPy's `nearest` quantile, which also rounds halves to even
    cap = sizes.topk(width - rank, sorted=False).values.amin(dim=-1, keepdim=True)
    # Dividing by the cap first keeps the squares from overflowing. All zeros count as uniform.
    shares = torch.where(cap == 0, 1.0, sizes.clamp_(max=cap).div_(cap).square_())
    shares /= shares.sum(dim=-1, keepdim=True)
    return shares.square().sum(dim=-1), entropy(shares)


def magnitude(activations: Tensor) -> Tensor:
    return activations.abs().mean(dim=-1, dtype=torch.float32)


def eigenvalues(gram: Tensor) -> Tensor:
    """Of Gram matrices, ascending. One that is not finite gives NaN, where the solver would raise."""
    finite = gram.isfinite().all(dim=-1).all(dim=-1, keepdim=True)
    pieces = torch.where(finite[..., None], gram, 0.0).flatten(0, -3).split(_MATRICES_AT_ONCE)
    values = torch.cat([torch.linalg.eigvalsh(piece) for piece in pieces]).view(gram.shape[:-1])
    return torch.where(finite, values.clamp_min(0), math.nan)


def effective_rank(states: Tensor) -> Tensor:
    """Of each [tokens, width] matrix, uncentred. Rows of zeros change nothing; a matrix of zeros gives NaN."""
    matrix = states.double() if states.shape[-2] <= states.shape[-1] else states.double().mT
    energies = eigenvalues(matrix @ matrix.mT)
    return entropy(energies / energies.sum(dim=-1, keepdim=True)).exp().float()
