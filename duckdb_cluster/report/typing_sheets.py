"""The workbook's typing tool: a form, a list for many respondents, and the scores that their formulas read.

A respondent gets a segment only if every answer is valid. cluster_predict would impute a missing answer instead.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xlsxwriter.utility import xl_range_abs, xl_rowcol_to_cell

from duckdb_cluster.report import prose
from duckdb_cluster.report.assignment import NumberRange, Question, TypingTool
from duckdb_cluster.report.content import PartitionContent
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

LIST_ROW_COUNT = 200
_INPUT: Style = {"bg_color": "#fff9db", "border": 1, "border_color": "#cbd2d9", "align": "center"}
_SCORE: Style = CENTERED | NOTE | {"num_format": "0.00"}
_RESULT: Style = CELL | {"bold": True, "align": "left", "font_size": 12}
# The scores sheet's columns: question, answer, code, then one for each cluster.
_ANSWER_COLUMN, _CODE_COLUMN, _FIRST_SCORE_COLUMN = 1, 2, 3


class _ScoreTable(NamedTuple):
    """The layout of the scores sheet, and the formulas that read it. `cell` is the reference of an answer."""

    sheet_name: str
    tool: TypingTool
    # The row of the cluster numbers. Their names and intercepts follow.
    number_row: int
    # Each question's first and last row.
    question_rows: list[tuple[int, int]]

    def get_question_range(self, index: int, column: int) -> str:
        first_row, last_row = self.question_rows[index]
        return f"'{self.sheet_name}'!{xl_range_abs(first_row, column, last_row, column)}"

    def _build_match(self, index: int, cell: str) -> str:
        """Return an array with 1 for each matching answer. EXACT has no wildcards, unlike MATCH and COUNTIF."""
        text = f"LOWER(TRIM({cell}))"
        if self.tool.questions[index].is_boolean:  # As text, TRUE is "TRUE" in Excel and "1" in LibreOffice.
            text = f'SUBSTITUTE(SUBSTITUTE({text},"true","1"),"false","0")'
        matches = [
            f"EXACT({text},LOWER(TRIM({self.get_question_range(index, column)})))"
            for column in (_ANSWER_COLUMN, _CODE_COLUMN)
        ]
        return f"SIGN({'+'.join(matches)})"

    def build_validity(self, index: int, cell: str) -> str:
        """Return a formula that is 1 for a valid answer, and 0 for any other content, including an error."""
        answers = self.tool.questions[index].answers
        if isinstance(answers, NumberRange):
            conditions = [f"ISNUMBER({cell})", f"{cell}>={answers.minimum!r}", f"{cell}<={answers.maximum!r}"]
            conditions += [f"{cell}=INT({cell})"] * answers.is_integer
            conditions += [f"{cell}<>{code!r}" for code in answers.missing_codes]
        else:
            conditions = [f'TRIM({cell})<>""', f"SUMPRODUCT({self._build_match(index, cell)})=1"]
        return f"IFERROR(IF(AND({','.join(conditions)}),1,0),0)"

    def build_score(self, cluster_index: int, cells: Sequence[str]) -> str:
        column = _FIRST_SCORE_COLUMN + cluster_index
        terms = [f"'{self.sheet_name}'!{xl_rowcol_to_cell(self.number_row + 2, column, True, True)}"]
        for index, (question, cell) in enumerate(zip(self.tool.questions, cells)):
            scores = self.get_question_range(index, column)
            is_number = isinstance(question.answers, NumberRange)
            terms.append(f"{cell}*{scores}" if is_number else f"SUMPRODUCT({self._build_match(index, cell)}*{scores})")
        return "+".join(terms)

    def build_results(self, is_valid: str, scores: str) -> list[str]:
        """Return the formulas of the cluster's number, name and probability. `scores` is a range reference."""
        last_column = _FIRST_SCORE_COLUMN + len(self.tool.clusters) - 1
        formulas = [
            f"INDEX('{self.sheet_name}'!{xl_range_abs(row, _FIRST_SCORE_COLUMN, row, last_column)},"
            f"MATCH(MAX({scores}),{scores},0))"
            for row in (self.number_row, self.number_row + 1)
        ]
        formulas.append(f"1/SUMPRODUCT(EXP({scores}-MAX({scores})))")
        return [f'IF({is_valid},{formula},"")' for formula in formulas]

    def get_validation(self, index: int) -> dict[str, Any]:
        answers = self.tool.questions[index].answers
        if isinstance(answers, NumberRange):
            bounds = {"criteria": "between", "minimum": answers.minimum, "maximum": answers.maximum}
            return {"validate": "integer" if answers.is_integer else "decimal", **bounds}
        # Typed codes are valid too, so the list only offers the answers.
        return {"validate": "list", "source": f"={self.get_question_range(index, _ANSWER_COLUMN)}", "show_error": False}


def _get_input_style(question: Question) -> Style:
    """The text format stops a spreadsheet from evaluating an answer such as "=1", or converting "1-2" to a date."""
    return _INPUT if isinstance(question.answers, NumberRange) else _INPUT | {"num_format": "@"}


def _write_scores(sheet: Sheet, tool: TypingTool, labels: Mapping[str, str], names: Mapping[int, str]) -> _ScoreTable:
    sheet.append_heading("Typing scores")
    sheet.append_paragraph(
        "A segment's score is its starting value plus the points for each answer. The highest score wins. "
        "Change a name here to change it in the typing tool, and leave the numbers as they are."
    )
    table = _ScoreTable(sheet.name, tool, sheet.row, [])
    headers = [(text, LEFT_HEADER) for text in ("Question", "Answer", "Also accepted")]
    sheet.append_row(*headers, *((cluster, get_cluster_style(cluster)) for cluster in tool.clusters))

    def append_scores(question: str | None, answer: str | None, code: str | None, scores: Sequence[Any]) -> None:
        style = CENTERED | {"num_format": "0.000"}
        sheet.append_row((question, CELL), (answer, CELL), (code, CELL | NOTE), *((score, style) for score in scores))

    append_scores("Name", None, None, [names[cluster] for cluster in tool.clusters])
    append_scores("Starting value", None, None, tool.intercepts)
    for question in tool.questions:
        first_row = sheet.row
        if isinstance(question.answers, NumberRange):
            append_scores(labels[question.name], "times the number", None, question.answers.coefficients)
        else:
            for index, answer in enumerate(question.answers):
                code = None if answer.code == answer.text else answer.code
                append_scores(None if index else labels[question.name], answer.text, code, answer.scores)
        table.question_rows.append((first_row, sheet.row - 1))
    return table


def _write_form(sheet: Sheet, table: _ScoreTable, labels: Mapping[str, str], names: Mapping[int, str]) -> None:
    tool = table.tool
    sheet.append_row(("Question", LEFT_HEADER), ("Answer", HEADER), ("Check", HEADER), ("Allowed answers", LEFT_HEADER))
    cells, first_row = [], sheet.row
    for index, question in enumerate(tool.questions):
        cells.append(cell := xl_rowcol_to_cell(sheet.row, 1))
        sheet.worksheet.data_validation(sheet.row, 1, sheet.row, 1, table.get_validation(index))
        check = f'IF({table.build_validity(index, cell)}=1,"OK",IF(ISBLANK({cell}),"Missing","Not allowed"))'
        sheet.write_formula(2, check, CENTERED | NOTE, "Missing")
        sheet.write_cell(3, prose.describe_answers(question.answers), CELL | NOTE)
        sheet.append_row((labels[question.name], CELL), (None, _get_input_style(question)))
    is_valid = f'COUNTIF({xl_range_abs(first_row, 2, sheet.row - 1, 2)},"OK")={len(cells)}'

    sheet.append_heading("Result")
    # The scores follow three result rows, a blank row and a header.
    scores = xl_range_abs(sheet.row + 5, 1, sheet.row + 4 + len(tool.clusters), 1)
    number, name, probability = table.build_results(is_valid, scores)
    message = "No segment until every check says OK"
    for label, formula, cached_value, style in (
        ("Segment", number, "", _RESULT),
        ("Name", f'IF({is_valid},{name},"{message}")', message, _RESULT),
        ("Confidence", probability, "", _RESULT | {"num_format": "0%"}),
    ):
        sheet.write_cell(1, None, style, span=3)
        sheet.write_formula(1, formula, style, cached_value)
        sheet.append_row((label, _RESULT | {"bold": False}))
    sheet.row += 1
    sheet.append_row(("Segment", LEFT_HEADER), ("Score", HEADER), ("Right for", HEADER))
    for index, cluster in enumerate(tool.clusters):
        sheet.write_formula(1, f'IF({is_valid},{table.build_score(index, cells)},"")', _SCORE)
        sheet.write_cell(2, tool.cluster_accuracies[index], PERCENT)
        sheet.append_row((f"{cluster}. {names[cluster]}", CELL))


def _write_list(sheet: Sheet, table: _ScoreTable, labels: Mapping[str, str]) -> None:
    questions, clusters = table.tool.questions, table.tool.clusters
    sheet.append_heading("Typing list")
    sheet.append_paragraph(
        "Paste one respondent's answers in each row, as values. A row gets a segment once all its answers are valid. "
        "For more respondents, copy the last row down."
    )
    sheet.append_row(
        ("Respondent", HEADER),
        *((labels[question.name], HEADER) for question in questions),
        *((text, HEADER) for text in ("Check", "Segment", "Name", "Confidence")),
        *((f"Score {cluster}", get_cluster_style(cluster)) for cluster in clusters),
    )
    sheet.worksheet.freeze_panes(sheet.row, 1)
    check_column, last_row = len(questions) + 1, sheet.row + LIST_ROW_COUNT - 1
    for index in range(len(questions)):
        sheet.worksheet.data_validation(sheet.row, index + 1, last_row, index + 1, table.get_validation(index))
    while sheet.row <= last_row:
        cells = [xl_rowcol_to_cell(sheet.row, column) for column in range(1, check_column)]
        valid_count = "+".join(table.build_validity(index, cell) for index, cell in enumerate(cells))
        check = f'IF(COUNTA({cells[0]}:{cells[-1]})=0,"",IF({valid_count}={len(cells)},"OK","Missing or not allowed"))'
        sheet.write_formula(check_column, check, CENTERED | NOTE)
        is_valid = f'{xl_rowcol_to_cell(sheet.row, check_column)}="OK"'
        score_columns = range(check_column + 4, check_column + 4 + len(clusters))
        scores = ":".join(xl_rowcol_to_cell(sheet.row, score_columns[index]) for index in (0, -1))
        styles = CENTERED | {"bold": True}, CELL, PERCENT
        for column, (formula, style) in enumerate(zip(table.build_results(is_valid, scores), styles), check_column + 1):
            sheet.write_formula(column, formula, style)
        for index, column in enumerate(score_columns):
            sheet.write_formula(column, f'IF({is_valid},{table.build_score(index, cells)},"")', _SCORE)
        sheet.append_row((None, _INPUT), *((None, _get_input_style(question)) for question in questions))


def write_typing_sheets(
    workbook: Any, suffix: str, partition: PartitionContent, labels: Mapping[str, str], names: Mapping[int, str]
) -> None:
    """`suffix` distinguishes the sheet names of several partitions."""
    tool = partition.typing_tool
    assert tool is not None
    form = Sheet(workbook, f"Typing tool{suffix}", [58, 24, 13, 48])
    list_widths = [13, *[17] * len(tool.questions), 22, 10, 46, 12, *[9] * len(tool.clusters)]
    respondent_list = Sheet(workbook, f"Typing list{suffix}", list_widths)
    scores = Sheet(workbook, f"Typing scores{suffix}", [52, 26, 15, *[18] * len(tool.clusters)])
    table = _write_scores(scores, tool, labels, names)
    form.append_heading("Typing tool")
    form.append_paragraph(
        f"Enter a respondent's answers in the yellow cells. {prose.describe_typing_accuracy(partition)}"
    )
    _write_form(form, table, labels, names)
    _write_list(respondent_list, table, prose.shorten_labels(labels, 80))
