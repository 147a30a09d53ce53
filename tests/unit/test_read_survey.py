"""read_survey on platform exports, CSV files and spreadsheets."""

import csv
import datetime
import gzip
import json
import zipfile

import pyarrow as pa
import pytest
from survey_exports import AGREEMENT, EXPORTS, build_qualtrics, write_csv, write_workbook

from duckdb_cluster import read_survey
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.preprocessing.platforms import detect_platform

TITLE_ROWS = [["Customer survey"], ["Exported:", "1 March"], []]


def get_answers(table):
    return {field.name: table[field.name].to_pylist() for field in table.schema if not is_metadata(field)}


def is_metadata(field):
    return (field.metadata or {}).get(b"role") == b"metadata"


def pad_rows(rows):
    width = max(map(len, rows))
    return [[*row, *[""] * (width - len(row))] for row in rows]


def read_zipped(directory, rows):
    with zipfile.ZipFile(directory / "a.zip", "w") as archive:
        archive.write(write_csv(directory / "a.csv", rows), "export/a.csv")
        archive.writestr("__MACOSX/._a.csv", "")
    return read_survey(directory / "a.zip")


def read_gzipped(directory, rows):
    (directory / "a.csv.gz").write_bytes(gzip.compress(write_csv(directory / "a.csv", rows).read_bytes()))
    return read_survey(directory / "a.csv.gz")


SAVED_FORMS = {
    "csv": lambda directory, rows: read_survey(write_csv(directory / "a.csv", rows)),
    "bom_and_quotes": lambda directory, rows: read_survey(
        write_csv(directory / "a.csv", rows, "utf-8-sig", quoting=csv.QUOTE_ALL)
    ),
    "carriage_returns": lambda directory, rows: read_survey(write_csv(directory / "a.csv", rows, lineterminator="\r")),
    "utf16_tsv": lambda directory, rows: read_survey(
        write_csv(directory / "a.tsv", rows, "utf-16", delimiter="\t"), encoding="utf-16"
    ),
    "european_excel": lambda directory, rows: read_survey(
        write_csv(directory / "a.csv", rows, "cp1252", decimal_comma=True, delimiter=";"),
        encoding="cp1252",
        decimal_comma=True,
    ),
    "title_rows": lambda directory, rows: read_survey(write_csv(directory / "a.csv", [*TITLE_ROWS, *rows, [], [" "]])),
    "padded_title_rows": lambda directory, rows: read_survey(
        write_csv(directory / "a.csv", pad_rows([*TITLE_ROWS, *rows[:5], [], *rows[5:], []]))
    ),
    "xlsx": lambda directory, rows: read_survey(write_workbook(directory / "a.xlsx", data=rows)),
    "xlsx_with_title_and_margin": lambda directory, rows: read_survey(
        write_workbook(directory / "a.xlsx", cover=[["Notes"]], data=[["", *row] for row in [*TITLE_ROWS, *rows]])
    ),
    "total_row": lambda directory, rows: read_survey(
        write_workbook(directory / "a.xlsx", data=[*rows, [], ["Total", "", "", 246.5]])
    ),
    "upper_case_cell": lambda directory, rows: read_survey(
        write_csv(directory / "a.csv", [*rows[:-1], [f" {cell}".upper() for cell in rows[-1]]])
    ),
    "zip": read_zipped,
    "gzip": read_gzipped,
}


@pytest.mark.parametrize("form", SAVED_FORMS)
@pytest.mark.parametrize("export", EXPORTS)
def test_export_gives_its_answers_however_it_was_saved(tmp_path, export, form):
    rows, expected = EXPORTS[export]()
    table = SAVED_FORMS[form](tmp_path, rows)
    assert get_answers(table) == expected
    category = pa.dictionary(pa.int32(), pa.string())
    expected_types = [pa.int32(), pa.int32(), category, pa.float64(), pa.bool_(), pa.bool_()]
    assert [table[name].type for name in expected] == expected_types


@pytest.mark.parametrize("export", sorted(EXPORTS.keys() - {"plain_sheet"}))
def test_metadata_columns_are_recognizable_by_name_after_the_import(tmp_path, export):
    table = read_survey(write_csv(tmp_path / "a.csv", EXPORTS[export]()[0]))
    expected = {index for index, field in enumerate(table.schema) if is_metadata(field)}
    assert detect_platform(table.column_names).metadata_indices == expected


def test_qualtrics_metadata(tmp_path):
    table = read_survey(write_csv(tmp_path / "a.csv", build_qualtrics()[0]))
    assert table.schema.metadata == {b"platform": b"Qualtrics", b"preview_count": b"1"}
    assert [table.schema.field(name).metadata[b"question"].decode() for name in ("Q1_2", "Q2", "Q4 [Mail]")] == [
        "Do you agree? Pick one. - Taste",
        "Region",
        "Contact? [Mail]",
    ]
    # Nobody chose the midpoint of Q1_2.
    assert json.loads(table.field("Q1_2").metadata[b"value_labels"]) == dict(zip("12345", AGREEMENT))
    assert table["StartDate"][1].as_py() == datetime.datetime(2026, 3, 2, 9, 30)


def test_qualtrics_workbook_has_no_import_id_row(tmp_path):
    rows, expected = build_qualtrics()
    assert get_answers(read_survey(write_workbook(tmp_path / "a.xlsx", data=rows[:2] + rows[3:]))) == expected


def test_question_named_status_marks_no_preview(tmp_path):
    rows = [["ResponseId", "Duration (in seconds)", "Q1", "status"], ["R_1", 60, 4, 1], ["R_2", 70, 5, 2]]
    assert read_survey(write_csv(tmp_path / "a.csv", rows))["Q1"].to_pylist() == [4, 5]


def test_concatenated_exports_lose_their_repeated_header_rows(tmp_path):
    rows, expected = build_qualtrics()
    assert get_answers(read_survey(write_csv(tmp_path / "a.csv", rows + rows))) == {
        name: values * 2 for name, values in expected.items()
    }


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", " 2 ", "NA", "Refused", "", "#DIV/0!"], [1, 2, None, None, None, None]),
        (["0.5", "1e3", "NaN"], [0.5, 1000.0, None]),
        (["01", "02", "99"], ["01", "02", "99"]),
        (["12345678901234567890", "7"], ["12345678901234567890", "7"]),
        (["2026-01-31", "N/A"], [datetime.date(2026, 1, 31), None]),
        (["01/02/2026", "03/04/2026"], ["01/02/2026", "03/04/2026"]),
        (["Yes", "no", "Prefer not to say"], [True, False, None]),
        (["0 - Never", "1", "3 - Daily", "9 - Don't know"], [0, 1, 3, None]),
        (["Male", "male ", "Male", "Female"], ["Male", "Male", "Male", "Female"]),
        (["Café", "Cafe\u0301", "Café.", "Café", "Bar"], ["Café"] * 4 + ["Bar"]),
        (["EU", "NA", "APAC"] * 2, ["EU", "NA", "APAC"] * 2),
        (["Red", "NA", "Blue"] * 2, ["Red", None, "Blue"] * 2),
    ],
)
def test_type_inference(tmp_path, cells, expected):
    path = write_csv(tmp_path / "a.csv", [["row", "answer"], *enumerate(cells)])
    assert read_survey(path)["answer"].to_pylist() == expected


@pytest.mark.parametrize("cells", [["1", "2", "3", "tree"], ["$5", "$7"], ["3,5", "4,5"], ["Selected", ""]])
def test_columns_that_a_fit_must_examine_remain_text(tmp_path, cells):
    path = write_csv(tmp_path / "a.csv", [["row", "answer"], *enumerate(cells * 5)])
    assert read_survey(path)["answer"].type == pa.string()


def test_bands_are_levels_in_natural_order(tmp_path):
    levels = ["Under $5,000", "$5,000 - $24,999", "$25,000 - $99,999", "$100,000+"]
    path = write_csv(tmp_path / "a.csv", [["row", "income"], *enumerate(sorted(levels) * 2)])
    assert read_survey(path)["income"].chunk(0).dictionary.to_pylist() == levels


def read_google_forms_column(directory, cells):
    rows = [["Timestamp", "Which?"], *([f"day {index}", cell] for index, cell in enumerate(cells))]
    return get_answers(read_survey(write_csv(directory / "a.csv", rows)))


def test_choice_lists_keep_options_with_commas_and_write_in_answers(tmp_path):
    cells = ["Web (news, blogs), Radio", "Radio, Friends, family", "Web (news, blogs)", "Friends, family, A kite", ""]
    assert read_google_forms_column(tmp_path, cells) == {
        "Which? [Friends, family]": [False, True, False, True, None],
        "Which? [Radio]": [True, True, False, False, None],
        "Which? [Web (news, blogs)]": [True, False, True, False, None],
        "Which? [write-in]": [None, None, None, "A kite", None],
    }


@pytest.mark.parametrize("cells", [["Yes, often", "Yes, once", "No"], ["Austin, TX", "Dallas, TX", "Reno, NV"]])
def test_single_answers_with_commas_are_not_split(tmp_path, cells):
    assert read_google_forms_column(tmp_path, cells * 3) == {"Which?": cells * 3}


def test_qualtrics_code_lists_are_split_but_decimal_commas_are_not(tmp_path):
    rows = [["ResponseId", "Duration (in seconds)", "Q1", "Q2"]]
    rows += [["R_1", 9, "1,2,3", "1,5"], ["R_2", 8, "2", "2,5"], ["R_3", 7, "1,3", "2"]] * 2
    assert get_answers(read_survey(write_csv(tmp_path / "a.csv", rows, delimiter=";"), decimal_comma=True)) == {
        "Q1 [1]": [True, False, True] * 2,
        "Q1 [2]": [True, True, False] * 2,
        "Q1 [3]": [True, False, True] * 2,
        "Q2": [1.5, 2.5, 2.0] * 2,
    }


def test_checkboxes_are_missing_for_a_respondent_who_left_before_them(tmp_path):
    rows = [
        ["RespondentID", "Pets", "", "", "", "Age"],
        ["", "Cat", "Dog", "Eel", "Other (please specify)", "Response"],
    ]
    rows += [[1, "Cat", "", "", "", 30], [2, "", "Dog", "", "Owl", 40], [3, "", "", "", "", 50]]
    rows += [[4, "Cat", "Dog", "", "", 60], [5, "", "", "", "", ""]]
    answers = get_answers(read_survey(write_csv(tmp_path / "a.csv", rows)))
    assert answers["Pets - Cat"] == [True, False, False, True, None]
    assert answers["Pets - Eel"] == [False, False, False, False, None]
    assert answers["Pets - Other (please specify)"] == [None, "Owl", None, None, None]


def test_surveymonkey_expanded_grid_has_one_column_for_each_item(tmp_path):
    options = [f"{item} - {level}" for item in ("Price", "Taste") for level in ("Disagree", "Neutral", "Agree")]
    rows = [["Respondent ID", "Collector ID", "Rate", "", "", "", "", ""], ["", "", *options]]
    rows += [[1, 9, "Disagree", "", "", "", "", "Agree"], [2, 9, "", "Neutral", "", "", "", ""]]
    assert get_answers(read_survey(write_csv(tmp_path / "a.csv", rows))) == {
        "Rate - Price": [1, 2],
        "Rate - Taste": [3, None],
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",a\n0,5\n1,6\n", {"column0": [0, 1], "a": [5, 6]}),
        ("a,A,a_1\n1,2,3\n", {"a": [1], "A_2": [2], "a_1": [3]}),
        ("a,b,\n1,2,x\n3,4,y\n", {"a": [1, 3], "b": [2, 4], "column2": ["x", "y"]}),
        ("name,2024,2025\nx,5,6\n", {"name": ["x"], "2024": [5], "2025": [6]}),
        ("sep=;\na;b;c\n1;2;3\n4;5;6\n", {"a": [1, 4], "b": [2, 5], "c": [3, 6]}),
        ("a,b\n1,2,\n3,4,\n", {"a": [1, 3], "b": [2, 4]}),
        ('a,b\n1,5" disk\n', {"a": [1], "b": ['5" disk']}),
        ("a\n1\n2\n", {"a": [1, 2]}),
    ],
)
def test_headers(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text)
    assert read_survey(tmp_path / "a.csv").to_pydict() == expected


def test_header_row_overrides_detection(tmp_path):
    path = write_csv(tmp_path / "a.csv", [["Wave", "one", "final"], [], [10, 30, 20], [1, 2, 3]])
    assert read_survey(path, header_row=3).to_pydict() == {"10": [1], "30": [2], "20": [3]}


def test_sheet_selection(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", first=[["a", "b"], [1, 2]], second=[["c", "d"], [3, 4]])
    assert read_survey(path, sheet="second").to_pydict() == {"c": [3], "d": [4]}
    with pytest.raises(ClusterError, match="data in the sheets 'first', 'second'"):
        read_survey(path)
    with pytest.raises(ClusterError, match="no sheet 'third'"):
        read_survey(path, sheet="third")


def test_spreadsheet_columns_of_mixed_cell_types(tmp_path):
    midnight, noon = datetime.datetime(2026, 1, 1), datetime.datetime(2026, 1, 1, 12)
    path = write_workbook(tmp_path / "a.xlsx", data=[["number", "time"], [1.25, midnight], ["2,5", noon], ["N/A", ""]])
    expected = {"number": [1.25, 2.5, None], "time": [midnight, noon, None]}
    assert read_survey(path, decimal_comma=True).to_pydict() == expected


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", None, {}, "No such file"),
        ("a.csv", b"", {}, "it is empty"),
        ("a.csv", b"a,b\n", {}, "no data rows"),
        ("a.csv", b"7,1\n3,4\n", {}, "row 1 looks like data"),
        ("a.csv", b"a,b,c\n1,2,3\n4,5,6\n7,8", {}, "data row 3 has 2 fields instead of 3"),
        ("a.csv", b'a,b\n1,x\n2,"trunca', {}, "quotation mark is never closed"),
        ("a.csv", b"a,b\nx,1,2\ny,3,4\n", {}, "header has 2 fields, but its rows have 3"),
        ("a.csv", b"a,b\n" + b"1,2\n" * 99 + b"1,\0\0\0", {}, "NUL bytes"),
        ("a.csv", b"a;b\n1,5;2\n", {}, "column 'a' holds numbers written as '1,5'"),
        ("a.csv", b"a,b\n" + b"1,2\n" * 9999 + b"3,\xe9\n", {}, "not UTF-8"),
        ("a.tsv", "a\tb\n1\t2\n".encode("utf-16-le"), {}, "damaged or UTF-16"),
        ("a.csv", b"a,b\n1,2\n", {"encoding": "klingon"}, "encoding 'klingon' is unknown"),
        ("a.csv", b"a,b\n1,2\n", {"sheet": "data"}, "applies only to spreadsheets"),
        ("a.csv", b"a,b\n1,2\n", {"header_row": 5}, "no header in row 5"),
        ("a.csv.gz", gzip.compress(b"a,b\n1,2\n", mtime=0)[:-9], {}, "Truncated"),
        ("a.xlsx", b"a,b\n1,2\n", {}, "damaged, or not a workbook"),
        ("a.zip", b"PK", {}, "damaged"),
        ("a.pdf", b"", {}, "must end in one of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_gets_an_error_that_names_it(tmp_path, name, content, options, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ClusterError, match=f"cannot read '.*{name}': .*{message}"):
        read_survey(tmp_path / name, **options)
