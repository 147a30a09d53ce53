"""The header rows of a sheet or CSV file: where they are, and each column's name and question text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.importers.columns import SurveyColumn, collapse_whitespace, encode_text
from duckdb_cluster.preprocessing import platforms
from duckdb_cluster.preprocessing.platforms import PlatformExport, detect_platform

PREVIEW_ROW_COUNT = 60

_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
_TOTAL_LABEL = re.compile(r"(?i)((grand )?totals?|sum|means?|averages?|avg):?")
_LEGACY_TIMING = re.compile(r"Timing ?- ?(First Click|Last Click|Page Submit|Click Count)$")


@dataclass(frozen=True)
class Sheet:
    """A grid of cells, before its header is known."""

    preview: list[list[str]]
    """The first rows, as text."""
    read_body: Callable[[int, int], list[pa.Array | pa.ChunkedArray]]
    """Takes the indices of the header row and of the first data row, and returns the columns."""
    is_semicolon_delimited: bool = False


@dataclass(frozen=True)
class Header:
    row_indices: list[int]
    rows: list[list[str]]
    export: PlatformExport | None


def find_header(preview: list[list[str]], header_row: int | None = None) -> Header:
    """Locate the header below any title rows. `header_row` is the user's 1-based override."""
    width = max(map(len, preview), default=0)
    padded_rows = ([collapse_whitespace(cell) for cell in row] + [""] * (width - len(row)) for row in preview)
    numbered_rows = [
        (index, row) for index, row in enumerate(padded_rows) if any(row) and index + 1 >= (header_row or 0)
    ]
    if not numbered_rows:
        raise ClusterError(f"it has no header in row {header_row}" if header_row else "it is empty")
    rows = [row for _, row in numbered_rows]
    # SurveyMonkey's header can be as sparse as a title, so a platform's signature takes precedence.
    title_row_count = 0 if header_row else _count_title_rows(rows)
    for start in range(1 if header_row else min(title_row_count + 3, len(rows))):
        if sum(map(bool, rows[start])) > 1 and (export := detect_platform(rows[start], rows[start + 1 :])):
            break
    else:
        start, export = title_row_count, None
    if not (export or header_row) and _is_data_row(rows, start):
        raise ClusterError(
            f"row {numbered_rows[start][0] + 1} looks like data, not column names",
            hint="Pass the number of the header row as --header-row (header_row)",
            parameter="header_row",
        )
    stop = start + 1 + (export.extra_header_row_count if export else 0)
    return Header([index for index, _ in numbered_rows[start:stop]], rows[start:stop], export)


def _count_title_rows(rows: list[list[str]]) -> int:
    cell_counts = [sum(map(bool, row)) for row in rows]
    max_count = max(cell_counts)
    for index, (row, count) in enumerate(zip(rows, cell_counts)):
        has_unnamed_index = count == max_count - 1 and not row[0]
        # Two cells, such as "Exported:" and a date, are a title above a row that can be the header.
        is_title_pair = (
            count == 2 < max_count
            and index + 1 < len(rows)
            and not (any(map(_NUMBER.fullmatch, rows[index + 1])) or _is_data_row(rows, index + 1))
        )
        if has_unnamed_index or (2 * count > max_count and not is_title_pair):
            return index
    raise AssertionError("the fullest row is never a title")


def _is_data_row(rows: list[list[str]], index: int) -> bool:
    """Return whether most of the row's cells recur in their columns, or are numbers that could not be headings."""
    cells = {column: cell for column, cell in enumerate(rows[index]) if cell}
    later_rows = [row for row in rows[index + 1 :] if row != rows[index]]
    numbers = [cell for cell in cells.values() if _NUMBER.fullmatch(cell)]
    # Item numbers and years are headings.
    if all(map(str.isdecimal, numbers)) and set(np.diff(list(map(int, numbers)))) == {1}:
        return False
    data_cell_count = sum(
        cell in numbers or any(row[column] == cell for row in later_rows) for column, cell in cells.items()
    )
    return 2 * data_cell_count > len(cells)


def read_columns(sheet: Sheet, header: Header) -> list[SurveyColumn]:
    """Return the columns below `header`, without blank rows, repeated headers, totals and unnamed empty columns."""
    body = sheet.read_body(header.row_indices[0], header.row_indices[-1] + 1)
    is_data = np.ones(len(body[0]), bool)
    for row in ([""] * len(body), *header.rows):
        is_data[_find_equal_rows(body, row)] = False
    if is_data.any() and _is_total_row(body, last_index := int(np.flatnonzero(is_data)[-1])):
        is_data[last_index] = False
    if not is_data.all():
        mask = pa.array(is_data)
        body = [values.filter(mask) for values in body]
    columns = [SurveyColumn(name, values) for name, values in zip(header.rows[0] + [""] * len(body), body)]
    match header.export and header.export.platform:
        case platforms.QUALTRICS if len(header.rows) > 1 and not platforms.is_import_id_row(header.rows[1]):
            _label_qualtrics_columns(columns, header.rows[1])
        case platforms.SURVEYMONKEY if len(header.rows) > 1:
            _label_surveymonkey_columns(columns, header.rows[1])
        case platforms.LIMESURVEY:
            for column in columns:
                column.name, column.question = platforms.split_limesurvey_heading(column.name)
        case platforms.GOOGLE_FORMS:
            for column in columns:
                column.question = column.name
    for index, column in enumerate(columns):
        column.is_metadata |= header.export is not None and index in header.export.metadata_indices
    return [column for column in columns if column.name or encode_text(column.values.cast(pa.string())).dictionary]


def _find_equal_rows(body: Sequence[pa.Array | pa.ChunkedArray], row: list[str]) -> np.ndarray:
    """Return the indices of the rows whose text equals `row`. The first column usually excludes every row."""
    indices = np.arange(len(body[0]))
    for values, expected in zip(body, row):
        if not len(indices):
            break
        cells = values if len(indices) == len(values) else values.take(indices)
        if pa.types.is_string(cells.type):
            text = pc.utf8_trim_whitespace(cells.fill_null(""))
            is_equal = pc.equal(pc.replace_substring_regex(text, r"\s+", " ") if " " in expected else text, expected)
        else:
            is_equal = pc.and_(cells.is_null(), not expected)
        indices = indices[is_equal.to_numpy(zero_copy_only=False)]
    return indices


def _is_total_row(body: Sequence[pa.Array | pa.ChunkedArray], index: int) -> bool:
    """Return whether the row is a label such as "Total", which its column has nowhere else, followed by numbers."""
    cells = [(values, cell) for values in body if str(cell := values[index].as_py() or "").strip()]
    if not (len(cells) > 1 and _TOTAL_LABEL.fullmatch(str(cells[0][1]).strip())):
        return False
    has_unique_label = pc.sum(pc.equal(*cells[0])).as_py() == 1
    return has_unique_label and all(_NUMBER.fullmatch(str(cell).strip()) for _, cell in cells[1:])


def _label_qualtrics_columns(columns: list[SurveyColumn], questions: list[str]) -> None:
    is_legacy = any(column.name == "V1" for column in columns)
    for column, question in zip(columns, questions):
        column.question = question.replace(" - Selected Choice", "") or None
        # The legacy format has generic names for these. Column selection recognizes metadata by name.
        if is_legacy and re.fullmatch(r"V\d+", column.name):
            column.name = question
        elif (timing := _LEGACY_TIMING.search(question)) and not column.name.endswith(timing[1]):
            column.name, column.is_metadata = f"{column.name}_{timing[1]}", True


def _label_surveymonkey_columns(columns: list[SurveyColumn], options: list[str]) -> None:
    """A question's heading spans the blank headings after it, and the second row names each column's option."""
    question, group = "", None
    for index, (column, option) in enumerate(zip(columns, options)):
        if column.name:
            question, group = column.name, str(index)
        elif not option:
            continue
        has_option = option and option not in platforms.SURVEYMONKEY_PLACEHOLDERS
        column.name = column.question = f"{question} - {option}" if has_option else question
        column.group = group
