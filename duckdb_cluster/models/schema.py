"""The columns of a model table. Users store these tables, so a version's columns and meanings never change."""

import pyarrow as pa

FORMAT_VERSION = 2

# The arguments that have columns of their own. All others are in the JSON column `arguments`.
ARGUMENT_COLUMNS = {
    "method": "VARCHAR",
    "metric": "VARCHAR",
    "p": "DOUBLE",
    "k": "INTEGER",
    "algorithm": "VARCHAR",
    "samples": "INTEGER",
    "sample_size": "INTEGER",
    "init": "VARCHAR",
    "restarts": "INTEGER",
    "max_iter": "INTEGER",
    "linkage": "VARCHAR",
    "height": "DOUBLE",
    "scale": "VARCHAR",
    "missing": "VARCHAR",
    "partition_by": "VARCHAR[]",
    "weight": "VARCHAR",
    "seed": "BIGINT",
}
# What those columns hold where the method has no such parameter, if not NULL.
UNUSED_ARGUMENT_VALUES = {"algorithm": "auto", "init": "kmeans++", "max_iter": 300, "linkage": "ward"}

VERSION_1_COLUMNS = {
    "cluster": "INTEGER",
    "feature": "VARCHAR",
    "centre": "DOUBLE",
    "level": "VARCHAR",
    "size": "BIGINT",
    "partition_values": "VARCHAR[]",
    "coordinate": "INTEGER",
    "kind": "VARCHAR",
    "levels": "VARCHAR[]",
    "origin": "DOUBLE",
    "spread": "DOUBLE",
    "fill": "DOUBLE",
    "fill_level": "VARCHAR",
    "remainder": "DOUBLE",
    "rank_distances": "DOUBLE[]",
    "rank_shares": "DOUBLE[]",
    "clusters": "INTEGER",
    "coordinates": "INTEGER",
    "unit": "DOUBLE",
    "cost": "DOUBLE",
    "iterations": "INTEGER",
    "converged": "BOOLEAN",
    **ARGUMENT_COLUMNS,
    "rows_seen": "BIGINT",
    "rows_fitted": "BIGINT",
    "sampled": "BOOLEAN",
    "format_version": "INTEGER",
}
# One row for each partition, component and coordinate. docs/model-format.md defines each column.
MODEL_COLUMNS = VERSION_1_COLUMNS | {
    "name": "VARCHAR",
    "share": "DOUBLE",
    "answers": "VARCHAR[]",
    "answer_probabilities": "DOUBLE[]",
    "component": "INTEGER",
    "components": "INTEGER",
    "component_parameters": "VARCHAR",
    "scaled_centre": "DOUBLE[]",
    "scaled_mean": "DOUBLE[]",
    "feature_rules": "VARCHAR",
    "transforms": "VARCHAR",
    "exemplars": "DOUBLE[]",
    "exemplar_components": "INTEGER[]",
    "exemplar_radii": "DOUBLE[]",
    "retired_clusters": "INTEGER[]",
    "scores": "VARCHAR",
    "partition_rules": "VARCHAR",
    "arguments": "VARCHAR",
    "metadata": "VARCHAR",
}
# Columns that no prediction reads, and that a table may lack.
OPTIONAL_COLUMNS = ("scaled_mean",)
COLUMNS_BY_VERSION = {1: VERSION_1_COLUMNS, 2: MODEL_COLUMNS}

# The value of `component` in the rows that describe noise. The other components count from 1.
NOISE_COMPONENT = 0
# The fields of `Feature` that follow from columns of their own. All others are in the JSON column `feature_rules`.
FEATURE_COLUMN_FIELDS = ("name", "kind", "width")

_SCALAR_TYPES = {
    "VARCHAR": pa.string(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
}


def get_arrow_type(column: str) -> pa.DataType:
    sql_type = MODEL_COLUMNS[column]
    return pa.list_(_SCALAR_TYPES[sql_type[:-2]]) if sql_type.endswith("[]") else _SCALAR_TYPES[sql_type]
