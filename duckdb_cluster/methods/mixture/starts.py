"""Starting parameters for EM: random ones, one from k-means, and split-and-merge moves (Ueda et al., 2000)."""

import math

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.methods.initialization import init_kmeans_plusplus
from duckdb_cluster.methods.kmeans import KMeans
from duckdb_cluster.methods.mixture.family import Parameters
from duckdb_cluster.methods.mixture.model import MixtureModel, Posterior
from duckdb_cluster.methods.mixture.samples import Samples

# The other starts are seeded by weight alone, which is faster and ignores outliers.
_MAX_KMEANS_PLUSPLUS_STARTS = 8
# Every so many moves put a component on a point, which finds small distant groups, instead of splitting one.
_JUMP_INTERVAL = 4


def _draw_seeds(sample: WeightedDataset, k: int, count: int, rng: np.random.Generator) -> IntArray:
    keys = rng.exponential(size=(count, len(sample.points))) / sample.weights
    seeds = keys.argpartition(k - 1, axis=1)[:, :k]
    for row in seeds[: min(max(count // 2, 1), _MAX_KMEANS_PLUSPLUS_STARTS) * (k > 1)]:
        spread_seeds = init_kmeans_plusplus(sample, k, 2, rng)
        row[: len(spread_seeds)] = spread_seeds
    return seeds


def create_random_starts(
    model: MixtureModel, sample: WeightedDataset, k: int, count: int, rng: np.random.Generator
) -> Parameters:
    """Return `count` starts around points of `sample`, which must be complete."""
    seeds = sample.points[_draw_seeds(sample, k, count, rng)]
    starts: Parameters = {"weights": np.ones((count, k))}
    for family in model.families:
        starts |= family.create_starts(sample.points, sample.weights, seeds)
    return model.constrain(starts)


def create_kmeans_start(
    model: MixtureModel, samples: Samples, kmeans: KMeans, sample: WeightedDataset, k: int, rng: np.random.Generator
) -> Parameters:
    """Return the estimate for a k-means partition of `sample`, which is the seed sample in any coordinates."""
    labels = kmeans.fit(sample.with_euclidean_distance(), k).assignment.labels
    start = create_random_starts(model, samples.seed_sample, k, 1, rng)  # only centers the moments
    return model.maximize(model.compute_fixed_statistics(samples.packed_seed_sample, start, np.eye(k)[labels]), start)


def _compute_removal_losses(weights: FloatArray, posterior: Posterior, proportions: FloatArray) -> FloatArray:
    """Return the log-likelihood that is lost if each component is removed and the others' proportions grow."""
    remainders = np.maximum(1 - posterior.probabilities, 1e-15) / np.maximum(1 - proportions, 1e-15)
    return -np.einsum("i,ic->c", weights, np.log(remainders))


def create_split_merge_starts(
    model: MixtureModel,
    solution: Parameters,
    sample: WeightedDataset,
    posterior: Posterior,
    count: int,
    rng: np.random.Generator,
) -> Parameters:
    """Return `count` variants of one solution, each of which removes a weak component and splits another.

    `posterior` is the solution's for the points of `sample`, which must be complete.
    """
    k, rows = solution["weights"].shape[1], np.arange(count)
    weakest_first = _compute_removal_losses(sample.weights, posterior, solution["weights"][0]).argsort(kind="stable")
    removed = weakest_first[(rng.geometric(0.3, count) - 1) % k]
    importance = sample.weights * (posterior.log_likelihoods.max() - posterior.log_likelihoods + 1)
    targets = rng.choice(len(importance), count, p=importance / importance.sum())
    split = posterior.labels[targets]

    sources = np.tile(np.arange(k), (count, 1))
    sources[rows, removed] = split
    starts = {name: array[0, sources] for name, array in solution.items()}
    starts["weights"] = (starts["weights"] + 0.01 / k) / np.where(sources == split[:, None], 2, 1)
    # A point is about sqrt(d) standard deviations from its component's mean.
    split_fractions = rng.uniform(0.7, 1.5, count) / math.sqrt(sample.points.shape[1] + 1)
    fractions, is_jump = np.zeros((count, k)), rows % _JUMP_INTERVAL == _JUMP_INTERVAL - 1
    fractions[rows, split] = np.where(is_jump, 0, -split_fractions)
    fractions[rows, removed] = np.where(is_jump, 1, split_fractions)
    for family in model.families:
        starts |= family.move_toward(starts, sample.points[targets, None], fractions)
    return model.constrain(starts)
