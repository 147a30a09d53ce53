"""PAM's cost table: the total cost after adding each candidate, or swapping it for each medoid.

This is the FastPAM1 decomposition (Schubert and Rousseeuw, 2019), updated incrementally from the points whose two
nearest medoids changed. It needs no distance matrix.
"""

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.kernels.jit import kernel
from duckdb_cluster.kernels.nearest import LABEL, NEAREST_DISTANCE, SECOND_DISTANCE
from duckdb_cluster.kernels.simd import (
    LANE_COUNT,
    allocate_on_stack,
    broadcast,
    convert,
    load,
    minimum,
    multiply_add,
    store,
)
from duckdb_cluster.kernels.tiles import BATCH_SIZE, DistanceKernel, compute_tile_distances

# The row of a term that follows those of its ranking.
WEIGHT = 3


@kernel
def update_swap_costs(
    distance_kernel: DistanceKernel,
    candidate_tiles: FloatArray,
    start: int,
    stop: int,
    points: FloatArray,
    terms: FloatArray,
    addition_costs: FloatArray,
    removal_losses: FloatArray,
    swap_costs: FloatArray,
) -> None:
    """Add the `terms` (r, 4, n) of `points` (n, d) to the costs of the candidates start..stop.

    A term is a ranking and a weight, which is negative to subtract an outdated ranking. Up to BATCH_SIZE consecutive
    points of one label are summed in the precision of `terms`, and those sums in float64.

    Updates `addition_costs` (m, 32), the cost with a candidate added, and `removal_losses` (m, k, 32), the increase
    from then removing each medoid. Writes `swap_costs` (m, 32), the cost after the best removal. k may be 0.
    """
    distances, medoid_count = allocate_on_stack(candidate_tiles, BATCH_SIZE), removal_losses.shape[1]
    for tile_index in range(start // LANE_COUNT, -(-stop // LANE_COUNT)):
        for batch_start in range(0, len(points), BATCH_SIZE):
            batch_stop = min(batch_start + BATCH_SIZE, len(points))
            compute_tile_distances(
                distance_kernel, points, batch_start, batch_stop, candidate_tiles, tile_index, tile_index + 1, distances
            )
            for term in range(len(terms)):
                nearest_sum = second_sum = broadcast(terms, 0)
                for position in range(batch_start, batch_stop):
                    i = np.uintp(position)
                    distance = convert(load(distances, (np.uintp(position - batch_start),)), terms)
                    weight = terms[term, WEIGHT, i]
                    nearest_sum = multiply_add(minimum(distance, terms[term, NEAREST_DISTANCE, i]), weight, nearest_sum)
                    second_sum = multiply_add(minimum(distance, terms[term, SECOND_DISTANCE, i]), weight, second_sum)
                    if position + 1 == batch_stop or terms[term, LABEL, i] != terms[term, LABEL, i + np.uintp(1)]:
                        store(
                            addition_costs,
                            (tile_index,),
                            load(addition_costs, (tile_index,)) + convert(nearest_sum, swap_costs),
                        )
                        if medoid_count:
                            medoid = (tile_index, int(terms[term, LABEL, i]))
                            store(
                                removal_losses,
                                medoid,
                                load(removal_losses, medoid) + convert(second_sum - nearest_sum, swap_costs),
                            )
                        nearest_sum = second_sum = broadcast(terms, 0)
        min_loss = broadcast(swap_costs, np.inf)
        for m in range(medoid_count):
            min_loss = minimum(load(removal_losses, (tile_index, m)), min_loss)
        store(swap_costs, (tile_index,), load(addition_costs, (tile_index,)) + min_loss)
