"""The argument `model` of the functions that read a labeled table: it stands for the arguments of that model's fit."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from duckdb_cluster.distances.metrics import get_metric
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.models.column_matching import FeatureColumnReader, find_model_columns
from duckdb_cluster.models.model import ClusterModel
from duckdb_cluster.models.partition_keys import PartitionIndex, SourcePartitions
from duckdb_cluster.parameters import Parameter, TableName
from duckdb_cluster.preprocessing.feature_table import FeatureTable, read_feature_table
from duckdb_cluster.preprocessing.options import PREPROCESSING_PARAMETERS, PreprocessingOptions
from duckdb_cluster.preprocessing.source import Source

MODEL = Parameter(
    TableName(required_column="format_version"),
    None,
    "A model table, whose columns, metric, scaling and weight apply. Other arguments override them.",
)
# Arguments that leave the distance between two rows as it is.
_ROW_PARAMETERS = ("weight", "partition_by")
# Arguments that describe the model's own features, and so do not carry over to other columns.
_FEATURE_PARAMETERS = ("transform", "row_scale", "column_weights")


def _validate_partition_by(model: ClusterModel, partition_by: tuple[str, ...] | None) -> None:
    """A macro's result columns are fixed before it reads the model, so the model cannot supply these."""
    expected = model.options.partition_by or ()
    if expected and [name.lower() for name in partition_by or ()] != [name.lower() for name in expected]:
        raise ClusterError(
            "the model has separate clusters for each partition",
            hint=t"Pass {Argument('partition_by', list(expected))}",
            parameter="partition_by",
            value=partition_by,
        )


def apply_model_arguments(model: ClusterModel, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parsed `arguments`, with the model's in place of the absent ones.

    Adds the model as `source_model`, and as `fitted_model` unless an argument changes the distance, so that its scaling
    does not apply.
    """
    _validate_partition_by(model, arguments["partition_by"])
    given = {name for name, item in PREPROCESSING_PARAMETERS.items() if arguments[name] != item.default}
    metric, feature_names = model.method.get_metric(), tuple(feature.name for feature in model.features)
    inherited = {name: getattr(model.options, name) for name in PREPROCESSING_PARAMETERS.keys() - {"exclude"}}
    inherited["columns"] = feature_names
    if "basis" in arguments:  # cluster_crosstab describes all columns, and tests those that the model does not read
        inherited |= {"columns": None, "basis": feature_names if arguments["basis"] is None else arguments["basis"]}
    if given & {"columns", "exclude"}:
        given.update(_FEATURE_PARAMETERS)
    if arguments["metric"] in (None, metric.name):
        inherited |= {"metric": metric.name, "p": arguments["p"] or metric.p}
    is_same_distance = given.issubset(_ROW_PARAMETERS) and "metric" in inherited and inherited["p"] == metric.p
    inherited = {name: value for name, value in inherited.items() if name not in given}
    return {**arguments, **inherited, "source_model": model, "fitted_model": model if is_same_distance else None}


def read_model_features(source: Source, options: PreprocessingOptions, model: ClusterModel) -> FeatureTable:
    """Read a source that has rows as the model does, with the model's scaling of each partition that it has."""
    features, columns = {}, find_model_columns(source, [feature.name for feature in model.features])
    for feature, column in zip(model.features, columns):
        values = FeatureColumnReader(feature, column).convert(source.get_values(column))
        if feature.kind == "category":  # the model's levels keep their codes, to which its fill values refer
            levels = dict.fromkeys((*feature.levels, *feature.collect_levels(values)))
            feature = dataclasses.replace(feature, levels=tuple(levels))
        features[column] = feature
    partitions, index = SourcePartitions(source, model.options), PartitionIndex(model)
    # A mixture fits incomplete rows, but they have no distance.
    metric = get_metric(model.method.get_metric().name, model.method.p)
    table, kinds = read_feature_table(source, options, metric, features), [item.kind for item in partitions.columns]
    keys = {int(rows[0]): index.find_key(partitions.get_key(rows), kinds) for rows in table.partitions}
    table.scalings = {row: model.partitions[key].scaling for row, key in keys.items() if key is not None}
    return table
