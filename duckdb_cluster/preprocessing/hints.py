"""Fix hints that several errors share. Each `Argument` in a hint is a complete replacement for the call's own."""

import re
from collections.abc import Iterable, Mapping, Sequence
from string.templatelib import Template

from duckdb_cluster.errors import Argument, Message
from duckdb_cluster.preprocessing.options import PreprocessingOptions

GOWER_HINT = t"use kmedoids with {Argument('metric', 'gower')}"


def suggest_exclusion(options: PreprocessingOptions, names: Iterable[str]) -> Argument:
    """Return the argument that leaves out the columns `names`, as well as those that the call already leaves out."""
    names = list(dict.fromkeys(names))
    keys = {name.lower() for name in names}
    remaining = [name for name in options.columns or () if name.lower() not in keys]
    if len(remaining) < len(options.columns or ()):
        return Argument("columns", remaining)
    return Argument("exclude", [*(options.exclude or ()), *names])


def suggest_missing_values(options: PreprocessingOptions, values_by_name: Mapping[str, Sequence[object]]) -> Argument:
    """Return `missing_values` with these columns' values added, as a MAP if the call's is one."""
    entries: dict[str, list[object]] = {name: list(values) for name, values in options.missing_values_by_column.items()}
    is_map = bool(entries)
    entries = entries or {"": list(options.missing_value_list)}
    for name, values in values_by_name.items():
        entries.setdefault(name if is_map else "", []).extend(values)
    texts = {name: list(dict.fromkeys(map(str, values))) for name, values in entries.items()}
    # The items of a SQL list have one type.
    are_integers = all(re.fullmatch(r"-?\d{1,15}", text) for values in texts.values() for text in values)
    lists = {name: sorted(map(int, values)) if are_integers else values for name, values in texts.items()}
    return Argument("missing_values", lists if is_map else lists[""])


def join_alternatives(*alternatives: Message | None) -> Template:
    """Return "To proceed, a; or b; or c" for the alternatives that are not None."""
    first, *others = (alternative for alternative in alternatives if alternative is not None)
    hint = t"To proceed, {first}"
    for alternative in others:
        hint += t"; or {alternative}"
    return hint
