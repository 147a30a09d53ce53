"""A fitted model in memory. docs/model-format.md describes its table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.function import DistanceFunction
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.result import ClusterState
from duckdb_cluster.models.json_codec import encode_fields
from duckdb_cluster.preprocessing.features import Feature, expand_features
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.scaling import ColumnLayout, Scaling, create_distance_function

# A partition's values in the partition_by columns, as text.
type PartitionKey = tuple[str | None, ...]

# The fields of `Scaling` that follow from columns of their own.
AFFINE_SCALING_FIELDS = ("metric", "column_indices", "origin", "spread", "unit", "fill_values", "fills_sparse_rows")


def encode_transforms(scaling: Scaling) -> dict[str, Any]:
    """Return the other fields of `scaling` that differ from their defaults, as JSON values.

    This is the extension point for fitted transforms. A field that is added to `Scaling`, with a default that means
    "no transform", is stored in the column `transforms` and restored from its annotation.
    """
    return encode_fields(scaling, exclude=AFFINE_SCALING_FIELDS)


class DistanceQuantiles(NamedTuple):
    """Points on the empirical distribution function of one component's training distances."""

    distances: FloatArray  # ascending
    cumulative_shares: FloatArray


@dataclass(frozen=True, kw_only=True)
class PartitionModel:
    """One partition's k components. A component is a cluster of the fit; merged components share a cluster number."""

    scaling: Scaling
    # In scaled units, as `ClusteringMethod.predict` takes it.
    state: ClusterState
    # (k, coordinates) The centers in the source's units, and their rounding errors. See models/centers.py.
    centers: FloatArray
    center_remainders: FloatArray
    # (k,) For each component: the number that it predicts, its training rows, and its share of their weight.
    cluster_numbers: IntArray
    sizes: IntArray
    shares: FloatArray
    distance_quantiles: list[DistanceQuantiles]
    # The result of `compute_mean_points` for the training rows, if the model stores it. Only cluster_drift reads it.
    mean_points: FloatArray | None = None
    noise_size: int = 0
    noise_share: float = 0.0
    cost: float = np.nan
    iteration_count: int = 0
    converged: bool = True
    # `ClusteringResult.scores`.
    scores: Mapping[str, float | str] = field(default_factory=dict)
    # By cluster number. A cluster may have none.
    cluster_names: Mapping[int, str] = field(default_factory=dict)
    # Numbers of former clusters, which a refit never assigns again.
    retired_numbers: tuple[int, ...] = ()

    @property
    def component_count(self) -> int:
        return len(self.cluster_numbers)


@dataclass(frozen=True)
class PartitionColumn:
    """How the values of a partition_by column were compared in the fit."""

    # "text", "number" (which includes booleans), "date" or "timestamp".
    kind: str = "text"
    # DuckDB's name for it in lower case, such as "nocase", or "" for binary comparison.
    collation: str = ""


@dataclass(frozen=True, kw_only=True)
class ClusterModel:
    method: ClusteringMethod
    options: PreprocessingOptions
    features: tuple[Feature, ...]
    partitions: Mapping[PartitionKey, PartitionModel]
    # One for each name in `options.partition_by`.
    partition_columns: tuple[PartitionColumn, ...] = ()
    rows_seen: int
    rows_fitted: int
    # JSON values that describe the whole model, such as a typing tool's accuracy. They never affect a prediction.
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def expand_features(self) -> list[Feature]:
        """Return the feature of each coordinate."""
        return expand_features(self.features)

    def create_distance_function(self, scaling: Scaling) -> DistanceFunction:
        """Return the distance between points that `scaling` has transformed."""
        return create_distance_function(scaling, ColumnLayout.from_options(self.features, scaling.metric, self.options))
