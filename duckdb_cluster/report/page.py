"""Renders a `ReportContent` as one HTML page, without scripts or external resources."""

import datetime
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import jinja2

from duckdb_cluster.abbreviation import abbreviate_labels
from duckdb_cluster.report import charts, prose
from duckdb_cluster.report.colors import get_cluster_color
from duckdb_cluster.report.content import PartitionContent, ReportContent
from duckdb_cluster.report.crosstab import CrosstabVariable
from duckdb_cluster.report.membership import MIN_CERTAIN_PROBABILITY
from duckdb_cluster.report.variables import Variable, find_traits

_MAX_RANKED_VARIABLES, _MAX_QUARTILE_CHARTS, _MAX_PROBABILITY_TABLES = 30, 8, 30
_MAX_LEVELS, _MAX_CANDIDATES = 8, 10
# An unused variable with a smaller effect size gets no chart or table of its own.
_MIN_EFFECT_SIZE = 0.01
# The limit on clusters times charted variables over all partitions, which bounds the file size.
_MAX_CELLS = 2_400
_MAX_LABEL_LENGTH = 64

_SCALE_DESCRIPTIONS = {
    "zscore": "standardized to z-scores",
    "range": "scaled to their range",
    "robust": "scaled by their interquartile range",
    "none": "used as they are",
}


def render_page(content: ReportContent, title: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    labels = content.column_labels
    short_labels = prose.shorten_labels(labels, _MAX_LABEL_LENGTH)
    environment.filters |= {
        "percent": prose.format_percent,
        "decimal": _format_decimal,
        "counted": prose.format_count,
        "mean": _format_mean,
        "color": get_cluster_color,
        "label": labels.__getitem__,
        "short_label": short_labels.__getitem__,
        "abbreviated": lambda texts: abbreviate_labels(list(texts), 100),
    }
    return environment.get_template("page.html").render(
        title=title,
        content=content,
        request=content.request,
        prose=prose,
        short_labels=short_labels,
        candidates=content.candidates[:_MAX_CANDIDATES],
        partitions=[(partition, _build_sections(partition, content, short_labels)) for partition in content.partitions],
        scale_description=_describe_scale(content),
        min_certain_probability=MIN_CERTAIN_PROBABILITY,
        version=version("duckdb-cluster"),
    )


def _build_sections(partition: PartitionContent, content: ReportContent, labels: Mapping[str, str]) -> dict[str, Any]:
    """Select the variables of each section, and render its charts."""
    k = len(partition.clusters)
    max_variables = min(_MAX_RANKED_VARIABLES, _MAX_CELLS // (max(k, 1) * len(content.partitions)))
    varying = [variable for variable in partition.variables if variable.effect_size > 0]
    ranked = varying[:_MAX_RANKED_VARIABLES]
    notable = [variable for variable in varying if variable.is_used or variable.effect_size >= _MIN_EFFECT_SIZE]
    numeric = [variable for variable in notable if not variable.is_categorical]
    numeric_features = [variable for variable in numeric if variable.is_used][:max_variables]
    numeric_features.sort(key=Variable.get_highest_cluster)
    probability_names = [variable.name for variable in varying if variable.name in partition.answer_probabilities]
    probability_names = probability_names[: min(_MAX_PROBABILITY_TABLES, max_variables)]
    quartile_variables = [variable for variable in numeric if variable.name not in probability_names]
    return {
        "names": partition.names,
        "basis_crosstab": _limit_crosstab([item for item in partition.crosstab if item.is_basis], max_variables),
        "other_crosstab": _limit_crosstab([item for item in partition.crosstab if not item.is_basis], max_variables),
        "traits": {row["cluster"]: find_traits(row["cluster"], partition.variables) for row in partition.clusters},
        "best_k": next((row["k"] for row in partition.sweep if row["is_best"]), None),
        "elbow_k": next((row["k"] for row in partition.sweep if row["is_elbow"]), None),
        "sweep_charts": partition.sweep and charts.render_sweep(partition.sweep, k, content.request.has_bic),
        "variable_count": len(varying),
        "ranked_variables": ranked,
        "effect_size_chart": ranked and charts.render_effect_sizes(ranked, labels),
        "profile_chart": numeric_features and charts.render_profile_lines(numeric_features, labels),
        "quartile_charts": [
            (variable, charts.render_quartiles(variable))
            for variable in quartile_variables[: min(_MAX_QUARTILE_CHARTS, max_variables // 2)]
        ],
        "probability_columns": probability_names,
        "map_chart": partition.map_points and charts.render_map(partition.map_points),
        "dendrogram_chart": partition.dendrogram and charts.render_dendrogram(partition.dendrogram),
    }


def _limit_crosstab(variables: list[CrosstabVariable], max_variables: int) -> list[CrosstabVariable]:
    """Return the first variables with their most frequent levels, in up to twice `max_variables` rows."""
    limited, row_count = [], 0
    for variable in variables[:max_variables]:
        frequent_rows = sorted(variable.rows, key=lambda row: -round(row.overall or 0, 9))[:_MAX_LEVELS]
        limited.append(variable._replace(rows=[row for row in variable.rows if row in frequent_rows]))
        if (row_count := row_count + len(frequent_rows)) >= 2 * max_variables:
            break
    return limited


def _describe_scale(content: ReportContent) -> str:
    options, kinds = content.request.preprocessing, set(content.feature_kinds.values())
    scale = options.resolve_scale(content.request.method.get_metric())
    if options.scale == "auto" and scale == "zscore" and "embedding" in kinds:
        return _SCALE_DESCRIPTIONS["none"] if len(kinds) == 1 else f"{_SCALE_DESCRIPTIONS[scale]}, except for lists"
    return _SCALE_DESCRIPTIONS[scale]


def _format_mean(value: float | None, type_family: str, overall: float | None) -> str:
    if value is not None and type_family == "date" and abs(value) < 6e10:
        return str(datetime.date(1970, 1, 1) + datetime.timedelta(seconds=value))
    if value is not None and type_family == "interval":
        return f"{_format_decimal(value / 86400, 1)} days"
    return _format_decimal(value, prose.get_decimal_count(overall))


def _format_decimal(value: float | None, digits: int = 2) -> str:
    if value is None:
        return "\N{EN DASH}"
    return (f"{value:,.{digits}f}" if abs(value) < 1e9 else f"{value:.3g}").replace("-", "\N{MINUS SIGN}")
