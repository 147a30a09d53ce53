"""Vectorized restarts of Hartigan's (1975) k-means, for small datasets and samples."""

import bisect
import functools

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.distances.centroids import compute_centroids
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.kernels.hartigan import init_restarts, run_hartigan_passes
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.kernels.tiles import REGISTER_LANES, allocate_vectors
from duckdb_cluster.methods.center_based import CenterFit
from duckdb_cluster.runtime.execution import parallel_map, report_progress, run_concurrent_kernel

# Early stopping requires this many restarts that reached the minimum cost so far.
_EARLY_STOP_MATCH_COUNT = 5
# From this cost of a pass, in points x clusters x columns, threads share the restarts.
_MIN_PARALLEL_PASS_COST = 30_000


@functools.lru_cache(maxsize=64)  # small partitions share their draws, and creating a generator is slow
def _generate_uniforms(seed: int, batch: int, k: int) -> FloatArray:
    return np.random.default_rng((seed, batch)).random((k, LANE_COUNT))


def run_hartigan(
    dataset: WeightedDataset, k: int, restart_count: int, max_passes: int, seed: int, stop_early: bool
) -> CenterFit:
    """Return the best of at most `restart_count` restarts, each of at most `max_passes` passes over the points."""
    points, weights = dataset.points, dataset.weights
    state = allocate_vectors(len(points), 2)
    means = allocate_vectors(k, points.shape[1] + 2)
    outcomes = np.empty((2, LANE_COUNT))
    min_cost, match_count = np.inf, 0
    lane_count = REGISTER_LANES if points.size * k >= _MIN_PARALLEL_PASS_COST else LANE_COUNT
    lane_ranges = [(start, start + lane_count) for start in range(0, LANE_COUNT, lane_count)]

    def run_lanes(uniforms: FloatArray, lanes: tuple[int, int]) -> None:
        init_restarts(points, weights, uniforms, state, means, lanes)
        run_concurrent_kernel(run_hartigan_passes, points, weights, max_passes, state, means, outcomes, lanes)

    for batch_start in range(0, restart_count, LANE_COUNT):
        report_progress("running restarts", batch_start / restart_count)
        uniforms = _generate_uniforms(seed, batch_start, k)
        parallel_map(functools.partial(run_lanes, uniforms), lane_ranges)
        costs = outcomes[0, : restart_count - batch_start].tolist()
        sorted_costs = sorted(costs)
        if sorted_costs[0] < min_cost * (1 - TIE_TOLERANCE):
            min_cost, match_count = sorted_costs[0], 0
            lane = next(lane for lane, cost in enumerate(costs) if cost <= min_cost * (1 + TIE_TOLERANCE))
            labels, last_move_pass = state[:, 0, lane].astype(np.intp), int(outcomes[1, lane])
            has_no_empty_cluster, centers = means[:, -1, lane].all(), means[:, :-2, lane].copy()
        match_count += bisect.bisect(sorted_costs, min_cost * (1 + TIE_TOLERANCE))
        if stop_early and match_count >= _EARLY_STOP_MATCH_COUNT:
            break
    if has_no_empty_cluster:  # incrementally updated means accumulate rounding error
        centers = compute_centroids(dataset, labels, k)
    return CenterFit(
        centers,
        iterations=min(last_move_pass + 1, max_passes),
        converged=bool(has_no_empty_cluster) and last_move_pass < max_passes,
    )
