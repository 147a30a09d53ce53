"""Renames and merges a model's clusters."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from duckdb_cluster.errors import Argument, ClusterError, format_values
from duckdb_cluster.methods.linear_classifier import LinearClassifier
from duckdb_cluster.models.model import ClusterModel, PartitionKey, PartitionModel
from duckdb_cluster.quoting import quote_literal


def _edit_partition(
    model: ClusterModel, key: PartitionKey | None, edit: Callable[[PartitionModel], PartitionModel]
) -> ClusterModel:
    """Cluster numbers of different partitions are unrelated, so `key` is required where there are several."""
    first_key = next(iter(model.partitions))
    if key is None and len(model.partitions) == 1:
        key = first_key
    if key is None or key not in model.partitions:
        raise ClusterError(
            f"the model has {len(model.partitions):,} partitions, each with its own cluster numbers"
            if key is None
            else f"the model has no partition {quote_literal(key)}",
            hint=t"Name one, as in {Argument('partition_values', first_key)}" if first_key else "Leave it out",
            parameter="partition_values",
        )
    return dataclasses.replace(model, partitions={**model.partitions, key: edit(model.partitions[key])})


def _validate_numbers(partition: PartitionModel, numbers: Iterable[int], parameter: str) -> None:
    known = sorted(set(partition.cluster_numbers.tolist()))
    for number in sorted(set(numbers).difference(known)):
        raise ClusterError(
            f"{parameter} has the number {number}, and the model's clusters are {format_values(known, 20)}",
            parameter=parameter,
            value=number,
        )


def rename_clusters(model: ClusterModel, names: Mapping[int, str | None], key: PartitionKey | None) -> ClusterModel:
    """Store `names` by cluster number. None removes a stored name."""

    def rename(partition: PartitionModel) -> PartitionModel:
        _validate_numbers(partition, names, "names")
        merged = {number: name for number, name in {**partition.cluster_names, **names}.items() if name is not None}
        for name, count in collections.Counter(merged.values()).items():
            if count > 1 and name in names.values():
                raise ClusterError(
                    f"names would give {count} clusters the name {quote_literal(name)}",
                    hint="Choose different names, or join the clusters with cluster_merge",
                    parameter="names",
                    value=name,
                )
        return dataclasses.replace(partition, cluster_names=merged)

    return _edit_partition(model, key, rename)


def merge_clusters(model: ClusterModel, groups: Sequence[Sequence[int]], key: PartitionKey | None) -> ClusterModel:
    """Give each group's components its lowest number and its joined names, and retire its other numbers."""

    def merge(partition: PartitionModel) -> PartitionModel:
        _validate_numbers(partition, (number for group in groups for number in group), "clusters")
        numbers, names = partition.cluster_numbers.copy(), dict(partition.cluster_names)
        for group in map(sorted, groups):
            numbers[np.isin(numbers, group)] = group[0]
            if group_names := [names.pop(number) for number in group if number in names]:
                names[group[0]] = " + ".join(dict.fromkeys(group_names))
        retired = {*partition.retired_numbers, *partition.cluster_numbers.tolist()}.difference(numbers.tolist())
        # A typing model's accuracies describe clusters that no longer exist.
        scores = {} if isinstance(model.method, LinearClassifier) else partition.scores
        return dataclasses.replace(
            partition,
            cluster_numbers=numbers,
            cluster_names=names,
            retired_numbers=tuple(sorted(retired)),
            scores=scores,
        )

    return _edit_partition(model, key, merge)
