"""The content of a report, independent of the output format. It holds no value that privacy.py withholds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from duckdb_cluster.report.assignment import TypingTool
from duckdb_cluster.report.crosstab import CrosstabVariable
from duckdb_cluster.report.dendrogram import Branch
from duckdb_cluster.report.request import ReportRequest
from duckdb_cluster.report.variables import Variable
from duckdb_cluster.report.verdict import Verdict
from duckdb_cluster.report.workspace import Row


@dataclass(frozen=True)
class PartitionContent:
    # The value of each partition column, or None for NULL. Withheld columns are absent.
    key: Mapping[str, str | None]
    # The rows of cluster_summary from cluster 1, with `is_outlier`. A mixture adds `avg_probability` and
    # `certain_share`.
    clusters: list[Row]
    names: Mapping[int, str]
    noise_count: int
    # The weighted share of the noise rows, on the scale of the clusters' `share`.
    noise_share: float
    skipped_count: int
    mean_silhouette: float | None
    verdict: Verdict
    # The rows of cluster_sweep. Empty if the method has no k.
    sweep: list[Row]
    # Sorted by descending effect size.
    variables: list[Variable]
    # In the order of `variables`. Without two clusters, these three are empty.
    crosstab: list[CrosstabVariable]
    rules: list[Row]
    typing_tool: TypingTool | None
    # For a mixture: each discrete feature's answers, with their probabilities in cluster order.
    answer_probabilities: Mapping[str, Mapping[str, list[float | None]]]
    # A sample of the rows of cluster_map, including every medoid.
    map_points: list[Row]
    # For each cluster, the medoid's values in the order of `ReportContent.medoid_columns`.
    medoids: list[list[str | None]]
    dendrogram: list[Branch]

    @property
    def clustered_count(self) -> int:
        return sum(cluster["size"] for cluster in self.clusters)


@dataclass(frozen=True)
class ReportContent:
    request: ReportRequest
    source_name: str
    # The query that reproduces the labels, and the shell command that must precede it for a raw export.
    sql: str
    import_command: str | None
    # The rows of cluster_candidates, the selected one first. Empty unless cluster_auto chose the method.
    candidates: Sequence[Row]
    k: int | None
    # The question text of each source column, or else its name. Labels are distinct.
    column_labels: Mapping[str, str]
    feature_kinds: Mapping[str, str]
    withheld_columns: list[str]
    medoid_columns: list[str]
    has_more_medoid_columns: bool
    partition_columns: list[str]
    partitions: list[PartitionContent]

    @property
    def skipped_count(self) -> int:
        return sum(partition.skipped_count for partition in self.partitions)

    @property
    def noise_count(self) -> int:
        return sum(partition.noise_count for partition in self.partitions)

    @property
    def row_count(self) -> int:
        return sum(partition.clustered_count for partition in self.partitions) + self.noise_count + self.skipped_count
