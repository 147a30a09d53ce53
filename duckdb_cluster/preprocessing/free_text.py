"""A fast proof that a column holds free text, which avoids counting its distinct values."""

import numpy as np
import pyarrow as pa

from duckdb_cluster.kernels.text import count_strings_with_words
from duckdb_cluster.preprocessing import text

# A text column with more distinct answers is not a closed question.
MAX_QUESTION_LEVELS = 15
_MIN_ROW_COUNT, _HEAD_SIZE = 2048, 128

# Bytes that occur in no number, however it is formatted, and in no missing-value marker: most ASCII letters, and the
# leading bytes of Greek, Cyrillic and CJK letters.
_IS_WORD_BYTE = np.zeros(256, bool)
_IS_WORD_BYTE[[*b"bcdghjkmopqrsvwxzBCDGHJKMOPQRSVWXZ", 0xCE, 0xD0, 0xD1, *range(0xE4, 0xEA), 0xEB, 0xEC]] = True


def is_free_text(values: pa.ChunkedArray) -> bool:
    """True proves that the column is neither numeric nor a closed question. False proves nothing."""
    if len(values) < _MIN_ROW_COUNT or text.is_enum(values):
        return False
    return _has_many_answers(values[:_HEAD_SIZE]) and _is_mostly_words(values)


def _has_many_answers(values: pa.ChunkedArray) -> bool:
    """Whether more than MAX_QUESTION_LEVELS different texts are neither numbers nor missing-value markers."""
    answers = set()
    for value in set(values.to_pylist()) - {None}:
        if not (text.matches_pattern(value, text.MISSING_PATTERN) or text.matches_pattern(value, text.NUMBER_PATTERN)):
            answers.add(text.normalize_text(value))
            if len(answers) > MAX_QUESTION_LEVELS:
                return True
    return False


def _is_mostly_words(values: pa.ChunkedArray) -> bool:
    nonempty_count = word_count = 0
    for chunk in values.chunks:
        if 2 * word_count > len(values):
            return True
        chunk = chunk.drop_null() if chunk.null_count else chunk
        _, offset_buffer, data = chunk.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32 if chunk.type == pa.string() else np.int64)
        # Always read-only, since numba compiles a second signature for writable arrays.
        characters = np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8)
        counts = count_strings_with_words(
            np.array(offsets[chunk.offset : chunk.offset + len(chunk) + 1], np.int64), characters, _IS_WORD_BYTE
        )
        nonempty_count, word_count = nonempty_count + counts[0], word_count + counts[1]
    return 2 * word_count > nonempty_count
