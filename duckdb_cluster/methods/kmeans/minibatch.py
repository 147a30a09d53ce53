"""Hartigan's (1975) k-means in mini-batches, for many columns or clusters.

In many dimensions a point's pull on its own centroid outweighs the differences between clusters, which stalls Lloyd's
algorithm. Hartigan's criterion discounts that pull, and updating the centroids after each batch saves most passes.
"""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_centroids_from_sums
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.kernels.lloyd import apply_label_changes
from duckdb_cluster.kernels.products import find_hartigan_labels
from duckdb_cluster.methods.center_based import CenterFit
from duckdb_cluster.methods.iteration import iterate_until_converged
from duckdb_cluster.methods.kmeans.products import PRODUCT_COST, allocate_workspace, pack_centers
from duckdb_cluster.methods.kmeans.split_merge import split_and_merge
from duckdb_cluster.runtime.execution import map_blocks

_BATCH_SIZE_PER_CLUSTER, _MIN_BATCH_SIZE = 4, 128
# Float32 dot products resolve an inertia above this share of the total sum of squares, and squares in this range.
_MIN_RELATIVE_INERTIA, _MAX_SQUARED_NORM = 1e-4, 1e30


class _Partition:
    """Labels and their cluster sums. Every point starts in the extra cluster k, which has no center."""

    def __init__(self, dataset: WeightedDataset, centers: FloatArray) -> None:
        self._dataset, self._min_weight = dataset, dataset.weights.min()
        self.centers, self.labels = centers, np.full(len(dataset.points), len(centers))
        self._all_sums = np.zeros((len(centers) + 1, centers.shape[1] + 1))
        self.sums = self._all_sums[:-1]
        self.origin = centers.mean(axis=0)
        self._squared_distances = np.empty(len(dataset.points))

    def update_centers(self) -> None:
        self.sums[self.sums[:, -1] < self._min_weight / 2] = 0  # the rounding error that an emptied cluster retains
        self.centers = compute_centroids_from_sums(self.sums, False, self.centers)

    def reassign_batch(self, indices: IntArray) -> None:
        points, weights, labels = self._dataset.points, self._dataset.weights, self.labels
        packed, old_labels, cluster_weights = pack_centers(self.centers, self.origin), labels[indices], self.sums[:, -1]
        inverse_weights = np.zeros_like(packed[-1])
        np.divide(1, cluster_weights, out=inverse_weights[: len(cluster_weights)], where=cluster_weights > 0)

        def reassign_block(start: int, stop: int) -> None:
            workspace, outputs = allocate_workspace(*self.centers.shape), (labels, self._squared_distances)
            find_hartigan_labels(packed, workspace, inverse_weights, points, weights, indices, start, stop, *outputs)

        map_blocks(reassign_block, len(indices), PRODUCT_COST * self.centers.size)
        is_changed = labels[indices] != old_labels
        apply_label_changes(points, weights, labels, indices[is_changed], old_labels[is_changed], self._all_sums)
        self.update_centers()

    def split_and_merge(self) -> None:
        inertias = np.bincount(self.labels, self._dataset.weights * self._squared_distances, len(self.centers))
        split_and_merge(self._dataset, self.labels, self.sums, self.centers, inertias)
        self.update_centers()

    def compute_between_cluster_squares(self) -> float:
        offsets = self.centers - self.origin
        return float(np.einsum("ij,ij,i->", offsets, offsets, self.sums[:, -1]))


def run_minibatch_hartigan(
    dataset: WeightedDataset, centers: FloatArray, max_passes: int, min_gain: float, rng: np.random.Generator
) -> tuple[float, CenterFit] | None:
    """Return the inertia and centers once a pass gains under the share `min_gain`, or None if float32 is too coarse.

    Each pass after the first ends with split-and-merge moves. The dataset's distance must be Euclidean.
    """
    weight_unit = float(dataset.weights.mean())
    dataset = dataset._replace(weights=dataset.weights / weight_unit)
    partition, point_count = _Partition(dataset, centers), len(dataset.points)
    total_squares = dataset.compute_cost(partition.origin[None], 2)
    if not 1 / _MAX_SQUARED_NORM < total_squares / point_count < _MAX_SQUARED_NORM / point_count:
        return None
    batch_size = max(_BATCH_SIZE_PER_CLUSTER * len(centers), _MIN_BATCH_SIZE)
    batches = [np.sort(batch) for batch in np.array_split(rng.permutation(point_count), -(-point_count // batch_size))]

    def run_pass(previous_inertia: float) -> tuple[float, bool]:
        for batch in batches:
            partition.reassign_batch(batch)
        if previous_inertia < np.inf:
            partition.split_and_merge()
        inertia = total_squares - partition.compute_between_cluster_squares()
        return inertia, inertia > previous_inertia * (1 - min_gain) or inertia < _MIN_RELATIVE_INERTIA * total_squares

    inertia, pass_count, _ = iterate_until_converged(run_pass, np.inf, max_passes)
    if inertia < _MIN_RELATIVE_INERTIA * total_squares:
        return None
    return inertia * weight_unit, CenterFit(partition.centers, None, pass_count, converged=False)
