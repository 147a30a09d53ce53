"""Rules and a typing tool, which assign a partition's clusters from the features that may be disclosed."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from duckdb_cluster.functions.typing_model import MAX_DESIGN_COLUMNS, MAX_SCORED_LEVELS
from duckdb_cluster.preprocessing.features import Feature
from duckdb_cluster.preprocessing.text import parse_value
from duckdb_cluster.quoting import quote_identifier
from duckdb_cluster.report.fit import LabeledSource, fetch_model
from duckdb_cluster.report.privacy import MIN_CELL_SIZE
from duckdb_cluster.report.variables import Variable
from duckdb_cluster.report.workspace import Row, Workspace

# A partition with fewer clustered rows has neither rules nor a typing tool.
MIN_ASSIGNMENT_ROWS = 20
_MAX_RULES_PER_CLUSTER = 3
# A cluster's further rules are listed only with this recall.
_MIN_FURTHER_RECALL = 0.1
# An integer column with a range up to this is a rating scale, whose bounds are exact.
_MAX_SCALE_RANGE = 10
_BOOLEAN_KINDS = ("boolean", "checkbox")
# A quoted identifier, or a string literal.
SQL_QUOTED_TOKEN = re.compile(r""""(?:[^"]|"")*"|'(?:[^']|'')*'""")


class Answer(NamedTuple):
    text: str
    # Another accepted spelling, or `text`.
    code: str
    # What it adds to each cluster's score.
    scores: list[float]


class NumberRange(NamedTuple):
    minimum: float
    maximum: float
    is_integer: bool
    missing_codes: list[float]
    coefficients: list[float]


class Question(NamedTuple):
    name: str
    # The cross-validated accuracy with the questions up to this one.
    accuracy: float
    answers: list[Answer] | NumberRange
    is_boolean: bool


class TypingTool(NamedTuple):
    """All lists of scores are in the order of `clusters`."""

    clusters: list[int]
    intercepts: list[float]
    cluster_accuracies: list[float]
    questions: list[Question]

    @property
    def accuracy(self) -> float:
        return self.questions[-1].accuracy


def _recount_rule(workspace: Workspace, labeled: LabeledSource, row: Row) -> Row:
    """Return a row of cluster_rules with the figures of all rows of `labeled`."""
    weight, is_member = labeled.weight_expression, f"cluster = {row['cluster']}"
    (figures,) = workspace.fetch_rows(f"""
        SELECT count(*) FILTER (is_selected) AS rows,
            coalesce(round(fsum(weight) FILTER (is_selected AND is_member) / fsum(weight) FILTER (is_selected), 12), 0)
                AS precision,
            coalesce(round(fsum(weight) FILTER (is_selected AND is_member) / fsum(weight) FILTER (is_member), 12), 0)
                AS recall
        FROM (
            SELECT {row["rule"]} AS is_selected, {is_member} AS is_member, {weight} AS weight FROM {labeled.table}
            WHERE cluster IS NOT NULL AND {weight} > 0
        )""")
    return row | figures


def find_rules(
    workspace: Workspace, labeled: LabeledSource, training: LabeledSource, variables: Sequence[Variable]
) -> list[Row]:
    """Return the rows of cluster_rules with the highest recall, with the source's column names in `rule`.

    The rules are learned from `training`, which is `labeled` or a sample of it.
    """

    def restore_name(match: re.Match[str]) -> str:
        token = match[0]
        return token if token[0] == "'" else quote_identifier(labeled.get_source_name(token[1:-1].replace('""', '"')))

    if not (columns := [variable.name for variable in variables if variable.is_used]):
        return []
    rules, rule_counts = [], Counter[int]()
    rows = workspace.fetch_rows(training.build_description_call("cluster_rules", columns))
    for row in sorted(rows, key=lambda row: (row["cluster"], -row["recall"])):
        rule_counts[row["cluster"]] += 1
        is_listed = rule_counts[row["cluster"]] <= (
            _MAX_RULES_PER_CLUSTER if row["recall"] >= _MIN_FURTHER_RECALL else 1
        )
        if is_listed and row["rows"] >= MIN_CELL_SIZE and row["rule"] != "true":
            row = row if training is labeled else _recount_rule(workspace, labeled, row)
            rules.append(row | {"rule": SQL_QUOTED_TOKEN.sub(restore_name, row["rule"])})
    return rules


def _select_candidates(variables: Sequence[Variable]) -> list[str]:
    """Return the features that a respondent can enter, up to the width that cluster_typing accepts."""
    names, width = [], 0
    for variable in variables:
        if variable.is_used and variable.feature_kind not in ("date", "interval") and variable.effect_size > 0:
            width += min(len({row["level"] for row in variable.rows}), MAX_SCORED_LEVELS)
            if width <= MAX_DESIGN_COLUMNS:
                names.append(variable.name)
    return names


def _list_answers(
    feature: Feature, rows: list[Row], value_labels: Mapping[str, str], is_integer: bool
) -> list[Answer] | NumberRange:
    """`rows` are the feature's rows in the typing model, one for each cluster."""
    if feature.kind == "category":
        return [
            Answer(value_labels.get(level, level), level, [row["level_scores"][index] for row in rows])
            for index, level in enumerate(rows[0]["scored_levels"])
        ]
    coefficients = [row["coefficient"] for row in rows]

    def create_answer(text: str, code: str, value: float) -> Answer:
        return Answer(text, code, [coefficient * value for coefficient in coefficients])

    if feature.kind == "ordinal":
        return [create_answer(level, level, index) for index, level in enumerate(feature.levels)]
    if feature.kind in _BOOLEAN_KINDS:
        return [create_answer("No", "0", 0), create_answer("Yes", "1", 1)]
    minimum, spread = rows[0]["origin"], rows[0]["spread"]
    maximum = minimum + spread
    missing_codes = [code for code in map(parse_value, feature.missing_values) if code is not None]
    if is_integer and spread <= _MAX_SCALE_RANGE:
        codes = {code: value for code in value_labels if (value := parse_value(code)) not in (None, *missing_codes)}
        if all(value in codes.values() for value in range(int(minimum), int(maximum) + 1)):
            return [create_answer(value_labels[code], code, value or 0) for code, value in codes.items()]
        return NumberRange(minimum, maximum, True, missing_codes, coefficients)
    # A new respondent may lie outside the observed range. Rounded bounds disclose no extreme value.
    step = 10.0 ** math.floor(math.log10(spread))
    lower, upper = math.floor((minimum - spread) / step) * step, math.ceil((maximum + spread) / step) * step
    return NumberRange(max(lower, 0) if minimum >= 0 else lower, upper, False, missing_codes, coefficients)


def fit_typing_tool(workspace: Workspace, labeled: LabeledSource, variables: Sequence[Variable]) -> TypingTool | None:
    if not (candidates := _select_candidates(variables)):
        return None
    table = workspace.store_query(labeled.build_description_call("cluster_typing", candidates))
    model_rows = workspace.fetch_rows(f"FROM {table} ORDER BY question ASC, cluster ASC")
    features = {feature.name: feature for feature in fetch_model(workspace, table).features}
    value_labels = {variable.name: variable.value_labels for variable in variables}
    questions = []
    for feature_name in dict.fromkeys(row["feature"] for row in model_rows):
        rows, name = (
            [row for row in model_rows if row["feature"] == feature_name],
            labeled.get_source_name(feature_name),
        )
        is_integer = features[feature_name].kind == "number" and workspace.fetch_value(
            f"SELECT bool_and(TRY_CAST({labeled.quote_column(name)} AS DOUBLE) % 1 = 0) FROM {labeled.table}"
        )
        answers = _list_answers(features[feature_name], rows, value_labels[name], bool(is_integer))
        questions.append(
            Question(name, rows[0]["question_accuracy"], answers, features[feature_name].kind in _BOOLEAN_KINDS)
        )
    clusters, intercepts, accuracies = (
        [row[key] for row in rows] for key in ("cluster", "intercept", "cluster_accuracy")
    )
    return TypingTool(clusters, intercepts, accuracies, questions)
