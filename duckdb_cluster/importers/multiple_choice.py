"""Multiple-choice questions as one boolean column for each option."""

import itertools
import re
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckdb_cluster.importers.columns import SurveyColumn, encode_text, get_common_spellings, get_spelling_key
from duckdb_cluster.preprocessing import platforms
from duckdb_cluster.preprocessing.answer_scales import find_answer_scale

_MAX_OPTION_COUNT = 50
# The share of a column's list items that must be options. The rest are write-in answers.
_MIN_OPTION_SHARE = 0.8
# Google Forms writes ";" in its own CSV file, and ", " in the linked spreadsheet.
_LIST_SEPARATORS = {platforms.QUALTRICS: (r",(?! |\d{3}\b)",), platforms.GOOGLE_FORMS: (";", ", ")}
# Q5_1, Q5[SQ001] and "Question [Option]".
_OPTION_NAME = re.compile(r"(.+?)(_\d+(_TEXT)?| ?\[.*\])")
_WRITE_IN = re.compile(r"(?i)_TEXT$|(other|comment)\]$|specify")
_CHECK_MARK = re.compile(r"\d+|y|yes|x|true|selected|checked")


def convert_checkboxes(columns: list[SurveyColumn]) -> list[SurveyColumn]:
    """Convert questions that have a column for each option, in which a cell is either one value or empty."""
    result, checkbox_groups = [], []
    for group, members in itertools.groupby(columns, _get_group):
        question_columns = list(members)
        options = [column for column in question_columns if not _is_write_in(column)]
        if group is not None and len(options) > 1 and _are_checkboxes(options):
            if merged := _merge_scale_columns(options):
                question_columns = merged + [column for column in question_columns if _is_write_in(column)]
            else:
                checkbox_groups.append(options)
        result.extend(question_columns)
    if checkbox_groups:
        _set_checkbox_values(result, checkbox_groups)
    return result


def _get_group(column: SurveyColumn) -> str | None:
    if column.is_metadata:
        return None
    return column.group or (match[1] if (match := _OPTION_NAME.fullmatch(column.name)) else None)


def _is_write_in(column: SurveyColumn) -> bool:
    return bool(_WRITE_IN.search(column.name))


def _is_answered(column: SurveyColumn) -> np.ndarray:
    return column.values.is_valid().to_numpy(zero_copy_only=False)


def _get_distinct_answers(column: SurveyColumn) -> set[str]:
    """Return enough of the normalized answers to tell whether there is more than one."""
    distinct = column.values.dictionary if column.is_text else column.values.drop_null().unique()
    return {get_spelling_key(str(value)) for value in distinct[:_MAX_OPTION_COUNT].to_pylist()}


def _are_checkboxes(options: list[SurveyColumn]) -> bool:
    has_check = False
    for column in options:
        if len(column.value_labels) > 1 or len(distinct := _get_distinct_answers(column)) > 1:
            return False
        if distinct:
            mark = distinct.pop().removesuffix(".0")
            if not (_CHECK_MARK.fullmatch(mark) or get_spelling_key(column.question or "").endswith(mark)):
                return False
            has_check = True
    # In a grid that everyone answered alike, the same rows are filled in every column.
    return has_check and any(not np.array_equal(_is_answered(options[0]), _is_answered(other)) for other in options[1:])


def _merge_scale_columns(options: list[SurveyColumn]) -> list[SurveyColumn] | None:
    """SurveyMonkey's expanded layout has a column "question - item - level" for each level of a rating scale."""
    columns_by_item = defaultdict(list)
    for column in options:
        item, _, level = column.name.rpartition(" - ")
        columns_by_item[item].append((level, column))
    merged = []
    for item, pairs in columns_by_item.items():
        is_exclusive = sum(_is_answered(column).astype(int) for _, column in pairs).max() <= 1  # type: ignore[union-attr]
        if not (item and is_exclusive and find_answer_scale(level for level, _ in pairs)):
            return None
        levels = pc.coalesce(*(pc.if_else(column.values.is_valid(), level, None) for level, column in pairs))
        merged.append(SurveyColumn(item, encode_text(levels), item))
    return merged


def _set_checkbox_values(columns: list[SurveyColumn], checkbox_groups: list[list[SurveyColumn]]) -> None:
    """An empty cell is false, unless the respondent left the survey before the question."""
    groups_by_first_column = {id(options[0]): options for options in checkbox_groups}
    option_ids = {id(column) for options in checkbox_groups for column in options}
    has_later_answer = np.zeros(len(columns[0].values), bool)
    has_later_question = False
    for column in reversed([column for column in columns if not column.is_metadata]):
        is_answered = _is_answered(column)
        has_later_answer |= is_answered
        # Only a question that nearly everyone answers distinguishes leaving from checking nothing.
        has_later_question |= id(column) not in option_ids and is_answered.mean() > 0.75
        for option in groups_by_first_column.get(id(column), ()):
            option.set_values(pa.array(_is_answered(option), mask=~has_later_answer if has_later_question else None))


def split_choice_lists(columns: list[SurveyColumn], platform: str | None) -> list[SurveyColumn]:
    """Convert questions that have one column, in which a cell lists the checked options."""
    result = []
    for column in columns:
        is_candidate = column.is_text and not (column.is_metadata or column.value_labels or _is_write_in(column))
        separators = _LIST_SEPARATORS.get(platform or "", ()) if is_candidate else ()
        result.extend(next(filter(None, (_split_column(column, separator) for separator in separators)), [column]))
    return result


def _split_column(column: SurveyColumn, separator: str) -> list[SurveyColumn] | None:
    texts, indices = column.values.dictionary, column.values.indices
    if not pc.match_substring(texts, separator[0]).true_count:
        return None
    pattern = re.compile(rf"{separator}(?![^(]*\))")
    item_lists = [[item.strip() for item in pattern.split(text)] for text in texts.to_pylist()]
    row_counts = np.bincount(indices.drop_null().to_numpy(), minlength=len(texts)).tolist()
    spellings = get_common_spellings((item, count) for items, count in zip(item_lists, row_counts) for item in items)
    item_lists = [[spellings[item] for item in items] for items in item_lists]
    options = _find_options(item_lists, row_counts, separator == ", ")
    if not options:
        return None

    def build_column(label: str, values: pa.Array) -> SurveyColumn:
        question = f"{column.question or column.name} [{label}]"
        return SurveyColumn(f"{column.name} [{label}]", values.take(indices), question, is_converted=True)

    columns = [
        build_column(", ".join(parts), pa.array([parts[0] in items for items in item_lists])) for parts in options
    ]
    option_items = set(itertools.chain(*options))
    write_ins = [", ".join(item for item in items if item not in option_items) or None for items in item_lists]
    return [*columns, build_column("write-in", pa.array(write_ins))] if any(write_ins) else columns


def _find_options(item_lists: list[list[str]], row_counts: list[int], may_contain_separator: bool) -> list[list[str]]:
    """Return the options, each as the items that it was split into, or [] if the column is not multiple-choice."""
    item_counts: Counter[str] = Counter()
    lists_by_item = defaultdict(list)
    for index, (items, row_count) in enumerate(zip(item_lists, row_counts)):
        for item in filter(None, items):
            item_counts[item] += row_count
            lists_by_item[item].append(index)
    # An option whose text contains the separator gives items that always occur together.
    parts_by_lists: dict[object, list[str]] = defaultdict(list)
    for item, count in item_counts.items():
        if count > 1:
            parts_by_lists[tuple(lists_by_item[item]) if may_contain_separator else item].append(item)
    options = sorted(parts_by_lists.values())
    option_items = set(itertools.chain(*options))
    if (
        len(options) > _MAX_OPTION_COUNT
        or sum(map(item_counts.__getitem__, option_items)) < _MIN_OPTION_SHARE * item_counts.total()
    ):
        return []
    if all(map(str.isdecimal, option_items)):
        return options if _are_code_lists(item_lists) else []
    # "Yes, often" and "Austin, TX" are single answers: their second parts never come first.
    first_items = {items[0] for items in item_lists}
    later_items = {item for items in item_lists for item in items[1:]}
    return options if first_items & later_items & option_items and len(options) > 1 else []


def _are_code_lists(item_lists: list[list[str]]) -> bool:
    """Distinguish choice codes, such as 1,3,4, from numbers with a decimal comma."""
    if not all(item.isdecimal() for items in item_lists for item in items):
        return False
    pairs = [items for items in item_lists if len(items) == 2]
    is_ascending = all(0 < int(first) < int(second) <= _MAX_OPTION_COUNT for first, second in pairs)
    return max(map(len, item_lists)) > 2 or (is_ascending and len({second for _, second in pairs}) > 1)
