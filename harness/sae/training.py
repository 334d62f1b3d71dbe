"""A small TopK autoencoder, trained on captured states, for models that have no published one."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from familiar.harness.sae.autoencoder import Sae
from familiar.harness.settings import Settings

BATCH = 128
LEARNING_RATE = 3e-3


class SaeTraining(Settings):
    latents: int = Field(256, ge=16, le=65_536)
    """Far fewer than a published SAE has. With more latents than names, each name gets its own and none is general."""
    k: int = Field(8, ge=1, le=1024)
    """Latents that fire on one state."""
    steps: int = Field(1000, ge=1, le=1_000_000)


def train_sae(sources: Sequence[np.ndarray], settings: SaeTraining, seed: int) -> Sae:
    """Fit on arrays of states [n, width]. Each array fills an equal share of every batch, whatever its length.

    No label is seen. The recipe is that of Gao et al. (2024): unit decoder rows, with the encoder as their transpose
    at the start.
    """
    import torch
    from torch.nn.functional import embedding_bag, normalize

    generator = torch.Generator().manual_seed(seed)
    # Medians, because a few tokens have states hundreds of times longer than the rest.
    origin = np.mean([np.median(states, axis=0) for states in sources], axis=0)
    scale = np.float32(np.mean([np.median(np.linalg.norm(states - origin, axis=1)) for states in sources]) or 1)
    data = [torch.from_numpy((states - origin) / scale).float() for states in sources]

    def draw(count: int) -> torch.Tensor:
        share = -(-count // len(data))
        return torch.cat([states[torch.randint(len(states), (share,), generator=generator)] for states in data])

    decoder = normalize(torch.randn(settings.latents, len(origin), generator=generator), dim=1).requires_grad_()
    encoder = decoder.detach().T.clone().requires_grad_()
    bias = torch.zeros(settings.latents, requires_grad=True)
    decoder_bias = torch.zeros(len(origin), requires_grad=True)
    optimiser = torch.optim.Adam([encoder, bias, decoder, decoder_bias], lr=LEARNING_RATE, fused=True)
    k = min(settings.k, settings.latents)
    with torch.enable_grad():
        for step in range(settings.steps):
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 5 * (1 - step / settings.steps))
            batch = draw(BATCH)
            values, chosen = ((batch - decoder_bias) @ encoder + bias).topk(k)
            rebuilt = embedding_bag(chosen, decoder, per_sample_weights=values.relu(), mode="sum") + decoder_bias
            errors = (rebuilt - batch).square().sum(dim=1) / batch.square().sum(dim=1).clamp(min=1)
            optimiser.zero_grad()
            errors.mean().backward()
            optimiser.step()
            decoder.data = normalize(decoder.data, dim=1)

    weights, offset = encoder.detach().numpy(), origin + scale * decoder_bias.detach().numpy()
    return Sae(weights, scale * bias.detach().numpy() - offset @ weights, decoder.detach().numpy(), offset, k=k)
