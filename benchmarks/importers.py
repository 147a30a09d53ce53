"""CPU time of importing a survey file, beside that of the library that parses it."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow.csv
import pyreadstat
import python_calamine
import xlsxwriter

from benchmarks.harness import Study
from duckdb_cluster.importers.database import store_survey
from duckdb_cluster.importers.survey import read_survey
from duckdb_cluster.quoting import quote_literal

ROW_COUNT, COLUMN_COUNT = 100_000, 300
_AGREEMENT = dict(enumerate(["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"], 1))
_REGIONS = dict(enumerate(["North", "South", "East", "West", "Central"], 1))


def _generate_survey(seed: int, row_count: int) -> tuple[pd.DataFrame, dict[str, dict[int, str]]]:
    """Return codes and value labels: 80% ratings, 10% categories and 10% amounts, with 3% of the cells missing."""
    generator = np.random.default_rng(seed)
    columns, labels = {}, {}
    for index in range(COLUMN_COUNT):
        name = f"Q{index + 1}"
        if index % 10:
            values = generator.integers(1, 6, row_count)
            labels[name] = _REGIONS if index % 10 == 1 else _AGREEMENT
        else:
            values = generator.lognormal(3, 1, row_count).round(2)
        columns[name] = np.where(generator.random(row_count) < 0.03, np.nan, values)
    return pd.DataFrame(columns), labels


def _write_file(path: Path, codes: pd.DataFrame, labels: dict[str, dict[int, str]]) -> None:
    if path.suffix in (".sav", ".dta"):
        write = pyreadstat.write_sav if path.suffix == ".sav" else pyreadstat.write_dta
        write(codes, path, column_labels=[f"Question {name}?" for name in codes], variable_value_labels=labels)
        return
    answers = pd.DataFrame({name: codes[name].map(labels[name]) if name in labels else codes[name] for name in codes})
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(pyarrow.table(answers), path, pyarrow.csv.WriteOptions(quoting_style="none"))
        return
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, answers.columns)
        for index, name in enumerate(answers):
            sheet.write_column(1, index, answers[name].astype(object).fillna(""))


def _read_workbook(path: Path) -> object:
    workbook = python_calamine.CalamineWorkbook.from_path(path)
    return workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()


def _load_csv_with_duckdb(path: Path) -> None:
    with duckdb.connect(path.with_name("baseline.duckdb")) as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(f"CREATE TABLE survey AS FROM {quote_literal(str(path))}")


_LIBRARIES: dict[str, dict[str, Callable[[Path], object]]] = {
    ".sav": {"`pyreadstat.read_sav`": pyreadstat.read_sav},
    ".dta": {"`pyreadstat.read_dta`": pyreadstat.read_dta},
    ".xlsx": {"python-calamine": _read_workbook},
    ".csv": {"`pyarrow.csv.read_csv`": pyarrow.csv.read_csv, "DuckDB `CREATE TABLE AS`": _load_csv_with_duckdb},
}


def _measure_cpu_time[Result](function: Callable[..., Result], *arguments: object) -> tuple[float, Result]:
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def compare_import_times(seed: int, scale: float, suffixes: tuple[str, ...] = tuple(_LIBRARIES)) -> Iterator[str]:
    """Yield a Markdown table of CPU seconds for `scale` * ROW_COUNT rows. The import includes writing the database."""
    codes, labels = _generate_survey(seed, max(100, round(scale * ROW_COUNT)))
    yield f"| {len(codes):,} x {COLUMN_COUNT} | Library | Its CPU time | `read_survey` | `import` |"
    yield "|---|---|---|---|---|"
    for suffix in suffixes:
        with tempfile.TemporaryDirectory() as directory:
            _write_file(path := Path(directory, f"survey{suffix}"), codes, labels)
            read_seconds, table = _measure_cpu_time(read_survey, path)
            store_seconds, _ = _measure_cpu_time(store_survey, table, Path(directory, "survey.duckdb"), "survey", False)
            for library, read_file in _LIBRARIES[suffix].items():
                seconds = _measure_cpu_time(read_file, path)[0]
                ratios = f"{read_seconds / seconds:.2f}x | {(read_seconds + store_seconds) / seconds:.2f}x"
                yield f"| `{suffix}` | {library} | {seconds:.1f} s | {ratios} |"


STUDIES = [Study("Importing a survey file", compare_import_times)]
