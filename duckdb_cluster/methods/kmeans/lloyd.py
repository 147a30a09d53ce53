"""Lloyd's (1982) algorithm, iterated until no label changes."""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.distances.centroids import (
    compute_center_distances,
    compute_centroids_from_sums,
    compute_cluster_sums,
    compute_norms,
    relocate_empty_centers,
)
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.metrics import COSINE, normalize_rows
from duckdb_cluster.kernels.lloyd import apply_label_changes
from duckdb_cluster.methods.center_based import CenterFit
from duckdb_cluster.methods.iteration import iterate_until_converged
from duckdb_cluster.methods.kmeans.assignment import BoundedAssignment, ElkanAssignment, HamerlyAssignment, LabelChanges
from duckdb_cluster.runtime.execution import get_context
from duckdb_cluster.runtime.limits import get_feature_memory_limit

# Thresholds on the cost of a pass are in points x clusters x columns.
# Dot products and Elkan's bounds are faster from this cost, with this many columns, or with fewer at a high k.
_MIN_PRODUCT_PASS_COST, _MIN_PRODUCT_COLUMNS, _MIN_HIGH_K_PRODUCT_COLUMNS, _HIGH_K = 2e6, 20, 8, 256
# Under 'auto', Elkan's bounds may take this multiple of the points' size, or this many bytes if that is more.
_MAX_BOUNDS_RATIO, _ALWAYS_ALLOWED_BOUNDS_BYTES = 2, 2**26

# Acceleration needs this cost, and starts after these iterations.
_MIN_ACCELERATED_PASS_COST, _PLAIN_ITERATIONS = 2e6, 3
_MAX_MOMENTUM = 0.95


class EarlyStop(NamedTuple):
    """From this cost of a pass and this iteration, a run ends when a step gains less than this share of the inertia."""

    min_pass_cost: float
    min_iteration: int
    min_gain: float


NEGLIGIBLE_GAIN = EarlyStop(1e8, 30, 2e-7)
# After a mini-batch search on real embeddings, 50 further iterations gain about 0.2% in total.
SMALL_GAIN = EarlyStop(2e9, 3, 3e-4)


def prefers_dot_products(dataset: WeightedDataset, k: int) -> bool:
    min_column_count = _MIN_HIGH_K_PRODUCT_COLUMNS if k >= _HIGH_K else _MIN_PRODUCT_COLUMNS
    return dataset.points.shape[1] >= min_column_count and dataset.points.size * k > _MIN_PRODUCT_PASS_COST


def _create_assignment(dataset: WeightedDataset, centers: FloatArray, algorithm: str) -> BoundedAssignment:
    k, context, max_byte_count = len(centers), get_context(), 0.0
    if algorithm == "elkan":  # each thread may run a restart
        max_byte_count = get_feature_memory_limit(context.memory_limit) / context.threads
    elif algorithm == "auto" and prefers_dot_products(dataset, k):
        # An accelerated run depends on the kind of bounds, so this choice must not depend on the settings.
        max_byte_count = max(_MAX_BOUNDS_RATIO * dataset.points.nbytes, _ALWAYS_ALLOWED_BOUNDS_BYTES)
    if ElkanAssignment.get_bounds_size(len(dataset.points), k) <= max_byte_count:
        return ElkanAssignment(dataset, centers)
    return HamerlyAssignment(dataset, k)


class _Momentum:
    """Nesterov's extrapolation of the centroids, with the gradient restart of O'Donoghue and Candès (2015)."""

    def __init__(self) -> None:
        self._step_count = 0

    def extrapolate(self, centers: FloatArray, centroids: FloatArray, previous_centroids: FloatArray) -> FloatArray:
        """Return the next centers. `centroids` are those of the labels that `centers` gave."""
        velocity = centroids - previous_centroids
        self._step_count = self._step_count + 1 if np.einsum("ij,ij->", centroids - centers, velocity) > 0 else 0
        return centroids + min(self._step_count / (self._step_count + 3), _MAX_MOMENTUM) * velocity


class _LloydRun:
    """The state between iterations."""

    def __init__(
        self, dataset: WeightedDataset, centers: FloatArray, max_iter: int, algorithm: str, early_stop: EarlyStop
    ) -> None:
        self._dataset, self._algorithm, self._min_weight = dataset, algorithm, dataset.weights.min()
        self._is_spherical = dataset.distance.metric is COSINE
        self.assignment, self._momentum = _create_assignment(dataset, centers, algorithm), _Momentum()
        self.centroids, self._iteration, self.labels_are_final = centers, 0, False
        self._sums: FloatArray = np.empty(0)
        self._sums_are_exact, self._bounds_are_exact = False, True
        self._inertia: float | None = None
        pass_cost = dataset.points.size * len(centers)
        rules = (early_stop, NEGLIGIBLE_GAIN) if algorithm == "auto" else ()
        self._early_stop = next((rule for rule in rules if pass_cost > rule.min_pass_cost), None)
        self._accelerated_iterations = range(0)
        # Elkan's bounds follow a mini-batch search, which leaves too little to gain from acceleration.
        is_hamerly = isinstance(self.assignment, HamerlyAssignment)
        if algorithm == "auto" and is_hamerly and pass_cost > _MIN_ACCELERATED_PASS_COST:
            # Unlike Lloyd's steps, accelerated ones may raise the inertia, so the last iterations are plain.
            self._accelerated_iterations = range(_PLAIN_ITERATIONS + 1, max_iter * 3 // 4)

    def update_centers(self, centers: FloatArray) -> tuple[FloatArray, bool]:
        """Run one iteration. Return the next centers, and whether the run has converged."""
        self._iteration += 1
        changes = self.assignment.update_labels(centers)
        if self._sums_are_exact and not changes:
            self.labels_are_final = True
            return centers, True
        self._update_sums(changes)
        previous_centroids = self.centroids
        next_centers = self.centroids = compute_centroids_from_sums(self._sums, self._is_spherical, centers)
        is_accelerated = False
        if (empty_clusters := np.flatnonzero(self._sums[:, -1] < self._min_weight / 2)).size:
            next_centers = self.centroids = relocate_empty_centers(self._dataset, self.centroids, empty_clusters)
            self._sums_are_exact = False
        elif not changes:
            self._accelerated_iterations = range(0)
        elif self._is_gain_negligible(centers):
            if self._bounds_are_exact:  # otherwise the next iteration measures every point
                self.labels_are_final = True
                return centers, True
        elif is_accelerated := self._iteration in self._accelerated_iterations:
            next_centers = self._momentum.extrapolate(centers, self.centroids, previous_centroids)
            next_centers = normalize_rows(next_centers) if self._is_spherical else next_centers
        self._update_bounds(compute_norms(next_centers - centers), is_accelerated)
        return next_centers, False

    def _update_sums(self, changes: list[LabelChanges]) -> None:
        dataset, labels = self._dataset, self.assignment.labels
        # Incremental sums accumulate rounding error, so the final centroids come from recomputed sums.
        self._sums_are_exact = self._iteration == 1 or not changes
        if self._sums_are_exact:
            self._sums = compute_cluster_sums(dataset, labels, len(self.centroids))
            return
        for indices, old_labels in changes:
            apply_label_changes(dataset.points, dataset.weights, labels, indices, old_labels, self._sums)

    def _update_bounds(self, shifts: FloatArray, is_accelerated: bool) -> None:
        # A shift changes the distance to a point in a random direction by about 1 / sqrt(d) of its length.
        share = min(2 / self.centroids.shape[1] ** 0.5, 1) if is_accelerated else 1
        self.assignment.add_center_shifts(shifts * share)
        if self._algorithm == "lloyd" or not (self._bounds_are_exact or is_accelerated):
            self.assignment.reset_bounds()
        self._bounds_are_exact = not is_accelerated

    def _is_gain_negligible(self, centers: FloatArray) -> bool:
        if not self._early_stop or self._iteration < self._early_stop.min_iteration:
            return False
        if self._inertia is None:
            dataset = self._dataset.with_euclidean_distance()
            distances = compute_center_distances(dataset, self.assignment.labels, self.centroids)
            self._inertia = dataset.compute_weighted_sum(distances**2)
        gain = np.einsum("i,i->", self._sums[:, -1], compute_norms(self.centroids - centers) ** 2)
        return bool(gain < self._early_stop.min_gain * self._inertia)


def run_lloyd(
    dataset: WeightedDataset,
    centers: FloatArray,
    max_iter: int,
    algorithm: str = "auto",
    early_stop: EarlyStop = NEGLIGIBLE_GAIN,
) -> CenterFit:
    """Iterate from `centers`. The algorithms 'lloyd', 'elkan' and 'hamerly' differ only in the distances they skip.

    'auto' accelerates a slow run: it extrapolates the centers, and loosens the bounds by only a share of each shift
    until no label changes. On a large dataset it also ends a long run whose steps no longer lower the inertia.
    """
    run = _LloydRun(dataset, centers, max_iter, algorithm, early_stop)
    centers, iteration_count, converged = iterate_until_converged(run.update_centers, centers, max_iter)
    certain_labels = run.assignment.get_certain_labels() if run.labels_are_final else None
    return CenterFit(centers, None, iteration_count, converged, certain_labels)
