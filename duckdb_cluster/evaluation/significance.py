"""Two-sample tests under sampling weights, on arrays of any shape. With equal weights they are the classical tests."""

from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.runtime.execution import raise_if_cancelled

# Below this expected count, the chi-squared approximation is replaced by an exact test (Cochran, 1954).
_MIN_EXPECTED_COUNT = 5
# With an expected count below 5, hypergeometric probabilities are negligible after this many terms of a tail.
_TAIL_LENGTH = 48
_EXACT_TEST_BLOCK_SIZE = 4096


class SampleSums(NamedTuple):
    """Sums over the rows that have a value x, with weights w. They add up across disjoint samples."""

    count: FloatArray  # type: ignore[assignment]
    w: FloatArray
    wx: FloatArray
    wxx: FloatArray
    ww: FloatArray
    wwx: FloatArray
    wwxx: FloatArray

    @property
    def mean(self) -> FloatArray:
        return self.wx / self.w

    @property
    def sum_of_squares(self) -> FloatArray:
        return np.maximum(self.wxx - self.wx * self.mean, 0)

    @property
    def effective_count(self) -> FloatArray:
        """The effective sample size of Kish (1965)."""
        return self.w**2 / self.ww

    @property
    def variance_of_mean(self) -> FloatArray:
        """The linearization estimate (Binder, 1983), with Bessel's correction for the effective sample size."""
        squares = self.wwxx - 2 * self.mean * self.wwx + self.mean**2 * self.ww
        return np.where(squares > 1e-14 * self.wwxx, squares, 0) / (self.w**2 - self.ww)


def compare_means(first: SampleSums, second: SampleSums) -> FloatArray:
    """Return the two-sided p-values of Welch's (1947) test. They are NaN without two rows a side and some variance."""
    from scipy.special import stdtr  # slow to import

    variances = first.variance_of_mean, second.variance_of_mean
    variance = variances[0] + variances[1]
    degrees = variance**2 / (
        variances[0] ** 2 / (first.effective_count - 1) + variances[1] ** 2 / (second.effective_count - 1)
    )
    difference = np.abs(first.mean - second.mean)
    p_values = np.where(variance > 0, 2 * stdtr(degrees, -difference / np.sqrt(variance)), np.nan)
    p_values[(variance == 0) & (difference > 1e-12)] = 0
    return np.where((first.count > 1) & (second.count > 1), p_values, np.nan)


def _compute_exact_p_values(tables: FloatArray) -> FloatArray:
    """Return the two-sided p-values of Fisher's (1935) test for (m, 2, 2) counts, each with a small expected count."""
    from scipy.special import gammaln  # slow to import

    # Put the cell with the smallest expected count first. Its possible counts then start at 0.
    tables = np.where((tables[:, 0].sum(axis=1) > tables[:, 1].sum(axis=1))[:, None, None], tables[:, ::-1], tables)
    is_flipped = tables[:, :, 0].sum(axis=1) > tables[:, :, 1].sum(axis=1)
    a, b, c, d = np.where(is_flipped[:, None, None], tables[:, :, ::-1], tables).reshape(-1, 4).T[:, :, None]
    steps = np.arange(_TAIL_LENGTH)
    # The observed count and those above it, followed by the lowest ones.
    shifts = np.hstack([steps + 0 * a, steps - a])
    is_possible = (shifts <= np.minimum(b, c)) & np.hstack([steps + a >= 0, steps < a])
    shifts = np.where(is_possible, shifts, 0)
    log_margins = gammaln(np.array([a + b, c + d, a + c, b + d]) + 1).sum(axis=0) - gammaln(a + b + c + d + 1)
    log_masses = log_margins - gammaln(np.array([a + shifts, b - shifts, c - shifts, d + shifts]) + 1).sum(axis=0)
    is_extreme = is_possible & (log_masses <= log_masses[:, :1] + 1e-7)
    return np.minimum((np.exp(log_masses) * is_extreme).sum(axis=1), 1)


def compare_shares(first: SampleSums, second: SampleSums) -> FloatArray:
    """Return the p-values of Pearson's test with the correction of Rao and Scott (1984), for x that is 0 or 1.

    Where an expected count is small, Fisher's test on the rounded effective counts replaces it.
    """
    from scipy.special import chdtrc  # slow to import

    weights = np.array([[sums.wx, sums.w - sums.wx] for sums in (first, second)])
    squares = np.array([[sums.wwx, sums.ww - sums.wwx] for sums in (first, second)])
    total, cell_axes = weights.sum(axis=(0, 1)), (0, 1)
    weights = np.where(weights > 1e-12 * total, weights, 0)
    inverses = np.where(weights > 0, 1 / weights, 0)
    # Each cell's weight, over the design effect of the log odds ratio.
    counts = weights * inverses.sum(axis=cell_axes) / (squares * inverses**2).sum(axis=cell_axes)
    expected = counts.sum(axis=0, keepdims=True) * counts.sum(axis=1, keepdims=True) / counts.sum(axis=cell_axes)
    p_values = chdtrc(1, ((counts - expected) ** 2 / expected).sum(axis=cell_axes))
    min_expected = expected.min(axis=cell_axes)
    if (is_small := (min_expected > 0) & (min_expected < _MIN_EXPECTED_COUNT - 1e-9)).any():
        tables, indices = np.unique(np.moveaxis(counts[:, :, is_small], 2, 0).round(), axis=0, return_inverse=True)
        exact_p_values = []
        for start in range(0, len(tables), _EXACT_TEST_BLOCK_SIZE):
            raise_if_cancelled()
            exact_p_values.append(_compute_exact_p_values(tables[start : start + _EXACT_TEST_BLOCK_SIZE]))
        p_values[is_small] = np.concatenate(exact_p_values)[indices]
    return p_values


def adjust_p_values(p_values: FloatArray) -> FloatArray:
    """Control the false discovery rate (Benjamini and Hochberg, 1995) over the elements that are not NaN."""
    order = np.argsort(p_values, axis=None)[: np.count_nonzero(~np.isnan(p_values))]
    scaled = p_values.flat[order] * len(order) / np.arange(1, len(order) + 1)
    adjusted = np.full(p_values.shape, np.nan)
    adjusted.flat[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return adjusted
