"""Gaussian mixtures, with the model chosen by BIC (Fraley and Raftery, 2002)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.errors import Argument, ClusterError, Message
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.methods.base import register_method
from duckdb_cluster.methods.mixture.base import MixtureMethod, estimate_variance_floors
from duckdb_cluster.methods.mixture.gaussian import DIAGONAL_STRUCTURES, STRUCTURES, create_gaussian_family
from duckdb_cluster.methods.mixture.identification import find_identification_problem
from duckdb_cluster.methods.mixture.kmeans_start import KMeansStartSearch, WhitenedStartSearch
from duckdb_cluster.methods.mixture.label_sql import build_gaussian_mixture_sql
from duckdb_cluster.methods.mixture.model import MixtureModel, PackedPoints, map_tile_chunks
from duckdb_cluster.methods.mixture.search import MixtureSearch
from duckdb_cluster.methods.mixture.state import FittedMixture
from duckdb_cluster.parameters import Choice, Parameter

# Beyond this, one eigendecomposition delays cancellation, and 'auto' tries only the diagonal structures.
MAX_CORRELATED_COLUMNS = 1000
_SEARCHES = {"auto": MixtureSearch, "kmeans": KMeansStartSearch, "whitened": WhitenedStartSearch}


@register_method
@dataclass(frozen=True, kw_only=True)
class GaussianMixture(MixtureMethod):
    name = "gaussian_mixture"
    description = "Fit a mixture of Gaussians, and give each row its membership probabilities."
    example = "FROM gaussian_mixture('survey', k := 3)"
    metrics = ("euclidean",)
    score_columns: ClassVar[Mapping[str, str]] = {**MixtureMethod.score_columns, "covariance": "VARCHAR"}
    column_descriptions: ClassVar[Mapping[str, str]] = {
        **MixtureMethod.column_descriptions,
        "distance": "The Mahalanobis distance to the cluster's mean.",
        "covariance": "gaussian_mixture: the covariance structure.",
    }

    covariance: str = Parameter(
        Choice(("auto", *STRUCTURES)), "auto", "The covariance structure. 'auto' takes the one of lowest BIC."
    ).as_field()
    start: str = Parameter(
        Choice(tuple(_SEARCHES)),
        "auto",
        "'auto' searches for the highest likelihood. 'kmeans' runs EM once from a k-means fit, and 'whitened' from "
        "one to decorrelated columns.",
    ).as_field()

    def _create_search(self, dataset: WeightedDataset) -> MixtureSearch:
        return _SEARCHES[self.start](dataset, self.create_models(dataset), self.restarts, self.max_iter, self.seed)

    @property
    def structures(self) -> tuple[str, ...]:
        return STRUCTURES if self.covariance == "auto" else (self.covariance,)

    def create_models(self, dataset: WeightedDataset) -> Mapping[str, MixtureModel]:
        columns, structures = np.arange(dataset.points.shape[1]), ("diag", *self.structures)
        if len(columns) > MAX_CORRELATED_COLUMNS:
            if self.covariance not in ("auto", *DIAGONAL_STRUCTURES):
                raise ClusterError(
                    t"{Argument('covariance', self.covariance)} takes at most {MAX_CORRELATED_COLUMNS:,} columns, "
                    t"and there are {len(columns):,}",
                    hint=t"Use {Argument('covariance', 'diag')}",
                    parameter="covariance",
                    value=self.covariance,
                )
            structures = DIAGONAL_STRUCTURES
        floors = estimate_variance_floors(dataset, columns)
        return {name: MixtureModel([create_gaussian_family(columns, name, floors)]) for name in structures}

    def create_identification_hint(
        self, models: Mapping[str, MixtureModel], dataset: WeightedDataset, k: int, max_k: int
    ) -> Message:
        hint = super().create_identification_hint(models, dataset, k, max_k)
        if find_identification_problem(models["diag"], dataset, k):
            return hint
        return t"{hint}, or {Argument('covariance', 'auto')}"

    def compute_distances(
        self,
        mixture: FittedMixture,
        centers: FloatArray,
        dataset: WeightedDataset,
        points: PackedPoints,
        labels: IntArray,
    ) -> FloatArray:
        """Mahalanobis distances. That of an incomplete point is scaled up to the number of all columns."""
        family = mixture.gaussian
        assert family is not None
        prepared, k = family.prepare(mixture.parameters, points.has_missing, constant_factor=0.0), len(centers)
        squares = np.empty(len(labels))

        def process_chunk(tiles: slice) -> None:
            log_densities = np.zeros((tiles.stop - tiles.start, k, LANE_COUNT))
            family.add_log_densities(prepared, points.tiles[0][tiles], log_densities)
            rows = slice(tiles.start * LANE_COUNT, tiles.stop * LANE_COUNT)
            indices = np.arange(len(labels[rows]))
            offsets = indices + (indices // LANE_COUNT * (k - 1) + labels[rows]) * LANE_COUNT
            squares[rows] = 2 * np.abs(log_densities.take(offsets))

        map_tile_chunks(process_chunk, lambda *_: None, len(points.weights), k, family.cost)
        if dataset.missing_counts is not None:
            column_count = centers.shape[1]
            squares *= column_count / np.maximum(column_count - dataset.missing_counts, 1)
        return np.sqrt(squares, out=squares)

    def compute_scores(
        self, mixture: FittedMixture, log_likelihood: float, entropy: float, row_count: float
    ) -> dict[str, float | str]:
        family = mixture.gaussian
        assert family is not None
        return super().compute_scores(mixture, log_likelihood, entropy, row_count) | {"covariance": family.structure}

    def build_label_sql(self, nearest_label_sql: str) -> str:
        return build_gaussian_mixture_sql()
