"""Plots the speedups of a `--json` file: `python -m benchmarks.chart results.json docs/performance.svg`."""

import json
import sys
from pathlib import Path

# These groups measure overhead and unusual inputs, or compare with our own fits, and appear only in the tables.
_EXCLUDED_GROUPS = ("auto", "delivery", "shapes", "sweep", "transport")


def render_chart(records: list[dict[str, object]]) -> str:
    """Return an SVG bar chart of each benchmark's speedup and target."""
    import vl_convert

    name = {"field": "name", "type": "nominal", "sort": None, "title": None}
    name_axis = {"labelLimit": 400, "ticks": False}
    speedup = {
        "field": "speedup",
        "type": "quantitative",
        "scale": {"type": "log", "domain": [0.5, 500]},
        "axis": {"values": [0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500], "labelExpr": "datum.value + 'x'"},
        "title": "Speedup over the fastest peer, table to table (the black mark is the target)",
    }
    layers = [
        {"mark": {"type": "bar", "color": "#8db8e0"}, "encoding": {"x": speedup, "x2": {"datum": 1}}},
        {"mark": {"type": "tick", "color": "black", "thickness": 2}, "encoding": {"x": speedup | {"field": "target"}}},
        {
            "mark": {"type": "text", "align": "left", "dx": 6},
            "transform": [{"calculate": "max(datum.speedup, datum.target)", "as": "label_x"}],
            "encoding": {"x": speedup | {"field": "label_x"}, "text": {"field": "speedup", "format": ".1f"}},
        },
    ]
    spec = {"data": {"values": records}, "encoding": {"y": name | {"axis": name_axis}}, "layer": layers, "width": 480}
    return vl_convert.vegalite_to_svg(spec | {"config": {"axis": {"labelFontSize": 12}}}, allowed_base_urls=[])


def main() -> None:
    input_path, output_path = map(Path, sys.argv[1:])
    records = map(json.loads, input_path.read_text(encoding="utf-8").splitlines())
    plotted = [record for record in records if record["speedup"] and record["group"] not in _EXCLUDED_GROUPS]
    output_path.write_text(render_chart(plotted), encoding="utf-8")


if __name__ == "__main__":
    main()
