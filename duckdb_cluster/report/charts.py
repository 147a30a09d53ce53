"""Vega-Lite specifications of the report's charts, rendered to SVG.

Column names and values enter a specification only as data, never as field names or expressions, so they stay text.
"""

import math
import statistics
from collections.abc import Mapping
from typing import Any

import vl_convert

from duckdb_cluster.report.colors import GRAY, get_cluster_color
from duckdb_cluster.report.dendrogram import Branch
from duckdb_cluster.report.variables import Variable, standardize_medoid
from duckdb_cluster.report.workspace import Row

type Spec = dict[str, Any]

_TEXT_COLOR, _LIGHT_GRAY = "#1f2933", "#cbd2d9"
_CONFIG = {
    "aria": False,
    "background": None,
    "font": "Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "axis": {
        "labelColor": "#3e4c59",
        "titleColor": "#52606d",
        "gridColor": "#eceff3",
        "domainColor": _LIGHT_GRAY,
        "tickColor": _LIGHT_GRAY,
        "labelFontSize": 11,
        "titleFontSize": 11,
        "titleFontWeight": "normal",
    },
    "axisX": {"labelOverlap": True, "labelSeparation": 6},
    "title": {"color": _TEXT_COLOR, "fontSize": 12, "anchor": "start", "frame": "group"},
}
_COLOR_CHANNEL = {"field": "color", "type": "nominal", "scale": None}
# In pixels.
_CHART_WIDTH, _LABEL_CHARACTER_WIDTH = 910, 5.5


def _render_svg(spec: Spec) -> str:
    return vl_convert.vegalite_to_svg({**spec, "config": _CONFIG}, allowed_base_urls=[])


def _build_data(rows: list[Row], *fields: str) -> Spec:
    """Return inline data with `fields` and the color of each row's cluster. Non-finite numbers become null."""

    def to_json(value: Any) -> Any:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return {
        "values": [
            {field: to_json(row[field]) for field in fields} | {"color": get_cluster_color(row.get("cluster", 0))}
            for row in rows
        ]
    }


def _build_number_channel(field: str, title: str | None = None, **properties: Any) -> Spec:
    return {"field": field, "type": "quantitative", "title": title, **properties}


def _build_variable_channel(has_labels: bool = True, has_grid: bool = False) -> Spec:
    axis = {"labelLimit": 0, "ticks": False, "domain": False, "labelPadding": 6, "labels": has_labels, "grid": has_grid}
    return {"field": "label", "type": "nominal", "title": None, "sort": {"field": "rank", "op": "min"}, "axis": axis}


def render_sweep(sweep: list[Row], k: int, has_bic: bool) -> list[str]:
    """Return one panel per score, with a large point at `k`."""
    x = {"field": "k", "type": "ordinal", "title": "Number of segments", "axis": {"labelAngle": 0}}

    def render_panel(
        title: str, field: str, flag: str | None = None, number_format: str = "", includes_zero: bool = True
    ) -> str:
        """`flag` is the boolean column, such as is_best, whose row is annotated."""
        axis = {"tickCount": 5} | ({"format": number_format} if number_format else {})
        y = _build_number_channel(field, axis=axis, scale={"zero": includes_zero, "rangeMax": 18})
        line = {"type": "line", "color": GRAY, "point": {"color": GRAY, "size": 26}, "strokeWidth": 1.5}
        point = {"type": "point", "color": _TEXT_COLOR, "filled": True, "size": 110, "opacity": 1}
        layers = [
            {"data": _build_data(sweep, "k", field), "mark": line},
            {"data": _build_data([row for row in sweep if row["k"] == k], "k", field), "mark": point},
        ]
        if flag:
            text = {"type": "text", "text": flag.removeprefix("is_"), "dx": 8, "dy": -9, "align": "left"}
            flagged_rows = [row for row in sweep if row[flag]]
            layers.append({"data": _build_data(flagged_rows, "k", field), "mark": text | {"color": _TEXT_COLOR}})
        size = {"width": 212, "height": 205, "autosize": "fit"}
        return _render_svg({"title": title, **size, "encoding": {"x": x, "y": y}, "layer": layers})

    def has_values(field: str) -> bool:
        return any(row.get(field) is not None for row in sweep)

    if has_bic:
        panels = [render_panel("BIC", "bic", "is_best", includes_zero=False)]
        if has_values("entropy"):
            panels.append(render_panel("Certainty (entropy)", "entropy"))
        return panels + ([render_panel("Mean silhouette", "silhouette")] if has_values("silhouette") else [])
    cost_panel = render_panel("Cost", "cost", "is_elbow", "~s" if sweep[0]["cost"] > 1000 else "", includes_zero=False)
    if not has_values("silhouette"):
        return [cost_panel]
    return [
        render_panel("Mean silhouette", "silhouette", "is_best"),
        render_panel("Lowest silhouette", "min_silhouette"),
        render_panel("Rows below 0", "negative_share", number_format="~%"),
        cost_panel,
    ]


def render_effect_sizes(variables: list[Variable], labels: Mapping[str, str]) -> str:
    rows = [
        {"label": labels[variable.name], "rank": rank, "effect_size": variable.effect_size, "is_used": variable.is_used}
        for rank, variable in enumerate(variables)
    ]
    color = {"field": "is_used", "scale": {"domain": [True, False], "range": ["#3e4c59", _LIGHT_GRAY]}, "legend": None}
    text = {"type": "text", "align": "left", "dx": 4, "color": "#52606d", "fontSize": 10}
    x = _build_number_channel("effect_size", axis={"format": "~%", "tickCount": 6})
    return _render_svg(
        {
            "data": _build_data(rows, "label", "rank", "effect_size", "is_used"),
            "width": _CHART_WIDTH,
            "autosize": "fit-x",
            "height": {"step": 17},
            "encoding": {"y": _build_variable_channel(), "x": x},
            "layer": [
                {"mark": {"type": "bar", "height": 11}, "encoding": {"color": color}},
                {"mark": text, "encoding": {"text": _build_number_channel("effect_size", format=".0%")}},
            ],
        }
    )


def render_profile_lines(variables: list[Variable], labels: Mapping[str, str]) -> str:
    rows = [
        row | {"label": labels[variable.name], "rank": rank, "standardized_medoid": standardize_medoid(row)}
        for rank, variable in enumerate(variables)
        for row in variable.rows
    ]
    label_width = _LABEL_CHARACTER_WIDTH * max(len(labels[variable.name]) for variable in variables)

    panels = [("The segments' means", "standardized_mean", True)]
    if any(row["standardized_medoid"] is not None for row in rows):
        panels.append(("Their most typical rows", "standardized_medoid", False))

    def build_panel(title: str, field: str, has_labels: bool) -> Spec:
        x = _build_number_channel(field, "Standard deviations from the overall mean", axis={"tickCount": 7})
        y = _build_variable_channel(has_labels, has_grid=True)
        line = {"type": "line", "orient": "horizontal", "strokeWidth": 1.6, "point": {"size": 30, "opacity": 1}}
        zero_rule = {
            "data": {"values": [{}]},
            "mark": {"type": "rule", "color": GRAY},
            "encoding": {"x": {"datum": 0}},
        }
        encoding = {"x": x, "y": y, "color": _COLOR_CHANNEL, "order": {"field": "rank"}}
        return {
            "title": title,
            "width": (_CHART_WIDTH - label_width - 40) // len(panels),
            "height": {"step": max(17, min(40, 300 // len(variables)))},
            "layer": [zero_rule, {"mark": line, "encoding": encoding}],
        }

    return _render_svg(
        {
            "data": _build_data(rows, "label", "rank", "standardized_medoid", "standardized_mean"),
            "hconcat": [build_panel(*panel) for panel in panels],
            "resolve": {"scale": {"y": "shared"}},
        }
    )


def render_quartiles(variable: Variable) -> str:
    axis = {"ticks": False, "domain": False, "labelPadding": 6}
    y = {"field": "cluster", "type": "ordinal", "title": None, "axis": axis}
    fields, rows = ("q1", "median", "q3"), variable.rows
    is_integer = all((row[field] or 0) % 1 == 0 for row in rows for field in fields)
    x = _build_number_channel(
        "q1", scale={"zero": False, "padding": 8}, axis={"tickCount": 4, "tickMinStep": int(is_integer)}
    )
    if variable.feature_kind == "date":  # seconds to milliseconds
        rows = [row | {field: row[field] and 1000 * row[field] for field in fields} for row in rows]
        x |= {"type": "temporal", "scale": {"type": "utc", "padding": 8}}
    box = {"type": "bar", "height": 11, "opacity": 0.45}
    median = {"type": "tick", "size": 15, "thickness": 3, "opacity": 1}
    return _render_svg(
        {
            "data": _build_data(rows, "cluster", *fields),
            "width": 185,
            "height": {"step": 19},
            "encoding": {"y": y, "color": _COLOR_CHANNEL},
            "layer": [
                {"mark": box, "encoding": {"x": x, "x2": {"field": "q3"}}},
                {"mark": median, "encoding": {"x": x | {"field": "median"}}},
            ],
        }
    )


def render_map(points: list[Row]) -> str:
    """Coordinates are converted to pixels here, so that both axes have the same scale. Noise is drawn as crosses."""
    max_height, margin = 560, 18
    x_values, y_values = ([point[axis] for point in points] for axis in ("map_x", "map_y"))
    min_x, min_y = min(x_values), min(y_values)
    x_range, y_range = max(x_values) - min_x, max(y_values) - min_y
    units_per_pixel = max(x_range / (_CHART_WIDTH - 2 * margin), y_range / (max_height - 2 * margin)) or 1
    height, left = y_range / units_per_pixel + 2 * margin, (_CHART_WIDTH - x_range / units_per_pixel) / 2
    pixels = [
        point
        | {
            "x": round((point["map_x"] - min_x) / units_per_pixel + left, 1),
            "y": round(height - margin - (point["map_y"] - min_y) / units_per_pixel, 1),
        }
        for point in points
    ]
    members = _build_data([point for point in pixels if point["cluster"]], "x", "y")
    noise = _build_data([point for point in pixels if not point["cluster"]], "x", "y")
    centers = [point for point in pixels if point["is_medoid"]] or [
        {"cluster": cluster}
        | {axis: statistics.median(point[axis] for point in pixels if point["cluster"] == cluster) for axis in "xy"}
        for cluster in sorted({point["cluster"] for point in pixels} - {0})
    ]
    medoids = _build_data(centers, "x", "y", "cluster")
    dot = {"type": "circle", "size": 18 if len(points) > 1500 else 40, "opacity": 0.5}
    cross = dot | {"type": "point", "shape": "M-1,-1L1,1M-1,1L1,-1", "strokeWidth": 1, "opacity": 0.7, "color": GRAY}
    badge = {"type": "circle", "size": 520, "opacity": 1, "stroke": "white", "strokeWidth": 2}
    badge_text = {"type": "text", "color": "white", "fontWeight": "bold", "fontSize": 12, "dy": 0.5}
    return _render_svg(
        {
            "width": _CHART_WIDTH,
            "height": height,
            "encoding": {axis: _build_number_channel(axis, scale=None, axis=None) for axis in "xy"},
            "layer": [
                {"data": members, "mark": dot, "encoding": {"color": _COLOR_CHANNEL}},
                {"data": noise, "mark": cross},
                {"data": medoids, "mark": badge, "encoding": {"color": _COLOR_CHANNEL}},
                {"data": medoids, "mark": badge_text, "encoding": {"text": {"field": "cluster"}}},
            ],
        }
    )


def render_dendrogram(branches: list[Branch]) -> str:
    rows = [branch._asdict() for branch in branches]
    leaves = [row for row in rows if row["is_leaf"]]
    x = _build_number_channel("x", axis=None, scale={"domain": [-0.7, len(leaves) - 0.3], "nice": False})
    y = _build_number_channel("height", "Height of the merge", axis={"tickCount": 5})
    rule, encoding = {"type": "rule", "strokeWidth": 2, "strokeCap": "square"}, {"x": x, "color": _COLOR_CHANNEL}
    text = {"type": "text", "angle": 270, "align": "right", "dx": -6, "fontSize": 11}
    vertical = encoding | {"y": y, "y2": {"field": "parent_height"}}
    horizontal = encoding | {"x2": {"field": "parent_x"}, "y": y | {"field": "parent_height"}}
    sizes = encoding | {"y": {"datum": 0}, "text": _build_number_channel("size", format=",")}
    return _render_svg(
        {
            "width": _CHART_WIDTH - 50,
            "height": 260,
            "data": _build_data(rows, *Branch._fields),
            "layer": [
                {"mark": rule, "encoding": vertical},
                {"mark": rule, "encoding": horizontal},
                {"data": _build_data(leaves, "x", "size"), "mark": text, "encoding": sizes},
            ],
        }
    )
