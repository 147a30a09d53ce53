"""Writes a `ReportContent` as an Excel workbook. Sheet names and formulas contain no text from the source."""

import io
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xlsxwriter

from duckdb_cluster.report import prose
from duckdb_cluster.report.content import PartitionContent, ReportContent
from duckdb_cluster.report.crosstab import CrosstabRow, CrosstabVariable
from duckdb_cluster.report.sheet import (
    CELL,
    CENTERED,
    HEADER,
    LEFT_HEADER,
    NOTE,
    PERCENT,
    Sheet,
    Style,
    get_cluster_style,
)
from duckdb_cluster.report.typing_sheets import write_typing_sheets
from duckdb_cluster.report.variables import find_traits

_COUNT: Style = CENTERED | {"num_format": "#,##0"}
# Fill colors for effect sizes from 0.1, 0.25 and 0.4.
_EFFECT_THRESHOLDS = (0.1, 0.25, 0.4)
_HIGH_COLORS, _LOW_COLORS = ("#e8effd", "#cbdbfa", "#a8c1f7"), ("#fdeee7", "#fad7c5", "#f7bc9e")
_SECONDS_PER_DAY, _UNIX_EPOCH_SERIAL = 86_400, 25_569


def write_workbook(content: ReportContent, title: str, path: Path) -> None:
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        for number, partition in enumerate(content.partitions, 1):
            suffix = f" {number}" if content.partition_columns else ""
            subtitle = prose.describe_partition(partition, content, number)
            names = partition.names

            _write_summary(
                workbook, f"Summary{suffix}", f"{title}: {subtitle}" if subtitle else title, partition, content, names
            )
            if partition.crosstab:
                _write_crosstab(workbook, f"Profiles{suffix}", partition, content, names, is_index=False)
                _write_crosstab(workbook, f"Indices{suffix}", partition, content, names, is_index=True)
            if partition.rules:
                _write_rules(workbook, f"Rules{suffix}", partition, content, names)
            if partition.typing_tool:
                write_typing_sheets(workbook, suffix, partition, content.column_labels, names)
        _write_settings(workbook, content)
    path.write_bytes(buffer.getvalue())


def _write_summary(
    workbook: Any, name: str, title: str, partition: PartitionContent, content: ReportContent, names: Mapping[int, str]
) -> None:
    sheet = Sheet(workbook, name, [10, 38, 9, 9, 10, 66])
    sheet.append_heading(title)
    sheet.append_paragraph(
        f"{prose.format_count(partition.clustered_count, 'row')} in {prose.format_count(len(names), 'segment')}."
        + f" Noise, in no segment: {prose.format_count(partition.noise_count, 'row')}." * bool(partition.noise_count)
        + f" {prose.format_count(partition.skipped_count, 'row')} could not be placed." * bool(partition.skipped_count)
        + " Shares and averages are weighted." * bool(content.request.preprocessing.weight)
    )
    sheet.row += 1
    for finding in prose.list_findings(partition, content):
        fill = {"bg_color": "#fff4ec" if finding.is_warning else "#f5f7fa"}
        sheet.append_paragraph(finding.headline, fill | {"bold": True})
        sheet.append_paragraph(finding.explanation, fill)
    if not partition.clusters:
        return
    sheet.append_heading("The segments")
    headers = [(text, HEADER) for text in ("Share", "Rows", "Stability")]
    sheet.append_row(("Segment", HEADER), ("Name", LEFT_HEADER), *headers, ("What marks it", LEFT_HEADER))
    labels = prose.shorten_labels(content.column_labels, 64)
    for row in partition.clusters:
        traits = [
            f"{heading}: "
            + "; ".join(": ".join(filter(None, (labels[trait["variable"]], trait["level"]))) for trait in rows)
            for heading, rows in find_traits(row["cluster"], partition.variables).items()
        ]
        sheet.append_row(
            (row["cluster"], get_cluster_style(row["cluster"])),
            (names[row["cluster"]], CELL | {"bold": True}),
            (row["share"], PERCENT),
            (row["size"], _COUNT),
            (partition.verdict.cluster_stabilities.get(row["cluster"], "\N{EN DASH}"), PERCENT),
            ("\n".join(traits), CELL),
        )
    sheet.append_heading("Where the segments came from")
    sheet.append_paragraph(prose.describe_choice(partition, content), {})
    if partition.typing_tool:
        sheet.append_heading("Placing a new respondent")
        sheet.append_paragraph(f"Use the sheet “Typing tool”. {prose.describe_typing_accuracy(partition)}", {})


def _convert_value(value: float | None, variable: CrosstabVariable, row: CrosstabRow) -> tuple[float | None, str]:
    """Return a mean or share as a cell value, and its number format."""
    if row.level is not None or value is None:
        return value, "0%"
    if variable.type_family == "date":
        return value / _SECONDS_PER_DAY + _UNIX_EPOCH_SERIAL, "yyyy-mm-dd"
    if variable.type_family == "interval":
        return value / _SECONDS_PER_DAY, '0.0" days"'
    return value, f"#,##0.{'0' * prose.get_decimal_count(row.overall)}".removesuffix(".")


def _write_crosstab_row(
    sheet: Sheet, variable: CrosstabVariable, row: CrosstabRow, clusters: list[int], is_index: bool
) -> None:
    overall, number_format = _convert_value(row.overall, variable, row)
    sheet.write_cell(2, overall, CENTERED | {"num_format": number_format})
    for column, cluster in enumerate(clusters, 3):
        if (cell := row.cells.get(cluster)) is None:
            sheet.write_cell(column, None, CELL)
            continue
        value, number_format = (cell["index"], "0") if is_index else _convert_value(cell["value"], variable, row)
        style = CENTERED | {"num_format": number_format + ("", '" ▲"', '" ▼"')[cell["direction"]]}
        effect_size = cell["effect_size"] or 0
        shade = sum(abs(effect_size) >= threshold for threshold in _EFFECT_THRESHOLDS)
        if cell["direction"] or (shade and variable.is_basis):
            style["bg_color"] = (_HIGH_COLORS if effect_size > 0 else _LOW_COLORS)[max(shade - 1, 0)]
        sheet.write_cell(column, value, style)
    comparisons = [
        f"{cluster} > {', '.join(map(str, cell['higher_than']))}"
        for cluster, cell in row.cells.items()
        if cell["higher_than"]
    ]
    sheet.write_cell(3 + len(clusters), "; ".join(comparisons), CELL | NOTE)


def _write_crosstab(
    workbook: Any,
    name: str,
    partition: PartitionContent,
    content: ReportContent,
    names: Mapping[int, str],
    is_index: bool,
) -> None:
    sheet = Sheet(workbook, name, [46, 26, 11, *[17] * len(names), 24])
    sheet.append_heading("Indices" if is_index else "Profiles")
    introduction = prose.INDEX_NOTE if is_index else "Each segment's average, or the share that gave an answer."
    sheet.append_paragraph(f"{introduction} Blue is above average, and orange below.")
    headers = [(f"{cluster}. {text}", get_cluster_style(cluster)) for cluster, text in names.items()]
    sheet.append_row(
        ("Question", LEFT_HEADER),
        ("Answer", LEFT_HEADER),
        ("All", HEADER),
        *headers,
        ("Significantly higher", LEFT_HEADER),
    )
    sheet.worksheet.freeze_panes(sheet.row, 0)
    sheet.worksheet.repeat_rows(sheet.row - 1)
    sizes = [(row["size"], _COUNT) for row in partition.clusters]
    sheet.append_row(
        ("Rows (unweighted)", CELL), (None, CELL), (partition.clustered_count, _COUNT), *sizes, (None, CELL)
    )
    for is_basis, heading, note in (
        (True, "What defines the segments", prose.BASIS_NOTE),
        (False, "How else they differ", prose.SIGNIFICANCE_NOTE),
    ):
        if variables := [variable for variable in partition.crosstab if variable.is_basis == is_basis]:
            sheet.append_heading(heading)
            sheet.append_paragraph(note)
        for variable in variables:
            scale = prose.describe_scale(variable.value_labels)
            for index, row in enumerate(variable.rows):
                sheet.write_cell(0, None if index else content.column_labels[variable.name], CELL)
                sheet.write_cell(1, row.level or (f"Average ({scale})" if scale else "Average"), CELL | NOTE)
                _write_crosstab_row(sheet, variable, row, list(names), is_index)
                sheet.row += 1


def _write_rules(
    workbook: Any, name: str, partition: PartitionContent, content: ReportContent, names: Mapping[int, str]
) -> None:
    sheet, labels = Sheet(workbook, name, [10, 30, 62, 10, 14, 48]), prose.shorten_labels(content.column_labels, 100)
    sheet.append_heading("How to recognize the segments")
    sheet.append_paragraph(prose.RULES_NOTE)
    sheet.append_row(
        ("Segment", HEADER),
        ("Name", LEFT_HEADER),
        ("Rule", LEFT_HEADER),
        ("Right for", HEADER),
        ("Share of the segment found", HEADER),
        ("In SQL", LEFT_HEADER),
    )
    for rule in partition.rules:
        sheet.append_row(
            (rule["cluster"], get_cluster_style(rule["cluster"])),
            (names[rule["cluster"]], CELL),
            ("\nand ".join(prose.describe_rule(rule["rule"], labels)), CELL),
            (rule["precision"], PERCENT),
            (rule["recall"], PERCENT),
            (rule["rule"], CELL | NOTE),
        )


def _write_settings(workbook: Any, content: ReportContent) -> None:
    sheet = Sheet(workbook, "Settings", [20, 110])
    sheet.append_heading("Settings")
    settings = {
        "Source": content.source_name,
        "Columns used": ", ".join(content.feature_kinds),
        "Not used": ", ".join(name for name in content.column_labels if name not in content.feature_kinds),
        "Values withheld": ", ".join(content.withheld_columns),
        "Import": content.import_command,
        "In SQL": content.sql,
        "Made by": f"duckdb-cluster {version('duckdb-cluster')}",
    }
    for name, text in settings.items():
        if text:
            sheet.append_row((name, CELL | NOTE), (text, CELL))
