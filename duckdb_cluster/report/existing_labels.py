"""Labels a source by a stored model or by one of its own columns, without a fit."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.models.model import ClusterModel
from duckdb_cluster.preprocessing.features import get_type_family
from duckdb_cluster.preprocessing.options import PREPROCESSING_PARAMETERS, PreprocessingOptions
from duckdb_cluster.preprocessing.result_columns import identify_result_columns
from duckdb_cluster.quoting import quote_identifier, quote_literal
from duckdb_cluster.report.files import is_file
from duckdb_cluster.report.fit import (
    LabeledSource,
    create_labeled_source,
    create_partitions,
    fetch_feature_kinds,
    fetch_model,
    resolve_columns,
)
from duckdb_cluster.report.request import MAX_REPORT_CLUSTERS, ReportRequest
from duckdb_cluster.report.workspace import Workspace


def _get_model_arguments(model: ClusterModel, source_columns: Sequence[str]) -> dict[str, Any]:
    """Return the arguments that read a source as `model` does. Its weight applies if the source has that column."""
    options, metric = model.options, model.method.get_metric()
    arguments = {name: getattr(options, name) for name in PREPROCESSING_PARAMETERS}
    if (options.weight or "").lower() not in map(str.lower, source_columns):
        arguments["weight"] = None
    arguments |= {
        "columns": [feature.name for feature in model.features],
        "exclude": None,
        "missing_values": options.missing_values_by_column or options.missing_values,
        "metric": metric.name,
        "p": model.method.p,
    }
    return {name: value for name, value in arguments.items() if value is not None}


def _add_silhouettes(workspace: Workspace, labeled: LabeledSource) -> LabeledSource:
    """Return `labeled` with values in its column `silhouette`."""
    table = workspace.store_query(labeled.build_call("cluster_silhouette", metric=labeled.request.method.metric))
    names = list(workspace.get_column_types(labeled.table))
    columns = [quote_identifier(name) for name in workspace.get_column_types(table)][-len(names) :]
    columns[names.index("silhouette")] = "silhouette"
    select_list = ", ".join(f"{column} AS {quote_identifier(name)}" for column, name in zip(columns, names))
    return dataclasses.replace(labeled, table=workspace.store_query(f"SELECT {select_list} FROM {table}"))


def _store_result(workspace: Workspace, table: str, cluster: str, distance: str, columns: Mapping[str, str]) -> str:
    """Store `table` in the layout of a fit's result. `columns` maps each source column to its name in `table`."""
    select_list = ", ".join(f"t.{quote_identifier(old)} AS {quote_identifier(new)}" for new, old in columns.items())
    return workspace.store_query(f"""
        SELECT ({cluster})::INTEGER AS cluster, false AS is_medoid, {distance}::DOUBLE AS distance,
            NULL::DOUBLE AS silhouette, {select_list}
        FROM {table} t""")


def apply_model(workspace: Workspace, source_table: str, request: ReportRequest) -> LabeledSource:
    name, source_columns = quote_literal(request.model), list(workspace.get_column_types(source_table))
    model_table = workspace.store_query(f"FROM {name}" if is_file(str(request.model)) else f"FROM query_table({name})")
    model = fetch_model(workspace, model_table)
    arguments = _get_model_arguments(model, source_columns) | dict(request.arguments)
    request = dataclasses.replace(
        request, arguments=arguments, method=model.method, preprocessing=PreprocessingOptions.from_arguments(arguments)
    )
    partitions = create_partitions(workspace, source_table, request)
    predictions = workspace.store_query(f"FROM cluster_predict('{source_table}', '{model_table}')")
    columns = dict(zip(source_columns, list(workspace.get_column_types(predictions))[-len(source_columns) :]))
    table = _store_result(workspace, predictions, "t.cluster", "t.distance", columns)
    kinds = {feature.name.lower(): feature.kind for feature in model.features}
    feature_kinds = {name: kinds[name.lower()] for name in resolve_columns(kinds, source_columns, "model")}
    labeled = create_labeled_source(workspace, table, source_columns, request, feature_kinds, partitions)
    return _add_silhouettes(workspace, labeled.with_model(model))


def _list_labels(workspace: Workspace, table: str, label_column: str) -> list[str]:
    """Return the distinct labels as text, in the order of their values. Blank text is no label."""
    label = quote_identifier(label_column)
    rows = workspace.fetch_rows(f"""
        SELECT min({label}::VARCHAR) AS text FROM {table} WHERE trim({label}::VARCHAR) <> ''
        GROUP BY {label} ORDER BY {table}.{label} ASC LIMIT {MAX_REPORT_CLUSTERS + 2}""")
    if not 0 < len(rows) <= MAX_REPORT_CLUSTERS + 1:
        raise ClusterError(
            f"{quote_literal(label_column)} must have 1 to {MAX_REPORT_CLUSTERS} different labels",
            hint=t"Name the column of segments in {Argument('label_column')}",
            parameter="label_column",
            column=label_column,
        )
    return [row["text"] for row in rows]


def read_labels(
    workspace: Workspace, source_table: str, request: ReportRequest, value_labels: Mapping[str, Mapping[str, str]]
) -> LabeledSource:
    """Positive integers keep their numbers. Other labels are numbered in order, and become names.

    Noise is -1 among otherwise non-negative integers, as in scikit-learn, and 0 in a density method's result.
    """
    column_types = workspace.get_column_types(source_table)
    (label_column,) = resolve_columns([str(request.label_column)], list(column_types), "label_column")
    result_names = identify_result_columns(column_types, lambda name: False).result_names
    labels = _list_labels(workspace, source_table, label_column)
    codes = {label: label.removesuffix(".0") for label in labels}
    numbers: dict[str, int] = {}
    if get_type_family(column_types[label_column]) == "number":
        is_density_result = label_column in result_names and not result_names.isdisjoint(("is_core", "outlier_score"))
        if codes[labels[0]] == ("0" if is_density_result else "-1"):
            numbers[labels.pop(0)] = 0
    keeps_numbers = all(codes[label].isdecimal() and codes[label][0] != "0" and len(label) < 9 for label in labels)
    numbers |= {label: int(codes[label]) if keeps_numbers else index for index, label in enumerate(labels, 1)}
    names = {}
    for label in labels:
        text = label if any(map(str.isalpha, label)) else f"Label {codes[label]}"
        names[numbers[label]] = value_labels.get(label_column, {}).get(codes[label], None if keeps_numbers else text)

    # A weighted fit's result has the default weight, as in the SQL functions.
    arguments = dict(request.arguments)
    dropped_columns = result_names - {label_column, arguments.get("weight")}
    if "row_weight" in result_names and arguments.setdefault("weight", "row_weight") == "row_weight":
        dropped_columns.discard("row_weight")
    arguments["exclude"] = [*(request.preprocessing.exclude or ()), label_column]
    source_columns = [name for name in column_types if name not in dropped_columns]
    request = dataclasses.replace(
        request,
        arguments=arguments,
        preprocessing=PreprocessingOptions.from_arguments(arguments),
        label_column=label_column,
    )
    if not (feature_kinds := fetch_feature_kinds(workspace, source_table, arguments)):
        raise ClusterError(
            f"no column besides {quote_literal(label_column)} has a {request.method.metric} distance",
            hint=t"Pass {Argument('metric', 'gower')} for categories",
            parameter="metric",
        )
    cases = " ".join(
        f"WHEN t.{quote_identifier(label_column)} = {quote_literal(label)} THEN {number}"
        for label, number in numbers.items()
    )
    table = _store_result(workspace, source_table, f"CASE {cases} END", "NULL", {name: name for name in source_columns})
    partitions = create_partitions(workspace, source_table, request)
    labeled = create_labeled_source(workspace, table, source_columns, request, feature_kinds, partitions)
    return _add_silhouettes(workspace, dataclasses.replace(labeled, label_names=names))
