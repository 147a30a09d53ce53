"""Column selection: a column is used, or is plainly not a feature, or the call stops and says why.

`column_rules.COLUMN_RULES` decides on each column, and `selection_checks.SELECTION_CHECKS` on the result as a whole.
"""

from collections.abc import Iterable
from typing import NamedTuple

from duckdb_cluster.distances.metrics import Metric
from duckdb_cluster.errors import Argument, ClusterError, escape_control_characters, format_values
from duckdb_cluster.preprocessing.column_names import get_coordinate_rank
from duckdb_cluster.preprocessing.column_profile import ColumnDecision, ColumnProfile
from duckdb_cluster.preprocessing.column_rules import COLUMN_RULES
from duckdb_cluster.preprocessing.export_artifacts import detect_unsplit_file
from duckdb_cluster.preprocessing.features import Feature
from duckdb_cluster.preprocessing.hints import GOWER_HINT, join_alternatives
from duckdb_cluster.preprocessing.missing_codes import (
    create_missing_code_error,
    detect_missing_codes,
    may_have_missing_codes,
)
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.selection_checks import SELECTION_CHECKS
from duckdb_cluster.preprocessing.source import Column, Source
from duckdb_cluster.preprocessing.table_profile import TableProfile
from duckdb_cluster.quoting import quote_literal
from duckdb_cluster.runtime.execution import get_context, raise_if_cancelled

_MAX_NOTICE_NAMES = 8


class Selection(NamedTuple):
    # The used columns, in the source's order except for a coordinate pair.
    features: dict[Column, Feature]
    # The features that may hold undeclared missing codes. The feature matrix's extremes screen them at no cost.
    unchecked_names: set[str]


def decide_columns(
    source: Source, options: PreprocessingOptions, metric: Metric, accepts_continuous: bool = True
) -> list[ColumnDecision]:
    """Return a decision for each column, in the source's order, with the errors that its own values cause."""
    table = TableProfile(source, options, metric, accepts_continuous, may_skim=False)
    return list(_flag_missing_codes(_apply_rules(table), table).values())


def explain_selection(
    source: Source, options: PreprocessingOptions, metric: Metric, accepts_continuous: bool = True
) -> list[ColumnDecision]:
    """Like `decide_columns`, but also with the errors that the selection as a whole causes in a fit."""
    table = TableProfile(source, options, metric, accepts_continuous, may_skim=False)
    decisions = _apply_rules(table)
    flagged = _flag_missing_codes(decisions, table)
    for check in SELECTION_CHECKS if source.row_count else ():
        if problem := check(decisions, table):
            flagged |= {profile: decisions[profile].with_error(problem.error) for profile in problem.columns}
    return list(flagged.values())


def select_features(
    source: Source, options: PreprocessingOptions, metric: Metric, accepts_continuous: bool = True
) -> Selection:
    """Return the features of a fit on a source that has rows, or raise the first error."""
    table = TableProfile(source, options, metric, accepts_continuous, may_skim=True)
    decisions = _apply_rules(table)
    if metric.is_binary:  # the matrix will hold only 0 and 1
        decisions = _flag_missing_codes(decisions, table)
    for decision in decisions.values():
        if decision.error:
            raise decision.error
    for check in SELECTION_CHECKS:
        if problem := check(decisions, table):
            raise problem.error
    features = {decision.column: decision.feature for decision in decisions.values() if decision.feature}
    if not features:
        raise detect_unsplit_file(source) or _create_no_feature_error(list(decisions.values()), table)
    if metric.name == "haversine":
        columns = [column for column in table.named_columns or features if column in features]
        features = {column: features[column] for column in sorted(columns, key=lambda c: get_coordinate_rank(c.name))}
    _report_left_out_columns(decisions.values())
    unchecked_names = {profile.name for profile in decisions if _needs_code_check(profile, decisions[profile])}
    return Selection(features, unchecked_names)


def _apply_rules(table: TableProfile) -> dict[ColumnProfile, ColumnDecision]:
    decisions = {}
    for profile in table.columns:
        raise_if_cancelled()
        for rule in COLUMN_RULES:
            if decision := rule(profile, table):
                decisions[profile] = decision
                break
    return decisions


def _needs_code_check(profile: ColumnProfile, decision: ColumnDecision) -> bool:
    is_settled = profile.is_declared_by_column or profile.declared_missing_values == ()
    return decision.is_used and decision.kind == "number" and not is_settled


def _flag_missing_codes(
    decisions: dict[ColumnProfile, ColumnDecision], table: TableProfile
) -> dict[ColumnProfile, ColumnDecision]:
    codes_by_profile = {}
    for profile, decision in decisions.items():
        if table.source.row_count and _needs_code_check(profile, decision):
            numbers = profile.read_numbers()
            if may_have_missing_codes(float(numbers.min()), float(numbers.max())):
                codes_by_profile[profile] = detect_missing_codes(numbers)
    codes_by_profile = {profile: codes for profile, codes in codes_by_profile.items() if codes}
    if not codes_by_profile:
        return dict(decisions)
    error = create_missing_code_error({p.name: codes for p, codes in codes_by_profile.items()}, table.options)
    return decisions | {profile: decisions[profile].with_error(error) for profile in codes_by_profile}


def _create_no_feature_error(decisions: list[ColumnDecision], table: TableProfile) -> ClusterError:
    reasons = "; ".join(f"{quote_literal(decision.column.name)}: {decision.reason}" for decision in decisions[:4])
    has_categories = any(decision.kind == "category" for decision in decisions)
    return ClusterError(
        f"no column can be used ({reasons})",
        hint=join_alternatives(
            GOWER_HINT if has_categories and not table.metric.accepts_categories else None,
            t"name the features in {Argument('columns', [...])}",
        ),
        parameter="columns",
    )


def _report_left_out_columns(decisions: Iterable[ColumnDecision]) -> None:
    """Add a notice that names the columns which were left out for their names or values."""
    names = [decision.column.name for decision in decisions if not (decision.is_used or decision.is_explicit)]
    if not names:
        return
    notice = escape_control_characters(f"left out {format_values(names, _MAX_NOTICE_NAMES)}; cluster_features says why")
    if (notice := " ".join(notice.split())) not in (notices := get_context().notices):
        notices.append(notice)
