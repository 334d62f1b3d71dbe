import numpy as np

from familiar.harness.sae import SaeTraining, train_sae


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
