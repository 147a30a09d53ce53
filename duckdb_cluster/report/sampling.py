"""Samples of a labeled source, for the parts of a report that need not read every row."""

import dataclasses
from typing import NamedTuple

from duckdb_cluster.quoting import quote_identifier
from duckdb_cluster.report.fit import LabeledSource
from duckdb_cluster.report.partitions import PARTITION_INDEX
from duckdb_cluster.report.workspace import Workspace

# The rows of a partition from which the map and the verdict are computed.
MAX_SAMPLE_ROWS = 5_000
# With a larger partition, rules and typing questions are learned from this many rows of each cluster.
MAX_UNSAMPLED_ROWS, MAX_TRAINING_ROWS_PER_CLUSTER = 100_000, 10_000

_TRAINING_WEIGHT = "__training_weight"


class Samples(NamedTuple):
    """Each of these is the labeled source itself if that is small enough."""

    # Its clusters have their shares of the source's rows.
    proportional: LabeledSource
    # It has all rows of a small cluster, and weights that restore the shares.
    training: LabeledSource

    def select_partition(self, workspace: Workspace, index: int, rows: LabeledSource) -> Samples:
        """`rows` is that partition of the source, which stands in where it needs no sample."""
        row_count = rows.partitions.row_counts[index]
        return Samples(
            self.proportional.select_partition(workspace, index) if row_count > MAX_SAMPLE_ROWS else rows,
            self.training.select_partition(workspace, index) if row_count > MAX_UNSAMPLED_ROWS else rows,
        )


def _draw_rows(workspace: Workspace, source: LabeledSource, labeled: LabeledSource, quota: str) -> LabeledSource:
    """Return the medoids and up to `quota` rows of each cluster of `labeled`, which is `source` or a sample of it.

    `quota` is SQL over the `size` of the cluster and the `partition_size` in `source`. The sample is systematic in the
    order of the rows' hashes, so it is independent of their order, and repeated rows keep their share.
    """
    values = [*map(labeled.quote_column, sorted(labeled.feature_kinds)), "cluster", labeled.weight_expression]
    hashed_rows = f"(SELECT *, hash({', '.join(values)}, {PARTITION_INDEX}) AS __hash FROM {labeled.indexed_rows})"
    names = ", ".join(map(quote_identifier, workspace.get_column_types(source.table)))

    def build_select_list(factor: str) -> str:
        return f"{names}, {labeled.weight_expression} * {factor} AS {_TRAINING_WEIGHT}"

    def count_rows(rows: LabeledSource, name: str) -> str:
        return f"""(SELECT {PARTITION_INDEX}, coalesce(cluster, -1) AS stratum, count(*) AS {name}
            FROM {rows.indexed_rows} GROUP BY 1, 2)"""

    table = workspace.store_query(f"""
        WITH sizes AS (
            SELECT *, sum(size) OVER (PARTITION BY {PARTITION_INDEX}) AS partition_size
            FROM {count_rows(source, "size")} JOIN {count_rows(labeled, "row_count")} USING ({PARTITION_INDEX}, stratum)
        ), draws AS (
            SELECT __hash, count(*) AS __draw_count, any_value(size / least(quota, row_count)) AS __factor
            FROM (
                SELECT *, row_number() OVER (PARTITION BY {PARTITION_INDEX}, stratum ORDER BY __hash ASC) AS position
                FROM (SELECT __hash, {PARTITION_INDEX}, coalesce(cluster, -1) AS stratum FROM {hashed_rows})
            ) JOIN (SELECT *, ceil({quota})::BIGINT AS quota FROM sizes) USING ({PARTITION_INDEX}, stratum)
            WHERE position * quota % row_count < quota GROUP BY __hash
        )
        SELECT {build_select_list("__factor")} FROM {hashed_rows} JOIN draws USING (__hash)
        WHERE is_medoid IS NOT TRUE QUALIFY row_number() OVER (PARTITION BY __hash) <= __draw_count
        UNION ALL SELECT {build_select_list("1")} FROM {labeled.table} WHERE is_medoid""")

    # A function refuses a feature without values, so a sparse one contributes a row.
    columns = list(map(labeled.quote_column, labeled.feature_kinds))
    counts = workspace.fetch_value(f"SELECT [{', '.join(f'count({column})' for column in columns)}] FROM {table}")
    for column in (column for column, count in zip(columns, counts) if not count):
        workspace.fetch_rows(f"""
            INSERT INTO {table} SELECT {build_select_list("1")} FROM {hashed_rows}
            WHERE {column} IS NOT NULL AND NOT EXISTS (FROM {table} WHERE {column} IS NOT NULL)
            ORDER BY __hash ASC LIMIT 1""")
    return dataclasses.replace(labeled, table=table)


def draw_samples(workspace: Workspace, labeled: LabeledSource) -> Samples:
    if (row_count := max(labeled.partitions.row_counts)) <= MAX_SAMPLE_ROWS:
        return Samples(labeled, labeled)
    training = rows = labeled
    if row_count > MAX_UNSAMPLED_ROWS:
        rows = _draw_rows(workspace, labeled, labeled, str(MAX_TRAINING_ROWS_PER_CLUSTER))
        request = dataclasses.replace(
            labeled.request, arguments={**labeled.request.arguments, "weight": _TRAINING_WEIGHT}
        )
        training = dataclasses.replace(rows, request=request)
    return Samples(_draw_rows(workspace, labeled, rows, f"size * {MAX_SAMPLE_ROWS} / partition_size"), training)
