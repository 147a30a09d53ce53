"""The E step of a mixture: log densities, responsibilities and sufficient statistics, for tiles of 32 points.

Shapes use T tiles, d columns and K components. K counts the components of all starts that run together.
`log_densities` and `responsibilities` are (T, K, 32); responsibilities include the points' weights. An array of
partial sums has a last axis of SLICE_LENGTH, which the caller adds up.
"""

import math

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.kernels.jit import helper, kernel
from duckdb_cluster.kernels.simd import (
    LANE_COUNT,
    allocate_on_stack,
    broadcast,
    count_trailing_zeros,
    load,
    maximum,
    multiply_add,
    store,
    to_bitmask,
    where,
)
from duckdb_cluster.kernels.simd_math import SLICE_LENGTH, add_products, add_slice, exp, log

LOG_2_PI = math.log(2 * math.pi)
# Rounding errors can make a pivot of a nearly singular matrix negative. It is raised to this share of its diagonal.
_MIN_RELATIVE_PIVOT = 1e-14


@kernel
def normalize_densities(
    log_densities: FloatArray,
    weights: FloatArray,
    point_log_likelihoods: FloatArray,
    log_likelihood_sums: FloatArray,
    size_sums: FloatArray,
) -> None:
    """Overwrite `log_densities` with responsibilities, by log-sum-exp over each of the S starts' components.

    `weights` is (T, 32). Writes `point_log_likelihoods` (T, S, 32), and adds to the partial sums
    `log_likelihood_sums` (S, 8) and `size_sums` (K, 8).
    """
    start_count = point_log_likelihoods.shape[1]
    k = log_densities.shape[1] // start_count
    for t in range(len(log_densities)):
        for s in range(start_count):
            largest, total = broadcast(weights, -np.inf), broadcast(weights, 0)
            for c in range(s * k, (s + 1) * k):
                largest = maximum(load(log_densities, (t, c)), largest)
            for c in range(s * k, (s + 1) * k):
                density = exp(load(log_densities, (t, c)) - largest)
                store(log_densities, (t, c), density)
                total = total + density
            log_likelihood = log(total) + largest
            store(point_log_likelihoods, (t, s), log_likelihood)
            add_products(log_likelihood_sums, s, log_likelihood, load(weights, (t,)))
            factor = load(weights, (t,)) / total
            for c in range(s * k, (s + 1) * k):
                density = load(log_densities, (t, c))
                store(log_densities, (t, c), density * factor)
                add_products(size_sums, c, density, factor)


@kernel
def unpack_posterior(tiles: FloatArray, probabilities: FloatArray, labels: IntArray, entropies: FloatArray) -> None:
    """From probabilities in `tiles` (T, k, 32), write `probabilities` (T, 32, k), `labels` and `entropies` (T, 32)."""
    most_probable = allocate_on_stack(tiles, 1)
    for t in range(len(tiles)):
        largest = label = entropy = broadcast(tiles, 0)
        for c in range(tiles.shape[1]):
            probability = load(tiles, (t, c))
            label, largest = where(probability > largest, float(c), label), maximum(probability, largest)
            entropy = entropy - probability * log(maximum(probability, 1e-300))
        store(entropies, (t,), entropy)
        store(most_probable, (0,), label)
        for lane in range(LANE_COUNT):
            labels[t, lane] = most_probable[0, lane]
            for c in range(tiles.shape[1]):
                probabilities[t, lane, c] = tiles[t, c, lane]


@kernel
def encode_levels(
    points: FloatArray,
    column_indices: IntArray,
    level_values: FloatArray,
    offsets: IntArray,
    tolerances: FloatArray,
    codes: IntArray,
) -> None:
    """Write to `codes` (n, d) each value's index in `level_values` (L,), or L if it matches no level.

    level_values[offsets[j]:offsets[j + 1]] are the ascending levels of points[:, column_indices[j]].
    """
    for i in range(len(points)):
        for j in range(len(column_indices)):
            value, index, length = points[i, np.uintp(column_indices[j])], offsets[j], offsets[j + 1] - offsets[j]
            while length > 1:  # a binary search without data-dependent branches
                half = length >> 1
                index += half * (level_values[np.uintp(index + half)] <= value + tolerances[j])
                length -= half
            codes[i, j] = index if abs(level_values[np.uintp(index)] - value) <= tolerances[j] else len(level_values)


@kernel
def add_categorical_log_densities(codes: IntArray, tables: FloatArray, log_densities: FloatArray) -> None:
    """Add to `log_densities` each point's log probabilities.

    `codes` (T, 32, d) index the L levels of all columns. `tables` is (ceil(K / 8), L, 8): 8 components side by side.
    """
    totals = allocate_on_stack(tables, 1)
    for block in range(len(tables)):
        first, offset = block * SLICE_LENGTH, block * tables.shape[1]
        width = min(SLICE_LENGTH, log_densities.shape[1] - first)
        for t in range(len(codes)):
            for lane in range(LANE_COUNT):
                store(totals, (0,), 0.0)
                for j in range(codes.shape[2]):
                    add_slice(totals, 0, tables, offset + codes[t, lane, j])
                for i in range(SLICE_LENGTH):
                    if i < width:
                        log_densities[t, np.uintp(first + i), lane] += totals[0, i]


@kernel
def add_level_counts(codes: IntArray, responsibilities: FloatArray, counts: FloatArray) -> None:
    """Add each point's responsibilities to `counts` (ceil(K / 8), L, 8) at its `codes` (T, 32, d)."""
    values = allocate_on_stack(counts, 1)
    for block in range(len(counts)):
        first, offset = block * SLICE_LENGTH, block * counts.shape[1]
        last = responsibilities.shape[1] - 1
        for t in range(len(codes)):
            for lane in range(LANE_COUNT):
                for i in range(SLICE_LENGTH):
                    values[0, i] = responsibilities[t, np.uintp(min(first + i, last)), lane]
                for j in range(codes.shape[2]):
                    add_slice(counts, offset + codes[t, lane, j], values, 0)


@kernel
def add_diagonal_log_densities(
    tiles: FloatArray,
    means: FloatArray,
    factors: FloatArray,
    constants: FloatArray,
    has_missing: bool,
    log_densities: FloatArray,
) -> None:
    """Add constant + factor * (value - mean)**2 to `log_densities` for each value of `tiles` (T, d, 32) but NaN.

    `means`, `factors` and `constants` are (K, d).
    """
    for t in range(len(tiles)):
        for c in range(len(means)):
            total, constant = load(log_densities, (t, c)), 0.0
            if has_missing:
                for j in range(tiles.shape[1]):
                    residual = load(tiles, (t, j)) - means[c, j]
                    term = multiply_add(residual * residual, factors[c, j], constants[c, j])
                    total = total + where(residual == residual, term, 0.0)
            else:
                for j in range(tiles.shape[1]):
                    residual = load(tiles, (t, j)) - means[c, j]
                    total = multiply_add(residual * residual, factors[c, j], total)
                    constant += constants[c, j]
            store(log_densities, (t, c), total + constant)


@kernel
def add_diagonal_moments(
    tiles: FloatArray, means: FloatArray, responsibilities: FloatArray, has_missing: bool, moment_sums: FloatArray
) -> None:
    """Add to `moment_sums` (3, K, d, 8) the moments of order 0, 1 and 2 about `means` (K, d). NaN is skipped.

    Without `has_missing`, only the first column gets its moment of order 0, which all columns share.
    """
    column_count, ones = tiles.shape[1], broadcast(tiles, 1)
    for t in range(len(tiles)):
        for c in range(len(means)):
            if not to_bitmask(load(responsibilities, (t, c)) > 0.0):
                continue
            for j in range(column_count):
                residual, weight = load(tiles, (t, j)) - means[c, j], load(responsibilities, (t, c))
                index = c * column_count + j
                if has_missing or j == 0:
                    weight = where(residual == residual, weight, 0.0)
                    residual = where(residual == residual, residual, 0.0)
                    add_products(moment_sums, index, weight, ones)
                weighted = weight * residual
                add_products(moment_sums, means.size + index, weighted, ones)
                add_products(moment_sums, 2 * means.size + index, weighted, residual)


@helper
def _invert_cholesky(matrices: FloatArray, c: int, size: int) -> tuple[float, bool]:
    """Overwrite the lower triangle of matrices[c, :size, :size] with the inverse of its Cholesky factor.

    Return the matrix's log determinant, and whether it is positive definite. The upper triangle is not accessed.
    """
    log_determinant, is_definite = 0.0, True
    for i in range(size):
        for j in range(i + 1):
            value = matrices[c, i, j]
            for m in range(j):
                value -= matrices[c, i, m] * matrices[c, j, m]
            if j < i:
                matrices[c, i, j] = value * matrices[c, j, j]
            else:
                is_definite &= value > 0
                pivot = max(value, _MIN_RELATIVE_PIVOT * matrices[c, i, i])
                log_determinant += math.log(pivot)
                matrices[c, i, i] = 1 / math.sqrt(pivot)
    for i in range(size):
        for m in range(i):
            factor = -matrices[c, i, m] * matrices[c, i, i]
            for j in range(m):
                matrices[c, i, j] += factor * matrices[c, m, j]
            matrices[c, i, m] = factor * matrices[c, m, m]
    return log_determinant, is_definite


@kernel
def invert_cholesky_factors(matrices: FloatArray, log_determinants: FloatArray) -> None:
    """Apply `_invert_cholesky` to `matrices` (K, d, d). Writes `log_determinants` (K,), NaN unless definite."""
    for c in range(len(matrices)):
        log_determinant, is_definite = _invert_cholesky(matrices, c, matrices.shape[1])
        log_determinants[c] = log_determinant if is_definite else np.nan


@helper
def _compute_residuals(tiles: FloatArray, t: int, means: FloatArray, c: int, residuals: FloatArray) -> int:
    """Write tiles[t] - means[c] to `residuals` (d, 32). Return a bitmask of the lanes that hold NaN."""
    total = broadcast(tiles, 0)
    for j in range(tiles.shape[1]):
        residual = load(tiles, (t, j)) - means[c, j]
        store(residuals, (j,), residual)
        total = total + residual
    return to_bitmask(total != total)


@helper
def _impute_residuals(
    residuals: FloatArray, lane: int, precisions: FloatArray, c: int, missing: IntArray, workspace: FloatArray
) -> tuple[int, float]:
    """Replace the NaN in residuals[:, lane] by their conditional means (Ghahramani and Jordan, 1994).

    With P the block of precisions[c] at the m missing columns, return m and log det P. Writes the columns' indices to
    `missing` (d,), and the inverse of P's Cholesky factor to workspace[0] (d + 1, d), whose last row is scratch.
    """
    column_count, count = len(missing), 0
    for j in range(column_count):
        if math.isnan(residuals[j, lane]):
            residuals[j, lane], missing[count] = 0.0, j
            count += 1
    for a in range(count):
        gradient, column = 0.0, np.uintp(missing[a])
        for j in range(column_count):
            gradient += precisions[c, column, j] * residuals[j, lane]
        workspace[0, column_count, a] = gradient
        for b in range(a + 1):
            workspace[0, a, b] = precisions[c, column, missing[b]]
    log_determinant, _ = _invert_cholesky(workspace, 0, count)
    for a in range(count):
        whitened = 0.0
        for b in range(a + 1):
            whitened += workspace[0, a, b] * workspace[0, column_count, b]
        for b in range(a + 1):
            residuals[missing[b], lane] -= workspace[0, a, b] * whitened
    return count, log_determinant


@kernel
def add_multivariate_log_densities(
    tiles: FloatArray,
    means: FloatArray,
    whiteners: FloatArray,
    log_determinants: FloatArray,
    constant_factor: float,
    residuals: FloatArray,
    imputation: tuple[FloatArray, IntArray, FloatArray] | None,
    log_densities: FloatArray,
) -> None:
    """Add to `log_densities` the Gaussian log density of each point's present values.

    `whiteners` (K, d, d) and `log_determinants` (K,) come from `invert_cholesky_factors`. The normalizing constant is
    multiplied by `constant_factor`, so 0 leaves -Mahalanobis**2 / 2. `residuals` (d, 32) is scratch. `imputation` is
    None for complete points, and else (precisions, missing, workspace) for `_impute_residuals`.
    """
    column_count, constants = tiles.shape[1], allocate_on_stack(tiles, 1)
    for c in range(len(means)):
        for t in range(len(tiles)):
            store(constants, (0,), log_determinants[c] + column_count * LOG_2_PI)
            incomplete = _compute_residuals(tiles, t, means, c, residuals)
            if imputation is not None:
                while incomplete:
                    lane = count_trailing_zeros(incomplete)
                    incomplete &= incomplete - 1
                    precisions, missing, workspace = imputation
                    count, log_determinant = _impute_residuals(residuals, lane, precisions, c, missing, workspace)
                    constants[0, lane] += log_determinant - count * LOG_2_PI
            total = load(constants, (0,)) * constant_factor
            for i in range(column_count):
                whitened = broadcast(tiles, 0)
                for j in range(i + 1):
                    whitened = multiply_add(load(residuals, (j,)), whiteners[c, i, j], whitened)
                total = multiply_add(whitened, whitened, total)
            store(log_densities, (t, c), multiply_add(total, -0.5, load(log_densities, (t, c))))


@kernel
def add_multivariate_moments(
    tiles: FloatArray,
    means: FloatArray,
    responsibilities: FloatArray,
    residuals: FloatArray,
    partial_sums: FloatArray,
    imputation: tuple[FloatArray, IntArray, FloatArray] | None,
    moments: FloatArray,
) -> None:
    """Add to the lower triangles of `moments` (K, d + 1, d + 1) the expected products of (point - mean, 1).

    `residuals` (d + 1, 32) and `partial_sums` ((d + 1) (d + 2) / 2, 8) are scratch; the latter must be zero, and is
    left so. `imputation` is as in `add_multivariate_log_densities`.
    """
    column_count = tiles.shape[1]
    store(residuals, (column_count,), 1.0)
    for c in range(len(means)):
        for t in range(len(tiles)):
            if not to_bitmask(load(responsibilities, (t, c)) > 0.0):
                continue
            incomplete = _compute_residuals(tiles, t, means, c, residuals)
            if imputation is not None:
                while incomplete:
                    lane = count_trailing_zeros(incomplete)
                    incomplete &= incomplete - 1
                    precisions, missing, workspace = imputation
                    count, _ = _impute_residuals(residuals, lane, precisions, c, missing, workspace)
                    for m in range(count):  # the conditional covariance
                        for a in range(m + 1):
                            factor = responsibilities[t, c, lane] * workspace[0, m, a]
                            for b in range(a + 1):
                                moments[c, missing[a], missing[b]] += factor * workspace[0, m, b]
            index = 0
            for i in range(column_count + 1):
                weighted = load(residuals, (i,)) * load(responsibilities, (t, c))
                for j in range(i + 1):
                    add_products(partial_sums, index, weighted, load(residuals, (j,)))
                    index += 1
        index = 0
        for i in range(column_count + 1):
            for j in range(i + 1):
                total = 0.0
                for m in range(SLICE_LENGTH):
                    total += partial_sums[np.uintp(index), m]
                    partial_sums[np.uintp(index), m] = 0.0
                moments[c, i, j] += total
                index += 1
