"""Writes a model as the columns of its table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.methods.result import NOISE
from duckdb_cluster.models.json_codec import encode_fields, format_json
from duckdb_cluster.models.model import ClusterModel, PartitionKey, PartitionModel, encode_transforms
from duckdb_cluster.models.schema import (
    ARGUMENT_COLUMNS,
    FEATURE_COLUMN_FIELDS,
    FORMAT_VERSION,
    MODEL_COLUMNS,
    NOISE_COMPONENT,
    UNUSED_ARGUMENT_VALUES,
    get_arrow_type,
)
from duckdb_cluster.preprocessing.features import Feature

# Values by column name.
type _Record = dict[str, Any]

# Columns with long values, which only the first row of a component or of a partition has.
_FIRST_ROW_COLUMNS = (
    *("rank_distances", "rank_shares", "component_parameters", "scaled_centre", "scaled_mean"),
    *("transforms", "exemplars", "exemplar_components", "exemplar_radii"),
)


def _format_levels(features: Sequence[Feature], values: FloatArray, kinds: tuple[str, ...]) -> np.ndarray:
    """Return the text of each value of the given kinds: a category, an ordinal's nearest answer, or a time."""
    texts = np.full(values.shape, None, object)
    for column, feature in enumerate(features):
        if feature.kind in kinds:
            rows = np.flatnonzero(~np.isnan(values[:, column]))
            integers = values[rows, column].round().astype(np.int64)
            if feature.kind == "date":
                texts[rows, column] = integers.astype("datetime64[s]").astype(str).tolist()
            else:
                texts[rows, column] = np.array(feature.levels, object).take(integers, mode="clip")
    return texts


def _describe_model(model: ClusterModel) -> _Record:
    arguments = {"method": model.method.name} | model.method.get_arguments() | model.options.get_arguments()
    other_arguments = {
        name: value for name, value in arguments.items() if name not in ARGUMENT_COLUMNS and value is not None
    }
    return {name: arguments.get(name, UNUSED_ARGUMENT_VALUES.get(name)) for name in ARGUMENT_COLUMNS} | {
        "coordinates": len(model.expand_features()),
        "rows_seen": model.rows_seen,
        "rows_fitted": model.rows_fitted,
        "sampled": model.rows_fitted < model.rows_seen,
        "format_version": FORMAT_VERSION,
        "arguments": format_json(other_arguments),
        "partition_rules": format_json(model.partition_columns),
        "metadata": format_json(model.metadata),
    }


def _describe_coordinate(index: int, feature: Feature) -> _Record:
    is_ordinal = feature.kind == "ordinal"
    rules = encode_fields(feature, exclude=(*FEATURE_COLUMN_FIELDS, "levels") if is_ordinal else FEATURE_COLUMN_FIELDS)
    return {
        "coordinate": index + 1,
        "feature": feature.name,
        "kind": feature.kind,
        "levels": feature.levels if is_ordinal else None,
        "feature_rules": format_json(rules),
    }


def _describe_partition(key: PartitionKey, partition: PartitionModel, component_count: int) -> _Record:
    exemplars = partition.state.exemplars
    return {
        "partition_values": key or None,
        "clusters": len(set(partition.cluster_numbers.tolist())),
        "components": component_count,
        "unit": partition.scaling.unit,
        "cost": partition.cost,
        "iterations": partition.iteration_count,
        "converged": partition.converged,
        "scores": format_json(partition.scores),
        "retired_clusters": partition.retired_numbers or None,
        "transforms": format_json(encode_transforms(partition.scaling)),
        "exemplars": exemplars and exemplars.points.ravel(),
        "exemplar_components": exemplars and np.where(exemplars.labels == NOISE, NOISE_COMPONENT, exemplars.labels + 1),
        "exemplar_radii": exemplars and exemplars.radii,
    }


def _describe_answers(model: ClusterModel, partition: PartitionModel) -> dict[int, tuple[list[str], FloatArray]]:
    """Return the answers and their (k, answers) probabilities, for each coordinate that has them."""
    scaling, described = partition.scaling, {}
    for column, (points, probabilities) in model.method.get_answer_probabilities(partition.state).items():
        coordinate = int(scaling.column_indices[column])
        feature, padded = model.expand_features()[coordinate], np.zeros((len(points), len(scaling.origin)))
        padded[:, column] = points
        values = scaling.inverse_transform(padded)[:, [column]].round(9) + 0
        levels = _format_levels([feature], values, ("category", "ordinal", "date"))[:, 0]
        texts = [str(bool(value)).lower() if feature.kind == "boolean" else f"{value:.15g}" for value in values[:, 0]]
        described[coordinate] = [level or text for level, text in zip(levels, texts)], probabilities
    return described


def _describe_components(model: ClusterModel, partition: PartitionModel) -> list[_Record]:
    """Return a record for each component in the order of their cluster numbers, after one for any noise."""
    state, coordinate_count = partition.state, partition.centers.shape[1]
    has_transforms, answers = bool(encode_transforms(partition.scaling)), _describe_answers(model, partition)
    records: list[_Record] = []
    if partition.noise_size or not partition.component_count:
        noise = {"cluster": 0, "component": NOISE_COMPONENT, "size": partition.noise_size}
        no_center = {"centre": np.full(coordinate_count, np.nan), "remainder": np.zeros(coordinate_count)}
        records.append(noise | no_center | {"share": partition.noise_share, "answers": {}})
    for index in np.argsort(partition.cluster_numbers, kind="stable").tolist():
        number = int(partition.cluster_numbers[index])
        records.append(
            {
                "cluster": number,
                "component": index + 1,
                "name": partition.cluster_names.get(number),
                "size": partition.sizes[index],
                "share": partition.shares[index],
                "rank_distances": partition.distance_quantiles[index].distances,
                "rank_shares": partition.distance_quantiles[index].cumulative_shares,
                "component_parameters": format_json({name: array[index] for name, array in state.components.items()}),
                "scaled_centre": state.centers[index] if has_transforms else None,
                "scaled_mean": None if partition.mean_points is None else partition.mean_points[index],
                "centre": partition.centers[index],
                "remainder": partition.center_remainders[index],
                "answers": {coordinate: (texts, shares[index]) for coordinate, (texts, shares) in answers.items()},
            }
        )
    return records


def _create_array(name: str, values: Any) -> pa.Array:
    """NaN becomes NULL."""
    return pa.array(
        values.ravel() if isinstance(values, np.ndarray) else values, get_arrow_type(name), from_pandas=True
    )


def serialize_model(model: ClusterModel) -> dict[str, pa.Array]:
    keys = sorted(model.partitions, key=lambda key: [(value is None, value or "") for value in key])
    partitions, features = [model.partitions[key] for key in keys], model.expand_features()
    component_lists = [_describe_components(model, partition) for partition in partitions]
    components = [record for records in component_lists for record in records]
    component_counts = np.array(list(map(len, component_lists)))

    # For each row of the table: its indices among all components, the coordinates and the partitions.
    row_components, row_coordinates = np.divmod(np.arange(len(components) * len(features)), len(features))
    row_partitions = np.repeat(np.arange(len(keys)), component_counts)[row_components]
    in_first_component = row_components == (component_counts.cumsum() - component_counts)[row_partitions]
    columns: dict[str, pa.Array] = {}

    is_category = np.array([feature.kind == "category" for feature in features])
    centers, remainders = (np.array([record.pop(name) for record in components]) for name in ("centre", "remainder"))
    answers = [
        by_coordinate.get(coordinate, (None, None))
        for by_coordinate in [record.pop("answers") for record in components]
        for coordinate in range(len(features))
    ]
    for name, values in {
        "centre": np.where(is_category, np.nan, centers),
        "remainder": remainders,
        "level": _format_levels(features, centers, ("category", "ordinal", "date")),
        "answers": [texts for texts, _ in answers],
        "answer_probabilities": [probabilities for _, probabilities in answers],
    }.items():
        columns[name] = _create_array(name, values)

    origin, spread, fill_values = np.full((3, len(keys), len(features)), np.nan)
    for index, scaling in enumerate(partition.scaling for partition in partitions):
        origin[index, scaling.column_indices], spread[index, scaling.column_indices] = scaling.origin, scaling.spread
        fill_values[index, scaling.column_indices] = np.nan if scaling.fill_values is None else scaling.fill_values
    for name, values in {
        "origin": origin,
        "spread": spread,
        "fill": np.where(is_category, np.nan, fill_values),
        "fill_level": _format_levels(features, fill_values, ("category",)),
    }.items():
        columns[name] = _create_array(name, values).take(row_partitions * len(features) + row_coordinates)

    def add_records(records: Sequence[_Record], indices: np.ndarray, is_first_row: np.ndarray) -> None:
        for name in {name for record in records for name in record}:
            is_null = ~is_first_row if name in (*_FIRST_ROW_COLUMNS, "feature_rules") else None
            values = _create_array(name, [record.get(name) for record in records])
            columns[name] = values.take(pa.array(indices, mask=is_null))

    add_records([_describe_model(model)], np.zeros(len(row_components), np.intp), in_first_component)
    add_records([_describe_coordinate(*item) for item in enumerate(features)], row_coordinates, in_first_component)
    add_records(components, row_components, row_coordinates == 0)
    partition_records = list(map(_describe_partition, keys, partitions, component_counts.tolist()))
    add_records(partition_records, row_partitions, in_first_component & (row_coordinates == 0))
    return {
        name: columns[name] if name in columns else pa.nulls(len(row_components), get_arrow_type(name))
        for name in MODEL_COLUMNS
    }
