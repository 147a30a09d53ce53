"""Applies one partition's model to rows, with the scaling and missing-value rules of its fit."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.distances.indexing import argsort_rows
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.kernels.predict import predict_columns
from duckdb_cluster.kernels.tiles import allocate_vectors
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.methods.result import NOISE, UNASSIGNED, Assignment
from duckdb_cluster.models.model import ClusterModel, PartitionModel, encode_transforms
from duckdb_cluster.models.outlier_scores import QuantileTable
from duckdb_cluster.parameters import MAX_CLUSTERS
from duckdb_cluster.preprocessing.matrix import MatrixSummary
from duckdb_cluster.preprocessing.missing_values import has_enough_values
from duckdb_cluster.preprocessing.scaling import Scaling
from duckdb_cluster.quoting import quote_literal


class Prediction(NamedTuple):
    """The result columns for n rows. The floats of an unassigned row are NaN."""

    is_assigned: BoolArray
    cluster_numbers: IntArray
    distances: FloatArray
    outlier_scores: FloatArray
    # Only on request: that of the row's own cluster, and (n, greatest cluster number) those of all clusters.
    probability: FloatArray | None = None
    probabilities: FloatArray | None = None


def scale_rows(model: ClusterModel, scaling: Scaling, values: FloatArray, summary: MatrixSummary) -> FloatArray:
    """Return the points for (n, coordinates) values, which may be overwritten."""
    if summary.incomplete_count and model.options.missing == "error":
        name = model.expand_features()[int(np.isnan(values).any(axis=0).argmax())].name
        raise ClusterError(
            t"{quote_literal(name)} has a missing value, which the model's {Argument('missing', 'error')} forbids",
            hint="Fill it in, or filter out that row",
            column=name,
        )
    needs_no_copy = not summary.incomplete_count and len(scaling.column_indices) == values.shape[1]
    return (
        scaling.transform_in_place(values)
        if needs_no_copy and not scaling.value_transform
        else scaling.transform(values)
    )


def find_fitted_rows(model: ClusterModel, points: FloatArray, summary: MatrixSummary) -> BoolArray:
    """Return which rows would take part in a fit, as opposed to being assigned afterwards."""
    metric = model.method.get_metric()
    if not (summary.incomplete_count or metric.project_points):
        return np.ones(len(points), bool)
    missing_counts, column_count = np.isnan(points).sum(axis=1), points.shape[1]
    if metric.fits_incomplete_rows:
        is_fitted = missing_counts < column_count
    else:
        is_fitted = has_enough_values(missing_counts, column_count) if metric.accepts_missing else missing_counts == 0
    return is_fitted & (summary.missing_counts == 0) if model.options.missing == "skip" else is_fitted


class PartitionPredictor:
    """Thread-safe."""

    def __init__(self, model: ClusterModel, partition: PartitionModel) -> None:
        self.partition, self._model = partition, model
        self.distance = model.create_distance_function(partition.scaling)
        method = model.method.scale_distances(partition.scaling.unit)
        self._predict_points = method.create_predictor(partition.state, self.distance)
        # NOISE and UNASSIGNED index the two zeros at the end.
        self._cluster_numbers = np.append(partition.cluster_numbers, (0, 0)).astype(np.int32)

    @functools.cached_property
    def quantiles(self) -> QuantileTable:
        return QuantileTable(self.partition.distance_quantiles)

    def assign_points(self, points: FloatArray, summary: MatrixSummary) -> Assignment:
        """Return the components of the result of `scale_rows`. Distances are not multiplied by the unit."""
        assignment, missing = self._predict_points(points), self._model.options.missing
        labels, distances, unit = assignment.labels, assignment.distances, self.partition.scaling.unit
        if not summary.incomplete_count and math.isfinite(distances.sum() * unit):
            return assignment
        if missing == "error" and (labels == UNASSIGNED).any():
            raise ClusterError(
                t"a row is all zeros, which the model's {Argument('missing', 'error')} forbids",
                hint="Filter out that row",
            )
        is_rejected = (labels >= 0) & ~np.isfinite(distances * unit)
        if missing == "skip":
            is_rejected |= summary.missing_counts > 0
        labels, distances = np.where(is_rejected, UNASSIGNED, labels), np.where(is_rejected, np.nan, distances)
        return dataclasses.replace(assignment, labels=labels, distances=distances)

    def assign_rows(self, values: FloatArray, summary: MatrixSummary) -> Assignment:
        """`assign_points` for values in the source's units, which may be overwritten."""
        return self.assign_points(scale_rows(self._model, self.partition.scaling, values, summary), summary)

    def predict(self, values: FloatArray, summary: MatrixSummary, with_probabilities: bool = False) -> Prediction:
        assignment, unit = self.assign_rows(values, summary), self.partition.scaling.unit
        labels, distances = assignment.labels, assignment.distances if unit == 1 else assignment.distances * unit
        is_assigned, scores = labels != UNASSIGNED, self.quantiles.compute_scores(labels, distances)
        if labels.min() < 0:
            scores[labels == NOISE], scores[~is_assigned] = 1, np.nan
        prediction = Prediction(is_assigned, self._cluster_numbers.take(labels), distances, scores)
        return self._add_probabilities(prediction, assignment) if with_probabilities else prediction

    @functools.cached_property
    def _fused_components(self) -> tuple[FloatArray, IntArray, FloatArray, FloatArray] | None:
        """The arguments of `predict_columns`, if the prediction is the nearest center after an affine scaling."""
        state, scaling, method_class = self.partition.state, self.partition.scaling, type(self._model.method)
        hooks = "predict", "create_predictor"
        if any(getattr(method_class, hook) is not getattr(ClusteringMethod, hook) for hook in hooks) or state.exemplars:
            return None
        if scaling.metric.project_points or encode_transforms(scaling) or not len(state.centers):
            return None
        order, quantiles = argsort_rows(state.centers), self.quantiles
        return state.centers[order], self._cluster_numbers[order], quantiles.distances[order], quantiles.shares[order]

    @property
    def can_predict_columns(self) -> bool:
        return self._fused_components is not None

    def predict_columns(self, columns: FloatArray) -> Prediction | None:
        """`predict` for the (d, n) used columns, or None if a value is missing. n is a multiple of LANE_COUNT.

        One kernel call releases the GIL only once, so that DuckDB's threads rarely wait for each other.
        """
        (column_count, row_count), scaling = columns.shape, self.partition.scaling
        assert self._fused_components is not None
        outputs = np.empty(row_count, np.int32), np.empty(row_count), np.empty(row_count)
        affine_map, tile = (
            (scaling.origin, scaling.spread * scaling.unit, scaling.unit),
            allocate_vectors(1, column_count),
        )
        if not predict_columns(self.distance.kernel, columns, affine_map, self._fused_components, tile, outputs):
            return None
        return Prediction(np.ones(row_count, bool), *outputs)

    def _add_probabilities(self, prediction: Prediction, assignment: Assignment) -> Prediction:
        """A merged cluster has the sum of its components' probabilities."""
        numbers = self.partition.cluster_numbers
        assert assignment.probabilities is not None
        for number in numbers[(numbers < 1) | (numbers > MAX_CLUSTERS)].tolist():
            raise ClusterError(
                f"probabilities are listed by cluster number, and the model has the number {number}",
                hint=f"Renumber its clusters from 1 to at most {MAX_CLUSTERS:,}",
                parameter="probabilities",
                value=number,
            )
        probabilities = np.zeros((len(assignment.labels), numbers.max()))
        for component, number in enumerate(numbers.tolist()):
            probabilities[:, number - 1] += assignment.probabilities[:, component]
        probabilities[assignment.labels < 0] = np.nan
        own = probabilities[np.arange(len(probabilities)), prediction.cluster_numbers - 1]
        return prediction._replace(probability=own, probabilities=probabilities)
