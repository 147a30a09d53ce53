"""Distances in int16 or float32, with an error bound. They rule out most candidates, and float64 decides the rest."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.indexing import pack_tiles, take_rows
from duckdb_cluster.kernels.metrics import finalize_identity
from duckdb_cluster.kernels.quantized import accumulate_maximum
from duckdb_cluster.kernels.rows import compute_column_ranges
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.kernels.tiles import DistanceKernel, allocate_vectors, compile_distance_kernel, count_tiles

FLOAT32_ROUNDING_ERROR = 2.0**-24

# Screening is faster from this many candidates and from this cost of a pass: candidates x reference points x columns.
_MIN_CANDIDATES, _MIN_PASS_COST = 128, 5e7
# In these metrics, rounding a coordinate changes a distance by no more than the rounding error.
_CONTINUOUS_METRICS = ("manhattan", "euclidean", "chebyshev", "cosine", "gower")
# Within this magnitude, float32 sums of squares and of weighted distances neither overflow nor underflow.
_MAX_MAGNITUDE = 2.0**45
# Below this column count, converting 16-bit distances to floats costs more than they save.
_MIN_QUANTIZED_COLUMNS = 6


class PairOperands(NamedTuple):
    """What a kernel needs for the distances between candidates and reference points."""

    kernel: DistanceKernel
    candidate_tiles: NDArray[Any]
    reference_points: NDArray[Any]
    # The type in which to sum the kernel's distances, and the distance that it returns as 1.
    sum_dtype: type = np.float64
    unit: float = 1
    # The error of a weighted sum s of distances to the reference points is at most relative_error * s + absolute_error.
    relative_error: float = 0
    absolute_error: float = 0


def _pack_narrow_tiles(points: NDArray[Any]) -> NDArray[Any]:
    """`pack_tiles` in the element type of `points`."""
    tiles = allocate_vectors(count_tiles(len(points)), points.shape[1], dtype=points.dtype.type)
    padded = points.take(np.arange(len(tiles) * LANE_COUNT), 0, mode="clip")
    tiles[:] = padded.reshape(len(tiles), LANE_COUNT, -1).transpose(0, 2, 1)
    return tiles


def _quantize(points: FloatArray, minima: FloatArray, step: float, sum_index: int) -> NDArray[np.int16]:
    """Return the coordinates in steps from `minima`, and two columns of 0, with -sum / 2 at `sum_index`."""
    result, offsets = np.zeros((len(points), points.shape[1] + 2), np.uint16), points - (minima - step / 2)
    np.multiply(offsets, 1 / step, out=result[:, :-2], casting="unsafe")
    result[:, sum_index] = -(np.einsum("ij->i", result) // 2)
    return result.view(np.int16)


class CandidatePairs:
    """The pairs of points[candidates] and reference points, in each precision that a caller asks for."""

    def __init__(self, points: FloatArray, candidates: IntArray, reference: WeightedDataset) -> None:
        self._points, self._candidates, self._reference = points, candidates, reference
        self.exact = PairOperands(reference.distance.kernel, pack_tiles(points, candidates), reference.points)

    def select_operands(self, cost: float, tolerance: float) -> PairOperands:
        """Return the fastest operands whose error on a weighted distance sum of `cost` is within `tolerance` of it."""
        distance, candidate_count = self._reference.distance, len(self._candidates)
        is_large = candidate_count * len(self._reference.points) * distance.pair_cost >= _MIN_PASS_COST
        if not (is_large and candidate_count >= _MIN_CANDIDATES and distance.metric.name in _CONTINUOUS_METRICS):
            return self.exact
        if not max(self._reference.weights.max(), -self._bounds[0].min(), self._bounds[1].max()) <= _MAX_MAGNITUDE:
            return self.exact
        is_quantizable = distance.metric.name == "manhattan" and self._points.shape[1] >= _MIN_QUANTIZED_COLUMNS
        if is_quantizable and 0 < self._quantization_error <= tolerance * cost:
            return self._quantized
        relative_error, absolute_error = self._float32_errors
        return self._float32 if relative_error * cost + absolute_error <= tolerance * cost else self.exact

    @cached_property
    def _candidate_points(self) -> FloatArray:
        return take_rows(self._points, self._candidates)

    @cached_property
    def _bounds(self) -> tuple[FloatArray, FloatArray]:
        """Each column's minimum and maximum."""
        low, high = np.empty((2, 2, self._points.shape[1]))
        for index, points in enumerate((self._candidate_points, self._reference.points)):
            compute_column_ranges(points, 0, len(points), low[index], high[index], np.empty(len(points), np.int32))
        return low.min(axis=0), high.max(axis=0)

    @cached_property
    def _step(self) -> float:
        """The quantization step at which a point's rounded coordinates still sum to less than 2**16."""
        return float((self._bounds[1] - self._bounds[0]).sum()) / max(2**16 - 4 - self._points.shape[1], 1)

    @cached_property
    def _quantization_error(self) -> float:
        """Rounding changes each column's difference by at most one step, and the two halved sums add two more."""
        return (self._points.shape[1] + 2.5) * self._step * float(self._reference.weights.sum())

    @cached_property
    def _quantized(self) -> PairOperands:
        minima, step = self._bounds[0], self._step
        tiles = _pack_narrow_tiles(_quantize(self._candidate_points, minima, step, -2))
        kernel = compile_distance_kernel(accumulate_maximum, finalize_identity, np.int16), np.ones(tiles.shape[1])
        points = _quantize(self._reference.points, minima, step, -1)
        return PairOperands(kernel, tiles, points, np.float32, 2 * step, 0, self._quantization_error)

    @cached_property
    def _float32_errors(self) -> tuple[float, float]:
        """By the triangle inequality, a candidate's norm is at most the reference point's norm plus their distance."""
        norms = np.nansum(np.abs(self._reference.points), axis=1) + 1 / _MAX_MAGNITUDE
        rounding_error = 4 * FLOAT32_ROUNDING_ERROR
        return (self._points.shape[1] + 8) * rounding_error, rounding_error * self._reference.compute_weighted_sum(
            norms
        )

    @cached_property
    def _float32(self) -> PairOperands:
        distance = self._reference.distance
        kernel = compile_distance_kernel(distance.metric.accumulate, distance.metric.finalize, np.float32)
        tiles = _pack_narrow_tiles(self._candidate_points.astype(np.float32))
        points = self._reference.points.astype(np.float32)
        return PairOperands((kernel, distance.parameters), tiles, points, np.float32, 1, *self._float32_errors)
