"""Distinguishes the columns that a function added from the source's own, when a result is read again."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

# The columns that each kind of result puts before its source's.
FIT_RESULT_COLUMNS = {"cluster": "INTEGER", "is_medoid": "BOOLEAN", "distance": "DOUBLE", "silhouette": "DOUBLE"}
RESULT_LAYOUTS: tuple[Mapping[str, str | None], ...] = (
    FIT_RESULT_COLUMNS,
    {"cluster": "INTEGER", "distance": "DOUBLE", "outlier_score": "DOUBLE"},
    {"probability": "DOUBLE", "probabilities": None},
    {"silhouette": "DOUBLE", "neighbor": None},
    {"map_x": "DOUBLE", "map_y": "DOUBLE"},
)
# The columns that hdbscan and dbscan add to those of a fit.
DENSITY_RESULT_COLUMNS = ({"probability": "DOUBLE", "outlier_score": "DOUBLE"}, {"is_core": "BOOLEAN"})
_NAMES = {name for result in (*RESULT_LAYOUTS, *DENSITY_RESULT_COLUMNS) for name in result} | {"row_weight"}


class ResultLayout(NamedTuple):
    result_names: set[str]
    # Result columns that may as well be the user's own, because other columns of their result are absent.
    ambiguous_names: set[str]
    # The former name of each source column that a result renamed: {'distance_1': 'distance'}.
    source_names: dict[str, str]


def _strip_suffix(name: str) -> str:
    return re.sub(r"(_\d+)+$", "", name.lower())


def get_name_variants(name: str) -> set[str]:
    """Return the lower-case names by which an argument may refer to a column: `distance` for `distance_1` too."""
    return {name.lower(), _strip_suffix(name)}


def identify_result_columns(types: Mapping[str, str], is_empty: Callable[[str], bool]) -> ResultLayout:
    """Identify result columns by name and type, in any order.

    A lone `distance` or `silhouette` is the user's, also beside a `cluster` that `is_empty`. With another column of
    the same result it is a result column, also after a round trip through a file has changed the types.
    """
    copies: dict[str, list[str]] = defaultdict(list)
    for name in types:
        if (stem := _strip_suffix(name)) in _NAMES and (stem in copies or stem == name.lower()):
            copies[stem].append(name)

    layout = ResultLayout(set(), set(), {})
    while True:
        candidate_types = {stem: types[names[0]] for stem, names in copies.items() if names}
        matches = [
            [stem for stem, expected in result.items() if _is_compatible(candidate_types.get(stem), expected)]
            for result in RESULT_LAYOUTS
        ]
        # A complete result explains its columns better than part of a longer one does.
        is_complete, _, stems = max(
            (len(match) == len(result), len(match), match) for match, result in zip(matches, RESULT_LAYOUTS)
        )
        if not is_complete and "cluster" in stems and is_empty(copies["cluster"][0]):
            stems = ["cluster"]
        if len(stems) < 2 and stems != ["cluster"]:
            break
        if "cluster" in stems and len(stems) > 1 and copies["row_weight"]:  # of a weighted fit or prediction
            stems.append("row_weight")
        density_stems = _match_density_columns(types, copies, stems) if "cluster" in stems else []
        for stem in dict.fromkeys(stems + density_stems):
            layout.result_names.add(name := copies[stem].pop(0))
            if not is_complete and stem not in ("cluster", "is_medoid", "row_weight", *density_stems):
                layout.ambiguous_names.add(name)
                layout.source_names[name] = name[: len(stem)]
    layout.source_names.update({names[0]: names[0][: len(stem)] for stem, names in copies.items() if names})
    return layout


def _match_density_columns(types: Mapping[str, str], copies: Mapping[str, list[str]], stems: list[str]) -> list[str]:
    """Return a density method's own columns, if all are present. A single one must follow a column of `stems`."""
    successors = dict(itertools.pairwise(types))
    following = {successors.get(copies[stem][0]) for stem in stems}
    for columns in DENSITY_RESULT_COLUMNS:
        is_present = all(copies[stem] and types[copies[stem][0]] == sql_type for stem, sql_type in columns.items())
        if is_present and (len(columns) > 1 or any(copies[stem][0] in following for stem in columns)):
            return list(columns)
    return []


def get_compatible_types(expected: str) -> tuple[str, ...]:
    """Return the types that a result column may have after a round trip through a file."""
    return (expected, "BIGINT", "DOUBLE") if expected == "INTEGER" else (expected,)


def _is_compatible(sql_type: str | None, expected: str | None) -> bool:
    return sql_type is not None and (expected is None or sql_type in get_compatible_types(expected))
