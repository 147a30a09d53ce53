"""cluster_map: two-dimensional coordinates for each row."""

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray
from duckdb_cluster.distances.dataset import WeightedDataset
from duckdb_cluster.distances.metrics import COSINE, Metric, normalize_rows
from duckdb_cluster.distances.sampling import sample_dataset
from duckdb_cluster.evaluation.mds import compute_classical_mds
from duckdb_cluster.functions.fitting import ResultColumns
from duckdb_cluster.functions.labeled_table import read_labeled_table
from duckdb_cluster.models.model import ClusterModel
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData
from duckdb_cluster.preprocessing.source import Source

_DONOR_COUNT = 512


def _impute_from_donors(dataset: WeightedDataset, points: FloatArray, seed: int) -> tuple[FloatArray, BoolArray]:
    """Return the points that a fit could assign, completed from their nearest sampled point, and a mask of them."""
    if not len(points):
        return points, np.empty(0, bool)
    donors = sample_dataset(dataset, _DONOR_COUNT, np.random.default_rng(seed)).points
    nearest, _ = dataset.distance.assign_with_missing(points, donors)
    points, donors = points[nearest >= 0], donors[nearest[nearest >= 0]]
    if not dataset.distance.metric.accepts_missing:
        points = np.where(np.isnan(points), donors, points)
    return normalize_rows(points) if dataset.distance.metric is COSINE else points, nearest >= 0


def compute_map(
    source: Source, options: PreprocessingOptions, metric: Metric | None, fitted_model: ClusterModel | None, seed: int
) -> ResultColumns:
    if (labeled := read_labeled_table(source, options, metric, fitted_model, requires_labels=False)) is None:
        return {}
    coordinates = np.full((2, source.row_count), np.nan)

    def project_partition(preprocessed: PreprocessedData, partition: int) -> None:
        dataset, unit = preprocessed.dataset, preprocessed.scaling.unit
        imputed, is_assignable = _impute_from_donors(dataset, preprocessed.assignment_only_points, seed)
        fitted, projected = compute_classical_mds(dataset, imputed, seed)
        coordinates[:, preprocessed.rows] = fitted[preprocessed.point_indices].T * unit
        coordinates[:, preprocessed.assignment_only_rows[is_assignable]] = projected.T * unit

    labeled.map_partitions(project_partition)
    return {"map_x": coordinates[0], "map_y": coordinates[1]}
