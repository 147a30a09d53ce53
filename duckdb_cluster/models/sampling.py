"""A sample of a stream, in bounded memory, that depends only on the multiset of rows and the seed.

This is bottom-k sampling: each partition keeps the rows with the least hashes. Equal rows share a hash, so a row that
makes up half of a table would most likely be missed. A count-min sketch (Cormode and Muthukrishnan, 2005) therefore
retains the frequent rows too, and each retained row is repeated in proportion to its count. Exact counts need a second
pass over the hashes, which are spilled to a temporary file.
"""

import tempfile
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import BoolArray, IntArray

_MAX_KEY = np.iinfo(np.uint64).max
_SKETCH_INDEX_BITS = 21
# A row is frequent from this multiple of a counter's mean, so that few other rows collide with it in both counters.
_FREQUENCY_FACTOR = 32
_KEYS_PER_READ = 1 << 18
_KEY_FILTER_SIZE = 1 << 24


def mix_hashes(hashes: IntArray, seed: int) -> IntArray:
    """Apply SplitMix64's finalizer, which is a different bijection for each seed."""
    keys = hashes + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))


def compute_group_quota(counts: IntArray, total: int) -> int:
    """Return the greatest quota for which the sum of min(count, quota) is at most `total`."""
    sorted_counts = np.sort(counts)
    quotas = (total - (sorted_counts.cumsum() - sorted_counts)) // np.arange(len(counts), 0, -1)
    return int(quotas[np.argmax(quotas < sorted_counts)]) if sorted_counts.sum() > total else total


def _get_sketch_indices(keys: IntArray) -> list[IntArray]:
    return [(keys.view(np.int64) >> shift) & ((1 << _SKETCH_INDEX_BITS) - 1) for shift in (0, _SKETCH_INDEX_BITS)]


class _Candidates(NamedTuple):
    rows: pa.StructArray
    keys: IntArray
    partitions: IntArray

    def take(self, indices: IntArray) -> _Candidates:
        return _Candidates(self.rows.take(indices), self.keys[indices], self.partitions[indices])


class Sampler:
    """Samples about `size` rows, divided among the partitions as evenly as their sizes allow."""

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.rows_seen, self.partition_quota = size, 0, size
        self._seed = seed
        self._candidates: list[_Candidates] = []
        self._uncompacted_count = 0
        # For each partition, the greatest key that can still be sampled.
        self._thresholds = np.empty(0, np.uint64)
        self._sketch = np.zeros((2, 1 << _SKETCH_INDEX_BITS), np.uint32)
        self._key_file = tempfile.TemporaryFile()  # noqa: SIM115

    def add_rows(self, rows: pa.StructArray, hashes: IntArray, partitions: IntArray) -> None:
        """`partitions` holds each row's partition index, from 0."""
        keys = mix_hashes(hashes, self._seed)
        self.rows_seen += len(keys)
        self._key_file.write(keys.data)
        for counters, indices in zip(self._sketch, _get_sketch_indices(keys)):
            np.add.at(counters, indices, np.uint32(1))
        if (new_partition_count := partitions.max() + 1 - len(self._thresholds)) > 0:
            self._thresholds = np.append(self._thresholds, np.full(new_partition_count, _MAX_KEY, np.uint64))
        retained = np.flatnonzero((keys <= self._thresholds[partitions]) | self._may_be_frequent(keys))
        self._candidates.append(_Candidates(rows, keys, partitions).take(retained))
        self._uncompacted_count += len(retained)
        if 2 * self._uncompacted_count > self.size:
            self._compact_candidates()

    def finish(self) -> tuple[pa.StructArray, IntArray]:
        """Return the sampled rows and their keys, ordered by key."""
        candidates = self._compact_candidates()
        counts, thresholds = self._count_keys(candidates.keys), self._thresholds[candidates.partitions]
        inclusion_probabilities = thresholds / _MAX_KEY
        # Horvitz-Thompson weights. A frequent row is retained with probability 1.
        weights = np.where(
            counts >= self._get_min_frequent_count(),
            counts,
            counts / inclusion_probabilities * (candidates.keys <= thresholds),
        )
        # Distinct rows are all returned once. Where many rows are equal, they are subsampled.
        partition_weights = np.bincount(candidates.partitions, weights)[candidates.partitions]
        rates = np.minimum(inclusion_probabilities, 1.25 * self.partition_quota / partition_weights)
        copy_counts = (weights * rates + 1e-6 + mix_hashes(candidates.keys, 0) / _MAX_KEY * (1 - 2e-6)).astype(np.intp)
        rows, keys, _ = candidates.take(np.repeat(np.arange(len(copy_counts)), copy_counts))
        return rows, keys

    def _get_min_frequent_count(self) -> float:
        """This never decreases, so a row that is frequent in the end was frequent at its last occurrence."""
        return _FREQUENCY_FACTOR * max(self.rows_seen / (1 << _SKETCH_INDEX_BITS), 1)

    def _may_be_frequent(self, keys: IntArray) -> BoolArray:
        """The sketch never underestimates a count."""
        (first_indices, second_indices), min_count = _get_sketch_indices(keys), self._get_min_frequent_count()
        is_frequent = self._sketch[0][first_indices] >= min_count
        is_frequent[is_frequent] = self._sketch[1][second_indices[is_frequent]] >= min_count
        return is_frequent

    def _compact_candidates(self) -> _Candidates:
        """Lower the thresholds to the quota, and keep one row for each key that can still be sampled."""
        keys, indices = np.unique(np.concatenate([part.keys for part in self._candidates]), return_index=True)
        partitions = np.concatenate([part.partitions for part in self._candidates])[indices]
        counts = np.bincount(partitions[keys <= self._thresholds[partitions]], minlength=len(self._thresholds))
        self.partition_quota = max(min(self.partition_quota, compute_group_quota(counts, self.size)), 1)
        full_partitions, sizes = np.flatnonzero(counts >= self.partition_quota), np.bincount(partitions)
        last_positions = (sizes.cumsum() - sizes)[full_partitions] + self.partition_quota - 1
        self._thresholds[full_partitions] = keys[np.argsort(partitions, kind="stable")[last_positions]]
        is_retained = (keys <= self._thresholds[partitions]) | self._may_be_frequent(keys)
        rows, self._candidates = pa.concat_arrays([part.rows for part in self._candidates]), []
        self._candidates = [_Candidates(rows.take(indices[is_retained]), keys[is_retained], partitions[is_retained])]
        self._uncompacted_count = 0
        return self._candidates[0]

    def _count_keys(self, sorted_keys: IntArray) -> IntArray:
        """Return how often each of `sorted_keys` occurred in the stream."""
        counts, key_filter = np.zeros(len(sorted_keys), np.int64), np.zeros(_KEY_FILTER_SIZE, bool)
        key_filter[sorted_keys.view(np.int64) & (_KEY_FILTER_SIZE - 1)] = True
        with self._key_file as file:
            file.seek(0)
            while (keys := np.frombuffer(file.read(8 * _KEYS_PER_READ), np.uint64)).size:
                keys = keys[key_filter[keys.view(np.int64) & (_KEY_FILTER_SIZE - 1)]]
                keys, key_counts = np.unique(keys, return_counts=True)
                indices = np.minimum(sorted_keys.searchsorted(keys), len(counts) - 1)
                is_match = sorted_keys[indices] == keys
                counts[indices[is_match]] += key_counts[is_match]
        return counts
