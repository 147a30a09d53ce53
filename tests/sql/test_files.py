"""Survey exports as people save them: the clean file's clusters, or an error that names the cause."""

import duckdb
import numpy as np
import pytest
from support import call_function, create_table, make_likert

from duckdb_cluster.preprocessing.text import ValueCounts

HEADER = ["respondent_id", "region", "q1", "q2", "q3", "spend", "member", "answered"]
ROWS = [
    [
        *(str(1 + index), ["North", "South"][index % 2], *(str(int(answer)) for answer in answers)),
        *(f"{800 + index * 37 % 101 * 9.25:.2f}", ["Yes", "No", "No"][index % 3], f"2024-01-0{1 + index % 5}"),
    ]
    for index, answers in enumerate(make_likert(60, 3, 3))
]
METRICS = ["manhattan", "gower"]


def join_lines(*rows, delimiter=","):
    return "".join(delimiter.join(row) + "\n" for row in rows)


def replace_cells(value, columns=(2, 5, 6, 7)):
    return [
        [value if j in columns and index == 7 * j else cell for j, cell in enumerate(row)]
        for index, row in enumerate(ROWS)
    ]


CLEAN = join_lines(HEADER, *ROWS)
DECIMAL_COMMAS = join_lines(HEADER, *ROWS, delimiter=";").replace(".", ",")
TITLED = join_lines(["Wave 3"] + [""] * 7, [""] * 8) + CLEAN


@pytest.fixture
def fit_csv(con, tmp_path):
    def get_assignments(content, options=None, **arguments):
        path = tmp_path / f"{abs(hash(content))}.csv"
        path.write_bytes(content.encode())
        if options:
            con.execute(f"CREATE OR REPLACE VIEW v AS FROM read_csv('{path}', {options})")
        result = call_function(con, "kmedoids", "v" if options else str(path), **arguments).dropna(subset="cluster")
        return list(zip(result.cluster, result.distance.round(9)))

    return get_assignments


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("content", "options"),
    [
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n"), None, id="byte order mark"),
        pytest.param(CLEAN.replace(",", ";"), None, id="semicolons"),
        pytest.param(CLEAN.replace(",", "\t"), None, id="tabs"),
        pytest.param(CLEAN.replace(",", ", "), None, id="spaces"),
        pytest.param("Wave 3\n" + CLEAN, None, id="title line"),
        pytest.param(join_lines(HEADER, *ROWS[:9], [""] * 8, [], *ROWS[9:], [""] * 8), None, id="empty rows"),
        pytest.param(
            join_lines(["", *HEADER], *([str(index), *row] for index, row in enumerate(ROWS))), None, id="index"
        ),
        pytest.param(CLEAN.replace("\n", ",\n"), None, id="empty column"),
        pytest.param(DECIMAL_COMMAS, "delim := ';', decimal_separator := ','", id="decimal commas"),
        pytest.param(TITLED, "skip := 2", id="title rows"),
    ],
)
def test_file_variants_give_the_clean_result(fit_csv, content, options, metric):
    assert fit_csv(content, options, metric=metric) == fit_csv(CLEAN, metric=metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("marker", ["NA", "#N/A", "n/a", "."])
def test_a_marker_in_numbers_booleans_and_dates_is_an_empty_cell(fit_csv, marker, metric):
    assert fit_csv(join_lines(HEADER, *replace_cells(marker)), metric=metric) == fit_csv(
        join_lines(HEADER, *replace_cells("")), metric=metric
    )


TOTALS = ["Total", "", *(f"{sum(float(row[j]) for row in ROWS):.2f}" for j in range(2, 6)), "", ""]
QUESTIONS = [f"What about {name}?" for name in HEADER]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(DECIMAL_COMMAS, "'spend' holds numbers written as .*decimal_separator", id="decimal commas"),
        pytest.param(TITLED, "row 2 holds 'respondent_id', 'q1'.*like a header.*skip", id="title rows"),
        pytest.param(join_lines(HEADER, QUESTIONS, *ROWS), "row 1 holds 'What about.*like a header", id="two headers"),
        pytest.param(CLEAN + CLEAN, "row 61 holds 'respondent_id'.*like a header", id="two files in one"),
        pytest.param(CLEAN + join_lines(TOTALS), "row 61 is the sum of all other rows in 'q1'", id="totals"),
        pytest.param(
            join_lines(HEADER, *replace_cells("#DIV/0!", [5])), "'spend' holds numbers, but also '#DIV", id="error"
        ),
        pytest.param(f"```csv\n{CLEAN}```\n", "one column '```csv'.*Remove stray lines", id="stray lines"),
    ],
)
def test_malformed_files_are_refused_with_the_cause(fit_csv, content, message, metric):
    with pytest.raises(duckdb.Error, match=message):
        fit_csv(content, metric=metric)


def test_kmodes_refuses_a_header_row(con):
    create_table(con, {name: [name, *"123123123"] for name in ("q1", "q2", "q3")})
    with pytest.raises(duckdb.Error, match="row 1 holds 'q1', 'q2', 'q3'"):
        call_function(con, "kmodes")


def test_one_respondent_who_repeats_a_text_is_not_a_header(con):
    create_table(con, {name: ["Unwilling", *"123123123"] for name in ("q1", "q2", "q3")})
    assert call_function(con, "kmodes", k=4).cluster.value_counts().tolist() == [3, 3, 3, 1]


@pytest.mark.parametrize("values", [2.0 ** np.arange(45), np.append(np.ones(20), 21), np.append(np.zeros(20), [1, 1])])
def test_a_large_row_is_no_row_of_totals(con, values):
    create_table(con, {"a": values, "b": values * 3})
    assert call_function(con, "kmedoids", k=2).cluster.max() == 2


def test_a_rating_that_is_mostly_words_is_refused(con):
    create_table(con, {"x": np.arange(70) % 4, "q": ["1", "2", "3", *["It depends"] * 4] * 10})
    with pytest.raises(duckdb.Error, match="'q' holds numbers, but also 'It depends'"):
        call_function(con, "kmedoids")


@pytest.mark.parametrize("metric", METRICS)
def test_a_second_header_above_worded_answers_is_refused(fit_csv, metric):
    answers = [[["Disagree", "Neutral", "Agree"][(index + shift) % 3] for shift in range(3)] for index in range(30)]
    with pytest.raises(duckdb.Error, match=r"row 1 holds 'Is it cheap\?'.*like a header"):
        fit_csv(join_lines(["a", "b", "c"], ["Is it cheap?", "Is it good?", "Is it new?"], *answers), metric=metric)


ANSWERS = [row[2:5] for row in ROWS]
QUALTRICS_HEADER = [
    "StartDate",
    "Status",
    "Progress",
    "Duration (in seconds)",
    "Finished",
    "ResponseId",
    "Q1",
    "Q2",
    "Q3",
]
QUALTRICS_ROWS = [
    ["2024-01-01 10:00:00", "0", str(100 - index % 3), str(200 + index * 37 % 900), "1", f"R_{index}x", *answers]
    for index, answers in enumerate(ANSWERS)
]
RAW_EXPORTS = {
    "Qualtrics": join_lines(
        QUALTRICS_HEADER,
        ["Start Date", "Response Type", *QUALTRICS_HEADER[2:6], "Cheap?", "Good?", "New?"],
        [f'"{{""ImportId"":""{name}""}}"' for name in QUALTRICS_HEADER],
        *QUALTRICS_ROWS,
    ),
    "SurveyMonkey": join_lines(
        ["Respondent ID", "Collector ID", "Rate these", "", ""],
        ["", "", "Price", "Quality", "Novelty"],
        *([str(10**10 + index), "42", *answers] for index, answers in enumerate(ANSWERS)),
    ),
}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("platform", RAW_EXPORTS)
def test_a_raw_export_is_refused_with_the_import_command(fit_csv, platform, metric):
    with pytest.raises(duckdb.Error, match=f"raw {platform} export.*duckdb-cluster import FILE"):
        fit_csv(RAW_EXPORTS[platform], metric=metric)


def test_named_columns_of_a_raw_export_are_refused(fit_csv):
    with pytest.raises(duckdb.Error, match="raw Qualtrics export"):
        fit_csv(RAW_EXPORTS["Qualtrics"], columns=["Q1", "Q2"])


@pytest.mark.parametrize("metric", METRICS)
def test_platform_metadata_are_not_features(fit_csv, metric):
    expected = fit_csv(join_lines(QUALTRICS_HEADER[-3:], *ANSWERS), metric=metric)
    assert fit_csv(join_lines(QUALTRICS_HEADER, *QUALTRICS_ROWS), metric=metric) == expected


def test_yes_and_no_as_text_count_in_a_model_too(con):
    con.execute("CREATE TABLE t AS SELECT i % 3 AS x, ['Yes', 'no', 'NA'][1 + i % 7 % 3] AS member FROM range(70) r(i)")
    con.execute("CREATE TABLE flags AS SELECT x, TRY_CAST(member AS BOOLEAN) AS member FROM t")
    con.execute("CREATE TABLE model AS FROM cluster_model('t')")
    expected = call_function(con, "kmedoids", "flags").cluster.tolist()
    assert call_function(con, "kmedoids").cluster.tolist() == expected
    (expression,) = con.execute("FROM cluster_model_sql('model')").fetchall()[0]
    for source in "t", "flags":
        assert con.execute(f"SELECT {expression} AS cluster FROM {source}").df().cluster.tolist() == expected
        assert con.execute(f"FROM cluster_predict('{source}', 'model')").df().cluster.tolist() == expected


@pytest.mark.parametrize("order", ["i", "-i"])
@pytest.mark.parametrize(("words", "outcome"), [(5000, "skimmed"), (2600, "counted"), (2499, "refused")])
@pytest.mark.in_process
def test_free_text_is_left_out_without_counting_it(con, monkeypatch, order, words, outcome):
    counted_lengths, count_values = [], ValueCounts.from_values
    monkeypatch.setattr(
        ValueCounts, "from_values", lambda values: counted_lengths.append(len(values)) or count_values(values)
    )
    con.execute(f"""
        CREATE TABLE t AS SELECT i % 2 AS x, if(i < {words}, 'I would say ' || i, (i / 2)::VARCHAR) AS remark
        FROM range(5000) r(i) ORDER BY {order}
    """)
    if outcome == "refused":
        with pytest.raises(duckdb.Error, match="'remark' holds numbers, but also"):
            call_function(con, "kmeans", k=2)
    else:
        assert call_function(con, "kmeans", k=2).distance.max() < 1e-12
        assert outcome == "counted" or max(counted_lengths, default=0) < 5000


@pytest.mark.parametrize("decimals", [1, 9])
def test_row_of_averages_is_refused(con, decimals):
    ratings = make_likert(70, 4, 2)
    create_table(con, np.vstack([ratings, ratings.mean(axis=0).round(decimals), np.full(4, np.nan)]))
    with pytest.raises(duckdb.Error, match="row 71 is the mean of all other rows in 'x0'"):
        call_function(con, "kmeans")
    create_table(con, np.vstack([ratings, [1.5, 4.5, 1.5, 4.5]]))
    assert call_function(con, "kmeans").cluster.notna().all()
