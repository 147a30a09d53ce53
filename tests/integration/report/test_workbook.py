"""The workbook, as openpyxl reads it and LibreOffice recalculates it."""

import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest
from survey import make_survey

from duckdb_cluster import connect, write_report

SCALE = ["Never", "Rarely", "Sometimes", "Often", "Always"]
# Text that a spreadsheet could read as a formula, a wildcard, a link or markup.
STORES = ["=1+1", "a*", "ab", "https://localhost", "<r>x</r>"]
FEATURES = ["=rating", "frequency", "store", "is_member", "spend"]
OPTIONS = {"k": 3, "max_k": 2, "metric": "gower", "columns": FEATURES}


@pytest.fixture(scope="module")
def respondents():
    survey = make_survey(400).to_pandas().dropna().reset_index(drop=True)
    return pd.DataFrame(
        {
            "=rating": survey.compares_prices.astype(int),
            "frequency": np.array(SCALE)[survey.follows_trends.astype(int) - 1],
            "store": np.array(STORES)[survey.checks_materials.astype(int) - 1],
            "is_member": survey.reads_reviews > 3,
            "spend": 20 * survey.accepts_flaws + survey.respondent_id % 17 / 4,
            "age": 20 + 5 * survey.sticks_to_habits,
        }
    )


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory, respondents):
    directory = tmp_path_factory.mktemp("workbook")
    write_report(respondents, directory / "report.xlsx", labels=directory / "labels.parquet", title="=2+2", **OPTIONS)
    return directory


@pytest.fixture(scope="module")
def workbook(output_directory):
    return openpyxl.load_workbook(output_directory / "report.xlsx")


def find_row(sheet, first_cell):
    return next(row for row in sheet.iter_rows() if row[0].value == first_cell)


def test_source_text_is_stored_as_text(workbook):
    cells = [cell for sheet in workbook for row in sheet.iter_rows() for cell in row if cell.value is not None]
    assert {cell.value.strip() for cell in cells if cell.data_type == "s"} >= {*STORES, "=rating", "=2+2"}
    formulas = [cell.value for cell in cells if cell.data_type == "f"]
    assert formulas
    assert [formula for formula in formulas if any(text in formula for text in ("=1+1", "rating", "localhost"))] == []
    assert [cell for cell in cells if cell.hyperlink] == []


def test_profiles_match_pandas_and_mark_only_other_columns(workbook, output_directory):
    means = pd.read_parquet(output_directory / "labels.parquet").groupby("cluster")[["age", "spend"]].mean()
    age_cells, spend_cells = (find_row(workbook["Profiles"], name)[3:6] for name in means)
    assert [cell.value for cell in age_cells] == pytest.approx(means.age.tolist())
    assert [cell.value for cell in spend_cells] == pytest.approx(means.spend.tolist())
    assert "▼" in age_cells[means.age.argmin()].number_format
    assert {cell.number_format for cell in spend_cells} == {"#,##0.0"}
    _, _, overall, *indices = (cell.value for cell in find_row(workbook["Indices"], "spend")[:6])
    assert indices == pytest.approx((100 * means.spend / overall).tolist())


def test_each_partition_has_sheets_with_fixed_names(respondents):
    frame = respondents.assign(group=np.where(respondents.index % 2, "a/b:[c]", "'" * 40))
    write_report(frame, "report.xlsx", partition_by="group", **OPTIONS)
    workbook = openpyxl.load_workbook("report.xlsx", read_only=True)
    names = ["Summary", "Profiles", "Indices", "Rules", "Typing tool", "Typing list", "Typing scores"]
    assert workbook.sheetnames == [*(f"{name} {number}" for number in (1, 2) for name in names), "Settings"]
    assert workbook["Summary 2"]["A1"].value.endswith("group: a/b:[c]")


def test_typing_formulas_match_cluster_predict(libreoffice, output_directory, respondents):
    with connect() as connection:
        connection.execute(f"""CREATE TABLE labeled AS FROM '{output_directory}/labels.parquet';
            CREATE TABLE typing AS FROM cluster_typing('labeled', columns := {FEATURES})""")
        expected = connection.sql("FROM cluster_predict('labeled', 'typing', probabilities := true)").df().head(150)
    assert set(expected.cluster) == {1, 2, 3}

    workbook = openpyxl.load_workbook(output_directory / "report.xlsx")
    header = find_row(workbook["Typing list"], "Respondent")
    columns, first_row = {cell.value: cell.column for cell in header}, header[0].row + 1
    rows = respondents[FEATURES].head(150).to_dict("records")
    rows[1] |= {"frequency": f" {rows[1]['frequency'].upper()} ", "is_member": "yes" if rows[1]["is_member"] else "no"}
    invalid_answers = {
        "=rating": [None, 0, 99, 2.5, "three", "#N/A"],
        "frequency": [None, " ", "Oft*", 3],
        "store": [None, "*", "a?", "#N/A"],
        "is_member": [None, "maybe"],
        "spend": [None, -1, 9999, "12 dollars"],
    }
    rows += [rows[0] | {name: value} for name, values in invalid_answers.items() for value in values]

    def write_answer(cell, value):
        cell.value = value
        if value in STORES:
            cell.data_type = "s"

    for offset, row in enumerate(rows):
        for name, value in row.items():
            write_answer(workbook["Typing list"].cell(first_row + offset, columns[name]), value)
    for file_name, row in ("valid.xlsx", rows[0]), ("blank.xlsx", rows[0] | {"=rating": None}):
        for name, value in row.items():
            write_answer(find_row(workbook["Typing tool"], name)[1], value)
        workbook.save(file_name)  # without cached values, so LibreOffice calculates every formula
        if file_name == "valid.xlsx":
            del workbook["Typing list"]
    profile = f"-env:UserInstallation={(output_directory / 'profile').as_uri()}"
    command = [libreoffice, profile, "--headless", "--convert-to", "xlsx", "--outdir", "calculated"]
    subprocess.run([*command, "valid.xlsx", "blank.xlsx"], check=True, capture_output=True, timeout=300)

    valid, blank = (openpyxl.load_workbook(f"calculated/{name}.xlsx", data_only=True) for name in ("valid", "blank"))
    checks, clusters, probabilities = (
        [valid["Typing list"].cell(first_row + offset, columns[name]).value for offset in range(len(rows))]
        for name in ("Check", "Segment", "Confidence")
    )
    assert clusters[:150] == expected.cluster.tolist()
    assert probabilities[:150] == pytest.approx(expected.probability.tolist())
    assert checks[150:] == ["Missing or not allowed"] * (len(rows) - 150)
    assert not any(clusters[150:])
    assert find_row(valid["Typing tool"], "Segment")[1].value == expected.cluster[0]
    assert find_row(valid["Typing tool"], "Name")[1].value == find_row(valid["Summary"], expected.cluster[0])[1].value
    assert not find_row(blank["Typing tool"], "Segment")[1].value
    assert find_row(blank["Typing tool"], "=rating")[2].value == "Missing"
