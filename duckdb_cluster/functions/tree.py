"""hclust_tree: the merges of a dendrogram whose leaves are the rows."""

import functools

import numpy as np

from duckdb_cluster.functions.fitting import ResultColumns, map_partitions
from duckdb_cluster.methods.hierarchical import Hclust
from duckdb_cluster.methods.hierarchical.dendrogram import build_dendrogram, label_nodes
from duckdb_cluster.preprocessing.feature_table import FeatureTable
from duckdb_cluster.preprocessing.options import PreprocessingOptions
from duckdb_cluster.preprocessing.preprocessor import PreprocessedData
from duckdb_cluster.preprocessing.source import Source


def _list_partition_merges(table: FeatureTable, preprocessed: PreprocessedData, linkage: str) -> ResultColumns:
    """Leaves are the fitted rows in source order. Equal rows merge first, at height 0."""
    dendrogram, rows = build_dendrogram(preprocessed.dataset, linkage), np.sort(preprocessed.rows)
    order = np.lexsort((table.row_hashes[preprocessed.rows], preprocessed.point_indices))
    leaves, is_duplicate = rows.searchsorted(preprocessed.rows[order]), np.diff(preprocessed.point_indices[order]) == 0
    duplicate_pairs = np.column_stack([leaves[:-1][is_duplicate], leaves[1:][is_duplicate]])
    point_pairs = rows.searchsorted(preprocessed.representative_rows)[dendrogram.pairs]
    nodes = label_nodes(np.concatenate([duplicate_pairs, point_pairs]), len(rows))
    left, right = np.sort(nodes.children, axis=1).T
    heights = np.concatenate([np.zeros(len(duplicate_pairs)), dendrogram.heights * preprocessed.scaling.unit])
    row_by_node = np.concatenate([rows, np.full(len(heights), -1)])
    return {
        "step": np.arange(1, len(heights) + 1),
        "left_node": left,
        "right_node": right,
        "height": heights,
        "size": nodes.sizes,
        "ssw_increase": heights**2 / 2 if linkage == "ward" else np.full(len(heights), np.nan),
        "left_row": row_by_node[left],
        "right_row": row_by_node[right],
    }


def list_merges(source: Source, method: Hclust, options: PreprocessingOptions) -> ResultColumns:
    return map_partitions(functools.partial(_list_partition_merges, linkage=method.linkage), source, method, options)
