"""Features: how a column's values become numbers. A `Feature` reads any table alike, so models store it."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.errors import ClusterError, format_values
from duckdb_cluster.preprocessing import text
from duckdb_cluster.preprocessing.text import TextIndex, ValueCounts
from duckdb_cluster.quoting import quote_identifier, quote_literal

FEATURE_KINDS = ("number", "boolean", "checkbox", "date", "interval", "embedding", "ordinal", "category")
# The code of a category that is not among the feature's levels.
UNSEEN_LEVEL = -1

_NUMERIC_TYPE_PATTERN = r"U?(?:TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)"
_TYPE_FAMILY_PATTERNS = {
    "number": _NUMERIC_TYPE_PATTERN,
    "boolean": "BOOLEAN",
    "embedding": rf"(?:{_NUMERIC_TYPE_PATTERN})\[\d*\]",
    "date": r"DATE|TIMESTAMP(?:_S|_MS|_NS|TZ_NS| WITH TIME ZONE)?|TIME(?:_NS)?",
    "interval": "INTERVAL",
    "text": r"VARCHAR(?: COLLATE .*)?|BIGNUM",  # a BIGNUM arrives as its digits
    "enum": r"ENUM\(.*\)",
}
_SECONDS_PER_DAY = 86400.0
_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_INTERVAL_DTYPE = np.dtype([("months", np.int32), ("days", np.int32), ("nanoseconds", np.int64)])
_NUMPY_DTYPES = {pa.from_numpy_dtype(code).id: np.dtype(code) for code in "bBhHiIqQfd"}


@functools.lru_cache(maxsize=64)
def get_type_family(sql_type: str) -> str:
    """Return number, boolean, embedding, date, interval, text, enum or other."""
    patterns = _TYPE_FAMILY_PATTERNS.items()
    return next((family for family, pattern in patterns if re.fullmatch(pattern, sql_type, re.DOTALL)), "other")


def to_numpy(values: pa.Array) -> np.ndarray:
    """Return numbers, booleans or temporal values (as SQL's `epoch`), with NaN for NULL. May be a read-only view."""
    if (dtype := _NUMPY_DTYPES.get(values.type.id)) is None and not pa.types.is_boolean(values.type):
        return _convert_to_numbers(values)
    data, stop = values.buffers()[1], values.offset + len(values)
    numbers = _unpack_bits(data, stop) if dtype is None else np.frombuffer(data, dtype, stop)
    return _mask_nulls(numbers[values.offset :], values)


def _mask_nulls(numbers: np.ndarray, values: pa.Array) -> np.ndarray:
    if not values.null_count:
        return numbers
    return np.where(_unpack_bits(values.buffers()[0], values.offset + len(values))[values.offset :], numbers, np.nan)


def _unpack_bits(bits: pa.Buffer, count: int) -> np.ndarray:
    return np.unpackbits(np.frombuffer(bits, np.uint8), count=count, bitorder="little")


def _convert_to_numbers(values: pa.Array) -> np.ndarray:
    arrow_type = values.type
    if pa.types.is_null(arrow_type):
        return np.full(len(values), np.nan)
    if pa.types.is_decimal(arrow_type):
        # Through text, because Arrow's direct cast is not correctly rounded: 0.3 must be the double 0.3.
        return to_numpy(values.cast(pa.string()).cast(pa.float64()))
    if pa.types.is_interval(arrow_type):
        parts = np.frombuffer(values.buffers()[1], _INTERVAL_DTYPE, values.offset + len(values))[values.offset :]
        months = np.fmod(parts["months"], 12)
        days = (parts["months"] - months) / 12 * 365.25 + months * 30.0 + parts["days"]
        return _mask_nulls(days * _SECONDS_PER_DAY + parts["nanoseconds"] // 1000 / 1e6, values)
    ticks = to_numpy(values.view(pa.int32() if arrow_type.bit_width == 32 else pa.int64()))
    ticks = np.where(np.abs(ticks) >= 2 ** (arrow_type.bit_width - 1) - 1, np.nan, ticks)  # DuckDB's infinities
    return ticks * _SECONDS_PER_DAY if pa.types.is_date32(arrow_type) else ticks / _TICKS_PER_SECOND[arrow_type.unit]


def get_list_lengths(values: pa.Array) -> np.ndarray:
    """Return the length of each list that is not NULL."""
    if pa.types.is_fixed_size_list(values.type):
        return np.full(len(values) - values.null_count, values.type.list_size)
    lengths = np.diff(to_numpy(values.offsets))
    return lengths[to_numpy(values.is_valid()) == 1] if values.null_count else lengths


@dataclass(frozen=True)
class Feature:
    """The rules that turn one column into numbers. Every field is JSON-serializable.

    A value that is read through its text takes the first of these rules that applies. Texts match as in `TextIndex`:
    exactly, then ignoring case and whitespace, then by value, so that 1 matches '1.0' and true matches 'Yes'.

    1. It matches one of `missing_values`: missing.
    2. It matches one of `levels`: the level's index, or 1 for a checkbox.
    3. It matches `text.MISSING_PATTERN` ('NA', "Don't know"): missing. Not for an ENUM that is read as a category.
    4. For a category: UNSEEN_LEVEL. For a number, boolean or checkbox: its number or boolean word. Otherwise an error.

    A checkbox reads NULL and missing values as 0.
    """

    name: str
    # One of FEATURE_KINDS. Dates and intervals are read as seconds, like SQL's epoch().
    kind: str
    # An ordinal's answers in ascending order, a category's canonical spellings, or a checkbox's label.
    levels: tuple[str, ...] = ()
    # The number of elements of an embedding.
    width: int = 1
    # Codes and texts that stand for a missing value, such as '99'.
    missing_values: tuple[str, ...] = ()

    def read(self, values: pa.Array) -> np.ndarray:
        """Return one number for each row, or `width` numbers for an embedding. Missing values are NaN."""
        if self.kind == "embedding":
            return self._read_embedding(values)
        if not self.levels and not text.is_text(values):
            numbers = to_numpy(values)
            if self.missing_values:
                return np.where(np.isin(numbers, self._missing_codes), np.nan, numbers)
            return numbers
        texts, indices = text.encode_texts(values)
        decoded = np.append(self._decode_texts(texts, text.is_enum(values)), np.nan)
        if self.kind == "checkbox":
            decoded = np.nan_to_num(decoded)
        return decoded[np.nan_to_num(to_numpy(indices), nan=-1).astype(np.intp)]

    def collect_levels(self, values: pa.ChunkedArray) -> tuple[str, ...]:
        """Return a category's levels that occur in `values`, sorted. Known levels keep their spelling."""
        counts, is_enum = ValueCounts.from_values(values), text.is_enum(values)
        codes = self._decode_texts(counts.texts, is_enum)
        unseen = counts.select(codes == UNSEEN_LEVEL).to_dict()
        known = {self.levels[int(code)] for code in codes[codes >= 0]}
        return tuple(sorted(known.union(unseen if is_enum else text.merge_spellings(unseen))))

    def add_levels(self, levels: Iterable[str]) -> Feature:
        """Return this category with those of `levels` that match none of its own."""
        unseen = text.merge_spellings({level: 1 for level in levels if level not in self._level_index})
        return dataclasses.replace(self, levels=tuple(sorted({*self.levels, *unseen})))

    @functools.cached_property
    def _level_index(self) -> TextIndex:
        return TextIndex(self.levels)

    @functools.cached_property
    def _missing_index(self) -> TextIndex:
        return TextIndex(self.missing_values)

    @functools.cached_property
    def _missing_codes(self) -> list[float]:
        return [code for code in map(text.parse_value, self.missing_values) if code is not None]

    def _decode_texts(self, texts: pa.Array, is_enum: bool) -> FloatArray:
        if self.kind != "number":
            return np.array([self._decode_text(value, is_enum) for value in texts.to_pylist()], float)
        numbers = text.parse_numbers(texts)  # vectorized, since most of the texts may be distinct
        is_other = np.isnan(numbers)
        numbers[np.isin(numbers, self._missing_codes)] = np.nan
        if is_other.any():
            numbers[is_other] = [
                self._decode_text(value, is_enum) for value in text.filter_array(texts, is_other).to_pylist()
            ]
        return numbers

    def _decode_text(self, value: str, is_enum: bool) -> float:
        if value in self._missing_index:
            return math.nan
        if (index := self._level_index.find_index(value)) is not None:
            return 1 if self.kind == "checkbox" else index
        if not (is_enum and self.kind == "category") and text.matches_pattern(value, text.MISSING_PATTERN):
            return math.nan
        if self.kind == "category":
            return UNSEEN_LEVEL
        if self.kind != "ordinal" and (number := text.parse_value(value)) in (0, 1):
            return number
        expected = {"ordinal": "none of its levels", "number": "no number"}.get(self.kind, "not yes or no")
        raise ClusterError(
            f"the column {quote_literal(self.name)} holds {format_values([value])}, which is {expected}",
            hint="Replace that value, or make it NULL",
            column=self.name,
            value=value,
        )

    def _read_embedding(self, values: pa.Array) -> np.ndarray:
        if (other_lengths := np.setdiff1d(get_list_lengths(values), self.width)).size:
            raise ClusterError(
                f"the lists in {quote_literal(self.name)} must have one length, "
                f"and they have {self.width} and {other_lengths[0]}",
                hint=f"Keep the rows WHERE len({quote_identifier(self.name)}) = {self.width}, or exclude the column",
                column=self.name,
                value=int(other_lengths[0]),
            )
        present_rows = to_numpy(values.flatten()).reshape(-1, self.width)
        if not values.null_count:
            return present_rows
        rows = np.full((len(values), self.width), np.nan)
        rows[to_numpy(values.is_valid()) == 1] = present_rows
        return rows


def expand_features(features: Iterable[Feature]) -> list[Feature]:
    """Return the feature of each matrix column. An embedding is repeated for each of its elements."""
    return [feature for feature in features for _ in range(feature.width)]
