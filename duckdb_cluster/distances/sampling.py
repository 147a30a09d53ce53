"""Weighted stratified sampling, of a dataset or of each cluster."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import compute_offsets
from duckdb_cluster.distances.members import ClusterMembers, group_as_one_cluster
from duckdb_cluster.kernels.clusters import sample_strata


def sample_members(
    members: ClusterMembers, sample_size: int, rng: np.random.Generator, importance: FloatArray | None = None
) -> ClusterMembers:
    """Return a stratified sample of at most `sample_size` points per cluster, reweighted to the cluster's weight.

    Strata follow the canonical order, which is a 1-D projection. `importance` defaults to the weights.
    """
    offsets = compute_offsets(np.minimum(np.diff(members.offsets), sample_size))
    selected, weights = np.empty(offsets[-1], np.intp), np.empty(offsets[-1])
    importance = members.weights if importance is None else importance
    sample_strata(
        importance, members.weights, members.offsets, sample_size, rng.random(len(selected)), selected, weights
    )
    return ClusterMembers(members.indices[selected], weights, offsets)


def sample_points(weights: FloatArray, sample_size: int, rng: np.random.Generator) -> ClusterMembers:
    """Return a stratified sample of at most `sample_size` of all points."""
    return sample_members(group_as_one_cluster(weights), sample_size, rng)


def sample_dataset(dataset: WeightedDataset, sample_size: int, rng: np.random.Generator) -> WeightedDataset:
    sample = sample_points(dataset.weights, sample_size, rng)
    return dataset.select_points(sample.indices, sample.weights)


def compute_sampling_importance(members: ClusterMembers, costs: FloatArray) -> FloatArray:
    """Return lightweight coreset importance (Bachem et al., 2018): half by weight, half by weighted cost."""
    totals = np.add.reduceat(members.weights * costs, members.offsets[:-1])
    mean_costs = totals / np.add.reduceat(members.weights, members.offsets[:-1])
    importance = np.repeat(np.where(mean_costs > 0, mean_costs, 1), np.diff(members.offsets))
    importance += costs
    return np.multiply(importance, members.weights, out=importance)


def compute_coreset_costs(dataset: WeightedDataset) -> FloatArray:
    """Return each point's squared distance to the middle point of the canonical order."""
    middle = np.nan_to_num(dataset.points[[len(dataset.points) // 2]])
    distances = dataset.distance.find_nearest(dataset.points, middle).distances
    return np.nan_to_num(np.square(distances, out=distances), copy=False, posinf=0)


def sample_coreset(
    dataset: WeightedDataset, sample_size: int, rng: np.random.Generator, costs: FloatArray | None = None
) -> tuple[WeightedDataset, IntArray]:
    """Return a lightweight coreset, which favors distant points and so keeps small groups, and its points' indices."""
    costs = compute_coreset_costs(dataset) if costs is None else costs
    members = group_as_one_cluster(dataset.weights)
    drawn = sample_members(members, sample_size, rng, compute_sampling_importance(members, costs))
    return dataset.select_points(drawn.indices, drawn.weights), drawn.indices
