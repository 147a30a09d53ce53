"""The names of a report's clusters: those of cluster_names, with question texts and without withheld features."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from duckdb_cluster.abbreviation import abbreviate_labels
from duckdb_cluster.methods.base import MAX_EXEMPLARS
from duckdb_cluster.models.naming import ClusterCenters, generate_names
from duckdb_cluster.preprocessing.features import Feature
from duckdb_cluster.report.fit import LabeledSource, fetch_model
from duckdb_cluster.report.privacy import DisclosurePolicy
from duckdb_cluster.report.variables import Variable, standardize_medoid
from duckdb_cluster.report.workspace import Row, Workspace, build_call

_MAX_LEVEL_LENGTH = 40


def _can_profile_replace_model(labeled: LabeledSource, profile: Iterable[Row], clustered_count: int) -> bool:
    """Return whether the model's centers are the profile's means or medoids, in the profile's standard deviations."""
    method, options = labeled.request.method, labeled.request.preprocessing
    value_counts = Counter[str]()
    for row in profile:
        value_counts[row["variable"]] += row["rows"]
    return (
        method.name in ("kmedoids", "kmeans", "ward")
        and method.get_metric().is_homogeneous
        and options.resolve_scale(method.get_metric()) == "zscore"
        and not (options.transform or options.row_scale or options.column_weights)
        and all(
            kind == "number" and value_counts[name] == clustered_count for name, kind in labeled.feature_kinds.items()
        )
    )


def add_fitted_model(
    workspace: Workspace, source_table: str, labeled: LabeledSource, profile: Iterable[Row], clustered_count: int
) -> LabeledSource:
    """Return `labeled` with the model of its fit, unless the names do not need it, or it is too large or impossible."""
    method, partitions = labeled.request.method, labeled.partitions
    if (
        _can_profile_replace_model(labeled, profile, clustered_count)
        or ((method.is_hierarchical or method.has_noise) and max(partitions.row_counts) > MAX_EXEMPLARS)
        or not partitions.has_storable_keys()
    ):
        return labeled
    call = build_call("cluster_model", source_table, labeled.arguments | {"method": method.name})
    return labeled.with_model(fetch_model(workspace, f"({call})"))


def _read_profile_centers(clusters: Sequence[Row], variables: Sequence[Variable], uses_medoids: bool) -> ClusterCenters:
    """Return the means or medoids of the numbers, and the modes of the categories."""
    indices = {row["cluster"]: index for index, row in enumerate(clusters)}
    features, (values, points) = [], np.full((2, len(clusters), len(variables)), np.nan)
    for column, variable in enumerate(variables):
        levels = tuple(dict.fromkeys(row["level"] for row in variable.rows)) if variable.is_categorical else ()
        kind = "category" if levels else "number" if variable.feature_kind == "category" else variable.feature_kind
        features.append(Feature(variable.name, str(kind), levels))
        for row in sorted(variable.rows, key=lambda row: round(row["level_share"] or 0, 9)):  # the mode is last
            cell = indices[row["cluster"]], column
            if levels and row["level_share"]:
                values[cell] = points[cell] = levels.index(row["level"])
            elif not levels and uses_medoids:
                values[cell], points[cell] = row["medoid"], standardize_medoid(row)
            elif not levels:
                values[cell], points[cell] = row["mean"], row["standardized_mean"]
    return ClusterCenters(
        features, values, points, np.array([row["share"] or 0 for row in clusters]), np.array(list(indices))
    )


def name_clusters(
    labeled: LabeledSource,
    partition_index: int,
    clusters: Sequence[Row],
    variables: Sequence[Variable],
    labels: Mapping[str, str],
    policy: DisclosurePolicy,
) -> dict[int, str]:
    """`clusters` are a partition's rows of cluster_summary, and `labels` the columns' short question texts."""
    public_labels = {name.lower(): labels.get(name) for name in policy.public_columns}

    def format_feature(feature: Feature) -> Feature | None:
        if feature.name.lower() not in public_labels:
            return None
        label = f"“{text}”" if (text := public_labels[feature.name.lower()]) else feature.name
        return dataclasses.replace(
            feature, name=label, levels=tuple(abbreviate_labels(list(feature.levels), _MAX_LEVEL_LENGTH))
        )

    if labeled.model and (partition := labeled.partition_models.get(partition_index)):
        return generate_names(
            ClusterCenters.from_model(labeled.model, partition), partition.cluster_names, format_feature
        )
    stored = {
        row["cluster"]: name
        for row in clusters
        if (name := labeled.label_names.get(row["cluster"]))
        and policy.allows_key(str(labeled.request.label_column), row["size"])
    }
    uses_medoids = labeled.request.is_fit and labeled.request.method.name == "kmedoids"
    centers = _read_profile_centers(clusters, [variable for variable in variables if variable.is_used], uses_medoids)
    return generate_names(centers, stored, format_feature)
