"""Tell one loaded model from another by the weights in memory, wherever they came from."""

from typing import Any

import torch

from familiar.harness.keys import digest

_CHUNK = 1 << 22


def weights_checksum(model: Any) -> str:
    """A checksum of every parameter of a causal language model's text decoder and output head.

    Values are rounded to bfloat16 and their bits summed as integers, so the result is the same in float32 and
    bfloat16, on any device, and whatever the parameters are called.
    """
    parameters = {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}
    return digest(sorted({(tensor.numel(), _sum_of_bits(tensor.detach())) for tensor in parameters}))


def _sum_of_bits(tensor: torch.Tensor) -> int:
    if tensor.is_meta:  # offloaded to disk
        return 0
    return int(sum(chunk.to(torch.bfloat16).view(torch.int16).sum() for chunk in tensor.flatten().split(_CHUNK)))
