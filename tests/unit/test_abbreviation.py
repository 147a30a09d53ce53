"""Abbreviated labels stay distinct, and keep the text in which they differ."""

import random

import pytest

from duckdb_cluster.abbreviation import abbreviate_labels
from duckdb_cluster.errors import format_values

STEM = "How much do you agree or disagree with each of the following statements about your shopping? - "


def test_grid_labels_keep_their_item_text():
    items = ["I compare prices", "I compare brands", "Quality matters most"]
    labels = abbreviate_labels([*(STEM + item for item in items), "age"], 50)
    assert [label.split("… ")[-1] for label in labels] == [*items, "age"]
    assert all(label.startswith("How much") for label in labels[:3])


def test_error_messages_keep_grid_labels_distinct():
    message = format_values([STEM + "Price", STEM + "Quality", 3, "x", "y"], max_count=3)
    first, second, rest = message.split(", ")
    assert (first[-8:], second[-10:], rest) == ("… Price'", "… Quality'", "3 and 2 more")


@pytest.mark.parametrize("words", [["rate ", "the ", "brand ", "a ", "satisfaction "], list("満足度価格"), ["x", "y"]])
def test_random_labels_stay_distinct_and_short(words):
    rng = random.Random(0)
    stems = ["".join(rng.choices(words, k=rng.randrange(80))) for _ in range(4)]
    labels = sorted({rng.choice(stems) + "".join(rng.choices(words, k=rng.randrange(30))) for _ in range(200)})
    abbreviations = abbreviate_labels(labels, 40)
    assert len(set(abbreviations)) == len(labels)
    assert max(map(len, abbreviations)) <= 55


def test_a_single_long_label_keeps_its_beginning():
    assert abbreviate_labels([STEM, STEM], 30) == ["How much do you agree or…"] * 2
