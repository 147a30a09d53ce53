"""Numeric codes for missing values, such as 99 on a scale of 1 to 5: detection, and the scope of `missing_values`."""

from collections.abc import Mapping, Sequence

import numpy as np

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.errors import Argument, ClusterError, format_values
from duckdb_cluster.preprocessing.hints import join_alternatives, suggest_missing_values
from duckdb_cluster.preprocessing.options import PreprocessingOptions

# The integers that a rating scale can span, and the most steps that it has.
_RATING_MINIMUM, _RATING_MAXIMUM, _MAX_RATING_RANGE = -5, 11, 10
_REPDIGITS = [10**length - 1 for length in range(2, 10)]
_LARGE_CODES = {code - offset for code in _REPDIGITS for offset in range(4)} | {77, 88, 777, 888, 7777, 8888}
# These are plausible values too, so they count only beside a rating scale.
_SMALL_CODES = {8, 9, -1, -2, -3, -7, -8, -9}
CONVENTIONAL_CODES = frozenset(map(float, _LARGE_CODES | {-code for code in _LARGE_CODES} | _SMALL_CODES))


def is_rating_scale(values: FloatArray) -> bool:
    """Whether `values`, none of which is NaN, are integers that fit a scale such as 1..5, 0..10 or -3..3."""
    minimum, maximum = values.min(), values.max()
    is_in_range = minimum >= _RATING_MINIMUM and maximum <= _RATING_MAXIMUM and maximum - minimum <= _MAX_RATING_RANGE
    return bool(is_in_range and (values % 1 == 0).all())


def _get_distance_outside(code: float, values: FloatArray) -> float:
    return max(float(values.min()) - code, code - float(values.max()), 0)


def _is_far_outside(code: float, values: FloatArray) -> bool:
    """Whether `code` is negative beside values that are not, or is further from them than they are wide."""
    return bool(code < 0 <= values.min()) or _get_distance_outside(code, values) > max(float(np.ptp(values)), 1)


def select_applicable_codes(codes: Sequence[float], numbers: FloatArray) -> list[float]:
    """Return those of the declared `codes` that lie outside the scale of a column's other `numbers`."""
    values = numbers[~np.isin(numbers, codes)]
    if not len(values):
        return list(codes)
    if is_rating_scale(values) and values.min() < values.max():
        return [code for code in codes if _get_distance_outside(code, values) > 0]
    return [code for code in codes if _is_far_outside(code, values)]


def may_have_missing_codes(minimum: float, maximum: float) -> bool:
    """Screen a column by its extremes, since a code lies outside the real values."""
    return (minimum < 0 and minimum in CONVENTIONAL_CODES) or (maximum > 0 and maximum in CONVENTIONAL_CODES)


def detect_missing_codes(numbers: FloatArray) -> list[float]:
    """Return the conventional codes among a column's `numbers` that lie clearly outside its scale."""
    distinct, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    is_conventional = np.isin(distinct, list(CONVENTIONAL_CODES))
    is_large = is_conventional & (np.abs(distinct) > _RATING_MAXIMUM)
    values, value_counts = distinct[~is_large], counts[~is_large]
    if len(values) < 2:
        return []
    small_codes = _detect_small_codes(values, value_counts)
    values = values[~np.isin(values, small_codes)]
    # Beside a rating scale one occurrence is proof. A measurement may be 99 by chance, or be 999 once.
    is_rating = is_rating_scale(values) and value_counts.sum() >= 3 * len(values)
    large_codes = [
        code
        for code, count in zip(distinct[is_large].tolist(), counts[is_large])
        if _is_far_outside(code, values)
        and (is_rating or code < 0 <= values.min() or (count >= 2 and abs(code) >= 2 * np.abs(values).max()))
    ]
    return sorted(small_codes + large_codes)


def _detect_small_codes(values: FloatArray, counts: np.ndarray) -> list[float]:
    """Return codes such as 9 or -9 that a gap separates from a complete rating scale."""
    is_negative_code = np.isin(values, list(_SMALL_CODES)) & (values < 0)
    is_positive_code = np.isin(values, list(_SMALL_CODES)) & (values > 0) & (values[-1] in _SMALL_CODES)
    if ((values > 5) & (values < 8)).any():
        is_positive_code[:] = False
    is_code = is_negative_code | is_positive_code
    scale = values[~is_code]
    if not (is_code.any() and len(scale) >= 2 and is_rating_scale(scale) and (np.diff(scale) == 1).all()):
        return []
    # -1 is a code beside a scale from 1, but beside one from 0 it is just the next integer.
    if is_negative_code.any() and not (scale[0] == 1 or (scale[0] == 0 and values[is_negative_code].max() <= -7)):
        return []
    # A count thins out before a large value. The top of a rating scale is still frequent.
    is_count = counts[~is_code][-1] < max(5, 0.02 * counts.sum()) or counts[is_positive_code].sum() == 1
    if is_positive_code.any() and (scale[0] not in (0, 1) or is_count):
        is_code = is_negative_code
    return values[is_code].tolist() if 2 * counts[is_code].sum() < counts.sum() else []


def create_missing_code_error(codes_by_name: Mapping[str, list[float]], options: PreprocessingOptions) -> ClusterError:
    codes = sorted({code for column_codes in codes_by_name.values() for code in column_codes})
    shown_codes = [int(code) for code in codes]
    declared = suggest_missing_values(options, {name: list(map(int, found)) for name, found in codes_by_name.items()})
    if options.missing_values_by_column:
        real = suggest_missing_values(options, {name: [] for name in codes_by_name})
    else:
        real = Argument("missing_values", [])
    return ClusterError(
        f"the values {format_values(shown_codes)} lie outside the scale of {format_values(codes_by_name)}, "
        "like codes for a missing answer",
        hint=join_alternatives(t"read them as missing with {declared}", t"declare them real with {real}"),
        parameter="missing_values",
        column=next(iter(codes_by_name)),
        value=shown_codes,
    )
