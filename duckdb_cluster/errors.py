"""The error type for invalid input, and helpers that format values for its messages."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from string.templatelib import Template, convert

from duckdb_cluster.abbreviation import abbreviate_labels
from duckdb_cluster.quoting import quote_literal

# Plain text, or a t-string whose `Argument` values each interface writes in its own syntax.
type Message = str | Template

# C0 and C1 controls other than tab and newline, and the bidirectional overrides and isolates.
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Argument:
    """A named argument inside a message. `...` as the value, or as a list item, is a placeholder."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        return f"{self.name} := {quote_literal(self.value)}"


class ClusterError(Exception):
    """Invalid input. `reason` states the cause and `hint` the fix; the other fields identify what is invalid.

    Programs read the fields, never the message text.
    """

    def __init__(
        self,
        reason: Message,
        *,
        hint: Message | None = None,
        function: str | None = None,
        parameter: str | None = None,
        column: str | None = None,
        value: object = None,
    ) -> None:
        super().__init__(reason)
        self.reason, self.hint = reason, hint
        self.function, self.parameter, self.column, self.value = function, parameter, column, value

    def __str__(self) -> str:
        return self.format_message()

    def format_message(self, format_argument: Callable[[Argument], str] = str) -> str:
        """Return "function: reason. hint", with each `Argument` written by `format_argument`."""
        text = ". ".join(render_message(part, format_argument) for part in (self.reason, self.hint) if part)
        return escape_control_characters(f"{self.function}: {text}" if self.function else text)

    @property
    def suggested_arguments(self) -> list[Argument]:
        """The arguments that the hint offers."""
        return list(_find_arguments(self.hint))


class TooManyClustersError(ClusterError):
    """The data supports only `max_k` clusters. Where k is an upper bound, the caller continues with that number."""

    def __init__(self, reason: Message, *, k: int = 1, max_k: int = 1, hint: Message | None = None) -> None:
        super().__init__(reason, hint=hint or t"Use {Argument('k', max_k)} or less", parameter="k", value=k)
        self.max_k = max_k


def escape_control_characters(text: str) -> str:
    """Return `text` with terminal control codes written as escape sequences, such as \\x1b."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def render_message(message: Message, format_argument: Callable[[Argument], str] = str) -> str:
    """Return a message as text. Nested t-strings are rendered too."""
    if isinstance(message, str):
        return message
    parts = []
    for part in message:
        if isinstance(part, str):
            parts.append(part)
        elif isinstance(part.value, Argument):
            parts.append(format_argument(part.value))
        elif isinstance(part.value, Template):
            parts.append(render_message(part.value, format_argument))
        else:
            parts.append(format(convert(part.value, part.conversion), part.format_spec))
    return "".join(parts)


def _find_arguments(value: object) -> Iterator[Argument]:
    if isinstance(value, Argument):
        yield value
    elif isinstance(value, Template):
        for item in value.values:
            yield from _find_arguments(item)


def format_values(values: Iterable[object], max_count: int = 6) -> str:
    """Return the first `max_count` values as SQL literals. Long strings are abbreviated, but stay distinct."""
    items = list(values)
    texts = iter(abbreviate_labels([item for item in items[:max_count] if isinstance(item, str)], 60))
    literals = [quote_literal(next(texts) if isinstance(item, str) else item) for item in items[:max_count]]
    return ", ".join(literals) + (f" and {len(items) - max_count} more" if len(items) > max_count else "")


def find_closest_name(name: str, candidates: Iterable[str]) -> str:
    """Return the candidate that is most similar to `name`, ignoring case."""
    by_lower = {candidate.lower(): candidate for candidate in candidates}
    return by_lower[difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0)[0]]


def format_size(byte_count: float) -> str:
    return f"{byte_count / 2**30:.1f} GiB" if byte_count >= 2**30 else f"{byte_count / 2**20:.1f} MiB"
