"""The partitions of `partition_by`, and query results grouped by them."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.models.model import ClusterModel, PartitionModel
from duckdb_cluster.models.partition_keys import PartitionIndex, encode_partition_keys
from duckdb_cluster.models.value_matching import encode_as_texts, get_value_kind
from duckdb_cluster.quoting import quote_identifier
from duckdb_cluster.report.request import MAX_PARTITIONS
from duckdb_cluster.report.workspace import Row, Workspace

# The column that `Partitions.add_index` appends.
PARTITION_INDEX = "__partition_index"


class Partitions:
    """Numbers the partitions from 0 in the order of their keys. Without key columns there is one partition."""

    def __init__(self, workspace: Workspace, source_table: str, columns: Sequence[str]) -> None:
        self._workspace, self.columns = workspace, columns
        keys = [f"key_{index}" for index in range(len(columns))]
        select_list = [f"{quote_identifier(name)} AS {key}" for name, key in zip(columns, keys)]
        order = "ORDER BY " + ", ".join(f"{key} ASC NULLS LAST" for key in keys) if keys else ""
        self._table = workspace.store_query(f"""
            SELECT *, row_number() OVER ({order}) - 1 AS partition_index
            FROM (SELECT {", ".join([*select_list, "count(*) AS row_count"])} FROM {source_table} GROUP BY ALL)""")
        self.count: int = workspace.fetch_value(f"SELECT count(*) FROM {self._table} WHERE row_count > 0")
        if not self.count:
            raise ClusterError("the source has no rows", parameter="source")
        if self.count > MAX_PARTITIONS:
            raise ClusterError(
                f"a report shows at most {MAX_PARTITIONS} partitions, and partition_by makes {self.count:,}",
                hint="Filter the source, or use the SQL functions",
                parameter="partition_by",
                value=list(columns),
            )
        key_texts = ", ".join(f"{key}::VARCHAR" for key in keys)
        rows = workspace.fetch_rows(
            f"SELECT [{key_texts}]::VARCHAR[] AS key, row_count FROM {self._table} ORDER BY partition_index ASC"
        )
        self.keys: list[list[str | None]] = [row["key"] for row in rows]
        self.row_counts: list[int] = [row["row_count"] for row in rows]

    def _fetch_key_columns(self, names: Sequence[str]) -> list[pa.Array]:
        table = self._workspace.connection.sql(f"FROM {self._table} ORDER BY partition_index ASC").to_arrow_table()
        columns = {name.lower(): column.combine_chunks() for name, column in zip(self.columns, table.columns)}
        return [columns[name.lower()] for name in names]

    def has_storable_keys(self) -> bool:
        """Return whether a model can be partitioned by columns of these types."""
        try:
            for name, column in zip(self.columns, self._fetch_key_columns(self.columns)):
                encode_as_texts(name, column)
        except ClusterError:
            return False
        return True

    def match_model(self, model: ClusterModel) -> dict[int, PartitionModel]:
        """Return the model's part for each partition index, as cluster_predict finds it."""
        if not (names := model.options.partition_by):
            return {0: model.partitions[()]}
        columns = self._fetch_key_columns(names)
        (key_indices, keys), index = encode_partition_keys(names, columns), PartitionIndex(model)
        kinds = [get_value_kind(column.type) for column in columns]
        model_keys = [index.find_key(keys[key_index], kinds) for key_index in key_indices]
        return {position: model.partitions[key] for position, key in enumerate(model_keys) if key is not None}

    def add_index(self, table: str, key_columns: Sequence[str], select_list: str = "t.*") -> str:
        """Return a query for `table`, aliased as t, with PARTITION_INDEX. The join respects collations."""
        conditions = [
            f"t.{quote_identifier(name)} IS NOT DISTINCT FROM p.key_{index}" for index, name in enumerate(key_columns)
        ]
        return f"""SELECT {select_list}, p.partition_index AS {PARTITION_INDEX}
            FROM {table} t JOIN {self._table} p ON {" AND ".join(conditions) or "true"}"""

    def fetch_groups(self, query: str) -> dict[int, list[Row]]:
        """Group the rows of a query by its PARTITION_INDEX column."""
        groups = defaultdict(list)
        for row in self._workspace.fetch_rows(query):
            groups[row.pop(PARTITION_INDEX)].append(row)
        return groups

    def build_result_query(self, call: str, key_start: int | None = None) -> str:
        """Run a function, and return a query for the columns before its key columns, with PARTITION_INDEX.

        `key_start` is the index of the first key column; by default the key columns are the last.
        """
        table = self._workspace.store_query(call)
        names = list(self._workspace.get_column_types(table))
        key_start = len(names) - len(self.columns) if key_start is None else key_start
        select_list = ", ".join(f"t.{quote_identifier(name)}" for name in names[:key_start])
        key_columns = names[key_start : key_start + len(self.columns)]
        return f"{self.add_index(table, key_columns, select_list)} ORDER BY t.rowid ASC"

    def fetch_result(self, call: str, key_start: int | None = None) -> dict[int, list[Row]]:
        return self.fetch_groups(self.build_result_query(call, key_start))
