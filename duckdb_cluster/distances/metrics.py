"""The table of metrics: how each is computed, scaled and written in SQL."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.kernels.metrics import (
    accumulate_absolute_difference,
    accumulate_gower,
    accumulate_jaccard,
    accumulate_max_difference,
    accumulate_minkowski,
    accumulate_mismatch,
    accumulate_squared_difference,
    finalize_gower,
    finalize_half,
    finalize_haversine,
    finalize_identity,
    finalize_mean,
    finalize_minkowski,
    finalize_sqrt,
)
from duckdb_cluster.kernels.weighted_metrics import (
    accumulate_mixed,
    accumulate_weighted_gower,
    accumulate_weighted_jaccard,
    accumulate_weighted_mismatch,
)
from duckdb_cluster.parameters import Choice, Number, Parameter
from duckdb_cluster.quoting import quote_literal

_COORDINATE_COLUMNS = Argument("columns", ["latitude", "longitude"])


def normalize_rows(values: FloatArray) -> FloatArray:
    """Return the rows as unit vectors. A zero vector becomes NaN, and proportional rows become identical."""
    with np.errstate(invalid="ignore"):
        vectors = values / np.fmax(np.fmax.reduce(values, axis=1), -np.fmin.reduce(values, axis=1))[:, None]
        squared_norms = np.einsum("ij,ij->i", vectors, vectors)
        is_incomplete = np.isnan(squared_norms)
        squared_norms[is_incomplete] = np.nansum(vectors[is_incomplete] ** 2, axis=1)
        vectors /= np.sqrt(squared_norms)[:, None]
    return vectors


def _project_to_sphere(degrees: FloatArray) -> FloatArray:
    if degrees.shape[1] != 2:
        raise ClusterError(
            f"haversine needs two columns, not {degrees.shape[1]}",
            hint=t"Name them as in {_COORDINATE_COLUMNS}",
            parameter="columns",
        )
    latitude, longitude = degrees.T
    for name, values, limit in ("latitude", latitude, 90), ("longitude", longitude, 360):
        if (out_of_range := values[np.abs(values) > limit]).size:
            raise ClusterError(
                f"haversine found the {name} {out_of_range.max():g}, which is not within {limit} degrees",
                hint=t"Name the latitude first, as in {_COORDINATE_COLUMNS}",
                parameter="columns",
                value=float(out_of_range.max()),
            )
    # Map each location to exactly one point, including the poles and the antimeridian.
    parallel_radius = np.where(np.abs(latitude) == 90, 0.0, np.cos(np.radians(latitude)))
    angle = np.radians(longitude - 360 * (longitude > 180) + 360 * (longitude <= -180))
    return np.column_stack(
        [parallel_radius * np.cos(angle), parallel_radius * np.sin(angle), np.sin(np.radians(latitude))]
    )


_MANHATTAN_SQL = "list_sum([abs($x - $y) FOR v IN pairs])"
_EUCLIDEAN_SQL = "sqrt(list_sum([($x - $y) * ($x - $y) FOR v IN pairs]))"
_CHEBYSHEV_SQL = "list_max([abs($x - $y) FOR v IN pairs])"
_MINKOWSKI_SQL = (
    "[scale * pow(list_sum([pow(abs($x - $y) / greatest(scale, 1e-300), $p) FOR v IN pairs]), 1 / pairs[1]['p']) "
    f"FOR scale IN [{_CHEBYSHEV_SQL}]][1]"
)
_COSINE_SQL = (
    "[CASE WHEN n[1] = 0 THEN NULL WHEN n[2] = 0 THEN 1 "
    "ELSE list_sum([pow($x / n[1] - $y / n[2], 2) FOR v IN pairs]) / 2 END "
    "FOR n IN [[sqrt(list_sum([$x * $x FOR v IN pairs])), sqrt(list_sum([$y * $y FOR v IN pairs]))]]][1]"
)
_HAMMING_SQL = "list_avg([($x <> $y)::DOUBLE FOR v IN pairs])"
_JACCARD_SQL = f"{_MANHATTAN_SQL} / greatest(list_sum([greatest($x, $y) FOR v IN pairs]), 1)"
_GOWER_SQL = "coalesce(list_avg([least(abs($x - $y), $p) FOR v IN pairs]), 1)"
_MIXED_SQL = "sqrt(list_sum([if($p > 0, $p * ($x <> $y)::DOUBLE, ($x - $y) * ($x - $y)) FOR v IN pairs]))"
_WEIGHT_SUM_SQL = "list_sum([abs($p) FOR v IN pairs])"
_WEIGHTED_HAMMING_SQL = f"list_sum([$p * ($x <> $y)::DOUBLE FOR v IN pairs]) / {_WEIGHT_SUM_SQL}"
_WEIGHTED_JACCARD_SQL = (
    "list_sum([$p * abs($x - $y) FOR v IN pairs]) / greatest(list_sum([$p * greatest($x, $y) FOR v IN pairs]), 1)"
)
_WEIGHTED_GOWER_SQL = (
    "coalesce(list_sum([if($p < 0, -$p * least(abs($x - $y), 1), $p * abs($x - $y)) FOR v IN pairs]) / "
    f"{_WEIGHT_SUM_SQL}, 1)"
)
_HAVERSINE_SQL = (
    "[pow(sin(radians($x - $y) / 2), 2) + cos(radians($x)) * cos(radians($y)) * "
    "pow(sin(radians(pairs[2]['x'] - pairs[2]['y']) / 2), 2) FOR v IN pairs[1:1]][1]"
)


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    accumulate: Any
    finalize: Any
    # For cluster_model_sql: SQL that ranks centers as the distance does. `pairs` lists the columns that a row shares
    # with a center, before projection. In each pair `v`, $x is the row's value, $y the center's and $p the parameter.
    sql_expression: str
    # The value of `scale := 'auto'`, and whether other values are valid.
    default_scale: str = "zscore"
    accepts_scaling: bool = True
    accepts_categories: bool = False
    # Compares the columns that both rows have, so rows with missing values take part in a fit.
    accepts_missing: bool = False
    # Set by a method with a likelihood: every row that has any value takes part in its fit, whatever the distance.
    fits_incomplete_rows: bool = False
    requires_p: bool = False
    # Reads each number as present (not 0) or absent.
    is_binary: bool = False
    # Maps input coordinates to the points that `accumulate` reads.
    project_points: Callable[[FloatArray], FloatArray] | None = None
    # Distances grow as this root of the column count, which rescales those of a row with missing values.
    norm_order: float = np.inf
    # Scaling the values by c scales the distances by c.
    is_homogeneous: bool = False
    # On complete rows, the distance is the sum or mean of the columns' differences or mismatches.
    column_aggregate: Literal["sum", "mean"] | None = None
    is_categorical: bool = False
    # Minkowski's power, set by `get_metric`.
    p: float | None = None
    # The mixed metric's cost of a mismatch, if it is given. Otherwise preprocessing estimates it.
    gamma: float | None = None
    # The accumulate function and SQL for column weights as parameters. Other metrics weight a column by scaling it.
    weighted_form: tuple[Any, str] | None = None

    def with_weight_parameters(self) -> Metric:
        assert self.weighted_form is not None
        accumulate, sql_expression = self.weighted_form
        return dataclasses.replace(self, accumulate=accumulate, sql_expression=sql_expression, column_aggregate=None)


METRICS = {
    metric.name: metric
    for metric in (
        Metric(
            "manhattan",
            accumulate_absolute_difference,
            finalize_identity,
            _MANHATTAN_SQL,
            norm_order=1,
            is_homogeneous=True,
            column_aggregate="sum",
        ),
        Metric(
            "euclidean", accumulate_squared_difference, finalize_sqrt, _EUCLIDEAN_SQL, norm_order=2, is_homogeneous=True
        ),
        Metric("chebyshev", accumulate_max_difference, finalize_identity, _CHEBYSHEV_SQL, is_homogeneous=True),
        Metric(
            "minkowski", accumulate_minkowski, finalize_minkowski, _MINKOWSKI_SQL, requires_p=True, is_homogeneous=True
        ),
        Metric(
            "cosine", accumulate_squared_difference, finalize_half, _COSINE_SQL, "none", project_points=normalize_rows
        ),
        Metric(
            "hamming",
            accumulate_mismatch,
            finalize_mean,
            _HAMMING_SQL,
            "none",
            accepts_scaling=False,
            accepts_categories=True,
            norm_order=1,
            column_aggregate="mean",
            is_categorical=True,
            weighted_form=(accumulate_weighted_mismatch, _WEIGHTED_HAMMING_SQL),
        ),
        Metric(
            "jaccard",
            accumulate_jaccard,
            finalize_mean,
            _JACCARD_SQL,
            "none",
            accepts_scaling=False,
            is_binary=True,
            weighted_form=(accumulate_weighted_jaccard, _WEIGHTED_JACCARD_SQL),
        ),
        Metric(
            "gower",
            accumulate_gower,
            finalize_gower,
            _GOWER_SQL,
            "range",
            accepts_categories=True,
            accepts_missing=True,
            weighted_form=(accumulate_weighted_gower, _WEIGHTED_GOWER_SQL),
            column_aggregate="mean",
        ),
        Metric(
            "mixed",
            accumulate_mixed,
            finalize_sqrt,
            _MIXED_SQL,
            accepts_categories=True,
            norm_order=2,
            is_homogeneous=True,
        ),
        Metric(
            "haversine",
            accumulate_squared_difference,
            finalize_haversine,
            _HAVERSINE_SQL,
            "none",
            accepts_scaling=False,
            project_points=_project_to_sphere,
        ),
    )
}
EUCLIDEAN, COSINE, MIXED = METRICS["euclidean"], METRICS["cosine"], METRICS["mixed"]
# Not a value of `metric`: see distances/precomputed.py.
PRECOMPUTED = Metric("precomputed", None, None, "", "none")

METRIC = Parameter(Choice(tuple(METRICS)), None, "The distance between two rows.")
MINKOWSKI_P = Parameter(Number(1), None, "The power of Minkowski distance.")


def get_metric(name: str, p: float | None = None) -> Metric:
    """Return the metric of that name. `p` is required for Minkowski distance, and invalid for the others."""
    metric = METRICS[name]
    if metric.requires_p and p is None:
        raise ClusterError(
            t"{Argument('metric', name)} needs its power", hint=t"Pass one, such as {Argument('p', 3)}", parameter="p"
        )
    if p is not None and not metric.requires_p:
        raise ClusterError(
            t"p goes with {Argument('metric', 'minkowski')}, not with {quote_literal(name)}", parameter="p", value=p
        )
    return metric if p is None else dataclasses.replace(metric, p=p)
