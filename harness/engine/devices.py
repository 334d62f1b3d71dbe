"""Moving arrays to the device and results back, without making the host wait."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from familiar.harness.arrays import BFLOAT16


class Staged:
    """A host array that is copied once to each device that asks for it."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._copies: dict[torch.device, Tensor] = {}

    def on(self, device: torch.device) -> Tensor:
        if device not in self._copies:
            tensor = torch.from_numpy(np.ascontiguousarray(self.array))
            # A copy from ordinary memory would wait for the kernels already queued.
            self._copies[device] = (tensor.pin_memory() if device.type == "cuda" else tensor).to(
                device, non_blocking=device.type == "cuda"
            )
        return self._copies[device]

    def select(self, tensor: Tensor) -> Tensor:
        """`tensor[self]`, for an array of indices."""
        indices = self.on(tensor.device)
        if self.array.ndim == 1:
            return tensor.index_select(0, indices)
        return tensor.index_select(0, indices.view(-1)).view(*self.array.shape, *tensor.shape[1:])


class Download:
    """Tensors on their way to the host. Work that is queued after this overlaps with the copy."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = {name: tensor.to("cpu", non_blocking=tensor.is_cuda) for name, tensor in tensors.items()}
        gpus = {tensor.device for tensor in tensors.values() if tensor.is_cuda}
        self._events = [torch.cuda.current_stream(gpu).record_event() for gpu in gpus]

    def wait(self) -> dict[str, np.ndarray]:
        for event in self._events:
            event.synchronize()
        return {name: _to_numpy(tensor) for name, tensor in self._tensors.items()}


def _to_numpy(tensor: Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return tensor.contiguous().view(torch.int16).numpy().view(BFLOAT16)
    return (tensor.float() if tensor.dtype == torch.float16 else tensor).numpy()


def stack(tensors: list[Tensor]) -> Tensor:
    """Stack one tensor per layer along axis 1. The layers may be on different GPUs."""
    return torch.stack([tensor.to(tensors[-1].device) for tensor in tensors], dim=1)
