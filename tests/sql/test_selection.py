"""Default column selection on realistic tables: the right features, or an error whose hints work."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score
from support import build_call_sql, call_function, create_table, load_dataset

from duckdb_cluster.distances.metrics import METRICS
from duckdb_cluster.errors import ClusterError
from duckdb_cluster.preprocessing.feature_table import read_features
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.source import Source
from duckdb_cluster.runtime.execution import ExecutionContext

pytestmark = pytest.mark.numerical

ROW_COUNT = 300
INDICES = np.arange(ROW_COUNT)
SEGMENTS = INDICES % 2
AGREEMENT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
UNKNOWN_SCALE = ["Nie", "Selten", "Manchmal", "Oft", "Immer"]


def make_ratings(column_count=6):
    """Return ratings from 1 to 5 that separate SEGMENTS."""
    noise = np.random.default_rng(0).integers(0, 3, (ROW_COUNT, column_count))
    return pd.DataFrame(1 + 2 * ((SEGMENTS[:, None] + np.arange(column_count)) % 2) + noise).add_prefix("q")


def label_ratings(ratings, scale):
    return ratings.map(lambda rating: scale[rating - 1])


def replace_cells(table, value, share=0.03):
    return table.mask(np.random.default_rng(1).random(table.shape) < share, value)


def cycle_values(*values):
    return [values[index % len(values)] for index in INDICES]


def get_used_columns(con, **arguments):
    return call_function(con, "cluster_features", **arguments).query("used").column_name.tolist()


def get_kinds(con, **arguments):
    return call_function(con, "cluster_features", **arguments).set_index("column_name").kind.to_dict()


def fit_table(con, table, **arguments):
    """Return the result's cluster and distance columns."""
    create_table(con, table)
    return call_function(con, "kmedoids", k=2, **arguments).iloc[:, [0, 2]].astype(float)


def assert_same_fit(con, table, expected_table, shared=None, **arguments):
    shared = shared or {}
    pd.testing.assert_frame_equal(
        fit_table(con, table, **shared, **arguments), fit_table(con, expected_table, **shared)
    )


def read_table_features(con, metric="manhattan", **arguments):
    """Select the features of the table t in Python, where an error keeps its fields. Return the notices."""
    types = {name: sql_type for name, sql_type, *_ in con.execute("DESCRIBE t").fetchall()}
    rows = con.table("t").to_arrow_table().to_struct_array().combine_chunks()
    with (context := ExecutionContext()).activate():
        source = Source(types, [rows], [pa.array(np.arange(len(rows)))])
        read_features(source, PreprocessingOptions.from_arguments(arguments), METRICS[metric])
    return context.notices


# Worded answers


@pytest.mark.parametrize("metric", ["manhattan", "gower"])
@pytest.mark.parametrize(
    "scale",
    [
        AGREEMENT,
        ["Never", "Rarely", "Sometimes", "Often", "Always"],
        ["Very dissatisfied", "Dissatisfied", "Neutral", "Satisfied", "Very satisfied"],
        ["Not at all important", "Slightly important", "Moderately important", "Very important", "Extremely important"],
        ["Very_unlikely", "Unlikely", "Neutral", "Likely", "Very_likely"],
        ["1 - Cold", "2", "3", "4", "5 - Hot"],
    ],
    ids=lambda scale: scale[0],
)
def test_known_scales_give_the_fit_of_their_ranks(con, scale, metric):
    ratings, age = make_ratings(10), 18 + INDICES * 7 % 60
    assert_same_fit(con, label_ratings(ratings, scale).assign(age=age), ratings.assign(age=age), {"metric": metric})
    assert adjusted_rand_score(SEGMENTS, call_function(con, "kmedoids", k=2).cluster) > 0.95


@pytest.mark.parametrize("metric", ["manhattan", "gower"])
@pytest.mark.parametrize("non_answer", ["Don't know", "Don\u2019t  Know ", "Prefer not to say", "Refused"])
def test_non_answers_are_missing(con, non_answer, metric):
    table = pd.DataFrame({"owns": cycle_values("Yes", "No", "No"), "rating": make_ratings().q0.astype(str)})
    table["agrees"] = label_ratings(make_ratings(), AGREEMENT).q1
    is_replaced = np.eye(ROW_COUNT, 3, dtype=bool)
    assert_same_fit(con, table.mask(is_replaced, non_answer), table.mask(is_replaced), {"metric": metric})
    assert get_used_columns(con, metric=metric) == ["owns", "rating", "agrees"]


def test_a_non_answer_is_a_level_if_declared_real_or_frequent(con):
    create_table(con, {"party": ["Red", "Blue", "Red", "Blue", "Refused"], "x": [0, 1, 0, 1, 0]})
    distances = call_function(con, "cluster_distances", metric="gower").distance
    assert distances[3] == 0
    assert call_function(con, "cluster_distances", metric="gower", missing_values=[]).distance[3] == 0.5
    create_table(con, {"loan": ["Approved", "Pending", "Refused"], "x": [0, 1, 0]})
    assert call_function(con, "cluster_distances", metric="gower").distance.tolist() == [1, 0.5, 1]


@pytest.mark.parametrize("metric", ["manhattan", "gower"])
@pytest.mark.parametrize(
    "labels", [("Selected",) * 3, ("TV", "Web", "Radio"), (1, 1, 1), (1, 2, 3), (True,) * 3], ids=str
)
def test_checkboxes_are_booleans(con, labels, metric):
    flags = pd.DataFrame({"tv": SEGMENTS == 0, "web": INDICES % 3 == 0, "radio": INDICES % 25 > 0})
    checkboxes = pd.DataFrame(
        {name: [label if flag else None for flag in flags[name]] for name, label in zip(flags, labels)}
    )
    assert_same_fit(con, checkboxes, flags, {"metric": metric})
    create_table(con, checkboxes)
    assert set(get_kinds(con, metric=metric).values()) == {"boolean"}


def test_a_single_checkbox_is_recognized_by_its_label(con):
    ratings = make_ratings()
    assert_same_fit(con, ratings.assign(tv=cycle_values("Selected", None, None)), ratings.assign(tv=INDICES % 3 == 0))


def test_constants_that_a_join_left_empty_are_no_checkboxes(con):
    ratings = make_ratings()
    assert_same_fit(con, ratings.assign(currency=cycle_values("USD", None), version=cycle_values(1, None)), ratings)


@pytest.mark.parametrize("function", ["kmedoids", "kmodes"])
def test_spellings_of_a_category_are_one_level(con, function):
    arguments = {"k": 2, "metric": "gower"} if function == "kmedoids" else {"k": 2}
    create_table(con, {"sex": cycle_values("Male", "female", "male", "Female", "Male ", " FEMALE")})
    result = call_function(con, function, **arguments)
    assert (adjusted_rand_score(SEGMENTS, result.cluster), result.distance.max()) == (1, 0)


@pytest.mark.parametrize(
    ("others", "is_level"), [(("EU", "APAC"), True), (("North", "South"), False), (("YES", "NO"), False)]
)
def test_na_is_a_level_among_upper_case_codes(con, others, is_level):
    create_table(con, {"region": ["NA", *others], "x": [0, 1, 2]})
    distance = call_function(con, "cluster_distances", metric="gower").distance[0]
    assert distance == (0.75 if is_level else 0.5)


def test_codes_with_leading_zeros_are_categories(con):
    create_table(con, {"plan": ["01", "02", "99"]})
    assert call_function(con, "cluster_distances", metric="gower").distance.tolist() == [1, 1, 1]


# Identifiers

RANDOM_INTEGERS = np.random.default_rng(0).choice(10**7, ROW_COUNT, replace=False)
SHUFFLED_RANKS = np.random.default_rng(0).permutation(ROW_COUNT) + 1


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Customer Key", RANDOM_INTEGERS),
        ("sku", RANDOM_INTEGERS % 100_000),
        ("account_number", RANDOM_INTEGERS),
        ("idno", RANDOM_INTEGERS),
        ("zip", 10_000 + RANDOM_INTEGERS % 40 * 1000),
        ("phone", [str(5_550_000_000 + number) for number in RANDOM_INTEGERS]),
        ("phone", [f"555.{number % 10_000}" for number in RANDOM_INTEGERS[:-1]] + ["555-1234"]),
        ("respondent", SHUFFLED_RANKS * 7),
        ("respondent", np.minimum(SHUFFLED_RANKS, ROW_COUNT - 1)),
        ("n", np.minimum(SHUFFLED_RANKS, ROW_COUNT - 1)),
        ("n", np.random.default_rng(0).choice(800, ROW_COUNT, replace=False)),
        ("ref", [f"{number:08}" for number in RANDOM_INTEGERS]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("metric", ["manhattan", "gower"])
def test_identifiers_are_left_out(con, name, values, metric):
    create_table(con, {name: values, "x": SEGMENTS})
    assert get_used_columns(con, metric=metric) == ["x"]
    assert get_kinds(con, metric=metric)[name] == "identifier"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("recency_rank", SHUFFLED_RANKS),
        ("uses_face_id", INDICES % 3 % 2),
        ("Trust in digital ID", 1 + INDICES % 5),
        ("income", RANDOM_INTEGERS),
        ("household", 1 + INDICES % 6),
        ("phone", 1 + INDICES % 5),
        ("phone_minutes", RANDOM_INTEGERS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_measurements_that_resemble_identifiers_are_features(con, name, values):
    create_table(con, {name: values, "x": SEGMENTS})
    assert get_used_columns(con) == [name, "x"]
    assert get_kinds(con, metric="gower")[name] == "number"


@pytest.mark.parametrize("name", ["party_id", "region"])
def test_a_key_with_few_values_is_a_category(con, name):
    table = make_ratings().assign(**{name: 1 + INDICES % 5})
    assert_same_fit(con, table, table.assign(**{name: cycle_values(*"vwxyz")}), {"metric": "gower"})
    assert_same_fit(con, table, make_ratings())


def test_an_identifier_is_never_a_fallback_feature(con):
    con.execute("CREATE TABLE t AS SELECT i AS n, 'note ' || i AS note FROM range(50) r(i)")
    with pytest.raises(duckdb.InvalidInputException, match=r"no column can be used \('n': distinct integers"):
        call_function(con, "kmeans")


# Missing codes


@pytest.mark.parametrize(("code", "share"), [(99, 0.03), (-99, 0.01), (9, 0.05), (8, 0.04), (-1, 0.02), (999, 0.002)])
def test_missing_codes_stop_the_fit_until_declared(con, code, share):
    table = replace_cells(make_ratings(), code, share)
    create_table(con, table)
    with pytest.raises(duckdb.InvalidInputException, match=rf"missing_values := \[{code}\].*missing_values := \[\]"):
        call_function(con, "kmeans")
    assert call_function(con, "cluster_features").reason.str.startswith("a fit would stop").any()
    assert_same_fit(con, table, table.replace(code, np.nan), missing_values=[code])
    pd.testing.assert_frame_equal(fit_table(con, table, missing_values=[]), fit_table(con, table + 0.5))


def test_a_list_of_codes_applies_outside_a_scale_and_a_map_by_column(con):
    table = replace_cells(make_ratings(), 99).assign(age=[99, -99, *(18 + INDICES[2:] * 7 % 60)])
    expected = table.replace([99, -99], np.nan)
    assert_same_fit(con, table, expected, missing_values={"q*": [99], "age": [99, -99]})
    expected.loc[0, "age"] = 99
    assert_same_fit(con, table, expected, missing_values=[99, -99])


@pytest.mark.parametrize(
    "values", [INDICES % 100, 18 + INDICES % 82, INDICES % 11 - 1, INDICES % 10, np.append(INDICES[1:] % 4, 9)]
)
def test_real_values_that_equal_a_code_are_not_refused(con, values):
    assert fit_table(con, {"value": values, "x": SEGMENTS}).notna().all(axis=None)


def test_declared_texts_are_missing(con):
    worded = label_ratings(make_ratings(), AGREEMENT)
    assert_same_fit(con, replace_cells(worded, "k.A."), replace_cells(worded, None), missing_values=["K.A."])


# Types and roles


def test_dates_saved_as_numbers_are_left_out(con):
    create_table(con, {"signup_date": 45_000 + INDICES % 90, "spend_to_date": 45_000 + INDICES % 70, "x": SEGMENTS})
    assert get_used_columns(con) == ["spend_to_date", "x"]


def test_an_interval_is_a_feature(con):
    con.execute("CREATE TABLE t AS SELECT unnest(['0 days', '36 hours', '-14 months 1 second', NULL])::INTERVAL AS gap")
    seconds = con.execute("SELECT epoch(gap) FROM t LIMIT 3").df().iloc[:, 0]
    pairs = call_function(con, "cluster_distances", metric="manhattan", scale="none").dropna()
    assert pairs.distance.tolist() == [abs(seconds[a - 1] - seconds[b - 1]) for a, b in zip(pairs.row_a, pairs.row_b)]
    assert len(pairs) == 3


@pytest.mark.parametrize(
    "noise",
    ["a / s + b / s + c / s", "1 - (a / s + b / s + c / s)", "(a / s)::FLOAT + (b / s)::FLOAT + (c / s)::FLOAT"],
)
def test_rounding_noise_is_constant(con, noise):
    create_table(con, pd.DataFrame(np.random.default_rng(0).random((ROW_COUNT, 3)), columns=list("abc")), "parts")
    con.execute(f"CREATE TABLE t AS SELECT {noise} AS noise, a FROM (SELECT *, a + b + c AS s FROM parts)")
    assert con.execute("SELECT count(DISTINCT noise) > 1 FROM t").fetchall() == [(True,)]
    expected = call_function(con, "kmeans", columns=["a"])
    pd.testing.assert_frame_equal(call_function(con, "kmeans"), expected)
    assert call_function(con, "kmeans", k=1, columns=["noise"]).distance.max() == 0


@pytest.mark.parametrize("values", [[1e-20, 2e-20, 9e-20], [1e15 + 1, 1e15 + 2, 1e15 + 9]])
def test_tiny_differences_are_real(con, values):
    assert fit_table(con, {"x": values}).cluster.tolist() == [1, 1, 2]


@pytest.mark.parametrize("columns", [None, ["longitude", "latitude"], ["latitude", "longitude"]], ids=str)
def test_haversine_identifies_coordinates_by_name(con, columns):
    create_table(con, {"longitude": [10.7, 18.1], "latitude": [59.9, 59.3]})
    pairs = call_function(con, "cluster_distances", metric="haversine", columns=columns)
    assert pairs.distance[0] == pytest.approx(421.47, abs=0.005)
    create_table(con, {"x": [10.7, 18.1], "y": [59.9, 59.3]})
    assert call_function(con, "cluster_distances", metric="haversine").distance.equals(pairs.distance)


def test_distance_beside_an_empty_cluster_is_a_feature(con):
    con.execute(
        "CREATE TABLE t AS SELECT NULL::INT AS cluster, (i % 7)::DOUBLE AS distance, i % 2 AS x FROM range(50) r(i)"
    )
    assert get_used_columns(con) == ["distance", "x"]
    con.execute("CREATE TABLE result AS FROM kmedoids('t')")
    silhouettes = call_function(con, "cluster_silhouette", "result", metric="manhattan")
    np.testing.assert_allclose(silhouettes.silhouette, silhouettes.silhouette_1)


def test_a_result_keeps_the_users_distance_by_name(con):
    con.execute("CREATE TABLE t AS SELECT 1 AS cluster, (i % 7)::DOUBLE AS distance, i % 2 AS x FROM range(50) r(i)")
    con.execute("CREATE TABLE result AS FROM kmedoids('t', columns := ['distance', 'x'])")
    assert get_used_columns(con, source="result", columns=["distance", "x"]) == ["distance_1", "x"]


def test_a_physical_weight_is_a_feature(con):
    create_table(con, load_dataset("datasets/mtcars"))
    assert "wt" in get_used_columns(con)
    assert call_function(con, "kmeans").cluster.nunique() == 3


def test_background_categories_do_not_stop_a_fit(con):
    create_table(con, load_dataset("ggplot2/mpg"))
    assert get_used_columns(con) == ["displ", "year", "cyl", "cty", "hwy"]
    assert call_function(con, "kmedoids").cluster.notna().all()


def test_patterns_in_columns_and_exclude(con):
    table = make_ratings(4).assign(q4_text=[f"note {index}" for index in INDICES], age=18 + INDICES % 60)
    create_table(con, table)
    assert get_used_columns(con, columns=["Q*"], exclude=["q1"]) == ["q0", "q2", "q3"]
    assert get_used_columns(con, exclude=["q*"]) == ["age"]
    assert_same_fit(con, table, make_ratings(4), columns=["q*"])
    with pytest.raises(duckdb.InvalidInputException, match=r"pattern 'z\*', which matches no column"):
        call_function(con, "kmeans", columns=["z*"])
    create_table(con, {"a*": [1, 2, 9], "ab": [5, 3, 1]})
    assert get_used_columns(con, columns=["a*"]) == ["a*"]
    assert get_used_columns(con, exclude=["a*"]) == ["ab"]


def test_selection_is_independent_of_row_and_column_order(con):
    table = label_ratings(make_ratings(), AGREEMENT).assign(
        n=INDICES, tv=cycle_values("TV", None), web=cycle_values(None, None, 1), party_id=INDICES % 4, x=INDICES // 100
    )
    create_table(con, table)
    expected = call_function(con, "cluster_features")
    create_table(con, table.sample(frac=1, random_state=0).iloc[:, ::-1])
    pd.testing.assert_frame_equal(call_function(con, "cluster_features")[::-1].reset_index(drop=True), expected)


# Errors and notices

SURVEY_WEIGHTS = np.random.default_rng(0).uniform(0.3, 1.7, ROW_COUNT)
UNRELATED_QUESTIONS = {f"topic_{name}": cycle_values(*(name + level for level in "abc")) for name in "uvwxyz"}
# A table, the call's arguments, and the parameters that the error must offer.
ERROR_CASES = {
    "questions and a row number": ({**UNRELATED_QUESTIONS, "n": INDICES}, {}, "metric levels"),
    "questions and age": ({**UNRELATED_QUESTIONS, "age": INDICES % 60}, {}, "metric levels exclude"),
    "an unknown scale": (
        label_ratings(make_ratings(), UNKNOWN_SCALE).assign(a=INDICES % 7, b=INDICES % 11, c=INDICES % 3),
        {"exclude": ["c"]},
        "metric levels exclude",
    ),
    "a typo": (
        label_ratings(make_ratings(), AGREEMENT).assign(q0=lambda table: table.q0.mask(INDICES == 0, "Agre")),
        {},
        "missing_values levels exclude",
    ),
    "a typo in one question": (
        make_ratings().assign(x=["Agre", *cycle_values(*AGREEMENT)[1:]]),
        {},
        "missing_values levels exclude",
    ),
    "a typo among yes and no": (
        make_ratings().assign(x=["Yse", *cycle_values("Yes", "No")[1:]]),
        {},
        "missing_values levels exclude",
    ),
    "named text": (
        make_ratings().assign(hue=cycle_values(*"rgb")),
        {"columns": ["q0", "hue"]},
        "levels metric columns",
    ),
    "text among numbers": (
        make_ratings().assign(x=["#REF!", *map(str, INDICES[1:] % 9)]),
        {},
        "missing_values exclude",
    ),
    "formatted numbers": (make_ratings().assign(x=cycle_values("$1", "$2")), {}, "exclude"),
    "codes": (replace_cells(make_ratings(), 99), {}, "missing_values missing_values"),
    "more codes": (replace_cells(make_ratings(), 99), {"missing_values": ["x"]}, "missing_values missing_values"),
    "codes by column": (replace_cells(make_ratings(), 99), {"missing_values": {"q0": [99]}}, "missing_values " * 2),
    "weight": (make_ratings().assign(weight=SURVEY_WEIGHTS), {}, "weight exclude columns"),
    "wt": (make_ratings().assign(wt=SURVEY_WEIGHTS), {"exclude": ["q0"]}, "weight exclude columns"),
    "embedding": ({"vector": make_ratings(8).to_numpy().tolist(), "n_tokens": INDICES % 50}, {}, "columns columns"),
    "part of a result": (make_ratings().assign(cluster=SEGMENTS, distance=SURVEY_WEIGHTS), {}, "columns exclude"),
    "both arguments": (make_ratings(), {"columns": ["q0", "q1"], "exclude": ["q1"]}, "exclude"),
    "a sparse column": (
        make_ratings().assign(x=cycle_values(1, 2, None, None, None)),
        {},
        "exclude missing missing metric",
    ),
    "sparse rows": (
        make_ratings().mask((INDICES[:, None] % 5 > 0) & (np.arange(6) > 1)),
        {"metric": "gower"},
        "exclude missing missing",
    ),
    "a filter question": (
        make_ratings().assign(has_car=cycle_values(1, 1, 0), km=cycle_values(5, 9, None)),
        {},
        "exclude missing missing metric",
    ),
    "missing is an error": (replace_cells(make_ratings(), np.nan), {"missing": "error"}, "missing missing"),
}


@pytest.mark.parametrize("case", ERROR_CASES)
def test_every_suggested_argument_works(con, case):
    table, arguments, expected_parameters = ERROR_CASES[case]
    create_table(con, table)
    with pytest.raises(ClusterError) as raised:
        read_table_features(con, **arguments)
    suggestions = raised.value.suggested_arguments
    assert [argument.name for argument in suggestions] == expected_parameters.split()
    with pytest.raises(duckdb.InvalidInputException) as sql_raised:
        call_function(con, "kmedoids", **arguments)
    assert str(raised.value) in str(sql_raised.value)
    for argument in suggestions:
        value = argument.value
        if value == [...]:  # only the user knows the order of the answers
            text_columns = pd.DataFrame(table).select_dtypes(exclude="number")
            value = [sorted(set(column)) for _, column in text_columns.items()]
        assert call_function(con, "kmedoids", k=2, **arguments | {argument.name: value}).cluster.nunique() == 2


def test_control_codes_in_errors_are_escaped(con):
    create_table(con, {"x\x1b[2J": ["1", "2", "3", "\x1b]0;title\x07\x9b"], "y": [1, 2, 3, 4]})
    with pytest.raises(duckdb.InvalidInputException) as raised:
        call_function(con, "kmeans")
    assert r"'x\x1b[2J' holds numbers, but also '\x1b]0;title\x07\x9b'" in str(raised.value)
    assert not {"\x1b", "\x07", "\x9b"} & set(str(raised.value))


def test_a_notice_names_the_columns_that_were_left_out(con):
    create_table(con, make_ratings().assign(**{"id": INDICES, "hue\x1b": cycle_values(*"rgb")}))
    assert read_table_features(con, exclude=["q0"]) == [r"left out 'id', 'hue\x1b'; cluster_features says why"]
    assert read_table_features(con, columns=["q0"]) == []


# Models


@pytest.mark.parametrize("metric", ["manhattan", "gower"])
def test_a_model_reads_columns_like_its_fit(con, metric):
    table = replace_cells(make_ratings(20), 99, 0.05).assign(
        agrees=cycle_values(*AGREEMENT, "Don't know", "agree "),
        tv=cycle_values("TV", None, None),
        web=cycle_values(1, None),
        region=cycle_values("NA", "EU", "APAC", "EU"),
    )
    table.iloc[0, 2:] = None
    create_table(con, table, "answers")
    con.execute("CREATE TABLE t AS SELECT *, to_days((rowid % 9)::INT) AS recency FROM answers")
    arguments = {"metric": metric, "missing_values": [99]}
    expected = call_function(con, "kmedoids", **arguments).cluster
    assert expected.isna().tolist() == [True] + [False] * (ROW_COUNT - 1)
    con.execute(f"CREATE TABLE model AS {build_call_sql('cluster_model', **arguments)}")
    (expression,) = con.execute("FROM cluster_model_sql('model')").fetchall()[0]
    for query in "FROM cluster_predict('t', 'model')", f"SELECT {expression} AS cluster FROM t":
        assert con.execute(query).df().cluster.fillna(0).tolist() == expected.fillna(0).tolist()
