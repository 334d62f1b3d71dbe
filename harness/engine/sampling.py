"""Choosing tokens. A draw is a function of its row's key and step, so no batch, worker or restart can change it."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from familiar.harness.engine.devices import Staged
from familiar.harness.rows import Decoding

_GROUP = 256  # tokens; changing it changes every draw


class Choice(NamedTuple):
    tokens: Tensor
    logprobs: Tensor
    """Of the chosen tokens, at temperature 1."""
    entropies: Tensor
    """Of the whole distributions, at temperature 1."""


def choose(logits: Tensor, decoding: Decoding, keys: np.ndarray, steps: np.ndarray) -> Choice:
    """One token from each row of float32 `logits` [n, vocabulary], which is overwritten. `keys` are int64."""
    top, tokens = _largest(logits)
    gaps = logits.sub_(top).clamp_min_(-1e30)  # so that a -inf adds no NaN to the entropy
    masses = gaps.exp()
    totals = masses.sum(dim=1)
    entropies = totals.log() - masses.mul_(gaps).sum(dim=1) / totals
    if decoding.temperature > 0:
        masses = _truncate(torch.div(gaps, decoding.temperature, out=masses).exp_(), decoding)
        counters = Staged(np.stack([keys, steps])).on(logits.device)
        tokens = _draw(masses, _mix(_mix(counters[0]) + counters[1]))
    return Choice(tokens[:, 0], gaps.gather(1, tokens)[:, 0] - totals.log(), entropies)


def _largest(logits: Tensor) -> tuple[Tensor, Tensor]:
    """`logits.max(dim=1, keepdim=True)` in two levels: a CPU finds a maximum ten times as fast as its place."""
    groups = logits.unflatten(1, (-1, math.gcd(logits.shape[1], _GROUP)))
    top, group = groups.amax(dim=2).max(dim=1, keepdim=True)
    return top, group * groups.shape[2] + groups.take_along_dim(group[..., None], dim=1).argmax(dim=2)


def _truncate(masses: Tensor, decoding: Decoding) -> Tensor:
    """Top-k and then top-p, as transformers applies them."""
    if 0 < decoding.top_k < masses.shape[1]:
        masses.masked_fill_(masses < masses.topk(decoding.top_k).values[:, -1:], 0)
    if decoding.top_p < 1:
        ordered, order = masses.sort(descending=True, stable=True)
        above = ordered.cumsum(dim=1) - ordered
        masses.scatter_(1, order, ordered.masked_fill(above >= decoding.top_p * ordered.sum(dim=1, keepdim=True), 0))
    return masses


def _draw(masses: Tensor, states: Tensor) -> Tensor:
    """Pick a group of tokens, then a token in it, each by a race of exponential clocks.

    Inverting the cumulative sum is cheaper, but there rounding shifts thousands of boundaries, and with them the
    token. A race changes only on a near tie, and two levels need a few hundred random numbers, not a vocabulary's.
    """
    vocabulary = masses.shape[1]
    if vocabulary % _GROUP:
        masses = torch.nn.functional.pad(masses, (0, -vocabulary % _GROUP))
    groups = masses.unflatten(1, (-1, _GROUP))
    counters = torch.arange(1, groups.shape[1] + _GROUP + 1, device=masses.device)
    bits = _shift(_mix(states[:, None] + counters * _signed(0x9E3779B97F4A7C15)), 12)
    waits = -((bits.double() + 0.5) * math.ldexp(1, -52)).log()
    group = (groups.sum(dim=2) / waits[:, _GROUP:]).argmax(dim=1, keepdim=True)
    within = (groups.take_along_dim(group[..., None], dim=1)[:, 0] / waits[:, :_GROUP]).argmax(dim=1, keepdim=True)
    return group * _GROUP + within


def _mix(state: Tensor) -> Tensor:
    """SplitMix64's output function, in int64 because torch has little arithmetic for uint64."""
    state = (state ^ _shift(state, 30)) * _signed(0xBF58476D1CE4E5B9)
    state = (state ^ _shift(state, 27)) * _signed(0x94D049BB133111EB)
    return state ^ _shift(state, 31)


def _shift(state: Tensor, bits: int) -> Tensor:
    return (state >> bits) & ((1 << (64 - bits)) - 1)


def _signed(constant: int) -> int:
    return constant - (1 << 64)
