"""The total cost after adding each candidate as a medoid, or swapping it for each medoid."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.screening import FLOAT32_ROUNDING_ERROR, PairOperands
from duckdb_cluster.kernels.nearest import LABEL, NEAREST_DISTANCE, SECOND_DISTANCE, TIE_TOLERANCE
from duckdb_cluster.kernels.pam import WEIGHT, update_swap_costs
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.kernels.tiles import BATCH_SIZE, allocate_vectors
from duckdb_cluster.runtime.execution import map_blocks

# Above this share of changed points, summing all points again is cheaper than replacing their terms.
_MAX_CHANGED_SHARE = 0.8
# To bound its rounding error, the table is also summed again when its terms so far exceed this multiple of the current
# ones, or when the cost has fallen to this share.
_MAX_MAGNITUDE_RATIO, _MIN_COST_RATIO = 30, 1e-3


class CostTable:
    """Costs in the precision of `operands`. `medoid_count` is 0 if only additions are needed."""

    def __init__(
        self, reference: WeightedDataset, operands: PairOperands, candidate_count: int, medoid_count: int
    ) -> None:
        self._reference, self.operands, self._candidate_count = reference, operands, candidate_count
        tile_count = len(operands.candidate_tiles)
        self._addition_costs, self._swap_costs = allocate_vectors(tile_count), allocate_vectors(tile_count)
        self._removal_losses = allocate_vectors(tile_count, medoid_count)
        self._ranking: FloatArray = np.zeros((3, len(reference.points)))
        # Since the table was last cleared: a bound on the sum of all terms' absolute values, and the first cost.
        self._magnitude, self._initial_cost = 0.0, np.inf
        self.addition_costs = self._addition_costs.ravel()[:candidate_count]
        self.swap_costs = self._swap_costs.ravel()[:candidate_count]

    def update_ranking(self, ranking: FloatArray) -> None:
        """Update the costs for `ranking` (3, n), each reference point's two nearest medoids. Retains the array."""
        weights, operands, medoid_count = self._reference.weights, self.operands, self._removal_losses.shape[1]
        largest_row = SECOND_DISTANCE if medoid_count else NEAREST_DISTANCE
        cost, magnitude = (
            self._reference.compute_weighted_sum(ranking[row]) for row in (NEAREST_DISTANCE, largest_row)
        )
        is_precise = self._magnitude <= _MAX_MAGNITUDE_RATIO * magnitude and cost > _MIN_COST_RATIO * self._initial_cost
        indices, rankings = np.flatnonzero((self._ranking != ranking).any(axis=0)), [ranking, self._ranking]
        if not is_precise or len(indices) > _MAX_CHANGED_SHARE * len(weights):
            indices, rankings, self._magnitude, self._initial_cost = np.arange(len(weights)), [ranking], 0.0, cost
            self._addition_costs.fill(0)
            self._removal_losses.fill(0)
        if medoid_count:  # the kernel is fastest on long runs of one label
            labels = [item[LABEL, indices].astype(np.min_scalar_type(medoid_count)) for item in rankings]
            indices = indices[np.lexsort(labels)]
        self._ranking, weights = ranking, weights[indices]
        terms: FloatArray = np.empty((len(rankings), 4, len(indices)), operands.sum_dtype)
        for term, item, sign in zip(terms, rankings, (1, -1)):
            selected = item.take(indices, 1)
            self._magnitude += float(np.einsum("i,i->", weights, selected[largest_row]))
            selected[NEAREST_DISTANCE:] /= operands.unit
            term[:WEIGHT], term[WEIGHT] = selected, sign * operands.unit * weights
        points = operands.reference_points.take(indices, 0)
        outputs = self._addition_costs, self._removal_losses, self._swap_costs
        map_blocks(
            lambda start, stop: update_swap_costs(
                operands.kernel, operands.candidate_tiles, start, stop, points, terms, *outputs
            ),
            self._candidate_count,
            len(points) * self._reference.distance.pair_cost * points.itemsize / 8 + 10 * medoid_count,
        )

    def compute_error(self, cost: float) -> float:
        """Return the most by which an entry near `cost` can differ from the one that float64 would give."""
        if self.operands.sum_dtype is np.float64:
            return 0
        summation_error = 3 * (BATCH_SIZE + 4) * FLOAT32_ROUNDING_ERROR * self._magnitude
        return self.operands.relative_error * cost + self.operands.absolute_error + summation_error

    def get_removal_losses(self, candidate: int) -> FloatArray:
        return self._removal_losses[candidate // LANE_COUNT, :, candidate % LANE_COUNT]

    def find_possible_minima(self, costs: FloatArray, scale: float) -> IntArray:
        """Return the indices of the `costs` that may tie with the minimum. Ties are relative to `scale`."""
        return np.flatnonzero(costs <= costs.min() + 2 * self.compute_error(scale) + TIE_TOLERANCE * scale)
