"""read_survey: from a file to an Arrow table of typed, labeled columns."""

import contextlib
import importlib.util
import itertools
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from duckdb_cluster.errors import ClusterError, format_values, render_message
from duckdb_cluster.importers.answers import convert_answers
from duckdb_cluster.importers.columns import SurveyColumn, encode_text
from duckdb_cluster.importers.delimited import read_delimited, read_preview
from duckdb_cluster.importers.headers import PREVIEW_ROW_COUNT, find_header, read_columns
from duckdb_cluster.importers.multiple_choice import convert_checkboxes, split_choice_lists
from duckdb_cluster.preprocessing.platforms import MARKER_COLUMNS, QUALTRICS, detect_platform, get_name_key
from duckdb_cluster.quoting import quote_literal

CSV, SPREADSHEET, LABELED, ARCHIVE = "CSV files", "spreadsheets", "SPSS and Stata files", "ZIP archives"
_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), CSV),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), SPREADSHEET),
    **dict.fromkeys((".sav", ".zsav", ".dta"), LABELED),
    ".zip": ARCHIVE,
}
_OPTION_FORMATS = {
    "sheet": (SPREADSHEET,),
    "header_row": (CSV, SPREADSHEET),
    "encoding": (CSV, LABELED),
    "decimal_comma": (CSV, SPREADSHEET),
}
_REQUIRED_MODULES = {SPREADSHEET: ("python_calamine",), LABELED: ("pyreadstat", "pandas")}
# Values that mark a preview or a generated test response, as choice text and as numeric codes.
_QUALTRICS_PREVIEW_VALUES = {
    "status": ("survey preview", "survey test", "survey preview spam", "offline survey preview", "1", "2", "9", "17"),
    "distributionchannel": ("preview", "test"),
}


def read_survey(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    header_row: int | None = None,
    encoding: str | None = None,
    decimal_comma: bool = False,
) -> pa.Table:
    """Read a survey export, a spreadsheet, or an SPSS or Stata file as an Arrow table with one row for each response.

    Ordered answers become integer codes, categories dictionary arrays, checkboxes booleans, and missing values NULL.
    A field's metadata holds `question`, `value_labels` (a JSON object from code to label), and `role` = "metadata" for
    a platform's own columns. The schema's metadata holds `platform` and `preview_count`, the responses left out.

    `sheet` names a worksheet. `header_row` is the 1-based row of the column names, which is otherwise detected.
    `encoding` is that of a file that is not UTF-8. `decimal_comma` reads 3,5 as 3.5.
    """
    options = {"sheet": sheet, "header_row": header_row, "encoding": encoding, "decimal_comma": decimal_comma}
    if header_row is not None and not (isinstance(header_row, int) and header_row >= 1):
        raise ClusterError(
            f"header_row must be an integer of at least 1, not {header_row!r}", parameter="header_row", value=header_row
        )
    with name_file_in_errors(path), _extract_archive(Path(path).expanduser()) as file:
        file_format = _validate_format(file)
        validate_options(file_format, options)
        if file_format == LABELED:
            from duckdb_cluster.importers.labeled_files import read_labeled_file

            columns = read_labeled_file(file, encoding)
            export = detect_platform([column.name for column in columns])
            for index in export.metadata_indices if export else ():
                columns[index].is_metadata = True
            is_semicolon_delimited = False
        else:
            preview_row_count = PREVIEW_ROW_COUNT + (header_row or 0)
            if file_format == SPREADSHEET:
                from duckdb_cluster.importers.spreadsheets import read_spreadsheet

                cells = read_spreadsheet(file, sheet, decimal_comma, preview_row_count)
            else:
                cells = read_delimited(file, encoding, preview_row_count)
            header = find_header(cells.preview, header_row)
            columns, export = read_columns(cells, header), header.export
            is_semicolon_delimited = cells.is_semicolon_delimited
            del cells
        return _build_table(columns, export.platform if export else None, decimal_comma, is_semicolon_delimited)


def get_file_format(path: str | os.PathLike[str]) -> str | None:
    """Return CSV, SPREADSHEET, LABELED or ARCHIVE by the file's suffix, or None if read_survey does not read it."""
    stem, suffix = os.path.splitext(os.fspath(path).lower())
    if suffix in (".gz", ".zst"):
        return CSV if get_file_format(stem) == CSV else None
    return _FORMATS.get(suffix)


def is_raw_export(path: Path, encoding: str | None) -> bool:
    """Return whether a CSV file is a survey platform's export or has title rows, so that it needs read_survey."""
    with name_file_in_errors(path):
        preview = read_preview(path, encoding, PREVIEW_ROW_COUNT)[0]
    with contextlib.suppress(ClusterError):
        header = find_header(preview)
        return header.export is not None or header.row_indices[0] > 0
    return False


@contextlib.contextmanager
def name_file_in_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Re-raise a reader's errors as a ClusterError that names the file."""
    prefix = f"cannot read {quote_literal(os.fspath(path))}"
    try:
        yield
    except ClusterError as error:
        error.reason = f"{prefix}: {render_message(error.reason)}"
        raise
    except OSError as error:
        raise ClusterError(f"{prefix}: {os.strerror(error.errno) if error.errno else error}") from None
    except (pa.ArrowInvalid, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ClusterError(f"{prefix}: it is damaged ({error})") from None


@contextlib.contextmanager
def _extract_archive(path: Path) -> Iterator[Path]:
    """Yield `path`, or the one data file in it if it is a ZIP archive, as the platforms' downloads are."""
    path.open("rb").close()  # The libraries report a missing file as a damaged one.
    if get_file_format(path) != ARCHIVE:
        yield path
        return
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as directory:
        names = [
            name
            for name in archive.namelist()
            if get_file_format(name) not in (None, ARCHIVE) and not Path(name).name.startswith(".")
        ]
        if len(names) != 1:
            raise ClusterError(
                f"it must contain one data file, but has {format_values(names) or 'none'}", hint="Extract it first"
            )
        extracted = Path(directory, Path(names[0]).name)
        try:
            with archive.open(names[0]) as source, extracted.open("wb") as target:
                shutil.copyfileobj(source, target)
        except RuntimeError as error:  # encryption, or an unsupported compression method
            raise ClusterError(str(error), hint="Extract it first") from None
        yield extracted


def validate_options(file_format: str | None, options: Mapping[str, object]) -> None:
    """Raise if one of read_survey's `options` is set, but does not apply to `file_format`."""
    for name, value in options.items():
        if value not in (None, False) and file_format not in _OPTION_FORMATS[name]:
            raise ClusterError(f"{name} applies only to {' and '.join(_OPTION_FORMATS[name])}", parameter=name)


def _validate_format(path: Path) -> str:
    if (file_format := get_file_format(path)) is None:
        raise ClusterError(f"its name must end in one of {', '.join(_FORMATS)}")
    if not all(map(importlib.util.find_spec, _REQUIRED_MODULES.get(file_format, ()))):
        raise ClusterError(
            f"{file_format} need the survey extra", hint='In the project directory, run: pip install ".[survey]"'
        )
    return file_format


def _build_table(
    columns: list[SurveyColumn], platform: str | None, decimal_comma: bool, is_semicolon_delimited: bool
) -> pa.Table:
    preview_count = _remove_previews(columns) if platform == QUALTRICS else 0
    if not columns or not len(columns[0].values):
        raise ClusterError("it has only preview and test responses" if preview_count else "it has no data rows")
    for column in columns:
        if pa.types.is_string(column.values.type):
            column.values = encode_text(column.values)
        if platform == QUALTRICS and not column.is_metadata:
            _remove_unanswered_code(column)
    if platform or any(column.value_labels for column in columns):
        columns = split_choice_lists(convert_checkboxes(columns), platform)
    _make_names_unique(columns)
    convert_answers(columns, decimal_comma, is_semicolon_delimited)
    if platform and not _is_metadata_recognizable(columns):
        marker_values = pa.repeat(True, len(columns[0].values))
        columns.append(SurveyColumn(MARKER_COLUMNS[platform], marker_values, is_metadata=True))
    metadata = {"platform": platform, "preview_count": str(preview_count)} if platform else None
    schema = pa.schema([column.to_field() for column in columns], metadata)
    return pa.table([column.values for column in columns], schema=schema)


def _is_metadata_recognizable(columns: list[SurveyColumn]) -> bool:
    """Return whether the column names, which are all that a SQL function sees, identify the metadata columns."""
    export = detect_platform([column.name for column in columns])
    recognized_indices = export.metadata_indices if export else frozenset()
    return all(index in recognized_indices for index, column in enumerate(columns) if column.is_metadata)


def _remove_previews(columns: list[SurveyColumn]) -> int:
    """Remove Qualtrics' preview and test responses. Return their number."""
    is_preview = pa.repeat(False, len(columns[0].values))
    # A later column named "status" is a question or embedded data.
    for column in itertools.takewhile(lambda column: column.is_metadata or not column.name, columns):
        if values := _QUALTRICS_PREVIEW_VALUES.get(get_name_key(column.name)):
            texts = pc.utf8_lower(pc.utf8_trim_whitespace(column.values.cast(pa.string())))
            is_preview = pc.or_(is_preview, pc.is_in(texts, pa.array(values)))
    if preview_count := pc.sum(is_preview).as_py():
        is_response = pc.invert(is_preview)
        for column in columns:
            column.values = column.values.filter(is_response)
    return preview_count or 0


def _remove_unanswered_code(column: SurveyColumn) -> None:
    """Qualtrics writes -99 for a question that was seen but not answered. Among other negative values it is real."""
    if column.is_text:
        texts = column.values.dictionary
        if texts.filter(pc.starts_with(texts, "-")).to_pylist() == ["-99"]:
            column.values = pc.dictionary_encode(pc.if_else(pc.equal(texts, "-99"), None, texts)).take(
                column.values.indices
            )
    elif pa.types.is_floating(column.values.type) and pc.min(column.values).as_py() == -99:
        values = pc.if_else(pc.equal(column.values, -99), None, column.values)
        if (pc.min(values).as_py() or 0) >= 0:
            column.values = values


def _make_names_unique(columns: list[SurveyColumn]) -> None:
    """DuckDB compares names without regard to case. Blank and repeated names are completed as by its read_csv."""
    original_names = {column.name.lower() for column in columns}
    used_names: set[str] = set()
    for index, column in enumerate(columns):
        name = stem = column.name or f"column{index}"
        suffix = 0
        while name.lower() in used_names or (name != column.name and name.lower() in original_names):
            suffix += 1
            name = f"{stem}_{suffix}"
        column.name = name
        used_names.add(name.lower())
