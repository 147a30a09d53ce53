"""Statistics of a mixture's membership probabilities."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from duckdb_cluster.report.fit import LabeledSource
from duckdb_cluster.report.partitions import PARTITION_INDEX
from duckdb_cluster.report.workspace import Row, Workspace

# An assignment with at least this probability counts as certain.
MIN_CERTAIN_PROBABILITY = 0.8
_MAX_ANSWER_COUNT = 11


def compute_certainty(labeled: LabeledSource) -> dict[int, list[Row]]:
    """Return each cluster's weighted `avg_probability` and `certain_share`, by partition index."""
    weight = labeled.weight_expression
    return labeled.partitions.fetch_groups(f"""
        SELECT {PARTITION_INDEX}, fsum({weight} * probability) / nullif(fsum({weight}), 0) AS avg_probability,
            fsum({weight} * (probability >= {MIN_CERTAIN_PROBABILITY})::INTEGER) / nullif(fsum({weight}), 0)
                AS certain_share
        FROM {labeled.indexed_rows} WHERE cluster > 0 GROUP BY {PARTITION_INDEX}, cluster ORDER BY cluster ASC""")


def compute_answer_probabilities(
    workspace: Workspace, labeled: LabeledSource, columns: Sequence[str], value_labels: Mapping[str, Mapping[str, str]]
) -> dict[int, dict[str, dict[str, list[float | None]]]]:
    """Return P(answer | cluster) by partition index, column and answer, for the columns with few values.

    Each row counts toward every cluster by its membership probability. For a latent class model these shares are the
    maximum-likelihood estimates, which differ from the shares among the rows assigned to a cluster.
    """
    probabilities: dict[int, dict[str, dict[str, list[float | None]]]] = defaultdict(dict)
    for name in columns:
        column = labeled.quote_column(name)
        if workspace.fetch_value(f"SELECT count(DISTINCT {column}) FROM {labeled.table}") > _MAX_ANSWER_COUNT:
            continue
        answers = labeled.partitions.fetch_groups(f"""
            WITH memberships AS (
                SELECT {PARTITION_INDEX}, {column} AS answer, {labeled.weight_expression} AS row_weight,
                    unnest(probabilities) AS membership, generate_subscripts(probabilities, 1) AS component
                FROM {labeled.indexed_rows} WHERE {column} IS NOT NULL
            ), totals AS (
                SELECT {PARTITION_INDEX}, answer, component, fsum(row_weight * membership) AS total
                FROM memberships GROUP BY ALL
            ), shares AS (
                SELECT *, total / nullif(sum(total) OVER (PARTITION BY {PARTITION_INDEX}, component), 0) AS share
                FROM totals
            )
            SELECT {PARTITION_INDEX}, answer::VARCHAR AS text, list(share ORDER BY component ASC) AS shares
            FROM shares GROUP BY {PARTITION_INDEX}, answer ORDER BY answer ASC""")
        labels = value_labels.get(name, {})
        for partition_index, rows in answers.items():
            texts = [row["text"].removesuffix(".0") for row in rows]
            probabilities[partition_index][name] = {
                f"{text}: {labels[text]}" if text in labels else text: row["shares"] for text, row in zip(texts, rows)
            }
    return probabilities
