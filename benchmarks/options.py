"""The command-line options that select benchmarks and record their results."""

import argparse
import importlib
import json
import math
import pkgutil
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Benchmark, Study


def _list_modules() -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name[0] != "_"]


def add_common_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "groups", nargs="*", choices=_list_modules(), metavar="GROUP", help="a module of benchmarks/ (default: all)"
    )
    parser.add_argument("-k", "--match", action="append", metavar="TEXT", help="select names with TEXT; repeatable")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="the data's seed (default: random)")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor for every row count")
    parser.add_argument("--json", type=Path, metavar="FILE", help="append a JSON line for each benchmark to FILE")


def select_groups(options: argparse.Namespace) -> Iterator[tuple[str, list[Benchmark], list[Study]]]:
    """Yield each selected group's name, benchmarks and studies. Other groups are not imported."""

    def is_selected(item: Benchmark | Study) -> bool:
        return not options.match or any(text in item.name for text in options.match)

    has_selection = False
    for group in options.groups or _list_modules():
        module = importlib.import_module(f"benchmarks.{group}")
        benchmarks = list(filter(is_selected, getattr(module, "BENCHMARKS", ())))
        studies = list(filter(is_selected, getattr(module, "STUDIES", ())))
        if benchmarks or studies:
            has_selection = True
            yield group, benchmarks, studies
    if not has_selection:
        raise SystemExit("No benchmark matches. `python -m benchmarks --list` prints the groups and names.")


def append_record(path: Path | None, record: dict[str, Any]) -> None:
    """Append `record` as a JSON line, with null for NaN."""
    if path:
        record = {
            key: None if isinstance(value, float) and math.isnan(value) else value for key, value in record.items()
        }
        with path.open("a", encoding="utf-8") as file:
            print(json.dumps(record), file=file)
