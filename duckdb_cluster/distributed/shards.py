"""The input files of a fit. Each file is one shard, and is read by a DuckDB connection of its own."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.quoting import quote_identifier, quote_literal
from duckdb_cluster.runtime.execution import get_context, raise_if_cancelled

# Sums are accumulated batch by batch, so the batch size affects the last digits of a model.
_VALUES_PER_BATCH = 1 << 19


class Shard(NamedTuple):
    path: str
    row_count: int
    # SQL types by column name.
    types: dict[str, str]

    def find_type(self, name: str) -> str | None:
        """Return the type of the column of that name, in any case."""
        return next((sql_type for column, sql_type in self.types.items() if column.lower() == name.lower()), None)


@contextlib.contextmanager
def connect_for_file(path: str) -> Iterator[Any]:
    """Yield a connection. Any failure becomes a `ClusterError` that names `path`."""
    try:
        with duckdb.connect(config={"threads": get_context().threads}) as connection:
            connection.execute("SET enable_progress_bar = false").fetchall()
            yield connection
    except ClusterError as error:
        error.reason = t"{path}: {error.reason}"
        raise
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        raise ClusterError(f"{path}: {error}", value=path) from None


def find_files(patterns: Sequence[str]) -> list[str]:
    """Return the distinct matches in order. Local paths are absolute, since a worker has its own working directory."""
    paths = set()
    for pattern in patterns:
        with connect_for_file(pattern) as connection:
            matches = [path for (path,) in connection.execute(f"FROM glob({quote_literal(pattern)})").fetchall()]
            if not matches:
                hint = f"For a directory's files, write {quote_literal(os.path.join(pattern, '*.parquet'))}"
                raise ClusterError(
                    "no file matches", hint=hint if os.path.isdir(pattern) else None, parameter="files", value=pattern
                )
        paths |= {path if "://" in path else os.path.abspath(path) for path in matches}
    return sorted(paths)


def _build_file_reader(path: str, text_columns: Sequence[str] = ()) -> str:
    """Return a table expression for the file. A CSV file's `text_columns` keep their spelling.

    Types are inferred from all rows: after a sample of whole numbers, DuckDB would round a later 0.4 to 0.
    """
    # DuckDB would read the name `a[1].csv` as a pattern for `a1.csv`.
    literal = quote_literal(path if "://" in path else re.sub(r"[\[*?]", r"[\g<0>]", path))
    if re.search(r"(?i)\.[ct]sv(\.gz|\.zst)?$", path):
        types = ", ".join(f"{quote_literal(name)}: 'VARCHAR'" for name in text_columns)
        return f"read_csv({literal}, sample_size = -1{f', types = {{{types}}}' if types else ''})"
    if re.search(r"(?i)\.(json|jsonl|ndjson)(\.gz|\.zst)?$", path):
        return f"read_json({literal}, sample_size = -1)"
    return literal


def describe_shard(path: str, _: None) -> Shard:
    with connect_for_file(path) as connection:
        relation = connection.sql(f"FROM {_build_file_reader(path)}")
        types = dict(zip(relation.columns, map(str, relation.types)))
        return Shard(path, relation.count("*").fetchall()[0][0], types)


def compute_union_types(shards: Sequence[Shard]) -> dict[str, str]:
    """Return every column of any shard, with the type that UNION ALL BY NAME gives it."""
    selects = [
        "SELECT " + ", ".join(f"NULL::{sql_type} AS {quote_identifier(name)}" for name, sql_type in schema)
        for schema in dict.fromkeys(tuple(shard.types.items()) for shard in shards)
    ]
    with connect_for_file("the files' columns") as connection:
        columns = connection.execute(f"DESCRIBE {' UNION ALL BY NAME '.join(selects)}").fetchall()
    return {name: sql_type for name, sql_type, *_ in columns}


def read_batches(
    connection: Any, shard: Shard, types: Mapping[str, str], values_per_row: int, *, with_hashes: bool = False
) -> Iterator[pa.StructArray]:
    """Yield the columns in these types, NULL where the shard lacks one. `with_hashes` appends each row's hash."""
    columns = [
        f"{quote_identifier(name) if shard.find_type(name) else 'NULL'}::{sql_type} AS {quote_identifier(name)}"
        for name, sql_type in types.items()
    ]
    text_names = {name.lower() for name, sql_type in types.items() if sql_type == "VARCHAR"}
    reader = _build_file_reader(shard.path, [name for name in shard.types if name.lower() in text_names])
    query = f"SELECT {', '.join(columns)} FROM {reader}"
    if with_hashes:
        query = f"SELECT *, hash(*COLUMNS(*)) AS __cluster_hash FROM ({query})"
    row_count = 0
    for batch in connection.sql(query).to_arrow_reader(max(_VALUES_PER_BATCH // values_per_row, 2048)):
        raise_if_cancelled()
        row_count += len(batch)
        yield batch.to_struct_array()
    if row_count != shard.row_count:
        raise ClusterError(
            f"it had {shard.row_count:,} rows and now has {row_count:,}",
            hint="Fit on files that do not change",
            parameter="files",
            value=shard.path,
        )
