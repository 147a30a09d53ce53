"""Weighted quantiles of sorted runs."""

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import kernel


@kernel
def compute_run_quantiles(
    values: FloatArray, weights: FloatArray, offsets: IntArray, probabilities: FloatArray, quantiles: FloatArray
) -> None:
    """Write `quantiles` (r, q) of the sorted runs values[offsets[r]:offsets[r + 1]], or NaN for a run of weight 0.

    A quantile is the mean over a window of length 1 on the cumulative weight axis. For integer weights, that equals
    type 7 of Hyndman and Fan (1996), R's default, on the repeated values.
    """
    for run in range(len(offsets) - 1):
        run_weight = 0.0
        for i in range(offsets[run], offsets[run + 1]):
            run_weight += weights[i]
        for column in range(len(probabilities)):
            window_start = probabilities[column] * max(run_weight - 1, 0.0)
            cumulative_weight = 0.0
            window_weight = 0.0
            mean = np.nan
            for i in range(offsets[run], offsets[run + 1]):
                overlap = min(cumulative_weight + weights[i], window_start + 1) - max(cumulative_weight, window_start)
                cumulative_weight += weights[i]
                if overlap > 0:
                    mean = (
                        mean + (values[i] - mean) * (overlap / (window_weight + overlap))
                        if window_weight
                        else values[i]
                    )
                    window_weight += overlap
                if cumulative_weight >= window_start + 1:
                    break
            quantiles[run, column] = mean
