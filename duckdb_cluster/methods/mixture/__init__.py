"""Finite mixture models: Gaussian mixtures and latent class analysis."""

from duckdb_cluster.methods.mixture.gaussian_mixture import GaussianMixture
from duckdb_cluster.methods.mixture.latent_class import LatentClass

__all__ = ["GaussianMixture", "LatentClass"]
