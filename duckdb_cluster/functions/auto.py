"""cluster_auto, cluster_candidates and cluster_model(method := 'auto')."""

import dataclasses

import pyarrow as pa

from duckdb_cluster.distances.metrics import EUCLIDEAN, METRICS, get_metric
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.functions.candidate_ranking import choose_candidate, score_candidates
from duckdb_cluster.functions.candidates import Candidate
from duckdb_cluster.functions.fit import ColumnPart, assemble_result, fit_partition_rows
from duckdb_cluster.functions.fitting import ResultColumns, concatenate_columns, rows_to_columns
from duckdb_cluster.methods.auto import AUTO, AutoMethod
from duckdb_cluster.preprocessing.feature_table import FeatureTable, read_features
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.partitions import validate_returned_partitions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData, map_fits
from duckdb_cluster.preprocessing.source import Source

# The numeric columns of cluster_candidates, which are fields of `ScoredCandidate`.
SCORE_COLUMNS = ("score", "silhouette", "separation", "stability", "smallest_share")


def _read_auto_features(source: Source, auto: AutoMethod, options: PreprocessingOptions) -> FeatureTable | None:
    """Read the features under Euclidean distance, or under Gower distance where that error's hint would be Gower."""
    if auto.metric:
        return read_features(source, options, get_metric(auto.metric, auto.p))
    try:
        return read_features(source, options, EUCLIDEAN)
    except ClusterError as error:
        # After the selection, the source's values have been released.
        if Argument("metric", "gower") not in error.suggested_arguments or source.is_released:
            raise
    return read_features(source, options, METRICS["gower"])


def _format_arguments(candidate: Candidate) -> str:
    """Return the named arguments that differ from their defaults, each after a comma."""
    arguments: dict[str, object] = {}
    for item in candidate.method, candidate.options:
        parameters = item.get_parameters()
        arguments |= {name: value for name, value in item.get_arguments().items() if value != parameters[name].default}
    if by_column := candidate.options.missing_values_by_column:
        arguments["missing_values"] = by_column
    if candidate.method.k:
        arguments = {"k": candidate.method.k} | arguments
    return "".join(f", {Argument(name, value)}" for name, value in arguments.items())


def fit_auto_clusters(
    source: Source, method: AutoMethod, options: PreprocessingOptions, silhouette: str
) -> ResultColumns:
    if (table := _read_auto_features(source, method, options)) is None:
        return {}

    def fit_rows(preprocessed: PreprocessedData, partition: int) -> list[ColumnPart]:
        best = choose_candidate(table, preprocessed, method, options)
        if best.options != options or best.method.get_metric() != table.metric:
            preprocessed = best.preprocess(table, table.partitions[partition])
        return list(fit_partition_rows(preprocessed, best.method, silhouette, bool(options.partition_by)))

    return assemble_result(map_fits(fit_rows, table, options), table, source.row_count, {})


def list_candidates(source: Source, method: AutoMethod, options: PreprocessingOptions) -> ResultColumns:
    validate_returned_partitions(source, options)
    if (table := _read_auto_features(source, method, options)) is None:
        return {}

    def list_partition(preprocessed: PreprocessedData, partition: int) -> ResultColumns:
        return rows_to_columns(
            [
                {
                    "partition_row": table.partitions[partition][0],
                    "method": scored.candidate.method.name,
                    "k": scored.k,
                    **{name: float(getattr(scored, name)) for name in SCORE_COLUMNS},
                    "structure": scored.structure,
                    "is_best": index == 0,
                    "sql": _format_arguments(scored.candidate),  # the template adds the function and the source
                }
                for index, scored in enumerate(score_candidates(table, preprocessed, method, options))
            ]
        )

    columns = concatenate_columns(map_fits(list_partition, table, options))
    return columns | {name: pa.array(columns[name].tolist()) for name in ("method", "structure", "sql")}


def choose_model_method(
    source: Source, auto: AutoMethod, options: PreprocessingOptions
) -> tuple[FeatureTable, Candidate] | None:
    """Return the best candidate and the features under its metric, or None for an empty source."""
    if options.partition_by:
        raise ClusterError(
            t"a model has one method, and {Argument('method', AUTO)} would choose one for each group of partition_by",
            hint="Name a method, such as one that cluster_candidates lists",
            parameter="partition_by",
        )
    if (table := _read_auto_features(source, auto, options)) is None:
        return None
    (best,) = map_fits(lambda data, _: choose_candidate(table, data, auto, options), table, options)
    assert best is not None
    return dataclasses.replace(table, metric=best.method.get_metric()), best
