"""Checks on the selection as a whole, which stop a fit whose columns would give a misleading result."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from duckdb_cluster.errors import Argument, ClusterError, Message, format_values
from duckdb_cluster.preprocessing import text
from duckdb_cluster.preprocessing.column_names import is_question_name, is_survey_weight_name, is_weight_name
from duckdb_cluster.preprocessing.column_profile import ColumnDecision, ColumnProfile
from duckdb_cluster.preprocessing.hints import GOWER_HINT, join_alternatives, suggest_exclusion
from duckdb_cluster.preprocessing.scaling import scales_embeddings
from duckdb_cluster.preprocessing.table_profile import TableProfile
from duckdb_cluster.quoting import quote_literal

# Survey weights are normalized to a mean of 1, from which a filtered table's mean deviates.
_MIN_MEAN_WEIGHT, _MAX_MEAN_WEIGHT = 0.75, 1 / 0.75
_MIN_EMBEDDING_WIDTH = 4
_MIN_BLOCK_SIZE = 3

type Decisions = Mapping[ColumnProfile, ColumnDecision]


class SelectionProblem(NamedTuple):
    error: ClusterError
    columns: list[ColumnProfile]


def _list_feature_names(decisions: Decisions) -> list[str]:
    return [decision.feature.name for decision in decisions.values() if decision.feature]


def check_ambiguous_result(decisions: Decisions, table: TableProfile) -> SelectionProblem | None:
    """A `distance` beside `cluster`, without the rest of a result, may be a result's or the user's."""
    options = table.options
    if options.columns is not None or options.label is not None:  # a labeled table is expected to be a result
        return None
    excluded = table.source.find_columns(options.exclude or (), "exclude")
    ambiguous = [profile for profile in decisions if profile.column.is_ambiguous and profile.column not in excluded]
    if not ambiguous:
        return None
    names, features = [profile.name for profile in ambiguous], _list_feature_names(decisions)
    error = ClusterError(
        f"the source has only part of a result's columns, so {format_values(names)} may be a result's or your own",
        hint=join_alternatives(
            t"use it with {Argument('columns', [*features, *names])}",
            t"leave it out with {suggest_exclusion(options, names)}" if features else None,
        ),
        parameter="columns",
        column=ambiguous[0].column.name,
    )
    return SelectionProblem(error, ambiguous)


def check_survey_weight(decisions: Decisions, table: TableProfile) -> SelectionProblem | None:
    if table.options.weight is not None or table.options.columns is not None:
        return None
    weights = [
        profile
        for profile, decision in decisions.items()
        if decision.is_used and decision.kind == "number" and _is_survey_weight(profile)
    ]
    features = _list_feature_names(decisions)
    if not weights or len(weights) == len(features):
        return None
    names = sorted(profile.name for profile in weights)
    is_usable = len(weights) == 1 and len(weights[0].read_numbers()) == table.source.row_count
    error = ClusterError(
        f"{format_values(names)} looks like a survey weight, and would be clustered as a feature",
        hint=join_alternatives(
            t"weight the rows with {Argument('weight', names[0])}" if is_usable or len(weights) > 1 else None,
            t"leave it out with {suggest_exclusion(table.options, names)}",
            t"use it as a feature with {Argument('columns', features)}",
        ),
        parameter="weight",
        column=names[0],
    )
    return SelectionProblem(error, weights)


def _is_survey_weight(profile: ColumnProfile) -> bool:
    if not is_weight_name(profile.name):
        return False
    numbers = profile.read_numbers()
    if numbers.min() < 0 or numbers.min() == numbers.max():
        return False
    is_normalized = _MIN_MEAN_WEIGHT <= numbers.mean() <= _MAX_MEAN_WEIGHT and not profile.is_integer
    return bool(is_normalized or is_survey_weight_name(profile.name))


def check_embedding(decisions: Decisions, table: TableProfile) -> SelectionProblem | None:
    """An embedding is not standardized, so one standardized column can outweigh all of its elements."""
    if table.options.columns is not None or scales_embeddings(table.metric, table.options.scale):
        return None
    features = {profile: decision.feature for profile, decision in decisions.items() if decision.feature}
    embeddings = [feature.name for feature in features.values() if feature.width >= _MIN_EMBEDDING_WIDTH]
    scalars = [profile for profile, feature in features.items() if feature.kind != "embedding"]
    if not (embeddings and scalars):
        return None
    error = ClusterError(
        f"the embedding {format_values(embeddings)} is not on the scale of "
        f"{format_values(profile.name for profile in scalars)}, which would dominate the distance",
        hint=join_alternatives(
            t"cluster the embedding alone with {Argument('columns', embeddings)}",
            t"combine them deliberately with {Argument('columns', _list_feature_names(decisions))}",
        ),
        parameter="columns",
        column=scalars[0].column.name,
    )
    return SelectionProblem(error, scalars)


def check_unused_questions(decisions: Decisions, table: TableProfile) -> SelectionProblem | None:
    """Text columns that the metric leaves out must be background variables, not the substance of the table."""
    unused = {
        profile: frozenset(map(text.normalize_text, profile.question_answers))
        for profile, decision in decisions.items()
        if decision.kind == "category" and not decision.is_used and len(profile.question_answers) >= 2
    }
    if not unused:
        return None
    feature_count = sum(decision.feature.width for decision in decisions.values() if decision.feature)
    questions = _find_question_block(unused, feature_count)
    if len(named := [profile for profile in unused if is_question_name(profile.name)]) > max(1, feature_count / 2):
        questions = list(dict.fromkeys(questions + named))
    if feature_count < 2 <= len(unused):
        questions = list(unused)
    if not questions:
        return None
    names = [profile.name for profile in questions]
    exclusion: Message = t"leave them out with {suggest_exclusion(table.options, names)}"
    error = ClusterError(
        f"the columns {format_values(names)} hold text answers ({format_values(questions[0].question_answers, 8)}) "
        f"and would be left out, since {table.metric.name} distance takes no categories",
        hint=join_alternatives(
            GOWER_HINT,
            t"give the answers in order in {Argument('levels', [...])}",
            exclusion if feature_count else None,
        ),
        parameter="metric",
        column=questions[0].column.name,
        value=table.metric.name,
    )
    return SelectionProblem(error, questions)


def _find_question_block(answers: Mapping[ColumnProfile, frozenset[str]], feature_count: int) -> list[ColumnProfile]:
    """Return the columns that share their answers with at least two others."""
    blocks: set[ColumnProfile] = set()
    for scale in set(answers.values()):
        block = [profile for profile, own in answers.items() if len(own & scale) >= max(2, 0.6 * len(own))]
        # Two-valued columns, such as the sexes of family members, agree by chance more often.
        if len(block) >= _MIN_BLOCK_SIZE and (len(scale) > 2 or 2 * len(block) > feature_count):
            blocks.update(block)
    return [profile for profile in answers if profile in blocks]


def check_levels_are_used(decisions: Decisions, table: TableProfile) -> SelectionProblem | None:
    scales = table.options.levels
    if not scales or any(decision.feature and decision.feature.levels in scales for decision in decisions.values()):
        return None
    reason = f"no used text column has its answers in levels: {quote_literal(scales[0])[:200]}"
    return SelectionProblem(ClusterError(reason, parameter="levels", value=scales[0]), [])


SELECTION_CHECKS: tuple[Callable[[Decisions, TableProfile], SelectionProblem | None], ...] = (
    check_ambiguous_result,
    check_levels_are_used,
    check_unused_questions,
    check_survey_weight,
    check_embedding,
)
