"""Restarts of a local search on a sample, of which the best continue on all points."""

from collections.abc import Callable, Sequence

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.sampling import sample_dataset
from duckdb_cluster.methods.center_based import CenterFit
from duckdb_cluster.methods.initialization import init_kmeans_plusplus

# Optimizes from (k, d) centers, and returns the cost and the fit.
type LocalSearch = Callable[[FloatArray], tuple[float, CenterFit]]

_MIN_SAMPLE_SIZE, _SAMPLE_SIZE_PER_CLUSTER = 2500, 50
_RESTART_BUDGET, _MAX_RESTARTS = 4e6, 24  # the budget is points x columns x k x restarts
REFINED_RESTART_COUNT = 3


def search_with_restarts(
    dataset: WeightedDataset,
    k: int,
    create_local_search: Callable[[WeightedDataset], LocalSearch],
    *,
    restarts: int | None,
    seed: int,
    power: int,
    given_starts: Sequence[FloatArray] = (),
    confirmation_count: int = _MAX_RESTARTS,
    cost_tolerance: float = 0,
    refined_count: int = REFINED_RESTART_COUNT,
) -> CenterFit:
    """Return the fit of lowest cost from `given_starts` and from k-means++ seeds, drawn by distance ** `power`.

    Without `restarts`, it stops once `confirmation_count` starts are within `cost_tolerance` of the lowest cost.
    """
    rng = np.random.default_rng(seed)
    sample = sample_dataset(dataset, max(_MIN_SAMPLE_SIZE, _SAMPLE_SIZE_PER_CLUSTER * k), rng)
    restart_count = restarts or int(np.clip(_RESTART_BUDGET / (sample.points.size * k), 1, _MAX_RESTARTS))
    search_sample = create_local_search(sample)
    fits = list(map(search_sample, given_starts))
    for _ in range(restart_count):
        fits.append(search_sample(sample.points[init_kmeans_plusplus(sample, k, power, rng)]))
        max_cost = min(cost for cost, _ in fits) * (1 + cost_tolerance)
        if restarts is None and sum(cost <= max_cost for cost, _ in fits) >= confirmation_count:
            break
    fits.sort(key=lambda cost_and_fit: cost_and_fit[0])
    if len(sample.points) < len(dataset.points):
        centers_by_cost = {cost: fit.centers for cost, fit in fits[:refined_count]}  # drops equal optima
        fits = list(map(create_local_search(dataset), centers_by_cost.values()))
    return min(fits, key=lambda cost_and_fit: cost_and_fit[0])[1]
