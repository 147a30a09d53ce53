"""Per-cluster sums, counts, minima and stratified samples of labeled points."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import kernel
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE


@kernel
def accumulate_cluster_sums(
    points: FloatArray, weights: FloatArray, labels: IntArray, start: int, stop: int, sums: FloatArray
) -> None:
    """Add rows start..stop of `points` (n, d) to `sums` (k, d + 1): weighted column sums, then the weight."""
    for i in range(start, stop):
        point, cluster, weight = np.uintp(i), np.uintp(labels[i]), weights[i]
        for j in range(points.shape[1]):
            sums[cluster, j] += weight * points[point, j]
        sums[cluster, points.shape[1]] += weight


@kernel
def find_cluster_argmin(values: FloatArray, labels: IntArray, minima: FloatArray, indices: IntArray) -> None:
    """Write each cluster's `minima` and their `indices`, both (k,), or index -1. The lower index wins a tie."""
    for cluster in range(len(indices)):
        indices[cluster] = -1
    for i in range(len(labels)):
        cluster = labels[i]
        if indices[cluster] < 0 or values[i] < minima[cluster] - TIE_TOLERANCE * abs(minima[cluster]):
            minima[cluster], indices[cluster] = values[i], i


@kernel
def sort_by_cluster(labels: IntArray, cursors: IntArray, order: IntArray) -> None:
    """Write the stable counting sort of `labels` to `order` (n,). Advances `cursors`, the clusters' offsets."""
    for i in range(len(labels)):
        order[cursors[labels[i]]] = i
        cursors[labels[i]] += 1


@kernel
def count_cluster_levels(codes: IntArray, weights: FloatArray, labels: IntArray, counts: FloatArray) -> None:
    """Add each point's weight to counts[label, code] for each of its `codes` (d, n)."""
    for j in range(codes.shape[0]):
        for i in range(codes.shape[1]):
            counts[np.uintp(labels[i]), codes[j, i]] += weights[i]


@kernel
def sample_strata(
    importance: FloatArray,
    weights: FloatArray,
    offsets: IntArray,
    sample_size: int,
    uniforms: FloatArray,
    selected: IntArray,
    selected_weights: FloatArray,
) -> None:
    """Write at most `sample_size` distinct indices of each run offsets[c]..offsets[c + 1] to `selected` (m,).

    A point whose `importance` (n,) fills a stratum is selected with certainty. The others form strata of equal
    importance, and `uniforms` (m,) selects one point from each. `selected_weights` (m,) sum to each run's weight.
    """
    selected_count = 0
    for cluster in range(len(offsets) - 1):
        start, stop, output_start = offsets[cluster], offsets[cluster + 1], selected_count
        stratum_size, certain_count, stratum_count = (
            (np.inf, -1, 0) if stop - start > sample_size else (0.0, stop - start, 0)
        )
        while stratum_size > 0:
            large_count, remaining_importance, max_importance = 0, 0.0, 0.0
            for i in range(start, stop):
                large_count += importance[i] >= stratum_size
                small_importance = importance[i] if importance[i] < stratum_size else 0.0
                remaining_importance = remaining_importance + small_importance
                max_importance = small_importance if small_importance > max_importance else max_importance
            if large_count <= certain_count or large_count >= sample_size:
                break
            certain_count = large_count
            stratum_count = sample_size - large_count
            stratum_size = remaining_importance / (sample_size - large_count)
            if max_importance < stratum_size:
                break

        drawn_count, cumulative_importance, run_weight, sample_weight = 0, 0.0, 0.0, 0.0
        for i in range(start, stop):
            run_weight += weights[i]
            is_certain = importance[i] >= stratum_size
            cumulative_importance += 0.0 if is_certain else importance[i]
            is_drawn = (
                drawn_count < stratum_count
                and cumulative_importance >= (drawn_count + uniforms[output_start + drawn_count]) * stratum_size
            )
            if (
                is_certain or is_drawn or stop - i <= output_start + sample_size - selected_count
            ) and selected_count < output_start + sample_size:
                selected[selected_count] = i
                selected_weights[selected_count] = weights[i] * (1.0 if is_certain else stratum_size / importance[i])
                sample_weight += selected_weights[selected_count]
                drawn_count += not is_certain
                selected_count += 1
        for position in range(output_start, selected_count):
            selected_weights[position] *= run_weight / sample_weight
