"""ColumnProfile: the facts about one column that selection rules ask for, and their verdict, a ColumnDecision.

Every fact is computed on first use. A look at the first rows only ever proves a fact about the whole column, so no
fact depends on the row order.
"""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import BoolArray, FloatArray
from duckdb_cluster.errors import ClusterError, Message
from duckdb_cluster.preprocessing import text
from duckdb_cluster.preprocessing.features import Feature, get_type_family
from duckdb_cluster.preprocessing.free_text import MAX_QUESTION_LEVELS, is_free_text
from duckdb_cluster.preprocessing.missing_codes import select_applicable_codes
from duckdb_cluster.preprocessing.source import Column, Source
from duckdb_cluster.preprocessing.text import TextIndex, ValueCounts
from duckdb_cluster.quoting import quote_literal

# A column of numbers or codes is discrete up to this many distinct values.
MAX_DISCRETE_LEVELS = 20
_HEAD_SIZE, _LONG_HEAD_SIZE = 64, 4096
# The most rows that may repeat another's value in an identifier column, and the rows that allow one such duplicate.
_MAX_DUPLICATE_COUNT, _ROWS_PER_DUPLICATE = 16, 100


@dataclass(frozen=True)
class ColumnDecision:
    """How a call treats one column. cluster_features returns `kind` and `reason`."""

    column: Column
    kind: str
    reason: str
    # How the column is read. None if it is left out.
    feature: Feature | None = None
    # The error that stops a fit because of this column.
    error: ClusterError | None = None
    # Whether the call's arguments or the column's role left it out, rather than its name or values.
    is_explicit: bool = False

    @property
    def is_used(self) -> bool:
        return self.feature is not None

    @property
    def is_error(self) -> bool:
        return self.error is not None

    def with_error(self, error: ClusterError) -> ColumnDecision:
        return dataclasses.replace(self, reason=str(error), error=error)


@dataclass(eq=False)
class ColumnProfile:
    source: Source
    column: Column
    # Whether `columns` selects the column, and whether it does so by a pattern only.
    is_named: bool
    is_matched_by_pattern: bool
    # The argument's values for this column, or None if it gives none.
    declared_missing_values: tuple[str, ...] | None
    # Whether they come from a MAP, and so apply wherever they lie.
    is_declared_by_column: bool
    # Whether "Don't know" and the like are answers.
    keeps_non_answers: bool
    # Whether free text may be recognized without counting its values.
    may_skim: bool

    def __post_init__(self) -> None:
        self.name, self.family = self.column.source_name, get_type_family(self.column.sql_type)
        self.is_text = self.family in ("text", "enum")

    def use_as(self, kind: str, reason: str, levels: tuple[str, ...] = (), width: int = 1) -> ColumnDecision:
        feature = Feature(self.name, kind, levels, width, self.missing_values)
        return ColumnDecision(self.column, "boolean" if kind == "checkbox" else kind, reason, feature)

    def leave_out(self, kind: str, reason: str) -> ColumnDecision:
        return ColumnDecision(self.column, kind, reason)

    def reject(self, kind: str, problem: str, hint: Message, value: object = None) -> ColumnDecision:
        """Return an error decision. `problem` completes the sentence "the column 'name' ..."."""
        reason = f"the column {quote_literal(self.column.name)} {problem}"
        error = ClusterError(reason, hint=hint, column=self.column.name, value=value)
        return self.leave_out(kind, reason).with_error(error)

    @cached_property
    def values(self) -> pa.ChunkedArray:
        return self.source.get_values(self.column)

    @cached_property
    def is_empty(self) -> bool:
        if self.is_text:
            return not self.is_free_text and not self.answers.row_count
        return not self.head_numbers and not len(self.read_numbers())

    @cached_property
    def missing_values(self) -> tuple[str, ...]:
        """The declared missing values that apply to this column."""
        declared = self.declared_missing_values or ()
        if not declared or self.family not in ("number", "text", "enum") or not self.source.row_count:
            return ()
        if self.is_declared_by_column or not self.is_numeric:
            return declared
        words = tuple(value for value in declared if not text.matches_pattern(value, text.NUMBER_PATTERN))
        codes = [float(value) for value in declared if value not in words]
        numbers = _read_present(Feature(self.name, "number", missing_values=words), self.values)
        return (*map(text.format_number, select_applicable_codes(codes, numbers)), *words)

    # Text columns.

    @cached_property
    def is_free_text(self) -> bool:
        """True proves that counting the values would find neither numbers nor a closed question."""
        return self.may_skim and self.is_text and is_free_text(self.values)

    @cached_property
    def value_counts(self) -> ValueCounts:
        """All values but NULL and the declared missing values."""
        counts, declared = ValueCounts.from_values(self.values), self.declared_missing_values
        return counts.select(~counts.match_index(TextIndex(declared))) if declared else counts

    @cached_property
    def answers(self) -> ValueCounts:
        """The values that are not missing."""
        pattern = text.MARKER_PATTERN if self.keeps_non_answers else text.MISSING_PATTERN
        return self.value_counts.select(~self.value_counts.match(pattern))

    @cached_property
    def question_answers(self) -> dict[str, int]:
        """The answers with their spellings merged, and their counts. Empty if there are too many for a question."""
        if not self.is_text or self.is_free_text:
            return {}
        keys: set[str] = set()
        for start in range(0, self.answers.distinct_count, _HEAD_SIZE):
            keys.update(map(text.normalize_text, self.answers.texts[start : start + _HEAD_SIZE].to_pylist()))
            if len(keys) > MAX_QUESTION_LEVELS:
                return {}
        return text.merge_spellings(self.answers.to_dict())

    @cached_property
    def is_plain_number(self) -> BoolArray:
        """For each of `answers`, whether it is a number."""
        return self.answers.match(text.NUMBER_PATTERN)

    @cached_property
    def is_number_like(self) -> BoolArray:
        """For each of `answers`, whether it is a number in any format."""
        return self.is_plain_number | self.answers.match(text.FORMATTED_NUMBER_PATTERN)

    @cached_property
    def is_mostly_numbers(self) -> bool:
        """Whether most cells are numbers in any format. Non-answers count as words, as they do in `is_free_text`."""
        if not (number_count := self.answers.counts[self.is_number_like].sum()):
            return False
        return bool(2 * number_count > self.value_counts.counts[~self.value_counts.match(text.MARKER_PATTERN)].sum())

    @cached_property
    def is_mostly_distinct(self) -> bool:
        distinct_count, row_count = self.answers.distinct_count, self.answers.row_count
        return 2 * distinct_count > row_count and (distinct_count >= 10 or distinct_count == row_count > 3)

    # Numeric columns, including text that consists of numbers.

    @cached_property
    def is_numeric(self) -> bool:
        if not self.is_text:
            return self.family == "number"
        return not self.is_free_text and bool(self.answers.distinct_count and self.is_plain_number.all())

    @cached_property
    def _number_reader(self) -> Feature:
        return Feature(self.name, "number", missing_values=self.missing_values)

    def read_numbers(self, row_count: int | None = None) -> FloatArray:
        """Return the numbers that are not missing, among all rows or the first `row_count`."""
        return _read_present(self._number_reader, self.values if row_count is None else self.values[:row_count])

    @cached_property
    def head_numbers(self) -> list[float]:
        """The numbers in the first rows, which settle most questions."""
        return list(filter(math.isfinite, self._number_reader.read(self.values.chunk(0)[:_HEAD_SIZE]).tolist()))

    @cached_property
    def discrete_numbers(self) -> FloatArray | None:
        """The distinct numbers in ascending order, or None if there are more than MAX_DISCRETE_LEVELS."""
        return self._find_distinct_numbers(MAX_DISCRETE_LEVELS)

    def _find_distinct_numbers(self, max_count: int) -> FloatArray | None:
        if len(set(self.head_numbers)) > max_count:
            return None
        distinct = np.empty(0)
        for chunk in self.values.chunks:
            numbers = self._number_reader.read(chunk)
            if len(distinct := np.union1d(distinct, numbers[np.isfinite(numbers)])) > max_count:
                return None
        return distinct

    @cached_property
    def is_integer(self) -> bool:
        return all(number % 1 == 0 for number in self.head_numbers) and bool((self.read_numbers() % 1 == 0).all())

    @cached_property
    def unique_integers(self) -> FloatArray | None:
        """The distinct numbers in ascending order, or None unless they are integers with very few duplicates."""
        head = self.head_numbers
        if len(head) - len(set(head)) > self._max_duplicate_count or any(number % 1 for number in head):
            return None
        for row_count in (_LONG_HEAD_SIZE, None) if len(self.values) > _LONG_HEAD_SIZE else (None,):
            numbers = np.sort(self.read_numbers(row_count))
            is_duplicate = np.append(False, numbers[1:] == numbers[:-1])
            if np.count_nonzero(is_duplicate) > self._max_duplicate_count or (numbers % 1).any():
                return None
        return numbers[~is_duplicate]

    @property
    def _max_duplicate_count(self) -> int:
        return min(max(len(self.values) // _ROWS_PER_DUPLICATE, 1), _MAX_DUPLICATE_COUNT)

    @cached_property
    def constant_label(self) -> str | None:
        """The only value, as text, of a column that has no other besides missing values."""
        if self.is_text:
            return next(iter(self.question_answers)) if len(self.question_answers) == 1 else None
        if self.family not in ("number", "boolean"):
            return None
        numbers = self._find_distinct_numbers(1)
        return None if numbers is None or not len(numbers) else text.format_number(numbers[0])


def _read_present(feature: Feature, values: pa.ChunkedArray) -> FloatArray:
    numbers = np.concatenate([feature.read(chunk) for chunk in values.chunks], dtype=np.float64)
    return numbers[np.isfinite(numbers)]
