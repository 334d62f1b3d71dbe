import numpy as np
import torch

from familiar.harness.sae import SaeTraining, train_sae
from familiar.harness.sae.training import gradients


def test_training_recovers_a_sparse_dictionary_despite_offset_and_outliers():
    generator = np.random.default_rng(0)
    features = np.linalg.qr(generator.normal(size=(24, 24)))[0][:12]
    codes = np.zeros((2000, 12))
    np.put_along_axis(codes, generator.random((2000, 12)).argsort()[:, :2], generator.uniform(20, 60, (2000, 2)), 1)
    states = (codes @ features + 100).astype(np.float32)
    sinks = np.full((20, 24), 1e5, np.float32)
    sae = train_sae([np.concatenate([states[:1500], sinks])], SaeTraining(sizes=(16, 32), sparsity=0.15), seed=0)
    assert sae.explained_variance(states[1500:]) > 0.9
    directions = np.array([sae.direction(latent) for latent in range(sae.latents)])
    assert np.median((features @ directions.T).max(axis=1)) > 0.9
    assert (sae.encode(states) > 0).mean() < 0.2


def test_the_seed_fixes_the_result():
    states = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)
    first, again, other = (train_sae([states], SaeTraining(steps=5), seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first.encoder, again.encoder)
    assert not np.allclose(first.encoder, other.encoder)


def test_the_gradients_are_those_of_the_plain_loss():
    settings, generator = SaeTraining(sizes=(2, 7, 3)), torch.Generator().manual_seed(0)
    weights, bias, centre, batch = (torch.randn(size, generator=generator) for size in ((24, 5), 12, 5, (11, 5)))
    bias[[0, 1, 4]] = -100  # a member that never fires, and a latent of another
    found = gradients(weights, bias, centre, batch, settings)

    encoder, decoder = weights.requires_grad_().chunk(2)
    active = ((batch - centre.requires_grad_()) @ encoder.T + bias.requires_grad_()).relu()
    losses = settings.sparsity * active.sum(dim=1)
    for own, rows in zip(active.split(settings.sizes, dim=1), decoder.split(settings.sizes), strict=True):
        losses = losses + (own @ rows + centre - batch).square().sum(dim=1)
    loss = (losses / batch.square().sum(dim=1).clamp(min=4)).mean()
    torch.testing.assert_close(found, torch.autograd.grad(loss, (weights, bias, centre)), rtol=1e-4, atol=1e-5)
