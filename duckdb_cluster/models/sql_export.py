"""Writes a model as one SQL expression for `cluster`, which needs nothing but DuckDB."""

import re
from collections.abc import Mapping

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.distances.indexing import argsort_rows
from duckdb_cluster.kernels.metrics import EARTH_RADIUS_KM
from duckdb_cluster.kernels.nearest import TIE_TOLERANCE
from duckdb_cluster.models.model import ClusterModel, PartitionModel
from duckdb_cluster.models.partition_keys import PartitionIndex
from duckdb_cluster.models.sql_reading import (
    bind_source_columns,
    build_feature_reader,
    build_key_lookup,
    format_doubles,
)
from duckdb_cluster.models.sql_transforms import build_transformed_values, get_transform_constants
from duckdb_cluster.quoting import bind_variable, quote_literal

# The constants that hold points, which SQL compares before any projection.
_POINT_CONSTANTS = ("centers", "sorted_centers", "exemplars")

_PAIRS_SQL = (
    "list_filter(list_transform(point, lambda x, i: {'x': x, 'y': target[i], 'p': state['parameters'][i]}), "
    "lambda v: v['x'] - v['y'] IS NOT NULL)"
)


def _build_point(model: ClusterModel) -> str:
    """Mirror `Scaling.transform`, without the projection."""
    missing, transforms = model.options.missing, [item.scaling.value_transform for item in model.partitions.values()]
    values = build_transformed_values("input['values']", transforms)
    can_fill = "true" if missing == "impute" else "2 * list_count(used) >= len(used)"
    scaled = "(coalesce(x, if(can_fill, state['fill'][i], NULL)) - state['origin'][i]) / state['spread'][i]"
    point = bind_variable("can_fill", can_fill, f"list_transform(used, lambda x, i: {scaled})")
    return bind_variable("used", f"list_select({values}, state['columns'])", point)


def _build_distances(model: ClusterModel, targets: str) -> str:
    """Return SQL for the list of the distances from `point` to each of `targets`."""
    metric, count_ratio = model.method.get_metric(), "len(point) / len(pairs)"
    if model.options.column_weights:
        metric = metric.with_weight_parameters() if metric.weighted_form else metric
        present_weights = "list_where(state['weights'], [x IS NOT NULL FOR x IN point])"
        count_ratio = f"list_sum(state['weights']) / list_sum({present_weights})"
    distance = re.sub(r"\$(\w)", r"v['\1']", metric.sql_expression)  # `v.x` would mean a table `v`, if there is one
    if metric.name == "haversine":
        distance = f"[{2 * EARTH_RADIUS_KM}e0 * asin(sqrt(if(h > 1, 1, h))) FOR h IN [{distance}]][1]"
    elif metric.is_homogeneous:
        exponent = format_doubles(1 / (metric.p or metric.norm_order))
        distance = f"({distance}) * pow({count_ratio}, {exponent})"
    return f"list_transform({targets}, lambda target: {bind_variable('pairs', _PAIRS_SQL, distance)})"


def _build_nearest_label(model: ClusterModel) -> str:
    """Mirror `predict_nearest`."""
    metric = model.method.get_metric()

    def with_nearest(targets: str, body: str) -> str:
        """Return `body`, with the `distances` to `targets` and the index of the `nearest`."""
        ties = f"[d * {format_doubles(1 - TIE_TOLERANCE)} <= least_distance FOR d IN distances]"
        nearest = bind_variable("least_distance", "list_min(distances)", f"list_position({ties}, true)")
        if metric.accepts_missing:  # an incomplete target can be at distance 0 from another
            nearest = f"coalesce(list_position({targets}, point), {nearest})"
        return bind_variable("distances", _build_distances(model, targets), bind_variable("nearest", nearest, body))

    label = with_nearest("state['sorted_centers']", "state['center_labels'][nearest]")
    all_exemplars = [exemplars for item in model.partitions.values() if (exemplars := item.state.exemplars)]
    if any(exemplars.radii is not None for exemplars in all_exemplars):
        is_noise = f"distances[nearest] > state['radii'][nearest] * {format_doubles(1 + TIE_TOLERANCE)}"
        label = with_nearest("state['exemplars']", f"if({is_noise}, 0, state['exemplar_labels'][nearest])")
    elif all_exemplars:
        is_complete = "true" if metric.accepts_missing else "list_count(point) = len(point)"
        exemplar_label = with_nearest("state['exemplars']", "state['exemplar_labels'][nearest]")
        label = f"CASE WHEN state['exemplars'] IS NOT NULL AND {is_complete} THEN {exemplar_label} ELSE {label} END"
    is_assignable = "list_count(point) = 2" if metric.name == "haversine" else "2 * list_count(point) >= len(point)"
    if metric.name == "cosine":
        is_assignable += " AND list_max([abs(x) FOR x IN point]) > 0"
    return f"CASE WHEN {is_assignable} THEN CASE WHEN len(state['numbers']) = 1 THEN 0 ELSE {label} END END"


def _convert_to_degrees(points: FloatArray) -> FloatArray:
    """Return the latitudes and longitudes of (n, 3) points on the unit sphere."""
    x, y, z = points.T
    return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))


def _get_constants(model: ClusterModel, partition: PartitionModel) -> dict[str, FloatArray | IntArray]:
    """Return all that can differ between partitions. Labels count from 1, and 0 is noise."""
    scaling, state = partition.scaling, partition.state
    column_count, order = len(scaling.column_indices), argsort_rows(state.centers)  # ties go to the first in this order
    distance = model.create_distance_function(scaling)
    constants: dict[str, FloatArray | IntArray] = {
        **get_transform_constants(scaling.value_transform, partition.centers.shape[1]),
        "weights": np.ones(column_count) if distance.column_weights is None else distance.column_weights,
        "columns": scaling.column_indices + 1,
        "fill": np.full(column_count, np.nan) if scaling.fill_values is None else scaling.fill_values,
        "origin": scaling.origin,
        "spread": scaling.spread * scaling.unit,
        "parameters": distance.parameters[:column_count],
        "numbers": np.append(0, partition.cluster_numbers),
        "sorted_centers": state.centers[order],
        "center_labels": order + 1,
        **model.method.scale_distances(scaling.unit).get_sql_constants(state),
    }
    if exemplars := state.exemplars:
        order = argsort_rows(exemplars.points)
        constants |= {
            "exemplars": exemplars.points[order],
            "exemplar_labels": np.maximum(exemplars.labels[order] + 1, 0),
        }
        constants |= {} if exemplars.radii is None else {"radii": exemplars.radii[order]}
    if scaling.metric.name == "haversine":
        constants |= {name: _convert_to_degrees(constants[name]) for name in _POINT_CONSTANTS if name in constants}  # type: ignore[arg-type]
    return constants


def _format_constants(constants: Mapping[str, FloatArray | IntArray], sql_types: Mapping[str, str]) -> str:
    fields = []
    for name, sql_type in sql_types.items():
        values = constants[name].tolist() if name in constants else None
        literal = "NULL" if values is None else format_doubles(values) if "DOUBLE" in sql_type else str(values)
        fields.append(f"{quote_literal(name)}: {literal}::{sql_type}")
    return "{" + ",\n ".join(fields) + "}"


def _build_state(model: ClusterModel, columns: Mapping[str, str], body: str) -> str:
    """Return SQL for the struct of the constants that `body` uses, or NULL for a row of an unseen partition."""
    constants = {key: _get_constants(model, partition) for key, partition in model.partitions.items()}
    sql_types = {
        name: ("INTEGER" if array.dtype.kind in "iu" else "DOUBLE") + "[]" * array.ndim
        for arrays in constants.values()
        for name, array in arrays.items()
        if f"state['{name}']" in body
    }
    if not model.options.partition_by:
        return _format_constants(constants[()], sql_types)
    index = PartitionIndex(model)
    cases = [
        f"WHEN {list(codes)} THEN\n{_format_constants(constants[key], sql_types)}"
        for codes, key in index.keys_by_codes.items()
    ]
    lookups = ",\n ".join(build_key_lookup(item, columns[item.name]) for item in index.value_indices)
    return bind_variable("codes", f"[{lookups}]", "CASE codes " + "\n".join(cases) + " END")


def build_cluster_expression(model: ClusterModel) -> str:
    metric, missing = model.method.get_metric(), model.options.missing
    label = model.method.build_label_sql(_build_nearest_label(model))
    cluster = bind_variable("point", _build_point(model), f"state['numbers'][({label}) + 1]")
    if missing in ("skip", "error"):
        cluster = f"CASE WHEN list_count(input['values']) = len(input['values']) THEN {cluster} END"
    if missing == "error":
        message = "a row has a missing value or is all zeros, which the model's missing := 'error' forbids"
        cluster = f"coalesce({cluster}, error({quote_literal(message)}))"
    body = bind_variable("state", "input['state']", f"CASE WHEN state IS NOT NULL THEN {cluster} END")

    def build_input(columns: Mapping[str, str]) -> str:
        readers = ",\n ".join(build_feature_reader(feature, columns[feature.name]) for feature in model.features)
        value = "(v <> 0)::DOUBLE" if metric.is_binary else "v"
        values = f"list_transform(flatten([\n {readers}\n]), lambda v: CASE WHEN isfinite(v) THEN {value} END)"
        return f"{{'values': {values},\n'state': {_build_state(model, columns, body)}}}"

    names = [*(feature.name for feature in model.features), *(model.options.partition_by or ())]
    return f"({bind_variable('input', bind_source_columns(names, build_input), body)})"
