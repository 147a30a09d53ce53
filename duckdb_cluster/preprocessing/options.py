"""The parameters that control how a source's columns become a dataset."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

from duckdb_cluster.distances.metrics import Metric
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.methods.base import ClusteringMethod
from duckdb_cluster.parameters import (
    AnswerScales,
    Choice,
    ColumnName,
    ColumnNames,
    Integer,
    Number,
    Parameter,
    Parameterized,
    ParameterType,
)
from duckdb_cluster.preprocessing.column_maps import ColumnMap, ColumnValues
from duckdb_cluster.preprocessing.text import format_number
from duckdb_cluster.preprocessing.transforms import TRANSFORM_NAMES

LABEL = Parameter(ColumnName(), None, "The column that holds the cluster labels.")
NOISE_LABEL = Parameter(
    Integer(-(2**31), 2**31 - 1),
    None,
    "The label that means noise, such as -1 from scikit-learn. By default, 0 in a density result, and else none.",
)
KEY = Parameter(ColumnName(), None, "A column whose values identify the rows in the result.")

# Values as texts, or (column name or pattern, values) pairs.
type MissingValueList = tuple[str, ...] | tuple[tuple[str, tuple[str, ...]], ...]


@dataclass(frozen=True)
class MissingValues(ParameterType):
    """A list of numbers or texts, or a MAP from column names to such lists. A single value stands for a list."""

    sql_type = "VARCHAR[]"

    def describe(self) -> str:
        return "a list of numbers or texts, such as [98, 99], or a MAP of such lists, such as MAP {'q1': [99]}"

    def convert(self, value: Any) -> MissingValueList | None:
        items = list(value.items()) if isinstance(value, Mapping) else value
        if not (isinstance(items, list | tuple) and items and all(isinstance(item, list | tuple) for item in items)):
            return self._convert_list(items)
        # Arrow gives a MAP as a list of pairs.
        pairs = []
        for item in items:
            if len(item) != 2 or not isinstance(item[0], str) or (values := self._convert_list(item[1])) is None:
                return None
            pairs.append((item[0], values))
        return tuple(pairs)

    @staticmethod
    def _convert_list(value: Any) -> tuple[str, ...] | None:
        texts = []
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, str):
                texts.append(item)
            elif isinstance(item, int | float | Decimal) and not isinstance(item, bool) and math.isfinite(item):
                texts.append(format_number(float(item)))
            else:
                return None
        return tuple(texts)


@dataclass(frozen=True, kw_only=True)
class PreprocessingOptions(Parameterized):
    columns: tuple[str, ...] | None = Parameter(
        ColumnNames(), None, "The feature columns, as names or patterns such as 'q*'. By default they are selected."
    ).as_field()
    exclude: tuple[str, ...] | None = Parameter(
        ColumnNames(), None, "Columns that are not features, as names or patterns."
    ).as_field()
    scale: str = Parameter(
        Choice(("auto", "zscore", "range", "robust", "none")),
        "auto",
        "How columns are scaled. 'auto' follows the metric.",
    ).as_field()
    missing: str = Parameter(
        Choice(("auto", "skip", "impute", "error")), "auto", "How rows with missing values are handled."
    ).as_field()
    missing_values: MissingValueList | None = Parameter(
        MissingValues(),
        None,
        "Codes or texts that stand for a missing value. A list applies where a code lies outside a column's scale, "
        "and a MAP applies by column. [] declares that all values are real.",
    ).as_field()
    partition_by: tuple[str, ...] | None = Parameter(
        ColumnNames(), None, "Columns whose groups are clustered separately."
    ).as_field()
    weight: str | None = Parameter(ColumnName(), None, "The column of row weights.").as_field()
    ordinal: tuple[str, ...] | None = Parameter(
        ColumnNames(), None, "ENUM columns to rank in their declared order."
    ).as_field()
    levels: tuple[tuple[str, ...], ...] | None = Parameter(
        AnswerScales(), None, "Text answers in ascending order, or a list of such scales."
    ).as_field()
    transform: str | ColumnValues | None = Parameter(
        ColumnMap(Choice(("auto", *TRANSFORM_NAMES, "none")), "MAP {'spend': 'log'}", accepts_scalar=True),
        None,
        "A function to apply before scaling, to all numeric features or by column. 'auto' follows each one's skewness.",
    ).as_field()
    row_scale: str | None = Parameter(
        Choice(("center", "zscore", "none")),
        None,
        "Removes each row's mean, and for 'zscore' its standard deviation, from the numeric and ordinal features.",
    ).as_field()
    column_weights: ColumnValues | None = Parameter(
        ColumnMap(Number(0.000001, 1_000_000), "MAP {'income': 3}"),
        None,
        "How many times each column counts in a distance. The default is once.",
    ).as_field()

    # Columns with a role, which are never features. Only some functions have these parameters.
    label: str | None = LABEL.as_field()
    key: str | None = KEY.as_field()
    noise: int | None = NOISE_LABEL.as_field()
    # The rows of the table that `distances` names, as an Arrow struct array. They replace the features.
    pairs: Any = dataclasses.field(default=None, compare=False, repr=False)

    def adapt_to_method(self, method: ClusteringMethod) -> Self:
        """Return the options with the defaults that depend on the method's arguments resolved."""
        return dataclasses.replace(self, scale="none") if self.scale == "auto" and method.needs_source_units else self

    @property
    def missing_value_list(self) -> tuple[str, ...]:
        """The values of `missing_values` if it is a list."""
        return tuple(item for item in self.missing_values or () if isinstance(item, str))

    @property
    def missing_values_by_column(self) -> dict[str, tuple[str, ...]]:
        """The entries of `missing_values` if it is a MAP."""
        return dict(item for item in self.missing_values or () if not isinstance(item, str))

    def resolve_scale(self, metric: Metric) -> str:
        """Return the scale that applies under `metric`. Raise if an option has no meaning under it."""
        if self.transform or self.row_scale or self.column_weights:
            self._validate_transforms(metric)
        if not metric.accepts_scaling and self.scale not in ("auto", "none"):
            raise ClusterError(
                f"{metric.name} uses values as they are",
                hint=t"Leave out {Argument('scale', self.scale)}",
                parameter="scale",
                value=self.scale,
            )
        return metric.default_scale if self.scale == "auto" else self.scale

    def _validate_transforms(self, metric: Metric) -> None:
        transforms = {self.transform} if isinstance(self.transform, str) else set((self.transform or {}).values())
        reasons = {}
        if not metric.accepts_scaling and not transforms.isdisjoint(TRANSFORM_NAMES):
            reasons["transform"] = f"{metric.name} distance uses values as they are"
        if not metric.accepts_scaling and self.row_scale not in (None, "none"):
            reasons["row_scale"] = f"{metric.name} distance uses values as they are"
        if self.column_weights and metric.fits_incomplete_rows:
            reasons["column_weights"] = "a mixture model assigns rows by likelihood, not by distance"
        elif self.column_weights and metric.name in ("chebyshev", "haversine"):
            reasons["column_weights"] = f"{metric.name} distance is not a sum over columns"
        for name, reason in reasons.items():
            raise ClusterError(f"{name} does not apply, because {reason}", hint=f"Leave out {name}", parameter=name)


# The parameters that every function with a source takes.
PREPROCESSING_PARAMETERS = {
    name: parameter
    for name, parameter in PreprocessingOptions.get_parameters().items()
    if name not in ("label", "key", "noise")
}
