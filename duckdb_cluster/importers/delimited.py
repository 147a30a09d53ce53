"""CSV and TSV files. The standard library parses the first rows, which may be ragged, and Arrow parses the body."""

import contextlib
import csv
import io
import itertools
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.importers.headers import Sheet

_DELIMITERS = ",;\t|"
_BLOCK_SIZE = 1 << 24


@contextlib.contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """Open a text file, which may be compressed. A decoding error becomes a ClusterError."""
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding or "utf-8-sig", newline="") as file:
            yield file
    except LookupError:
        raise ClusterError(f"encoding {encoding!r} is unknown", parameter="encoding", value=encoding) from None
    except UnicodeError:
        raise ClusterError(
            f"it is not {encoding or 'UTF-8'} text",
            hint="Pass its encoding (--encoding), such as utf-16 for a Qualtrics TSV, or cp1252 for Excel's CSV",
            parameter="encoding",
            value=encoding,
        ) from None


def read_preview(path: Path, encoding: str | None, row_count: int) -> tuple[list[list[str]], str, int]:
    """Return the first rows, the delimiter that gives most of them the same field count, and that count."""
    candidates = []
    for delimiter in _DELIMITERS:
        with open_text(path, encoding) as file, contextlib.suppress(csv.Error):
            rows = list(itertools.islice(csv.reader(_iterate_lines(file), delimiter=delimiter), row_count))
            field_counts = Counter(len(row) for row in rows if any(map(str.strip, row))) or Counter([1])
            field_count = max(field_counts, key=lambda count: (count > 1, field_counts[count], count))
            share = field_counts[field_count] / field_counts.total()
            candidates.append(((field_count > 1, share, field_count), (rows, delimiter, field_count)))
    if not candidates:
        raise ClusterError("it is not a CSV file, or has a quotation mark that is never closed")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _iterate_lines(file: io.TextIOWrapper) -> Iterator[str]:
    for line in file:
        if "\0" in line:
            raise ClusterError(
                "it contains NUL bytes, so it is damaged or UTF-16", hint="For UTF-16, pass its encoding (--encoding)"
            )
        yield line.removeprefix("\N{BYTE ORDER MARK}")


def read_delimited(path: Path, encoding: str | None, preview_row_count: int) -> Sheet:
    preview, delimiter, field_count = read_preview(path, encoding, preview_row_count)

    def read_body(header_index: int, start: int) -> list[pa.ChunkedArray]:
        with open_text(path, encoding) as file:
            deque(itertools.islice(csv.reader(_iterate_lines(file), delimiter=delimiter), start), maxlen=0)
            body = file.read().encode()
        if b"\0" in body:
            raise ClusterError("it contains NUL bytes, so it is damaged")
        _validate_quotes(body, delimiter)
        columns = _parse_body(body, delimiter, field_count)
        # Trailing delimiters may differ between header and data. Any other difference misaligns the names.
        names = preview[header_index]
        has_unnamed_values = any(values.null_count < len(values) for values in columns[len(names) :])
        if has_unnamed_values or any(map(str.strip, names[field_count:])):
            raise ClusterError(f"its header has {len(names)} fields, but its rows have {field_count}")
        return columns

    return Sheet(preview, read_body, is_semicolon_delimited=delimiter == ";")


def _validate_quotes(body: bytes, delimiter: str) -> None:
    """Arrow accepts a quoted field that runs to the end of the file. An odd count is rare, and may be legal."""
    if body.count(b'"') % 2:
        try:
            deque(csv.reader(io.StringIO(body.decode(), newline=""), delimiter=delimiter, strict=True), maxlen=0)
        except csv.Error:
            raise ClusterError("a quotation mark is never closed, so it is truncated or damaged") from None


def _parse_body(body: bytes, delimiter: str, field_count: int) -> list[pa.ChunkedArray]:
    invalid_rows = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(delimiter, "").strip():
            return "skip"
        invalid_rows.append(row)
        return "error"

    names = list(map(str, range(field_count)))
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(body or b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_SIZE, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=handle_invalid_row
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        ).columns
    except pa.ArrowInvalid:
        if not invalid_rows:
            raise
        row = invalid_rows[0]
        raise ClusterError(
            f"data row {row.number:,} has {row.actual_columns} fields instead of {field_count}: {row.text[:60]!r}",
            hint="Repair or remove that line",
        ) from None
