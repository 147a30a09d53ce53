"""Weighted means and variances that merge across blocks and shards, and stay accurate far from zero."""

import functools
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.moments import compute_run_power_sums, gather_power_sums
from duckdb_cluster.kernels.tiles import allocate_aligned
from duckdb_cluster.runtime.execution import MEMORY_COST, map_blocks

_MIN_WEIGHT = np.finfo(np.float64).tiny  # a divisor that makes the moments of no values 0


class Moments(NamedTuple):
    """The moments of (x - origin) * scale, with one element per column or run.

    An origin near the values avoids cancellation, and the scale keeps squares within the range of a double.
    """

    origin: FloatArray
    scale: FloatArray
    weight: FloatArray
    scaled_mean: FloatArray
    # The weighted sum of squared deviations from `scaled_mean`.
    scaled_sum_of_squares: FloatArray

    @classmethod
    def from_power_sums(cls, origin: FloatArray, scale: FloatArray, power_sums: FloatArray) -> Moments:
        weight, total, squares = power_sums
        mean = total / np.maximum(weight, _MIN_WEIGHT)
        return cls(origin, scale, weight, mean, np.abs(squares - total * mean))

    @property
    def mean(self) -> FloatArray:
        return self.origin + self.scaled_mean / self.scale

    @property
    def standard_deviation(self) -> FloatArray:
        """The sample standard deviation for frequency weights. The divisor is at least half of the weight."""
        divisor = np.maximum(self.weight - 1, self.weight / 2 + _MIN_WEIGHT)
        return np.sqrt(self.scaled_sum_of_squares / divisor) / self.scale

    def merge(self, other: Moments) -> Moments:
        """Return the moments of both sets of values (Chan, Golub and LeVeque, 1979). The scales must be equal."""
        weight, origin = self.weight + other.weight, np.where(self.weight > 0, self.origin, other.origin)
        fraction = other.weight / np.maximum(weight, _MIN_WEIGHT)
        other_mean = (other.origin - origin) * self.scale + other.scaled_mean
        difference = np.where(other.weight > 0, other_mean - self.scaled_mean, 0)
        squares = self.scaled_sum_of_squares + other.scaled_sum_of_squares + difference**2 * self.weight * fraction
        return Moments(origin, self.scale, weight, self.scaled_mean + difference * fraction, squares)


def gather_with_moments(
    values: FloatArray, indices: IntArray, weights: FloatArray, origin: FloatArray, scale: FloatArray
) -> tuple[FloatArray, Moments]:
    """Return values[indices] and its columns' moments, in one pass that skips NaN. `weights` parallels `indices`.

    Each element of `origin` must be a typical value of its column.
    """
    points = allocate_aligned(len(indices), values.shape[1])

    def gather_block(start: int, stop: int) -> FloatArray:
        power_sums = np.zeros((3, values.shape[1]))
        gather_power_sums(values, indices, weights, start, stop, origin, scale, points, power_sums)
        return power_sums

    block_sums = map_blocks(gather_block, len(indices), 2 * MEMORY_COST * values.shape[1])
    return points, Moments.from_power_sums(origin, scale, functools.reduce(np.add, block_sums))


def compute_column_moments(values: FloatArray, weights: FloatArray, scale: FloatArray) -> Moments:
    """Return the moments of the columns of `values` (n, d), skipping NaN. A first pass finds the origin."""
    indices = np.arange(len(values))
    _, estimate = gather_with_moments(values, indices, weights, np.zeros(len(scale)), scale)
    return gather_with_moments(values, indices, weights, estimate.mean, scale)[1]


def compute_run_moments(values: FloatArray, weights: FloatArray, offsets: IntArray) -> Moments:
    """Return the moments of each sorted run values[offsets[r]:offsets[r + 1]], which are NaN for an empty run.

    The origin is the mean as a double, and `scaled_mean` its rounding error.
    """
    outputs = np.full((5, len(offsets) - 1), np.nan)
    origin, scale, power_sums = outputs[0], outputs[1], outputs[2:]
    compute_run_power_sums(values, weights, offsets, origin, scale, power_sums)
    return Moments.from_power_sums(origin, scale, power_sums)
