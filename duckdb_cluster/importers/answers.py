"""Type inference for answers: numbers, dates, booleans, codes of ordered scales, and ENUMs."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.importers.columns import Code, SurveyColumn, build_enum, get_common_spellings, narrow_numbers
from duckdb_cluster.preprocessing.answer_scales import (
    Scale,
    find_answer_scale,
    find_answer_scales,
    get_scale_codes,
    is_non_answer,
    normalize_answer,
)
from duckdb_cluster.preprocessing.text import MISSING_MARKERS

MAX_LEVEL_COUNT = 100

_MISSING_TEXTS = frozenset(
    text.casefold() for text in (*MISSING_MARKERS, "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?")
)
_TRUE_TEXTS = frozenset({"yes", "true", "y", "selected", "checked"})
_FALSE_TEXTS = frozenset({"no", "false", "n", "not selected", "unchecked"})
_DECIMAL_COMMA_NUMBER = r"^[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][+-]?\d+)?$"
# Postal codes, phone numbers, and identifiers with more digits than a DOUBLE holds.
_DIGIT_STRING = r"^(0\d+|\+\d{7,}|\d{16,})$"
_CODE_PREFIX = re.compile(r"^[(\[]?-?\d+[)\].:]?\s+([-=]\s+)?(?=[^\W\d])")


def convert_answers(columns: Sequence[SurveyColumn], decimal_comma: bool, is_semicolon_delimited: bool) -> None:
    """Give every column its final type."""
    answers_by_index = {}
    for index, column in enumerate(columns):
        if column.is_converted:
            continue
        if column.value_labels:
            _convert_labeled(column)
        elif pa.types.is_floating(column.values.type):
            column.set_values(narrow_numbers(column.values))
        elif column.is_text:
            texts = column.values.dictionary
            if (parsed := _parse_texts(texts, decimal_comma)) is not None:
                column.set_values(parsed.take(column.values.indices))
            elif is_semicolon_delimited and not decimal_comma and _parse_texts(texts, True) is not None:
                _raise_on_decimal_comma(column)
            if column.is_text and len(texts) <= MAX_LEVEL_COUNT:
                answers_by_index[index] = _get_answers(texts.to_pylist())
    scales = find_answer_scales(
        {index: filter(None, answers) for index, answers in answers_by_index.items() if not columns[index].is_metadata}
    )
    for index, answers in answers_by_index.items():
        _convert_closed_question(columns[index], answers, scales.get(index))
    for column in columns:
        if column.is_text:
            column.set_values(column.values.dictionary_decode())


def _raise_on_decimal_comma(column: SurveyColumn) -> None:
    texts = column.values.dictionary
    if examples := texts.filter(pc.match_substring(texts, ","))[:1].to_pylist():
        raise ClusterError(
            f"column {column.name!r} holds numbers written as {examples[0]!r}",
            hint="If the comma is the decimal separator, pass --decimal-comma (decimal_comma=True)",
            parameter="decimal_comma",
            column=column.name,
            value=examples[0],
        )


def _is_missing(text: str) -> bool:
    return text.casefold() in _MISSING_TEXTS or is_non_answer(text)


def _parse_texts(texts: pa.Array, decimal_comma: bool) -> pa.Array | None:
    """Parse distinct texts as numbers or ISO dates, with NULL for missing values. Return None for other text."""
    if not len(texts):
        return texts
    has_no_digit = pc.invert(pc.match_substring_regex(texts[:MAX_LEVEL_COUNT], r"\d"))
    if not all(map(_is_missing, texts[:MAX_LEVEL_COUNT].filter(has_no_digit).to_pylist())):
        return None
    if not decimal_comma and not has_no_digit.true_count and (numbers := _parse_numbers(texts)) is not None:
        return numbers
    words = texts.filter(pc.match_substring_regex(texts, r"^\D*$|\pL{3}|^#"))
    if len(words) > MAX_LEVEL_COUNT or len(words) == len(texts) or not all(map(_is_missing, words.to_pylist())):
        return None
    texts = pc.if_else(pc.is_in(texts, words), None, texts)
    if decimal_comma and pc.all(pc.match_substring_regex(texts, _DECIMAL_COMMA_NUMBER)).as_py():
        texts = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
    if (numbers := _parse_numbers(texts)) is not None:
        return numbers
    for temporal_type in (pa.date32(), pa.timestamp("us")):
        if (dates := _try_cast(texts, temporal_type)) is not None:
            return dates
    return None


def _try_cast(texts: pa.Array, arrow_type: pa.DataType) -> pa.Array | None:
    with contextlib.suppress(pa.ArrowInvalid):
        texts[:8].cast(arrow_type)  # A failing cast formats an error for every element.
        return texts.cast(arrow_type)
    return None


def _parse_numbers(texts: pa.Array) -> pa.Array | None:
    if (numbers := _try_cast(texts, pa.float64())) is None:
        return None
    is_integral = pc.all(pc.equal(pc.floor(numbers), numbers)).as_py()
    return (
        None if is_integral and pc.match_substring_regex(texts, _DIGIT_STRING).true_count else narrow_numbers(numbers)
    )


def _get_answers(texts: list[str]) -> list[str | None]:
    """Replace missing values with None. Among upper-case codes such as EU and APAC, NA is a level."""
    answers = [None if _is_missing(text) else text for text in texts]
    codes = list(filter(None, answers))
    if "NA" in texts and codes and all(code.isupper() and code.isalpha() for code in codes) and not _is_boolean(codes):
        answers[texts.index("NA")] = "NA"
    return answers


def _is_boolean(answers: Collection[str]) -> bool:
    """One true and one false text. A lone "Yes" may be a checkbox, in which an empty cell is not missing."""
    keys = set(map(normalize_answer, answers))
    return len(keys & _FALSE_TEXTS) == 1 and len(keys) == 1 + bool(keys & _TRUE_TEXTS) and keys != {"n"}


def _to_booleans(answers: Sequence[str | None], indices: pa.Array) -> pa.Array:
    flags = [None if answer is None else normalize_answer(answer) in _TRUE_TEXTS for answer in answers]
    return pa.array(flags, pa.bool_()).take(indices)


def _set_scale_codes(column: SurveyColumn, answers: Sequence[str | None], indices: pa.Array, scale: Scale) -> None:
    value_labels: dict[Code, str] = dict(zip(get_scale_codes(scale), scale))
    codes = {normalize_answer(label): code for code, label in value_labels.items()}
    values = pa.array([answer and codes[normalize_answer(answer)] for answer in answers], pa.int32())
    column.set_values(values.take(indices), value_labels)


def _convert_closed_question(column: SurveyColumn, answers: list[str | None], scale: Scale | None) -> None:
    """`answers` parallels the column's dictionary. Free text remains unconverted."""
    indices = column.values.indices
    if _is_boolean([answer for answer in answers if answer]):
        column.set_values(_to_booleans(answers, indices))
    elif scale:
        _set_scale_codes(column, answers, indices, scale)
    elif not column.is_metadata:
        counts = np.bincount(indices.drop_null().to_numpy(), minlength=len(answers)).tolist()
        spellings = get_common_spellings((answer, count) for answer, count in zip(answers, counts) if answer)
        levels = sorted(set(spellings.values()), key=_get_level_sort_key)
        if 1 < len(levels) <= sum(counts) / 2 and not _is_malformed_numeric(levels):
            labels = [answer and spellings[answer] for answer in answers]
            column.set_values(build_enum(labels, levels, indices))


def _is_malformed_numeric(levels: list[str]) -> bool:
    """Numbers with units or stray words remain text, which a fit refuses with an explanation. "5 or more" is a band."""
    texts = pa.array(levels)
    number_count = pc.match_substring_regex(texts, r"^\PL*\pN\PL*$").true_count
    band_count = pc.match_substring_regex(texts, r"(?i)\d\+$|\d ?(-|to) ?\d|or (more|less)|than \d|over \d").true_count
    return 2 * number_count >= len(levels) and not band_count


def _get_level_sort_key(level: str) -> tuple[list[str | int], bool, str]:
    """Natural order, in which "Under 18" precedes "18-24", and "A2" precedes "A10"."""
    text = re.sub(r"(?<=\d),(?=\d{3})", "", level.casefold())
    is_below = bool(re.match(r"under|below|less than|up to|<", text))
    text = re.sub(r"^(under|below|less than|up to|over|above|more than|[<>])?\s*[$£€¥]?(?=\d)", "", text)
    parts = re.split(r"(\d{1,18})", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], not is_below, level


def _convert_labeled(column: SurveyColumn) -> None:
    """Keep the codes of an ordered or partly labeled variable, and make any other an ENUM of its labels."""
    is_numeric = pa.types.is_floating(column.values.type)
    if not (is_numeric or column.is_text):
        return
    values = narrow_numbers(column.values) if is_numeric else column.values
    encoded = values.dictionary_encode()
    labels = {code: label for code, label in column.value_labels.items() if not is_non_answer(label)}
    missing_codes = column.value_labels.keys() - labels.keys()
    codes: list[Any] = [None if code in missing_codes else code for code in encoded.dictionary.to_pylist()]
    unlabeled_codes = set(codes) - labels.keys() - {None}
    # A code in front of its label, as in "1. North", does not make the variable ordered.
    texts = {code: _CODE_PREFIX.sub("", label) for code, label in labels.items()}
    scale = find_answer_scale(texts.values())
    if scale and not set(map(normalize_answer, texts.values())) <= set(map(normalize_answer, scale)):
        scale = None
    if not unlabeled_codes and len(labels) == 2 and _is_boolean(texts.values()):
        column.set_values(_to_booleans([texts.get(code) for code in codes], encoded.indices))
    elif scale and not unlabeled_codes and not (is_numeric and _is_evenly_coded(texts, scale)):
        _set_scale_codes(column, [texts.get(code) for code in codes], encoded.indices, scale)
    elif is_numeric and (scale or column.is_declared_ordinal or _is_quantity(labels, unlabeled_codes)):
        column.set_values(pa.array(codes, values.type).take(encoded.indices) if None in codes else values, labels)
    else:
        label_counts = Counter(labels.values())
        levels = {code: label if label_counts[label] == 1 else f"{label} ({code})" for code, label in labels.items()}
        levels |= {code: f"({code})" if is_numeric else code for code in sorted(unlabeled_codes)}
        unique_levels = list(dict.fromkeys(levels.values()))
        column.set_values(build_enum([levels.get(code) for code in codes], unique_levels, encoded.indices), labels)


def _is_evenly_coded(texts: dict[Any, str], scale: Scale) -> bool:
    """Return whether the codes follow `scale` in equal steps, in either direction. Qualtrics' codes often do not."""
    ranks = {normalize_answer(level): rank for rank, level in enumerate(scale)}
    points = sorted((ranks[normalize_answer(text)], code) for code, text in texts.items())
    return len({second[1] - first[1] for first, second in itertools.pairwise(points)}) <= 1


def _is_quantity(labels: dict[Any, str], unlabeled_codes: set[Any]) -> bool:
    """Return whether the labels only annotate a number, such as a scale's endpoints or an age of "89 or older"."""
    if len(labels) <= 1 or len(unlabeled_codes) >= len(labels):
        return True
    has_anchors = len(labels) <= 3 and any(min(labels) < code < max(labels) for code in unlabeled_codes)
    return has_anchors or any(label == str(code) for code, label in labels.items())
