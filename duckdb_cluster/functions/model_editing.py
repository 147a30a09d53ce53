"""cluster_names, cluster_rename and cluster_merge, which read only a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from duckdb_cluster.functions.fitting import ResultColumns
from duckdb_cluster.models.editing import merge_clusters, rename_clusters
from duckdb_cluster.models.model import ClusterModel, PartitionKey
from duckdb_cluster.models.naming import name_model_clusters
from duckdb_cluster.models.serialization import serialize_model
from duckdb_cluster.parameters import Integer, Parameter, ParameterType

NAME_COLUMNS = {"cluster": "INTEGER", "name": "VARCHAR", "is_stored": "BOOLEAN", "partition_values": "VARCHAR[]"}
_CLUSTER_NUMBER = Integer(-(2**31), 2**31 - 1)


@dataclass(frozen=True)
class _ClusterNames(ParameterType):
    sql_type = "MAP(INTEGER, VARCHAR)"

    def describe(self) -> str:
        return "a MAP from cluster numbers to names, such as MAP {1: 'Loyal'}, or a list of names for 1, 2, ..."

    def convert(self, value: Any) -> dict[int, str | None] | None:
        if not isinstance(value, list):
            return None
        # Arrow gives a MAP as a list of tuples.
        pairs = value if all(isinstance(item, tuple) for item in value) else list(enumerate(value, 1))
        is_valid = all(
            _CLUSTER_NUMBER.convert(number) is not None and (name is None or (isinstance(name, str) and name.strip()))
            for number, name in pairs
        )
        return {int(number): name for number, name in pairs} if is_valid else None


@dataclass(frozen=True)
class _ClusterGroups(ParameterType):
    sql_type = "INTEGER[][]"

    def describe(self) -> str:
        return "two or more different cluster numbers, such as [2, 4], or a list of such lists that do not overlap"

    def convert(self, value: Any) -> list[list[int]] | None:
        if not isinstance(value, list) or not value:
            return None
        groups = value if all(isinstance(item, list) for item in value) else [value]
        numbers = [_CLUSTER_NUMBER.convert(number) for group in groups for number in group]
        is_valid = None not in numbers and len(set(numbers)) == len(numbers) and min(map(len, groups)) > 1
        return [list(map(int, group)) for group in groups] if is_valid else None


@dataclass(frozen=True)
class _PartitionValues(ParameterType):
    sql_type = "VARCHAR[]"

    def describe(self) -> str:
        return "a value of the model's column partition_values, such as ['North']"

    def convert(self, value: Any) -> PartitionKey | None:
        items = value if isinstance(value, list) else [value]
        if not all(item is None or isinstance(item, str | int) for item in items):
            return None
        return tuple(str(item).lower() if isinstance(item, int) else item for item in items)


PARTITION_VALUES = Parameter(_PartitionValues(), None, "The partition to change, if the model has several.")


def _get_key(arguments: Mapping[str, Any]) -> PartitionKey | None:
    return PARTITION_VALUES.parse("partition_values", arguments["partition_values"])


def list_cluster_names(model: ClusterModel, arguments: Mapping[str, Any]) -> ResultColumns:
    rows = [
        (number, name, number in partition.cluster_names, key or None)
        for key, partition in model.partitions.items()
        for number, name in name_model_clusters(model, partition).items()
    ]
    return dict(zip(NAME_COLUMNS, map(list, zip(*rows))))


def rename_model_clusters(model: ClusterModel, arguments: Mapping[str, Any]) -> ResultColumns:
    names = _ClusterNames().parse("names", arguments["names"])
    return serialize_model(rename_clusters(model, names, _get_key(arguments)))


def merge_model_clusters(model: ClusterModel, arguments: Mapping[str, Any]) -> ResultColumns:
    model = merge_clusters(model, _ClusterGroups().parse("clusters", arguments["clusters"]), _get_key(arguments))
    return serialize_model(model)
