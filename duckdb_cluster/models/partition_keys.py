"""The keys of a model's partitions, and the partition that a source row belongs to."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from duckdb_cluster.arrays import IntArray
from duckdb_cluster.models.model import ClusterModel, PartitionColumn, PartitionKey
from duckdb_cluster.models.value_matching import ValueIndex, encode_as_texts, get_value_kind
from duckdb_cluster.preprocessing.collations import get_collation
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.source import Source


def encode_partition_keys(names: Sequence[str], columns: Sequence[pa.Array]) -> tuple[IntArray, list[PartitionKey]]:
    """Return each row's index into a list of keys, and that list. A key may occur twice, as for 0 and -0."""
    (key_indices, first_texts), *others = map(encode_as_texts, names, columns)
    keys: list[PartitionKey] = [(text,) for text in first_texts]
    for codes, texts in others:
        pairs, key_indices = np.unique(key_indices.astype(np.int64) * len(texts) + codes, return_inverse=True)
        keys = [(*keys[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs.tolist()]
    return key_indices, keys


class SourcePartitions:
    """The partition_by values of a source. Create it before reading the features, which frees them."""

    def __init__(self, source: Source, options: PreprocessingOptions) -> None:
        self.columns: tuple[PartitionColumn, ...] = ()
        if not (options.partition_by and source.row_count):
            return
        columns = [source.find_column(name, "partition_by") for name in options.partition_by]
        values = [source.get_values(column).combine_chunks() for column in columns]
        self.columns = tuple(
            PartitionColumn(get_value_kind(array.type), get_collation(column.sql_type))
            for column, array in zip(columns, values)
        )
        self._key_indices, self._keys = encode_partition_keys([column.name for column in columns], values)

    def get_key(self, rows: IntArray) -> PartitionKey:
        """Return the key of the partition with these rows. Under a collation, it is the least of their spellings."""
        if not any(column.collation for column in self.columns):
            return self._keys[self._key_indices[rows[0]]] if self.columns else ()
        return min(self._keys[index] for index in np.unique(self._key_indices[rows]).tolist())


class PartitionIndex:
    """Finds the model's partition for a source's key."""

    def __init__(self, model: ClusterModel) -> None:
        self.value_indices = [
            ValueIndex(name, list(dict.fromkeys(key[position] for key in model.partitions)), column)
            for position, (name, column) in enumerate(zip(model.options.partition_by or (), model.partition_columns))
        ]
        codes = [{text: code for code, text in enumerate(index.texts)} for index in self.value_indices]
        self.keys_by_codes = {tuple(map(dict.__getitem__, codes, key)): key for key in model.partitions}

    def find_key(self, key: PartitionKey, kinds: Sequence[str]) -> PartitionKey | None:
        """Return the model's key that equals `key`, whose columns are of the given kinds."""
        return self.keys_by_codes.get(tuple(map(ValueIndex.find_index, self.value_indices, key, kinds)))
