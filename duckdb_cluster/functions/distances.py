"""cluster_distances: the distance of every pair of rows within a partition."""

import numpy as np

from duckdb_cluster.arrays import IntArray
from duckdb_cluster.distances.indexing import pack_tiles
from duckdb_cluster.distances.metrics import Metric
from duckdb_cluster.errors import Argument, ClusterError
from duckdb_cluster.functions.fitting import ResultColumns
from duckdb_cluster.kernels.simd import LANE_COUNT
from duckdb_cluster.preprocessing.feature_table import read_features
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.partitions import validate_returned_partitions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData, preprocess_partitions
from duckdb_cluster.preprocessing.source import Source
from duckdb_cluster.runtime.execution import report_progress
from duckdb_cluster.runtime.limits import validate_memory_size

MAX_PAIRS = 100_000_000
_PAIR_LIMIT_HINT = "Use fewer rows, or partition_by; no other function needs the pairs"
_BLOCK_ROWS = 4 * LANE_COUNT


def validate_pair_count(row_count: int, options: PreprocessingOptions) -> None:
    """Refuse a source that is still being read, as soon as its rows make too many pairs."""
    if not options.partition_by and row_count * (row_count - 1) // 2 > MAX_PAIRS:
        raise ClusterError(
            f"the first {row_count:,} rows make too many pairs, and the limit is {MAX_PAIRS:,}", hint=_PAIR_LIMIT_HINT
        )


def list_distances(source: Source, options: PreprocessingOptions, metric: Metric | None) -> ResultColumns:
    if metric is None:
        raise ClusterError(
            "metric is required", hint=t"Pass one, as in {Argument('metric', 'manhattan')}", parameter="metric"
        )
    validate_returned_partitions(source, options)
    if (table := read_features(source, options, metric)) is None:
        return {}
    offsets = np.cumsum([0, *(len(rows) * (len(rows) - 1) // 2 for rows in table.partitions)])
    if (pair_count := offsets[-1]) > MAX_PAIRS:
        raise ClusterError(f"the rows make {pair_count:,} pairs, and the limit is {MAX_PAIRS:,}", hint=_PAIR_LIMIT_HINT)
    validate_memory_size(24 * pair_count, f"a list of {pair_count:,} pairs", _PAIR_LIMIT_HINT)
    distances = np.full(pair_count, np.nan)

    def fill_partition(preprocessed: PreprocessedData, partition: int) -> None:
        rows, offset, distance = table.partitions[partition], offsets[partition], preprocessed.dataset.distance
        points = preprocessed.scaling.transform(table.values[rows])
        # Zero-weight rows are measured too. A row that the fit excludes for its missing values has no distances.
        is_usable = np.isin(rows, preprocessed.rows) | ~np.isnan(points).any(axis=1)
        if options.missing == "skip":
            is_usable &= table.summary.missing_counts[rows] == 0
        tiles, factors = pack_tiles(points), np.where(is_usable, preprocessed.scaling.unit, np.nan)
        for start in range(0, len(points), _BLOCK_ROWS):
            report_progress("measuring", start / len(points))
            block_rows = slice(start, start + _BLOCK_ROWS)
            block = distance.compute_matrix_to_tiles(
                points[block_rows], tiles[start // LANE_COUNT :], len(points) - start
            )
            block = np.where(is_usable[block_rows, None], block * factors[start:], np.nan)
            upper_triangle = block[np.arange(block.shape[1]) > np.arange(len(block))[:, None]]
            distances[offset : offset + len(upper_triangle)] = upper_triangle
            offset += len(upper_triangle)

    preprocess_partitions(fill_partition, table, options)
    row_a, row_b = _list_pairs(table.partitions)
    order = np.argsort(row_a, kind="stable") if len(table.partitions) > 1 else slice(None)
    return {"row_a": row_a[order], "row_b": row_b[order], "distance": distances[order]}


def _list_pairs(partitions: list[IntArray]) -> tuple[IntArray, IntArray]:
    """Pair each row with every later row of its partition. Row numbers start at 1."""
    rows, sizes = np.concatenate(partitions) + 1, np.array(list(map(len, partitions)))
    later_counts = sizes.cumsum().repeat(sizes) - np.arange(1, len(rows) + 1)
    later_rows = [rows[index + 1 : index + 1 + count] for index, count in enumerate(later_counts.tolist())]
    return rows.repeat(later_counts), np.concatenate(later_rows)
