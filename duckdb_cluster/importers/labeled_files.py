"""SPSS and Stata files, read by pyreadstat."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyreadstat

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.importers.columns import Code, SurveyColumn, collapse_whitespace


def read_labeled_file(path: Path, encoding: str | None) -> list[SurveyColumn]:
    """Return the variables with their labels. Declared missing values are NULL, and have no label."""
    is_stata = path.suffix.lower() == ".dta"
    if is_stata and _is_truncated_stata_file(path):
        raise ClusterError("it is damaged: the end of the file is missing")
    read_file: Any = pyreadstat.read_dta if is_stata else pyreadstat.read_sav
    try:
        # A data frame has NumPy columns. The "dict" format has Python lists, which doubles the time.
        frame, metadata = read_file(path, encoding=encoding)
        # The missing ranges are reported only under user_missing, which would also keep those values in the data.
        declarations = read_file(path, encoding=encoding, output_format="dict", metadataonly=True, user_missing=True)[1]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        raise ClusterError(
            f"it is damaged, not an SPSS or Stata file, or needs another encoding (--encoding): {error}"
        ) from None
    if not all(metadata.column_names):
        raise ClusterError("it is damaged: a variable has no name")
    columns = []
    for name in metadata.column_names:
        is_string = metadata.readstat_variable_types[name] == "string"
        missing_ranges = declarations.missing_ranges.get(name, [])
        value_labels = {
            _normalize_code(code): collapse_whitespace(label) or str(_normalize_code(code))
            for code, label in sorted(
                # Stata labels its missing values .a to .z under string keys.
                item
                for item in metadata.variable_value_labels.get(name, {}).items()
                if isinstance(item[0], str) == is_string
            )
            if not any(bounds["lo"] <= code <= bounds["hi"] for bounds in missing_ranges)
        }
        columns.append(
            SurveyColumn(
                name,
                _convert_values(frame[name], is_string),
                collapse_whitespace(metadata.column_names_to_labels.get(name) or "") or None,
                value_labels,
                is_declared_ordinal=metadata.variable_measure.get(name) == "ordinal",
            )
        )
    return columns


def _is_truncated_stata_file(path: Path) -> bool:
    """Value labels come last, and pyreadstat reads a file that is cut off among them as if it had none."""
    with path.open("rb") as file:
        has_opening_tag = file.read(11) == b"<stata_dta>"
        file.seek(max(0, path.stat().st_size - 64))
        return has_opening_tag and b"</stata_dta>" not in file.read()


def _normalize_code(code: Code) -> Code:
    return int(code) if isinstance(code, float) and code.is_integer() else code


def _convert_values(series: Any, is_string: bool) -> pa.Array:
    values = pa.array(series, pa.string() if is_string else None)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    is_number = pa.types.is_integer(values.type) or pa.types.is_null(values.type)
    return values.cast(pa.float64()) if is_number else values
