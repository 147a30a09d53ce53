"""Collects the content of a report from a labeled source."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from duckdb_cluster.preprocessing.result_columns import FIT_RESULT_COLUMNS
from duckdb_cluster.quoting import quote_identifier, quote_literal
from duckdb_cluster.report.assignment import MIN_ASSIGNMENT_ROWS, find_rules, fit_typing_tool
from duckdb_cluster.report.content import PartitionContent, ReportContent
from duckdb_cluster.report.crosstab import tabulate_variables
from duckdb_cluster.report.dendrogram import Branch, layout_dendrogram
from duckdb_cluster.report.files import LoadedSource, get_source_name
from duckdb_cluster.report.fit import LabeledSource, ProgressCallback
from duckdb_cluster.report.membership import compute_answer_probabilities, compute_certainty
from duckdb_cluster.report.names import add_fitted_model, name_clusters
from duckdb_cluster.report.partitions import PARTITION_INDEX
from duckdb_cluster.report.privacy import DisclosurePolicy
from duckdb_cluster.report.prose import shorten_labels
from duckdb_cluster.report.sampling import draw_samples
from duckdb_cluster.report.variables import rank_variables
from duckdb_cluster.report.verdict import assess_clusters, is_outlier_cluster
from duckdb_cluster.report.workspace import Row, Workspace, build_call

# The table that `import_command` creates.
IMPORTED_TABLE = "survey"
MAX_MAP_POINTS = 5_000
MAX_MEDOID_COLUMNS = 150

_MAX_VALUE_LENGTH, _MAX_NAME_LABEL_LENGTH = 80, 44
# The columns of cluster_summary before the partition columns.
_SUMMARY_COLUMN_COUNT = 8


def analyze_clusters(
    workspace: Workspace,
    source: LoadedSource,
    source_name: str,
    labeled: LabeledSource,
    import_command: str | None,
    policy: DisclosurePolicy,
    progress: ProgressCallback,
) -> ReportContent:
    request, method, partitions = labeled.request, labeled.request.method, labeled.partitions
    progress("Describing the clusters")
    totals, summaries = _count_rows(labeled), _summarize_clusters(workspace, labeled)
    profiles = _profile_clusters(labeled, policy)
    if request.is_fit:
        clustered_count = sum(row["size"] for rows in summaries.values() for row in rows)
        profile_rows = itertools.chain(*profiles.values())
        labeled = add_fitted_model(workspace, source.table, labeled, profile_rows, clustered_count)
    medoid_columns = policy.public_columns[:MAX_MEDOID_COLUMNS] if request.is_fit else []
    medoids = _fetch_medoids(workspace, labeled, medoid_columns, source.value_labels)
    answer_probabilities = {}
    if request.is_fit and "probabilities" in method.result_columns:
        for partition_index, rows in compute_certainty(labeled).items():
            for cluster, row in zip(summaries[partition_index], rows, strict=True):
                cluster.update(row)
        features = [name for name in policy.public_columns if name in labeled.feature_kinds]
        answer_probabilities = compute_answer_probabilities(workspace, labeled, features, source.value_labels)

    progress("Computing the map")
    samples = draw_samples(workspace, labeled)
    map_points = _sample_map_points(workspace, samples.proportional, method.metric)
    dendrograms = {}
    if request.is_fit and method.is_hierarchical:
        progress("Building the dendrogram")
        dendrograms = _build_dendrograms(workspace, labeled)

    column_labels = _get_column_labels(list(labeled.table_names), source.question_texts)
    name_labels = shorten_labels(
        {name: column_labels[name] for name in source.question_texts if name in column_labels}, _MAX_NAME_LABEL_LENGTH
    )

    def analyze_partition(index: int) -> PartitionContent:
        rows, clusters = labeled.select_partition(workspace, index), summaries[index]
        proportional_rows, training_rows = samples.select_partition(workspace, index, rows)
        profile = policy.filter_profile(profiles.get(index, []))
        variables = rank_variables(profile, labeled.feature_kinds, source.value_labels)
        compared = variables if len(clusters) > 1 else []
        predictors = compared if sum(row["size"] for row in clusters) >= MIN_ASSIGNMENT_ROWS else []
        return PartitionContent(
            key={
                name: None if value is None else _format_value(value, "VARCHAR", source.value_labels.get(name, {}))
                for name, value in zip(partitions.columns, partitions.keys[index])
                if policy.allows_key(name, partitions.row_counts[index])
            },
            clusters=clusters,
            names=name_clusters(labeled, index, clusters, variables, name_labels, policy),
            **totals[index][0],
            verdict=assess_clusters(workspace, rows, proportional_rows, clusters),
            sweep=labeled.sweeps.get(index, []),
            variables=variables,
            crosstab=tabulate_variables(workspace, rows, compared, policy),
            rules=find_rules(workspace, rows, training_rows, predictors),
            typing_tool=fit_typing_tool(workspace, training_rows, predictors),
            answer_probabilities=answer_probabilities.get(index, {}),
            map_points=map_points[index],
            medoids=medoids.get(index, []),
            dendrogram=dendrograms.get(index, []),
        )

    progress("Testing the clusters, and finding rules and typing questions")
    contents = list(map(analyze_partition, range(partitions.count)))
    return ReportContent(
        request=request,
        source_name=source_name,
        sql=_build_sql(labeled, IMPORTED_TABLE if import_command else source_name),
        import_command=import_command,
        candidates=labeled.candidates,
        k=labeled.arguments.get("k"),
        column_labels=column_labels,
        feature_kinds=labeled.feature_kinds,
        withheld_columns=policy.withheld_columns,
        medoid_columns=medoid_columns,
        has_more_medoid_columns=len(medoid_columns) < len(policy.public_columns),
        partition_columns=list(partitions.columns),
        partitions=contents,
    )


def _build_sql(labeled: LabeledSource, table: str) -> str:
    request = labeled.request
    if request.model:
        return f"FROM cluster_predict({quote_literal(table)}, {quote_literal(get_source_name(request.model))})"
    if request.label_column:
        arguments = {**labeled.arguments, "label": request.label_column, "basis": list(labeled.feature_kinds)}
        return build_call("cluster_crosstab", table, arguments | {"columns": None, "exclude": None})
    return build_call(request.method.name, table, {"metric": request.method.metric, **labeled.arguments})


def _get_column_labels(names: Sequence[str], question_texts: Mapping[str, str]) -> dict[str, str]:
    """A question text that several columns share is followed by the column's name."""
    labels = {name: question_texts.get(name) or name for name in names}
    use_counts = Counter(labels.values())
    return {name: f"{label} ({name})" if use_counts[label] > 1 else label for name, label in labels.items()}


def _count_rows(labeled: LabeledSource) -> dict[int, list[Row]]:
    """Return one row per partition. Sums are ordered, so that their last digits are reproducible."""
    return labeled.partitions.fetch_groups(f"""
        SELECT {PARTITION_INDEX}, count(*) FILTER (cluster = 0) AS noise_count,
            coalesce(sum(weight ORDER BY weight) FILTER (cluster = 0) / nullif(sum(weight ORDER BY weight), 0), 0)
                AS noise_share,
            count(*) FILTER (cluster IS NULL) AS skipped_count,
            fsum(weight * silhouette) / nullif(fsum(weight) FILTER (silhouette IS NOT NULL), 0) AS mean_silhouette
        FROM (
            SELECT {PARTITION_INDEX}, cluster, silhouette, {labeled.weight_expression} AS weight
            FROM {labeled.indexed_rows}
        )
        GROUP BY ALL""")


def _summarize_clusters(workspace: Workspace, labeled: LabeledSource) -> dict[int, list[Row]]:
    summaries = defaultdict(list)
    # Without the other columns, which the function would copy only to return the medoids' values.
    columns = [*FIT_RESULT_COLUMNS, *map(quote_identifier, labeled.key_columns)]
    table = workspace.store_query(
        f"SELECT {', '.join(columns)}, {labeled.weight_expression} AS __weight FROM {labeled.table}"
    )
    call = build_call(
        "cluster_summary",
        table,
        {
            "partition_by": labeled.key_columns or None,
            "noise": 0,
            "weight": "__weight" if labeled.weight_column else None,
        },
    )
    for partition_index, rows in labeled.partitions.fetch_result(call, _SUMMARY_COLUMN_COUNT).items():
        clusters = [row for row in rows if row["cluster"]]  # without noise and skipped rows
        total_share = sum(row["share"] or 0 for row in clusters)
        for row in clusters:
            row["is_outlier"] = is_outlier_cluster(row, total_share)
        summaries[partition_index] = clusters
    return summaries


def _profile_clusters(labeled: LabeledSource, policy: DisclosurePolicy) -> dict[int, list[Row]]:
    if not policy.profile_columns:
        return {}
    profiles = labeled.partitions.fetch_result(labeled.build_call("cluster_profile", columns=policy.profile_columns))
    return {
        partition_index: [
            row | {"variable": labeled.get_source_name(row["variable"])} for row in rows if row["cluster"]
        ]
        for partition_index, rows in profiles.items()
    }


def _format_value(text: str, sql_type: str, value_labels: Mapping[str, str]) -> str:
    if label := value_labels.get(text.removesuffix(".0")):
        text = label
    elif sql_type in ("FLOAT", "DOUBLE"):
        value = float(text)
        return f"{value:.2f}".rstrip("0").rstrip(".") if 1e4 <= abs(value) < 1e16 else f"{value:.6g}"
    return text if len(text) <= _MAX_VALUE_LENGTH else text[:_MAX_VALUE_LENGTH] + "\N{HORIZONTAL ELLIPSIS}"


def _fetch_medoids(
    workspace: Workspace, labeled: LabeledSource, columns: Sequence[str], value_labels: Mapping[str, Mapping[str, str]]
) -> dict[int, list[list[str | None]]]:
    texts = ", ".join(f"{labeled.quote_column(name)}::VARCHAR" for name in columns)
    medoids = labeled.partitions.fetch_groups(f"""
        SELECT {PARTITION_INDEX}, [{texts}]::VARCHAR[] AS texts FROM {labeled.indexed_rows}
        WHERE is_medoid ORDER BY cluster ASC""")
    column_types = workspace.get_column_types(labeled.table)

    def format_row(row: Row) -> list[str | None]:
        return [
            text and _format_value(text, column_types[labeled.table_names[name]], value_labels.get(name, {}))
            for name, text in zip(columns, row["texts"])
        ]

    return {partition_index: list(map(format_row, rows)) for partition_index, rows in medoids.items()}


def _sample_map_points(workspace: Workspace, labeled: LabeledSource, metric: str) -> dict[int, list[Row]]:
    """Rows are numbered in the order of their hashes, so that the sample is independent of the row order."""
    key_count = len(labeled.key_columns)
    key_indices = [2 + list(workspace.get_column_types(labeled.table)).index(name) for name in labeled.key_columns]
    select_list = ["map_x", "map_y", "cluster", "coalesce(is_medoid, false) AS is_medoid"]
    select_list += [f"#{column_index + 1} AS key_{index}" for index, column_index in enumerate(key_indices)]
    points = f"(SELECT {', '.join(select_list)} {labeled.build_call('cluster_map', metric=metric)})"
    indexed_points = labeled.partitions.add_index(
        points, [f"key_{index}" for index in range(key_count)], "map_x, map_y, cluster, is_medoid"
    )
    return labeled.partitions.fetch_groups(f"""
        SELECT * EXCLUDE (sort_key) FROM (
            SELECT *, hash(row_number() OVER (ORDER BY hash(map_x, map_y, cluster, is_medoid, {PARTITION_INDEX})))
                AS sort_key
            FROM ({indexed_points}) WHERE cluster IS NOT NULL AND map_x IS NOT NULL
        )
        QUALIFY row_number() OVER (PARTITION BY {PARTITION_INDEX} ORDER BY is_medoid DESC, sort_key ASC)
            <= {MAX_MAP_POINTS // labeled.partitions.count}
        ORDER BY sort_key ASC""")


def _build_dendrograms(workspace: Workspace, labeled: LabeledSource) -> dict[int, list[Branch]]:
    merges = labeled.partitions.build_result_query(labeled.build_call("hclust_tree", key="cluster"))
    query = f"""SELECT left_node, right_node, height, size, left_key, right_key
        FROM ({merges}) WHERE {PARTITION_INDEX} = ? ORDER BY step ASC"""
    return {
        index: layout_dendrogram(workspace.connection.execute(query, [index]).fetchnumpy())
        for index in range(labeled.partitions.count)
    }
