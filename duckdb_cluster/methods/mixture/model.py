"""A finite mixture over component families: its E step, its M step and its posterior probabilities."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.kernels.mixture import normalize_densities, unpack_posterior
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.kernels.simd_math import SLICE_LENGTH
from duckdb_cluster.kernels.tiles import allocate_vectors, count_tiles
from duckdb_cluster.methods.mixture.family import MIN_SIZE, ComponentFamily, Parameters
from duckdb_cluster.runtime.execution import parallel_map, raise_if_cancelled

# Costs are in processor cycles. This is that of `normalize_densities`, for one point and one component.
_NORMALIZATION_COST = 8
_MIN_TASK_COST, _MAX_TASK_COUNT = 8e5, 32
# A task's moments take about as many bytes as a tile takes cycles, so this bounds the memory of all tasks' results.
_MAX_TOTAL_TILE_COST, _MIN_TASK_LIMIT = 1e8, 4
# A chunk's densities stay in the L2 cache between the E step's kernels, and its cost bounds cancellation latency.
_MAX_CHUNK_VECTORS, _MAX_CHUNK_COST = 1536, 3e8


class PackedPoints(NamedTuple):
    """Weighted points in the kernels' layout."""

    tiles: tuple[NDArray[Any], ...]  # one array per family
    weights: FloatArray  # (T, 32), 0 in unused lanes
    point_count: int
    has_missing: bool


@dataclass(frozen=True)
class EmStatistics:
    """The result of an E step for S starts."""

    log_likelihoods: FloatArray  # (S,)
    sizes: FloatArray  # (S, k)
    moments: tuple[FloatArray, ...]  # one array per family

    def __add__(self, other: EmStatistics) -> EmStatistics:
        """Return the statistics of both sets of points, which must come from the same parameters."""
        moments = tuple(map(np.add, self.moments, other.moments))
        return EmStatistics(self.log_likelihoods + other.log_likelihoods, self.sizes + other.sizes, moments)


class Posterior(NamedTuple):
    probabilities: FloatArray  # (n, k)
    labels: IntArray  # (n,) the most probable component
    log_likelihoods: FloatArray  # (n,)
    entropies: FloatArray  # (n,) of the probabilities


def _normalize(log_densities: FloatArray, weights: FloatArray, start_count: int) -> tuple[FloatArray, ...]:
    """Overwrite log densities with responsibilities. Return log-likelihoods by point and by start, and the sizes."""
    tile_count, component_count, _ = log_densities.shape
    point_log_likelihoods = np.empty((tile_count, start_count, LANE_COUNT))
    partial_sums = np.zeros((start_count + component_count, SLICE_LENGTH))
    normalize_densities(
        log_densities, weights, point_log_likelihoods, partial_sums[:start_count], partial_sums[start_count:]
    )
    sums = partial_sums.sum(axis=1)
    return point_log_likelihoods, sums[:start_count], sums[start_count:].reshape(start_count, -1)


def map_tile_chunks[R](
    function: Callable[[slice], R], merge: Callable[[R, R], R], tile_count: int, component_count: int, cost: float
) -> R:
    """Apply `function` to consecutive slices of tiles, and merge the results in an order that threads do not affect.

    `cost` is for one point and one component.
    """
    tile_cost = LANE_COUNT * component_count * cost
    max_task_count = min(max(int(_MAX_TOTAL_TILE_COST / tile_cost), _MIN_TASK_LIMIT), _MAX_TASK_COUNT)
    task_count = min(max(int(tile_count * tile_cost / _MIN_TASK_COST), 1), max_task_count)
    task_size = math.ceil(tile_count / task_count)
    chunk_size = max(min(_MAX_CHUNK_VECTORS // component_count, int(_MAX_CHUNK_COST / tile_cost)), 1)

    def run_task(start: int) -> R:
        stop = min(start + task_size, tile_count)
        result = function(slice(start, min(start + chunk_size, stop)))
        for first in range(start + chunk_size, stop, chunk_size):
            raise_if_cancelled()
            result = merge(result, function(slice(first, min(first + chunk_size, stop))))
        return result

    total, *others = parallel_map(run_task, range(0, tile_count, task_size))
    for other in others:
        total = merge(total, other)
    return total


class MixtureModel:
    """Its parameters are those of its families, and the mixing proportions "weights" (S, k)."""

    def __init__(self, families: Sequence[ComponentFamily]) -> None:
        self.families = families
        self.probability_names = {"weights", *(name for family in families for name in family.probability_names)}
        self.cost = _NORMALIZATION_COST + sum(family.cost for family in families)

    def count_parameters(self, k: int) -> int:
        return k - 1 + sum(family.count_parameters(k) for family in self.families)

    def pack(self, dataset: WeightedDataset) -> PackedPoints:
        count = len(dataset.points)
        weights = np.zeros((count_tiles(count), LANE_COUNT))
        weights.ravel()[:count] = dataset.weights
        has_missing = dataset.missing_counts is not None and bool(dataset.missing_counts.any())
        return PackedPoints(tuple(family.pack(dataset.points) for family in self.families), weights, count, has_missing)

    def _prepare(self, points: PackedPoints, parameters: Parameters) -> list[tuple[ComponentFamily, Any, NDArray[Any]]]:
        """Return each family with its prepared parameters and its tiles."""
        return [
            (family, family.prepare(parameters, points.has_missing), tiles)
            for family, tiles in zip(self.families, points.tiles)
        ]

    @staticmethod
    def _compute_log_densities(prepared: list[Any], proportions: FloatArray, chunk: slice) -> FloatArray:
        log_densities = allocate_vectors(chunk.stop - chunk.start, proportions.size)
        log_densities.reshape(len(log_densities), -1)[:] = np.log(proportions).repeat(LANE_COUNT)
        for family, parameters, tiles in prepared:
            family.add_log_densities(parameters, tiles[chunk], log_densities)
        return log_densities

    @staticmethod
    def _compute_moments(prepared: list[Any], responsibilities: FloatArray, chunk: slice) -> tuple[FloatArray, ...]:
        return tuple(
            family.compute_moments(parameters, tiles[chunk], responsibilities) for family, parameters, tiles in prepared
        )

    def compute_statistics(self, points: PackedPoints, parameters: Parameters) -> EmStatistics:
        """The E step. Each chunk's moments are summed while its responsibilities are in the cache."""
        prepared, proportions = self._prepare(points, parameters), parameters["weights"]

        def process_chunk(chunk: slice) -> EmStatistics:
            responsibilities = self._compute_log_densities(prepared, proportions, chunk)
            _, log_likelihoods, sizes = _normalize(responsibilities, points.weights[chunk], len(proportions))
            return EmStatistics(log_likelihoods, sizes, self._compute_moments(prepared, responsibilities, chunk))

        return map_tile_chunks(process_chunk, operator.add, len(points.weights), proportions.size, self.cost)

    def compute_fixed_statistics(
        self, points: PackedPoints, parameters: Parameters, probabilities: FloatArray
    ) -> EmStatistics:
        """Return the statistics under given (n, k) probabilities, without a likelihood. `parameters` is one start."""
        prepared, k = self._prepare(points, parameters), probabilities.shape[1]

        def process_chunk(chunk: slice) -> EmStatistics:
            rows = probabilities[chunk.start * LANE_COUNT : chunk.stop * LANE_COUNT]
            padded = np.pad(rows, ((0, -len(rows) % LANE_COUNT), (0, 0))).reshape(-1, LANE_COUNT, k)
            responsibilities = np.ascontiguousarray(padded.mT * points.weights[chunk, None])
            sizes = responsibilities.sum(axis=(0, 2))[None]
            return EmStatistics(np.full(1, np.nan), sizes, self._compute_moments(prepared, responsibilities, chunk))

        return map_tile_chunks(process_chunk, operator.add, len(points.weights), k, self.cost)

    def compute_posterior(self, points: PackedPoints, parameters: Parameters) -> Posterior:
        """Return the membership probabilities under the parameters of a single start."""
        prepared, proportions = self._prepare(points, parameters), parameters["weights"]
        k, shape = proportions.size, points.weights.shape
        tiled = Posterior(np.empty((*shape, k)), np.empty(shape, np.intp), np.empty(shape), np.empty(shape))

        def process_chunk(chunk: slice) -> None:
            probabilities = self._compute_log_densities(prepared, proportions, chunk)
            tiled.log_likelihoods[chunk] = _normalize(probabilities, np.ones(points.weights[chunk].shape), 1)[0][:, 0]
            unpack_posterior(probabilities, tiled.probabilities[chunk], tiled.labels[chunk], tiled.entropies[chunk])

        map_tile_chunks(process_chunk, lambda *_: None, shape[0], k, self.cost)
        return Posterior._make(array.reshape(-1, *array.shape[2:])[: points.point_count] for array in tiled)

    def maximize(self, statistics: EmStatistics, parameters: Parameters) -> Parameters:
        """The M step, for statistics that were computed under `parameters`."""
        estimates = {"weights": statistics.sizes}
        for family, moments in zip(self.families, statistics.moments):
            estimates |= family.maximize(moments, parameters)
        return self.constrain(estimates)

    def constrain(self, parameters: Parameters) -> Parameters:
        """Return the nearest parameters that the model allows."""
        sizes = parameters["weights"] + MIN_SIZE
        constrained = {"weights": sizes / sizes.sum(axis=1, keepdims=True)}
        parameters = parameters | constrained
        for family in self.families:
            constrained |= family.constrain(parameters)
        return constrained

    def compute_collapse_gain(self, parameters: Parameters) -> FloatArray | float:
        return sum(family.compute_collapse_gain(parameters) for family in self.families)
