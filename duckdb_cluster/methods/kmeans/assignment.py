"""The assignment step of Lloyd's algorithm, with distance bounds that skip points whose label cannot change."""

from abc import ABC, abstractmethod

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.centroids import compute_norms
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.kernels.elkan import reassign_with_elkan_bounds
from duckdb_cluster.kernels.lloyd import reassign_points
from duckdb_cluster.kernels.metrics import accumulate_squared_difference, finalize_half
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.kernels.tiles import BATCH_SIZE, allocate_vectors, compile_distance_kernel, count_tiles
from duckdb_cluster.methods.kmeans.products import PRODUCT_COST, allocate_rows, allocate_workspace, pack_centers
from duckdb_cluster.runtime.execution import MEMORY_COST, map_blocks

# The ascending indices of some points whose label changed, and their previous labels.
type LabelChanges = tuple[IntArray, IntArray]

_MAX_FLOAT32_SQUARED_NORM = 1e34


class BoundedAssignment(ABC):
    """Each point's label. All subclasses give the labels that float64 distances to every center would give."""

    def __init__(self, dataset: WeightedDataset) -> None:
        self._dataset = dataset
        self.labels = np.zeros(len(dataset.points), np.intp)

    @abstractmethod
    def add_center_shifts(self, shifts: FloatArray) -> None:
        """Loosen the bounds by the (k,) distances that the centers moved."""

    @abstractmethod
    def reset_bounds(self) -> None:
        """Make the next `update_labels` measure every point."""

    @abstractmethod
    def update_labels(self, centers: FloatArray) -> list[LabelChanges]:
        """Reassign points to centers. Return the non-empty blocks of changes, which are valid until the next call."""

    def get_certain_labels(self) -> IntArray | None:
        """Return the labels with -1 for each near tie, or None if assigning all points again costs as little."""
        return None


class HamerlyAssignment(BoundedAssignment):
    """Hamerly (2010): one bound per point, on the margin between its two nearest centers."""

    def __init__(self, dataset: WeightedDataset, k: int) -> None:
        super().__init__(dataset)
        self._measured_count = point_count = len(dataset.points)
        self._shift_limits, self._center_shifts = np.zeros(point_count), np.zeros(k)
        self._queue, self._old_labels = np.empty(point_count, np.intp), np.empty(point_count, np.intp)

    def add_center_shifts(self, shifts: FloatArray) -> None:
        """A point's margin shrinks by at most its own center's shift plus the maximum shift of another center."""
        max_index = shifts.argmax()
        max_other_shifts = np.full(len(shifts), shifts[max_index])
        max_other_shifts[max_index] = np.partition(shifts, -2)[-2] if len(shifts) > 1 else 0
        self._center_shifts += shifts + max_other_shifts

    def reset_bounds(self) -> None:
        self._shift_limits.fill(0)
        self._measured_count = len(self.labels)

    def update_labels(self, centers: FloatArray) -> list[LabelChanges]:
        points, parameters, column_count = self._dataset.points, self._dataset.distance.parameters, centers.shape[1]
        variants = [
            (
                (compile_distance_kernel(accumulate_squared_difference, finalize_half, dtype), parameters),
                centers.astype(dtype),
                dtype,
            )
            for dtype in (np.float32, np.float64)
        ]
        absolute_error = 5 * 2.0**-24 * compute_norms(centers).max() + 1e-18  # of a margin, from rounding to float32
        state = (self._center_shifts, self._shift_limits, self.labels, self._queue, self._old_labels)

        def reassign_block(start: int, stop: int) -> tuple[int, int, int]:
            float32_inputs, float64_inputs = (
                (kernel, typed_centers, allocate_vectors(1, column_count, dtype=dtype))
                for kernel, typed_centers, dtype in variants
            )
            measured_count, changed_count = reassign_points(
                float32_inputs, float64_inputs, points, start, stop, absolute_error, *state
            )
            return start, measured_count, changed_count

        point_cost = 10 + self._measured_count / len(points) * (len(centers) / 2 + MEMORY_COST) * column_count
        blocks = map_blocks(reassign_block, len(points), point_cost)
        self._measured_count = sum(measured_count for _, measured_count, _ in blocks)
        ranges = [slice(start, start + changed_count) for start, _, changed_count in blocks if changed_count]
        return [(self._queue[changed], self._old_labels[changed]) for changed in ranges]


class ElkanAssignment(BoundedAssignment):
    """Elkan (2003): one bound per point and center, which still prunes at high k and on wide points."""

    def __init__(self, dataset: WeightedDataset, centers: FloatArray) -> None:
        super().__init__(dataset)
        self._origin = centers.mean(axis=0)
        self._lower_bounds = allocate_rows(len(self.labels), len(centers))
        self._upper_bounds = np.full(len(self.labels), np.inf)
        self._center_shifts = np.zeros(self._lower_bounds.shape[1], np.float32)

    @staticmethod
    def get_bounds_size(point_count: int, k: int) -> int:
        """Return the size of the lower bounds in bytes."""
        return 4 * point_count * count_tiles(k) * LANE_COUNT

    def add_center_shifts(self, shifts: FloatArray) -> None:
        totals = self._center_shifts[: len(shifts)]
        np.nextafter((totals + shifts).astype(np.float32), np.float32(np.inf), out=totals, where=shifts > 0)

    def reset_bounds(self) -> None:
        self._upper_bounds.fill(np.inf)
        self._center_shifts.fill(0)

    def update_labels(self, centers: FloatArray) -> list[LabelChanges]:
        points, old_labels, packed = self._dataset.points, self.labels.copy(), pack_centers(centers, self._origin)
        bounds = self._center_shifts, self._lower_bounds, self._upper_bounds

        def reassign_block(start: int, stop: int) -> None:
            workspace, queue = allocate_workspace(*centers.shape), np.empty(BATCH_SIZE, np.intp)
            reassign_with_elkan_bounds(packed, workspace, points, start, stop, bounds, self.labels, queue)

        if packed[-1][: len(centers)].max() < _MAX_FLOAT32_SQUARED_NORM:
            map_blocks(reassign_block, len(points), PRODUCT_COST * centers.size + MEMORY_COST * points.shape[1])
        else:
            self.reset_bounds()
        if (near_ties := np.flatnonzero(self._upper_bounds == np.inf)).size:
            self.labels[near_ties] = self._dataset.distance.find_nearest(points, centers, near_ties).labels
        changed = np.flatnonzero(self.labels != old_labels)
        return [(changed, old_labels[changed])] if changed.size else []

    def get_certain_labels(self) -> IntArray:
        return np.where(self._upper_bounds == np.inf, -1, self.labels)
