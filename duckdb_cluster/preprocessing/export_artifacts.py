"""Rows that a spreadsheet or survey platform adds around the data, which would be clustered as observations."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.errors import ClusterError, format_values
from duckdb_cluster.preprocessing.features import Feature, expand_features, get_type_family
from duckdb_cluster.preprocessing.matrix import MatrixSummary
from duckdb_cluster.preprocessing.platforms import MAX_EXTRA_HEADER_ROWS, PlatformExport, detect_platform
from duckdb_cluster.preprocessing.source import Column, Source

_MIN_SUMMAND_COUNT = 10
_HEAD_SIZE = 64
_FOOTER_SIZE = 5


def detect_source_platform(source: Source, columns: Sequence[Column]) -> PlatformExport | None:
    """Return the survey platform's layout of `columns`, if one exported them."""

    def read_head(column: Column) -> list[object]:
        family = get_type_family(column.sql_type)
        if family in ("text", "number") and source.has_values(column):
            return list(source.get_values(column)[:MAX_EXTRA_HEADER_ROWS].to_pylist())
        return [0] * MAX_EXTRA_HEADER_ROWS  # neither empty nor a heading

    # An extra header row makes a reader take its columns for text.
    has_text = source.row_count and any(get_type_family(column.sql_type) == "text" for column in columns)
    first_rows = list(zip(*map(read_head, columns))) if has_text else []
    return detect_platform([column.source_name for column in columns], first_rows)


def create_raw_export_error(export: PlatformExport) -> ClusterError:
    rows = "row is" if export.extra_header_row_count == 1 else f"{export.extra_header_row_count} rows are"
    return ClusterError(
        f"the source is a raw {export.platform} export, whose first {rows} part of the header",
        hint="Import it with `duckdb-cluster import FILE -d DATABASE --table NAME`, "
        "or read it with duckdb_cluster.read_survey(path)",
        value=export.platform,
    )


def detect_unsplit_file(source: Source) -> ClusterError | None:
    """Where DuckDB finds no delimiter that suits every line, it reads each line as one value."""
    column = source.columns[0]
    if len(source.columns) > 1 or column.sql_type != "VARCHAR" or not source.has_values(column):
        return None
    lines = source.get_values(column)[:_HEAD_SIZE].drop_null().to_pylist()
    if 2 * sum(any(delimiter in line for delimiter in ",;\t|") for line in lines) <= len(lines):
        return None
    return ClusterError(
        f"the source has the one column {format_values([column.name])}, "
        "as when a file's lines differ in their number of fields",
        hint="Remove stray lines, or give read_csv its delim, and skip or null_padding",
        column=column.name,
    )


def detect_header_row(outliers: Mapping[str, tuple[pa.ChunkedArray, Sequence[str]]]) -> ClusterError | None:
    """`outliers` maps columns of numbers or ratings to their values, and to the other texts that occur once in them.

    A row that has a different such text in most of these columns is a header. A respondent would repeat an answer.
    """
    if len(outliers) < 2:
        return None
    cells_by_row: dict[int, dict[str, str]] = {}
    for name, (values, texts) in outliers.items():
        codes = np.concatenate(list(map(Feature(name, "category", tuple(texts)).read, values.chunks)))
        for row in np.flatnonzero(codes >= 0).tolist():
            cells_by_row.setdefault(row, {})[name] = texts[int(codes[row])]
    for row, cells in sorted(cells_by_row.items()):
        if len(set(cells.values())) >= max(2, len(outliers) / 2):
            return ClusterError(
                f"row {row + 1:,} holds {format_values(cells.values(), 3)} in columns of numbers or ratings, "
                "like a header",
                hint="Skip the lines above the real header with read_csv(..., skip := 1), "
                "or leave out this row with WHERE",
                column=next(iter(cells)),
            )
    return None


def validate_no_total_row(features: Sequence[Feature], values: FloatArray, summary: MatrixSummary) -> None:
    """Raise an error if one row is the sum of all other rows in most columns."""
    minima, maxima = summary.minima, summary.maxima
    # In most tables, the sum of the first rows already exceeds twice the maximum.
    is_candidate = (minima >= 0) & (maxima > 0) & (maxima * (1 + 1e-9) >= np.nansum(values[:_HEAD_SIZE] / 2, axis=0))
    min_column_count = max(2, len(minima) / 2)
    if len(values) <= _MIN_SUMMAND_COUNT or np.count_nonzero(is_candidate) < min_column_count:
        return
    names = [feature.name for feature in expand_features(features)]
    names_by_row: dict[int, list[str]] = {}
    for index in np.flatnonzero(is_candidate):
        shares = np.nan_to_num(values[:, index] / maxima[index])
        # In a geometric series with ratio 2, the last term is nearly the sum of the others too.
        has_many_summands = np.count_nonzero(shares) > _MIN_SUMMAND_COUNT and np.count_nonzero(shares > 0.49) == 1
        if has_many_summands and abs(shares.sum() - 2) < 1e-9:
            names_by_row.setdefault(int(shares.argmax()), []).append(names[index])
    for row, row_names in names_by_row.items():
        if len(row_names) >= min_column_count:
            raise ClusterError(
                f"row {row + 1:,} is the sum of all other rows in {format_values(row_names, 3)}, like a row of totals",
                hint="Leave it out with WHERE",
                column=row_names[0],
            )


def validate_no_average_row(features: Sequence[Feature], values: FloatArray) -> None:
    """Raise an error if one of the last rows holds the means of the other rows, which are integers, in most columns."""
    min_column_count = max(2, values.shape[1] / 2)
    if len(values) <= _MIN_SUMMAND_COUNT:
        return
    is_fractional = values[-_FOOTER_SIZE:] % 1 > 0
    is_fractional &= (is_fractional.sum(axis=0) == 1) & ~(values[:_FOOTER_SIZE] % 1 > 0).any(axis=0)
    for offset in np.flatnonzero(is_fractional.sum(axis=1) >= min_column_count):
        row, indices = len(values) - _FOOTER_SIZE + offset, np.flatnonzero(is_fractional[offset])
        others = np.delete(values[:, indices], row, axis=0)
        # The means may have been rounded to one decimal.
        is_mean = ~(others % 1 > 0).any(axis=0) & (np.abs(np.nanmean(others, axis=0) - values[row, indices]) < 0.051)
        if np.count_nonzero(is_mean) >= min_column_count:
            names = [expand_features(features)[index].name for index in indices[is_mean][:3]]
            raise ClusterError(
                f"row {row + 1:,} is the mean of all other rows in {format_values(names)}, like a row of averages",
                hint="Leave it out with WHERE",
                column=names[0],
            )
