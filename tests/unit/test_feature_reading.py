"""Feature.read, text patterns and name patterns, without SQL."""

import dataclasses
import fnmatch
import itertools
import json

import numpy as np
import pyarrow as pa
import pytest

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.preprocessing import text
from duckdb_cluster.preprocessing.column_names import matches_name_pattern
from duckdb_cluster.preprocessing.features import UNSEEN_LEVEL, Feature

NAN = np.nan


@pytest.mark.parametrize(
    ("feature", "values", "expected"),
    [
        (Feature("a", "category", ("No", "Yes")), [True, False, None], [1, 0, NAN]),
        (Feature("a", "category", ("1", "2", "x")), [2.0, 1.0, 3.0], [1, 0, UNSEEN_LEVEL]),
        (Feature("a", "category", ("01", "02")), [2, 1], [1, 0]),
        (Feature("a", "category", ("1.1", "1.10")), ["1.10", "1.1"], [1, 0]),
        (Feature("a", "category", ("Male", "male")), ["male", "Male", " MALE"], [1, 0, 0]),
        (Feature("a", "category", ("EU", "NA")), ["NA", "N/A", "Don't know"], [1, NAN, NAN]),
        (Feature("a", "number", missing_values=("99",)), [1, 99, None], [1, NAN, NAN]),
        (Feature("a", "number", missing_values=("99", "k.A.")), [" 2", "99.0", "K.a.", "Refused"], [2, NAN, NAN, NAN]),
        (Feature("a", "checkbox", ("TV",)), ["tv", None, "", "No"], [1, 0, 0, 0]),
        (Feature("a", "checkbox", ("1",)), [True, None], [1, 0]),
        (Feature("a", "boolean"), ["Y", "no", "1.0", "Not sure"], [1, 0, 1, NAN]),
        (Feature("a", "ordinal", ("Low", "High")), ["high ", "Low", "NA"], [1, 0, NAN]),
    ],
)
def test_values_match_whatever_their_type(feature, values, expected):
    fields = json.loads(json.dumps(dataclasses.asdict(feature)))
    restored = Feature(**{name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()})
    np.testing.assert_array_equal(restored.read(pa.array(values)), expected)


@pytest.mark.parametrize("kind", ["number", "boolean", "checkbox", "ordinal"])
def test_an_unreadable_value_is_an_error(kind):
    with pytest.raises(ClusterError) as raised:
        Feature("a", kind, ("x", "y") if kind in ("checkbox", "ordinal") else ()).read(pa.array(["other"]))
    assert (raised.value.column, raised.value.value) == ("a", "other")


@pytest.mark.parametrize("name", ["MARKER", "MISSING", "NUMBER", "ZERO_PADDED", "DATE", "FORMATTED_NUMBER"])
def test_python_and_arrow_match_patterns_alike(name):
    pattern = getattr(text, f"{name}_PATTERN")
    cores = [
        "",
        "na",
        "Don\u2019t\u00a0know",
        "99 - Refused",
        "DK/NA",
        "1e3",
        "007",
        "\u20ac1.200,5",
        "2024-01-02",
        "\u0663",
    ]
    cores += ["dk", "missing", "x"]
    texts = [
        prefix + core + suffix for core in cores for prefix, suffix in itertools.product(["", " ", "\n"], repeat=2)
    ]
    in_python = text.match_texts(pa.array(texts), pattern)
    assert 0 < in_python.sum() < len(texts)
    np.testing.assert_array_equal(text.match_texts(pa.array(texts * 3), pattern), np.tile(in_python, 3))


def test_name_patterns_match_like_fnmatch():
    words = ["".join(letters) for length in range(5) for letters in itertools.product("ab*", repeat=length)]
    for name, pattern in itertools.product([word for word in words if "*" not in word], words):
        assert matches_name_pattern(name.upper(), pattern) == fnmatch.fnmatchcase(name, pattern), (name, pattern)
