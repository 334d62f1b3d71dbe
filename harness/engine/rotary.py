"""Rotary embeddings in three kernels that write one tensor. transformers takes five kernels, and writes five."""

import inspect
import types
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from familiar.harness.engine.anatomy import Anatomy

_FUNCTION = "apply_rotary_pos_emb"


def fuse_rotary(anatomy: Anatomy) -> None:
    """In a view, replace the model's rotation where it gives what ours gives. Interleaved ones, such as Cohere's, stay.

    The rotation is a global function of the model's file, and no module. So each attention gets a copy of its own
    `forward` that sees ours under that name, and the file, which the user's model also runs, is left alone.
    """
    for attention in (block.attention for block in anatomy.blocks):
        if attention is None or "forward" in vars(attention):  # accelerate's, which moves tensors, must stay
            continue
        if forward := _with_our_rotation(inspect.unwrap(type(attention).forward)):
            vars(attention)["forward"] = types.MethodType(forward, attention)


@cache
def _with_our_rotation(forward: Any) -> Callable[..., Any] | None:
    theirs = forward.__globals__.get(_FUNCTION)
    if theirs is None or not _rotates_halves(theirs):
        return None
    names = forward.__globals__ | {_FUNCTION: partial(_rotate_all, theirs)}
    copy = types.FunctionType(forward.__code__, names, None, forward.__defaults__, forward.__closure__)
    copy.__kwdefaults__ = forward.__kwdefaults__
    return copy


def _rotates_halves(theirs: Callable[..., Any]) -> bool:
    states, cos, sin = torch.arange(72.0, device="cpu").cos().view(3, 1, 3, 8)
    expected = _rotate(states[:, None], cos[:, None], sin[:, None])
    for count in (2, 1):  # most models rotate queries and keys in one call, and Gemma 4 in two
        try:
            got = theirs(*[states[:, None]] * count, cos, sin)
        except (TypeError, RuntimeError):
            continue
        return all(torch.allclose(each, expected, atol=1e-6) for each in (got if count == 2 else [got]))
    return False


def _rotate_all(theirs: Callable[..., Any], *tensors: Tensor, **options: Any) -> Any:
    *states, cos, sin = tensors
    if (cos.shape[-1], cos.dtype) != (states[0].shape[-1], states[0].dtype) or options.keys() - {"unsqueeze_dim"}:
        return theirs(*tensors, **options)  # it rotates only part of a head, or in a higher precision
    heads_axis = options.get("unsqueeze_dim", 1)
    rotated = [_rotate(each, cos.unsqueeze(heads_axis), sin.unsqueeze(heads_axis)) for each in states]
    return rotated if len(rotated) > 1 else rotated[0]


def _rotate(states: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    rotated = states * cos
    (first, second), (first_sin, second_sin), (low, high) = states.chunk(2, -1), sin.chunk(2, -1), rotated.chunk(2, -1)
    low.addcmul_(second, first_sin, value=-1)
    high.addcmul_(first, second_sin)
    return rotated
