"""A small autoencoder, trained on captured states, for models that have no published one.

It is an average of ReLU autoencoders of several sizes, which is itself one. A single dictionary trained on some
hundreds of names splits a general feature into many narrow ones, unless its size happens to suit the data.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from familiar.harness.sae.autoencoder import Sae
from familiar.harness.settings import Settings, Several

BATCH = 128
STEP_LENGTH = 0.08
"""About how far one step of Adam may move a unit vector, at any width."""


class SaeTraining(Settings):
    sizes: Several[Annotated[int, Field(ge=2, le=65_536)]] = Field(
        default=(4, 8, 12, 16, 24, 32, 48, 64, 128), min_length=1
    )
    """How many latents each of the averaged autoencoders has."""
    sparsity: float = Field(default=0.3, gt=0)
    """The weight of the L1 penalty, with states scaled to a typical length of 1."""
    steps: int = Field(default=600, ge=1, le=1_000_000)


def train_sae(sources: Sequence[np.ndarray], settings: SaeTraining, seed: int) -> Sae:
    """Fit on arrays of states [n, width], without labels. Each array fills an equal share of every batch."""
    import torch
    from torch.nn.functional import normalize

    generator, sizes = torch.Generator().manual_seed(seed), list(settings.sizes)
    # Medians, and below a cap on each state's weight: a few tokens have states hundreds of times longer than the rest.
    origin = np.mean([np.median(states, axis=0) for states in sources], axis=0)
    scale = np.float32(np.mean([np.median(np.linalg.norm(states - origin, axis=1)) for states in sources]) or 1)
    data = [torch.from_numpy((states - origin) / scale).float() for states in sources]

    def draw(states: torch.Tensor) -> torch.Tensor:
        return states[torch.randint(len(states), (BATCH // len(data),), generator=generator)]

    decoder = normalize(torch.randn(sum(sizes), len(origin), generator=generator), dim=1).requires_grad_()
    encoder = (0.3 * decoder.detach().T).contiguous().requires_grad_()
    bias = torch.zeros(sum(sizes), requires_grad=True)
    centre = torch.zeros(len(origin), requires_grad=True)
    optimiser = torch.optim.Adam([encoder, bias, decoder, centre], fused=True)
    with torch.enable_grad():
        for step in range(settings.steps):
            optimiser.param_groups[0]["lr"] = STEP_LENGTH / len(origin) ** 0.5 * min(1, 5 * (1 - step / settings.steps))
            batch = torch.cat([draw(states) for states in data])
            active = ((batch - centre) @ encoder + bias).relu()
            members = zip(active.split(sizes, dim=1), decoder.split(sizes), strict=True)
            errors = torch.stack([own @ rows for own, rows in members]) + (centre - batch)
            losses = errors.square().sum(dim=(0, 2)) + settings.sparsity * active.sum(dim=1)
            optimiser.zero_grad()
            (losses / batch.square().sum(dim=1).clamp(min=4)).mean().backward()
            optimiser.step()
            decoder.data = normalize(decoder.data, dim=1)

    matrix, offset = encoder.detach().numpy(), origin + scale * centre.detach().numpy()
    return Sae(matrix, scale * bias.detach().numpy() - offset @ matrix, decoder.detach().numpy() / len(sizes), offset)
