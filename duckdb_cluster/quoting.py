"""Values and names as SQL text, for queries and for messages."""

from collections.abc import Mapping


def quote_literal(value: object) -> str:
    """Return a Python value as a SQL literal. `...` becomes a placeholder, for messages."""
    if value is None:
        return "NULL"
    if value is ...:
        return "..."
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(quote_literal, value)) + "]"
    if isinstance(value, Mapping):
        return "MAP {" + ", ".join(f"{quote_literal(key)}: {quote_literal(item)}" for key, item in value.items()) + "}"
    return str(value)


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def bind_variable(name: str, value: str, body: str) -> str:
    """Return `body` with `value` computed once. Source columns never occur in a body, so no name can shadow them."""
    return f"list_transform([{value}], lambda {name}:\n{body})[1]"
