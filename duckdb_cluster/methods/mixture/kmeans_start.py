"""A single EM run from a k-means partition, in place of the search for the highest likelihood.

On real data the highest likelihood often spends a component on a few outliers. This local optimum rarely does.
"""

import numpy as np

from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.methods.kmeans import KMeans
from duckdb_cluster.methods.mixture.em import Solutions
from duckdb_cluster.methods.mixture.search import MixtureSearch
from duckdb_cluster.methods.mixture.starts import create_kmeans_start

_DEFAULT_RESTARTS = 16
# Whitening would amplify the rounding errors along an axis with a lower share of the largest variance.
_MIN_RELATIVE_VARIANCE = 1e-10


def _whiten_points(sample: WeightedDataset) -> WeightedDataset:
    """Return the sample with unit variance in every direction."""
    residuals = sample.points - np.average(sample.points, axis=0, weights=sample.weights)
    variances, axes = np.linalg.eigh(np.einsum("i,ij,ik->jk", sample.weights, residuals, residuals))
    is_kept = variances > _MIN_RELATIVE_VARIANCE * variances[-1]
    factors = np.sqrt(sample.weights.sum() / np.where(is_kept, variances, np.inf))
    return sample._replace(points=np.einsum("ij,jk->ik", residuals, axes * factors, order="C"))


class KMeansStartSearch(MixtureSearch):
    def _prepare_sample(self, sample: WeightedDataset) -> WeightedDataset:
        return sample

    def _search_sample(
        self, structure: str, k: int, effort: object, rng: np.random.Generator
    ) -> tuple[Solutions, bool]:
        model, samples = self.models[structure], self._get_samples(k)
        kmeans = KMeans(restarts=self._restarts or _DEFAULT_RESTARTS, seed=self._seed)
        start = create_kmeans_start(model, samples, kmeans, self._prepare_sample(samples.seed_sample), k, rng)
        return self._run_em(structure, samples.stages[0], start), True


class WhitenedStartSearch(KMeansStartSearch):
    """Finds groups that differ along a direction of low variance, such as shape where size dominates."""

    def _prepare_sample(self, sample: WeightedDataset) -> WeightedDataset:
        return _whiten_points(sample)
