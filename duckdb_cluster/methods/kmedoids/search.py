"""The k-medoids searches: PAM on all points, CLARA on samples, and a sampled swap search for large datasets."""

from collections.abc import Callable

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.members import group_by_cluster
from duckdb_cluster.distances.sampling import sample_dataset, sample_points
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.methods.center_based import CenterFit
from duckdb_cluster.methods.initialization import init_kmeans_plusplus
from duckdb_cluster.methods.kmedoids.pam import Pam
from duckdb_cluster.methods.medoids import find_central_members, select_best_medoids
from duckdb_cluster.runtime.execution import report_progress
from duckdb_cluster.runtime.limits import validate_memory_size, validate_row_count

MAX_AUTO_PAM_ROWS = 5_000
MAX_PAM_ROWS = 100_000
_MAX_REFINE_ROWS = 5_000

_INITIAL_CANDIDATE_COUNT, _INITIAL_REFERENCE_COUNT = 800, 5000
_RESTART_BUDGET, _MAX_RESTARTS = 6e8, 6  # the budget is candidates x reference points x columns x restarts
_MAX_SWAP_TABLE_SIZE = 1.5e7  # candidates x k
_MAX_REFERENCE_COUNT = 100_000
_SWAP_PAIR_BUDGET = 5e7  # candidates x reference points in one round of swaps
_MIN_RELATIVE_GAIN = 2e-4  # the fraction of the cost that a round must gain; 5 times this for large datasets

_AUTO_ALGORITHM = Argument("algorithm", "auto")


def find_eligible_points(dataset: WeightedDataset, k: int) -> IntArray:
    """Return the indices of the complete points, or of those with the fewest missing values if fewer than k are."""
    if dataset.missing_counts is None:
        return np.arange(len(dataset.points))
    return np.flatnonzero(dataset.missing_counts <= np.partition(dataset.missing_counts, k - 1)[k - 1])


def _validate_table_size(candidate_count: int, k: int) -> None:
    validate_memory_size(
        8 * candidate_count * k, t"PAM with {Argument('k', k)}", t"Use {_AUTO_ALGORITHM}, or a smaller k", "k"
    )


def create_pam_search(dataset: WeightedDataset) -> Callable[[int], CenterFit]:
    validate_row_count(
        len(dataset.points), MAX_PAM_ROWS, t"{Argument('algorithm', 'pam')}", t"Use {_AUTO_ALGORITHM}", "algorithm"
    )
    pam_by_candidate_count: dict[int, Pam] = {}

    def find_medoids(k: int) -> CenterFit:
        candidates = find_eligible_points(dataset, k)
        _validate_table_size(len(candidates), k)
        if len(candidates) not in pam_by_candidate_count:
            pam_by_candidate_count[len(candidates)] = Pam(dataset.points, candidates, dataset)
        pam = pam_by_candidate_count[len(candidates)]
        medoids, swap_count = pam.swap_medoids(pam.build_medoids(k))
        return CenterFit(dataset.points[medoids], medoids, iterations=swap_count)

    return find_medoids


def _draw_clara_sample(
    dataset: WeightedDataset, k: int, size: int, rng: np.random.Generator
) -> tuple[IntArray, WeightedDataset]:
    """Return candidate indices and reference points, which coincide unless some points have missing values."""
    reference, eligible = sample_points(dataset.weights, size, rng), find_eligible_points(dataset, k)
    candidates = (
        reference.indices
        if dataset.missing_counts is None
        else eligible[sample_points(dataset.weights[eligible], size, rng).indices]
    )
    return candidates, dataset.select_points(reference.indices, reference.weights)


def create_clara_search(
    dataset: WeightedDataset, sample_count: int | None, sample_size: int | None, seed: int
) -> Callable[[int], CenterFit]:
    """CLARA (Kaufman and Rousseeuw, 1990): PAM on samples, each of which includes the best medoids so far."""

    def find_medoids(k: int) -> CenterFit:
        size, draw_count = sample_size or max(500, 80 + 4 * k), sample_count or 10
        if size < k:
            raise ClusterError(
                f"sample_size must be at least k ({k:,}), not {size:,}",
                hint=t"Use {Argument('sample_size', k)} or more",
                parameter="sample_size",
                value=size,
            )
        _validate_table_size(min(size, len(dataset.points)), k)
        rng, best_medoids, min_cost = np.random.default_rng(seed), np.empty(0, np.intp), np.inf
        for _ in range(draw_count if size < len(dataset.points) else 1):
            candidates, reference = _draw_clara_sample(dataset, k, size, rng)
            pam = Pam(dataset.points, np.union1d(candidates, best_medoids), reference)
            medoids, _ = pam.swap_medoids(pam.build_medoids(k))
            if (cost := dataset.compute_cost(dataset.points[medoids])) < min_cost:
                best_medoids, min_cost = medoids.astype(np.intp), cost
        return CenterFit(dataset.points[best_medoids], best_medoids, iterations=draw_count)

    return find_medoids


def _find_initial_medoids(dataset: WeightedDataset, k: int, rng: np.random.Generator) -> IntArray:
    """Return the best of several k-means++ initializations, each improved by swaps among sampled candidates."""
    eligible = find_eligible_points(dataset, k)
    candidates = eligible[sample_points(dataset.weights[eligible], max(_INITIAL_CANDIDATE_COUNT, 6 * k), rng).indices]
    reference = sample_dataset(dataset, max(_INITIAL_REFERENCE_COUNT, 30 * k), rng)
    candidate_dataset = dataset.select_points(candidates, np.ones(len(candidates)))
    restart_cost = len(candidates) * len(reference.points) * dataset.distance.pair_cost
    initializations = [
        candidates[init_kmeans_plusplus(candidate_dataset, k, 1, rng)]
        for _ in range(int(np.clip(_RESTART_BUDGET / restart_cost, 1, _MAX_RESTARTS)))
    ]
    if len(candidates) * k > _MAX_SWAP_TABLE_SIZE:
        return initializations[0]
    pam = Pam(dataset.points, candidates, reference)
    optima = [pam.swap_medoids(initial_medoids, batch_swaps=True)[0] for initial_medoids in initializations]
    return min(optima, key=lambda medoids: reference.compute_cost(dataset.points[medoids]))


def create_sampled_search(dataset: WeightedDataset, seed: int) -> Callable[[int], CenterFit]:
    """Swap on a sample, then alternate finding each cluster's central members and swapping among them."""

    def find_medoids(k: int) -> CenterFit:
        rng = np.random.default_rng(seed)
        trial, cost, round_count = _find_initial_medoids(dataset, k, rng), np.inf, 0
        reference = sample_dataset(dataset, _MAX_REFERENCE_COUNT, rng)
        budgeted_count = min(_SWAP_PAIR_BUDGET / len(reference.points), len(dataset.points) / 4) / k
        candidate_count, gain = LANE_COUNT * max(int(budgeted_count / LANE_COUNT), 1), np.inf
        candidates: IntArray = trial
        min_gain = _MIN_RELATIVE_GAIN * (1 if len(dataset.points) <= 2 * _MAX_REFERENCE_COUNT else 5)
        while gain > 0:
            report_progress("refining medoids")
            labels, distances, _ = dataset.distance.find_nearest(dataset.points, dataset.points[trial])
            labels[trial] = np.arange(len(trial))
            if (gain := 1 - (trial_cost := dataset.compute_weighted_sum(distances)) / cost) > 0:
                medoids, cost, members = trial, trial_cost, group_by_cluster(dataset.weights, labels, len(trial))
                if gain < min_gain:  # reuse the previous candidates, with their new labels
                    candidates = np.union1d(candidates, medoids)
                    candidates = candidates[np.argsort(labels[candidates], kind="stable")]
                    candidate_labels = labels[candidates]
                else:
                    candidates, candidate_labels = find_central_members(
                        dataset, members, candidate_count, rng, medoids, distances
                    )
            if gain < min_gain or cost == 0:
                break
            if (
                len(candidates) * len(reference.points) <= 10 * _SWAP_PAIR_BUDGET
                and len(candidates) * k <= _MAX_SWAP_TABLE_SIZE
            ):
                trial, step_count = Pam(dataset.points, candidates, reference).swap_medoids(medoids, batch_swaps=True)
                gain = gain if step_count else 0
            else:
                trial = select_best_medoids(dataset, candidates, candidate_labels, members)
            round_count += 1
        medoids = select_best_medoids(dataset, candidates, candidate_labels, members)
        return CenterFit(dataset.points[medoids], medoids, iterations=round_count)

    return find_medoids


def _find_distinct_neighbors(dataset: WeightedDataset, centers: FloatArray) -> IntArray:
    """Return the index of each center's nearest point that no other center has taken, while there are points."""
    nearest = dataset.distance.find_nearest(centers, dataset.points).labels
    indices, first_centers = np.unique(nearest, return_index=True)
    for center in np.delete(centers, first_centers, axis=0)[: len(dataset.points) - len(indices)]:
        distances = dataset.distance.compute_matrix(center[None], dataset.points)[0]
        distances[indices] = np.inf
        indices = np.append(indices, distances.argmin())
    return indices


def refine_medoids(dataset: WeightedDataset, centers: FloatArray, seed: int) -> CenterFit:
    """Start from the complete points nearest to `centers`, and swap on a sample."""
    complete = (
        np.arange(len(dataset.points))
        if dataset.missing_counts is None
        else np.flatnonzero(dataset.missing_counts == dataset.missing_counts.min())
    )
    initial_medoids = np.sort(complete[_find_distinct_neighbors(dataset.select_points(complete), centers)])
    sample = sample_points(dataset.weights, _MAX_REFINE_ROWS, np.random.default_rng(seed))
    candidates = np.union1d(np.intersect1d(sample.indices, complete), initial_medoids)
    pam = Pam(dataset.points, candidates, dataset.select_points(sample.indices, sample.weights))
    swapped, swap_count = pam.swap_medoids(initial_medoids)
    medoids = min(initial_medoids, swapped, key=lambda indices: dataset.compute_cost(dataset.points[indices]))
    return CenterFit(dataset.points[medoids], medoids, iterations=swap_count)
