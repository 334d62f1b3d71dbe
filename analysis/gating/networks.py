"""The classifiers of EigenTrack and MIND.

Both are tiny, so training one costs little but the interpreter's time. Every network of a cross-validation is
therefore trained at once: parameters have a leading axis over networks, and a mask gives each its training rows.
"""

import math
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

GRU_WIDTH, GRU_EPOCHS, GRU_RATE = 16, 150, 0.01
MLP_WIDTH, MLP_EPOCHS, MLP_RATE = 256, 80, 0.003

Layer = tuple[Tensor, Tensor]
"""Weights [networks, inputs, outputs] and biases [networks, 1, outputs]."""


def gru_probabilities(
    sequences: Sequence[np.ndarray], labels: np.ndarray, training: np.ndarray, seed: int, epochs: int = GRU_EPOCHS
) -> np.ndarray:
    """EigenTrack's classifier: a linear layer, ReLU, a GRU, and a linear layer on each sequence's last step.

    Sequences are [steps, features]. `training` is a mask [networks, rows], and so is the shape of the result.
    """
    lengths = np.array([len(sequence) for sequence in sequences])
    order = np.argsort(-lengths, kind="stable")
    # Step by step, longest sequence first, so that the sequences still running are always the first ones.
    running = [int((lengths > step).sum()) for step in range(lengths.max())]
    steps = np.stack([sequences[row][step] for step, count in enumerate(running) for row in order[:count]])
    owners = np.concatenate([order[:count] for count in running])
    inputs = torch.as_tensor(np.stack([standardise(steps, mask[owners]) for mask in training]), dtype=torch.float32)
    layers = gru_layers(len(training), steps.shape[1], seed)
    embed, from_input, from_state, head = layers

    def logits() -> Tensor:
        state = torch.zeros(len(training), len(sequences), GRU_WIDTH)
        ended = []
        for driven in _apply(from_input, _apply(embed, inputs).relu()).split(running, dim=1):
            if (count := driven.shape[1]) < state.shape[1]:
                state, last = state.split([count, state.shape[1] - count], dim=1)
                ended.append(last)
            gates, candidate = driven.split(2 * GRU_WIDTH, dim=2)
            recurrent_gates, recurrent = _apply(from_state, state).split(2 * GRU_WIDTH, dim=2)
            reset, keep = (gates + recurrent_gates).sigmoid().chunk(2, dim=2)
            state = torch.lerp(torch.addcmul(candidate, reset, recurrent).tanh(), state, keep)
        return _apply(head, torch.cat([state, *reversed(ended)], dim=1))[..., 0]

    return _train(logits, layers, labels[order], training[:, order], epochs, GRU_RATE)[:, np.argsort(order)]


def gru_layers(networks: int, features: int, seed: int) -> list[Layer]:
    """Drawn as torch's Linear and GRU draw theirs."""
    generator = torch.Generator().manual_seed(seed)
    shapes = [(features, GRU_WIDTH), (GRU_WIDTH, 3 * GRU_WIDTH), (GRU_WIDTH, 3 * GRU_WIDTH), (GRU_WIDTH, 1)]
    return [_layer(networks, *shape, bound=shape[0] ** -0.5, generator=generator) for shape in shapes]


def mlp_probabilities(
    states: np.ndarray, labels: np.ndarray, training: np.ndarray, penalties: np.ndarray, seed: int
) -> np.ndarray:
    """MIND's classifier: one hidden layer of ReLU units, with scikit-learn's loss, L2 penalty and initial weights.

    `states` is [rows, width]. `training` is a mask [networks, rows], and each network has its own penalty.
    """
    width = states.shape[1]
    seen = training.sum(axis=0) > 0
    states = standardise(states, seen)
    if seen.sum() < width:
        # Under an L2 penalty the best first layer lies in the span of the training rows, which is far narrower than a
        # large model. This basis of it is the one nearest to the rows, so its axes stay alike in scale, as Adam needs.
        rows, _, span = np.linalg.svd(states[seen], full_matrices=False)
        states = states @ (rows @ span).T
    inputs = torch.as_tensor(states, dtype=torch.float32).expand(len(training), -1, -1)
    generator = torch.Generator().manual_seed(seed)
    hidden = _layer(len(training), states.shape[1], MLP_WIDTH, math.sqrt(6 / (width + MLP_WIDTH)), generator)
    head = _layer(len(training), MLP_WIDTH, 1, math.sqrt(6 / (MLP_WIDTH + 1)), generator)

    def logits() -> Tensor:
        return _apply(head, _apply(hidden, inputs).relu_())[..., 0]

    return _train(logits, [hidden, head], labels, training, MLP_EPOCHS, MLP_RATE, penalties / training.sum(axis=1))


def standardise(values: np.ndarray, training: np.ndarray) -> np.ndarray:
    """By the mean and deviation of the training rows. A column that is constant among them becomes zero."""
    values = values.astype(float)
    deviation = values[training].std(axis=0)
    return (values - values[training].mean(axis=0)) / np.where(deviation > 1e-12, deviation + 1e-8, np.inf)


def _layer(networks: int, inputs: int, outputs: int, bound: float, generator: torch.Generator) -> Layer:
    values = torch.empty(networks, inputs + 1, outputs).uniform_(-bound, bound, generator=generator)
    return values[:, :-1].clone().requires_grad_(), values[:, -1:].clone().requires_grad_()


def _apply(layer: Layer, inputs: Tensor) -> Tensor:
    return torch.baddbmm(layer[1], inputs, layer[0])


def _train(
    logits: Callable[[], Tensor],
    layers: Sequence[Layer],
    labels: np.ndarray,
    training: np.ndarray,
    epochs: int,
    rate: float,
    decay: np.ndarray | None = None,
) -> np.ndarray:
    """Full-batch Adam on each network's mean cross-entropy over its training rows. Returns every row's probability."""
    targets = torch.as_tensor(labels & training, dtype=torch.float32)
    shares = torch.as_tensor(training / training.sum(axis=1, keepdims=True), dtype=torch.float32)
    optimiser = torch.optim.Adam([tensor for layer in layers for tensor in layer], lr=rate, fused=True)
    for _ in range(epochs):
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(logits(), targets, shares, reduction="sum").backward()
        if decay is not None:
            for weights, _biases in layers:
                cast(Tensor, weights.grad).addcmul_(weights.detach(), weights.new_tensor(decay)[:, None, None])
        optimiser.step()
    with torch.no_grad():
        return logits().double().sigmoid().numpy()
