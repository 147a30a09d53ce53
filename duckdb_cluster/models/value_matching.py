"""Matches partition keys by value, whatever type a file reader gave their column.

A model stores values as text. Text is compared with text as it is. If either side had another type, both are parsed
first, so that 'yes' equals true, '01' equals 1.0, and a date equals its midnight. models/sql_reading.py mirrors this.
"""

import datetime
import re
from collections.abc import Sequence

import pyarrow as pa

from duckdb_cluster.arrays import IntArray
from duckdb_cluster.errors import ClusterError, format_values
from duckdb_cluster.models.model import PartitionColumn
from duckdb_cluster.preprocessing.collations import apply_collation
from duckdb_cluster.preprocessing.features import to_numpy
from duckdb_cluster.preprocessing.text import MISSING_PATTERN, NUMBER_PATTERN, matches_pattern, parse_value
from duckdb_cluster.quoting import quote_literal

TIMESTAMP_PATTERN = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d){0,2})?)?"
UNSEEN = -1

_TRAILING_ZEROS = re.compile(r"(?:\.0+|(\.\d*[1-9])0+)(Z?)$")


def get_value_kind(arrow_type: pa.DataType) -> str:
    """Return the `PartitionColumn.kind` of a column."""
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        return "date" if pa.types.is_date(arrow_type) else "timestamp"
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return "number" if any(check(arrow_type) for check in checks) else "text"


def _format_as_texts(values: pa.Array) -> list[str | None]:
    """Return texts that DuckDB casts back to the values: without trailing zeros, and with times in UTC."""
    arrow_type = values.type
    if pa.types.is_decimal(arrow_type):
        return [value if value is None else _TRAILING_ZEROS.sub(r"\1", f"{value:f}") for value in values.to_pylist()]
    if pa.types.is_timestamp(arrow_type) and arrow_type.tz:
        values = values.view(pa.timestamp(arrow_type.unit, "UTC"))
    texts = values.cast(pa.string()).to_pylist()
    if pa.types.is_floating(arrow_type):
        return [text and (f"{float(text) + 0:.0f}" if float(text).is_integer() else text) for text in texts]
    return (
        [text and _TRAILING_ZEROS.sub(r"\1\2", text) for text in texts] if pa.types.is_temporal(arrow_type) else texts
    )


def encode_as_texts(name: str, values: pa.Array) -> tuple[IntArray, list[str | None]]:
    """Return each row's index into a list of texts, and that list. A text may occur twice, as for 0 and -0."""
    if pa.types.is_dictionary(values.type) or pa.types.is_null(values.type):
        values = values.cast(pa.string())
    try:
        if values.type not in (pa.binary(), pa.large_binary()):
            encoded = values.dictionary_encode("encode")
            return to_numpy(encoded.indices), _format_as_texts(encoded.dictionary)
    except pa.ArrowNotImplementedError:
        pass
    raise ClusterError(
        f"a model cannot be partitioned by {quote_literal(name)}, because of its type",
        hint="Cast it to VARCHAR",
        parameter="partition_by",
        column=name,
    )


def parse_key_value(text: str) -> float | datetime.datetime | None:
    """Return the number or the UTC time that a text stands for, if any."""
    if (number := parse_value(text)) is not None:
        return number
    try:
        if re.fullmatch(TIMESTAMP_PATTERN, text, re.ASCII):
            time = datetime.datetime.fromisoformat(text)
            return time.astimezone(datetime.UTC) if time.tzinfo else time.replace(tzinfo=datetime.UTC)
    except ValueError, OverflowError:
        pass
    return None


class ValueIndex:
    """Finds a source's values among those that a model stores for one column."""

    def __init__(self, name: str, texts: Sequence[str | None], column: PartitionColumn) -> None:
        self.name, self.texts, self.column = name, texts, column
        self.indices_by_text = {text and apply_collation(text, column.collation): i for i, text in enumerate(texts)}
        self.indices_by_value: dict[float | datetime.datetime, list[int]] = {}
        for index, text in enumerate(texts):
            if text is not None and (value := parse_key_value(text)) is not None:
                self.indices_by_value.setdefault(value, []).append(index)
        value_types = set(map(type, self.indices_by_value))
        self.has_times = column.kind in ("date", "timestamp") or datetime.datetime in value_types
        self.has_numbers = (
            column.kind == "number"
            or float in value_types
            or any(text and matches_pattern(text, NUMBER_PATTERN) for text in texts)
        )

    def find_index(self, text: str | None, kind: str) -> int:
        """Return the index of a value from a column of that kind, or UNSEEN."""
        index = self.indices_by_text.get(text and apply_collation(text, self.column.collation), UNSEEN)
        if text is None or kind == self.column.kind == "text":
            return index
        value = parse_key_value(text)
        if value is not None and value in self.indices_by_value:
            if len(indices := self.indices_by_value[value]) > 1:
                raise self._create_error(text, f"could be any of {format_values(self.texts[i] for i in indices)}")
            return indices[0]
        if index == UNSEEN and not self._is_comparable(text, value):
            raise self._create_error(text, f"cannot match any of the model's values, {format_values(self.texts)}")
        return index

    def _is_comparable(self, text: str, value: float | datetime.datetime | None) -> bool:
        """Return whether an unseen value can be a new partition, as opposed to a sign that the format has changed."""
        if isinstance(value, datetime.datetime):
            return self.has_times and (self.column.kind != "date" or value.time() == datetime.time())
        if value is not None or matches_pattern(text, NUMBER_PATTERN):
            return self.has_numbers
        return matches_pattern(text, MISSING_PATTERN)

    def _create_error(self, text: str, problem: str) -> ClusterError:
        return ClusterError(
            f"the value {quote_literal(text[:60])} in {quote_literal(self.name)} {problem}",
            hint="Give the column the type that it had in the fit, by a cast or with read_csv's types",
            column=self.name,
            value=text,
        )
