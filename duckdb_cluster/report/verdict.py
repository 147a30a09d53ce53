"""Classifies the structure of a partition's clusters, with the tests of cluster_auto, and measures their stability."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckdb_cluster.arrays import FloatArray
from duckdb_cluster.evaluation.structure import (
    MAX_LEAKAGE,
    MIN_NATURAL_GAIN,
    are_columns_dependent,
    assess_separation,
    compute_gaussian_evidence,
    create_continuous_points,
    encode_columns,
    find_neighbors,
    measure_leakage,
)
from duckdb_cluster.preprocessing.text import parse_value
from duckdb_cluster.report.fit import MIN_CLUSTER_SHARE, LabeledSource
from duckdb_cluster.report.workspace import Row, Workspace

# Hennig's (2008) bounds on the mean Jaccard similarity of a stable cluster, and of one that shows a pattern.
MIN_STABLE_JACCARD, MIN_PATTERN_JACCARD = 0.75, 0.6
_RESAMPLE_COUNT = 10
_MAX_STRUCTURE_ROWS, _MIN_TESTABLE_ROWS = 1_000, 20
_MAX_NOISE_SHARE = 0.1


class Structure(StrEnum):
    # A density valley separates each pair of clusters.
    NATURAL = auto()
    # Some pair has no valley, but the columns are dependent.
    CONTINUUM = auto()
    NONE = auto()
    # All clusters but one are outlier clusters.
    OUTLIERS = auto()
    # There are fewer than two clusters, or too few rows.
    UNTESTED = auto()


class Verdict(NamedTuple):
    structure: Structure
    # The mean bootstrap Jaccard similarity of the clusters, or None without a fit or without structure.
    stability: float | None = None
    # The same by cluster number. Empty if it was measured on a sample, whose clusters have other numbers.
    cluster_stabilities: Mapping[int, float] = {}


def is_outlier_cluster(cluster: Row, total_share: float) -> bool:
    """`cluster` is a row of cluster_summary, and `total_share` the sum of all clusters' shares."""
    share = (cluster["share"] or 0) / (total_share or 1)
    return share < MIN_CLUSTER_SHARE or (cluster["size"] < 10 and share < 0.05)


def assess_clusters(
    workspace: Workspace, labeled: LabeledSource, sample: LabeledSource, clusters: list[Row]
) -> Verdict:
    """`labeled` is one partition, `sample` some of its rows, and `clusters` its rows of cluster_summary."""
    if len(clusters) < 2:
        return Verdict(Structure.UNTESTED)
    if sum(not cluster["is_outlier"] for cluster in clusters) == 1:
        return Verdict(Structure.OUTLIERS)
    if sum(cluster["size"] for cluster in clusters) < max(_MIN_TESTABLE_ROWS, 2 * len(clusters)):
        return Verdict(Structure.UNTESTED)
    if labeled.candidates:
        structure = Structure(labeled.candidates[0]["structure"])
    else:
        outlier_clusters = [row["cluster"] for row in clusters if row["is_outlier"]]
        # `sample` ignores the weights, by which this test draws its rows.
        structure = _classify_structure(workspace, labeled if labeled.weight_column else sample, outlier_clusters)
    if not labeled.request.is_fit or structure in (Structure.NONE, Structure.UNTESTED):
        return Verdict(structure)
    if labeled.candidates and labeled.request.has_bic:  # Resampling a mixture again is slow.
        return Verdict(structure, labeled.candidates[0]["stability"])
    rows = workspace.fetch_rows(sample.build_call("cluster_stability", resamples=_RESAMPLE_COUNT))
    stabilities = {row["cluster"]: row["jaccard"] for row in rows if row["jaccard"] is not None}
    mean = float(np.mean(list(stabilities.values()))) if stabilities else None
    return Verdict(structure, mean, stabilities if sample.table == labeled.table else {})


def _sample_features(workspace: Workspace, labeled: LabeledSource) -> pa.Table:
    """Return the labels and features of a systematic sample in hash order, which is independent of the row order.

    Integer weights are counts.
    """
    column_types = workspace.get_column_types(labeled.table)
    expressions = ["cluster"]
    for name, kind in sorted(labeled.feature_kinds.items()):
        column, sql_type = labeled.quote_column(name), column_types[labeled.table_names[name]]
        if sql_type.startswith(("DATE", "TIME", "INTERVAL")):
            column = f"epoch({column})"
        elif kind != "embedding":
            column = f"TRY_CAST({column} AS DOUBLE)" if kind == "number" else f"coalesce({column}::VARCHAR, '')"
        expressions.append(column)
    aliases = ", ".join(f"feature_{index}" for index in range(len(expressions)))
    return workspace.connection.sql(f"""
        WITH weighted({aliases}, weight) AS (
            SELECT {", ".join(expressions)}, {labeled.weight_expression} FROM {labeled.table}
            WHERE cluster IS NOT NULL AND {labeled.weight_expression} > 0
        ), counted AS (
            SELECT *, if((SELECT bool_and(weight % 1 = 0) FROM weighted), weight, 1)::DOUBLE AS copies FROM weighted
        ), ranked AS (
            SELECT *, sum(copies) OVER (ORDER BY hash({aliases}), copies ROWS UNBOUNDED PRECEDING) AS stop,
                least(1, {_MAX_STRUCTURE_ROWS} / (SELECT sum(copies) FROM counted)) AS rate
            FROM counted
        ), sampled AS (
            SELECT *, (floor(stop * rate + 0.5) - floor((stop - copies) * rate + 0.5))::BIGINT AS draws FROM ranked
        )
        SELECT {aliases} FROM (SELECT *, unnest(range(draws)) FROM sampled WHERE draws > 0) ORDER BY stop ASC
    """).to_arrow_table()


def _encode_feature(values: pa.Array, missing_codes: list[float]) -> list[FloatArray]:
    """Return the blocks of `encode_columns`, with numbers scaled to their range. Text is read as a category."""
    if is_category := pa.types.is_string(values.type):
        matrix = pc.dictionary_encode(values).indices.to_numpy().astype(float)[:, None]
    else:
        rows = [item if isinstance(item, list) else [item] for item in values.to_pylist()]
        width = max(map(len, rows))
        matrix = np.array([row if len(row) == width else [None] * width for row in rows], float)
        matrix[np.isin(matrix, missing_codes) | np.isinf(matrix)] = np.nan
        ranges = np.fmax.reduce(matrix) - np.fmin.reduce(matrix)
        matrix /= np.where(ranges > 0, ranges, 1)
    return encode_columns(matrix, np.full(matrix.shape[1], is_category))


def _classify_structure(workspace: Workspace, labeled: LabeledSource, outlier_clusters: list[int]) -> Structure:
    sample, options = _sample_features(workspace, labeled), labeled.request.preprocessing
    if len(sample) < _MIN_TESTABLE_ROWS:
        return Structure.UNTESTED
    labels = sample.column(0).to_numpy().astype(np.intp)
    labels[np.isin(labels, [0, *outlier_clusters])] = -1
    texts = [
        *options.missing_value_list,
        *(code for codes in options.missing_values_by_column.values() for code in codes),
    ]
    codes = [code for code in map(parse_value, texts) if code is not None]
    blocks = [block for column in sample.columns[1:] for block in _encode_feature(column.combine_chunks(), codes)]
    method = labeled.request.method
    has_any_shape = method.has_noise or method.is_hierarchical or labeled.request.label_column is not None
    rng = np.random.default_rng(method.seed)
    points, is_dependent = create_continuous_points(blocks, rng), are_columns_dependent(blocks, rng)
    # Clusters of any shape can be separated by a gap, unless the removal of noise made that gap.
    may_be_nested = (labels < 0).mean() <= _MAX_NOISE_SHARE and len(np.unique(labels[labels >= 0])) > 1
    is_density_based = bool(may_be_nested and has_any_shape)
    if assess_separation(points, labels, is_dependent=is_dependent, is_density_based=is_density_based)[0] and (
        compute_gaussian_evidence(points, labels).gain >= MIN_NATURAL_GAIN
        or (is_density_based and measure_leakage(find_neighbors(points), labels) <= MAX_LEAKAGE)
    ):
        return Structure.NATURAL
    return Structure.CONTINUUM if is_dependent else Structure.NONE
