"""Sparse autoencoders of the residual stream: finding published ones, reading them, and training a small one."""

from familiar.harness.sae.autoencoder import Sae
from familiar.harness.sae.source import SaeFile, SaeSource, locate
from familiar.harness.sae.training import SaeTraining, train_sae

__all__ = ["Sae", "SaeFile", "SaeSource", "SaeTraining", "locate", "train_sae"]
