"""A survey column with its question text and value labels, and their Arrow and SQL comment forms."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from duckdb_cluster.preprocessing.answer_scales import normalize_answer

type Code = int | float | str


@dataclass
class SurveyColumn:
    """The readers create these, and each conversion step updates them in place."""

    name: str
    values: pa.Array | pa.ChunkedArray
    question: str | None = None
    value_labels: dict[Code, str] = field(default_factory=dict)
    group: str | None = None
    """Shared by the columns of one grid or multiple-choice question."""
    is_metadata: bool = False
    is_declared_ordinal: bool = False
    is_converted: bool = False
    """False while `values` may be dictionary-encoded text whose type is not inferred yet."""

    @property
    def is_text(self) -> bool:
        return not self.is_converted and pa.types.is_dictionary(self.values.type)

    def set_values(self, values: pa.Array, value_labels: dict[Code, str] | None = None) -> None:
        """Store the column's final values."""
        self.values, self.value_labels, self.is_converted = values, value_labels or {}, True

    def to_field(self) -> pa.Field:
        metadata = {
            "question": self.question,
            "value_labels": self.value_labels and json.dumps(self.value_labels, ensure_ascii=False),
            "role": self.is_metadata and "metadata",
        }
        return pa.field(self.name, self.values.type, metadata={key: text for key, text in metadata.items() if text})


def format_comment(item: pa.Field) -> str | None:
    """Return a column comment: the question text on the first line, then a `code = label` line for each label."""
    metadata = item.metadata or {}
    lines = [f"{code} = {label}" for code, label in json.loads(metadata.get(b"value_labels", b"{}")).items()]
    question = metadata.get(b"question", b"").decode()
    return "\n".join([question or item.name, *lines]) if question or lines else None


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def get_spelling_key(answer: str) -> str:
    """Return a key that ignores case, spacing, Unicode normalization form and a final period."""
    return normalize_answer(unicodedata.normalize("NFKC", answer)).removesuffix(".")


def get_common_spellings(row_counts: Iterable[tuple[str, int]]) -> dict[str, str]:
    """Map each answer to the most frequent of the spellings that have its spelling key."""
    totals: Counter[str] = Counter()
    for answer, row_count in row_counts:
        totals[answer] += row_count
    spellings: dict[str, str] = {}
    for answer in sorted(totals, key=lambda answer: (-totals[answer], answer)):
        spellings.setdefault(get_spelling_key(answer), answer)
    return {answer: spellings[get_spelling_key(answer)] for answer in totals}


def encode_text(values: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    """Dictionary-encode strings, so that later steps examine each distinct text once. Trim them; blank is NULL."""
    encoded = pc.dictionary_encode(values)
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    trimmed = pc.utf8_trim_whitespace(encoded.dictionary)
    is_blank = pc.equal(trimmed, "")
    if trimmed.equals(encoded.dictionary) and not is_blank.true_count:
        return encoded
    return pc.dictionary_encode(pc.if_else(is_blank, None, trimmed)).take(encoded.indices)


def build_enum(labels: Sequence[str | None], levels: Sequence[str], indices: pa.Array) -> pa.DictionaryArray:
    """Return `labels[indices]` as a dictionary array over `levels`."""
    dictionary = pa.array(levels, pa.string())
    return pa.DictionaryArray.from_arrays(
        pc.index_in(pa.array(labels, pa.string()), dictionary).take(indices), dictionary
    )


def narrow_numbers(values: pa.Array) -> pa.Array:
    """Cast to int32 or int64 where that is exact. NaN and infinity become NULL."""
    if pa.types.is_floating(values.type) and (is_finite := pc.is_finite(values)).false_count:
        values = pc.if_else(is_finite, values, None)
    for integer_type in (pa.int32(), pa.int64()):
        try:
            return values.cast(integer_type)
        except pa.ArrowInvalid:
            continue
    return values
