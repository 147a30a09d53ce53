"""Text values: missing-value markers, numbers and booleans in text, and the keys by which texts match.

The patterns are in the syntax that Python and RE2 share, so that Arrow and exported SQL apply the same rules.
"""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import BoolArray, FloatArray, IntArray
from duckdb_cluster.preprocessing.answer_scales import NON_ANSWER_PATTERN

MISSING_MARKERS = ("", "NA", "N/A", "#N/A", "NaN", "NULL", ".", "inf", "-inf", "infinity", "-infinity")
# (false, true) pairs, so that a word's value is its index modulo 2.
BOOLEAN_WORDS = ("false", "true", "no", "yes", "f", "t", "n", "y", "unchecked", "checked", "not selected", "selected")
APOSTROPHES = "\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}\N{ACUTE ACCENT}`"
DASHES = "\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}"
# Above this magnitude, different integers can have the same double value.
MAX_EXACT_INTEGER = 2.0**53

SPACE_PATTERN = "[ \t\n\r\f\v\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"
_MARKERS = "|".join(marker.replace(".", r"\.") for marker in MISSING_MARKERS)
_NON_ANSWERS = NON_ANSWER_PATTERN.replace(" ", f"(?:{SPACE_PATTERN}+)").replace("'", f"['{APOSTROPHES}]")


def _anchor_pattern(pattern: str) -> str:
    """Return a pattern that matches a whole text in any case, with any surrounding whitespace."""
    return f"(?i)^{SPACE_PATTERN}*(?:{pattern}){SPACE_PATTERN}*$"


MARKER_PATTERN = _anchor_pattern(_MARKERS)
# Markers, and non-answers such as "Don't know".
MISSING_PATTERN = _anchor_pattern(f"{_MARKERS}|{_NON_ANSWERS}")
NUMBER_PATTERN = _anchor_pattern(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")
ZERO_PADDED_PATTERN = _anchor_pattern(r"0\d+")
DATE_PATTERN = _anchor_pattern(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d[\d:.+\-Z]*)?")
_CURRENCY = "$\u00a2-\u00a5\u0e3f\u20a0-\u20c0"
# Numbers as spreadsheets format them: 3,5 and 1,200.50, $5, 12 %, (30).
FORMATTED_NUMBER_PATTERN = _anchor_pattern(
    rf"[(+\-{DASHES}]?[{_CURRENCY}]?{SPACE_PATTERN}?[+\-{DASHES}]?"
    rf"(\d+|\d{{1,3}}(([,.'{APOSTROPHES}]|{SPACE_PATTERN})\d{{3}})+)([.,]\d+)?(e[+-]?\d+)?"
    rf"{SPACE_PATTERN}?[%{_CURRENCY}]?[)\-]?"
)

_TEXT_TYPE_IDS = {
    arrow_type.id for arrow_type in (pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string()))
}
# Python lowercases the last two characters by context or to two characters; DuckDB does not.
_KEY_TRANSLATION = str.maketrans(
    dict.fromkeys(APOSTROPHES, "'") | dict.fromkeys(DASHES, "-") | {"\u03a3": "\u03c3", "\u0130": "i"}
)
# Arrow compiles a pattern in every call, which costs more than matching this many texts in Python.
_MAX_PYTHON_MATCH_COUNT = 200


@functools.cache
def _import_compute() -> Any:
    """Import pyarrow.compute on first use: it takes as long as a small query, and numeric tables never need it."""
    import pyarrow.compute

    return pyarrow.compute


def is_enum(values: pa.Array | pa.ChunkedArray) -> bool:
    return pa.types.is_dictionary(values.type)


def is_text(values: pa.Array | pa.ChunkedArray) -> bool:
    return values.type.id in _TEXT_TYPE_IDS


def encode_texts(values: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the distinct values as texts, and each row's index among them."""
    encoded = values.cast(pa.large_string()).dictionary_encode()
    return encoded.dictionary, encoded.indices


@functools.lru_cache(maxsize=4096)
def matches_pattern(text: str, pattern: str) -> bool:
    return re.match(pattern, text, re.ASCII) is not None


def match_texts(texts: pa.Array, pattern: str) -> BoolArray:
    """Return whether each of `texts`, none of which is NULL, matches `pattern`."""
    if len(texts) <= _MAX_PYTHON_MATCH_COUNT and texts.nbytes <= 100 * _MAX_PYTHON_MATCH_COUNT:
        return np.array([matches_pattern(text, pattern) for text in texts.to_pylist()], bool)
    return np.from_dlpack(_import_compute().match_substring_regex(texts, pattern).cast(pa.uint8())) == 1


def filter_array(values: pa.Array, mask: BoolArray) -> pa.Array:
    # pa.array(mask) would import pandas.
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return values.filter(pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits]))


def parse_numbers(texts: pa.Array) -> FloatArray:
    """Return each text's number, or NaN if it does not match NUMBER_PATTERN."""
    numbers, is_number = np.full(len(texts), np.nan), match_texts(texts, NUMBER_PATTERN)
    if is_number.any():
        trimmed = _import_compute().utf8_trim_whitespace(filter_array(texts, is_number))
        numbers[is_number] = np.from_dlpack(trimmed.cast(pa.float64()))
    return numbers


def normalize_text(text: str) -> str:
    """Return the text in lower case, trimmed and single-spaced, with ASCII apostrophes and hyphens."""
    return " ".join(text.translate(_KEY_TRANSLATION).lower().split())


def parse_value(text: str) -> float | None:
    """Return the number that a text spells, 0 or 1 for a boolean word, or None for any other text."""
    if (key := normalize_text(text)) in BOOLEAN_WORDS:
        return float(BOOLEAN_WORDS.index(key) % 2)
    if matches_pattern(text, NUMBER_PATTERN) and abs(number := float(text)) < MAX_EXACT_INTEGER:
        return number
    return None


def format_number(number: float) -> str:
    """Return the shortest text for a number: 1, not 1.0."""
    return str(int(number)) if math.isfinite(number) and number == int(number) else repr(float(number))


class TextIndex:
    """Finds a text among known texts: exactly, else by `normalize_text`, else by `parse_value`. The first one wins."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._by_text: dict[str, int] = {}
        self._by_key: dict[str, int] = {}
        self._by_value: dict[float, int] = {}
        for index, text in enumerate(texts):
            self._by_text.setdefault(text, index)
            self._by_key.setdefault(normalize_text(text), index)
            if (value := parse_value(text)) is not None:
                self._by_value.setdefault(value, index)

    def __contains__(self, text: str) -> bool:
        return bool(self._by_text) and self.find_index(text) is not None

    def find_index(self, text: str) -> int | None:
        index = self._by_text.get(text)
        if index is None:
            index = self._by_key.get(normalize_text(text))
        if index is None and self._by_value and (value := parse_value(text)) is not None:
            index = self._by_value.get(value)
        return index


def merge_spellings(counts: Mapping[str, int]) -> dict[str, int]:
    """Merge texts that have the same `normalize_text` into their most frequent spelling. The result is sorted."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in sorted(counts.items()):
        spellings[normalize_text(text)][text.strip()] += count
    return dict(sorted((variants.most_common(1)[0][0], variants.total()) for variants in spellings.values()))


class ValueCounts(NamedTuple):
    """A column's distinct values as texts, and the number of rows that hold each. NULL is not counted."""

    texts: pa.Array
    counts: IntArray

    @classmethod
    def from_values(cls, values: pa.ChunkedArray) -> ValueCounts:
        counted = values.cast(pa.large_string()).drop_null().value_counts()
        return cls(counted.field("values"), np.from_dlpack(counted.field("counts")).view(np.int64))

    @property
    def distinct_count(self) -> int:
        return len(self.counts)

    @property
    def row_count(self) -> int:
        return int(self.counts.sum())

    def select(self, mask: BoolArray) -> ValueCounts:
        return self if mask.all() else ValueCounts(filter_array(self.texts, mask), self.counts[mask])

    def match(self, pattern: str) -> BoolArray:
        return match_texts(self.texts, pattern)

    def match_index(self, index: TextIndex) -> BoolArray:
        return np.array([text in index for text in self.texts.to_pylist()], bool)

    def to_dict(self) -> dict[str, int]:
        return dict(zip(self.texts.to_pylist(), self.counts.tolist()))

    def list_texts(self) -> list[str]:
        return sorted(self.texts.to_pylist())
