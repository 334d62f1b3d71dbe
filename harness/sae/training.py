"""A small autoencoder, trained on captured states, for models that have no published one.

It is an average of ReLU autoencoders of several sizes, which is itself one. A single dictionary trained on some
hundreds of names splits a general feature into many narrow ones, unless its size happens to suit the data.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from familiar.harness.sae.autoencoder import Sae
from familiar.harness.settings import Settings, Several

if TYPE_CHECKING:
    from torch import Tensor

BATCH = 128
STEP_LENGTH = 0.08
"""About how far one step of Adam may move a unit vector, at any width."""
FULL_WEIGHT_UP_TO = 4
"""A state whose squared length is greater, in units of the typical one's, counts for less in the loss."""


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

    generator, latents = torch.Generator().manual_seed(seed), sum(settings.sizes)
    # Medians, because a few tokens have states hundreds of times longer than the rest.
    origin = np.mean([_median(states) for states in sources], axis=0)
    data = [torch.from_numpy(states - origin).float() for states in sources]
    scale = float(np.mean([_median(states.norm(dim=1).numpy()) for states in data]) or 1)

    def draw(states: "Tensor") -> "Tensor":
        return states[torch.randint(len(states), (BATCH // len(data),), generator=generator)]

    directions = _to_unit_length(torch.randn(latents, len(origin), generator=generator))
    weights, bias, centre = torch.cat([0.3 * directions, directions]), torch.zeros(latents), torch.zeros(len(origin))
    encoder, decoder = weights.chunk(2)
    optimiser = torch.optim.Adam([weights, bias, centre], fused=True)
    for step in range(settings.steps):
        optimiser.param_groups[0]["lr"] = STEP_LENGTH / len(origin) ** 0.5 * min(1, 5 * (1 - step / settings.steps))
        batch = torch.cat([draw(states) for states in data]).div_(scale)
        optimiser.zero_grad()
        weights.grad, bias.grad, centre.grad = gradients(weights, bias, centre, batch, settings)
        optimiser.step()
        _to_unit_length(decoder)

    matrix, offset = encoder.T.contiguous().numpy(), origin + scale * centre.numpy()
    return Sae(matrix, scale * bias.numpy() - offset @ matrix, decoder.numpy() / len(settings.sizes), offset)


def gradients(
    weights: "Tensor", bias: "Tensor", centre: "Tensor", batch: "Tensor", settings: SaeTraining
) -> tuple["Tensor", "Tensor", "Tensor"]:
    """Of the loss, by `weights` [2 × latents, width] (the encoder's rows, then the decoder's), `bias` and `centre`.

    With x = state − centre and a = relu(encoder x + bias), a state's loss is sparsity × Σa, plus each member's
    |a D − x|² for its own latents and decoder rows D. That equals a D Dᵀ aᵀ − 2 a D xᵀ + |x|², which is differentiated
    here: autograd would write out every member's reconstruction, and spend most of its time on those.
    """
    import torch

    sizes = list(settings.sizes)
    importance = 1 / (len(batch) * batch.square().sum(dim=1, keepdim=True).clamp(min=FULL_WEIGHT_UP_TO))
    inputs = batch - centre
    encoded, overlap = (inputs @ weights.T).chunk(2, dim=1)  # both [batch, latents]
    active = (encoded + bias).relu_()
    members = list(zip(active.split(sizes, dim=1), weights[len(bias) :].split(sizes), strict=True))
    rebuilt_overlap = torch.cat([own @ (rows @ rows.T) for own, rows in members], dim=1)
    by_encoded = importance * (2 * (rebuilt_overlap - overlap) + settings.sparsity) * (active > 0)
    by_products = torch.cat([by_encoded, -2 * importance * active], dim=1)
    by_weights = by_products.T @ inputs
    for (own, rows), by_rows in zip(members, by_weights[len(bias) :].split(sizes), strict=True):
        by_rows.addmm_(own.T @ (2 * importance * own), rows)
    by_inputs = by_products.sum(dim=0) @ weights + 2 * len(sizes) * importance[:, 0] @ inputs
    return by_weights, by_encoded.sum(dim=0), -by_inputs


def _to_unit_length(rows: "Tensor") -> "Tensor":
    return rows.div_(rows.norm(dim=1, keepdim=True))


def _median(values: np.ndarray) -> np.ndarray:
    """Along the first axis. Sorting is vectorised, and several times faster than `np.median`'s selection."""
    return np.sort(values, axis=0)[[(len(values) - 1) // 2, len(values) // 2]].mean(axis=0)
