"""How well cluster_auto recovers known groups, on the tables used to tune its rule and on those held out."""

import functools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.harness import Connection, Study, connect

_COLUMNS = ("cluster_auto", "k-means, best silhouette", "mixture by BIC", "best candidate (oracle)")
# Every column is a feature, and no value is a missing code.
_ARGUMENTS = "columns := ['x*'], missing_values := []"


def _measure_table(connection: Connection, features: pd.DataFrame, labels: np.ndarray) -> tuple[str, list[float]]:
    """Return the choice, and the adjusted Rand index for each of _COLUMNS."""
    connection.register("t", features.assign(label=labels))

    @functools.cache
    def score_query(query: str) -> float:
        # The index is NULL for a single cluster, and no better than chance.
        sql = f"SELECT coalesce(adjusted_rand_index(cluster, label), 0) FROM ({query})"
        return connection.execute(sql).fetchall()[0][0]

    candidates = connection.execute(f"SELECT method, k, structure, sql FROM cluster_candidates('t', {_ARGUMENTS})").df()
    sweep = f"SELECT k FROM cluster_sweep('t', method := 'kmeans', {_ARGUMENTS}) WHERE is_best"
    kmeans = f"FROM kmeans('t', k := {connection.execute(sweep).fetchall()[0][0]}, {_ARGUMENTS})"
    best = candidates.iloc[0]
    scores = [score_query(query) for query in (best.sql, kmeans, f"FROM gaussian_mixture('t', {_ARGUMENTS})")]
    return f"{best.method}, k = {best.k}, {best.structure}", [*scores, max(map(score_query, candidates.sql))]


def _format_scores(scores: object) -> str:
    return " | ".join(f"{score:.2f}" for score in np.asarray(scores))


def report_recovery(seed: int, scale: float, *, is_real: bool, is_held_out: bool) -> Iterator[str]:
    """The tables are fixed, so `seed` and `scale` have no effect."""
    from benchmarks import labeled_tables

    tables = labeled_tables.load_real_tables() if is_real else labeled_tables.generate_tables()
    held_out_names, connection, rows = labeled_tables.draw_held_out_names(list(tables)), connect(), {}
    yield f"| Table | Groups | Choice | {' | '.join(_COLUMNS)} |\n|{'---|' * (3 + len(_COLUMNS))}"
    for name, table in tables.items():
        if (name in held_out_names) == is_held_out:
            choice, scores = _measure_table(connection, *table)
            rows[name] = scores
            yield f"| {name} | {len(set(table.labels))} | {choice} | {_format_scores(scores)} |"
    yield f"| **Mean of {len(rows)}** | | | {_format_scores(np.mean(list(rows.values()), axis=0))} |"
    if is_real:
        first = [scores for name, scores in rows.items() if name not in labeled_tables.SECOND_BATCH]
        yield f"| Mean of the {len(first)} in the first batch | | | {_format_scores(np.mean(first, axis=0))} |"


def report_structureless(seed: int, scale: float) -> Iterator[str]:
    from benchmarks import labeled_tables

    connection = connect()
    yield "| Independent columns | k | structure |\n|---|---|---|"
    for name, features in labeled_tables.generate_structureless_tables().items():
        connection.register("t", features)
        query = f"SELECT k, structure FROM cluster_candidates('t', {_ARGUMENTS}) WHERE is_best"
        yield "| {} | {} | {} |".format(name, *connection.execute(query).fetchall()[0])


STUDIES = [
    *(
        Study(
            f"Adjusted Rand index, {'real' if is_real else 'generated'} tables, {part}",
            functools.partial(report_recovery, is_real=is_real, is_held_out=part == "held out"),
        )
        for is_real in (True, False)
        for part in ("tuning", "held out")
    ),
    Study("cluster_auto on structureless tables", report_structureless),
]
