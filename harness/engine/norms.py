"""RMS norms as one call. transformers spells each out as seven operations, and on a GPU each is a kernel."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional


@torch.inference_mode()
def fuse_norms(view: Any) -> None:
    """Replace those of a view's norms that give what `rms_norm` gives. Others, such as Gemma 3's 1 + w, stay."""
    for module in view.get_decoder().modules():
        weight = getattr(module, "weight", None)
        epsilon = getattr(module, "variance_epsilon", getattr(module, "eps", None))
        if not type(module).__name__.endswith("RMSNorm") or "forward" in vars(module):
            continue
        if weight is None or weight.ndim != 1 or epsilon is None:
            continue
        fused = partial(functional.rms_norm, normalized_shape=weight.shape, weight=weight, eps=epsilon)
        if weight.is_cpu and weight.dtype == torch.float32:
            fused = partial(_rms_norm_on_cpu, weight, epsilon)
        probe = (torch.arange(len(weight), device=weight.device).cos() + 0.5).to(weight.dtype)[None]
        if torch.allclose(fused(probe), module.forward(probe), rtol=4 * torch.finfo(weight.dtype).eps):
            module.forward = fused


def _rms_norm_on_cpu(weight: torch.Tensor, epsilon: float, states: torch.Tensor) -> torch.Tensor:
    """There `rms_norm` has no kernel of its own, and writes three tensors of the states' size. This writes one."""
    squares = torch.linalg.vector_norm(states, dim=-1, keepdim=True).square_()
    return (states * squares.div_(states.shape[-1]).add_(epsilon).rsqrt_()).mul_(weight)
