"""Excel and OpenDocument sheets, read by python-calamine."""

import datetime
from collections.abc import Sequence
from pathlib import Path
from types import NoneType
from typing import Any

import pyarrow as pa
import python_calamine

from duckdb_cluster.errors import ClusterError, format_values
from duckdb_cluster.importers.headers import Sheet

_ARROW_TYPES = {
    frozenset({str}): pa.string(),
    frozenset({int, float}): pa.float64(),
    frozenset({bool}): pa.bool_(),
    frozenset({datetime.date}): pa.date32(),
    frozenset({datetime.datetime}): pa.timestamp("us"),
    frozenset({datetime.time}): pa.time64("us"),
    frozenset({datetime.timedelta}): pa.duration("us"),
}


def read_spreadsheet(path: Path, sheet_name: str | None, decimal_comma: bool, preview_row_count: int) -> Sheet:
    """Error cells such as #DIV/0! are read as empty."""
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as workbook:
            rows = _select_sheet(workbook, sheet_name).to_python(skip_empty_area=False, empty_as_none=True)
    except python_calamine.PasswordError:
        raise ClusterError("it is password-protected", hint="Save a copy without the password") from None
    except python_calamine.CalamineError as error:
        raise ClusterError(f"it is damaged, or not a workbook ({error})") from None

    def read_body(header_index: int, start: int) -> list[pa.Array]:
        columns = zip(*rows[start:]) if rows[start:] else [()] * len(rows[header_index])
        return [_convert_cells(cells, decimal_comma) for cells in columns]

    return Sheet([[_format_cell(cell) for cell in row] for row in rows[:preview_row_count]], read_body)


def _select_sheet(workbook: python_calamine.CalamineWorkbook, name: str | None) -> python_calamine.CalamineSheet:
    if name is not None:
        if name not in workbook.sheet_names:
            raise ClusterError(
                f"it has no sheet {name!r}",
                hint=f"Its sheets are {format_values(workbook.sheet_names, 20)}",
                parameter="sheet",
                value=name,
            )
        return workbook.get_sheet_by_name(name, load_merged_cells=False)
    sheets = [
        workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
        for sheet in workbook.sheets_metadata
        if sheet.typ == python_calamine.SheetTypeEnum.WorkSheet
        and sheet.visible == python_calamine.SheetVisibleEnum.Visible
    ]
    # A cover sheet or a list of notes has one column or one row.
    tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or [s for s in sheets if s.height]
    if not tables:
        raise ClusterError("it is empty")
    if len(tables) > 1:
        names = format_values([sheet.name for sheet in tables], 20)
        raise ClusterError(f"it has data in the sheets {names}", hint="Pass one of them as --sheet", parameter="sheet")
    return tables[0]


def _convert_cells(cells: Sequence[Any], decimal_comma: bool) -> pa.Array:
    """Return a typed array if the cells have one type, and otherwise the text that a CSV file would hold."""
    cell_types = set(map(type, cells)) - {NoneType}
    for python_types, arrow_type in _ARROW_TYPES.items():
        if cell_types <= python_types:
            return pa.array(cells, arrow_type)
    return pa.array([_format_cell(cell, decimal_comma) or None for cell in cells], pa.string())


def _format_cell(cell: Any, decimal_comma: bool = False) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text.replace(".", ",") if decimal_comma else text
    return "" if cell is None else str(cell)
