"""Parameter declarations: a type with its limits, a default and a description.

Macros, validation, command-line options and the reference page all derive from these. A method or an options class
declares its parameters as dataclass fields; those that several of them share are declared here.
"""

import contextlib
import dataclasses
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ClassVar, Self

from duckdb_cluster.errors import ClusterError, format_values
from duckdb_cluster.quoting import quote_literal

MAX_CLUSTERS = 10_000
# The most values of k in one sweep.
MAX_SWEEP_LENGTH = 200


class ParameterType(ABC):
    """The values that a parameter accepts."""

    sql_type: ClassVar[str]

    @abstractmethod
    def describe(self) -> str:
        """Return a noun phrase for the accepted values, to follow "must be"."""

    @abstractmethod
    def convert(self, value: Any) -> Any:
        """Return the value in canonical, hashable form, or None if it is invalid."""

    def parse(self, name: str, value: Any) -> Any:
        """Return the converted value, or raise an error that names the parameter."""
        if (converted := self.convert(value)) is None:
            shown = value[:50] if isinstance(value, list | tuple) else value
            raise ClusterError(
                f"{name} must be {self.describe()}, not {quote_literal(shown)[:200]}", parameter=name, value=shown
            )
        return converted

    @property
    def is_multivalued(self) -> bool:
        """Whether its command-line option takes several words."""
        return self.sql_type.endswith("[]") or self.sql_type.startswith("MAP")

    def read_words(self, occurrences: Sequence[Sequence[str]]) -> Any:
        """Return the argument for the words after each occurrence of a command-line option.

        This is the first interpretation that `convert` accepts, so a subclass rarely needs its own. If there is none,
        it is a value for `parse` to reject.
        """
        for read_word in str, _read_number:
            for value in _list_interpretations(occurrences, read_word):
                if self.convert(value) is not None:
                    return value
        words = [word for occurrence in occurrences for word in occurrence]
        return words if self.is_multivalued else _read_number(words[-1])


def _read_number(word: str) -> int | float | str:
    """Return the word as a number if it is one."""
    for number_type in int, float:
        with contextlib.suppress(ValueError):
            return number_type(word)
    return word


def _list_interpretations(occurrences: Sequence[Sequence[str]], read_word: Callable[[str], Any]) -> Iterator[Any]:
    """Yield the words as maps (COLUMN=VALUE, COLUMN=VALUE,VALUE), a list, a list per occurrence, and one value."""
    words = [word for occurrence in occurrences for word in occurrence]
    if words and all("=" in word for word in words):
        entries = dict(word.rsplit("=", 1) for word in words)
        yield {column: read_word(text) for column, text in entries.items()}
        yield {column: [read_word(item) for item in text.split(",") if item] for column, text in entries.items()}
    if len(occurrences) > 1:
        yield [list(map(read_word, occurrence)) for occurrence in occurrences]
    yield list(map(read_word, words))
    if words and len(words) <= len(occurrences):
        yield read_word(words[-1])


def _is_finite_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool) and math.isfinite(value)


@dataclass(frozen=True)
class Integer(ParameterType):
    minimum: int
    maximum: int
    sql_type = "BIGINT"

    def describe(self) -> str:
        return f"an integer from {self.minimum:,} to {self.maximum:,}"

    def convert(self, value: Any) -> int | None:
        is_valid = _is_finite_number(value) and value == int(value) and self.minimum <= value <= self.maximum
        return int(value) if is_valid else None


@dataclass(frozen=True)
class IntegerSet(ParameterType):
    """A list of integers, or a single one. The result is sorted and has no duplicates."""

    item_type: Integer
    max_length: int
    sql_type = "BIGINT[]"

    def describe(self) -> str:
        return f"a list of 1 to {self.max_length} integers from {self.item_type.minimum} to {self.item_type.maximum:,}"

    def convert(self, value: Any) -> tuple[int, ...] | None:
        items = value if isinstance(value, list | tuple | range) else [value]
        if not 1 <= len(items) <= self.max_length or any(self.item_type.convert(item) is None for item in items):
            return None
        return tuple(sorted(set(map(int, items))))


@dataclass(frozen=True)
class Number(ParameterType):
    minimum: float
    maximum: float = math.inf
    sql_type = "DOUBLE"

    def describe(self) -> str:
        if self.maximum < math.inf:
            return f"a number from {self.minimum} to {self.maximum}"
        return f"a finite number of at least {self.minimum}"

    def convert(self, value: Any) -> float | None:
        return float(value) if _is_finite_number(value) and self.minimum <= value <= self.maximum else None


@dataclass(frozen=True)
class Boolean(ParameterType):
    sql_type = "BOOLEAN"

    def describe(self) -> str:
        return "true or false"

    def convert(self, value: Any) -> bool | None:
        return value if isinstance(value, bool) else None


@dataclass(frozen=True)
class Choice(ParameterType):
    """One of a set of keywords, in any case."""

    choices: tuple[str, ...]
    sql_type = "VARCHAR"

    def describe(self) -> str:
        return f"one of {format_values(self.choices, len(self.choices))}"

    def convert(self, value: Any) -> str | None:
        return next(
            (choice for choice in self.choices if isinstance(value, str) and choice.lower() == value.lower()), None
        )


@dataclass(frozen=True)
class ColumnName(ParameterType):
    sql_type = "VARCHAR"

    def describe(self) -> str:
        return "a column name in single quotes"

    def convert(self, value: Any) -> str | None:
        return value if isinstance(value, str) else None


@dataclass(frozen=True)
class TableName(ColumnName):
    """A table, view, CTE or file. The macro reads it, and the handler receives its rows."""

    # The macro stops reading after one row more than this.
    max_row_count: int | None = None
    # Without this column, the macro reads no row, and the handler receives only the column names.
    required_column: str | None = None

    def describe(self) -> str:
        return "a table name in single quotes"


@dataclass(frozen=True)
class ColumnNames(ParameterType):
    """A list of column names, or a single one."""

    sql_type = "VARCHAR[]"

    def describe(self) -> str:
        return "a list of column names, such as ['a', 'b']"

    def convert(self, value: Any) -> tuple[str, ...] | None:
        items = [value] if isinstance(value, str) else value
        return tuple(items) if _is_string_list(items) else None


@dataclass(frozen=True)
class AnswerScales(ParameterType):
    """A list of ordered answer scales, or a single one."""

    sql_type = "VARCHAR[][]"

    def describe(self) -> str:
        return "two or more different answers in order, such as ['Low', 'High'], or a list of such lists"

    def convert(self, value: Any) -> tuple[tuple[str, ...], ...] | None:
        is_nested = isinstance(value, list | tuple) and all(isinstance(item, list | tuple) for item in value)
        scales = value if is_nested else [value]
        for scale in scales:
            if not (_is_string_list(scale) and len({answer.strip().lower() for answer in scale}) == len(scale) >= 2):
                return None
        return tuple(map(tuple, scales))


def _is_string_list(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


@dataclass(frozen=True)
class Parameter:
    """One parameter. Its name is that of the field or the mapping key that holds it."""

    type: ParameterType
    default: Any
    description: str
    # Whether NULL means "not given" although the default is not NULL.
    accepts_null: bool = False

    def parse(self, name: str, value: Any) -> Any:
        return None if value is None and (self.default is None or self.accepts_null) else self.type.parse(name, value)

    def with_default(self, default: Any) -> Self:
        return dataclasses.replace(self, default=default, accepts_null=self.default is None or self.accepts_null)

    def as_field(self) -> Any:
        """Return the dataclass field that declares this parameter for a `Parameterized` class."""
        return dataclasses.field(default=self.default, metadata={"parameter": self})


@dataclass(frozen=True, kw_only=True)
class Parameterized:
    """Base of a dataclass whose fields are declared by `Parameter.as_field`."""

    @classmethod
    @functools.cache
    def get_parameters(cls) -> Mapping[str, Parameter]:
        return {field.name: field.metadata["parameter"] for field in dataclasses.fields(cls) if field.metadata}

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Validate the arguments that this class declares, and ignore the others."""
        parsed = parse_arguments(cls.get_parameters(), arguments)
        return cls(**{name: value for name, value in parsed.items() if value is not None})

    def get_arguments(self) -> dict[str, Any]:
        """Return the arguments from which `from_arguments` builds an equal object."""
        return {name: getattr(self, name) for name in self.get_parameters()}


def parse_arguments(parameters: Mapping[str, Parameter], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return a validated value for each parameter: its argument if there is one, and else its default."""
    return {
        name: parameter.parse(name, arguments[name]) if name in arguments else parameter.default
        for name, parameter in parameters.items()
    }


DEFAULT_K = 3

# scikit-learn calls these n_clusters, n_init, max_iter and random_state.
K = Parameter(Integer(1, MAX_CLUSTERS), None, "The number of clusters.")
RESTARTS = Parameter(Integer(1, 100_000), None, "The number of starts. By default it depends on the table's size.")
MAX_ITER = Parameter(Integer(1, 1_000_000), 300, "The maximum number of iterations of one start.")
SEED = Parameter(Integer(0, 2**63 - 1), 0, "The seed of every random choice.")
SILHOUETTE = Parameter(
    Choice(("auto", "exact", "none")),
    "auto",
    "How silhouettes are computed. 'auto' samples on large tables where the metric has no fast exact form.",
)
