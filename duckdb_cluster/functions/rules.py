"""cluster_rules: the leaves of a decision tree, as SQL predicates on the source's columns."""

import datetime
import functools
import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.evaluation.decision_tree import Node, Split, build_decision_tree
from duckdb_cluster.functions.fitting import ResultColumns
from duckdb_cluster.functions.labeled_variables import LabeledPartition, read_labeled_variables
from duckdb_cluster.functions.membership import read_membership
from duckdb_cluster.functions.profile import select_variables
from duckdb_cluster.models.sql_reading import format_doubles, format_text
from duckdb_cluster.preprocessing import text
from duckdb_cluster.preprocessing.features import Feature, get_type_family, to_numpy
from duckdb_cluster.preprocessing.labels import find_label_column, find_noise_rows
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.source import Column, Source
from duckdb_cluster.quoting import quote_identifier

# The tree is grown on a sample of at most this many rows of each partition. All rows are counted.
MAX_TREE_ROWS = 30_000
RULE_COLUMNS = {"rule": "VARCHAR", "rows": "BIGINT", "precision": "DOUBLE", "recall": "DOUBLE"}
# Numbers that are stored as text are listed up to this many, and cast beyond that.
_MAX_LISTED_NUMBERS = 12
_EPOCH = datetime.datetime(1970, 1, 1)

# The splits from the root to a leaf, each with whether the leaf is on its left.
type _Path = tuple[tuple[Split, bool], ...]


def _format_number(number: float) -> str:
    """Return a plain literal if DuckDB converts it to the same double, and else one with an exponent."""
    short = f"{number:.15g}"
    return short if float(short) == number else format_doubles(float(number))


class _PredicateWriter:
    """Writes the splits on one column as SQL that selects the same source rows."""

    def __init__(self, column: Column, feature: Feature, source_values: pa.ChunkedArray, values: FloatArray) -> None:
        self._name, self._sql_type, self._feature = quote_identifier(column.name), column.sql_type, feature
        self._family, self._source_values, self._values = get_type_family(column.sql_type), source_values, values

    @functools.cached_property
    def _literals(self) -> tuple[list[str], FloatArray] | None:
        """The column's distinct values as SQL, and the number that each is read as. None if ranges describe it."""
        kind, is_text = self._feature.kind, self._family in ("text", "enum")
        if kind in ("date", "interval") or (kind == "number" and not is_text):
            return None
        texts, indices = text.encode_texts(self._source_values.combine_chunks())
        if kind == "number" and len(texts) > _MAX_LISTED_NUMBERS:
            return None
        indices = np.nan_to_num(to_numpy(indices), nan=-1).astype(np.intp)
        numbers = np.full(len(texts) + 1, np.inf)  # remains for an ENUM's unused values
        numbers[indices] = self._values
        pairs = sorted(
            ((value, number) for value, number in zip(texts.to_pylist(), numbers.tolist()) if number != np.inf),
            key=lambda pair: (math.inf if math.isnan(pair[1]) else pair[1], pair[0]),
        )
        is_bare = self._family in ("number", "boolean")
        literals = [
            value if is_bare and value.lstrip("-") not in ("nan", "inf") else format_text(value) for value, _ in pairs
        ]
        return literals, np.array([number for _, number in pairs])

    def _write_membership(self, path: _Path, literals: list[str], numbers: FloatArray) -> str:
        numbers = np.append(numbers, 0 if self._feature.kind == "checkbox" else np.nan)  # the last is for NULL
        *is_selected, selects_null = np.all([split.find_left_rows(numbers) == is_left for split, is_left in path], 0)
        selected = [literal for literal, flag in zip(literals, is_selected) if flag]
        others = [literal for literal, flag in zip(literals, is_selected) if not flag]
        if not selected:
            return f"{self._name} IS NULL"
        if not others:
            return f"{self._name} IS NOT NULL"
        # Only one side of a split can have most of the values, so the rules do not overlap on unseen values either.
        is_negated = self._feature.kind == "category" and len(selected) > max(len(others), 3)
        listed = others if is_negated else selected
        operator = ("=", "<>", "IN", "NOT IN")[2 * (len(listed) > 1) + is_negated]
        predicate = f"{self._name} {operator} " + (f"({', '.join(listed)})" if len(listed) > 1 else listed[0])
        return (
            f"({predicate} OR {self._name} IS NULL)" if selects_null and self._source_values.null_count else predicate
        )

    @functools.cached_property
    def _has_time_literals(self) -> bool:
        has_type = self._sql_type in ("DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")
        return has_type and self._feature.kind == "date" and np.nanmax(np.abs(self._values)) < 8e9

    @functools.cached_property
    def _operand(self) -> str:
        """SQL for the column's value, which is NULL wherever the value is read as missing."""
        operand, is_text = self._name, self._family in ("text", "enum")
        if is_text:
            operand = f"TRY_CAST({operand} AS DOUBLE)"
        elif self._family in ("date", "interval") and not self._has_time_literals:
            return f"epoch({operand})"
        codes = [code for code in map(text.parse_value, self._feature.missing_values) if code is not None]
        is_missing = np.isnan(self._values)
        missing_values = self._source_values.filter(is_missing).drop_null().combine_chunks()
        if is_text:
            has_non_finite = any(
                value.strip().lstrip("+-").lower() in ("nan", "inf", "infinity")
                for value in text.encode_texts(missing_values)[0].to_pylist()
            )
        else:
            has_non_finite = len(missing_values) > 0 and not np.isfinite(to_numpy(missing_values)).all()
        if has_non_finite:
            operand = f"if(isfinite({operand}), {operand}, NULL)"
        for code in codes:
            operand = f"nullif({operand}, {_format_number(code)})"
        return operand

    def _format_bound(self, bound: float) -> str:
        if not self._has_time_literals:
            return _format_number(bound)
        time = _EPOCH + datetime.timedelta(seconds=bound)
        if self._sql_type == "DATE":
            return f"DATE '{time.date()}'"
        return f"TIMESTAMP '{time}'" if self._sql_type == "TIMESTAMP" else f"TIMESTAMPTZ '{time}+00'"

    def _write_range(self, path: _Path) -> str:
        lower = max((split.threshold for split, is_left in path if not is_left), default=-math.inf)
        upper = min((split.threshold for split, is_left in path if is_left), default=math.inf)
        if lower >= upper:
            return f"{self._operand} IS NULL"
        bounds = [(">", lower), ("<=", upper)]
        predicate = " AND ".join(
            f"{self._operand} {operator} {self._format_bound(bound)}"
            for operator, bound in bounds
            if math.isfinite(bound)
        )
        if all(split.is_missing_left == is_left for split, is_left in path) and np.isnan(self._values).any():
            return f"({predicate} OR {self._operand} IS NULL)"
        return predicate or f"{self._operand} IS NOT NULL"

    def write_predicate(self, path: _Path) -> str:
        """Return the conjunction of the splits in `path`, which are all on this column."""
        return self._write_membership(path, *self._literals) if self._literals else self._write_range(path)


def _find_leaves(
    node: Node, values: FloatArray, rows: IntArray, path: _Path = ()
) -> Iterator[tuple[int, _Path, IntArray]]:
    """Yield each leaf's class, its path, and those of `rows` that reach it."""
    if isinstance(node, int):
        yield node, path, rows
        return
    is_left = node.split.find_left_rows(values[rows, node.split.column])
    yield from _find_leaves(node.left, values, rows[is_left], (*path, (node.split, True)))
    yield from _find_leaves(node.right, values, rows[~is_left], (*path, (node.split, False)))


def find_rules(source: Source, options: PreprocessingOptions, max_depth: int, seed: int) -> ResultColumns:
    """Noise is a class of the tree, so it lowers a rule's precision, but has no rules of its own."""
    membership = read_membership(source, options)
    if membership is None or not (variables := select_variables(source, membership.options)):
        return {}
    is_noise = find_noise_rows(source, options, find_label_column(source, options))
    data = read_labeled_variables(source, membership, variables, membership.is_labeled | is_noise)
    is_category = np.array([feature.kind == "category" for feature in data.features])
    writers = [
        _PredicateWriter(column, feature, source.get_values(column), values)
        for column, feature, values in zip(data.columns, data.features, data.values.T)
    ]

    def write_rule(path: _Path) -> str:
        columns = dict.fromkeys(split.column for split, _ in path)
        predicates = [
            writers[column].write_predicate(tuple(step for step in path if step[0].column == column))
            for column in columns
        ]
        return " AND ".join(predicates) or "true"

    def describe_leaves(partition: LabeledPartition) -> Iterator[tuple[int, str, int, float, float]]:
        sample = partition.sample_rows(MAX_TREE_ROWS, seed)
        tree = build_decision_tree(data.values[sample.rows], is_category, sample.labels, sample.weights, max_depth)
        cluster_weights = np.bincount(partition.labels, partition.weights)
        for label, path, rows in _find_leaves(tree, data.values, partition.rows):
            group, weights = partition.group_indices[label], membership.weights[rows]
            if not is_noise[membership.groups.first_rows[group]]:
                matched = weights[membership.groups.group_indices[rows] == group].sum()
                yield (
                    group,
                    write_rule(path),
                    len(rows),
                    matched / weights.sum(),
                    min(matched / cluster_weights[label], 1),
                )

    rules = [rule for partition in data.partitions for rule in describe_leaves(partition)]
    if not rules:
        return {}
    groups, *columns = map(list, zip(*sorted(rules, key=lambda rule: -rule[-1])))
    return dict(zip(RULE_COLUMNS, columns)) | membership.get_label_columns(np.array(groups))
