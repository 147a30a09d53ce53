"""Collations of the columns that rows are grouped by. sql/templates/collations.sql detects them."""

import unicodedata
from collections.abc import Mapping

from duckdb_cluster.preprocessing.collector import parse_struct_type
from duckdb_cluster.quoting import quote_identifier

_COLLATED_TYPE = "VARCHAR COLLATE "


def add_collations(struct_type: str, collations: Mapping[str, str | None]) -> str:
    """Return the STRUCT type with these collations, by field name, on its VARCHAR fields."""
    if not any(collations.values()):
        return struct_type
    types = parse_struct_type(struct_type)
    types |= {name: _COLLATED_TYPE + item for name, item in collations.items() if item and types.get(name) == "VARCHAR"}
    return f"STRUCT({', '.join(f'{quote_identifier(name)} {sql_type}' for name, sql_type in types.items())})"


def get_collation(sql_type: str) -> str:
    """Return "nocase", "noaccent", "noaccent.nocase", "nfc", or "" for binary comparison."""
    return sql_type.removeprefix(_COLLATED_TYPE) if sql_type.startswith(_COLLATED_TYPE) else ""


def apply_collation(text: str, collation: str) -> str:
    """Return a text that is equal for the values that the collation compares as equal."""
    if text.isascii():
        return text.lower() if "nocase" in collation else text
    for name in collation.split(".") if collation else ():
        if name == "nocase":
            text = "".join(character.lower()[0] for character in text)  # DuckDB maps code points one to one
            continue
        if name == "noaccent":
            text = "".join(c for c in unicodedata.normalize("NFD", text) if unicodedata.category(c)[0] != "M")
        text = unicodedata.normalize("NFC", text)
    return text
