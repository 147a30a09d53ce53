"""SQL that reads a row as `Feature.read` does, and finds its partition as `ValueIndex` does."""

import datetime
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from duckdb_cluster.models.column_matching import get_level_types
from duckdb_cluster.models.value_matching import TIMESTAMP_PATTERN, UNSEEN, ValueIndex
from duckdb_cluster.preprocessing import text
from duckdb_cluster.preprocessing.collations import apply_collation
from duckdb_cluster.preprocessing.features import UNSEEN_LEVEL, Feature
from duckdb_cluster.preprocessing.result_columns import RESULT_LAYOUTS, get_compatible_types
from duckdb_cluster.quoting import bind_variable, quote_identifier, quote_literal

# Names that a result takes for its own columns, and columns of which each result has exactly one.
_RESULT_NAMES = ("distance", "silhouette", "is_medoid", "outlier_score", "probability", "row_weight", "is_core")
_RESULT_MARKERS = "cluster|neighbor|map_x"
_TEXT_TYPE_PATTERN = "^(VARCHAR|ENUM|UUID|BIGNUM|TIME(_NS)?$)"
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_COLLATION_FUNCTIONS = {"nocase": "lower", "noaccent": "strip_accents"}


def format_text(value: str) -> str:
    """Return a string literal, which cannot contain NUL."""
    parts = " || chr(0) || ".join(map(quote_literal, value.split("\0")))
    return f"({parts})" if "\0" in value else parts


def format_doubles(values: object) -> str:
    """Return a float, or nested lists of floats, with exponents: DuckDB would read a DECIMAL and round it."""
    if isinstance(values, list):
        return "[" + ", ".join(map(format_doubles, values)) + "]"
    assert isinstance(values, int | float)
    if not math.isfinite(values):
        return "NULL" if math.isnan(values) else f"'{values}'::DOUBLE"
    return repr(values) + "e0" * ("e" not in repr(values))


def _build_error(message: str) -> str:
    return f"error({format_text(message)})"


def _find_text(texts: Iterable[str], value: str) -> str:
    """Return the index from 1, or NULL."""
    return f"list_position([{', '.join(map(format_text, texts))}]::VARCHAR[], {value})"


def _match_pattern(pattern: str) -> str:
    return f"regexp_matches(cell['text'], {quote_literal(pattern)})"


def _find_columns(pattern: str) -> str:
    """Return the list of the source's column names that match `pattern`. It can be used only inside COLUMNS."""
    return f"list_filter(names, lambda name: regexp_full_match(lower(name), '{pattern}'))"


def _find_companions(name: str) -> dict[str, str | None]:
    """Return the columns beside which a lone `name` may be a result's, with their types. `cluster` is first."""
    return {
        other: sql_type
        for layout in RESULT_LAYOUTS
        if name in layout
        for other, sql_type in layout.items()
        if other != name
    }


def _select_companion(name: str) -> str:
    """Return the name of the first companion of `name` that no other, complete result explains, or NULL."""
    candidates = []
    for companion in _find_companions(name):
        is_explained = [
            f"list_has_all(list_transform(names, lambda name: lower(name)), {quote_literal(list(layout))})"
            for layout in RESULT_LAYOUTS
            if companion in layout and name not in layout
        ]
        candidates.append(f"if({' OR '.join(is_explained) or 'false'}, NULL, {_find_columns(companion)}[1])")
    return f"coalesce({', '.join([*candidates, 'NULL'])})"


def _read_own_column(name: str, message: str) -> str:
    """Return the source's own column `name`, from the struct `found`.

    found['selected'] is a struct of one column: the own one, or else a companion of found['first'], the only copy.
    As in `identify_result_columns`, a companion of a result's type makes that copy a result's, unless it is an empty
    `cluster`.
    """

    def is_selected(pattern: str, sql_type: str | None = None) -> str:
        type_pattern = f"({'|'.join(get_compatible_types(sql_type))})[)]" if sql_type else ""
        return f"""regexp_matches(typeof(found['selected']), '(?i)^STRUCT[(]"?{pattern}"? {type_pattern}')"""

    selected = "struct_extract_at(found['selected'], 1)"
    own = f"struct_extract_at(row({selected}, found['first']), if({is_selected(f'{name}(_[0-9]+)*')}, 1, 2))"
    conditions = [
        is_selected(companion, sql_type) + f" AND {selected} IS NOT NULL" * (companion == "cluster")
        for companion, sql_type in _find_companions(name).items()
    ]
    if not conditions:
        return own
    result_type = next(layout[name] for layout in RESULT_LAYOUTS if name in layout)
    is_result = f"typeof(found['first']) = '{result_type}' AND ({' OR '.join(conditions)})"
    return f"CASE WHEN {is_result} THEN {_build_error(message)} ELSE {own} END"


def bind_source_columns(names: Sequence[str], build_body: Callable[[Mapping[str, str]], str]) -> str:
    """Return the SQL of `build_body`, which receives SQL for the source's own column of each name.

    A result renames its source's `distance` to `distance_1`, so the own column follows one copy for each result. An
    expression can contain COLUMNS only once, so a result that renames a second column is an error.
    """
    references = {name: quote_identifier(name) for name in names}
    if not (renamable := [name for name in references if name.lower() in _RESULT_NAMES]):
        return build_body(references)
    name, *others = sorted(renamable, key=lambda name: _RESULT_NAMES.index(name.lower()))
    message = f"the model needs the column {quote_literal(name)}, and the source has none of its own"
    own_column, cases = _read_own_column(name.lower(), message), {"len(copies) = 0": message}
    for other in others:
        message = f"a result has renamed the model's column {quote_literal(other)}. Drop the result columns first"
        cases[f"len({_find_columns(f'{other.lower()}(_[0-9]+)*')}) > 1"] = message
    # COLUMNS cannot call error(), so a message is selected as a column name, which the binder then reports.
    errors = " ".join(f"WHEN {condition} THEN {format_text(message)}" for condition, message in cases.items())
    own_name = f"copies[least(len({_find_columns(f'({_RESULT_MARKERS})(_[0-9]+)*')}) + 1, len(copies))]"
    selected_name = f"coalesce(if(len(copies) = 1, {_select_companion(name.lower())}, NULL), {own_name})"
    selection = bind_variable(
        "copies", _find_columns(f"{name.lower()}(_[0-9]+)*"), f"[CASE {errors} ELSE {selected_name} END]"
    )
    # Inside COLUMNS, * is the list of the source's column names.
    selected = f"struct_pack(COLUMNS({bind_variable('names', 'list_concat(*, [])', selection)}))"
    column = bind_variable("found", f"{{'selected': {selected}, 'first': {references[name]}}}", own_column)
    return bind_variable("__cluster_column", column, build_body(references | {name: "__cluster_column"}))


def _bind_cell(column: str, body: str) -> str:
    """Return `body`, with the column's cell['text'] and cell['type'], its normalized `key` and its `number`."""
    spellings = text.APOSTROPHES + text.DASHES, "'" * len(text.APOSTROPHES) + "-" * len(text.DASHES)
    translated = f"translate(lower(cell['text']), {', '.join(map(quote_literal, spellings))})"
    key = f"trim(regexp_replace({translated}, {quote_literal(text.SPACE_PATTERN + '+')}, ' ', 'g'))"
    is_number = f"{_match_pattern(text.NUMBER_PATTERN)} AND abs(TRY_CAST(key AS DOUBLE)) < {text.MAX_EXACT_INTEGER:.0f}"
    boolean = f"({_find_text(text.BOOLEAN_WORDS, 'key')} - 1) % 2"
    number = f"coalesce({boolean}, CASE WHEN {is_number} THEN TRY_CAST(key AS DOUBLE) END)"
    # The round trip through a BLOB drops the column's collation.
    cell = f"{{'text': decode(encode({column}::VARCHAR)), 'type': typeof({column})}}"
    return bind_variable("cell", cell, bind_variable("key", key, bind_variable("number", number, body)))


def _build_text_index(texts: tuple[str, ...]) -> str:
    """Mirror `TextIndex.find_index`."""
    lookups = [_find_text(texts, "cell['text']"), _find_text(map(text.normalize_text, texts), "key")]
    numbers = [math.inf if number is None else number for number in map(text.parse_value, texts)]
    if any(map(math.isfinite, numbers)):
        lookups.append(f"list_position({format_doubles(numbers)}, number)")
    return f"(coalesce({', '.join(lookups)}) - 1)"


def _build_text_decoder(feature: Feature, column: str) -> str:
    """Mirror the numbered rules of `Feature`."""
    subject, is_missing = f"the column {quote_literal(feature.name)}", _match_pattern(text.MISSING_PATTERN)
    cases = [("cell['text'] IS NULL", "NULL")]
    if feature.kind == "category":
        patterns = {"number": "U?[A-Z]*INT|FLOAT|DOUBLE|DECIMAL", "boolean": "BOOLEAN", "DATE": "DATE"}
        type_pattern = "|".join(
            ["VARCHAR|ENUM|UUID|BIGNUM", *(patterns[name] for name in sorted(get_level_types(feature)))]
        )
        error = _build_error(f"{subject} has a type that cannot hold any of its levels")
        cases.append((f"NOT regexp_matches(cell['type'], '^({type_pattern})')", error))
    if feature.missing_values:
        cases.append((f"{_build_text_index(feature.missing_values)} IS NOT NULL", "NULL"))
    if feature.kind == "category":
        fallback = f"CASE WHEN cell['type'] ^@ 'ENUM' OR NOT {is_missing} THEN {UNSEEN_LEVEL} END"
    else:
        expected = {"ordinal": "none of its levels", "number": "no number"}.get(feature.kind, "not yes or no")
        accepted = {"ordinal": "false", "number": "number IS NOT NULL"}.get(feature.kind, "number IN (0, 1)")
        error = _build_error(f"{subject} holds a value that is {expected}")
        fallback = f"CASE WHEN {is_missing} THEN NULL WHEN {accepted} THEN number ELSE {error} END"
    if feature.levels:
        level = _build_text_index(feature.levels)
        fallback = f"coalesce({f'{level} * 0 + 1' if feature.kind == 'checkbox' else level}, {fallback})"
    decoded = f"CASE {' '.join(f'WHEN {condition} THEN {value}' for condition, value in cases)} ELSE {fallback} END"
    return _bind_cell(column, f"coalesce({decoded}, 0)" if feature.kind == "checkbox" else decoded)


def build_feature_reader(feature: Feature, column: str) -> str:
    """Return SQL for the list of the numbers that `Feature.read` gives."""
    if feature.kind == "embedding":
        error = _build_error(
            f"the column {quote_literal(feature.name)} holds a list whose length is not {feature.width}"
        )
        padded = f"list_resize(coalesce({column}::DOUBLE[], []), {feature.width})"
        return f"CASE WHEN len({column}) <> {feature.width} THEN {error} ELSE {padded} END"
    if feature.kind in ("date", "interval"):
        return f"[epoch({column})::DOUBLE]"
    decoded = _build_text_decoder(feature, column)
    if feature.levels or feature.kind == "category":
        return f"[{decoded}::DOUBLE]"
    number = f"TRY_CAST({column} AS DOUBLE)"
    if codes := [code for code in map(text.parse_value, feature.missing_values) if code is not None]:
        number = f"CASE WHEN list_contains({format_doubles(codes)}, {number}) THEN 'nan'::DOUBLE ELSE {number} END"
    if feature.kind != "number":
        is_text = f"regexp_matches(typeof({column}), '{_TEXT_TYPE_PATTERN}')"
        number = f"CASE WHEN {is_text} THEN NULL ELSE {number} END"
    return f"[coalesce({number}, {decoded})::DOUBLE]"


def build_key_lookup(index: ValueIndex, column: str) -> str:
    """Return SQL for `index.find_index` of a row's value."""
    collation, subject = index.column.collation, f"a value in {quote_literal(index.name)}"
    collated = "cell['text']"
    for name in collation.split(".") if collation else ():
        collated = f"{_COLLATION_FUNCTIONS.get(name, 'nfc_normalize')}({collated})"
    texts = ", ".join("NULL" if item is None else format_text(apply_collation(item, collation)) for item in index.texts)
    by_text = f"list_position([{texts}]::VARCHAR[], {collated}) - 1"

    def look_up_value(sql: str, values: dict[str, list[int]]) -> str:
        error = _build_error(f"{subject} could be any of several of the model's values")
        indices = [indices[0] if len(indices) == 1 else UNSEEN for indices in values.values()]
        found = f"{indices}[list_position([{', '.join(values)}], {sql})]"
        return f"CASE WHEN {found} = {UNSEEN} THEN {error} ELSE {found} END" if UNSEEN in indices else found

    by_value = index.indices_by_value.items()
    numbers = {format_doubles(value): indices for value, indices in by_value if isinstance(value, float)}
    times = {
        str((value - _EPOCH) // datetime.timedelta(microseconds=1)): indices
        for value, indices in by_value
        if isinstance(value, datetime.datetime)
    }
    lookups = [look_up_value(sql, values) for sql, values in (("number", numbers), ("micros", times)) if values]
    is_new_time = "micros % 86400000000 = 0" if index.column.kind == "date" else str(index.has_times)
    is_comparable = (
        f"CASE WHEN micros IS NOT NULL THEN {is_new_time} "
        f"WHEN number IS NOT NULL OR {_match_pattern(text.NUMBER_PATTERN)} THEN {index.has_numbers} "
        f"ELSE {_match_pattern(text.MISSING_PATTERN)} END"
    )
    error = _build_error(f"{subject} cannot match any of the model's values, because of its type")
    micros = (
        f"CASE WHEN NOT regexp_full_match(cell['text'], {quote_literal(TIMESTAMP_PATTERN)}) THEN NULL "
        f"WHEN {_match_pattern(r':\d\d(\.\d+)?[Z+-]')} THEN epoch_us(TRY_CAST(cell['text'] AS TIMESTAMPTZ)) "
        "ELSE epoch_us(TRY_CAST(cell['text'] AS TIMESTAMP)) END"
    )
    parsed = bind_variable(
        "micros",
        micros,
        f"coalesce({', '.join([*lookups, by_text])}, CASE WHEN NOT ({is_comparable}) THEN {error} END)",
    )
    is_text = f"regexp_matches(cell['type'], '{_TEXT_TYPE_PATTERN}')" if index.column.kind == "text" else "false"
    body = f"CASE WHEN cell['text'] IS NULL OR {is_text} THEN {by_text} ELSE {parsed} END"
    return f"coalesce({_bind_cell(column, body)}, {UNSEEN})"
