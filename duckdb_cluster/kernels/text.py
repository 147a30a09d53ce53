"""A scan of the leading bytes of an Arrow string column."""

from duckdb_cluster.arrays import BoolArray, IntArray
from duckdb_cluster.kernels.jit import kernel

_MAX_PROBED_BYTES = 16


@kernel
def count_strings_with_words(offsets: IntArray, data: IntArray, is_word_byte: BoolArray) -> tuple[int, int]:
    """Return the counts of nonempty strings, and of strings with an `is_word_byte` (256,) among their first 16 bytes.

    `offsets` (n + 1,) and `data` are the Arrow buffers.
    """
    nonempty_count = word_count = 0
    for i in range(len(offsets) - 1):
        nonempty_count += offsets[i + 1] > offsets[i]
        for position in range(offsets[i], min(offsets[i + 1], offsets[i] + _MAX_PROBED_BYTES)):
            if is_word_byte[data[position]]:
                word_count += 1
                break
    return nonempty_count, word_count
