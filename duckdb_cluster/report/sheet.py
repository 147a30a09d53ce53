"""A worksheet with the workbook's styles, on which a string is never interpreted as a formula, number or URL."""

import math
from collections.abc import Sequence
from typing import Any

from duckdb_cluster.report.colors import get_cluster_color

type Style = dict[str, Any]

NOTE: Style = {"font_color": "#52606d"}
CELL: Style = {"bottom": 1, "bottom_color": "#e4e7eb"}
CENTERED: Style = CELL | {"align": "center"}
PERCENT: Style = CENTERED | {"num_format": "0%"}
HEADER: Style = {
    "bold": True,
    "font_color": "white",
    "bg_color": "#3e4c59",
    "align": "center",
    "left": 1,
    "left_color": "white",
}
LEFT_HEADER: Style = HEADER | {"align": "left"}

_BASE_STYLE: Style = {"font_name": "Arial", "font_size": 10, "valign": "vcenter", "text_wrap": True}
# Excel's limits, in characters and in points.
_MAX_TEXT_LENGTH, _MAX_ROW_HEIGHT = 32_767, 409


def get_cluster_style(cluster: int) -> Style:
    return HEADER | {"bg_color": get_cluster_color(cluster)}


class Sheet:
    """Row and column indices start at 0. `row` is the index of the next row to append."""

    def __init__(self, workbook: Any, name: str, widths: Sequence[float]) -> None:
        self.name, self.worksheet, self.row = name, workbook.add_worksheet(name), 0
        self._workbook, self._widths = workbook, widths
        self._formats: dict[tuple[tuple[str, Any], ...], Any] = {}
        self._heights: dict[int, float] = {}
        self.worksheet.hide_gridlines(2)
        self.worksheet.set_landscape()
        self.worksheet.fit_to_pages(1, 0)
        for column, width in enumerate(widths):
            self.worksheet.set_column(column, column, width)

    def get_format(self, style: Style) -> Any:
        if (key := tuple(sorted(style.items()))) not in self._formats:
            self._formats[key] = self._workbook.add_format(_BASE_STYLE | style)
        return self._formats[key]

    def write_cell(self, column: int, value: str | float | None, style: Style, span: int = 1) -> None:
        """Write to the current row, and grow it to fit wrapped text, which spreadsheets do not do for merged cells."""
        cell_format = self.get_format(style)
        if span > 1:
            self.worksheet.merge_range(self.row, column, self.row, column + span - 1, "", cell_format)
        if isinstance(value, str) and value:
            text = value[:_MAX_TEXT_LENGTH]
            # XlsxWriter would copy a string of this form into the file as rich text markup.
            text += " " * (text.startswith("<r>") and text.endswith("</r>"))
            self.worksheet.write_string(self.row, column, text, cell_format)
            font_size = style.get("font_size", 10)
            line_length = sum(self._widths[column : column + span]) * (8 if style.get("bold") else 10) / font_size
            line_count = sum(math.ceil(len(line) / line_length) or 1 for line in text.split("\n"))
            self._heights[self.row] = max(self._heights.get(self.row, 0), 1.3 * font_size * line_count + 5)
            self.worksheet.set_row(self.row, min(self._heights[self.row], _MAX_ROW_HEIGHT))
        elif isinstance(value, int | float) and math.isfinite(value):
            self.worksheet.write_number(self.row, column, value, cell_format)
        else:
            self.worksheet.write_blank(self.row, column, None, cell_format)

    def write_formula(self, column: int, formula: str, style: Style, cached_value: str | float = "") -> None:
        """`formula` must contain no text from the source. `cached_value` is shown until a recalculation."""
        self.worksheet.write_formula(self.row, column, f"={formula}", self.get_format(style), cached_value)

    def append_row(self, *cells: tuple[str | float | None, Style]) -> None:
        for column, (value, style) in enumerate(cells):
            self.write_cell(column, value, style)
        self.row += 1

    def append_paragraph(self, text: str, style: Style = NOTE) -> None:
        self.write_cell(0, text, style, len(self._widths))
        self.row += 1

    def append_heading(self, text: str) -> None:
        """The first heading is the sheet's title."""
        is_title = self.row == 0
        self.row += not is_title
        self.append_paragraph(text, {"bold": True, "font_size": 16 if is_title else 12})
