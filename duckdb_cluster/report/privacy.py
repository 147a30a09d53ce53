"""Decides which values a report may contain. analysis.py applies this, so that no renderer sees any other value."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.quoting import quote_identifier, quote_literal
from duckdb_cluster.report.files import LoadedSource
from duckdb_cluster.report.fit import LabeledSource, resolve_columns
from duckdb_cluster.report.request import ReportRequest
from duckdb_cluster.report.workspace import Row, Workspace, build_call

# A level, partition key or statistic of an unused column must describe at least this many rows.
MIN_CELL_SIZE = 5
# An unused text column with more levels is treated as an identifier or as free text.
MAX_UNUSED_LEVELS = 50
# A numeric column with at most this many values is a rating or a code, whatever its name.
_MAX_CODE_COUNT = 11

_PERSONAL_WORD = re.compile(
    r"(?:first|last|middle|full|sur|user|nick|given|family)?names?|e?mail|(?:tele|cell)?phone|mobile|tel|fax"
    r"|addr(?:ess)?|street|ip|ipaddress|zip(?:code)?|post(?:al)?code|postal|ssn|iban|passport|password|dob"
    r"|birth(?:day|date)?|lat(?:itude)?|lon(?:gitude)?|lng"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# E-mail addresses, URLs, IP addresses, UUIDs, and phone or account numbers.
_PERSONAL_VALUE = r"\S@\S+\.\w|://|\d+\.\d+\.\d+\.\d+|[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-|^\+?(\d[ ()./-]{0,2}){9,}$"


@dataclass(frozen=True)
class DisclosurePolicy:
    """All lists hold source column names, in source order."""

    # Columns whose values may appear, including those of single rows: the features, and those in `show`.
    public_columns: list[str]
    # Unused columns that may appear as statistics of at least MIN_CELL_SIZE rows.
    aggregate_columns: list[str]
    # Columns in `hide`, and those that look like identifiers, personal data or free text.
    withheld_columns: list[str]
    # The columns that cluster_profile can describe, of the first two lists.
    profile_columns: list[str]

    def allows_key(self, column: str, row_count: int) -> bool:
        """Return whether the key of a partition, or the label of a cluster, of `row_count` rows may appear."""
        return column in self.public_columns or (column not in self.withheld_columns and row_count >= MIN_CELL_SIZE)

    def filter_profile(self, profile: list[Row]) -> list[Row]:
        """Remove the rare levels and the small clusters of aggregate columns from one partition's profile."""
        level_sizes: Counter[tuple[str, str | None]] = Counter()
        cluster_sizes: Counter[tuple[str, int]] = Counter()
        for row in profile:
            level_sizes[row["variable"], row["level"]] += row["rows"]
            cluster_sizes[row["variable"], row["cluster"]] += row["rows"]
        public_columns = set(self.public_columns)
        return [
            row if row["variable"] in public_columns else row | {"medoid": None, "is_medoid_level": None}
            for row in profile
            if row["variable"] in public_columns
            or min(level_sizes[row["variable"], row["level"]], cluster_sizes[row["variable"], row["cluster"]])
            >= MIN_CELL_SIZE
        ]


class _ValueStatistics(NamedTuple):
    value_count: int
    distinct_count: int
    # The rows whose value occurs fewer than MIN_CELL_SIZE times.
    rare_count: int
    # The rows whose value matches _PERSONAL_VALUE.
    personal_count: int


def resolve_hide_and_show(request: ReportRequest, source_columns: list[str]) -> tuple[list[str], list[str]]:
    hide = resolve_columns(request.hide, source_columns, "hide")
    show = resolve_columns(request.show, source_columns, "show")
    if name := next((name for name in hide if name in show), None):
        raise ClusterError(
            f"{quote_literal(name)} is in both hide and show", hint="Remove it from one", parameter="show", column=name
        )
    return hide, show


def create_policy(
    workspace: Workspace,
    source: LoadedSource,
    labeled: LabeledSource,
    hide: Collection[str],
    show: Collection[str],
) -> DisclosurePolicy:
    source_table, question_texts, label_column = source.table, source.question_texts, labeled.request.label_column
    # Classify without `columns` and `exclude`, under which an identifier is reported as merely not selected.
    arguments = {name: labeled.arguments.get(name) for name in ("levels", "ordinal", "missing_values", "weight")}
    has_unused_columns = any(name not in labeled.feature_kinds for name in labeled.table_names)
    call = build_call("cluster_features", source_table, arguments | {"metric": "gower"})
    defaults = {row["column_name"]: row for row in workspace.fetch_rows(call)} if has_unused_columns else {}
    policy = DisclosurePolicy([], [], [], [])

    for name, sql_type in workspace.get_column_types(source_table).items():
        if name not in labeled.table_names:  # a column of an earlier result
            continue
        default, feature_kind = defaults.get(name, {}), labeled.feature_kinds.get(name)
        is_text = sql_type.startswith(("VARCHAR", "ENUM")) and not sql_type.endswith("]")
        if name in hide or name in show:
            is_withheld = name in hide
        elif name == label_column:
            is_withheld = _is_identifying_feature(_count_values(workspace, source_table, name, is_text))
        elif feature_kind:
            is_withheld = (
                is_text
                and feature_kind == "category"
                and _is_identifying_feature(_count_values(workspace, source_table, name, is_text))
            )
        elif default["kind"] == "identifier":
            is_withheld = True
        else:
            has_personal_name = _has_personal_name(f"{name} {question_texts.get(name, '')}")
            is_withheld = (is_text or has_personal_name) and _is_identifying_column(
                _count_values(workspace, source_table, name, is_text),
                is_category=is_text and default["kind"] not in ("number", "ordinal", "boolean"),
                has_personal_name=has_personal_name,
            )

        if is_withheld:
            policy.withheld_columns.append(name)
            continue
        has_role = name in (*labeled.partitions.columns, labeled.weight_column, label_column)
        is_describable = bool(feature_kind) or (default["used"] and not has_role)
        if feature_kind or name in show:
            policy.public_columns.append(name)
        elif is_describable:
            policy.aggregate_columns.append(name)
        if is_describable and (feature_kind or default["kind"]) != "embedding":
            policy.profile_columns.append(name)
    return policy


def _has_personal_name(text: str) -> bool:
    return any(_PERSONAL_WORD.fullmatch(word.lower()) for word in _WORD.findall(text))


def _count_values(workspace: Workspace, table: str, column: str, is_text: bool) -> _ValueStatistics:
    is_personal = f"regexp_matches(value::VARCHAR, '{_PERSONAL_VALUE}')" if is_text else "false"
    row = workspace.fetch_rows(f"""
        SELECT coalesce(sum(n), 0) AS value_count, count(*) AS distinct_count,
            coalesce(sum(n) FILTER (n < {MIN_CELL_SIZE}), 0) AS rare_count,
            coalesce(sum(n) FILTER ({is_personal}), 0) AS personal_count
        FROM (SELECT {quote_identifier(column)} AS value, count(*) AS n FROM {table} GROUP BY ALL)
        WHERE value IS NOT NULL""")[0]
    return _ValueStatistics(**row)


def _is_identifying_feature(statistics: _ValueStatistics) -> bool:
    """A categorical feature is withheld only if its values are contact details, or mostly distinct."""
    has_distinct_values = 2 * statistics.distinct_count > statistics.value_count >= 2 * MIN_CELL_SIZE
    return has_distinct_values or 2 * statistics.personal_count > statistics.value_count


def _is_identifying_column(statistics: _ValueStatistics, is_category: bool, has_personal_name: bool) -> bool:
    if not is_category:
        is_code = statistics.distinct_count <= _MAX_CODE_COUNT and 2 * statistics.rare_count <= statistics.value_count
        return has_personal_name and not is_code
    return (
        has_personal_name
        or statistics.personal_count > 0
        or statistics.distinct_count > MAX_UNUSED_LEVELS
        or 2 * statistics.rare_count > statistics.value_count
    )
