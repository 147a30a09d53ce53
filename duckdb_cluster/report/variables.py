"""The rows of cluster_profile, grouped by variable and ranked by effect size."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from duckdb_cluster.report.privacy import MAX_UNUSED_LEVELS
from duckdb_cluster.report.workspace import Row

_MAX_TRAITS = 4
# The smallest deviation from the overall mean that counts as a trait, in standard deviations.
_MIN_TRAIT_DEVIATION = 0.3


@dataclass(frozen=True)
class Variable:
    name: str
    # Its kind in cluster_features, or None if the fit did not use it.
    feature_kind: str | None
    # The label of each numeric code, by the code's text.
    value_labels: Mapping[str, str]
    # Its rows of cluster_profile.
    rows: list[Row]

    @property
    def is_used(self) -> bool:
        return self.feature_kind is not None

    @property
    def is_categorical(self) -> bool:
        return self.rows[0]["level"] is not None

    @property
    def effect_size(self) -> float:
        """Eta squared, or for a category Cramér's V squared. The two are equal for a binary variable."""
        first_row = self.rows[0]
        effect_size = (first_row["cramers_v"] or 0) ** 2 if self.is_categorical else first_row["eta_squared"] or 0
        return effect_size if 0 <= effect_size <= 1 + 1e-9 else 0

    def get_highest_cluster(self) -> int:
        return max(self.rows, key=lambda row: round(row["standardized_mean"] or 0, 9))["cluster"]


def rank_variables(
    profile: list[Row], feature_kinds: Mapping[str, str], value_labels: Mapping[str, Mapping[str, str]]
) -> list[Variable]:
    """Unused categories with many levels are omitted, because Cramér's V is inflated for them."""
    rows_by_name = defaultdict(list)
    for row in profile:
        rows_by_name[row["variable"]].append(row)
    variables = [
        Variable(name, feature_kinds.get(name), value_labels.get(name, {}), rows)
        for name, rows in rows_by_name.items()
        if name in feature_kinds or len({row["level"] for row in rows}) <= MAX_UNUSED_LEVELS
    ]
    return sorted(variables, key=lambda variable: -round(variable.effect_size, 9))


def standardize_medoid(row: Row) -> float | None:
    if row["medoid"] is None or not row["overall_sd"]:
        return None
    return (row["medoid"] - row["overall_mean"]) / row["overall_sd"]


def _compute_deviation(row: Row) -> float:
    """Return the standardized mean of a number, or that of a level's indicator if it is positive."""
    if row["level"] is None:
        return row["standardized_mean"] or 0
    overall_share = row["overall_share"]
    if not row["level_share"] or overall_share >= 1:
        return 0
    return max(row["level_share"] - overall_share, 0) / (overall_share * (1 - overall_share)) ** 0.5


def _rank_traits(cluster: int, variables: list[Variable]) -> list[Row]:
    """Return the profile rows that distinguish a cluster, at most one for each variable, the strongest first."""
    cluster_rows = [[row for row in variable.rows if row["cluster"] == cluster] for variable in variables]
    candidates = [max(rows, key=_compute_deviation) for rows in cluster_rows if rows]
    traits = [row for row in candidates if abs(_compute_deviation(row)) >= _MIN_TRAIT_DEVIATION]
    return sorted(traits, key=lambda row: -round(abs(_compute_deviation(row)), 9))


def find_traits(cluster: int, variables: list[Variable]) -> dict[str, list[Row]]:
    """Return the strongest traits under the headings High, Low and Often."""
    traits: dict[str, list[Row]] = {"High": [], "Low": [], "Often": []}
    for row in _rank_traits(cluster, variables):
        traits["Often" if row["level"] is not None else "High" if row["standardized_mean"] > 0 else "Low"].append(row)
    return {heading: rows[:_MAX_TRAITS] for heading, rows in traits.items() if rows}
