"""Selects the method and k, and clusters the source."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from duckdb_cluster.errors import ClusterError, find_closest_name
from duckdb_cluster.models.deserialization import deserialize_model
from duckdb_cluster.models.model import ClusterModel, PartitionModel
from duckdb_cluster.quoting import quote_identifier, quote_literal
from duckdb_cluster.report.partitions import PARTITION_INDEX, Partitions
from duckdb_cluster.report.request import ReportRequest, parse_request, validate_cluster_count
from duckdb_cluster.report.workspace import Row, Workspace, build_call

type ProgressCallback = Callable[[str], None]

# A smaller cluster is reported as outliers, and its k is selected only if every k has such a cluster.
MIN_CLUSTER_SHARE = 0.01


@dataclass(frozen=True)
class LabeledSource:
    """A source and its cluster labels."""

    # The result columns, then the source's.
    table: str
    # Maps each source column to its name in `table`, which has a suffix if it collides with a result column.
    table_names: Mapping[str, str]
    # With the method and the arguments of cluster_auto's choice, or of the stored model.
    request: ReportRequest
    # The kind of each source column that the fit used.
    feature_kinds: Mapping[str, str]
    weight_column: str | None
    partitions: Partitions
    # The rows of cluster_sweep, by partition index.
    sweeps: Mapping[int, list[Row]] = field(default_factory=dict)
    # The selected k of a sweep.
    selected_k: int | None = None
    # The rows of cluster_candidates, the selected one first.
    candidates: Sequence[Row] = ()
    # The model that made the labels, if there is one, and its parts by partition index.
    model: ClusterModel | None = None
    partition_models: Mapping[int, PartitionModel] = field(default_factory=dict)
    # The names from a label column, by cluster.
    label_names: Mapping[int, str | None] = field(default_factory=dict)

    @property
    def arguments(self) -> dict[str, Any]:
        return {**self.request.arguments, **({"k": self.selected_k} if self.selected_k else {})}

    def with_model(self, model: ClusterModel) -> LabeledSource:
        return dataclasses.replace(self, model=model, partition_models=self.partitions.match_model(model))

    def get_source_name(self, name: str) -> str:
        """Functions report a renamed column under either name, depending on the result column that it collided with."""
        return next((source for source, renamed in self.table_names.items() if renamed == name), name)

    def select_partition(self, workspace: Workspace, index: int) -> LabeledSource:
        """Return one partition's rows. Its calls keep `partition_by`, so their results end with the key columns."""
        if self.partitions.count == 1:
            return self
        query = f"SELECT * EXCLUDE ({PARTITION_INDEX}) FROM {self.indexed_rows} WHERE {PARTITION_INDEX} = {index}"
        return dataclasses.replace(self, table=workspace.store_query(query))

    def quote_column(self, name: str) -> str:
        """Return a source column's identifier in `table`."""
        return quote_identifier(self.table_names[name])

    @property
    def key_columns(self) -> list[str]:
        return [self.table_names[name] for name in self.partitions.columns]

    @property
    def indexed_rows(self) -> str:
        """A subquery for `table` with each row's partition index."""
        return f"({self.partitions.add_index(self.table, self.key_columns)})"

    @property
    def weight_expression(self) -> str:
        return (
            f"coalesce(TRY_CAST({self.quote_column(self.weight_column)} AS DOUBLE), 0)" if self.weight_column else "1"
        )

    def build_call(self, function: str, table: str | None = None, **overrides: Any) -> str:
        """Return a call on `table` with the fit's arguments and features. Columns are named as in the source."""
        # Explicit columns keep their order, which haversine depends on.
        columns = self.arguments.get("columns") or list(self.feature_kinds)
        arguments = {**self.arguments, "columns": columns, "exclude": None, "noise": 0, **overrides}
        table_names = {name.lower(): table_name for name, table_name in self.table_names.items()}
        for parameter in "columns", "basis", "partition_by", "ordinal", "weight", "nominal", "continuous":
            if isinstance(value := arguments.get(parameter), str):
                arguments[parameter] = table_names.get(value.lower(), value)
            elif value:
                arguments[parameter] = [table_names.get(name.lower(), name) for name in value]
        return build_call(function, table or self.table, arguments)

    def build_description_call(self, function: str, columns: Sequence[str], **arguments: Any) -> str:
        """Return a call that reads `columns` in the source's units, for a table with one partition."""
        omitted = dict.fromkeys(("transform", "row_scale", "column_weights", "partition_by", "metric", "p"))
        return self.build_call(function, None, columns=columns, **omitted, **arguments)


def resolve_columns(names: Iterable[str], source_columns: Sequence[str], parameter: str) -> list[str]:
    """Return the source columns that `names` match without regard to case, in source order."""
    known_names = {name.lower() for name in source_columns}
    for name in names:
        if name.lower() not in known_names:
            raise ClusterError(
                f"{parameter} names {quote_literal(name)}, which is not a column",
                hint=f"Did you mean {quote_literal(find_closest_name(name, source_columns))}?",
                parameter=parameter,
                column=name,
            )
    lowercase_names = {name.lower() for name in names}
    return [name for name in source_columns if name.lower() in lowercase_names]


def fetch_model(workspace: Workspace, table: str) -> ClusterModel:
    rows = workspace.connection.sql(f"FROM {table}").to_arrow_table()
    return deserialize_model(rows.to_struct_array().combine_chunks())


def fetch_feature_kinds(workspace: Workspace, table: str, arguments: Mapping[str, Any]) -> dict[str, str]:
    features = workspace.fetch_rows(build_call("cluster_features", table, arguments))
    return {row["column_name"]: row["kind"] for row in features if row["used"]}


def create_partitions(workspace: Workspace, source_table: str, request: ReportRequest) -> Partitions:
    source_columns = list(workspace.get_column_types(source_table))
    key_columns = resolve_columns(request.preprocessing.partition_by or (), source_columns, "partition_by")
    return Partitions(workspace, source_table, key_columns)


def create_labeled_source(
    workspace: Workspace,
    table: str,
    source_columns: Sequence[str],
    request: ReportRequest,
    feature_kinds: Mapping[str, str],
    partitions: Partitions,
) -> LabeledSource:
    """`table` has a fit's result columns, then `source_columns`."""
    validate_cluster_count(workspace.fetch_value(f"SELECT count(DISTINCT nullif(cluster, 0)) FROM {table}"))
    table_names = dict(zip(source_columns, list(workspace.get_column_types(table))[-len(source_columns) :]))
    weight = request.preprocessing.weight
    weight_column = resolve_columns([weight], source_columns, "weight")[0] if weight else None
    return LabeledSource(table, table_names, request, feature_kinds, weight_column, partitions)


def _choose_method(workspace: Workspace, source_table: str, request: ReportRequest) -> tuple[ReportRequest, list[Row]]:
    """Return the request for the best candidate up to `max_k`, and the candidates from that one on."""
    rows = workspace.fetch_rows(build_call("cluster_candidates", source_table, request.arguments))
    candidates = [row for row in rows if row["k"] <= request.arguments.get("k", request.max_k)] or rows
    for row in candidates:
        # The named arguments of the candidate's call are also valid as those of struct_pack.
        argument_list = row.pop("sql").removeprefix(f"FROM {row['method']}('{source_table}'")
        row["arguments"] = workspace.fetch_value(f"SELECT struct_pack(method := '{row['method']}'{argument_list}")
    arguments = candidates[0]["arguments"] | {"silhouette": request.arguments.get("silhouette")}
    return parse_request(arguments, request.max_k, request.hide, request.show), candidates


def fit_source(
    workspace: Workspace, source_table: str, request: ReportRequest, progress: ProgressCallback
) -> LabeledSource:
    partitions = create_partitions(workspace, source_table, request)
    candidates: list[Row] = []
    if request.is_auto:
        progress("Comparing methods and numbers of clusters")
        request, candidates = _choose_method(workspace, source_table, request)
    arguments = dict(request.arguments)
    feature_kinds = fetch_feature_kinds(workspace, source_table, arguments)

    sweeps: Mapping[int, list[Row]] = {}
    if request.has_k_parameter and not candidates:
        # BIC is defined for one cluster, unlike the silhouette.
        min_k, max_k = 1 if request.has_bic else 2, max(request.max_k, arguments.get("k", 0))
        progress(f"Trying k from {min_k} to {max_k}")
        sweep_arguments = arguments | {"k": list(range(min_k, int(max_k) + 1))}
        sweeps = partitions.fetch_result(build_call("cluster_sweep", source_table, sweep_arguments))
        if request.selects_k and sweeps:
            arguments["k"] = _select_k(sweeps, partitions.row_counts, request.has_bic)

    progress("Clustering" + (f" with k = {arguments['k']}" if "k" in arguments else ""))
    table = workspace.store_query(build_call(request.method.name, source_table, arguments))
    source_columns = list(workspace.get_column_types(source_table))
    labeled = create_labeled_source(workspace, table, source_columns, request, feature_kinds, partitions)
    return dataclasses.replace(labeled, sweeps=sweeps, selected_k=arguments.get("k"), candidates=candidates)


def _select_k(sweeps: Mapping[int, list[Row]], row_counts: Sequence[int], has_bic: bool) -> int:
    """Return the partitions' `is_best` k if they agree, and else the k with the best total BIC or silhouette."""
    best_counts = {row["k"] for rows in sweeps.values() for row in rows if row["is_best"]}
    if len(best_counts) == 1:
        return best_counts.pop()
    scores: dict[int, float] = defaultdict(float)
    counts_with_outliers = set()
    for partition_index, rows in sweeps.items():
        for row in rows:
            scores[row["k"]] += -(row["bic"] or 0) if has_bic else row["silhouette"] or 0
            if not has_bic and row["smallest_cluster"] < MIN_CLUSTER_SHARE * row_counts[partition_index]:
                counts_with_outliers.add(row["k"])
    return max(scores, key=lambda k: (k not in counts_with_outliers, round(scores[k], 12), -k))
