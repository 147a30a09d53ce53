"""read_survey on SPSS and Stata files."""

import datetime
import json

import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from survey_exports import AGREEMENT

from duckdb_cluster import read_survey
from duckdb_cluster.errors import ClusterError

WRITERS = {"sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta}
REGIONS = {1: "North", 2: "South", 3: "East"}


def write_file(directory, suffix, columns, **options):
    WRITERS[suffix](pd.DataFrame(columns), directory / f"a.{suffix}", **options)
    return directory / f"a.{suffix}"


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    ("labels", "codes", "expected"),
    [
        (dict(enumerate(AGREEMENT, 1)) | {9: "Don't know"}, [1, 5, 9], [1, 5, None]),
        (dict(enumerate(reversed(AGREEMENT), 1)), [1, 2, 5], [1, 2, 5]),
        (dict(zip([1, 2, 8, 3, 4], AGREEMENT)), [1, 8, 4], [1, 3, 5]),
        ({1: "Left", 7: "Right"}, [1, 4, 7], [1, 4, 7]),
        ({1: "1 Left", 2: "2", 3: "3 Right"}, [1, 2, 3], [1, 2, 3]),
        ({89: "89 or older", 99: "Refused"}, [23, 89, 99], [23, 89, None]),
        ({1: "Yes", 2: "No", 8: "Not sure"}, [1, 2, 8], [True, False, None]),
        (REGIONS, [3, 1, 1], ["East", "North", "North"]),
        (REGIONS, [3, 1, 7], ["East", "North", "(7)"]),
        ({1: "1. North", 2: "2. South", 3: "3. East"}, [1, 2, 3], ["1. North", "2. South", "3. East"]),
        ({1: "Shop", 2: "Other", 3: "Other"}, [1, 2, 3], ["Shop", "Other (2)", "Other (3)"]),
    ],
)
def test_labeled_variable(tmp_path, suffix, labels, codes, expected):
    path = write_file(tmp_path, suffix, {"q": codes}, variable_value_labels={"q": labels}, column_labels=["Which one?"])
    table = read_survey(path)
    assert [(type(value), value) for value in table["q"].to_pylist()] == [(type(value), value) for value in expected]
    assert pa.types.is_dictionary(table["q"].type) == isinstance(expected[0], str)
    assert table.field("q").metadata[b"question"] == b"Which one?"


def test_spss_missing_values_and_measurement_levels(tmp_path):
    labels = {1: "Nie", 2: "Selten", 3: "Oft", 97: "Filter"}
    path = write_file(
        tmp_path,
        "sav",
        {"ordinal": [1, 3, 97], "nominal": [1, 3, 97], "income": [-1, 2.5, -8], "text": ["n", "s", "x"]},
        variable_value_labels={"ordinal": labels, "nominal": labels, "text": {"n": "North", "s": "South"}},
        variable_measure={"ordinal": "ordinal", "nominal": "nominal"},
        missing_ranges={"ordinal": [97], "nominal": [97], "income": [{"lo": -9, "hi": -1}], "text": ["x"]},
    )
    table = read_survey(path)
    assert table.to_pydict() == {
        "ordinal": [1, 3, None],
        "nominal": ["Nie", "Oft", None],
        "income": [None, 2.5, None],
        "text": ["North", "South", None],
    }
    assert table["nominal"].chunk(0).dictionary.to_pylist() == ["Nie", "Selten", "Oft"]
    assert json.loads(table.field("ordinal").metadata[b"value_labels"]) == {"1": "Nie", "2": "Selten", "3": "Oft"}


def test_stata_extended_missing_values_and_dates(tmp_path):
    days = [datetime.date(2026, 1, 31), datetime.date(2026, 2, 1)]
    path = write_file(
        tmp_path,
        "dta",
        {"region": [2, "a"], "day": days},
        variable_value_labels={"region": REGIONS | {"a": "Abroad"}},
        missing_user_values={"region": ["a"]},
    )
    assert read_survey(path).to_pydict() == {"region": ["South", None], "day": days}


def test_qualtrics_spss_export(tmp_path):
    columns = {"Status": [1, 0, 0], "Duration__in_seconds_": [5, 60, 70], "ResponseId": ["R_1", "R_2", "R_3"]}
    columns |= {"Q1_1": [1, 1, None], "Q1_2": [1, None, 1]}
    labels = {"Status": {0: "IP Address", 1: "Survey Preview"}, "Q1_1": {1: "Mail"}, "Q1_2": {1: "Phone"}}
    table = read_survey(write_file(tmp_path, "sav", columns, variable_value_labels=labels))
    assert table.select(["Q1_1", "Q1_2"]).to_pydict() == {"Q1_1": [True, False], "Q1_2": [False, True]}
    assert table.field("Duration__in_seconds_").metadata[b"role"] == b"metadata"


@pytest.mark.parametrize("suffix", WRITERS)
def test_truncated_file_gets_an_error(tmp_path, suffix):
    path = write_file(tmp_path, suffix, {"a": range(200), "b": range(200)}, variable_value_labels={"a": REGIONS})
    content = path.read_bytes()
    for length in [*range(0, len(content), 208), len(content) - 60]:
        path.write_bytes(content[:length])
        with pytest.raises(ClusterError, match="it is damaged"):
            read_survey(path)
