"""Mirrors `ValueTransform.apply` in SQL, for cluster_model_sql."""

from collections.abc import Iterable

import numpy as np

from duckdb_cluster.arrays import FloatArray, IntArray
from duckdb_cluster.preprocessing.transforms import TRANSFORM_NAMES, ValueTransform
from duckdb_cluster.quoting import bind_variable

_FIRST_KNOT, _LAST_KNOT = "state['knot_offsets'][i] + 1", "state['knot_offsets'][i + 1]"
_CLIPPED = f"least(greatest(x, state['knots'][{_FIRST_KNOT}]), state['knots'][{_LAST_KNOT}])"
_INTERPOLATED = (
    "state['ranks'][j] + (state['ranks'][j + 1] - state['ranks'][j]) * "
    f"({_CLIPPED} - state['knots'][j]) / (state['knots'][j + 1] - state['knots'][j])"
)
# A binary search for the last knot up to x. The steps cover MAX_RANK_KNOTS.
_KNOT_INDEX = (
    f"list_reduce([{_FIRST_KNOT}, 512, 256, 128, 64, 32, 16, 8, 4, 2, 1], "
    f"lambda low, step: if(low + step < {_LAST_KNOT} AND state['knots'][low + step] <= x, low + step, low))"
)
_EXPRESSIONS = {
    "log": "sign(x) * if(abs(x) < 1e-6, abs(x) - x * x / 2, ln(1 + abs(x)))",
    "sqrt": "sign(x) * sqrt(abs(x))",
    "rank": bind_variable("j", _KNOT_INDEX, _INTERPOLATED),
    "winsorize": _CLIPPED,
}


def get_transform_constants(transform: ValueTransform | None, width: int) -> dict[str, FloatArray | IntArray]:
    """Return the constants of one partition, whose rows have `width` coordinates."""
    transform = transform or ValueTransform()
    codes, knot_counts, knots, ranks = np.zeros(width, np.intp), np.zeros(width + 1, np.intp), [], []
    for item in sorted(transform.columns, key=lambda item: item.column):
        codes[item.column] = TRANSFORM_NAMES.index(item.name) + 1
        if item.knots is not None:
            knot_counts[item.column + 1] = len(item.knots)
            knots += item.knots.tolist()
            ranks += (item.knots if item.ranks is None else item.ranks).tolist()
    return {
        "transforms": codes,
        "knot_offsets": knot_counts.cumsum(),
        "knots": np.array(knots),
        "ranks": np.array(ranks),
        "row_columns": transform.rows.columns + 1 if transform.rows else codes[:0],
    }


def build_transformed_values(values: str, partition_transforms: Iterable[ValueTransform | None]) -> str:
    """Return SQL for the list `values` after the transforms of the partition in `state`."""
    transforms = list(filter(None, partition_transforms))
    if names := {item.name for transform in transforms for item in transform.columns}:
        cases = " ".join(
            f"WHEN {code} THEN {_EXPRESSIONS[name]}" for code, name in enumerate(TRANSFORM_NAMES, 1) if name in names
        )
        value = f"CASE WHEN x IS NOT NULL THEN CASE state['transforms'][i] {cases} ELSE x END END"
        values = f"list_transform({values}, lambda x, i: {value})"
    if not transforms or not (rows := transforms[0].rows):
        return values
    divisor = "list_stddev_samp(answers)" if rows.name == "zscore" else "1"
    # Where all answers are equal, their computed mean can differ from them by rounding.
    moments = f"if(list_min(answers) < list_max(answers), [list_avg(answers), {divisor}], [list_min(answers), 1])"
    score = "if(list_contains(state['row_columns'], i), (x - moments[1]) / moments[2], x)"
    scores = bind_variable("moments", moments, f"list_transform(unscaled, lambda x, i: {score})")
    return bind_variable(
        "unscaled", values, bind_variable("answers", "list_select(unscaled, state['row_columns'])", scores)
    )
