"""What makes float32 fast on a CPU, beyond doing less arithmetic."""

import bisect
import ctypes
import platform
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import psutil
import torch
from torch import Tensor, nn
from transformers.activations import SiLUActivation
from transformers.pytorch_utils import Conv1D

_SMALLEST_WEIGHT = 1 << 16  # below this, the call into oneDNN costs more than it saves
_TYPICAL_ROWS = 256
_TRIAL_ROWS, _BOUNDS = (8, 96, 512, 2048), (32, 256, 1024)  # each trial decides for the rows between its bounds
_LONGEST_TRIAL = 1 << 31  # multiplications; a large weight is tried on fewer rows
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def prepack_linears(view: Any) -> None:
    """Run a view's matrix products through oneDNN, wherever a trial shows that to be faster.

    Which library wins depends on the processor, the weight's shape and the number of rows. oneDNN needs its own
    copy of each weight, so nothing happens where memory is short.
    """
    by_shape = defaultdict(list)
    for module in dict.fromkeys((*view.get_decoder().modules(), view.get_output_embeddings())):
        if can_prepack(module):
            by_shape[module.weight.shape].append(module)
    if sum(each.weight.nbytes for alike in by_shape.values() for each in alike) > psutil.virtual_memory().available / 3:
        return
    for alike in by_shape.values():
        gains = _gains_from_prepacking(alike[0])
        for module in alike if any(gains) else ():
            default, onednn = module.forward, prepacked(module)
            module.forward = partial(_by_rows, [onednn if gain else default for gain in gains])


def activate_in_place(view: Any) -> None:
    """Have SiLU overwrite its input, the largest tensor of a block. The self-check finds a model that needs it."""
    for module in view.get_decoder().modules():
        if type(module) in (nn.SiLU, SiLUActivation):
            module.forward = partial(nn.functional.silu, inplace=True)


def can_prepack(module: Any) -> bool:
    return (
        type(module) in (nn.Linear, Conv1D)
        and (module.weight.device.type, module.weight.dtype) == ("cpu", torch.float32)
        and module.weight.numel() >= _SMALLEST_WEIGHT
        and torch.backends.mkldnn.is_available()
        and platform.machine() in ("x86_64", "AMD64")
    )


def prepacked(module: Any) -> Callable[[Tensor], Tensor]:
    weight = _weight(module).detach().contiguous()
    return partial(_linear, torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS), module.bias)


def _weight(module: Any) -> Tensor:
    """[outputs, inputs]."""
    return module.weight.T if type(module) is Conv1D else module.weight


@torch.inference_mode()
def _gains_from_prepacking(module: Any) -> list[bool]:
    """For each of `_TRIAL_ROWS`. It counts this thread's time, since other processes start while a model loads."""
    contenders = (module.forward, prepacked(module))
    most = max(_TRIAL_ROWS[1], _LONGEST_TRIAL // module.weight.numel())

    @cache
    def gains(rows: int) -> bool:
        inputs = torch.ones(rows, _weight(module).shape[1])
        timers = [timeit.Timer(partial(each, inputs), timer=time.thread_time) for each in contenders]
        rounds = [[timer.timeit(1) for timer in timers] for _ in range(4)]
        default, onednn = map(min, zip(*rounds, strict=True))
        return onednn < 0.95 * default

    return [gains(min(rows, most)) for rows in _TRIAL_ROWS]


def _by_rows(products: list[Callable[[Tensor], Tensor]], inputs: Tensor) -> Tensor:
    return products[bisect.bisect(_BOUNDS, inputs.numel() // inputs.shape[-1])](inputs)


def _linear(packed: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")


def keep_freed_memory() -> None:
    """Have this process reuse the memory of freed tensors.

    By default glibc hands it back to the kernel, and faulting it in again takes a seventh of a pass.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_M_MMAP_THRESHOLD, 32 << 20), (_M_TOP_PAD, 64 << 20), (_M_TRIM_THRESHOLD, 1 << 30)):
            ctypes.CDLL(None).mallopt(option, size)
