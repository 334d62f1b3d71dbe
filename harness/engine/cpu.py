"""What makes float32 fast on a CPU, beyond doing less arithmetic."""

import ctypes
import platform
from functools import partial
from typing import Any

import psutil
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_SMALLEST_WEIGHT = 1 << 16  # below this, the call into oneDNN costs more than it saves
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def prepack_linears(view: Any) -> None:
    """Run a view's matrix products through oneDNN, on a copy of each weight in the layout that its kernels want.

    torch's default library takes slow paths on AMD processors. Nothing happens where memory is short.
    """
    if not torch.backends.mkldnn.is_available() or platform.machine() not in ("x86_64", "AMD64"):
        return
    linears = [
        module
        for module in (*view.get_decoder().modules(), view.get_output_embeddings())
        if type(module) in (nn.Linear, Conv1D)
        and (module.weight.device.type, module.weight.dtype) == ("cpu", torch.float32)
        and module.weight.numel() >= _SMALLEST_WEIGHT
    ]
    if sum(module.weight.nbytes for module in linears) > psutil.virtual_memory().available / 3:
        return
    for module in linears:
        weight = module.weight.detach()
        packed = torch.ops.mkldnn._reorder_linear_weight(
            weight.T.contiguous() if type(module) is Conv1D else weight, 256
        )
        module.forward = partial(_linear, packed, module.bias)


def _linear(packed: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")


def keep_freed_memory() -> None:
    """Have this process reuse the memory of freed tensors.

    By default glibc hands it back to the kernel, and faulting it in again takes a seventh of a pass.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_M_MMAP_THRESHOLD, 32 << 20), (_M_TOP_PAD, 64 << 20), (_M_TRIM_THRESHOLD, 1 << 30)):
            ctypes.CDLL(None).mallopt(option, size)
