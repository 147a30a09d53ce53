"""Gaussian components, with the covariance structures of Celeux and Govaert (1995)."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.distances.indexing import pack_tiles
from duckdb_cluster.kernels.mixture import (
    LOG_2_PI,
    add_diagonal_log_densities,
    add_diagonal_moments,
    add_multivariate_log_densities,
    add_multivariate_moments,
    invert_cholesky_factors,
)
from duckdb_cluster.kernels.simd_math import SLICE_LENGTH
from duckdb_cluster.kernels.tiles import allocate_vectors
from duckdb_cluster.methods.mixture.family import MIN_SIZE, ComponentFamily, Parameters, flatten_starts
from duckdb_cluster.runtime.execution import map_blocks, parallel_map

DIAGONAL_STRUCTURES = ("spherical", "diag")
STRUCTURES = (*DIAGONAL_STRUCTURES, "tied", "EEV", "VEV", "full")

# A variance below this multiple of its floor counts as collapsed.
_COLLAPSE_FACTOR = 1.05
# Bounds the condition number of a component's correlation matrix, so that its Cholesky factor is accurate.
_MIN_RELATIVE_VARIANCE = 1e-10
# A value is tied by its weight beyond this share of all rows plus this many times that of the average value.
_TIE_SHARE, _TIE_FACTOR = 0.05, 4
# The most that a tie raises a standard deviation's floor, as a share of that of the column's distinct values.
_MAX_TIE_DEVIATION = 0.25
# So few distinct points are no rating scale. Their floors are lower, so that adjacent ones can be separate clusters.
_MAX_ISOLATED_POINTS = 4
_VEV_ITERATIONS = 8
# Below this, a kernel factorizes all matrices faster than one LAPACK call for each.
_MIN_LAPACK_COLUMNS = 48

# A start's variances, as shares of the columns' variances.
_START_VARIANCE_SHARES = np.array([0.1, 0.5])


def compute_variance_floors(points: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the smallest variance that a component may have in each column.

    The standard deviation is at least half of the step between the column's values. The densities at all its values
    then add up to at most 1.015 / step, so a component gains next to nothing by sitting on one of them. A value that
    many rows share in an otherwise continuous column counts as the interval that they fill at its typical density.
    """
    step_share = 1 / 4 if len(points) > _MAX_ISOLATED_POINTS else 1 / 16
    floors = np.ones(points.shape[1])
    for j, column in enumerate(points.T):
        is_present = ~np.isnan(column)
        values, codes = np.unique(column[is_present], return_inverse=True)
        if len(values) > 1:
            value_weights, spacings = np.bincount(codes, weights[is_present]), np.diff(values)
            nearest_spacings = np.minimum(np.append(spacings, np.inf), np.append(np.inf, spacings))
            order = nearest_spacings.argsort(kind="stable")
            step = nearest_spacings[order[value_weights[order].cumsum().searchsorted(value_weights.sum() / 2)]]
            tie_weight = value_weights.max() - _TIE_SHARE * value_weights.sum()
            tie_count = max(tie_weight / value_weights.mean() - _TIE_FACTOR, 0)
            tie_width = np.sort(spacings)[(len(spacings) - 1) // 2] * tie_count
            tie_variance = min(tie_width**2 / (2 * math.pi), _MAX_TIE_DEVIATION**2 * values.var())
            floors[j] = max(step_share * step**2, tie_variance, 1e-100)
    return floors


def factorize_covariances(covariances: FloatArray, needs_whiteners: bool = True) -> tuple[FloatArray, FloatArray]:
    """Return the inverse Cholesky factors of (K, d, d) matrices, and their log determinants.

    Only the factors' lower triangles are meaningful. A matrix that is not positive definite has the determinant NaN.
    """
    whiteners, log_determinants = covariances.copy(), np.empty(len(covariances))

    def factorize_block(start: int, stop: int) -> None:
        invert_cholesky_factors(whiteners[start:stop], log_determinants[start:stop])

    def factorize_large(index: int) -> None:
        try:
            factor = np.linalg.cholesky(covariances[index])
        except np.linalg.LinAlgError:
            log_determinants[index] = np.nan
        else:
            log_determinants[index] = 2 * np.log(factor.diagonal()).sum()
            if needs_whiteners:
                whiteners[index] = np.linalg.inv(factor)

    if covariances.shape[1] >= _MIN_LAPACK_COLUMNS:
        parallel_map(factorize_large, range(len(covariances)))
    else:
        map_blocks(factorize_block, len(covariances), covariances.shape[1] ** 3)
    return whiteners, log_determinants


def _decompose_matrices(matrices: FloatArray) -> tuple[FloatArray, FloatArray]:
    """`numpy.linalg.eigh`, which for large matrices runs in parallel and can be cancelled between them."""
    if matrices.shape[-1] < _MIN_LAPACK_COLUMNS:
        return np.linalg.eigh(matrices)
    eigenvalues, eigenvectors = zip(*parallel_map(np.linalg.eigh, list(matrices.reshape(-1, *matrices.shape[-2:]))))
    return np.reshape(eigenvalues, matrices.shape[:-1]), np.reshape(eigenvectors, matrices.shape)


def _compose_matrices(eigenvalues: FloatArray, eigenvectors: FloatArray) -> FloatArray:
    return (eigenvectors * eigenvalues[..., None, :]) @ eigenvectors.mT


def _pool(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the weighted mean of (S, k, ...) values over the components, as (S, 1, ...)."""
    return np.einsum("sk,sk...->s...", weights, values)[:, None]


class GaussianFamily(ComponentFamily):
    """Has the parameter "means" (S, k, d). No variance falls below `floors` (d,)."""

    def __init__(self, column_indices: IntArray, structure: str, floors: FloatArray) -> None:
        super().__init__(column_indices)
        self.structure, self.floors = structure, floors

    def count_parameters(self, k: int) -> int:
        d = len(self.column_indices)
        angle_count = d * (d - 1) // 2
        covariance_counts = {
            "spherical": k,
            "diag": k * d,
            "tied": d + angle_count,
            "EEV": d + k * angle_count,
            "VEV": k + d - 1 + k * angle_count,
            "full": k * (d + angle_count),
        }
        return k * d + covariance_counts[self.structure]

    def pack(self, points: FloatArray) -> FloatArray:
        is_whole = len(self.column_indices) == points.shape[1]
        return pack_tiles(np.ascontiguousarray(points) if is_whole else points.take(self.column_indices, axis=1))

    @abstractmethod
    def prepare(self, parameters: Parameters, has_missing: bool, constant_factor: float = 1.0) -> Any:
        """With a `constant_factor` of 0, the log densities are -Mahalanobis**2 / 2."""

    def move_toward(self, parameters: Parameters, points: FloatArray, fractions: FloatArray) -> Parameters:
        means = parameters["means"]
        return {"means": means + fractions[..., None] * (points[..., self.column_indices] - means)}

    def _center_sample(self, sample: FloatArray, weights: FloatArray) -> FloatArray:
        """Return residuals whose sums of products are the sample's covariances."""
        values, shares = sample[:, self.column_indices], weights / weights.sum()
        return (values - np.einsum("i,ij->j", shares, values)) * np.sqrt(shares)[:, None]


class DiagonalGaussianFamily(GaussianFamily):
    """Independent columns. Also has the parameter "variances" (S, k, d)."""

    @property
    def cost(self) -> float:
        return 1.5 * len(self.column_indices)

    def get_min_row_count(self, k: int) -> int:
        return 2 * k

    def prepare(
        self, parameters: Parameters, has_missing: bool, constant_factor: float = 1.0
    ) -> tuple[FloatArray, FloatArray, FloatArray, bool]:
        variances = flatten_starts(parameters["variances"])
        constants = -0.5 * constant_factor * (np.log(variances) + LOG_2_PI)
        return flatten_starts(parameters["means"]), -0.5 / variances, constants, has_missing

    def add_log_densities(self, prepared: Any, tiles: FloatArray, log_densities: FloatArray) -> None:
        add_diagonal_log_densities(tiles, *prepared, log_densities)

    def compute_moments(self, prepared: Any, tiles: FloatArray, responsibilities: FloatArray) -> FloatArray:
        means, _, _, has_missing = prepared
        partial_sums = np.zeros((3, *means.shape, SLICE_LENGTH))
        add_diagonal_moments(tiles, means, responsibilities, has_missing, partial_sums)
        moments = np.einsum("mcjl->mcj", partial_sums)
        if not has_missing:
            moments[0] = moments[0, :, :1]
        return moments

    def maximize(self, moments: FloatArray, parameters: Parameters) -> Parameters:
        sizes, sums, squares = moments.reshape(3, *parameters["means"].shape)
        sizes = np.maximum(sizes, MIN_SIZE)
        shifts = sums / sizes
        squares = squares - sums * shifts
        if self.structure == "spherical":
            squares, sizes = squares.sum(axis=-1, keepdims=True), sizes.sum(axis=-1, keepdims=True)
        return {"means": parameters["means"] + shifts, "variances": squares / sizes}

    def constrain(self, parameters: Parameters) -> Parameters:
        means, variances = parameters["means"], parameters["variances"]
        if self.structure == "spherical":
            variances = variances.mean(axis=-1, keepdims=True).repeat(means.shape[-1], axis=-1)
        return {"means": means, "variances": np.maximum(variances, self._get_floors())}

    def _get_floors(self) -> FloatArray:
        return self.floors.mean(keepdims=True) if self.structure == "spherical" else self.floors

    def create_starts(self, sample: FloatArray, weights: FloatArray, seeds: FloatArray) -> Parameters:
        variances = np.square(self._center_sample(sample, weights)).sum(axis=0)
        shares = np.resize(_START_VARIANCE_SHARES, len(seeds))[:, None, None].repeat(seeds.shape[1], axis=1)
        return {"means": seeds[..., self.column_indices], "variances": shares * variances}

    def compute_collapse_gain(self, parameters: Parameters) -> FloatArray:
        weights, variances = parameters["weights"], parameters["variances"]
        log_ratios = np.maximum(np.log(_pool(variances, weights) / variances), 0)
        return 0.5 * np.einsum("sk,skj->s", weights, log_ratios * (variances < _COLLAPSE_FACTOR * self._get_floors()))


class _FactorizedGaussians(NamedTuple):
    means: FloatArray  # (K, d)
    whiteners: FloatArray  # (K, d, d)
    log_determinants: FloatArray  # (K,)
    constant_factor: float
    precisions: FloatArray | None  # (K, d, d), only for incomplete points

    def allocate_imputation(self) -> tuple[FloatArray, IntArray, FloatArray] | None:
        d = self.means.shape[1]
        return None if self.precisions is None else (self.precisions, np.empty(d, np.intp), np.empty((1, d + 1, d)))


class MultivariateGaussianFamily(GaussianFamily):
    """Correlated columns. Also has the parameter "covariances" (S, k, d, d)."""

    @property
    def cost(self) -> float:
        d = len(self.column_indices)
        return 0.17 * d * d + 1.5 * d

    def get_min_row_count(self, k: int) -> int:
        d = len(self.column_indices)
        return d + k if self.structure == "tied" else k * (d + 1)

    def prepare(self, parameters: Parameters, has_missing: bool, constant_factor: float = 1.0) -> _FactorizedGaussians:
        whiteners, log_determinants = factorize_covariances(flatten_starts(parameters["covariances"]))
        precisions = None
        if has_missing:
            lower = np.tril(whiteners)
            precisions = lower.mT @ lower
        means = flatten_starts(parameters["means"])
        return _FactorizedGaussians(means, whiteners, log_determinants, constant_factor, precisions)

    def add_log_densities(self, prepared: _FactorizedGaussians, tiles: FloatArray, log_densities: FloatArray) -> None:
        residuals = allocate_vectors(tiles.shape[1])
        add_multivariate_log_densities(tiles, *prepared[:4], residuals, prepared.allocate_imputation(), log_densities)

    def compute_moments(
        self, prepared: _FactorizedGaussians, tiles: FloatArray, responsibilities: FloatArray
    ) -> FloatArray:
        size = tiles.shape[1] + 1
        moments = np.zeros((len(prepared.means), size, size))
        scratch = allocate_vectors(size), np.zeros((size * (size + 1) // 2, SLICE_LENGTH))
        add_multivariate_moments(
            tiles, prepared.means, responsibilities, *scratch, prepared.allocate_imputation(), moments
        )
        return moments

    def maximize(self, moments: FloatArray, parameters: Parameters) -> Parameters:
        moments = moments.reshape(*parameters["weights"].shape, *moments.shape[1:])
        moments = np.maximum(moments[..., -1:, -1:], MIN_SIZE) ** -1 * moments
        shifts, products = moments[..., -1, :-1], moments[..., :-1, :-1]
        products = np.where(np.tri(shifts.shape[-1], dtype=bool), products, products.mT)
        covariances = products - shifts[..., None] * shifts[..., None, :]
        return {"means": parameters["means"] + shifts, "covariances": covariances}

    def constrain(self, parameters: Parameters) -> Parameters:
        """Also accepts the parameters of a diagonal structure."""
        weights, covariances = parameters["weights"], parameters.get("covariances")
        if covariances is None:
            covariances = parameters["variances"][..., None] * np.eye(len(self.floors))
        if self.structure == "tied":
            covariances = self._apply_floors(_pool(covariances, weights)).repeat(weights.shape[1], axis=1)
        else:
            covariances = self._apply_floors(covariances)
        if self.structure in ("EEV", "VEV"):
            covariances = self._equalize_shapes(covariances, weights)
        return {"means": parameters["means"], "covariances": covariances}

    def _find_violations(self, covariances: FloatArray, factor: float = 1.0) -> tuple[BoolArray, FloatArray]:
        """Return which (S, k) covariances are below `factor` times the floors in a direction, and these floors."""
        floors = np.maximum(self.floors, _MIN_RELATIVE_VARIANCE * np.abs(covariances.diagonal(0, -2, -1)))
        excess = covariances - factor * floors[..., None] * np.eye(len(self.floors))
        is_violated = np.isnan(factorize_covariances(flatten_starts(excess), needs_whiteners=False)[1]).reshape(
            covariances.shape[:2]
        )
        deviations = np.sqrt(floors[is_violated])
        return is_violated, deviations[:, :, None] * deviations[:, None, :]

    def _apply_floors(self, covariances: FloatArray) -> FloatArray:
        """Clip the eigenvalues in units of the floors, which is the constrained maximum (Ingrassia, 2004)."""
        is_violated, units = self._find_violations(covariances)
        if len(units):
            eigenvalues, eigenvectors = _decompose_matrices(covariances[is_violated] / units)
            eigenvalues = np.maximum(eigenvalues, np.maximum(1, 1e-14 * eigenvalues[:, -1:]))
            covariances = covariances.copy()
            covariances[is_violated] = _compose_matrices(eigenvalues, eigenvectors) * units
        return covariances

    def _equalize_shapes(self, covariances: FloatArray, weights: FloatArray) -> FloatArray:
        """Give the components the same eigenvalues (EEV), or proportional ones (VEV). They keep their eigenvectors."""
        eigenvalues, eigenvectors = _decompose_matrices(covariances)
        eigenvalues = np.maximum(eigenvalues, 1e-13 * eigenvalues[..., -1:])
        if self.structure == "EEV":
            return _compose_matrices(_pool(eigenvalues, weights), eigenvectors)
        volumes = np.exp(np.log(eigenvalues).mean(axis=-1, keepdims=True))
        for _ in range(_VEV_ITERATIONS):
            shape = _pool(eigenvalues / volumes, weights)
            volumes = (eigenvalues / shape).sum(axis=-1, keepdims=True) / len(self.floors)
        return _compose_matrices(volumes * shape, eigenvectors)

    def create_starts(self, sample: FloatArray, weights: FloatArray, seeds: FloatArray) -> Parameters:
        """Every other start has the sample's correlations, which separates parallel elongated groups."""
        residuals = self._center_sample(sample, weights)
        covariance = residuals.T @ residuals
        variants = np.array([np.diag(covariance.diagonal()), covariance]) * _START_VARIANCE_SHARES[:, None, None]
        covariances = variants[np.arange(len(seeds)) % 2, None].repeat(seeds.shape[1], axis=1)
        return {"means": seeds[..., self.column_indices], "covariances": covariances}

    def compute_collapse_gain(self, parameters: Parameters) -> FloatArray:
        weights, covariances = parameters["weights"], parameters["covariances"]
        is_collapsed, units = self._find_violations(covariances, _COLLAPSE_FACTOR)
        gains = np.zeros(weights.shape)
        if len(units):
            eigenvalues, eigenvectors = _decompose_matrices(covariances[is_collapsed] / units)
            pooled = _pool(covariances, weights)[np.nonzero(is_collapsed)[0], 0] / units
            ratios = (eigenvectors * (pooled @ eigenvectors)).sum(axis=1) / np.maximum(eigenvalues, 1e-3)
            gains[is_collapsed] = (np.log(np.maximum(ratios, 1)) * (eigenvalues < _COLLAPSE_FACTOR)).sum(axis=1)
        return 0.5 * (weights * gains).sum(axis=1)


def create_gaussian_family(column_indices: IntArray, structure: str, floors: FloatArray) -> GaussianFamily:
    family_class = DiagonalGaussianFamily if structure in DIAGONAL_STRUCTURES else MultivariateGaussianFamily
    return family_class(column_indices, structure, floors)
