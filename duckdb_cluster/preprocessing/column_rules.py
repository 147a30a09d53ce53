"""The ordered rules that decide how each column is used. The first rule that returns a decision wins."""

from collections.abc import Callable

import numpy as np

from duckdb_cluster.errors import Argument, Message, format_values
from duckdb_cluster.preprocessing import text
from duckdb_cluster.preprocessing.answer_scales import Scale, find_answer_scale
from duckdb_cluster.preprocessing.column_names import NameHint, get_name_hint, is_date_name, is_phrase, is_quantity_name
from duckdb_cluster.preprocessing.column_profile import MAX_DISCRETE_LEVELS, ColumnDecision, ColumnProfile
from duckdb_cluster.preprocessing.export_artifacts import create_raw_export_error
from duckdb_cluster.preprocessing.features import get_list_lengths, to_numpy
from duckdb_cluster.preprocessing.free_text import MAX_QUESTION_LEVELS
from duckdb_cluster.preprocessing.hints import GOWER_HINT, join_alternatives, suggest_exclusion, suggest_missing_values
from duckdb_cluster.preprocessing.missing_codes import is_rating_scale
from duckdb_cluster.preprocessing.table_profile import TableProfile
from duckdb_cluster.preprocessing.text import TextIndex, ValueCounts
from duckdb_cluster.quoting import quote_identifier

type ColumnRule = Callable[[ColumnProfile, TableProfile], ColumnDecision | None]

# Distinct integers are identifiers from this many without a gap, or from this many that fill half of their range.
_MIN_GAPLESS_SEQUENCE, _MIN_DENSE_SEQUENCE = 20, 100
# Or if independent draws from their range would have given this many duplicates.
_MIN_EXPECTED_DUPLICATES = 50
# A non-answer that more of a nominal column's rows give, such as a loan's 'Refused', is one of its levels.
_MAX_NON_ANSWER_SHARE = 0.25
_UPPER_CASE_CODE_PATTERN = r"^\s*[A-Z]{2,5}\s*$"
_MAX_SUGGESTED_VALUES = 10
_MAX_TYPO_SHARE = 0.01
# Spreadsheet serial dates since 1927, YYYYMMDD and Unix times are at least this large.
_MIN_NUMERIC_DATE = 10_000


# Arguments, roles and the layout of a file.


def apply_arguments(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if (reason := table.explicit_reasons.get(profile.column)) is None:
        return None
    return ColumnDecision(profile.column, profile.family, reason, is_explicit=True)


def reject_raw_export(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if not (table.platform and table.platform.extra_header_row_count):
        return None
    return profile.leave_out(profile.family, "").with_error(create_raw_export_error(table.platform))


def leave_out_platform_metadata(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if not (table.platform and profile.column in table.metadata_columns):
        return None
    return profile.leave_out("metadata", f"recorded by {table.platform.platform}, not an answer")


# Types.


def leave_out_unsupported_type(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if profile.family != "other":
        return None
    if not profile.is_named or profile.is_matched_by_pattern:
        return profile.leave_out("other", "its type has no distance")
    problem = f"has the type {profile.column.sql_type[:60]}, which has no distance"
    return profile.reject("other", problem, "Cast it to a number or to text")


def leave_out_date(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if profile.family != "date" or profile.is_named:
        return None
    return profile.leave_out("date", "dates and times are used only when named in columns")


def decide_by_type_without_rows(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if table.source.row_count:
        return None
    if not profile.is_named and get_name_hint(profile.name) is NameHint.ROW_IDENTIFIER:
        return profile.leave_out("identifier", "its name marks it as an identifier")
    if profile.is_text and not (table.metric.accepts_categories or profile.is_named):
        return profile.leave_out(profile.family, "text")
    return profile.use_as(profile.family, "by its type")


def use_embedding(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if profile.family != "embedding":
        return None
    width = next((int(lengths.max()) for lengths in map(get_list_lengths, profile.values.chunks) if lengths.any()), 0)
    return profile.use_as("embedding", f"lists of {width} numbers", width=width) if width else _leave_out_empty(profile)


def use_declared_ordinal(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if profile.family != "enum" or profile.column not in table.ordinal_columns or not profile.value_counts.row_count:
        return None
    missing = TextIndex(profile.declared_missing_values or ())
    labels = [label for label in profile.values.chunk(0).dictionary.to_pylist() if label not in missing]
    levels = [label for label in labels if not text.matches_pattern(label, text.MISSING_PATTERN)]
    keeps_all = profile.declared_missing_values == () or len(levels) < 2
    return profile.use_as("ordinal", "ranked in its declared order", tuple(labels if keeps_all else levels))


def leave_out_empty(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    return _leave_out_empty(profile) if profile.is_empty else None


def _leave_out_empty(profile: ColumnProfile) -> ColumnDecision:
    if profile.is_named and not profile.is_matched_by_pattern:
        return profile.reject("empty", "has no values", "Take it out of columns")
    return profile.leave_out("empty", "every value is missing")


def reject_header_row(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    """A header row turns every column into text, which a metric for categories would accept."""
    if profile.family != "text" or table.header_row_error is None:
        return None
    return profile.leave_out("text", "").with_error(table.header_row_error)


def reject_wrapped_integer(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if profile.column.sql_type != "UHUGEINT" or not any((to_numpy(chunk) < 0).any() for chunk in profile.values.chunks):
        return None
    if not profile.is_named and get_name_hint(profile.name):
        return profile.leave_out("identifier", "its name marks it as an identifier")
    return profile.reject("number", "holds values from 2^127, which Arrow cannot", "Cast it to DOUBLE, or exclude it")


# Identifiers and codes.


def leave_out_named_identifier(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if profile.is_named or not (profile.is_text or profile.family == "number"):
        return None
    hint = NameHint.ROW_IDENTIFIER if profile.name == table.unnamed_index else get_name_hint(profile.name)
    if hint is None or not _confirms_identifier(profile, hint):
        return None
    return profile.leave_out("identifier", "its name marks it as an identifier")


def _confirms_identifier(profile: ColumnProfile, hint: NameHint) -> bool:
    if hint is NameHint.ROW_IDENTIFIER:
        return True
    if not profile.is_numeric:
        # Text with few values, such as a state_code, is a category.
        return hint is not NameHint.NOMINAL and (not profile.question_answers or profile.is_mostly_distinct)
    levels = profile.discrete_numbers
    if not profile.is_integer or _is_binary(profile):
        return False
    match hint:
        case NameHint.POSTAL_CODE:
            return bool(profile.read_numbers().max() >= 100)
        case NameHint.LONG_NUMBER:
            return bool(np.median(profile.read_numbers()) >= 10**5)
        case NameHint.KEY:
            return levels is None or not (_is_repeated(profile) or _is_rating_question(profile))
        case NameHint.PERSON:
            return True
        case NameHint.ENTITY:
            return profile.unique_integers is not None and len(profile.unique_integers) >= _MIN_GAPLESS_SEQUENCE
        case _:
            return levels is None and _is_code_sequence(profile)


def _is_binary(profile: ColumnProfile) -> bool:
    return profile.discrete_numbers is not None and set(profile.discrete_numbers.tolist()) <= {0, 1}


def _is_repeated(profile: ColumnProfile) -> bool:
    """Whether the numbers are discrete, and each occurs at least twice on average."""
    return profile.discrete_numbers is not None and len(profile.read_numbers()) >= 2 * len(profile.discrete_numbers)


def _is_rating_question(profile: ColumnProfile) -> bool:
    levels = profile.discrete_numbers
    return levels is not None and is_phrase(profile.name) and is_rating_scale(levels)


def _is_code_sequence(profile: ColumnProfile) -> bool:
    """Whether integers number a set of things: they start at 0 or 1, and fill much of their range."""
    distinct = np.unique(profile.read_numbers())
    return bool(distinct[0] in (0, 1) and len(distinct) >= max(3, 0.4 * distinct[-1]))


def leave_out_numeric_date(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if profile.is_named or not (is_date_name(profile.name) and profile.is_numeric):
        return None
    if profile.read_numbers().min() < _MIN_NUMERIC_DATE:
        return None
    return profile.leave_out("date", "dates saved as numbers are used only when named in columns")


def leave_out_integer_sequence(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if profile.is_named or not profile.is_numeric or table.is_single_column:
        return None
    integers = profile.unique_integers
    if integers is None or (count := len(integers)) < _MIN_GAPLESS_SEQUENCE or is_quantity_name(profile.name):
        return None
    if profile in table.rankings:
        return None
    span = float(integers[-1]) - float(integers[0]) + 1
    # In a sample, each value stands for several rows.
    density = count * table.source.rows_seen / table.source.row_count / span
    expected_duplicates = count**2 / (2 * span)
    if density >= (0.5 if count >= _MIN_DENSE_SEQUENCE else 1) or expected_duplicates >= _MIN_EXPECTED_DUPLICATES:
        return profile.leave_out("identifier", "distinct integers that number the rows")
    return None


def use_numeric_codes(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    """Numbers that name categories: a party_id with five values, a region from 1 to 4, or '01', '02' and '99'."""
    if not profile.is_numeric or (profile.is_named and not table.metric.accepts_categories):
        return None
    if profile.is_text and profile.answers.match(text.ZERO_PADDED_PATTERN).any() and profile.is_integer:
        if profile.is_mostly_distinct and not profile.is_named:
            return profile.leave_out("identifier", "mostly distinct codes with leading zeros")
        return _use_as_category(profile, table, "codes with leading zeros", _collect_levels(profile))
    hint = get_name_hint(profile.name)
    if hint not in (NameHint.KEY, NameHint.NOMINAL) or not _is_repeated(profile) or not profile.is_integer:
        return None
    if _is_binary(profile) or _is_rating_question(profile):
        return None
    if hint is NameHint.NOMINAL and not _is_code_sequence(profile):
        return None
    assert profile.discrete_numbers is not None
    levels = tuple(sorted(map(text.format_number, profile.discrete_numbers)))
    return _use_as_category(profile, table, "its name marks its numbers as codes", levels)


# Answers.


def use_checkbox(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if (label := profile.constant_label) is None or profile not in table.checkboxes:
        return None
    return profile.use_as("checkbox", "a checkbox: one value if checked, and missing if not", (label,))


def use_given_levels(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    scales = table.options.levels
    if not (scales and profile.is_text):
        return None
    for scale in scales:
        if profile.answers.select(~profile.answers.match_index(TextIndex(scale))).match(text.MISSING_PATTERN).all():
            return profile.use_as("ordinal", "ranked by levels", scale)
    return None


def use_known_scale(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if table.metric.is_categorical or not profile.question_answers or profile not in table.answer_scales:
        return None
    scale = table.answer_scales[profile]
    if get_name_hint(profile.name) in (NameHint.NOMINAL, NameHint.KEY):
        return None  # labels such as '1. White' and '2. Black' are numbered, but not ordered
    if any(_find_stray_answers(profile, given) for given in table.options.levels or ()):
        return None  # the call's own scale is meant
    return profile.use_as("ordinal", f"ranked from {format_values(scale[:1])} to {format_values(scale[-1:])}", scale)


def reject_answers_outside_scale(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    """A question whose answers mostly lie on a given or known scale must not drop out because of the others."""
    if not profile.is_text or profile.is_free_text:
        return None
    scales = dict.fromkeys(table.options.levels or (), "the answers in levels")
    if profile.question_answers and not (table.metric.accepts_categories or profile.is_numeric):
        for scale in sorted({scale for scale in table.answer_scales.values() if len(scale) > 3}):
            scales.setdefault(scale, f"the scale {format_values(scale, 3)}")
        if own_scale := _find_scale_without_rare_answers(profile):
            scales.setdefault(own_scale, f"the answers {format_values(own_scale, 3)}")
    for scale, description in scales.items():
        if strays := _find_stray_answers(profile, scale):
            hint = join_alternatives(
                _suggest_missing(profile, table, strays),
                t"give all of its answers in order in {Argument('levels', [...])}",
                _suggest_leaving_out(profile, table),
            )
            texts = strays.list_texts()
            return profile.reject("text", f"holds {format_values(texts)} beside {description}", hint, texts[0])
    return None


def _find_scale_without_rare_answers(profile: ColumnProfile) -> Scale | None:
    """Return the scale, or the yes and no, that the column would be read on but for a few typos."""
    max_rare_count = _MAX_TYPO_SHARE * profile.answers.row_count
    frequent = tuple(answer for answer, count in profile.question_answers.items() if count > max_rare_count)
    if len(frequent) == len(profile.question_answers) or _is_boolean_text(profile):
        return None
    if len(frequent) == 2 and set(map(text.normalize_text, frequent)) in ({"no", "yes"}, {"false", "true"}):
        return frequent
    return find_answer_scale(frequent)


def _find_stray_answers(profile: ColumnProfile, scale: Scale) -> ValueCounts | None:
    """Return the answers outside `scale`, if there are some but most rows or most distinct answers lie on it."""
    answers = profile.answers
    is_on_scale = answers.match_index(TextIndex(scale))
    has_most_rows = 2 * answers.counts[is_on_scale].sum() > answers.row_count
    has_most_answers = is_on_scale.sum() >= 2 and 2 * is_on_scale.sum() > answers.distinct_count
    return answers.select(~is_on_scale) if (has_most_rows or has_most_answers) and not is_on_scale.all() else None


def _suggest_missing(profile: ColumnProfile, table: TableProfile, strays: ValueCounts) -> Message | None:
    if strays.distinct_count > _MAX_SUGGESTED_VALUES:
        return None
    return t"read that as missing with {suggest_missing_values(table.options, {profile.name: strays.list_texts()})}"


def _suggest_leaving_out(profile: ColumnProfile, table: TableProfile) -> Message | None:
    if len(table.candidates) < 2:
        return None
    return t"leave out the column with {suggest_exclusion(table.options, [profile.name])}"


# Numbers.


def leave_out_continuous(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if table.accepts_continuous or profile.is_named or not (profile.is_numeric or profile.family == "interval"):
        return None
    levels = profile.discrete_numbers
    if levels is None or 2 * len(levels) > len(profile.read_numbers()) >= MAX_DISCRETE_LEVELS:
        return profile.leave_out("number", "kmodes leaves out numbers with many values")
    return None


def use_by_type(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if profile.is_text:
        return None
    article = "an" if profile.family == "interval" else "a"
    return profile.use_as(profile.family, "named in columns" if profile.is_named else f"{article} {profile.family}")


def use_numbers_in_text(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if not profile.is_numeric or (profile.family == "enum" and table.metric.accepts_categories):
        return None
    return profile.use_as("number", "text that consists of numbers")


def reject_malformed_numbers(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    metric = table.metric
    if profile.is_free_text or metric.is_categorical or (profile.family == "enum" and metric.accepts_categories):
        return None
    answers, is_plain = profile.answers, profile.is_plain_number
    # A rating stays a question when most answers are words, as when the ends of its scale have labels.
    is_rating = len(is_plain) <= MAX_QUESTION_LEVELS and is_plain.sum() >= max(3, len(is_plain) / 2)
    if not (profile.is_mostly_numbers or (is_rating and not metric.accepts_categories)):
        return None
    if (formatted := answers.select(profile.is_number_like & ~is_plain)).row_count:
        texts = formatted.list_texts()
        conversion = "convert the column, or give read_csv its decimal_separator or thousands"
        hint = join_alternatives(conversion, _suggest_leaving_out(profile, table))
        return profile.reject("text", f"holds numbers written as {format_values(texts, 2)}", hint, texts[0])
    if metric.accepts_categories and len(is_plain) <= MAX_DISCRETE_LEVELS:
        return None
    strays = answers.select(~is_plain)
    hint = join_alternatives(
        _suggest_missing(profile, table, strays) or f"use TRY_CAST({quote_identifier(profile.column.name)} AS DOUBLE)",
        _suggest_leaving_out(profile, table),
    )
    texts = strays.list_texts()
    return profile.reject("text", f"holds numbers, but also {format_values(texts, 3)}", hint, texts[0])


# Other text.


def reject_unordered_text(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if profile.column not in table.ordinal_columns:
        return None
    hint = t"Give its answers in {Argument('levels', [...])}, in place of ordinal"
    return profile.reject("text", "is text, which has no order", hint)


def leave_out_free_text(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if profile.is_named and not profile.is_matched_by_pattern:
        return None
    if profile.is_free_text:
        return profile.leave_out("text", "free text")
    if profile.family == "text" and profile.answers.match(text.DATE_PATTERN).all():
        return profile.leave_out("date", "dates in text are used only when cast and named in columns")
    return profile.leave_out("text", "its text is mostly distinct") if profile.is_mostly_distinct else None


def use_boolean_words(profile: ColumnProfile, table: TableProfile) -> ColumnDecision | None:
    if table.metric.accepts_categories or not _is_boolean_text(profile):
        return None
    return profile.use_as("boolean", "text that says yes or no")


def _is_boolean_text(profile: ColumnProfile) -> bool:
    keys = set(map(text.normalize_text, profile.question_answers))
    letters = {key for key in keys if len(key) == 1}
    # Single letters must form a pair: 'N' and 'T' are codes.
    is_pair = not letters or (len(keys) > 1 and any(letters <= set(pair) for pair in ("ft", "ny", "01")))
    return bool(keys) and is_pair and all(text.parse_value(key) in (0, 1) for key in keys)


def use_category(profile: ColumnProfile, table: TableProfile) -> ColumnDecision:
    if table.metric.accepts_categories or not profile.is_named:
        levels = _collect_levels(profile) if table.metric.accepts_categories else ()
        return _use_as_category(profile, table, "a category", levels)
    examples = profile.answers.list_texts()[:2]
    hint = join_alternatives(
        t"rank its answers with {Argument('levels', [...])}", GOWER_HINT, _suggest_leaving_out(profile, table)
    )
    problem = f"holds text such as {format_values(examples)}, which {table.metric.name} distance cannot use"
    return profile.reject("category", problem, hint, examples[0])


def _use_as_category(profile: ColumnProfile, table: TableProfile, reason: str, levels: Scale) -> ColumnDecision:
    if table.metric.accepts_categories:
        return profile.use_as("category", reason, levels)
    return profile.leave_out("category", f"{reason}; {table.metric.name} distance takes no categories, and gower does")


def _collect_levels(profile: ColumnProfile) -> Scale:
    """Return a category's levels. Those that look missing but are not come first in `Feature.read`."""
    counts, answers = profile.value_counts, profile.answers
    if profile.family == "enum":
        return tuple(counts.list_texts())
    level_counts = answers.to_dict()
    if counts.distinct_count > answers.distinct_count and not _is_boolean_text(profile):
        for label, count in counts.select(counts.match(text.MISSING_PATTERN)).to_dict().items():
            if text.matches_pattern(label, text.MARKER_PATTERN):
                # Among 'EU' and 'APAC', 'NA' is North America.
                is_level = label.strip() == "NA" and bool(answers.match(_UPPER_CASE_CODE_PATTERN).all())
            else:
                is_level = count > _MAX_NON_ANSWER_SHARE * counts.row_count or len(profile.question_answers) == 1
            if is_level:
                level_counts[label] = count
    return tuple(text.merge_spellings(level_counts))


COLUMN_RULES: tuple[ColumnRule, ...] = (
    apply_arguments,
    reject_raw_export,
    leave_out_platform_metadata,
    leave_out_unsupported_type,
    leave_out_date,
    decide_by_type_without_rows,
    use_embedding,
    use_declared_ordinal,
    leave_out_empty,
    reject_header_row,
    reject_wrapped_integer,
    leave_out_named_identifier,
    leave_out_numeric_date,
    leave_out_integer_sequence,
    use_checkbox,
    use_given_levels,
    use_known_scale,
    reject_answers_outside_scale,
    use_numeric_codes,
    leave_out_continuous,
    use_by_type,
    use_numbers_in_text,
    reject_malformed_numbers,
    reject_unordered_text,
    leave_out_free_text,
    use_boolean_words,
    use_category,
)
